"""Reducing one dot product to the simplest that still shows something.

A dot product is a Job with m = n = 1, so any backend runs a whole batch of candidates in one call.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..numerics import FloatFormat
from ..runtime import Array, Job

Predicate = Callable[[Job], Array]  # one bool for each dot product of a batch

_MOST_PIECES = 64  # with more live terms than this, they are only removed, in runs
_NEAR = 32  # no exponent grows past this size, or an ordinary difference might turn into one of overflow
_ELEMENTS_AT_ONCE = 1 << 22


def dot_at(job: Job, entry: int, row: int, column: int) -> Job:
    """The dot product behind one output."""
    return job.take([entry], [row], [column]).padded()


def shrink(dot: Job, holds: Predicate) -> Job:
    """A dot product for which `holds` is still true, with the fewest terms, then the fewest and plainest bits."""
    dot = dot_at(dot, 0, 0, 0)
    if not np.ravel(holds(dot))[0]:
        raise ArgumentError("The predicate is false for the dot product given, so there is nothing to keep true.")
    if dot.atom.sparse_group:
        return _shrink_sparse(dot, holds)
    while True:
        smaller = _Search(dot, holds).improve()
        if smaller is None:
            return dot
        dot = smaller


def _shrink_sparse(dot: Job, holds: Predicate) -> Job:
    """The kept products shrink under the same index. The rest of B becomes zero, unless it matters."""
    pairs, index = dot.densified(), dot.index.ravel()
    unselected = 0 if np.ravel(holds(pairs.sparsified(dot.atom, index)))[0] else dot.b

    def still_holds(dense: Job) -> Array:
        return dense.extents[3] == len(index) and holds(dense.sparsified(dot.atom, index, unselected))

    return shrink(pairs, still_holds).sparsified(dot.atom, index, unselected)


class _Search:
    """One round. A candidate is a row of uint64: the codes of A, B, C and the scales, end to end."""

    def __init__(self, dot: Job, holds: Predicate) -> None:
        self.dot, self.holds, self.k = dot, holds, dot.a.shape[2]
        self.operands = dot.operands
        self.formats: dict[str, Any] = {role: dot.atom.operands[role].format for role in self.operands}
        sizes = [codes.size for codes in self.operands.values()]
        self.spans = dict(zip(self.operands, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))
        self.now = np.concatenate([codes.ravel().astype(np.uint64) for codes in self.operands.values()])
        self.live = np.flatnonzero(dot.a.ravel() | dot.b.ravel())

    def improve(self) -> Job | None:
        shorter = self.without_empty_instructions()
        if shorter is not None and np.ravel(self.holds(shorter))[0]:
            return shorter
        for edits in (self.removals(), self.simplifications()):
            good = self.passing([self.edited(*edit) for edit in edits])
            if good:
                # Edits that pass alone often pass together, which saves most of the rounds.
                merged = [good[0]]
                for row in good[1:]:
                    if not (merged[-1] != self.now)[row != self.now].any():
                        merged.append(np.where(row != self.now, row, merged[-1]))
                return self.job(np.array((self.passing(merged[1:]) or good)[:1]))
        return None

    def edited(self, where: Any, codes: Any) -> Array:
        row = self.now.copy()
        row[where] = codes
        return row

    def job(self, rows: Array) -> Job:
        parts = {
            role: rows[:, self.spans[role]].astype(like.dtype, order="C").reshape(-1, *like.shape[1:])
            for role, like in self.operands.items()
        }
        return Job(self.dot.atom, **parts)

    def passing(self, candidates: list[Array]) -> list[Array]:
        """Those that are simpler than the present one and keep the predicate true, the simplest first."""
        rows = np.array([self.now, *candidates])
        *costs, farthest = self.costs(rows)
        order = np.lexsort(costs[::-1])
        order = order[: np.argmin(order)]
        rows = rows[order[farthest[order] <= max(farthest[0], _NEAR)]]
        step = max(1, _ELEMENTS_AT_ONCE // rows.shape[1])
        batches = (rows[at : at + step] for at in range(0, len(rows), step))
        return [row for batch in batches for row in batch[np.ravel(self.holds(self.job(batch)))]]

    def costs(self, rows: Array) -> Array:
        """Live elements; bits set outside exponents; exponents' sizes; how late terms come; the largest such size."""
        costs = np.zeros((5, len(rows)), np.int64)
        for role, fmt in self.formats.items():
            codes = rows[:, self.spans[role]]
            live = codes != self.dot.atom.padding(role)
            costs[0] += live.sum(1)
            if len(self.live) > _MOST_PIECES:
                continue
            if isinstance(fmt, FloatFormat):
                low = fmt.fraction_bits + fmt.padding_bits
                field = codes >> low & ((1 << fmt.exponent_bits) - 1)
                distances = abs(field.astype(np.int64) - fmt.bias) * live
                costs[2] += distances.sum(1)
                costs[4] = np.maximum(costs[4], distances.max(1))
                codes = codes ^ (field << low)
            costs[1] += np.bitwise_count(codes).sum(1, dtype=np.int64)
            costs[3] += live @ np.arange(live.shape[1])
        return costs

    def without_empty_instructions(self) -> Job | None:
        step, block = self.dot.atom.shape.k, self.dot.atom.scale_block or 1
        kept = np.flatnonzero(np.isin(np.arange(self.k) // step, self.live // step if len(self.live) else 0))
        if len(kept) == self.k or step % block:
            return None
        return self.dot.take(k=kept)

    def removals(self) -> Iterator[tuple[Any, Any]]:
        yield self.spans["c"], 0
        most = min(len(self.live), _MOST_PIECES, max(2, _ELEMENTS_AT_ONCE // self.k))
        for pieces in {min(most, count) for count in (1, 2, 4, 16, most)} - {0}:
            for run in np.array_split(self.live, pieces):
                yield np.r_[run, run + self.k], 0
                if pieces <= 16 or len(self.live) <= _MOST_PIECES:
                    others = np.setdiff1d(self.live, run)
                    yield np.r_[others, others + self.k], 0

    def simplifications(self) -> Iterator[tuple[Any, Any]]:
        if len(self.live) > _MOST_PIECES or len(self.live) * self.k > _ELEMENTS_AT_ONCE // 64:
            return
        for role, fmt in self.formats.items():
            for at in self.spans[role][self.now[self.spans[role]] != self.dot.atom.padding(role)]:
                code = int(self.now[at])
                bits = [1 << bit for bit in range(fmt.bits) if code >> bit & 1]
                for simpler in {0, fmt.one, *(code ^ bit for bit in bits), *(code & -bit for bit in bits)}:
                    yield at, simpler
        free = np.setdiff1d(np.arange(self.k), self.live)
        for k in self.live:
            for to in free[free < k][:8]:
                yield [to, to + self.k, k, k + self.k], [self.now[k], self.now[k + self.k], 0, 0]
        if isinstance(self.formats["c"], FloatFormat):
            yield from self.rescalings()
            yield from self.mergers()

    def scaled(self, role: str, where: Array, shift: int) -> Array:
        """These elements' codes times 2^shift. Zeros, and those that would leave the normal range, stay."""
        fmt, codes = self.formats[role], self.now[where]
        low = fmt.fraction_bits + fmt.padding_bits
        field = (codes >> low & ((1 << fmt.exponent_bits) - 1)).astype(np.int64)
        fits = (field > 0) & (field + shift > 0) & (field + shift <= fmt.max_exponent + fmt.bias)
        return codes + (fits * shift << low).astype(np.uint64)

    def rescalings(self) -> Iterator[tuple[Any, Any]]:
        """Powers of two that move between factors, or multiply the whole sum."""
        c = self.spans["c"]
        for shift in (sign << power for sign in (1, -1) for power in range(7)):
            for role in self.spans.keys() - {"c"}:
                where = self.spans[role]
                yield np.r_[where, c], np.r_[self.scaled(role, where, shift), self.scaled("c", c, shift)]
            for k, a, b in zip(
                self.live, self.scaled("a", self.live, shift), self.scaled("b", self.live + self.k, -shift), strict=True
            ):
                yield [k, k + self.k], [a, b]

    def mergers(self) -> Iterator[tuple[Any, Any]]:
        """A term doubles in place of some of the next, so that the sum stays about as large."""
        for at, doubled in enumerate(self.scaled("a", self.live, 1)):
            later = self.live[at + 1 : at + 5]
            for run in (*later[:, None], later[:2], later):
                yield np.r_[self.live[at], run, run + self.k], np.array([doubled, *[0] * 2 * len(run)], np.uint64)
