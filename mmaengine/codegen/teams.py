"""Kernels that are written once for the CPU and the GPU, as stages that a *team* works through on a tile of rows.

A team is one thread of the CPU with its vector lanes, or one block of a GPU's threads. Each stage sees all that the
earlier ones stored. The methods print code.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Arithmetic
from ..numerics import Values
from ..numerics.special import SpecialUnit
from ..support import round_up
from .cpu_kernels import BlockKernel
from .cpu_product import BlockProduct, Strided, Tile, scratch_bytes
from .llvm import across_lanes, lane_numbers, rows_of, shuffled, splat
from .llvm_function import Variable
from .trace import as_value

WIDEST_VECTOR = 64  # the most lanes in a cell


class Cell(NamedTuple):
    """A place in the tile: one element, or on the CPU so many lanes from there on."""

    row: Values
    column: Values
    lanes: int = 0

    def of(self, table: Strided) -> Values:
        return table.codes.load(table.at(self.row, self.column), self.lanes)

    def set(self, table: Strided, value: Values) -> None:
        table.codes.store(table.at(self.row, self.column), value)

    def zeros(self) -> Values:
        zero = as_value(0, np.float32)
        return splat(zero, self.lanes) if self.lanes else zero

    def columns(self) -> Values:
        """Each lane's, as int32."""
        first = as_value(self.column, np.int32)
        return first + lane_numbers(self.lanes) if self.lanes else first


class Product(NamedTuple):
    """Rows `first` to `last` of A times B. The sums begin at `start`, or else +0, and are handed to `finish`."""

    first: Values
    last: Values
    n: Values
    k: Values
    a: Strided
    b: Strided
    start: Callable[[Cell], Values] | None
    finish: Callable[[Cell, Values], None]


class Team(ABC):
    f: Any  # a Function, or its like for CUDA
    lanes: int
    scratch_bytes: int  # of the tables so far

    @abstractmethod
    def table(self, dtype: Any, columns: int, by_row: bool = False) -> Strided:
        """The team's own, with a line for each row. `by_row`: stages over rows use it, so it must be near."""

    @abstractmethod
    def each_row(self, first: Any, last: Values) -> AbstractContextManager[Values]:
        """A stage."""

    @abstractmethod
    def each_cell(
        self, first: Any, last: Values, columns: Any, left: Any = 0, most_lanes: int = WIDEST_VECTOR, together: int = 1
    ) -> AbstractContextManager[Cell]:
        """A stage. The last lanes may lie past the columns, for which tables have room.

        Cells go `together` to hide a long chain's latency. That needs a constant number of columns, and only tables.
        """

    @abstractmethod
    def multiply(self, product: Product) -> None:
        """A stage. If narrow lanes cannot do it, the tile is left to the kernel's fallback."""

    def special_unit(self, modelled: SpecialUnit) -> SpecialUnit:
        """The quickest that gives its bits."""
        return modelled

    def is_fine(self) -> Any:
        """Whether it is still worth going on."""
        return True

    def largest(self, lanes: Values) -> Values:
        """A NaN may be dropped."""
        return lanes


class CpuTeam(Team, BlockKernel):
    """`tiles` are for narrow lanes and wide ones, which each product tries in turn."""

    def __init__(
        self, is_fallback: bool, rows: int, lanes: int, arithmetic: Arithmetic, tiles: Sequence[tuple[bool, Tile]]
    ) -> None:
        super().__init__(is_fallback)
        self.rows, self.lanes, self.scratch_bytes = rows, lanes, scratch_bytes(arithmetic)
        self.products = [BlockProduct(self.f, arithmetic, narrow, tile, self.scratch) for narrow, tile in tiles]

    def kernel(self, work: Callable[[Values], None]) -> tuple[Any, Values]:
        self.work = work
        return self.build()

    def block(self, number: Values) -> Values:
        self.fine = Variable(self.f, as_value(True, bool))
        self.work(number)
        return self.fine.get()

    def table(self, dtype: Any, columns: int, by_row: bool = False) -> Strided:
        line = 1 if columns == 1 else round_up(columns, WIDEST_VECTOR) + self.lanes
        buffer = self.f.buffer(self.scratch + self.scratch_bytes, dtype)
        self.scratch_bytes += round_up((self.rows + 8) * line * buffer.dtype.itemsize, 64)
        return Strided(buffer, *(as_value(x, np.int64) for x in (0, line, 1)))

    def each_row(self, first: Any, last: Values) -> AbstractContextManager[Values]:
        return self.f.loop(first, last)

    @contextmanager
    def each_cell(
        self, first: Any, last: Values, columns: Any, left: Any = 0, most_lanes: int = WIDEST_VECTOR, together: int = 1
    ) -> Iterator[Cell]:
        lanes = min(self.lanes, most_lanes)
        step = lanes if together == 1 else math.gcd(columns, together * lanes)
        with self.f.loop(first, last) as row, self.f.loop(left, columns, step) as column:
            yield Cell(row, column + rows_of(range(0, step, lanes)), lanes)

    def multiply(self, product: Product) -> None:
        f = self.f
        done = Variable(f, as_value(False, bool))
        for block in self.products:
            with f.when(self.fine.get() & ~done.get()):
                self._multiply(product, block)
                done.set(block.fine.get())
        self.fine.set(done.get())

    def _multiply(self, product: Product, block: BlockProduct) -> None:
        first, start, width = product.first, product.start, block.tile.width
        block.begin(product.last - first, product.n)
        block.set_sums(start and (lambda row, column, count: start(Cell(first + row, column, width))))
        block.add(product.k, product.a._replace(corner=self.f.now(product.a.at(first, 0))), product.b)
        with block.each_vector() as (row, column, _):
            product.finish(Cell(first + row, column, width), block.sums(row, column))

    def is_fine(self) -> Any:
        return self.fine.get()

    def largest(self, lanes: Values) -> Values:
        width = self.lanes
        while width := width // 2:  # LLVM's own reduction takes the lanes one by one, for the sake of NaNs
            lanes = np.maximum(shuffled(lanes, lanes, range(width)), shuffled(lanes, lanes, range(width, 2 * width)))
        return across_lanes(lanes, "fmax")
