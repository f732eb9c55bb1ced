"""The layout notation, `4:2k 8:m`, and the proof that a layout holds each element exactly once."""

import math
import re
from collections import Counter
from functools import lru_cache
from typing import Any

from ..errors import SpecError
from ..isa import Axis, Digit, Layout
from ..support import abridged, ceil_div
from .faults import quote
from .records import LayoutRecord

MAX_PLACES = 1 << 17  # lanes times slots

_DIGIT = re.compile(r"(rest|[1-9][0-9]{0,5}):(?:([1-9][0-9]{0,5})?([mnkb])|(copy|pad|select))")
_REST = 0


def _parse_digits(text: str, axes: tuple[Axis, ...], faults: list[str]) -> list[Digit]:
    digits = []
    for word in re.sub(r"\s*:\s*", ":", text.lower()).replace(",", " ").split():
        match: Any = _DIGIT.fullmatch(word)
        if not match or (match[1] == "rest" and match[4]):
            faults.append(
                f"{quote(word)} is no digit. Write size:stride and axis, as in 4:2k, 8:m, rest:n, 2:copy or 2:pad"
            )
        elif match[3] and match[3] not in axes:
            faults.append(f"{quote(word)} moves along {match[3]}, which this operand lacks. Use {', '.join(axes)}")
        else:
            digits.append(
                Digit(_REST if match[1] == "rest" else int(match[1]), match[3] or match[4], int(match[2] or 1))
            )
    return digits


def _fill_rest(digits: list[Digit], extents: dict[Axis, int], faults: list[str]) -> None:
    for axis, extent in extents.items():
        open_digits = [index for index, digit in enumerate(digits) if digit[:2] == (_REST, axis)]
        if len(open_digits) > 1:
            faults.append(f"two digits of {axis} are `rest`. Give one of them a size")
        covered = math.prod(digit.size or 1 for digit in digits if digit.axis == axis)
        for index in open_digits:
            digits[index] = digits[index]._replace(size=ceil_div(extent, covered))


def _coverage_faults(digits: list[Digit], extents: dict[Axis, int], overhang: bool) -> list[str]:
    """Axes are independent, so each element has one owner if each index of each axis is reached once."""
    faults = []
    for axis, extent in extents.items():
        moving = sorted((d for d in digits if d.axis == axis and d.size > 1), key=lambda digit: digit.stride)
        span, fix = 1, ""
        for digit in moving:
            if digit.stride != span and not fix:
                fix = f"The digit {digit} probably needs stride {span}"
            span *= digit.size
        if not fix and (span == extent or (span > extent and overhang)):
            continue
        fix = fix or f"The sizes of the {axis} digits multiply to {span}, and {axis} is {extent}"
        reached = [0]
        for size, _, stride in moving:
            reached = [start + step * stride for start in reached for step in range(size)]
        owners = Counter(reached)
        unheld = [index for index in range(extent) if not owners[index]]
        shared = [index for index in range(extent) if owners[index] > 1]
        causes = [f"no lane holds the elements with {axis} = {abridged(unheld, 4)}"] if unheld else []
        if shared:
            causes.append(
                f"the elements with {axis} = {abridged(shared, 4)} are held twice (deliberate repeats are `copy`)"
            )
        if not causes and max(reached) >= extent and not overhang:
            causes.append(
                f"it reaches {axis} = {max(reached)}, past the edge (if such places are unused, add `overhang: idle`)"
            )
        if causes:
            faults.append(f"{', and '.join(causes)}. {fix}")
    return faults


class LayoutError(SpecError):
    """Its `args` are the layout's faults."""

    def __str__(self) -> str:
        return "; ".join(self.args)


@lru_cache(1024)
def parse_layout(
    record: LayoutRecord,
    axes: tuple[Axis, Axis],
    extents: tuple[int, int, int],
    lanes: int,
    bits: int,
    selects: bool = False,
) -> Layout:
    """The layout of an operand of (blocks, rows, columns) elements of `bits` bits, over `lanes` lanes."""
    faults: list[str] = []
    by_axis: dict[Axis, int] = dict(zip(("b", *axes), extents, strict=True))
    lane = _parse_digits(record.lane, (*axes, "b"), faults)
    digits = lane + _parse_digits(record.slot, (*axes, "b"), faults)
    _fill_rest(digits, by_axis, faults)
    if max(math.prod(digit.size for digit in digits), math.prod(extents)) > MAX_PLACES:
        faults.append(f"it passes the limit of {MAX_PLACES:,} elements, copies and padding included")
    if faults:
        raise LayoutError(*faults)
    slot_bits = record.slot_bits or 1 << (bits - 1).bit_length()
    lane_digits, slot_digits = (
        tuple(d for d in part if d.size > 1) for part in (digits[: len(lane)], digits[len(lane) :])
    )
    layout = Layout(lane_digits, slot_digits, axes, extents, slot_bits, record.offset_bits)
    if layout.lanes != lanes:
        faults.append(
            f"the sizes under `lane` multiply to {layout.lanes}, but the atom has {lanes} lanes. "
            "Lanes that repeat data are `copy`, and idle ones `pad`"
        )
    if record.offset_bits + bits > slot_bits:
        faults.append(f"{bits} bits at offset {record.offset_bits} do not fit a slot of {slot_bits}. Raise slot_bits")
    if sum(digit.axis == "select" for digit in digits) > selects:
        faults.append("only a sparse atom's index may have a `select` digit, and only one")
    if slot_bits == 6 and layout.slots % 16:
        faults.append("slots of 6 bits must fill whole registers, so a lane needs a multiple of 16")
    faults += _coverage_faults(digits, by_axis, record.overhang == "idle")
    if faults:
        raise LayoutError(*faults)
    return layout
