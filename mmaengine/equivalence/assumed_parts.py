"""The outputs that rest on a part of a model that is only assumed, where a card may rightly differ."""

from collections.abc import Callable

import numpy as np

from ..isa import Part, expanded
from ..numerics import FloatFormat, IntFormat, decode
from ..runtime import Array, Job


def _values(job: Job, roles: str) -> list[Array]:
    a, *others = (decode(job.atom.operands[role].format, job.operands[role]).astype(np.float64) for role in roles)
    return [expanded(a, job.index, job.atom.sparse_group) if job.atom.sparse_group else a, *others]


def _nan_bits(job: Job, observed: Array, expected: Array) -> Array:
    d = job.atom.arithmetic.d
    return np.isnan(decode(d, observed)) & np.isnan(decode(d, expected))


def _subnormal_times_infinity(job: Job, observed: Array, expected: Array) -> Array:
    """Flushed or not, the subnormal leaves no finite result."""
    arithmetic, (a, b) = job.atom.arithmetic, _values(job, "ab")
    tiny_a, tiny_b = (
        (x != 0) & (abs(x) < (fmt.smallest_normal if isinstance(fmt, FloatFormat) else 0))
        for x, fmt in ((a, arithmetic.a), (b, arithmetic.b))
    )
    return ((tiny_a @ np.isinf(b)) | (np.isinf(a) @ tiny_b)) & ~np.isfinite(decode(arithmetic.d, observed))


def _integer_sums(job: Job) -> tuple[Array, Array]:
    """Whether some order of adding leaves D's range, and whether the products have both signs."""
    d, (a, b, c) = job.atom.arithmetic.d, _values(job, "abc")
    if not isinstance(d, IntFormat):
        return np.False_, np.False_
    total, size = a @ b, abs(a) @ abs(b)
    rise, fall = (size + total) / 2, (size - total) / 2
    return (c + rise > d.max) | (c - fall < d.min), (rise > 0) & (fall > 0)


_RESTS_ON: dict[Part, Callable[[Job, Array, Array], Array]] = {
    "nan_bits": _nan_bits,
    "subnormal_times_infinity": _subnormal_times_infinity,
    "overflow": lambda job, *results: _integer_sums(job)[0],
    "clamping": lambda job, *results: np.logical_and(*_integer_sums(job)),
}


def rests_on_assumed_parts(job: Job, observed: Array, expected: Array) -> Array:
    found = np.zeros(observed.shape, bool)
    with np.errstate(all="ignore"):
        for part in job.atom.assumes:
            found |= _RESTS_ON[part](job, observed, expected)
    return found
