"""The nearest atom on another architecture, and how it differs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..api import convert, gemm, rank, to_bits
from ..arithmetic.integer import Integer
from ..errors import UnsupportedError
from ..isa import FACTORS, PATTERN_WORDS, Atom, Layout
from ..numerics import FloatFormat, Format
from ..spec import catalog
from ..spec.entry import Entry
from ..support import columns, listed
from .panels import RESIDENCES

_SIDE, _DEPTH = 64, 256  # of the product on which bits are compared


def _distance(own: Format, other: Format) -> int | None:
    """0 for the same type; then one of the same precision, as fp8's variants are; then wider ones. None is no match."""
    if isinstance(own, FloatFormat) != isinstance(other, FloatFormat) or other.bits < own.bits:
        return None
    if own == other:
        return 0
    if isinstance(own, FloatFormat) and isinstance(other, FloatFormat):
        loses = other.fraction_bits < own.fraction_bits or other.exponent_bits < own.exponent_bits
    else:
        loses = other.min > own.min or other.max < own.max
    return other.bits - own.bits + (100 if loses else 1)


def _saturates(model: object) -> bool:
    return isinstance(model, Integer) and model.saturate


def _xors(model: object) -> bool:
    return isinstance(model, Integer) and model.product == "xor"


def _nearness(atom: Atom, entry: Entry, arch: str) -> tuple[float, ...] | None:
    a, b = (
        _distance(atom.operands[role].format, catalog.get_format(name))
        for role, name in zip(FACTORS, entry.types[1:3], strict=True)
    )
    if a is None or b is None:
        return None
    model = entry.implementations[arch].model
    if _xors(model) != _xors(atom.implementation.model) or (entry.sparse_group and not atom.sparse_group):
        return None
    return (
        bool(entry.sparse_group) != bool(atom.sparse_group),
        a + b,
        (entry.scale_type, entry.scale_block)
        != (atom.scale_block and atom.operands["scale_a"].format.name, atom.scale_block),
        (entry.types[0], entry.types[3]) != (atom.types[0], atom.types[3]),
        _saturates(model) != _saturates(atom.implementation.model),
        (entry.blocks > 1) != (atom.blocks > 1),
        entry.family != atom.family and entry.family == "wmma",
        sum(abs(math.log2(own / other)) for own, other in zip(atom.shape, entry.shape, strict=True)),
        entry.lanes != atom.lanes,
        *rank(entry, arch),
    )


def _held(atom: Atom, role: str) -> str:
    if role not in atom.operands:
        return "none"
    layout = atom.placement(role)
    return f"{atom.operands[role].format.name}; {layout if isinstance(layout, Layout) else RESIDENCES[layout]}"


def _facts(atom: Atom, roles: list[str]) -> dict[str, str]:
    blocks = f", {atom.blocks} blocks" if atom.blocks > 1 else ""
    return {
        "shape": "x".join(map(str, atom.shape)) + blocks,
        "lanes": str(atom.lanes),
        "sparsity": PATTERN_WORDS.get(atom.sparse_group or 0, "none"),
        **{role: _held(atom, role) for role in roles},
        "arithmetic": atom.implementation.model.describe(),
        "evidence": atom.standing,
    }


def _differing_share(first: Atom, second: Atom) -> float | None:
    """Of the outputs of one product of normally distributed numbers, if both atoms take the same arrays."""
    if first.types != second.types or first.scale_block or second.scale_block or first.types[0] != first.types[3]:
        return None
    if first.sparse_group != second.sparse_group:
        return None
    rng = np.random.default_rng(0)
    a, b = (
        convert(rng.standard_normal(shape) * 2, name, saturate=True)
        for shape, name in zip([(_SIDE, _DEPTH), (_DEPTH, _SIDE)], first.types[1:3], strict=True)
    )
    ours, theirs = (to_bits(gemm(a, b, atom=atom.dense, backend="reference")) for atom in (first, second))
    return float(np.mean(ours != theirs))


@dataclass(frozen=True)
class Port:
    source: Atom
    atom: Atom  # the nearest, bound to its architecture
    differences: dict[str, tuple[str, str]]  # by topic, the source's and the atom's
    differing_share: float | None

    def to_dict(self) -> dict[str, Any]:
        atoms = {name: {"name": x.name, "arch": x.arch} for name, x in (("source", self.source), ("atom", self.atom))}
        return atoms | {"differences": self.differences, "differing_share": self.differing_share}

    def __str__(self) -> str:
        source, atom = self.source, self.atom
        lines = [f"The nearest to {source.name} ({source.arch}) on {atom.arch} is {atom.name}."]
        rows = []
        for topic, (before, after) in self.differences.items():
            rows += [(topic.capitalize(), source.arch, before), ("", atom.arch, after)]
        lines += columns(rows) if rows else ["Their shapes, layouts and arithmetic are the same."]
        if self.differing_share is not None:
            size = f"{_SIDE}x{_SIDE}x{_DEPTH}"
            lines.append(
                f"On a {size} product of normal numbers, {self.differing_share:.1%} of outputs differ in bits."
            )
        return "\n".join(lines)


def port(atom: str | Atom, to: str, *, arch: str | None = None, family: str | None = None) -> Port:
    """The atom of architecture `to` that is nearest to this one: first in its types, then in its shape."""
    source, target = catalog.get_atom(atom, arch), catalog.get_arch(to)
    if target.no_model:
        raise UnsupportedError(target.no_model)
    scored = [(_nearness(source, entry, target.name), entry) for entry in catalog.entries(target, family=family)]
    if not (fitting := [(score, entry) for score, entry in scored if score is not None]):
        raise UnsupportedError(
            f"{target.name} has no {family + ' ' if family else ''}atom for {listed(dict.fromkeys(source.types[1:3]))} "
            f"or for wider types. `mmaengine list --arch {target.name}` shows what it has."
        )
    nearest = min(fitting, key=lambda pair: (pair[1].name != source.name, pair[0]))[1].on(target.name)
    roles = [*dict.fromkeys([*source.operands, *nearest.operands])]
    before, after = _facts(source, roles), _facts(nearest, roles)
    differences = {topic: (before[topic], after[topic]) for topic in before if before[topic] != after[topic]}
    return Port(source, nearest, differences, _differing_share(source, nearest))
