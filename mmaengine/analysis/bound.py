"""A proven bound on each output's distance from the exact result. docs/tolerances.md has the derivation."""

import math
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from ..arithmetic import Arithmetic
from ..arrays import home_of, move, present, selected
from ..atom import Atom
from ..backends import Job
from ..backends.base import Array
from ..errors import ArgumentError
from ..formats import F32, F64, FloatFormat, Format
from .losses import Loss, narrowest_sum, period_loss, rounding_loss
from .problem import Problem, Side, loaded, values_of
from .sides import posed

Order = Literal["stated", "any"]

_OUTPUTS_AT_ONCE = 1 << 20
_LONGEST_IN_FLOAT32 = 1 << 16  # beyond this K, the sums made here would be too rough


def error_bound(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    atom: str | Atom | None = None,
    arch: str | None = None,
    type: str | Format | None = None,
    order: Order = "stated",
    rounding: str | None = None,
    promote_every: int | None = None,
    split_k: int | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
) -> Any:
    """For each output of `gemm` with these arguments, a float64 that |output - exact| cannot exceed.

    "Exact" is A @ B + C in real arithmetic, on the values as given: what converting or flushing them loses counts as
    error. With `order="any"` the bound also holds however a kernel orders and splits K. It is infinite where an
    input is not finite or a sum may overflow.
    """
    given = {"a": a, "b": b, "c": c, "scale_a": scale_a, "scale_b": scale_b}
    problem, side = posed(given, atom, arch, type, rounding, promote_every, split_k)
    bound, home = bound_of(problem, side, order).reshape(problem.shape), home_of(given)
    with selected(home):
        return present(move(bound.view(np.uint64), "numpy", home), bound.dtype, home)


class _Operands(NamedTuple):
    """Factors and C as the instruction sees them, with the sizes by which the factors are aligned."""

    a: Array
    b: Array
    c: Array
    a_sizes: Array
    b_sizes: Array

    def tile(self, entries: slice, rows: slice, columns: slice) -> "_Operands":
        a, b = (entries, rows), (entries, slice(None), columns)
        return _Operands(self.a[a], self.b[b], self.c[entries, rows, columns], self.a_sizes[a], self.b_sizes[b])


def bound_of(problem: Problem, side: Side, order: str = "stated") -> Array:
    """`error_bound`, shaped (batch, m, n)."""
    if order not in ("stated", "any"):
        raise ArgumentError(f"order is {order!r}; expected 'stated' or 'any'.")
    job, unit, parts = problem.job(side), side.atom.arithmetic, side.parts(problem.k)
    if not all(problem.outputs):
        return np.zeros(problem.outputs)
    with np.errstate(all="ignore"):
        (a, a_sizes), (b, b_sizes) = (_load(job, role) for role in "ab")
        c = np.zeros(problem.outputs) if job.c is None else values_of(unit.c, job.c)
        seen, given = _Operands(a, b, c, a_sizes, b_sizes), [problem.factor(job, role) for role in "ab"]
        if order == "any":
            bound = _in_any_order(job, seen, *given, problem.given("c"))
        else:
            bound = _conversion_error(seen, *given, problem.given("c"))
            for tile in _tiles(*problem.outputs):
                bound[tile] += _in_stated_order(unit, seen.tile(*tile), parts)
        bound *= 1 + (problem.k + 1000) * 8 * F64.eps
    bound[np.isnan(bound)] = np.inf
    return bound


def _load(job: Job, role: str) -> tuple[Array, Array]:
    values, exponents = loaded(job, role)
    if job.a.shape[2] > _LONGEST_IN_FLOAT32:
        values = values.astype(np.float64)
    if not job.atom.arithmetic.model.aligns:
        return values, abs(values)
    return values, np.maximum(abs(values), np.ldexp(values.dtype.type(1), exponents.astype(np.int32)))


