"""Seeded hard inputs for any atom, as jobs of codes."""

from collections.abc import Sequence

import numpy as np

from .arrays import move, to_host
from .atom import Atom, Shape
from .backends import Backend, Job, get_backend
from .backends.base import Array
from .errors import ArgumentError, UnknownNameError, suggest
from .formats import IntFormat
from .sample_makers import FloatMaker, IntegerMaker
from .schedule import whole_number

FLOAT_KINDS = (
    *("normal", "wide", "cancellation", "ties", "edges", "underflow"),
    *("subnormals", "overflow", "specials", "zeros", "bits"),
)
INTEGER_KINDS = ("normal", "cancellation", "overflow", "bits")
Seed = int | Sequence[int]


def kinds(atom: Atom) -> tuple[str, ...]:
    """The kinds of input that `mixed` takes in turn."""
    return INTEGER_KINDS if isinstance(atom.operands["d"].format, IntFormat) else FLOAT_KINDS


def sample(atom: Atom, batch: int = 1, kind: str = "mixed", seed: Seed = 0, shape: Sequence[int] | None = None) -> Job:
    """`batch` tiles of codes, at the atom's shape or at any (m, n, k).

    `kind` is one of `kinds(atom)`, or `mixed`, or `order_independent`: inputs whose every partial sum is exact.
    """
    known = (*kinds(atom), "order_independent", "mixed")
    if kind not in known:
        raise UnknownNameError(f"Unknown kind of input {kind!r}.{suggest(kind, known)} Known: {', '.join(known)}.")
    if shape is not None and len(shape) != 3:
        raise ArgumentError(f"shape is {shape!r}; expected (m, n, k).")
    extents = Shape(*(whole_number(size, "An extent") for size in shape or atom.shape))
    rng = np.random.default_rng(seed)
    names = rng.permutation(kinds(atom)) if kind == "mixed" else [kind]
    each, extra = divmod(whole_number(batch, "batch"), len(names))
    maker = IntegerMaker if kinds(atom) == INTEGER_KINDS else FloatMaker
    parts = [getattr(maker(atom, rng, each + (at < extra), extents), name)() for at, name in enumerate(names[:batch])]
    job = Job(atom, **{role: np.concatenate([part[role] for part in parts]) for role in parts[0]})
    return with_unit_scales(job) if kind == "order_independent" else job


def run(job: Job, backend: str | Backend) -> Array:
    """D's codes as a NumPy array, for a job of NumPy arrays, from a backend whose `check` passes its atom."""
    runner = get_backend(backend)
    operands = (None if codes is None else move(codes, "numpy", runner) for codes in job[1:])
    return to_host(runner.multiply(Job(job.atom, *operands)), runner.memory)


def with_unit_scales(job: Job) -> Job:
    """The job with scales of one, if its atom takes scales."""
    unit, (batch, m, k), n = job.atom.arithmetic, job.a.shape, job.b.shape[2]
    if not (unit.scale and unit.scale_block):
        return job
    blocks = -(-k // unit.scale_block)
    a, b = (np.full((batch, *shape), unit.scale_of_one, unit.scale.code_dtype) for shape in ((m, blocks), (blocks, n)))
    return job._replace(scale_a=a, scale_b=b)
