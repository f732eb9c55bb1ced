"""What one accumulator can lose on its way through K."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...arithmetic.base import Arithmetic
from ...arithmetic.loss import Loss, rounding_loss
from ...numerics import F32, F64, FloatFormat, Format
from ...runtime import Array, Job
from ..problem import as_seen

_LONGEST_IN_FLOAT32 = 1 << 16  # beyond this K, the sums made here would be too rough


class Operands(NamedTuple):
    """Factors and C as the instruction sees them, with the sizes by which the factors are aligned."""

    a: Array
    b: Array
    c: Array
    a_sizes: Array
    b_sizes: Array


def load(job: Job, role: str) -> tuple[Array, Array]:
    """An operand's values and sizes."""
    job = job.products() if job.atom.operands[role] == (job.atom.instruction or job.atom).operands[role] else job
    codes, dtype = getattr(job, role), np.float64 if job.b.shape[1] > _LONGEST_IN_FLOAT32 else None
    by_table = codes.itemsize <= 2 and codes.size >> 2 > 256**codes.itemsize and not job.atom.scale_block
    every_code: dict[str, Any] = {role: np.arange(256**codes.itemsize, dtype=codes.dtype)} if by_table else {}
    values, exponents = as_seen(job.replace(**every_code), role)
    with np.errstate(all="ignore"):
        values = np.asarray(values, dtype)
        sizes = abs(values)
        if job.atom.arithmetic.model.aligns:
            np.maximum(sizes, np.ldexp(values.dtype.type(1), exponents.astype(np.int32)), out=sizes)
    return (values[codes], sizes[codes]) if by_table else (values, sizes)


def _growth(loss: Loss, count: int) -> Array:
    """Errors are themselves rounded with the accumulator: (1 + rate)^count."""
    return np.exp(count * math.log1p(loss.of_accumulator))


def unless_overflowing(bound: Array, peak: Array, fmt: Format) -> Array:
    return np.where(peak + bound <= fmt.max, bound, np.inf)


def slack_of(sizes: Array, terms: int, dtype: np.dtype[Any]) -> Array:
    """How far off a sum made here can be, when it has these terms of that total size."""
    info = np.finfo(dtype)
    return sizes * (float(info.eps) * (terms + 2)) + float(info.smallest_subnormal) * terms


def sizes_of(a_sizes: Array, b_sizes: Array) -> Array:
    """At least the sum of the products' sizes."""
    sizes = (a_sizes @ b_sizes).astype(np.float64, copy=False)
    return sizes + slack_of(sizes, a_sizes.shape[-1], a_sizes.dtype)


def in_one_chain(arithmetic: Arithmetic, x: Operands, span: int) -> tuple[Array, Array, Array]:
    """For one accumulator's run from C through K: the sum, how far off that is here, and the bound.

    The instruction takes one product for each `span` of k.
    """
    loss, start, length = arithmetic.loss, x.c, max(arithmetic.padded(x.a.shape[-1] // span), arithmetic.k)
    # A partial sum grows like the root of K, so shorter chunks would gain little.
    chunk = min(arithmetic.padded(max(64, math.isqrt(length))), length)
    starts = range(0, length, chunk)
    total = start.astype(x.a.dtype)
    ends, step = np.zeros_like(total), np.empty_like(total)
    for at in starts:
        inside = slice(span * at, span * (at + chunk))
        total += np.matmul(x.a[..., inside], x.b[:, inside], out=step)
        ends += np.abs(total, out=step)
    first, last = abs(start), step.astype(np.float64)
    sizes = sizes_of(x.a_sizes, x.b_sizes)
    slack = slack_of(sizes + first, 2 * (span * chunk + len(starts)), total.dtype) + slack_of(0, length, total.dtype)
    # In any order, a partial sum within a chunk lies within half the chunk's size of the mean of its two ends.
    reach = (first + sizes - last) / 2 + ends + len(starts) * slack
    periods = length // arithmetic.period
    bound = (
        loss.of_accumulator * (chunk // arithmetic.period) * reach + loss.of_products * sizes + periods * loss.absolute
    )
    peak = (first + sizes + last) / 2 + slack
    return total, slack, unless_overflowing(bound * _growth(loss, periods), peak, arithmetic.traits.accumulator)


def in_any_order(arithmetic: Arithmetic, x: Operands, span: int, moved: Array) -> Array:
    k, size = x.a.shape[-1], sizes_of(x.a_sizes, x.b_sizes) + abs(x.c)
    # No sum of some of the terms exceeds that of all the positive ones, or all the negative ones.
    peak = (abs(x.a @ x.b + x.c) + size) / 2 + 2 * moved + slack_of(size, k + 1, x.a.dtype)
    if not isinstance(arithmetic.d, FloatFormat):
        return unless_overflowing(np.zeros(peak.shape), peak, arithmetic.d)
    instructions = max(arithmetic.padded(k // span) // arithmetic.k, 1)
    last, plain = rounding_loss(arithmetic.d), rounding_loss(F64 if arithmetic.d == F64 else F32)
    ways = (
        [(arithmetic.loss, instructions * arithmetic.k // arithmetic.period), (last, instructions + 1)],
        [(plain._replace(of_products=plain.of_accumulator, absolute=2 * plain.absolute), k), (last, 1)],
    )
    bounds = []
    for operations in ways:
        rate = sum(loss.of_accumulator * count for loss, count in operations)
        absolute = sum(loss.absolute * count for loss, count in operations)
        growth = math.prod(_growth(*operation) for operation in operations)
        bounds.append((rate * peak + operations[0][0].of_products * size + absolute) * growth)
    return unless_overflowing(np.maximum(*bounds), peak, arithmetic.traits.accumulator)
