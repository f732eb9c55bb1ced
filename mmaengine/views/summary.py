"""All that is known of an atom, as data, as text and as HTML."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any

import msgspec

from ..errors import UnsupportedError
from ..isa import EVIDENCE_WORDS, PART_WORDS, PATTERN_WORDS, Atom, Implementation, Layout
from ..spec.catalog import get_atom
from ..support import counted
from .export import to_cute, to_triton
from .panels import RESIDENCES
from .picture import draw


def _exported(export: Callable[[Layout], object], layout: Layout) -> str | None:
    try:
        return str(export(layout))
    except UnsupportedError:
        return None


@dataclass(frozen=True)
class Summary:
    atom: Atom

    def _implementations(self) -> list[Implementation]:
        """The chosen architecture's, or without a choice all."""
        return [self.atom.implementation] if self.atom.chosen_arch else list(self.atom.implementations.values())

    def _operand(self, role: str) -> dict[str, Any]:
        operand = self.atom.operands[role]
        facts = {"type": operand.format.name, "shape": self.atom.operand_shape(role), "carrier": operand.carrier}
        if not isinstance(layout := self.atom.placement(role), Layout):
            return facts | {"layout": layout}
        return facts | {
            "layout": str(layout),
            "registers": layout.registers,
            "slot_bits": layout.slot_bits,
            "offset_bits": layout.offset_bits,
            "cute": _exported(to_cute, layout),
            "triton": _exported(to_triton, layout),
        }

    def to_dict(self) -> dict[str, Any]:
        atom = self.atom
        return {
            "name": atom.name,
            "aliases": atom.aliases,
            "vendor": atom.vendor,
            "family": atom.family,
            "arch": atom.arch,
            "evidence": atom.evidence,
            "assumes": atom.assumes,
            "shape": atom.shape,
            "types": atom.types,
            "blocks": atom.blocks,
            "lanes": atom.lanes,
            "scale_block": atom.scale_block,
            "sparse_group": atom.sparse_group,
            "selectors": atom.selectors,
            "operands": {role: self._operand(role) for role in atom.operands},
            "bindings": dict(atom.bindings),
            "arithmetic": {
                each.architecture.name: {
                    "model": each.model_name,
                    "parameters": msgspec.to_builtins(each.model),
                    "description": each.model.describe(),
                    "evidence": each.evidence,
                    "assumes": each.assumes,
                    "note": each.note,
                }
                for each in self._implementations()
            },
        }

    def rows(self) -> list[tuple[str, str]]:
        """Labelled lines."""
        atom = self.atom
        blocks = f" in each of {atom.blocks} blocks" if atom.blocks > 1 else ""
        scales = f", with a scale for each {atom.scale_block} of k" if atom.scale_block else ""
        lanes = counted(atom.lanes, "lane")
        rows = [("Atom", f"{atom.name} ({atom.vendor} {atom.family})")]
        rows += [("Aliases", ", ".join(atom.aliases))] if atom.aliases else []
        rows += [("Shape", f"m={atom.shape.m} n={atom.shape.n} k={atom.shape.k}{blocks}{scales}, on {lanes}")]
        if atom.sparse_group:
            others = f" Add _SEL1 to the name for selector 1; the last is {atom.selectors - 1}."
            sparsity = f"{PATTERN_WORDS[atom.sparse_group]}. A and its index have only the kept values' k."
            rows.append(("Sparse", sparsity + (others if atom.selectors > 1 and not atom.selector else "")))
        for role, operand in atom.operands.items():
            if isinstance(layout := atom.placement(role), Layout):
                carrier = f" as {operand.carrier}" if operand.carrier else ""
                held = f"{counted(layout.registers, 'register')} a lane{carrier}; {layout}"
            else:
                held = RESIDENCES[layout]
            size = "x".join(map(str, atom.operand_shape(role)))
            rows.append((role.capitalize(), f"{size} {'places' if role == 'index' else operand.format.name}, {held}"))
        bindings = [f"{language}: {statement}" for language, statement in atom.bindings.items()]
        if atom.a_in_shared:
            bindings.append("That is the form with A in registers, which gives the same bits.")
        rows.append(("Binding", "\n".join(bindings) or "none: only the model runs"))
        by_model: dict[str, list[Implementation]] = {}
        for each in self._implementations():
            by_model.setdefault(each.model_name, []).append(each)
        for name, alike in by_model.items():
            archs = ", ".join(each.architecture.name for each in alike)
            rows.append(("Arithmetic", f"{name} on {archs}. {alike[0].model.describe()}"))
            for grade in dict.fromkeys(each.evidence for each in alike):
                graded = ", ".join(each.architecture.name for each in alike if each.evidence == grade)
                rows.append(("  Evidence", f"{grade} on {graded}: {EVIDENCE_WORDS[grade]}"))
            for part, words in PART_WORDS.items():
                if guessing := [each.architecture.name for each in alike if part in each.assumes]:
                    rows.append(("  Assumed", f"{part} on {', '.join(guessing)}: {words}"))
            rows += [("  Source", alike[0].note)] if alike[0].note else []
        if len(self._implementations()) > 1:
            rows.append(("Default", f"{atom.arch}, unless a device or arch= chooses"))
        return rows

    def __str__(self) -> str:
        return "\n".join(f"{label:12}{text}" for label, text in self.rows())

    def _repr_html_(self) -> str:
        cell = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'
        rows = "".join(
            f"<tr><th {cell}>{escape(label)}</th><td {cell}>{escape(text)}</td></tr>" for label, text in self.rows()
        )
        picture = draw(self.atom)
        if picture.is_large:
            return f"<table>{rows}</table><p>The picture is large: <code>mmaengine.draw(atom)</code> gives it.</p>"
        svg = picture.svg if any(panel.boxes for panel in picture.panels) else ""
        return f'<table>{rows}</table><div style="overflow-x:auto">{svg}</div>'


def summarize(atom: str | Atom, arch: str | None = None) -> Summary:
    """Shape, types, registers, binding, arithmetic and evidence: on `arch`, or on every architecture."""
    return Summary(get_atom(atom, arch))
