"""`explain`: how two architectures' results differ on the same inputs, and why."""

from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

from ...api import gather
from ...errors import ArgumentError
from ...numerics import F32, F64, IntFormat
from ...runtime import Array
from ..bounds.proven import folded_bound
from ..exact import Truth, truth_of
from ..problem import Problem, Side, differ, distance, values_of
from ..sides import SideLike, sides_of
from .divergence import find_divergence
from .hazards import find_drift, find_hazards, find_port, merged
from .report import Accuracy, Element, Explanation


def explain(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    between: Sequence[SideLike],
    at: Sequence[int] | None = None,
    **arguments: Any,
) -> Explanation:
    """Compute A @ B + C in two ways, and say how the results differ and why. Print what this returns.

    Each side is an architecture, an atom, "float32" for plain multiply-adds, "exact", or a dict of `gemm`'s keywords;
    those given here apply to both. `at` is the output to examine, by default the one that differs most. Inputs that a
    side cannot hold are reported, not refused.
    The results are the accumulators, usually float32, unless `out_type` names the type that a kernel stores them in.
    """
    given, type, schedule = gather(a, b, c, arguments)
    for name in arguments:
        raise ArgumentError(f"explain takes no {name}. Name the atoms or architectures in between=.")
    sides = sides_of(between, given, {"type": type, "schedule": schedule})
    if sides[0].atom.sparse_group != sides[1].atom.sparse_group:
        raise ArgumentError(f"{sides[0]} and {sides[1]} read the index in groups of other sizes, so as other matrices.")
    # Both must take these shapes and scales.
    problems = {side.kernel_scale_block or 0: Problem.of(side.kernel, given, lenient=True) for side in sides[::-1]}
    return explanation_of(problems[max(problems)], sides, at)


def explanation_of(problem: Problem, sides: tuple[Side, Side], at: Sequence[int] | None = None) -> Explanation:
    chosen = None if at is None else _flat_index(at, problem)
    truth = truth_of(problem, max(sides, key=lambda side: side.unrounded.result.bits))
    codes = [truth.rounded(side.result) if side.is_exact else problem.run(side) for side in sides]
    values = [values_of(side.result, each) for side, each in zip(sides, codes, strict=True)]
    unit_exponent = -1 - (F64 if all(side.unrounded.result == F64 for side in sides) else F32).fraction_bits
    unit = truth.size * 2.0**unit_exponent
    bounds = [
        abs(truth.error_of(d)) if side.is_exact else folded_bound(problem, side)
        for side, d in zip(sides, values, strict=True)
    ]
    unlike, apart = differ(codes[0], sides[0].result, codes[1], sides[1].result), distance(*values)
    hazards = []
    for side, d in [(side, d) for side, d in zip(sides, values, strict=True) if not side.is_exact]:
        hazards += [
            *find_hazards(problem, side, problem.job(side), d, truth),
            *find_drift(problem, side.unrounded, truth, unit),
        ]
    hazards += find_port(problem, sides)
    if chosen is None and unlike.any():
        chosen = int(np.argmax(np.where(unlike, apart, -1)))
    element = None
    if chosen is not None:
        dot = problem.take(*([int(x)] for x in np.unravel_index(chosen, problem.outputs)))
        element = Element(
            problem.place("d", chosen),
            at is None,
            float(truth.high.flat[chosen]),
            tuple(float(d.flat[chosen]) for d in values),
            tuple(int(each.flat[chosen]) for each in codes),
            tuple(float(Truth(*(x.flat[chosen] for x in truth)).error_of(d.flat[chosen])) for d in values),
            tuple(float(bound.flat[chosen]) for bound in bounds),
            find_divergence(dot, sides) if unlike.flat[chosen] and problem.k else None,
        )
    with np.errstate(all="ignore"):
        return Explanation(
            sides,
            (*problem.shape, problem.k),
            int(np.count_nonzero(unlike)),
            int(np.count_nonzero(np.isinf(apart))),
            _largest(apart),
            _largest(apart / unit),
            float((bounds[0] + bounds[1]).max(initial=0)),
            None if isinstance(sides[0].result, IntFormat) else unit_exponent,
            tuple(_accuracy(d, truth, bound, unit) for d, bound in zip(values, bounds, strict=True)),
            merged(hazards),
            element,
        )


def _flat_index(at: Any, problem: Problem) -> int:
    shape = problem.shape
    try:
        indices = [range(extent)[index(each)] for each, extent in zip(at, shape, strict=True)]
    except (TypeError, ValueError, IndexError):
        raise ArgumentError(f"at is {at!r}; expected one index for each axis of the result, {shape}.") from None
    return problem.folding.flat(shape, tuple(indices))


def _largest(values: Array) -> float:
    return float(values.max(where=np.isfinite(values), initial=0))


def _accuracy(d: Array, truth: Truth, bound: Array, unit: Array) -> Accuracy:
    errors = truth.error_of(d)
    relative = errors / unit
    usable = np.isfinite(relative)
    relative, signs = relative[usable], np.sign(truth.high[usable])
    bound_in_units = float((bound / unit).max(where=unit > 0, initial=0))
    if not relative.size:  # with S = 0 there is no unit, but no error either
        figure = 0.0 if np.isfinite(errors).any() or not d.size else np.nan
        return Accuracy(figure, figure, figure, figure, figure, bound_in_units, _not_finite(d))
    return Accuracy(
        _largest(abs(errors)),
        _largest(abs(relative)),
        float(np.sqrt(np.square(relative).mean())),
        float(relative.mean()),
        float((relative * signs).mean()),
        bound_in_units,
        _not_finite(d),
    )


def _not_finite(d: Array) -> int:
    return int(np.count_nonzero(~np.isfinite(d)))
