"""The walk of blocks.py and the merges of merging.py as kernels, for a team of either processor.

An *entry* is one head of keys in one of the batch. Its *rows* are its queries, each with the heads of its group in
turn. A team takes one tile of rows through one part of the keys.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ...codegen.cpu_product import Strided, pieces_of
from ...codegen.llvm import quotient
from ...codegen.teams import Cell, Product, Team
from ...codegen.trace import as_value
from ...numerics import Cast, FloatFormat, Format, Values, decode
from ...spec.attention_records import WARP_KEYS, SoftmaxRecord, TileRecord
from .merging import threads_of_a_row
from .products import PIECES_OF
from .softmax import Factors, Softmax, narrowing

# What follows a row's outputs in the array of parts. The last three are the merge's own.
_TOTAL, _PEAK, _SHARE, _DECAY, _LARGEST = range(5)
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


def _apply(step: Cast, *values: Any) -> Values:
    return step(*values)[0]


class _Stages:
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
        narrow = _apply(narrowing(self.form.result), output)
        codes.store_first(self._place(strides, cell), narrow, self.sizes.value_width - cell.column, cell.lanes)


class Walk(_Stages):
    """With one part it stores the result, and else the part."""

    def __init__(self, team: Team, form: Form) -> None:
        super().__init__(team, form)
        self.q, self.k, self.v = (self.f.array(form.inputs.code_dtype, 4) for _ in "qkv")
        self.mask = None
        if self.softmax.has_mask:
            self.mask = self.f.array(form.mask.code_dtype if form.mask else np.uint8, 4)

    def __call__(self, number: Values) -> None:
        f, sizes, form = self.f, self.sizes, self.form
        tile = f.now(quotient(number, sizes.parts))
        self._begin(tile)
        self._set_up()
        first_key = f.now((number - tile * sizes.parts) * sizes.part_stride)
        blocks = f.now(np.minimum(pieces_of(sizes.keys - first_key, sizes.block_stride), sizes.blocks))
        with f.loop(0, blocks) as turn:
            block = blocks - 1 - turn if form.blocks == "last_to_first" else turn
            start = f.now(first_key + block * sizes.block_stride)
            # A tile of the real kernel's queries that sees none of a block skips it.
            first_query = quotient(np.maximum(start - sizes.diagonal, 0), form.tile.queries) * form.tile.queries
            first = f.now(np.maximum(first_query * sizes.group - self.top, 0))
            with f.when((first < self.rows) & self.team.is_fine()):
                self._block(first, start, f.now(np.minimum(sizes.keys - start, form.tile.keys)))
        self._end(number)

    def _set_up(self) -> None:
        team, form, (q, strides) = self.team, self.form, self.q
        accumulators = {"carried": 1, "added": 2, "by_warp": form.tile.keys // WARP_KEYS}[form.tile.outputs]
        self.k_for_a_key = 3 if form.piece else 1
        self.queries = team.table(q.dtype, form.query_line)
        self.weights = team.table(q.dtype, self.k_for_a_key * form.tile.keys)
        self.scores = team.table(np.float32, form.tile.keys, by_row=True)
        self.all_outputs = team.table(np.float32, accumulators * form.line)
        self.outputs = [self._outputs(at) for at in range(accumulators)]
        self.peak, self.decay, *self.sums = (self._row_values() for _ in range(2 + self.softmax.sum_count))
        self.needed = team.table(np.int64, 1, by_row=True)
        with team.each_row(0, self.rows) as row:
            for values in (self.peak, self.decay, *self.sums):
                values.store(row, as_value(-np.inf if values is self.peak else 0, np.float32))
        with team.each_cell(0, self.rows, self.sizes.width) as cell:
            count = self.sizes.width - cell.column
            cell.set(self.queries, q.gather(self._place(strides, cell), strides[3], count, cell.lanes))
        with team.each_cell(0, self.rows, self.sizes.value_width) as cell:
            for outputs in self.outputs:
                cell.set(outputs, cell.zeros())

    def _outputs(self, accumulator: Any) -> Strided:
        return self.all_outputs._replace(corner=self.all_outputs.at(0, accumulator * self.form.line))

    def _from_key(self, array: tuple[Any, list[Values]], key: Values) -> Strided:
        codes, (by_batch, by_head, by_key, by_column) = array
        corner = self.f.now(self.batch * by_batch + self.key_head * by_head + key * by_key)
        return Strided(codes, corner, by_key, by_column)

    def _block(self, first: Values, start: Values, count: Values) -> None:
        team, softmax, keys = self.team, self.softmax, self.form.tile.keys
        seen = self.f.now(self._seen(self.rows - 1, start, count))
        self._find_scores(first, start, count, seen)
        if self.form.tile.outputs == "added":
            with team.each_cell(first, self.rows, self.sizes.value_width) as cell:
                total, latest = map(cell.of, self.outputs)
                cell.set(self.outputs[0], _apply(softmax.added, total, self.decay.load(cell.row), latest))
        with team.each_row(first, self.rows) as row:
            scores = (Cell(row, column, team.lanes).of(self.scores) for column in range(0, keys, team.lanes or 1))
            old = self.f.now(self.peak.load(row))
            new = np.maximum(old, team.largest(reduce(np.maximum, scores)))  # a NaN still reaches the row's sums
            self.peak.store(row, new)
            self.decay.store(row, _apply(softmax.decay, old, new))
        self._find_weights(first)
        with team.each_row(first, self.rows) as row:
            for sums, own in zip(self.sums, softmax.keys_of_sums(keys).tolist(), strict=True):
                weights = (Cell(row, key).of(self.scores) for key in own)
                sums.store(row, _apply(softmax.summed, sums.load(row), self.decay.load(row), *weights))
        self._add_values(first, start, count, self._needed(start, count, seen) if self.form.skips_by else count)

    def _find_weights(self, first: Values) -> None:
        """In the scores' place, and as the factors of the next product."""
        team, keys, piece = self.team, self.form.tile.keys, self.form.piece
        with team.each_cell_interleaved(first, self.rows, keys) as cell:
            weight = _apply(self.softmax.weight, cell.of(self.scores), self.peak.load(cell.row))
            cell.set(self.scores, weight)
            if not piece:
                cell.set(self.weights, _apply(narrowing(self.form.inputs), weight))
        if piece:
            with team.each_cell(first, self.rows, keys, most_lanes=piece) as cell:
                word, within = self.f.now(cell.of(self.scores)).view(np.uint32), cell.column & (piece - 1)
                for turn, cast in enumerate(PIECES_OF["a"]):
                    column = 3 * (cell.column - within) + turn * piece + within
                    cell._replace(column=column).set(self.weights, _apply(cast, word))

    def _seen(self, row: Values, start: Values, count: Values) -> Values:
        """Of a block's keys."""
        return np.minimum(np.maximum(self.query.load(row) + (self.sizes.diagonal + 1 - start), 0), count)

    def _needed(self, start: Values, count: Values, seen: Values) -> Values:
        """Keys that no row sees have no weight, and so are not needed unless a value is infinite or NaN."""
        f, team, step, width = self.f, self.team, self.form.skips_by, self.sizes.value_width
        needed = Cell(as_value(0, np.int64), 0)
        least = f.now(np.minimum(pieces_of(np.maximum(seen, 1), step) * step, count))
        with team.each_row(0, as_value(1, np.int64)):
            needed.set(self.needed, np.where(self.softmax.factor > 0, least, count))
        values = self._from_key(self.v, start * self.k_for_a_key)
        with f.when(least < count), team.each_cell(least * self.k_for_a_key, self._k_of(count), width) as cell:
            value = decode(self.form.inputs, values.vector(cell.row, cell.column, width - cell.column, cell.lanes))
            with f.when(team.largest(np.where(abs(value) < np.inf, np.float32(0), np.float32(1))) > 0):
                needed.set(self.needed, count)
        return f.now(needed.of(self.needed))

    def _k_of(self, keys: Values) -> Values:
        return self.f.now(pieces_of(keys, piece) * (3 * piece) if (piece := self.form.piece) else keys)

    def _find_scores(self, first: Values, start: Values, count: Values, seen: Values) -> None:
        """No product is formed for keys that no row sees."""
        f, sizes, softmax, keys = self.f, self.sizes, self.softmax, self.form.tile.keys

        def finish(cell: Cell, score: Values) -> None:
            if self.mask:
                codes, strides = self.mask
                mask = codes.gather(self._place(strides, cell, start), strides[3], count - cell.column, cell.lanes)
                score = _apply(softmax.masked, score, mask)
            elif softmax.scales_first:
                score = _apply(softmax.scaled, score)
            is_seen = cell.columns() < self._seen(cell.row, start, count).astype(np.int32)
            cell.set(self.scores, np.where(is_seen, score, -np.inf))

        k = self._from_key(self.k, start)
        turned = k._replace(row_stride=k.column_stride, column_stride=k.row_stride)
        self._multiply(Product(first, self.rows, seen, sizes.width, self.queries, turned, None, finish), self.scores)
        with f.when(seen < keys), self.team.each_cell(first, self.rows, keys, seen) as cell:
            cell.set(self.scores, np.where(cell.columns() < count.astype(np.int32), -np.inf, softmax.missing_score))

    def _add_values(self, first: Values, start: Values, count: Values, needed: Values) -> None:
        f, tile = self.f, self.form.tile
        stripe = WARP_KEYS if tile.outputs == "by_warp" else tile.keys
        with f.loop(0, tile.keys // stripe) as turn:
            outputs = self._outputs(1 if tile.outputs == "added" else turn)
            k = self._k_of(np.minimum(np.maximum(needed - turn * stripe, 0), stripe))
            skips = f.now((k == 0) | (needed < count))

            def decayed(cell: Cell) -> Values:
                return _apply(self.softmax.decayed, cell.of(outputs), self.decay.load(cell.row))

            def finish(cell: Cell, total: Values) -> None:
                cell.set(outputs, np.where(skips, total + 0.0, total))  # zeros would have left no negative zero

            weights = self.weights._replace(corner=self.weights.at(0, turn * stripe * self.k_for_a_key))
            values = self._from_key(self.v, (start + turn * stripe) * self.k_for_a_key)
            begin = None if tile.outputs == "added" else decayed
            self._multiply(
                Product(first, self.rows, self.sizes.value_width, k, weights, values, begin, finish), outputs
            )

    def _multiply(self, whole: Product, totals: Strided) -> None:
        """`totals` is where a promoted product may keep them meanwhile."""
        f, team, area = self.f, self.team, (whole.first, whole.last, whole.n)
        if self.form.promotion is None:
            return team.multiply(whole)
        first, every = self.form.promotion
        with team.each_cell(*area) as cell:
            cell.set(totals, whole.start(cell) if whole.start else cell.zeros())
        with f.loop(first - every, whole.k, every) as start:
            at = f.now(np.maximum(start, 0))
            a, b = whole.a._replace(corner=whole.a.at(0, at)), whole.b._replace(corner=f.now(whole.b.at(at, 0)))
            k = np.minimum(start + every, whole.k) - at
            team.multiply(Product(*area, k, a, b, None, lambda cell, part: cell.set(totals, part + cell.of(totals))))
        with team.each_cell(*area) as cell:
            whole.finish(cell, cell.of(totals))

    def _end(self, number: Values) -> None:
        f, team, softmax, totals, part = self.f, self.team, self.softmax, self.sums[0], self._part(number)
        is_added = self.form.tile.outputs == "added"

        def output(cell: Cell) -> Values:
            first, *others = map(cell.of, self.outputs)
            if is_added:
                return _apply(softmax.added, first, self.decay.load(cell.row), *others)
            return _apply(softmax.by_halves, first, *others) if others else first

        with team.each_row(0, self.rows) as row:
            totals.store(row, _apply(softmax.joined, *(sums.load(row) for sums in self.sums)))
        with f.when(self.sizes.parts == 1), team.each_cell(0, self.rows, self.sizes.value_width) as cell:
            whole, total = output(cell), totals.load(cell.row)
            if is_added:  # the last addition takes the division into itself
                so_far, latest = map(cell.of, self.outputs)
                whole = _apply(softmax.added_last, so_far, self.decay.load(cell.row), latest, total)
                total = as_value(1, np.float32)
            self._store(cell, _apply(softmax.normalized, whole, total))
        with f.when(self.sizes.parts > 1):
            with team.each_cell(0, self.rows, self.sizes.value_width) as cell:
                cell.set(part, output(cell))
            with team.each_row(0, self.rows) as row:
                self._tail(row, _TOTAL).set(part, totals.load(row))
                self._tail(row, _PEAK).set(part, self.peak.load(row))


class Merge(_Stages):
    """From a tile's parts to its result. The first part's place holds what is merged so far."""

    def __call__(self, tile: Values) -> None:
        self._begin(tile)
        self.first_part = self.f.now(tile * self.sizes.parts)
        self.merged = self._part(self.first_part)
        if self.form.merge == "in_turn":
            self._in_turn()
        else:
            self._by_logarithms()

    def _for_parts(self, work: Callable[[Strided], None], first: Any = 0, step: int = 1) -> None:
        with self.f.loop(first, self.sizes.parts, step) as number:
            work(self._part(self.first_part + number))

    def _in_turn(self) -> None:
        softmax, merged = self.softmax, self.merged

        def blend(cell: Cell, part: Strided) -> None:
            old, new = (self._tail(cell.row, place).of(part) for place in (_DECAY, _SHARE))
            cell.set(merged, _apply(softmax.blended, cell.of(merged), old, cell.of(part), new))

        def find_decays(part: Strided) -> None:
            old, own = self.f.now(peak.of(merged)), _apply(softmax.natural_peak, peak.of(part))
            new = np.maximum(old, own)
            self._tail(row, _DECAY).set(part, _apply(softmax.natural_decay, old, new))
            self._tail(row, _SHARE).set(part, _apply(softmax.natural_decay, own, new))
            peak.set(merged, new)
            blend(self._tail(row, _TOTAL), part)

        with self.team.each_row(0, self.rows) as row:
            peak = self._tail(row, _PEAK)
            peak.set(merged, _apply(softmax.natural_peak, peak.of(merged)))
            self._for_parts(find_decays, first=1)
        with self.team.each_cell(0, self.rows, self.sizes.value_width) as cell:
            self._for_parts(lambda part: blend(cell, part), first=1)
            self._store(cell, _apply(softmax.normalized, cell.of(merged), self._tail(cell.row, _TOTAL).of(merged)))

    def _by_logarithms(self) -> None:
        softmax, merged, threads = self.softmax, self.merged, threads_of_a_row(self.form.tile.width)
        sums, outputs = self.team.table(np.float32, threads), self.team.table(np.float32, self.form.line)

        def find_logarithm(part: Strided) -> None:
            log.set(part, _apply(softmax.log_total, self._tail(row, _PEAK).of(part), self._tail(row, _TOTAL).of(part)))
            peak.set(merged, np.maximum(peak.of(merged), log.of(part)))

        def exp_less(part: Strided) -> Values:
            return _apply(softmax.exp_of_difference, log.of(part), peak.of(merged))

        def add_share(part: Strided) -> None:
            total, share = (self._tail(cell.row, place).of(part) for place in (_TOTAL, _SHARE))
            cell.set(outputs, _apply(softmax.weighted, cell.of(part), total, share, cell.of(outputs)))

        with self.team.each_row(0, self.rows) as row:
            log, peak = self._tail(row, _SHARE), self._tail(row, _LARGEST)
            peak.set(merged, as_value(-np.inf, np.float32))
            self._for_parts(find_logarithm)
            with self.f.loop(0, threads) as thread:
                own = Cell(row, thread)
                own.set(sums, as_value(0, np.float32))
                self._for_parts(lambda part: own.set(sums, own.of(sums) + exp_less(part)), thread, threads)
            of_threads = (Cell(row, thread).of(sums) for thread in range(threads))
            peak.set(merged, _apply(softmax.log_of_all, peak.of(merged), *of_threads))
            self._for_parts(lambda part: log.set(part, exp_less(part)))
        with self.team.each_cell(0, self.rows, self.sizes.value_width) as cell:
            cell.set(outputs, cell.zeros())
            self._for_parts(add_share)
            self._store(cell, cell.of(outputs))
