"""The walk over blocks of keys, on arrays: for any backend and schedule. Only one block's scores exist at a time."""

import numpy as np

from ...spec.attention_records import WARP_KEYS
from ...support import ceil_div, round_up, slices, track
from ..drivers.host import HOST
from ..memory import Array
from .job import AttentionJob
from .launch import Launch
from .merging import Part, Steps
from .products import Products
from .softmax import factors_of, narrowing, softmax_of

_SCORES_AT_ONCE = {"host": 1 << 21, "device": 1 << 26}


def attend_by_steps(job: AttentionJob, launch: Launch, products: Products) -> None:
    memory, extents, tile = products.backend.memory.workplace, job.extents, launch.tile
    for_each_query = extents.group * max(tile.keys, extents.value_width * (len(launch.parts) + 1))
    at_once = ceil_div(_SCORES_AT_ONCE["host" if memory is HOST else "device"], for_each_query)
    entries = ceil_div(at_once, extents.queries)
    pieces = [
        (batch, key_heads, rows)
        for batch in slices(extents.batch, max(entries // extents.key_heads, 1))
        for key_heads in slices(extents.key_heads, entries)
        for rows in slices(extents.queries, round_up(at_once, tile.queries))
    ]
    with track(len(pieces), "Attending") as advance:
        for piece in pieces:
            _Piece(job, launch, products, *piece).attend()
            advance(1)


class _Piece:
    """Some queries of some *entries*, which are heads of keys. Its arrays are (entries, queries, group, ...)."""

    def __init__(
        self, job: AttentionJob, launch: Launch, products: Products, batch: slice, key_heads: slice, rows: slice
    ) -> None:
        self.job, self.launch, self.products, self.rows = job, launch, products, rows
        factors = factors_of(launch.kernel.softmax, job.scale, job.mask is not None)
        self.softmax = softmax_of(launch.kernel.softmax, factors, job.mask_format, job.hidden_score)
        self.steps = Steps(products.backend.memory.workplace, self.softmax)
        self.xp, self.apply, group = self.steps.memory.xp, self.steps.apply, job.extents.group
        self.entries, self.heads = (batch, key_heads), (batch, slice(key_heads.start * group, key_heads.stop * group))
        self.q = self.xp.ascontiguousarray(self._by_entry(job.q[self.heads][:, :, rows]))

    def _by_entry(self, of_heads: Array) -> Array:
        return of_heads.reshape(-1, self.job.extents.group, *of_heads.shape[2:]).swapaxes(1, 2)

    def _block_of(self, array: Array, block: slice) -> Array:
        return array[self.entries][:, :, block].reshape(len(self.q), -1, array.shape[-1])

    def attend(self) -> None:
        parts = [self._part(starts) for starts in self.launch.parts]
        if len(parts) == 1:
            output = self.apply(self.softmax.normalized, parts[0].output, parts[0].total)
        elif self.launch.merge == "in_turn":
            output = self.steps.merged_in_turn(parts)
        else:
            output = self.steps.merged_by_logarithms(parts, self.launch.tile.width)
        result = self.job.result[self.heads][:, :, self.rows]
        result[...] = self.apply(narrowing(self.job.result_format), output).swapaxes(1, 2).reshape(result.shape)

    def _part(self, starts: range) -> Part:
        xp, softmax, tile, shape = self.xp, self.softmax, self.launch.tile, self.q.shape[:3]
        peak, decay = xp.full((*shape, 1), -np.inf, np.float32), xp.zeros((*shape, 1), np.float32)
        sums = xp.zeros((*shape, softmax.sum_count), np.float32)
        # The keys of a block that each accumulator takes. If products are added, the latest waits in a second one.
        stripes = slices(tile.keys, WARP_KEYS if tile.outputs == "by_warp" else tile.keys)
        count = 2 if tile.outputs == "added" else len(stripes)
        outputs = xp.zeros((count, *shape, self.job.extents.value_width), np.float32)
        for start in starts[::-1] if self.launch.kernel.blocks == "last_to_first" else starts:
            block = slice(start, min(start + tile.keys, self.job.extents.keys))
            if (first := self._first_row(block)) >= shape[1]:
                continue
            live = np.s_[:, first:]
            if tile.outputs == "added":
                outputs[0][live] = self.apply(softmax.added, outputs[0][live], decay[live], outputs[1][live])
            scores = self._scores(first, block)
            new_peak = xp.maximum(peak[live], scores.max(-1, keepdims=True))
            peak[live], decay[live] = new_peak, self.apply(softmax.decay, peak[live], new_peak)
            weights = self.apply(softmax.weight, scores, new_peak)
            sums[live] = self._sums(sums[live], decay[live], weights)
            narrow, values = (
                self.apply(narrowing(self.products.input_format), weights),
                self._block_of(self.job.v, block),
            )
            if tile.outputs == "added":
                outputs[1][live] = self._multiplied(narrow, values)
                continue
            for output, keys, c in zip(
                outputs, stripes, self.apply(softmax.decayed, outputs[:, :, first:], decay[live]), strict=True
            ):
                if keys.start < values.shape[1]:
                    output[live] = self._multiplied(narrow[..., keys], values[:, keys], c)
                else:
                    output[live] = self.apply(softmax.plain_sum, c, xp.zeros_like(c))  # which leaves no negative zero
        total = self.apply(softmax.joined, *xp.moveaxis(sums, -1, 0))[..., None]
        if tile.outputs != "added":
            return Part(outputs[0] if count == 1 else self.apply(softmax.by_halves, *outputs), total, peak)
        if len(self.launch.parts) > 1:
            return Part(self.apply(softmax.added, outputs[0], decay, outputs[1]), total, peak)
        # The last addition takes the division into itself.
        return Part(self.apply(softmax.added_last, outputs[0], decay, outputs[1], total), xp.ones_like(total), peak)

    def _first_row(self, block: slice) -> int:
        """A tile of queries that sees none of a block skips it."""
        if self.job.diagonal is None:
            return 0
        first_query = block.start - self.job.diagonal
        return max(first_query - first_query % self.launch.tile.queries - self.rows.start, 0)

    def _multiplied(self, a: Array, b: Array, c: Array = None, leftover_first: bool = False) -> Array:
        """The heads of a group are further rows of A."""
        entries, queries, group, _ = a.shape
        a, c = (None if x is None else x.reshape(entries, queries * group, -1) for x in (a, c))
        return self.products(a, b, c, leftover_first).reshape(entries, queries, group, -1)

    def _scores(self, first: int, block: slice) -> Array:
        job, xp, rows = self.job, self.xp, slice(self.rows.start + first, self.rows.stop)
        scores = self._multiplied(self.q[:, first:], self._block_of(job.k, block).swapaxes(1, 2), leftover_first=True)
        if job.mask is not None:
            mask = self._by_entry(job.mask[self.heads][:, :, rows, block])
            scores = self.apply(self.softmax.masked, scores, mask)
        elif self.softmax.scales_first:
            scores = self.apply(self.softmax.scaled, scores)
        if job.diagonal is not None and block.stop - 1 > rows.start + job.diagonal:
            last_seen = xp.arange(rows.start + job.diagonal, min(rows.stop + job.diagonal, block.stop))
            hidden = xp.arange(block.start, block.stop) > last_seen[:, None, None]
            xp.copyto(scores[:, : len(last_seen)], np.float32(-np.inf), where=hidden)
        return scores

    def _sums(self, sums: Array, decay: Array, weights: Array) -> Array:
        xp, softmax, (*shape, count), keys = self.xp, self.softmax, weights.shape, self.launch.tile.keys
        if count < keys:  # the keys that are missing have scores of minus infinity
            missing = xp.full((*shape, keys - count), 0 if softmax.factor > 0 else np.nan, np.float32)
            weights = xp.concatenate([weights, missing], -1)
        terms = xp.moveaxis(weights, -1, 0)[xp.asarray(softmax.keys_of_sums(keys).T)]
        return self.apply(softmax.summed, sums, decay, *xp.ascontiguousarray(xp.moveaxis(terms, 1, -1)))
