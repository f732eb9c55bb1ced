"""When this processor's own matrix instructions give exactly a job's bits, so that backend `cpu` can use them."""

import math
import operator
from functools import cache, reduce
from typing import Any

import numpy as np

from ...arithmetic import Arithmetic, Integer
from ...codegen.llvm_function import MACHINE
from ...errors import BackendError, UnsupportedError
from ...isa import FACTORS, ROLES, Atom
from ...isa.sparsity import group_words
from ...numerics import Values, decode
from ...spec import catalog
from ..drivers.host import HOST
from ..hardware.cpus.arm import ArmBackend
from ..hardware.cpus.x86 import X86Backend
from ..job import Job
from ..memory import Array
from .shortcuts import passes_trial

_ENGINE = ArmBackend() if MACHINE == "aarch64" else X86Backend()
_WORTH_EXPANDING = 8  # rows and columns
_NEVER_CLAMPED = 1 << 15  # so many products of bytes stay within 32 bits


def multiply_natively(job: Job) -> Array | None:
    """D's codes, or None if only the model gives them."""
    wanted = job.atom.arithmetic
    wraps = not wanted.traits.saturates or (job.c is None and job.extents[3] <= _NEVER_CLAMPED)
    if (
        isinstance(wanted.model, Integer)
        and max(wanted.a.bits, wanted.b.bits) <= 8
        and wraps
        and not wanted.traits.xors
    ):
        atom = _for_bytes(wanted.a.signed, wanted.b.signed)
        if job.atom.sparse_group and min(job.extents[1:3]) < _WORTH_EXPANDING:
            return None
        return atom and _as_bytes(job, atom)
    atom = None if job.atom.sparse_group else _twin(wanted)
    return atom and _ENGINE.multiply(job.replace(atom=atom))


def _own_atoms() -> list[Atom]:
    """The largest first. A float model counts only where it was measured."""
    try:
        device = _ENGINE.device()
    except BackendError:
        return []
    atoms = [] if device.stand_in else [entry.on(device.arch) for entry in catalog.builtin_entries(str(device.arch))]
    known = (x for x in atoms if x.evidence == "measured" or isinstance(x.implementation.model, Integer))
    return sorted(known, key=lambda atom: -math.prod(atom.shape))


def _works(atom: Atom) -> bool:
    try:
        return passes_trial(atom, atom, _ENGINE.multiply)
    except (BackendError, UnsupportedError):  # the system may withhold a feature
        return False


@cache
def _twin(wanted: Arithmetic) -> Atom | None:
    return next((atom for atom in _own_atoms() if atom.arithmetic == wanted and _works(atom)), None)


@cache
def _for_bytes(a_signed: bool, b_signed: bool) -> Atom | None:
    def cost(atom: Atom) -> tuple[int, int]:
        return -math.prod(atom.shape), (atom.arithmetic.a.signed != a_signed) + (atom.arithmetic.b.signed != b_signed)

    fitting = (x for x in _own_atoms() if {*x.types[1:3]} <= {"s8", "u8"} and not x.arithmetic.traits.saturates)
    return next(filter(_works, sorted(fitting, key=cost)), None)


def _expand(kept: Values, places: Values) -> tuple[Values, Values]:
    """A cast from a group's kept bytes and their places, each as one word, to the whole group as one."""
    whole = np.dtype(f"u{2 * kept.dtype.itemsize}")
    kept, places = kept.astype(whole), places.astype(whole)
    parts = ((kept >> at & 0xFF) << 8 * (places >> at & 0xFF) for at in range(0, 4 * whole.itemsize, 8))
    return reduce(operator.or_, parts), places != places


def _whole_a(job: Job) -> Array:
    """A product with a zero changes no sum of integers, so a sparse A may have its zeros back."""
    if not (group := job.atom.sparse_group):
        return job.a
    return HOST.apply(_expand, group_words(job.a, group), group_words(job.index, group))[0].view(np.uint8)


def _as_bytes(job: Job, atom: Atom) -> Array:
    """Where the instruction reads an operand's bytes with the other signedness, they are moved by 128, which is undone.

    With A = A' + x and B = B' + y, AB is A'B' + x times the sums of B's columns + y times the sums of the rows of A'.
    """
    codes, shifts, factors = {}, {}, {"a": _whole_a(job), "b": job.b}
    for role in FACTORS:
        given, taken, held = (
            job.atom.operands[role].format,
            atom.operands[role].format,
            HOST.compact(factors[role]),
        )
        if given.bits < 8:
            held = decode(given, held).astype(np.uint8)
        fits = taken.min <= given.min and given.max <= taken.max
        shifts[role] = 0 if fits else 128 if taken.signed else -128
        codes[role] = np.broadcast_to(held if fits else held ^ 0x80, factors[role].shape)
    d = _ENGINE.multiply(Job(atom, c=job.c, **codes))

    def sums(role: str) -> Any:
        values = codes[role].view(atom.operands[role].format.dtype)
        return values.sum(ROLES[role].axis("k"), np.int32, keepdims=True).astype(np.int64)

    if shifts["a"]:
        d += (shifts["a"] * (sums("b") + shifts["b"] * job.extents[3])).astype(np.uint32)
    if shifts["b"]:
        d += (shifts["b"] * sums("a")).astype(np.uint32)
    return d
