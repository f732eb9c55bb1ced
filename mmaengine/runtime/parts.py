"""Running a schedule on any backend: a call for each accumulator, and the kernel's own arithmetic between them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..arithmetic.base import F32_NAN, FloatKind
from ..isa import ROLES, Atom
from ..numerics import S32, Cast, Combine, FloatFormat, Format, IntFormat, Piece, Store, decode, encode, zero_for_nan
from ..spec.catalog import get_format
from ..support import track
from .job import Job
from .memory import Array, Memory
from .order import PADDING, Run, Sum
from .schedule import PIECES, Schedule
from .walk import Walk


class Multiplier(Protocol):
    """What this needs of a Backend."""

    @property
    def memory(self) -> Memory: ...

    def multiply(self, job: Job) -> Array: ...

    def multiply_promoted(self, job: Job, every: int) -> Array | None: ...


class Numbers(NamedTuple):
    """Codes in the workplace, in any shape that broadcasts to the result's."""

    codes: Array
    format: Format


class ScheduledRun(Walk[Numbers]):
    def __init__(self, backend: Multiplier, job: Job, schedule: Schedule) -> None:
        super().__init__(job.atom, schedule, job.extents[3])
        self.backend, self.job, self.products = backend, job, job.products()
        self.memory, self.shape = backend.memory, job.extents[:3]
        self.workplace = self.memory.workplace
        self.d = self.atom.operands["d"].format

    def codes(self) -> Array:
        return self.memory.take(self.result().codes, self.workplace)

    def _progress(self, steps: int) -> AbstractContextManager[Callable[[int], None]]:
        return track(steps, "Multiplying")

    def _in_one_kernel(self, order: Sum, total: Numbers | None) -> Numbers | None:
        if (
            not order.part_length
            or order.part_length % self.atom.shape.k
            or self.scales_each_run
            or self.schedule.pieces
        ):
            return None
        job = self.products.replace(c=self.job.c) if total else self.products
        d = self.backend.multiply_promoted(job, order.part_length)
        return None if d is None else Numbers(self.workplace.take(d, self.memory), self.d)

    def _run(self, ks: Run, c: Numbers | None = None) -> Numbers:
        job, start = _gathered(self.products, ks, self.memory), c and self.job.c
        if self.schedule.pieces:
            pieces: Any = PIECES[self.schedule.pieces]

            @cache
            def piece(role: str, earlier: int) -> Array:
                return self._cast(Piece(self.atom.arithmetic.a, pieces.rounding, earlier), job.operands[role])  # type: ignore[arg-type]

            for of_a, of_b in pieces.products[:-1]:
                start = self.backend.multiply(job.replace(a=piece("a", of_a), b=piece("b", of_b), c=start))
            # An infinity leaves NaN for its smaller pieces, and the largest product alone is then right.
            job, start = job.replace(a=piece("a", 0), b=piece("b", 0)), self._cast(zero_for_nan, start)
        return Numbers(
            self.workplace.take(self.backend.multiply(job if start is None else job.replace(c=start)), self.memory),
            self.d,
        )

    def _cast(self, cast: Cast, codes: Array) -> Array:
        """Of an array in the backend's memory."""
        result, _ = self.workplace.apply(cast, self.workplace.take(self.memory.compact(codes), self.memory))
        return self.memory.xp.broadcast_to(self.memory.take(result, self.workplace), codes.shape)

    def _operand(self, role: str, k: int | None = None) -> Numbers | None:
        if (codes := self.job.operands.get(role)) is None:
            return None
        codes = codes if k is None else ROLES[role].cut(codes, self.kernel, k=slice(k, k + 1))
        return Numbers(self.workplace.take(codes, self.memory), self.kernel.operands[role].format)

    def _zero(self) -> Numbers:
        return Numbers(self.workplace.xp.zeros(self.shape, self.wide.code_dtype), self.wide)

    def _constant(self, value: Any) -> Numbers:
        codes = np.array(value, self.wide.dtype).view(self.wide.code_dtype)
        return Numbers(self.workplace.upload(codes), self.wide)

    def _combined(self, first: Numbers, factors: Sequence[Numbers], addend: Numbers | None = None) -> Numbers:
        if not factors and addend is None:
            return first
        arrays, formats = zip(first, *factors, *([addend] if addend else ()), strict=True)
        cast, shape = _combination(self.atom, self.wide, len(factors), *formats), self.shape
        spread = [x if x.shape == shape else self.workplace.xp.broadcast_to(x, shape) for x in arrays]
        return Numbers(self.workplace.apply(cast, *spread)[0], cast.result)

    def _stored(self, numbers: Numbers, type: Any) -> Numbers:
        if type is None or type is numbers.format or (fmt := get_format(type)) == numbers.format:
            return numbers
        assert isinstance(fmt, FloatFormat)
        return Numbers(self.workplace.apply(Store(numbers.format, fmt), numbers.codes)[0], fmt)


@lru_cache(1024)
def _combination(atom: Atom, wide: Format, factors: int, *formats: Format) -> Combine:
    """Its NaN is the model's own."""
    result = S32 if all(isinstance(fmt, IntFormat) for fmt in formats) else wide
    model, d, nan = atom.arithmetic.model, atom.arithmetic.d, F32_NAN
    if isinstance(model, FloatKind):
        nan = int(encode(result, decode(d, np.array([model.nan], d.code_dtype)))[0])
    return Combine(formats, factors, result, nan)


def _gathered(job: Job, ks: Run, memory: Memory) -> Job:
    if isinstance(ks, range):
        part = slice(ks.start, ks.stop, ks.step)
        return job.take(k=part) if len(job.operands) > 2 else Job(job.atom, job.a[:, :, part], job.b[:, part])
    operands, places, present = {}, memory.upload(np.maximum(ks, 0)), memory.upload(ks != PADDING)
    for role, codes in job.operands.items():
        axis = ROLES[role].axis("k")
        # With K outermost or innermost as it was, the copy runs at the speed of memory.
        turned = abs(codes.strides[1]) < abs(codes.strides[2])
        lines = memory.compact(codes.swapaxes(1, 2) if turned else codes)
        along = 3 - axis if turned else axis
        taken = memory.xp.take(lines, places if lines.shape[along] > 1 else 0 * places, axis=along)
        taken *= present[:, None] if along == 1 else present
        shape = (len(codes), *ROLES[role].shape(job.atom, *job.extents[1:3], len(ks)))
        operands[role] = memory.xp.broadcast_to(taken.swapaxes(1, 2) if turned else taken, shape)
    return job.replace(**operands)
