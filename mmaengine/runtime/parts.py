"""Running a schedule on any backend: calls for its accumulators, and the kernel's own arithmetic between them."""

from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..isa import FACTORS, ROLES
from ..numerics import Cast
from ..support import track
from .fusion import Fusion, Scales
from .job import Job
from .memory import Array, Memory
from .order import in_line, is_contiguous
from .program import Given, Input, Product, Program, Step, program_of
from .schedule import Schedule

_OUTPUTS_AT_ONCE = 1 << 26  # of all the parts that wait to be joined


class Multiplier(Protocol):
    """What this needs of a Backend."""

    @property
    def memory(self) -> Memory: ...

    def multiply(self, job: Job) -> Array: ...

    def multiply_fused(self, job: Job, fusion: Fusion) -> Array | None: ...


def run_fused(backend: Multiplier, job: Job, schedule: Schedule) -> Array | None:
    """D's codes, if the backend's kernel takes the whole schedule, or all but its epilogue."""
    program = program_of(job.atom, schedule, job.extents[3], tuple(job.operands), 2, parts_as_one=True)
    product, *rest = program.steps.values()
    if len(rest) > 1 or not (rest or program.every) or not _is_all_of_k(product, program):
        return None
    scales = None
    if program.every and job.atom.scales_in_kernel and (block := job.atom.scale_block or 0) < program.k:
        scales = Scales(job.scale_a, job.scale_b, block, schedule.scale_first or "both")
    products = job.products().replace(c=job.c) if product.start else job.products()  # type: ignore[union-attr]
    fusion = Fusion(program.every, product.result, scales, None, (), product.result)
    if not rest:
        return backend.multiply_fused(products, fusion)
    step: Any = rest[0]
    operands = tuple(None if type(each) is int else _given(job, each) for each in step.inputs)
    d = backend.multiply_fused(products, fusion._replace(epilogue=step.cast, operands=operands, result=step.result))
    if d is None and program.every and (total := backend.multiply_fused(products, fusion)) is not None:
        return _applied(backend.memory, step.cast, *(total if each is None else each for each in operands))
    return d


def _is_all_of_k(product: Any, program: Program) -> bool:
    return is_contiguous(product.ks) and len(product.ks) == program.k and not product.pieces