def _tiles(batch: int, m: int, n: int) -> "product[tuple[slice, slice, slice]]":
    columns = min(n, _OUTPUTS_AT_ONCE // min(m, 1024))
    rows = min(m, _OUTPUTS_AT_ONCE // columns)
    sizes = ((batch, _OUTPUTS_AT_ONCE // (rows * columns)), (m, rows), (n, columns))
    entries, all_rows, all_columns = ([slice(at, at + size) for at in range(0, extent, size)] for extent, size in sizes)
    return product(entries, all_rows, all_columns)


def _conversion_error(seen: _Operands, a: Array, b: Array, c: Array) -> Array:
    """How far converting and flushing the operands moves the exact result."""
    shift, slack = seen.c - c, 0.0
    if not (np.array_equal(seen.a, a) and np.array_equal(seen.b, b)):
        for left, right in ((seen.a - a, seen.b), (a, seen.b - b)):
            shift += left @ right
            slack += abs(left).sum(-1, keepdims=True) * abs(right).max(-2, keepdims=True) + F64.smallest_normal
        slack = (slack + abs(seen.c - c)) * ((a.shape[-1] + 4) * F64.eps)
    return abs(shift) + slack


def _growth(loss: Loss, count: int) -> Array:
    """Errors are themselves rounded with the accumulator: (1 + rate)^count."""
    return np.exp(count * math.log1p(loss.of_accumulator))


def _unless_overflowing(bound: Array, peak: Array, fmt: Format) -> Array:
    return np.where(peak + bound <= fmt.max, bound, np.inf)


def _slack(sizes: Array, terms: int, dtype: np.dtype[Any]) -> Array:
    """How far off a sum made here can be, when it has these terms of that total size."""
    info = np.finfo(dtype)
    return sizes * (float(info.eps) * (terms + 2)) + float(info.smallest_subnormal) * terms


def _sizes(a_sizes: Array, b_sizes: Array) -> Array:
    """At least the sum of the products' sizes."""
    sizes = (a_sizes @ b_sizes).astype(np.float64, copy=False)
    return sizes + _slack(sizes, a_sizes.shape[-1], a_sizes.dtype)


def _in_stated_order(unit: Arithmetic, x: _Operands, parts: list[slice] | None) -> Array:
    if parts is None:
        return _chain(unit, x, slice(0, x.a.shape[-1]), x.c)[2]
    wide = F32 if isinstance(unit.d, FloatFormat) and unit.d != F64 else unit.d
    add = rounding_loss(wide) if isinstance(wide, FloatFormat) else Loss()
    total, slack, bound = x.c, 0.0, np.zeros(x.c.shape)
    for ks in parts:
        part, part_slack, error = _chain(unit, x, ks, np.zeros(x.c.shape))
        total, bound = total + part, bound + error
        slack = slack + part_slack + abs(total) * F64.eps
        size = abs(total) + slack
        bound = _unless_overflowing(bound + add.of_accumulator * (size + bound) + add.absolute, size, wide)
    if unit.d != wide:
        narrowing = rounding_loss(unit.result)
        bound += narrowing.of_accumulator * (size + bound) + narrowing.absolute
    return _unless_overflowing(bound, size, unit.d)


def _chain(unit: Arithmetic, x: _Operands, ks: slice, start: Array) -> tuple[Array, Array, Array]:
    """For one accumulator's run from `start` through `ks`: the sum, how far off that is here, and the bound."""
    loss, length = period_loss(unit), max(unit.padded(ks.stop - ks.start), unit.k)
    # A partial sum grows like the root of K, so shorter chunks would gain little.
    chunk = min(unit.padded(max(64, math.isqrt(length))), length)
    starts = range(ks.start, ks.start + length, chunk)
    total = start.astype(x.a.dtype)
    ends, step = np.zeros_like(total), np.empty_like(total)
    for at in starts:
        inside = slice(at, min(at + chunk, ks.stop))
        total += np.matmul(x.a[..., inside], x.b[:, inside], out=step)
        ends += np.abs(total, out=step)
    first, last = abs(start), step.astype(np.float64)
    sizes = _sizes(x.a_sizes[..., ks], x.b_sizes[:, ks])
    slack = _slack(sizes + first, 2 * (chunk + len(starts)), total.dtype) + _slack(0, length, total.dtype)
    # In any order, a partial sum within a chunk lies within half the chunk's size of the mean of its two ends.
    reach = (first + sizes - last) / 2 + ends + len(starts) * slack
    periods = length // unit.period
    bound = loss.of_accumulator * (chunk // unit.period) * reach + loss.of_products * sizes + periods * loss.absolute
    peak = (first + sizes + last) / 2 + slack
    return total, slack, _unless_overflowing(bound * _growth(loss, periods), peak, narrowest_sum(unit))


def _in_any_order(job: Job, seen: _Operands, a: Array, b: Array, c: Array) -> Array:
    unit, k = job.atom.arithmetic, a.shape[-1]
    moved, sizes = abs(seen.c - c), [seen.a_sizes, seen.b_sizes]
    if not (np.array_equal(seen.a, a) and np.array_equal(seen.b, b)):
        a_moved, b_moved = abs(seen.a - a), abs(seen.b - b)
        moved += a_moved @ (abs(b) + b_moved) + abs(a) @ b_moved + k * F64.smallest_subnormal
        for at, (role, given, gap) in enumerate((("a", a, a_moved), ("b", b, b_moved))):
            # What this conversion makes zero, a nearer one may make the smallest subnormal.
            codes, smallest = getattr(job, role), 1 << getattr(getattr(unit, role), "padding_bits", 0)
            codes = np.where((sizes[at] == 0) & (gap != 0), smallest, codes)
            sizes[at] = np.maximum(_load(job._replace(**{role: codes}), role)[1], abs(given) + gap)
    size = _sizes(*sizes) + abs(c) + abs(seen.c - c)
    # No sum of some of the terms exceeds that of all the positive ones, or all the negative ones.
    peak = (abs(seen.a @ seen.b + seen.c) + size) / 2 + 2 * moved + _slack(size, k + 1, seen.a.dtype)
    if not isinstance(unit.d, FloatFormat):
        return _unless_overflowing(moved, peak, unit.d)
    instructions = max(unit.padded(k) // unit.k, 1)
    last, plain = rounding_loss(unit.d), rounding_loss(F64 if unit.d == F64 else F32)
    ways = (
        [(period_loss(unit), instructions * unit.k // unit.period), (last, instructions + 1)],
        [(plain._replace(of_products=plain.of_accumulator, absolute=2 * plain.absolute), k), (last, 1)],
    )
    bounds = []
    for operations in ways:
        rate = sum(loss.of_accumulator * count for loss, count in operations)
        absolute = sum(loss.absolute * count for loss, count in operations)
        growth = math.prod(_growth(*operation) for operation in operations)
        bounds.append((rate * peak + operations[0][0].of_products * size + absolute) * growth)
    return _unless_overflowing(np.maximum(*bounds) + moved, peak, narrowest_sum(unit))
