"""A block of a matrix product on the CPU, around any traced arithmetic. Vector lanes run across its columns."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..arithmetic import Arithmetic, Lanes, NarrowLanes, Term
from ..arithmetic.lanes import exponent_range, ranges_fit
from ..numerics import NO_EXPONENT, Values
from ..support import round_up
from .llvm import across_lanes, lane_numbers, quotient, rows_of, splat
from .llvm_function import Buffer, Function, Variable
from .trace import as_value

MAX_ROWS = 288  # of a block of D, which one thread works through from the first k to the last
MAX_COLUMNS = 512
_MAX_DEPTH = 128  # the k decoded at once: so much of a panel of B stays in the first-level cache
_MAX_WIDTH = 32


class Tile(NamedTuple):
    """The part of D that stays in registers."""

    rows: int
    width: int


def _depth_of(arithmetic: Arithmetic) -> int:
    whole = math.lcm(arithmetic.period, arithmetic.scale_block or 1)
    return max(_MAX_DEPTH // whole, 1) * whole


def _sections(arithmetic: Arithmetic) -> list[int]:
    """Bytes of scratch for A's values and exponents, B's values and exponents, and the accumulators."""
    a, b = (MAX_ROWS + 8) * _row_length(arithmetic), _depth_of(arithmetic) * _MAX_WIDTH
    return [8 * a, 4 * a, 8 * b, 2 * b, 8 * (MAX_ROWS + 8) * MAX_COLUMNS]


def _row_length(arithmetic: Arithmetic) -> int:
    return round_up(_depth_of(arithmetic), 16)


@cache
def scratch_bytes(arithmetic: Arithmetic) -> int:
    return sum(_sections(arithmetic))


def pieces_of(extent: Values, size: Any) -> Values:
    """The pieces of that size that cover an extent."""
    return quotient(extent + (size - 1), size)


class Source(Protocol):
    """An operand's codes, counted from the block's corner and from the first k that is to be added."""

    def vector(self, row: Values, column: Values, count: Any, width: int, fill: int = 0) -> Values:
        """`count` codes along a row, and then `fill`. A count may pass `width`. At 0 or less, nothing is read."""


class Strided(NamedTuple):
    """The fastest source."""

    codes: Buffer
    corner: Values
    row_stride: Values
    column_stride: Values

    def at(self, row: Any, column: Any) -> Values:
        return self.corner + row * self.row_stride + column * self.column_stride

    def vector(self, row: Values, column: Values, count: Any, width: int, fill: int = 0) -> Values:
        return self.codes.gather(self.at(row, column), self.column_stride, count, width, fill)


class _Range:
    """The lowest and highest exponents among an operand's terms."""

    def __init__(self, f: Function, width: int) -> None:
        self.low, self.high = (
            Variable(f, splat(as_value(end, np.int16), width)) for end in (-NO_EXPONENT, NO_EXPONENT)
        )

    def include(self, term: Term, scaled: bool) -> None:
        low, high = exponent_range(term, scaled)
        self.low.set(np.minimum(self.low.get(), low))
        self.high.set(np.maximum(self.high.get(), high))

    def ends(self) -> tuple[Values, Values]:
        now = self.low.function.now
        return now(across_lanes(self.low.get(), "smin")), now(across_lanes(self.high.get(), "smax"))


