"""What attention's two kernels share. Each is written once, for a team of either processor.

An *entry* is one head of keys in one of the batch. Its *rows* are its queries, each with the heads of its group in
turn. A team takes a *tile* of them.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ...codegen.cpu_product import Strided, pieces_of
from ...codegen.llvm import quotient
from ...codegen.teams import Cell, Team
from ...numerics import Cast, FloatFormat, Format, Values
from ...spec.attention_records import SoftmaxRecord, TileRecord
from .softmax import Factors, Softmax, narrowing

# What follows a row's outputs in the array of parts.
TOTAL, PEAK = range(2)
ROW_TAIL = 16


class Form(NamedTuple):
    """All that is compiled in."""

    softmax: SoftmaxRecord
    tile: TileRecord
    blocks: str  # their order
    merge: str
    query_line: int  # at least the width
    line: int  # at least the value width
    promotion: tuple[int, int] | None  # the k of a product's first accumulator, and of each later one
    piece: int | None  # if float32 is built of three instructions, the k of one
    skips_by: int | None  # an instruction's k, if instructions whose weights are all zero may be left out
    inputs: Format
    result: FloatFormat
    mask: FloatFormat | None  # of a mask that is added
    hidden_score: float | None  # of a boolean one


class Sizes(NamedTuple):
    """A kernel's first arguments. Then come the softmax's factors, the first tile, and the arrays."""

    entries: Any
    key_heads: Any
    group: Any
    rows: Any
    tile_rows: Any
    keys: Any
    width: Any
    value_width: Any
    diagonal: Any  # query i sees keys up to i + diagonal
    parts: Any
    part_stride: Any  # the keys from one part's first block to the next part's
    block_stride: Any  # and from one block of a part to the next
    blocks: Any  # the most in a part


def value_of(step: Cast, *values: Any) -> Values:
    return step(*values)[0]


class Stages:
    def __init__(self, team: Team, form: Form) -> None:
        self.team, self.f, self.form = team, team.f, form
        f = self.f
        self.sizes = Sizes(*(f.argument() for _ in Sizes._fields))
        factors = Factors(*(f.now(f.argument().astype(np.int32).view(np.float32)) for _ in Factors._fields))
        self.softmax = Softmax(form.softmax, factors, form.mask, form.hidden_score)
        self.softmax.unit = team.special_unit(self.softmax.unit)
        self.first_tile, self.parts = f.argument(), f.array(np.float32)[0]
        self.result = f.array(form.result.code_dtype, 4)

    def _begin(self, tile: Values) -> None:
        """The last queries come first, since they may see the most keys."""
        f, sizes, tile = self.f, self.sizes, self.first_tile + tile
        rank = f.now(quotient(tile, sizes.entries))
        entry = tile - rank * sizes.entries
        self.batch = f.now(quotient(entry, sizes.key_heads))
        self.key_head = f.now(entry - self.batch * sizes.key_heads)
        self.top = f.now((pieces_of(sizes.rows, sizes.tile_rows) - 1 - rank) * sizes.tile_rows)
        self.rows = f.now(np.minimum(sizes.rows - self.top, sizes.tile_rows))
        self.query, self.head = (self._row_values(np.int64) for _ in range(2))
        with self.team.each_row(0, self.rows) as row:
            query = quotient(self.top + row, sizes.group)
            self.query.store(row, query)
            self.head.store(row, (self.key_head - query) * sizes.group + self.top + row)

    def _row_values(self, dtype: Any = np.float32) -> Any:
        return self.team.table(dtype, 1, by_row=True).codes

    def _place(self, strides: list[Values], cell: Cell, left: Any = 0) -> Values:
        """In an array of (batch, heads, queries, columns)."""
        index = (self.batch, self.head.load(cell.row), self.query.load(cell.row), left + cell.column)
        return reduce(np.add, map(np.multiply, index, strides))

    def _part(self, number: Values) -> Strided:
        line = self.form.line + ROW_TAIL
        return Strided(self.parts, self.f.now(number * self.sizes.tile_rows * line), line, 1)

    def _tail(self, row: Values, place: int) -> Cell:
        return Cell(row, self.form.line + place)

    def _store(self, cell: Cell, output: Values) -> None:
        codes, strides = self.result
        narrow = value_of(narrowing(self.form.result), output)
        codes.store_first(self._place(strides, cell), narrow, self.sizes.value_width - cell.column, cell.lanes)
