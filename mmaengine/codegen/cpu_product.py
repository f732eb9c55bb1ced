"""A block of a matrix product on the CPU, around any traced arithmetic. Vector lanes run across its columns."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Arithmetic, Lanes, Term
from ..arithmetic.lanes import CHAIN, CHECK_EVERY, ranges_fit
from ..isa.sparsity import legal_places
from ..numerics import Format, Values
from ..support import round_up
from .cpu_chains import ChainedLanes, ChainedTerms
from .cpu_pairs import PairedTerms, PairReader, takes_pairs
from .cpu_readers import PlainReader, Reader
from .cpu_sources import Panel, Source, Strided
from .cpu_terms import StoredTerms
from .llvm import across_lanes, lane_numbers, quotient, rows_of, splat
from .llvm_function import Function, Variable
from .trace import as_value

__all__ = ["MAX_COLUMNS", "MAX_ROWS", "BlockProduct", "Source", "Strided", "Tile", "pieces_of", "scratch_bytes"]

MAX_ROWS = 288  # of a block of D, which one thread works through from the first k to the last
MAX_COLUMNS = 512  # a block of fewer rows may have more, in proportion
_MAX_DEPTH = 128
_MAX_WIDTH = 64
_STREAMS = 32  # rows of a thin product's B that are read side by side
_CHECKED_BY = CHECK_EVERY // 2  # sums are checked where a panel reaches a multiple of this
_PANEL_BYTES = 1 << 14  # so much of B's values stays in the first-level cache
_A_TERMS = (MAX_ROWS + 8) * (2 * _MAX_DEPTH + 16)

Factors = Callable[[Values, Values], tuple[list[Term], list[Term]]]  # of a tile's rows, for the period at a k
Prefetch = Callable[[Values], None]


class Tile(NamedTuple):
    """The part of D that stays in registers, and how it is worked."""

    rows: int
    width: int
    vector_bytes: int
    thin: bool = False  # for so few rows that reading B is most of the work
    direct: bool = False  # for so few that B's terms go straight to the steps, if decoding them is quick
    chained: bool = False  # on ChainedLanes
    picked: str = ""  # of a sparse product, the factor that is whole; the index is shaped like the other


def _sections(arithmetic: Arithmetic) -> list[int]:
    """Bytes of scratch for A's values and exponents, B's values and exponents, its codes, A's index, and the sums."""
    b = 2 * _MAX_DEPTH * _MAX_WIDTH
    return [8 * _A_TERMS, 4 * _A_TERMS, 8 * b, 2 * b, 8 * b, 4 * _A_TERMS, 8 * (MAX_ROWS + 8) * MAX_COLUMNS]


@cache
def scratch_bytes(arithmetic: Arithmetic) -> int:
    return sum(_sections(arithmetic))


def pieces_of(extent: Values, size: Any) -> Values:
    """The pieces of that size that cover an extent."""
    return quotient(extent + (size - 1), size)


