"""A job's model, run as it is written, on NumPy arrays."""

import math

import numpy as np

from ..arithmetic.lanes import Lanes, Term
from ..errors import BackendError
from ..isa import FACTORS, ROLES, kept_k
from ..numerics import numpy_flushes
from ..support import round_up, slices
from .job import Job
from .memory import Array

_K_AT_ONCE = 16  # instructions


def evaluate(job: Job, lanes: Lanes | None = None) -> Array:
    """D's codes. Pass `lanes` of your own to watch each alignment and rounding."""
    if numpy_flushes():
        raise BackendError(
            "This thread flushes subnormals, so NumPy cannot give exact bits. Switch that off, as with "
            "torch.set_flush_denormal(False), or use backend cpu."
        )
    arithmetic, lanes = job.atom.arithmetic, lanes or Lanes()
    job = job.padded(k=round_up(job.extents[3], job.atom.shape.k))
    with np.errstate(all="ignore"):
        accumulator = arithmetic.start(job.c)
        for ks in slices(job.extents[3], math.lcm(job.atom.shape.k, job.atom.scale_block or 1) * _K_AT_ONCE):
            a, b = (terms_of(job.take(k=ks), role, lanes) for role in FACTORS)
            accumulator = arithmetic.fold(lanes, a, b, accumulator)
        return arithmetic.finish(accumulator)


def loaded(job: Job, role: str, lanes: Lanes) -> Term:
    """A or B as the instruction sees it: truncated, flushed and scaled."""
    with np.errstate(all="ignore"):
        return job.atom.arithmetic.load(
            lanes, job.atom.operands[role].format, job.operands[role], job.scales_by_k(role)
        )


def terms_of(job: Job, role: str, lanes: Lanes) -> list[Term]:
    """One term for each k: a column of A, or a row of B. In a sparse job, B has one for each row of A."""
    if role == "b" and job.atom.sparse_group:
        entries, ks = np.arange(len(job.b))[:, None], np.moveaxis(kept_k(job.index, job.atom.sparse_group), 2, 0)
        return list(map(Term, *(x[entries, ks] for x in loaded(job, role, lanes))))
    axis = ROLES[role].axis("k")
    by_k = (np.expand_dims(np.moveaxis(x, axis, 0).copy(), axis + 1) for x in loaded(job, role, lanes))
    return list(map(Term, *by_k))
