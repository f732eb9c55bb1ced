"""The walk of blocks.py as a kernel. A team takes one tile of rows through one part of the keys."""

from functools import reduce
from typing import Any

import numpy as np

from ...codegen.cpu_product import Strided, pieces_of
from ...codegen.llvm import quotient
from ...codegen.teams import Cell, Product, Team
from ...codegen.trace import as_value
from ...numerics import Values, decode
from ...spec.attention_records import WARP_KEYS
from .products import PIECES_OF
from .softmax import narrowing
from .stages import PEAK, TOTAL, Form, Stages, value_of


class Walk(Stages):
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
                cell.set(self.outputs[0], value_of(softmax.added, total, self.decay.load(cell.row), latest))
        with team.each_row(first, self.rows) as row:
            scores = (Cell(row, column, team.lanes).of(self.scores) for column in range(0, keys, team.lanes or 1))
            old = self.f.now(self.peak.load(row))
            new = np.maximum(old, team.largest(reduce(np.maximum, scores)))  # a NaN still reaches the row's sums
            self.peak.store(row, new)
            self.decay.store(row, value_of(softmax.decay, old, new))
        self._find_weights(first)
        with team.each_row(first, self.rows) as row:
            for sums, own in zip(self.sums, softmax.keys_of_sums(keys).tolist(), strict=True):
                weights = (Cell(row, key).of(self.scores) for key in own)
                sums.store(row, value_of(softmax.summed, sums.load(row), self.decay.load(row), *weights))
        self._add_values(first, start, count, self._needed(start, count, seen) if self.form.skips_by else count)

    def _find_weights(self, first: Values) -> None:
        """In the scores' place, and as the factors of the next product."""
        team, keys, piece = self.team, self.form.tile.keys, self.form.piece
        with team.each_cell(first, self.rows, keys, together=4) as cell:
            weight = value_of(self.softmax.weight, cell.of(self.scores), self.peak.load(cell.row))
            cell.set(self.scores, weight)
            if not piece:
                cell.set(self.weights, value_of(narrowing(self.form.inputs), weight))
        if piece:
            with team.each_cell(first, self.rows, keys, most_lanes=piece) as cell:
                word, within = self.f.now(cell.of(self.scores)).view(np.uint32), cell.column & (piece - 1)
                for turn, cast in enumerate(PIECES_OF["a"]):
                    column = 3 * (cell.column - within) + turn * piece + within
                    cell._replace(column=column).set(self.weights, value_of(cast, word))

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
                score = value_of(softmax.masked, score, mask)
            elif softmax.scales_first:
                score = value_of(softmax.scaled, score)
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
                return value_of(self.softmax.decayed, cell.of(outputs), self.decay.load(cell.row))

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
                return value_of(softmax.added, first, self.decay.load(cell.row), *others)
            return value_of(softmax.by_halves, first, *others) if others else first

        with team.each_row(0, self.rows) as row:
            totals.store(row, value_of(softmax.joined, *(sums.load(row) for sums in self.sums)))
        with f.when(self.sizes.parts == 1), team.each_cell(0, self.rows, self.sizes.value_width) as cell:
            whole, total = output(cell), totals.load(cell.row)
            if is_added:  # the last addition takes the division into itself
                so_far, latest = map(cell.of, self.outputs)
                whole = value_of(softmax.added_last, so_far, self.decay.load(cell.row), latest, total)
                total = as_value(1, np.float32)
            self._store(cell, value_of(softmax.normalized, whole, total))
        with f.when(self.sizes.parts > 1):
            with team.each_cell(0, self.rows, self.sizes.value_width) as cell:
                cell.set(part, output(cell))
            with team.each_row(0, self.rows) as row:
                self._tail(row, TOTAL).set(part, totals.load(row))
                self._tail(row, PEAK).set(part, self.peak.load(row))