class BlockProduct:
    """Prints code that keeps up to MAX_ROWS x MAX_COLUMNS sums in `scratch_bytes` of memory, and adds products to them.

    On narrow lanes the sums are right only while `fine` holds. Once it is false, `add` does nothing.
    """

    def __init__(
        self, f: Function, arithmetic: Arithmetic, narrow: bool, tile: Tile, scratch: Values, sparse_group: int = 0
    ) -> None:
        self.f, self.arithmetic, self.narrow, self.tile, self.sparse_group = f, arithmetic, narrow, tile, sparse_group
        f.has_masks = tile.vector_bytes == 64
        starts = np.cumsum([0, *_sections(arithmetic)[:-1]]).tolist()
        *terms, codes, self._index, sums = (scratch + start for start in starts)
        self._is_direct = tile.direct and self._is_plain(arithmetic.b) and not arithmetic.scale
        self._is_paired = self._is_direct and takes_pairs(arithmetic) and tile.picked != "a"
        stored = ChainedTerms if tile.chained else PairedTerms if self._is_paired else StoredTerms
        self._terms = stored(f, arithmetic, narrow, tile.width, terms)
        self._codes = f.buffer(codes, arithmetic.b.code_dtype)
        self.accumulators = f.buffer(sums, arithmetic.accumulator_dtype)
        # Each factor's elements for one product.
        self._a_spread, self._b_spread = (2 if tile.picked == factor else 1 for factor in "ab")
        fitting = _PANEL_BYTES // (tile.width * self._terms.b_values.dtype.itemsize)
        most = _MAX_DEPTH if self._is_direct else min(fitting, _MAX_DEPTH)
        whole = math.lcm(arithmetic.period, arithmetic.scale_block or 1, sparse_group // 2 or 1)
        self._depth, self._shallow = (max(x // self._b_spread // whole, 1) * whole for x in (most, _STREAMS))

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
        self._a, self._b, self._others = a, b, others
        self._k = f.now(quotient(as_value(k, np.int64), 2 if self.sparse_group else 1))  # k now counts products
        padded = f.now(pieces_of(self._k, arithmetic.k) * arithmetic.k)
        run: Any = self._depth  # of A, decoded at once
        span = self.columns  # that takes a whole run before the next columns do
        self._step: Any = self._depth  # from one panel down to the next
        if self.tile.thin:
            room = quotient(as_value(_A_TERMS, np.int64), self.tiled_rows) - 16
            run = f.now(quotient(room, run * self._a_spread) * run)
        if self.tile.thin and isinstance(b, Strided):  # so that B is read in long runs
            span = f.now(np.where(b.lies_by_columns(), width, span))
            self._step = f.now(np.where(b.lies_by_columns(), self._depth, min(self._depth, self._shallow)))
        self._row_length = run * self._a_spread + 16 if self.tile.thin else round_up(run * self._a_spread, 16)
        with f.rounding_toward_zero(self.narrow and arithmetic.model.only_truncates()), f.loop(0, padded, run) as start:
            stop = f.now(np.where(fine.get(), np.minimum(start + run, padded), start))
            a_range = self._decode_a(start, stop - start)
            with (
                f.loop(0, self.columns, span) as left,
                f.loop(start, stop, self._step) as first,
                f.loop(left, np.minimum(left + span, self.columns), width) as column,
                f.when(fine.get()),
            ):
                depth = f.now(np.minimum(stop - first, self._step))
                self._add_panel(first, depth, column, f.now(first - start), a_range)
                is_due = (first + depth == padded) | (((first + depth) & (_CHECKED_BY - 1)) < depth)
                with f.when(is_due & self.narrow), f.loop(0, self.rows) as row:
                    self._watch([arithmetic.margin(self.sums(row, column))])
            fine.set(fine.get() & (across_lanes(self.faults.get(), "or") >= 0))

    def _accumulator_at(self, row: Values, column: Values) -> Values:
        return column * self.tiled_rows + row * self.tile.width

    def _watch(self, margins: Sequence[Values]) -> None:
        for margin in margins if self.narrow else ():
            for row in self.f.each_row(margin):
                self.faults.set(self.faults.get() | row)

    def _is_plain(self, fmt: Format) -> bool:
        return self.narrow and PlainReader.takes(self.arithmetic, fmt, self.tile.vector_bytes)

    def _reader(self, fmt: Format, width: int, in_pairs: bool = False) -> Reader:
        reader = PairReader if in_pairs else PlainReader if self._is_plain(fmt) else Reader
        return reader(self.f, self.arithmetic, self.narrow, fmt, width)

    def _decode_a(self, start: Values, products: Values) -> tuple[Values, Values]:
        f, arithmetic, spread = self.f, self.arithmetic, self._a_spread
        width = min(arithmetic.period, CHAIN) if self.tile.chained else math.gcd(16, arithmetic.scale_block or 0)
        reader, first = self._reader(arithmetic.a, width), f.now(start * spread)
        with f.loop(0, self.tiled_rows) as row, f.loop(0, products * spread, width) as k:
            count, scale = f.now(np.where(row < self.rows, self._k * spread - first - k, 0)), None
            if arithmetic.scale and arithmetic.scale_block:
                block = quotient(first + k, arithmetic.scale_block * spread)
                code = self._others["scale_a"].vector(row, block, count, 1, arithmetic.scale.one)
                scale = arithmetic.scale_term(reader.lanes, across_lanes(code, "or"))
            if isinstance(self._a, Strided):
                f.prefetch(self._a.address(row, first + k + products * spread))
            at = row * self._row_length + k
            self._terms.put_a(at, reader.term(self._a.vector(row, first + k, count, width), scale), width)
            if self.tile.picked == "b":  # its row, counted from the run's first
                groups = (k.astype(np.int32) + lane_numbers(width)) & -(self.sparse_group // 2)
                places = self._others["index"].vector(row, first + k, count, width) & (self.sparse_group - 1)
                f.buffer(self._index, np.int32).store(at, 2 * groups + places)
        low, high = reader.ends()
        return f.now(low), f.now(high)

    def _add_panel(self, first: Values, depth: Values, column: Values, in_a: Values, a_range: Any) -> None:
        """The products from k = `first`, which is `in_a` into the run of A's terms."""
        f, arithmetic, width, spread = self.f, self.arithmetic, self.tile.width, self._b_spread
        sources = [(self._b, self._codes)]
        if self.tile.picked == "a":
            sources.append((self._others["index"], f.buffer(self._index, np.uint8)))
        corner, extents = (first * spread, column), (self._k * spread, self.columns)
        panels = [Panel(copy, width, source, corner, extents, f.now(depth * spread)) for source, copy in sources]
        prefetchers = [panel.prefetcher(self._depth * spread, self._step * spread, self.tile.thin) for panel in panels]
        reader = self._reader(arithmetic.b, width, self._is_paired)
        scale_of = self._scales_of_b(reader.lanes, first, depth, column) if arithmetic.scale else lambda k: None

        def decoded(k: Values) -> Term:
            if not self.tile.thin:  # the steps take so long that one burst is enough
                prefetchers[0](k, 1)
            return reader.term(panels[0].row(k), scale_of(k))

        def b_row(k: Values) -> Term:
            if not self._is_direct:
                return self._terms.b_row(k)
            value, exponent = decoded(k)
            return Term(value, exponent.astype(self._terms.exponents))

        def factors(rows: Values, k: Values) -> tuple[list[Term], list[Term]]:
            """For one period."""
            start = rows * self._row_length + (in_a + k) * self._a_spread
            ks = [k + at for at in range(arithmetic.period)]
            if self.tile.picked == "a":
                return self._picked_a(start, [*map(panels[1].row, ks)]), [*map(b_row, ks)]
            a = [self._terms.a_term(start + at) for at in range(len(ks))]
            if self.tile.picked == "b":
                picks = f.buffer(self._index, np.int32)
                ks = [picks.load(start + at).astype(np.int64) - 2 * in_a for at in range(len(ks))]
            return a, [*map(b_row, ks)]

        def prefetch(k: Values) -> None:
            for each in prefetchers if self.tile.thin else ():
                each(k * spread, arithmetic.period * spread)

        def check() -> None:
            if self.narrow and arithmetic.model.windowed:
                self.fine.set(ranges_fit(a_range, reader.ends()))

        if not self._is_direct:
            self._terms.put_b(depth * spread, decoded)
            check()  # before the steps: subnormals would make them very slow
        with f.when(self.fine.get()):
            (self._fold_chains if self.tile.chained else self._fold_tiles)(column, depth, in_a, factors, prefetch)
        if self._is_direct:
            check()

    def _scales_of_b(self, lanes: Lanes, first: Values, depth: Values, column: Values) -> Callable[[Values], Term]:
        """Decode a panel's scales, and give what finds those of one of its rows."""
        f, arithmetic, width, block = self.f, self.arithmetic, self.tile.width, self.arithmetic.scale_block
        assert arithmetic.scale
        assert block
        dtypes = arithmetic.model.value_dtype(arithmetic, self.narrow), np.int16
        parts = [f.local(dtype, self._depth // block * width) for dtype in dtypes]
        with f.loop(0, depth, block) as k:
            count = np.where(first + k < self._k, self.columns - column, 0)
            codes = self._others["scale_b"].vector(
                quotient(first + k, block), column, count, width, arithmetic.scale.one
            )
            for part, values in zip(parts, arithmetic.scale_term(lanes, codes), strict=True):
                part.store(quotient(k, block) * width, values)
        return lambda k: Term(*(part.load(quotient(k, block * self._b_spread) * width, width) for part in parts))

    def _picked_a(self, first: Values, index: list[Values]) -> list[Term]:
        """For each row of the index, the term of its group that each lane wants."""
        group, picked = self.sparse_group, []
        terms = [self._terms.a_term(first + at) for at in range(2 * len(index))]
        for at, places in enumerate(index):
            own = terms[at // (group // 2) * group :]
            lowest, *others = np.unique(legal_places(group)[:, at % (group // 2)]).tolist()
            term = own[lowest]
            for place in others:
                is_wanted, other = places == place, own[place]
                term = Term(*(np.where(is_wanted, new, old) for new, old in zip(other, term, strict=True)))
            picked.append(term)
        return picked

    def _fold_tiles(self, column: Values, depth: Values, in_a: Values, factors: Factors, prefetch: Prefetch) -> None:
        f, arithmetic = self.f, self.arithmetic
        with f.loop(0, self.rows, self.tile.rows) as row:
            rows = row + rows_of(range(self.tile.rows))
            place = self._accumulator_at(rows, column)
            accumulator = Variable(f, self._terms.into_lanes(self.accumulators.load(place, self.tile.width)))
            with f.loop(0, depth, arithmetic.period) as k:
                prefetch(k)
                lanes = self._terms.tile_lanes()
                accumulator.set(arithmetic.fold(lanes, *factors(rows, k), accumulator.get()))
                self._watch(getattr(lanes, "margins", ()))
            self.accumulators.store(place, self._terms.out_of_lanes(accumulator.get()))

    def _fold_chains(self, column: Values, depth: Values, in_a: Values, factors: Factors, prefetch: Prefetch) -> None:
        """A tile's halves take turns. While one's chains use the multipliers, the other's next step is prepared."""
        f, period, half = self.f, self.arithmetic.period, self.tile.rows // 2
        terms = self._terms
        assert isinstance(terms, ChainedTerms)
        assert f.rounds_toward_zero

        def step(row: Values, k: Values) -> tuple[ChainedLanes, Values, Values]:
            rows = row + rows_of(range(half))
            place, (a, b) = self._accumulator_at(rows, column), factors(rows, k)
            lanes = terms.lanes(rows * self._row_length + (in_a + k), k, a, b)
            return lanes, place, self.arithmetic.fold(lanes, a, b, self.accumulators.load(place, self.tile.width))

        zero = as_value(0, np.int64)
        at_row, at_k = Variable(f, zero), Variable(f, zero)
        prepared = [Variable(f, value) for value in step(zero, zero)[0].early]
        with f.loop(0, quotient(self.tiled_rows, half) * depth, period):
            row, k = at_row.get(), at_k.get()
            is_second = row & half != 0
            is_done = is_second & (k + period == depth)
            at_k.set(np.where(is_done, 0, np.where(is_second, k + period, k)))
            at_row.set(np.where(is_done & (row + half < self.tiled_rows), row + half, row ^ half))
            (lanes, place, result), coming = step(row, k), step(at_row.get(), at_k.get())[0]
            prefetch(k)
            for value, variable in zip(lanes.early, prepared, strict=True):
                f.assume(value, variable.get())
            f.side_by_side([link for links in zip(*lanes.links, strict=True) for link in links], coming.early)
            for value, variable in zip(coming.early, prepared, strict=True):
                variable.set(value)
            self.accumulators.store(place, result)
            self._watch(lanes.margins)
