"""An atom's operands and `ptx` binding, as the structs and inline assembly of a CUDA kernel."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Template
from typing import Any

from ...atom import Atom
from ...codegen.fragments import Coordinates, coordinates
from ...codegen.templates import render
from ...errors import UnsupportedError
from ...formats import Format
from ...layout import Axis, Digit, Layout

ENTRY = "mmaengine_kernel"
_WMMA_SHAPES = ((16, 16, 16), (32, 8, 16), (8, 32, 16), (16, 16, 8), (8, 8, 4), (8, 8, 32))
_AXES: dict[str, tuple[Axis, Axis]] = {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n"), "d": ("m", "n")}


@dataclass(frozen=True)
class Fragment:
    """A lane's share of an operand. An opaque one has the layout in which it passes through shared memory."""

    role: str
    format: Format
    residence: str  # registers, opaque or shared
    layout: Layout | None
    word_bits: int
    words: int

    @property
    def name(self) -> str:
        return self.role.title().replace("_", "")

    @property
    def code_bits(self) -> int:
        return 8 * self.format.code_dtype.itemsize

    @property
    def coordinates(self) -> Coordinates:
        assert self.layout
        at = coordinates(self.layout)
        return at._replace(row=at.column, column=at.row) if self.role.endswith("b") else at

    @property
    def run(self) -> int:
        """How many slots are neighbours along k (along n in C and D) and fill whole words; else 1."""
        assert self.layout
        axis = "n" if self.role in "cd" else "k"
        digits = [digit for digit in self.layout.slot if digit.size > 1]
        if not digits or digits[0][1:] != (axis, 1) or not self.layout.slot_bits == self.format.bits == self.code_bits:
            return 1
        strides = [digit.stride for digit in (*digits[1:], *self.layout.lane) if digit.axis == axis and digit.size > 1]
        extent = self.layout.extents[1 + self.layout.axes.index(axis)]
        run = math.gcd(digits[0].size, extent, 128 // self.code_bits, *strides)
        return run if run * self.code_bits >= self.word_bits else 1

    def variables(self) -> list[tuple[str, str]]:
        """(constraint, C expression) for each word."""
        return [("r" if self.word_bits == 32 else "l", f"{self.role}.word[{i}]") for i in range(self.words)]


def _dense_layout(atom: Atom, role: str) -> Layout:
    """Lanes take turns at 16 bytes each of the matrix, which lies in order with k (in C and D, n) fastest."""
    axes, extents, bits = _AXES[role], atom.shape._asdict(), atom.operands[role].format.bits
    slow, fast = reversed(axes) if role == "b" else axes
    slots = extents[slow] * extents[fast] // atom.lanes
    run = min(slots, 128 // bits)
    rows = atom.lanes * run // extents[fast]
    lane = (Digit(extents[fast] // run, fast, run), Digit(rows, slow))
    slot = (Digit(run, fast), Digit(slots // run, slow, rows))
    return Layout(lane, slot, axes, (1, extents[axes[0]], extents[axes[1]]), bits)


def _fragment(atom: Atom, role: str) -> Fragment:
    operand = atom.operands[role]
    word_bits = max(32, operand.format.bits)
    if isinstance(operand.layout, Layout) and word_bits % operand.layout.slot_bits == 0:
        words = operand.layout.registers * 32 // word_bits
        return Fragment(role, operand.format, "registers", operand.layout, word_bits, words)
    if operand.layout == atom.operands["b"].layout == "shared" and role in ("a", "b") and atom.lanes == 128:
        return Fragment(role, operand.format, "shared", None, 64, 1)
    is_wmma = atom.lanes == 32 and atom.shape in _WMMA_SHAPES and not atom.scale_block
    if is_wmma and all(other.layout == "opaque" for other in atom.operands.values()):
        layout = _dense_layout(atom, role)
        repeats_data = role in "ab" and operand.format.name == "f16"  # PTX gives these 8 registers in every shape
        words = 8 if repeats_data else layout.registers * 32 // word_bits
        return Fragment(role, operand.format, "opaque", layout, word_bits, words)
    raise UnsupportedError(
        f"Backend nvidia cannot pass operand {role} of {atom.name}. It takes register layouts whose slots divide a "
        "register, WMMA's opaque fragments (all, in a WMMA shape), and wgmma's B, or A and B, in shared memory."
    )


def fragments(atom: Atom) -> dict[str, Fragment]:
    if "ptx" not in atom.bindings:
        raise UnsupportedError(
            f"{atom.name} has no ptx binding, so backend nvidia cannot issue it. "
            "Run its model with backend cpu or gpu, or leave the backend out."
        )
    if atom.lanes not in (32, 128):
        raise UnsupportedError(f"{atom.name} has {atom.lanes} lanes, but a warp has 32 and a warpgroup 128.")
    roles = (*"abcd", "scale_a", "scale_b")
    return {role: _fragment(atom, role) for role in roles if role in atom.operands}


def assembly(text: str, operands: Mapping[str, Fragment | tuple[str, str]], writes: str = "", mode: str = "=") -> str:
    """An `asm` statement. `$name` in `text` is a fragment's registers or one (constraint, expression)."""
    outputs: list[str] = []
    inputs: list[str] = []
    spelled = {}
    for name in sorted(operands, key=lambda name: name != writes):
        operand = operands[name]
        variables = operand.variables() if isinstance(operand, Fragment) else [operand]
        numbers = ", ".join(f"%{len(outputs) + len(inputs) + i}" for i in range(len(variables)))
        is_vector = isinstance(operand, Fragment) and operand.residence != "shared"
        spelled[name] = f"{{{numbers}}}" if is_vector else numbers
        side, prefix = (outputs, mode) if name == writes else (inputs, "")
        side += [f'"{prefix}{constraint}"({expression})' for constraint, expression in variables]
    literal = json.dumps(Template(text.replace("%", "%%")).safe_substitute(spelled))
    return f'asm volatile({literal}\n    : {_wrapped(outputs)}\n    : {_wrapped(inputs)} : "memory");'


def _wrapped(items: Sequence[str]) -> str:
    return ",\n      ".join(", ".join(items[start : start + 6]) for start in range(0, len(items), 6))


def wmma_transfers(atom: Atom, parts: Mapping[str, Fragment]) -> dict[str, str]:
    """The statements that load opaque A, B and C from shared memory and store D there."""
    statements = {}
    for role, part in parts.items():
        if part.residence == "opaque":
            order = "col" if role == "b" else "row"
            tail = "{}.sync.aligned.{}.m{}n{}k{}.shared.{}".format(role, order, *atom.shape, part.format.name)
            text = (
                f"wmma.store.{tail} [$at], $d, $pitch;" if role == "d" else f"wmma.load.{tail} ${role}, [$at], $pitch;"
            )
            operands = {role: part, "at": ("r", "address"), "pitch": ("r", "pitch")}
            statements[role] = assembly(text, operands, writes="" if role == "d" else role)  # type: ignore[arg-type]
    return statements


def kernel_source(template: str, atom: Atom, **values: Any) -> str:
    """Render a template that includes the prelude."""
    parts = fragments(atom)
    binding = atom.bindings["ptx"]
    in_place = "c" not in Template(binding).get_identifiers()
    if parts["b"].residence == "shared":
        binding = (
            f"wgmma.fence.sync.aligned; {binding} wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        )
    operands = {role: part for role, part in parts.items() if not (in_place and role == "c")}
    return render(
        f"nvidia/{template}.cu.j2",
        atom=atom,
        title=re.sub(r"[^\w .-]", "?", f"{atom.name} on {atom.arch}", flags=re.ASCII),
        entry=ENTRY,
        fragments=parts,
        in_place=in_place,
        instruction=assembly(binding, operands, writes="d", mode="+" if in_place else "="),
        **values,
    )
