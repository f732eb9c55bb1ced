"""An atom as the text of a spec, under a new name and with a model of its own."""

import re
import tempfile
import textwrap
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import yaml

from ..errors import ArgumentError, SpecError
from ..isa import SCALE_OF, Atom, Layout, Operand
from ..numerics import BUILTIN_FORMATS
from ..spec import catalog


class _Line(dict[str, Any]):
    """A mapping that is written on one line."""


class _Hex(int):
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(_Line, lambda dumper, line: dumper.represent_mapping("tag:yaml.org,2002:map", line, True))
_Dumper.add_representer(_Hex, lambda dumper, code: dumper.represent_scalar("tag:yaml.org,2002:int", hex(code)))


def parameters(atom: Atom) -> dict[str, Any]:
    """The model's kind and parameters, without those that are at their defaults."""
    model = atom.implementation.model
    defaults = {field.name: field.default for field in msgspec.structs.fields(model)}
    values = msgspec.to_builtins(model)
    return {name: value for name, value in values.items() if name == "kind" or value != defaults[name]}


def _layout(operand: Operand) -> Any:
    layout = operand.layout
    if not isinstance(layout, Layout):
        return layout
    record: dict[str, Any] = {"lane": " ".join(map(str, layout.lane)), "slot": " ".join(map(str, layout.slot))}
    digits = (*layout.lane, *layout.slot)
    if any(
        sum((digit.size - 1) * digit.stride for digit in digits if digit.axis == axis) >= extent
        for axis, extent in zip(("b", *layout.axes), layout.extents, strict=True)
    ):
        record["overhang"] = "idle"
    if layout.slot_bits != operand.format.bits or layout.slot_bits == 6:
        record |= {"slot_bits": layout.slot_bits, "offset_bits": layout.offset_bits}
    return record


def _carrier(operand: Operand) -> dict[str, str]:
    return {"carrier": operand.carrier} if operand.carrier else {}


def _operand(operand: Operand, **fields: Any) -> _Line:
    return _Line(type=operand.format.name, **_carrier(operand), **(fields or {"layout": _layout(operand)}))


def _atom(atom: Atom, name: str) -> dict[str, Any]:
    operands = atom.operands
    shape = _Line(atom.shape._asdict() | ({"blocks": atom.blocks} if atom.blocks > 1 else {}))
    record = {"name": name, "family": str(atom.family), "shape": shape, "lanes": atom.lanes}
    record |= {role: _operand(operands[role]) for role in "abcd" if role != "d" or operands["d"] != operands["c"]}
    if atom.scale_block:
        layouts = {factor: _layout(operands[role]) for factor, role in SCALE_OF.items()}
        record["scale"] = _operand(operands["scale_a"], block=atom.scale_block, **layouts)
    if atom.sparse_group:
        index, layout = operands["index"], _layout(operands["index"])
        layout = {key: x for key, x in layout.items() if "bits" not in key} if isinstance(layout, dict) else layout
        record["sparse"] = _Line(group=atom.sparse_group, index=layout, **_carrier(index))
    record["arithmetic"] = _Line({atom.arch: name.lower()})
    return record | ({"binding": dict(atom.bindings)} if atom.bindings else {})


def other_than_text(file: BinaryIO) -> str | None:
    """What a spec would destroy by replacing this file. Every file of arrays has a zero byte near its start."""
    return "something other than a spec" if b"\0" in file.read(64) else None


def spec_text(atom: Atom, name: str) -> str:
    """It raises unless the text would load beside the present catalogue."""
    if not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII):
        raise ArgumentError(f"The name {name!r} must be up to 100 letters, digits and _, and not start with a digit.")
    found = atom.implementation
    arithmetic = {key: _Hex(value) if key.endswith("nan") else value for key, value in parameters(atom).items()}
    model = {"name": name.lower(), "arithmetic": arithmetic, "evidence": _Line({atom.arch: str(found.evidence)})}
    if found.assumes:
        model["assumes"] = _Line({atom.arch: list(found.assumes)})
    spec = {"version": 1, "models": [model | {"note": found.note.replace("$", "")}], "atoms": [_atom(atom, name)]}
    remarks = [found.model.describe()]
    own = sorted({each.format.name for each in atom.operands.values()} - BUILTIN_FORMATS.keys())
    if own := own + ([atom.arch] if not catalog.builtin_entries(atom.arch) else []):
        remarks.append(f"Load this after the spec that defines {' and '.join(own)}.")
    text = textwrap.fill(" ".join(remarks), 118, initial_indent="# ", subsequent_indent="# ")
    text += "\n" + yaml.dump(spec, Dumper=_Dumper, sort_keys=False, width=160)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, f"{name}.yaml")).write_text(text)
        try:
            catalog.check_specs(file)
        except SpecError as error:
            raise SpecError(
                f"An atom named {name} would not load:\n{str(error).replace(str(file), file.name)}"
            ) from None
    return text
