"""GEMMs whose K is cut into parts, each started from zero and added to a total."""

from operator import index

from .arithmetic import FloatKind
from .arrays import move, namespace, to_host
from .atom import Atom
from .backends import Backend, Job
from .backends.base import Array, Memory
from .backends.elementwise import apply
from .errors import ArgumentError
from .progress import track
from .recoding import AddPart, Narrow


def whole_number(value: object, name: str) -> int:
    try:
        number = index(value)  # type: ignore[arg-type]
    except TypeError:
        number = 0
    if number < 1 or isinstance(value, bool):
        raise ArgumentError(f"{name} is {value!r}; expected a whole number of at least 1.")
    return number


def parts_of(atom: Atom, k: int, promote_every: int | None, split_k: int | None) -> list[slice] | None:
    """The parts of K in order, or None when one accumulator runs from C through all of it."""
    if promote_every is None and split_k is None:
        return None
    step = atom.shape.k
    length = max(1, -(-k // (whole_number(1 if split_k is None else split_k, "split_k") * step))) * step
    every = length if promote_every is None else whole_number(promote_every, "promote_every")
    if every % step:
        raise ArgumentError(f"promote_every is {every}; expected a multiple of {step}, the K of {atom.name}.")
    return [
        slice(start, min(start + every, first + length, k))
        for first in range(0, k, length)
        for start in range(first, min(first + length, k), every)
    ]


def multiply_in_parts(backend: Backend, job: Job, parts: list[slice]) -> Array:
    every = parts[0].stop
    if all(part.start == number * every for number, part in enumerate(parts)):
        d = backend.multiply_promoted(job, every)
        if d is not None:
            return d
    unit, (batch, m, _), n = job.atom.arithmetic, job.a.shape, job.b.shape[2]
    memory: Memory = "numpy" if backend.memory == "dpnp" else backend.memory  # dpnp has no elementwise kernels of ours

    def fetch(codes: Array) -> Array:
        return codes if memory == backend.memory else to_host(codes, backend.memory)

    add = AddPart(unit.c, unit.d, unit.model.nan if isinstance(unit.model, FloatKind) else 0)
    total = namespace(memory).zeros((batch, m, n), unit.c.code_dtype) if job.c is None else fetch(job.c)
    with track(len(parts), "Multiplying") as advance:
        for ks in parts:
            part = Job(job.atom, job.a[..., ks], job.b[:, ks])
            if unit.scale_block:
                blocks = slice(ks.start // unit.scale_block, -(-ks.stop // unit.scale_block))
                part = part._replace(scale_a=job.scale_a[..., blocks], scale_b=job.scale_b[:, blocks])
            total, _ = apply(add, memory, total, fetch(backend.multiply(part)), checked=False)
            add = AddPart(add.result, add.part, add.nan)
            advance(1)
    if add.result != unit.d:
        total, _ = apply(Narrow(unit.result), memory, total, checked=False)
    return move(total, memory, backend)