def run_in_steps(backend: Multiplier, job: Job, schedule: Schedule) -> Array:
    batch, m, n, k = job.extents
    at_once = max(_OUTPUTS_AT_ONCE // (batch * m * n), 2)
    most_sums = min(1 << at_once.bit_length() - 1, backend.memory.workplace.most_sums)
    return _Run(backend, job, program_of(job.atom, schedule, k, tuple(job.operands), most_sums)).codes()


class _Lineup(NamedTuple):
    """K rearranged so that each accumulator takes a stretch of it."""

    places: Array | None  # the k at each place, if any has moved
    stretches: dict[int, range]  # by the step's number
    batches: dict[int, list[int]]  # for each step, the neighbouring stretches that are alike, itself among them


@lru_cache(256)
def _lineup(program: Program) -> _Lineup:
    products, runs, atom = program.products, program.runs, program.kernel.instruction or program.kernel
    places = None
    if not all(map(is_contiguous, runs.values())):
        places, lines = in_line(runs.values(), atom.shape.k)
        runs = dict(zip(runs, lines, strict=True))
    stretches: Any = {number: runs[id(step.ks)] for number, step in products.items()}
    spans = [ROLES[role].k_per_element(atom) for role in atom.operands]
    batches, alike = {}, list[int]()
    for number, ks in stretches.items():
        if products[number].start is not None or products[number].pieces:
            continue
        follows = alike and (before := stretches[alike[-1]]).stop == ks.start and len(before) == len(ks)
        if not follows or any(ks.start % span or len(ks) % span for span in spans):
            alike = []
        alike.append(number)
        batches[number] = alike
    return _Lineup(places, stretches, batches)


class _Run:
    def __init__(self, backend: Multiplier, job: Job, program: Program) -> None:
        self.backend, self.job, self.program, self.memory = backend, job, program, backend.memory
        self.workplace, self.products = self.memory.workplace, job.products()
        self.results: dict[int, Array] = {}  # in the workplace

    def codes(self) -> Array:
        places, self.stretches, self.batches = _lineup(self.program)
        if places is not None:
            operands = self.products.operands.items()
            gathered = {role: self.memory.gather(x, places, ROLES[role].axis("k")) for role, x in operands}
            self.products = self.products.replace(**gathered)
        self.pieces = {
            role: [cast_alike(self.memory, cast, self.products.operands[role]) for cast in self.program.pieces(role)]
            for role in FACTORS
        }
        with track(len(self.program.steps), "Multiplying") as advance:
            for number, step in self.program.steps.items():
                if isinstance(step, Step):
                    inputs = (self._value(each, self.workplace) for each in step.inputs)
                    self.results[number], _ = self.workplace.apply(step.cast, *inputs)
                elif number not in self.results:
                    self._multiply(number, step)
                advance(1)
        return self._value(number, self.memory)

    def _value(self, source: Input, memory: Memory) -> Array:
        if type(source) is int:
            return memory.take(self.results.pop(source), self.workplace)
        return _moved(_given(self.job, source), self.memory, memory)

    def _multiply(self, number: int, product: Product) -> None:
        job, ks, numbers = self.products, self.stretches[number], [number]
        batch, m, n, k = job.extents
        if product.pieces:
            job = job.replace(a=self.pieces["a"][product.pieces[0]], b=self.pieces["b"][product.pieces[1]])
        if batch == 1 and len(alike := self.batches.get(number, numbers)) > 1:
            first = (ks.start - self.stretches[alike[0]].start) // len(ks)
            numbers = alike[first : first + max(self.memory.outputs_in_a_batch // (m * n), 1)]
        if len(ks) < k:
            job = _stretch(job, slice(ks.start, ks.start + len(numbers) * len(ks)))
        if len(numbers) > 1:
            job = _side_by_side(job, len(numbers))
        elif product.start is not None:
            job = job.replace(c=self._value(product.start, self.memory))
        d = self.workplace.take(self.backend.multiply(job), self.memory)
        self.results |= {each: d[at : at + 1] for at, each in enumerate(numbers)} if numbers[1:] else {number: d}


def cast_alike(memory: Memory, cast: Cast, codes: Array) -> Array:
    """A new batch of matrices, which lies in memory as this one does."""
    turned = memory.is_turned(codes)
    result = _applied(memory, cast, memory.compact(codes.swapaxes(1, 2) if turned else codes))
    result = result.swapaxes(1, 2) if turned else result
    return result if result.shape == codes.shape else memory.xp.broadcast_to(result, codes.shape)


def _given(job: Job, source: Input) -> Array:
    if not isinstance(source, Given):
        return source
    codes, block = job.operands[source.role], source.block
    if block is None:
        return codes
    return codes[:, :, block : block + 1] if ROLES[source.role].axis("k") == 2 else codes[:, block : block + 1]


def _moved(codes: Array, source: Memory, target: Memory) -> Array:
    return codes if source is target or isinstance(codes, np.generic) else target.take(codes, source)


def _applied(memory: Memory, cast: Cast, *inputs: Array) -> Array:
    workplace = memory.workplace
    return memory.take(workplace.apply(cast, *(_moved(x, memory, workplace) for x in inputs))[0], workplace)


def _stretch(job: Job, ks: slice) -> Job:
    return job.take(k=ks) if len(job.operands) > 2 else Job(job.atom, job.a[:, :, ks], job.b[:, ks])


def _side_by_side(job: Job, parts: int) -> Job:
    """Equal parts of one product's K as a batch, with no copy."""

    def split(role: str) -> Array:
        codes = job.operands[role][0]
        if ROLES[role].axis("k") == 1:
            return codes.reshape(parts, -1, codes.shape[1])
        return codes.reshape(len(codes), parts, -1).swapaxes(0, 1)

    return Job(job.atom, **{role: split(role) for role in job.operands})
