"""Fragment layouts: which element each lane holds in each slot of its registers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..support import ceil_div

Axis = Literal["m", "n", "k", "b", "copy", "pad", "select"]


class Digit(NamedTuple):
    """One digit of a lane or slot number. Each of its `size` values moves `axis` on by `stride`.

    The values of a `copy` digit repeat the data. Only value 0 of a `pad` digit holds any, and only
    the layout's `selector` of a `select` digit.
    """

    size: int
    axis: Axis
    stride: int = 1

    def __str__(self) -> str:
        return f"{self.size}:{self.stride if self.stride != 1 else ''}{self.axis}"


class Place(NamedTuple):
    """Where an element starts. Registers have 32 bits, so a 64-bit element also takes the next."""

    lane: int
    register: int
    bit: int


class Holding(NamedTuple):
    """An element, and where it starts in a lane's registers."""

    register: int
    bit: int
    block: int
    row: int
    column: int


@dataclass(frozen=True)
class Layout:
    """A map from (lane, slot) to (block, row, column). Digits and slots run from the lowest up."""

    lane: tuple[Digit, ...]
    slot: tuple[Digit, ...]
    axes: tuple[Axis, Axis]  # of rows and columns: (m, k), (k, n) or (m, n)
    extents: tuple[int, int, int]  # blocks, rows, columns; places that reach past them are idle
    slot_bits: int
    offset_bits: int = 0  # where an element narrower than its slot starts in it
    selector: int = 0

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without the cached table

    def __str__(self) -> str:
        return f"lane: {' '.join(map(str, self.lane)) or '-'}, slot: {' '.join(map(str, self.slot)) or '-'}"

    @property
    def lanes(self) -> int:
        return math.prod(digit.size for digit in self.lane)

    @property
    def slots(self) -> int:
        return math.prod(digit.size for digit in self.slot)

    @property
    def selectors(self) -> int:
        return math.prod(digit.size for digit in (*self.lane, *self.slot) if digit.axis == "select")

    @property
    def registers(self) -> int:
        """How many 32-bit registers each lane needs."""
        return ceil_div(self.slots * self.slot_bits, 32)

    def _offsets(self, digits: tuple[Digit, ...]) -> NDArray[np.int64]:
        """(block, row, column, padding) for each number that `digits` can spell."""
        numbers = np.arange(math.prod(digit.size for digit in digits))
        offsets = np.zeros((len(numbers), 4), np.int64)
        columns = ("b", *self.axes, "pad")
        for size, axis, stride in digits:
            numbers, value = np.divmod(numbers, size)
            if axis == "select":
                offsets[:, 3] += value != self.selector
            elif axis != "copy":
                offsets[:, columns.index(axis)] += value * stride
        return offsets

    @cached_property
    def elements(self) -> NDArray[np.int64]:
        """`elements[lane, slot]` is (block, row, column), or three times -1 where the slot is unused."""
        table = self._offsets(self.lane)[:, None] + self._offsets(self.slot)
        used = (table < (*self.extents, 1)).all(axis=-1, keepdims=True)
        return np.where(used, table[..., :3], -1)

    def place(self, lane: int, slot: int) -> Place:
        return Place(lane, *divmod(slot * self.slot_bits + self.offset_bits, 32))

    def locate(self, row: int, column: int, block: int = 0) -> list[Place]:
        holders = np.argwhere((self.elements == (block, row, column)).all(axis=-1))
        return [self.place(lane, slot) for lane, slot in holders.tolist()]

    def held_by(self, lane: int) -> list[Holding]:
        elements = enumerate(self.elements[lane].tolist())
        return [Holding(*self.place(lane, slot)[1:], *element) for slot, element in elements if element[0] >= 0]
