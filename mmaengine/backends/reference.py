"""Backend `reference`: the models, run as they are written, on NumPy arrays."""

from itertools import product

import numpy as np

from ..arithmetic import Arithmetic, Lanes, Term
from ..errors import BackendError
from ..primitives import numpy_flushes
from ..progress import track
from .base import Array, Backend, Device, Job

_OUTPUTS_AT_ONCE = 1 << 13  # a step's temporaries then stay in the cache
_K_AT_ONCE = 16  # instructions


class ReferenceBackend(Backend):
    name = "reference"

    def device(self) -> Device:
        return Device("NumPy", toolkit=np.__version__)

    def multiply(self, job: Job) -> Array:
        unit = job.atom.arithmetic
        (batch, m, k), n = job.a.shape, job.b.shape[2]
        columns = min(n, _OUTPUTS_AT_ONCE // min(m, 64))
        rows = min(m, _OUTPUTS_AT_ONCE // columns)
        entries = _OUTPUTS_AT_ONCE // (rows * columns)
        d = np.empty((batch, m, n), unit.d.code_dtype)
        with track(batch * m * n * k, "Multiplying") as advance:
            for e, i, j in product(_slices(batch, entries), _slices(m, rows), _slices(n, columns)):
                operands = zip(job[1:], ((e, i), (e, ..., j), (e, i, j), (e, i), (e, ..., j)), strict=True)
                d[e, i, j] = evaluate(unit, *(None if x is None else x[part] for x, part in operands))
                advance(d[e, i, j].size * k)
        return d


def evaluate(
    unit: Arithmetic,
    a: Array,
    b: Array,
    c: Array = None,
    scale_a: Array = None,
    scale_b: Array = None,
    lanes: Lanes | None = None,
) -> Array:
    """D's codes from codes shaped as in a Job. Pass `lanes` of your own to watch each alignment and rounding."""
    if numpy_flushes():
        raise BackendError(
            "This thread flushes subnormals, so NumPy cannot give exact bits. Switch that off, as with "
            "torch.set_flush_denormal(False), or use backend cpu."
        )
    lanes = lanes or Lanes()
    if c is None:
        c = np.zeros((len(a), a.shape[1], b.shape[2]), unit.c.code_dtype)
    with np.errstate(all="ignore"):
        accumulator = unit.start(c)
        for ks in _slices(unit.padded(a.shape[2]), unit.k * _K_AT_ONCE):
            a_terms = _load(unit, lanes, "a", a, scale_a, ks)
            accumulator = unit.fold(lanes, a_terms, _load(unit, lanes, "b", b, scale_b, ks), accumulator)
        return unit.finish(accumulator)


def _slices(extent: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, extent)) for start in range(0, extent, size)]


def _load(unit: Arithmetic, lanes: Lanes, role: str, codes: Array, scales: Array, ks: slice) -> list[Term]:
    """One term for each k: a column of A, or a row of B."""
    k_axis = 2 if role == "a" else 1
    given = np.moveaxis(codes, k_axis, 0)[ks]
    padded = np.zeros((ks.stop - ks.start, *given.shape[1:]), given.dtype)
    padded[: len(given)] = given
    if unit.scale_block:
        blocks = np.arange(ks.start, ks.stop) // unit.scale_block
        present = blocks < scales.shape[k_axis]
        scales = np.moveaxis(scales, k_axis, 0)[blocks * present]
        scales[~present] = unit.scale_of_one
    values, exponents = unit.load(lanes, getattr(unit, role), padded, scales)
    return list(map(Term, np.expand_dims(values, k_axis + 1), np.expand_dims(exponents, k_axis + 1)))
