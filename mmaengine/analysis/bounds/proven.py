"""A proven bound on each output's distance from the exact result. docs/tolerances.md has the derivation."""

from typing import Any, Literal

import numpy as np

from ...api import held_values, home_of, present, selected
from ...errors import ArgumentError
from ...isa import FACTORS, ROLES, expanded
from ...numerics import F64
from ...runtime import Array, Job
from ..problem import Inputs, Problem, Side, values_of
from ..sides import posed
from ..terms import without_unselected
from ..tiles import Tile, for_each_tile
from .accumulator import Operands, load, slack_of
from .kernel import AnyOrder, StatedOrder

Order = Literal["stated", "any"]


def error_bound(a: Any, b: Any, c: Any = None, *, order: Order = "stated", **arguments: Any) -> Any:
    """For each output of `gemm` with these arguments, a float64 that |output - exact| cannot exceed.

    "Exact" is A @ B + C in real arithmetic, on the values as given: what converting or flushing them loses counts as
    error. With `order="any"` the bound also holds however a kernel orders and splits K. It is infinite where an
    input is not finite or a sum may overflow. The output is the accumulator, usually float32, unless `out_type` names
    the type that a kernel stores it in.
    """
    problem, side = posed(a, b, c, **arguments)
    bound, home = bound_of(problem, side, order), home_of({"a": a, "b": b, "c": c})
    with selected(home):
        return present(held_values(bound), home)


def bound_of(problem: Problem, side: Side, order: str = "stated") -> Array:
    """`error_bound`, in the result's shape."""
    return np.ascontiguousarray(problem.folding.unfold(folded_bound(problem, side, order)))


def folded_bound(problem: Problem, side: Side, order: str = "stated") -> Array:
    if order not in ("stated", "any"):
        raise ArgumentError(f"order is {order!r}; expected 'stated' or 'any'.")
    job = problem.job(side)
    (a, a_sizes), (b, b_sizes) = (load(job, role) for role in FACTORS)
    others = {
        role: values_of(side.kernel.operands[role].format, codes)
        for role, codes in job.operands.items()
        if role == "c" or role not in side.atom.operands
    }
    c, given = others.get("c", np.broadcast_to(0.0, problem.outputs)), None
    seen, special = Inputs(a, b, c), 0.0
    if side.traits.flushes_inputs or not all(problem.is_exact(side.kernel, name) for name in problem.held):
        given = Inputs(problem.factor(job, "a", a.dtype), problem.factor(job, "b", b.dtype), problem.given("c"))
        if order == "any" and not side.kernel.instruction:
            a_sizes, b_sizes = _widened(job, "a", a, a_sizes, given[0]), _widened(job, "b", b, b_sizes, given[1])
        if side.kernel.instruction or side.atom.sparse_group or side.traits.xors:
            seen, given = problem.seen_inputs(side), problem.inputs(side)
    if group := side.atom.sparse_group:
        a, b, special = without_unselected(a, b, job.index, group)
        a_sizes, b_sizes = expanded(a_sizes, job.index, group), np.where(np.isfinite(b_sizes), b_sizes, 1)
    elif side.traits.xors:
        a_sizes, b_sizes = np.ones_like(a), np.ones_like(b)
    bound = np.empty(problem.outputs)

    def work(tile: Tile) -> None:
        x = Operands(*tile.of(a, b, c), *tile.of(a_sizes, b_sizes, c)[:2])
        moved = (
            0.0
            if given is None
            else _conversion_error(Inputs(*tile.of(*seen)), *tile.of(*given), signed=order == "stated")
        )
        own = {role: ROLES[role].cut(values, side.kernel, *tile) for role, values in others.items()}
        walk = StatedOrder(side, x, own) if order == "stated" else AnyOrder(side, x, own, moved)
        lost = walk.bound()
        if order == "stated" and side.atom.evidence == "assumed" and side.traits.c_last:
            lost = np.maximum(lost, AnyOrder(side, x, own, 0.0).bound())  # the real adder may meet C more than once
        error = (lost + moved) * (1 + (problem.k + 1000) * 8 * F64.eps)  # for the roundings made here
        bound[tile] = np.fmin(error, np.inf)  # NaN too

    for_each_tile(problem.outputs, work, "Bounding")
    bound[special != 0] = np.inf
    return bound


def _widened(job: Job, role: str, seen: Array, sizes: Array, given: Array) -> Array:
    """Sizes that also cover every conversion that moves no element further."""
    vanished = (seen == 0) & (given != 0)
    if vanished.any():  # a nearer conversion may give the smallest subnormal
        smallest = 1 << getattr(job.atom.operands[role].format, "padding_bits", 0)
        raised: dict[str, Any] = {role: np.where(vanished, smallest, getattr(job, role))}
        sizes = load(job.replace(**raised), role)[1]
    with np.errstate(all="ignore"):
        return np.maximum(sizes, abs(given) + abs(seen - given))


def _conversion_error(seen: Inputs, a: Array, b: Array, c: Array, signed: bool) -> Array:
    """How far converting and flushing the operands moves the exact result. Unless `signed`, nothing cancels."""
    a_moved, b_moved, shift = seen.a - a, seen.b - b, seen.c - c
    a_ks, b_ks = a_moved.any((0, 1)), b_moved.any((0, 2))  # flushing seldom touches many k
    other_b = seen.b
    if not signed:
        a, a_moved, b_moved, shift = abs(a), abs(a_moved), abs(b_moved), abs(shift)
        other_b = abs(b) + b_moved
    slack = abs(shift) * (4 * F64.eps)
    for left, right, ks in ((a_moved, other_b, a_ks), (a, b_moved, b_ks)):
        if ks.any():
            left, right = (left, right) if ks.all() else (left[..., ks], right[:, ks])
            part = left @ right
            size = abs(left).sum(-1, keepdims=True) * abs(right).max(-2, keepdims=True) if signed else part
            shift, slack = shift + part, slack + slack_of(size.astype(np.float64), left.shape[-1] + 2, part.dtype)
    return abs(shift) + slack
