"""C expressions for the element that a lane holds in a slot, spelled from a layout's digits."""

from typing import NamedTuple

from ..layout import Digit, Layout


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
            values.append((digit, f"{number}{f' / {below}' * (below > 1)} % {digit.size}"))
        below *= digit.size
    return values


def coordinates(layout: Layout, lane: str = "lane", slot: str = "slot") -> Coordinates:
    """`lane` and `slot` name C integers. Once the loop over slots is unrolled, their part folds to a constant."""
    values = _digit_values(lane, layout.lane) + _digit_values(slot, layout.slot)
    positions, limits = [], [f"{value} == 0" for digit, value in values if digit.axis == "pad"]
    for axis, extent in zip(("b", *layout.axes), layout.extents, strict=True):
        moving = [(digit, value) for digit, value in values if digit.axis == axis]
        terms = [f"{value}{f' * {digit.stride}' * (digit.stride != 1)}" for digit, value in moving]
        positions.append(f"({' + '.join(terms)})" if terms else "0")
        if sum((digit.size - 1) * digit.stride for digit, _ in moving) >= extent:
            limits.append(f"{positions[-1]} < {extent}")
    first_copy = [f"{value} == 0" for digit, value in values if digit.axis == "copy"]
    block, row, column = positions
    return Coordinates(block, row, column, _all_of(limits), _all_of(limits + first_copy))


def _all_of(conditions: list[str]) -> str:
    return f"({' && '.join(conditions)})" if conditions else "1"
