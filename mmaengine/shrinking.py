"""Reducing one dot product to the simplest that still shows something, and printing it as a program.

A dot product is a Job with m = n = 1, so any backend runs a whole batch of candidates in one call.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .backends import Job
from .backends.base import Array
from .catalog import spec_paths
from .codec import decode
from .errors import ArgumentError
from .formats import FloatFormat, Format

Predicate = Callable[[Job], Array]  # one bool for each dot product of a batch

_MOST_PIECES = 64  # with more live terms than this, they are only removed, in runs
_NEAR = 32  # no exponent grows past this size, or an ordinary difference might turn into one of overflow
_ELEMENTS_AT_ONCE = 1 << 22


def operands_of(job: Job) -> dict[str, Array]:
    return {role: codes for role, codes in job._asdict().items() if role != "atom" and codes is not None}


def dot_at(job: Job, entry: int, row: int, column: int) -> Job:
    """The dot product behind one output."""
    if job.c is None:
        zero = np.zeros((), job.atom.operands["c"].format.code_dtype)
        job = job._replace(c=np.broadcast_to(zero, (*job.a.shape[:2], job.b.shape[2])))
    operands = operands_of(job).items()
    return Job(
        job.atom, **{role: codes[entry : entry + 1, *_line(role, row, column)].copy() for role, codes in operands}
    )


def place(dots: Job, row: int, column: int) -> Job:
    """Whole tiles that hold each dot product at one output, with zeros (and scales of one) elsewhere."""
    (m, n, _), tiles = dots.atom.shape, {}
    for role, codes in operands_of(dots).items():
        shape = (len(codes), codes.shape[1] if role[-1] == "b" else m, codes.shape[2] if role[-1] == "a" else n)
        tiles[role] = np.full(shape, _blank(dots, role), codes.dtype)
        tiles[role][:, *_line(role, row, column)] = codes
    return Job(dots.atom, **tiles)


def _line(role: str, row: int, column: int) -> tuple[slice, slice]:
    everything = slice(None)
    return everything if role[-1] == "b" else slice(row, row + 1), everything if role[-1] == "a" else slice(
        column, column + 1
    )


def _blank(job: Job, role: str) -> int:
    return job.atom.arithmetic.scale_of_one if role.startswith("scale") else 0


def shrink(dot: Job, holds: Predicate) -> Job:
    """A dot product for which `holds` is still true, with the fewest terms, then the fewest and plainest bits."""
    dot = dot_at(dot, 0, 0, 0)
    if not np.ravel(holds(dot))[0]:
        raise ArgumentError("The predicate is false for the dot product given, so there is nothing to keep true.")
    while True:
        smaller = _Search(dot, holds).improve()
        if smaller is None:
            return dot
        dot = smaller


def _one(fmt: Format) -> int:
    return (
        min(fmt.bias << fmt.fraction_bits, fmt.max_magnitude) << fmt.padding_bits if isinstance(fmt, FloatFormat) else 1
    )


class _Search:
    """One round. A candidate is a row of uint64: the codes of A, B, C and the scales, end to end."""

    def __init__(self, dot: Job, holds: Predicate) -> None:
        self.dot, self.holds, self.k = dot, holds, dot.a.shape[2]
        self.operands = operands_of(dot)
        self.formats: dict[str, Any] = {role: dot.atom.operands[role].format for role in self.operands}
        ends = np.cumsum([codes.size for codes in self.operands.values()])
        self.spans = {
            role: np.arange(end - codes.size, end)
            for (role, codes), end in zip(self.operands.items(), ends, strict=True)
        }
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
            live = codes != _blank(self.dot, role)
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
        parts = {
            role: codes.take(
                np.unique(kept // block) if role.startswith("scale") else kept, 2 if role[-1] == "a" else 1
            )
            for role, codes in self.operands.items()
            if role != "c"
        }
        return self.dot._replace(**parts)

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
            for at in self.spans[role][self.now[self.spans[role]] != _blank(self.dot, role)]:
                code = int(self.now[at])
                bits = [1 << bit for bit in range(fmt.bits) if code >> bit & 1]
                for simpler in {0, _one(fmt), *(code ^ bit for bit in bits), *(code & -bit for bit in bits)}:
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


def spell(fmt: Format, code: int) -> str:
    """A code's value, exactly: in decimal if it is of ordinary size, and else as a significand and a power of two."""
    value = decode(fmt, np.array([code], fmt.code_dtype))[0].item()
    if not isinstance(fmt, FloatFormat) or not np.isfinite(value):
        return str(value)
    if value == 0 or 0.25 <= abs(value) < 1024:
        return str(value).removesuffix(".0")
    fraction, exponent = np.frexp(value)
    return f"{2 * fraction}*2^{exponent - 1}".replace("1.0*", "")


def formula(dot: Job) -> str:
    """The dot product in one line, as in `1.5 x 2^-3 [k=0] + 2 [C]`. Terms of +0 are left out."""
    formats = {role: each.format for role, each in dot.atom.operands.items()}
    codes = {role: each.ravel() for role, each in operands_of(dot).items()}
    terms = []
    for k in np.flatnonzero(codes["a"] | codes["b"]):
        factors = [(role, codes[role][k]) for role in "ab"]
        factors += [
            (role, codes[role][k // dot.atom.scale_block]) for role in codes if dot.atom.scale_block and len(role) > 1
        ]
        terms.append(" x ".join(spell(formats[role], code) for role, code in factors) + f" [k={k}]")
    if codes["c"][0] or not terms:
        terms.append(f"{spell(formats['c'], codes['c'][0])} [C]")
    return " + ".join(terms)


def snippet(job: Job, calls: Sequence[Mapping[str, object]], at: tuple[int, int] = (0, 0)) -> str:
    """A program that prints one output of a dot product or tile for each call, given as keywords of mma or gemm."""
    function = "mma" if (job.a.shape[1], *job.b.shape[:0:-1]) == job.atom.shape else "gemm"
    (row, column), specs = at, ", ".join(repr(str(path)) for path in spec_paths())
    lines = [
        "import numpy as np",
        f"from mmaengine import from_bits, {function}, {'load_specs, ' * bool(specs)}to_bits",
        "",
    ]
    lines += [f"load_specs({specs})"] * bool(specs)
    operands, formats = operands_of(job), {role: each.format for role, each in job.atom.operands.items()}
    for role, (codes,) in operands.items():
        blank = _blank(job, role)
        start = f"full({codes.shape}, {blank:#x}" if blank else f"zeros({codes.shape}"
        lines.append(f"{role} = np.{start}, np.{codes.dtype})")
        for i, j in np.argwhere(codes != blank):
            lines.append(f"{role}[{i}, {j}] = {codes[i, j]:#x}  # {spell(formats[role], codes[i, j])}")
    lines.append(
        f"inputs = dict({', '.join(f'{role}=from_bits({role}, {formats[role].name!r})' for role in operands)})"
    )
    for call in calls:
        lines.append(f"d = {function}(**inputs, {', '.join(f'{name}={value!r}' for name, value in call.items())})")
        lines.append(f"print(d[{row}, {column}], hex(to_bits(d, {formats['d'].name!r})[{row}, {column}]))")
    return "\n".join(lines)