class BlockProduct:
    """Prints code that keeps up to MAX_ROWS x MAX_COLUMNS sums in `scratch_bytes` of memory, and adds products to them.

    On narrow lanes the sums are right only while `fine` holds. Once it is false, `add` does nothing.
    """

    def __init__(self, f: Function, arithmetic: Arithmetic, narrow: bool, tile: Tile, scratch: Values) -> None:
        self.f, self.arithmetic, self.narrow, self.tile = f, arithmetic, narrow, tile
        self.exponents = np.dtype(np.int8 if narrow else np.int16)
        values = arithmetic.model.value_dtype(arithmetic, narrow)
        starts = np.cumsum([0, *_sections(arithmetic)[:-1]]).tolist()
        dtypes = (values, np.int32, values, self.exponents, arithmetic.accumulator_dtype)
        self.a_values, self.a_exponents, self.b_values, self.b_exponents, self.accumulators = (
            f.buffer(scratch + start, dtype) for start, dtype in zip(starts, dtypes, strict=True)
        )

    def begin(self, rows: Any, columns: Any) -> None:
        """Take on a block of this size, which is fine so far."""
        f = self.f
        self.rows, self.columns = (f.now(as_value(extent, np.int64)) for extent in (rows, columns))
        self.tiled_rows = f.now(pieces_of(self.rows, self.tile.rows) * self.tile.rows)
        self.fine = Variable(f, as_value(True, bool))
        self.faults = Variable(f, splat(as_value(0, np.int32), self.tile.width))

    def set_sums(self, values: Callable[[Values, Values, Values], Values] | None = None) -> None:
        """To +0, or to `values(row, column, count)`, which is called for each vector of sums and may read it.

        Only `count` lanes matter. That is 0 in the rows that fill up the last tile.
        """
        f, width = self.f, self.tile.width
        zeros: Values = splat(as_value(0, self.accumulators.dtype), width)
        with f.loop(0, self.tiled_rows) as row, f.loop(0, self.columns, width) as column:
            count = f.now(np.where(row < self.rows, self.columns - column, 0))
            start = zeros
            if values:
                start = np.where(lane_numbers(width) < count.astype(np.int32), values(row, column, count), zeros)
                self._watch([self.arithmetic.margin(start)])
            self.accumulators.store(self._accumulator_at(row, column), start)

    def sums(self, row: Values, column: Values) -> Values:
        """A vector of them, as values. `column` is a multiple of the tile's width."""
        return self.f.now(self.accumulators.load(self._accumulator_at(row, column), self.tile.width))

    @contextmanager
    def each_vector(self) -> Iterator[tuple[Values, Values, Values]]:
        """A loop over the sums, if they are fine: a row, a column, and the columns that are left from there."""
        f = self.f
        with f.when(self.fine.get()), f.loop(0, self.rows) as row, f.loop(0, self.columns, self.tile.width) as column:
            yield row, column, self.columns - column

    def add(self, k: Any, a: Source, b: Source, **others: Source) -> None:
        """Apply the instruction along `k` products, and pad the tail with +0. `others` are named for their roles.

        The processor may round toward zero meanwhile, so a source must do no floating-point arithmetic that rounds.
        """
        f, arithmetic, width, fine = self.f, self.arithmetic, self.tile.width, self.fine
        self.k, self.a, self.b, self.others = f.now(as_value(k, np.int64)), a, b, others
        padded = f.now(pieces_of(self.k, arithmetic.k) * arithmetic.k)
        with (
            f.rounding_toward_zero(self.narrow and arithmetic.model.only_truncates()),
            f.loop(0, padded, _depth_of(arithmetic)) as first_k,
            f.when(fine.get()),
        ):
            depth = f.now(np.minimum(padded - first_k, _depth_of(arithmetic)))
            a_range = self._decode_a(first_k, depth)
            with f.loop(0, self.columns, width) as column, f.when(fine.get()):
                b_range = self._decode_b(first_k, depth, column)
                if self.narrow and arithmetic.model.windowed:  # before the steps: subnormals would make them very slow
                    fine.set(ranges_fit(a_range, b_range))
                with f.when(fine.get()), f.loop(0, self.rows, self.tile.rows) as row:
                    self._fold_tile(row + rows_of(range(self.tile.rows)), column, depth)
            fine.set(fine.get() & (across_lanes(self.faults.get(), "or") >= 0))

    def _lanes(self) -> Lanes:
        return NarrowLanes() if self.narrow else Lanes()

    def _stored_exponent(self, term: Term) -> Values:
        return np.maximum(term.exponent, -128 if self.narrow else NO_EXPONENT).astype(self.exponents)

    def _accumulator_at(self, row: Values, column: Values) -> Values:
        return column * self.tiled_rows + row * self.tile.width

    def _watch(self, margins: Sequence[Values]) -> None:
        for margin in margins if self.narrow else ():
            for row in self.f.each_row(margin):
                self.faults.set(self.faults.get() | row)

    def _decode_a(self, first_k: Values, depth: Values) -> tuple[Values, Values]:
        f, arithmetic = self.f, self.arithmetic
        width = math.gcd(max(arithmetic.k & -arithmetic.k, 4), 16, arithmetic.scale_block or 0)
        seen = _Range(f, width)
        with f.loop(0, self.tiled_rows) as row, f.loop(0, depth, width) as k:
            count = f.now(np.where(row < self.rows, self.k - first_k - k, 0))
            codes, scale = self.a.vector(row, first_k + k, count, width), None
            if arithmetic.scale:
                block = quotient(first_k + k, arithmetic.scale_block)
                scale = across_lanes(self.others["scale_a"].vector(row, block, count, 1, arithmetic.scale.one), "or")
            term = arithmetic.load(self._lanes(), arithmetic.a, codes, scale)
            self.a_values.store(row * _row_length(arithmetic) + k, term.value)
            if arithmetic.model.aligns:  # repeated to fill 32 bits, since only such a broadcast is a plain load
                word = self._stored_exponent(term).view(f"u{self.exponents.itemsize}").astype(np.int32)
                self.a_exponents.store(
                    row * _row_length(arithmetic) + k, word * (0x01010101 if self.narrow else 0x00010001)
                )
            seen.include(term, bool(arithmetic.scale))
        return seen.ends()

    def _panel_of_b(self, b: Strided, first_k: Values, depth: Values, column: Values) -> tuple[Buffer, Values]:
        """B's codes in rows of whole vectors, and their stride. If B has none, they are copied, column by column."""
        f, width = self.f, self.tile.width
        corner = f.now(b.at(first_k, column))
        copy = f.local(b.codes.dtype, _depth_of(self.arithmetic) * width)
        in_place = f.now((b.column_stride == 1) & (self.columns - column >= width))
        with f.when(~in_place):
            with f.loop(0, depth) as k:
                copy.store(k * width, splat(as_value(0, copy.dtype), width))
            with f.loop(0, np.minimum(self.columns - column, width)) as lane:
                first = f.now(corner + lane * b.column_stride)
                for start, stop, at_once in ((0, depth & -8, 8), (depth & -8, depth, 1)):
                    with f.loop(start, stop, at_once) as k:
                        ks = k + rows_of(range(at_once))
                        copy.store(ks * width + lane, b.codes.load(first + ks * b.row_stride))
        address = np.where(in_place, b.codes.address() + corner * copy.dtype.itemsize, copy.address())
        return f.buffer(address, copy.dtype), f.now(np.where(in_place, b.row_stride, width))

    def _decode_b(self, first_k: Values, depth: Values, column: Values) -> tuple[Values, Values]:
        f, arithmetic, width = self.f, self.arithmetic, self.tile.width
        seen = _Range(f, width)
        present = f.now(np.maximum(np.minimum(depth, self.k - first_k), 0))  # the rest is padding
        if isinstance(self.b, Strided):
            panel, stride = self._panel_of_b(self.b, first_k, present, column)
        with f.loop(0, depth) as k:
            if isinstance(self.b, Strided):
                codes = panel.gather(k * stride, 1, np.where(k < present, width, 0), width)
            else:
                codes = self.b.vector(first_k + k, column, np.where(k < present, self.columns - column, 0), width)
            scale = None
            if arithmetic.scale:
                block = quotient(first_k + k, arithmetic.scale_block)
                count = np.where(block * arithmetic.scale_block < self.k, self.columns - column, 0)
                scale = self.others["scale_b"].vector(block, column, count, width, arithmetic.scale.one)
            term = arithmetic.load(self._lanes(), arithmetic.b, codes, scale)
            self.b_values.store(k * width, term.value)
            if arithmetic.model.aligns:
                self.b_exponents.store(k * width, self._stored_exponent(term))
            seen.include(term, bool(arithmetic.scale))
        return seen.ends()

    def _fold_tile(self, rows: Values, column: Values, depth: Values) -> None:
        f, arithmetic, width = self.f, self.arithmetic, self.tile.width
        place = self._accumulator_at(rows, column)
        accumulator = Variable(f, self.accumulators.load(place, width))
        with f.loop(0, depth, arithmetic.period) as k:
            a_first, b_first = rows * _row_length(arithmetic) + k, k * width
            a = [
                Term(self.a_values.load(at), splat(self.a_exponents.load(at), width, self.exponents))
                for at in (a_first + step for step in range(arithmetic.period))
            ]
            b = [
                Term(self.b_values.load(at, width), self.b_exponents.load(at, width))
                for at in (b_first + step * width for step in range(arithmetic.period))
            ]
            watched = self._lanes()
            accumulator.set(arithmetic.fold(watched, a, b, accumulator.get()))
            self._watch(getattr(watched, "margins", ()))
        self.accumulators.store(place, accumulator.get())
        self._watch([arithmetic.margin(accumulator.get())])
