"""Layouts as CuTe and Triton write them."""

from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import ArgumentError, UnsupportedError
from ..isa import Digit, Layout


class CuteLayout(NamedTuple):
    """Maps (thread, value) to an element's column-major index in A as (M, K), B as (N, K) or C as (M, N)."""

    shape: tuple[Any, Any]
    stride: tuple[Any, Any]

    def __str__(self) -> str:
        return f"{self.shape}:{self.stride}".replace(" ", "")


class LinearLayout(NamedTuple):
    """The arguments of Triton's `DistributedLinearLayout`: the element that each bit of an index gives."""

    reg_bases: list[list[int]]
    lane_bases: list[list[int]]
    warp_bases: list[list[int]]
    block_bases: list[list[int]]
    shape: list[int]

    def __str__(self) -> str:
        return f"DistributedLinearLayout({', '.join(f'{name}={value}' for name, value in self._asdict().items())})"


def _values(layout: Layout, notation: str) -> list[Digit]:
    """The digits that number a lane's elements. Both notations count elements, not bits, so padding drops out."""
    if not isinstance(layout, Layout):
        raise ArgumentError(
            f"Expected one operand's layout, such as get_atom(name).layout('c'), not {type(layout).__name__}."
        )
    values = [digit for digit in layout.slot if digit.axis not in ("pad", "select")]
    if (replace(layout, slot=tuple(values)).elements < 0).any():
        raise UnsupportedError(f"Some lanes or slots of this layout are idle, which {notation} cannot express.")
    return values


def to_cute(layout: Layout) -> CuteLayout:
    """Copies have stride 0. The blocks of a multi-block atom follow one another."""
    modes = _values(layout, "a CuTe layout"), layout.lane
    _, rows, columns = layout.extents
    steps = {"k": columns, "n": 1} if layout.axes == ("k", "n") else {layout.axes[0]: 1, layout.axes[1]: rows}
    steps |= {"b": rows * columns, "copy": 0}

    def mode(numbers: list[int], default: int) -> Any:
        return tuple(numbers) if len(numbers) > 1 else (numbers or [default])[0]

    values, threads = (mode([digit.size for digit in digits], 1) for digits in modes)
    value_steps, thread_steps = (mode([digit.stride * steps[digit.axis] for digit in digits], 0) for digits in modes)
    return CuteLayout((threads, values), (thread_steps, value_steps))


def to_triton(layout: Layout) -> LinearLayout:
    """Dimensions are (row, column), after the block if there are several. Over 64 lanes are warps of 32."""
    values = _values(layout, "a linear layout")
    if any(digit.size & (digit.size - 1) for digit in (*layout.lane, *values)):
        raise UnsupportedError("A linear layout needs sizes that are powers of two.")
    first = layout.extents[0] == 1
    axes = ("b", *layout.axes)[first:]
    registers, lanes = (
        [
            [(digit.stride << bit) * (axis == digit.axis) for axis in axes]
            for digit in digits
            for bit in range(digit.size.bit_length() - 1)
        ]
        for digits in (values, layout.lane)
    )
    lane_bits = 5 if layout.lanes > 64 else 6
    return LinearLayout(registers, lanes[:lane_bits], lanes[lane_bits:], [], list(layout.extents[first:]))
