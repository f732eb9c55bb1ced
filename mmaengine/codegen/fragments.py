"""A lane's share of each operand, as every vendor's kernels see it."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import UnsupportedError
from ..isa import FACTORS, ROLES, Atom, Digit, Layout
from ..numerics import Format
from .templates import commented

_WMMA_SHAPES = ((16, 16, 16), (32, 8, 16), (8, 32, 16), (16, 16, 8), (8, 8, 4), (8, 8, 32), (8, 8, 128))


class Coordinates(NamedTuple):
    """Each field is a C expression in the lane and slot numbers, safe to use as a factor."""

    block: str
    row: str
    column: str
    used: str  # whether the slot holds an element at all
    original: str  # whether it is the first of the element's copies, and so the one to store


def _digit_values(number: str, digits: tuple[Digit, ...]) -> list[tuple[Digit, str]]:
    values, below = [], 1
    for digit in digits:
        if digit.size > 1:
            values.append((digit, f"{number} / {below} % {digit.size}"))
        below *= digit.size
    return values


def coordinates(layout: Layout, lane: str = "lane", slot: str = "slot") -> Coordinates:
    """`lane` and `slot` name C integers. Once the loop over slots is unrolled, their part folds to a constant."""
    values = _digit_values(lane, layout.lane) + _digit_values(slot, layout.slot)
    positions, limits = [], [f"{value} == 0" for digit, value in values if digit.axis == "pad"]
    limits += [f"{value} == {layout.selector}" for digit, value in values if digit.axis == "select"]
    for axis, extent in zip(("b", *layout.axes), layout.extents, strict=True):
        moving = [(digit, value) for digit, value in values if digit.axis == axis]
        terms = [f"{value} * {digit.stride}" for digit, value in moving]
        positions.append(f"({' + '.join(terms)})" if terms else "0")
        if sum((digit.size - 1) * digit.stride for digit, _ in moving) >= extent:
            limits.append(f"{positions[-1]} < {extent}")
    first_copy = [f"{value} == 0" for digit, value in values if digit.axis == "copy"]
    block, row, column = positions
    return Coordinates(block, row, column, _all_of(limits), _all_of(limits + first_copy))


def _all_of(conditions: list[str]) -> str:
    return f"({' && '.join(conditions)})" if conditions else "1"


@dataclass(frozen=True)
class Fragment:
    """`words` integers in each lane. An opaque fragment has the layout in which it passes through shared memory."""

    role: str
    format: Format
    residence: str  # registers, opaque or shared
    layout: Any  # None in shared memory
    word_bits: int
    words: int
    carrier: str | None = None

    @property
    def slots_per_word(self) -> int:
        return self.word_bits // self.layout.slot_bits

    @property
    def code_bits(self) -> int:
        return 8 * self.format.code_dtype.itemsize

    @property
    def at(self) -> Coordinates:
        return coordinates(self.layout)

    @property
    def is_narrow(self) -> bool:
        """Whether its slots are parts of a byte, though memory has a byte for each element."""
        return self.layout.slot_bits in (1, 2, 4)

    @property
    def run(self) -> int:
        """How many slots are neighbours along k (along n in C and D) and fill whole words of memory; else 1."""
        axis = "k" if "k" in self.layout.axes else "n"
        digits = [digit for digit in self.layout.slot if digit.size > 1]
        is_tight = self.layout.slot_bits == self.format.bits or self.role == "index"
        moves_whole = self.layout.slot_bits >= 8 or (self.is_narrow and axis == "k")
        if not digits or digits[0][1:] != (axis, 1) or not (is_tight and moves_whole):
            return 1
        strides = [digit.stride for digit in (*digits[1:], *self.layout.lane) if digit.axis == axis and digit.size > 1]
        extent = self.layout.extents[1 + self.layout.axes.index(axis)]
        run = math.gcd(digits[0].size, extent, 128 // self.code_bits, *strides)
        return run if run * self.code_bits >= self.word_bits else 1


@lru_cache(4096)
def fragments(atom: Atom) -> dict[str, Fragment]:
    return {role: _fragment(atom, role) for role in ROLES if role in atom.operands}


def _fragment(atom: Atom, role: str) -> Fragment:
    fmt, layout = atom.operands[role].format, atom.operands[role].layout
    if isinstance(layout, Layout):
        bits = max(32, layout.slot_bits)
        words, carrier = layout.registers * 32 // bits, atom.operands[role].carrier
        return Fragment(role, fmt, "registers", layout, bits, words, carrier)
    if layout == atom.operands["b"].layout == "shared" and role in FACTORS and atom.lanes == 128:
        return Fragment(role, fmt, "shared", None, 64, 1)
    is_wmma = atom.lanes == 32 and atom.shape in _WMMA_SHAPES and not atom.scale_block
    if is_wmma and all(other.layout == "opaque" for other in atom.operands.values()):
        dense, bits = _dense_layout(atom, role), max(32, fmt.bits)
        repeats_data = role in FACTORS and fmt.name == "f16"  # PTX gives these 8 registers in every shape
        return Fragment(role, fmt, "opaque", dense, bits, 8 if repeats_data else dense.registers * 32 // bits)
    raise UnsupportedError(
        f"A kernel cannot pass operand {role} of {atom.name}, which has no register layout. The exceptions are "
        "WMMA's opaque fragments (all, in a WMMA shape), and wgmma's B, or A and B, in shared memory."
    )


def _dense_layout(atom: Atom, role: str) -> Layout:
    """Lanes take turns at 16 bytes each of the matrix, which lies in order with k (in C and D, n) fastest."""
    axes, extents, bits = ROLES[role].axes, atom.shape._asdict(), atom.operands[role].format.bits
    slow, fast = reversed(axes) if axes[0] == "k" else axes
    slots = extents[slow] * extents[fast] // atom.lanes
    run = min(slots, 128 // bits)
    rows = atom.lanes * run // extents[fast]
    lane = (Digit(extents[fast] // run, fast, run), Digit(rows, slow))
    slot = (Digit(run, fast), Digit(slots // run, slow, rows))
    return Layout(lane, slot, axes, (1, *atom.operand_shape(role)), bits)


def title_of(atom: Atom) -> str:
    """For a kernel's first comment."""
    return commented(f"{atom.name} on {atom.arch}")
