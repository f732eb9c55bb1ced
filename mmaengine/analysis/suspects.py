"""Why two sides differ on one dot product, found by taking suspects away from both until they agree."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import msgspec
import numpy as np

from ..arithmetic import Exact, FloatKind, Lanes, OnesComplement, Pairwise
from ..arrays import Held
from ..backends.base import Array
from ..backends.reference import evaluate
from ..errors import SpecError
from ..formats import F32, Rounding
from .losses import narrowest_sum
from .problem import Problem, Side, distance, values_of

Sides = Sequence[Side]

CONVERSION, FLUSH, ACCUMULATOR = "input conversion", "flushed subnormal", "short accumulator"
ROUNDING, GROUP, ALIGNMENT, ADDER = "rounding", "group size", "alignment", "adder"
OVERFLOW, SCHEDULE, NAN, ZERO = "overflow", "schedule", "NaN", "sign of zero"
# Where several would do, the earlier is the plainer explanation.
_SUSPECTS = (CONVERSION, FLUSH, ACCUMULATOR, ROUNDING, GROUP, ALIGNMENT, ADDER)


class _Lossless(Lanes):
    """Aligns without dropping anything."""

    def align(self, values: Sequence[Array], unit: Array, rounding: Rounding) -> list[Array]:
        return [np.ldexp(value.astype(np.float64), -unit) for value in values]

    def coarsen(self, count: Array, unit: Array, coarser_unit: Array) -> Array:
        return np.ldexp(count, unit - coarser_unit)

    def floor_below_leading_bit(self, value: Array, bits: int, min_exponent: int) -> Array:
        return value


def _altered(side: Side, model: Any = None, widen: bool = False, **parameters: Any) -> Side:
    """The side with those of the parameters that its model has; unchanged if they do not fit it."""
    atom, model = side.atom, model or side.atom.arithmetic.model
    model = msgspec.structs.replace(model, **{key: x for key, x in parameters.items() if hasattr(model, key)})
    wider = {role: replace(atom.operands[role], format=F32) for role in "cd" if widen}
    implementations = {atom.arch: replace(atom.implementation, model=model)}
    atom = replace(atom, operands={**atom.operands, **wider}, implementations=implementations)
    try:
        return replace(side, atom=atom) if atom.arithmetic else side
    except SpecError:
        return side


def parameter_of(side: Side, name: str, default: Any = None) -> Any:
    return getattr(side.atom.arithmetic.model, name, None) or default


def accumulator_format_of(side: Side) -> Any:
    return narrowest_sum(side.atom.arithmetic)


def precision_of(side: Side) -> int:
    return parameter_of(side, "result_bits", accumulator_format_of(side).fraction_bits)


def group_of(side: Side) -> int:
    return min(parameter_of(side, "group"), side.atom.shape.k // (2 if parameter_of(side, "interleave") else 1))


def roundings_of(side: Side) -> tuple[Rounding, Rounding]:
    return parameter_of(side, "rounding", "nearest_even"), parameter_of(side, "narrowing", "nearest_even")


def stepping_of(side: Side) -> tuple[Any, ...]:
    c_last = parameter_of(side, "c_joins") == "last" or bool(parameter_of(side, "partial_sum"))
    return group_of(side), parameter_of(side, "interleave"), parameter_of(side, "stride", 1), c_last


def _without(suspect: str, side: Side, sides: Sides) -> Side:
    def unlike(trait: Callable[[Side], Any]) -> bool:
        return trait(sides[0]) != trait(sides[1])

    if suspect == FLUSH:
        return _altered(side, input_subnormals="keep", accumulator_subnormals="keep")
    if suspect == ACCUMULATOR and unlike(precision_of) and precision_of(side) < F32.fraction_bits:
        nans = dict.fromkeys(("nan", "operand_nan", "product_nan"), 0x7FC00000)
        bits = max(parameter_of(side, "alignment_bits", 0), 25)
        wide = {
            "result_bits": None,
            "narrowing": None,
            "min_exponent": None,
            "partial_sum": None,
            "alignment_bits": bits,
        }
        return _altered(side, widen=True, **wide, **nans)
    if suspect == ROUNDING and unlike(roundings_of):
        return _altered(side, rounding="nearest_even", narrowing=parameter_of(side, "narrowing") and "nearest_even")
    if suspect == GROUP and unlike(stepping_of):
        return _altered(
            side, group=min(map(group_of, sides)), interleave=None, stride=1, c_joins="first", partial_sum=None
        )
    if suspect == ALIGNMENT:
        return _altered(side, c_reach=None)
    if suspect == ADDER and isinstance(side.atom.arithmetic.model, Pairwise | OnesComplement):
        shared = {name: getattr(side.atom.arithmetic.model, name) for name in ("nan", "input_subnormals")}
        return _altered(side, Exact(group=group_of(side), rounding="nearest_even", **shared))
    return side


def _converted_by_both(dot: Problem, sides: Sides) -> Problem:
    for side in sides:
        formats = {name: side.atom.operands[name].format for name in dot.held}
        values = {name: values_of(fmt, dot.codes(side, name)) for name, fmt in formats.items() if name in "abc"}
        dot = dot.having(**{name: Held(x.view(np.uint64), x.dtype, "numpy") for name, x in values.items()})
    return dot


def outcomes(dot: Problem, sides: Sides, removed: Sequence[str] = ()) -> list[float]:
    """Each side's result once these suspects are taken away."""
    dot = _converted_by_both(dot, sides) if CONVERSION in removed else dot
    results = []
    for side in sides:
        for suspect in removed:
            side = _without(suspect, side, sides)
        codes = evaluate(side.atom.arithmetic, *dot.job(side)[1:], _Lossless() if ALIGNMENT in removed else None)
        results.append(values_of(side.result, codes).item())
    return results


def gap(dot: Problem, sides: Sides, removed: Sequence[str] = ()) -> float:
    return float(distance(*np.array(outcomes(dot, sides, removed))))


def culprits(dot: Problem, sides: Sides) -> list[str]:
    """The fewest suspects without which two sides agree, the weightiest first. Schedules play no part here."""
    if evident := evident_cause(dot, sides):
        return [evident]
    live = [
        suspect
        for suspect in _SUSPECTS
        if suspect in (CONVERSION, ALIGNMENT)
        or any(_without(suspect, side, sides).atom.arithmetic != side.atom.arithmetic for side in sides)
    ]
    for size in range(1, len(live) + 1):
        for removed in combinations(live, size):
            if gap(dot, sides, removed) == 0:
                return sorted(removed, key=lambda kept: -gap(dot, sides, [x for x in removed if x != kept]))
    whole = gap(dot, sides)
    return [suspect for suspect in live if gap(dot, sides, [suspect]) < whole / 4][:1] or [ADDER]


def evident_cause(dot: Problem, sides: Sides) -> str | None:
    """The cause, where the results alone show it."""
    first, second = outcomes(dot, sides)
    if not all(isinstance(side.atom.arithmetic.model, FloatKind) for side in sides):
        return OVERFLOW if gap(dot, sides, [CONVERSION]) else CONVERSION
    if first == second or (first != first and second != second):
        return ZERO if first == second else NAN
    if np.isfinite([first, second]).all():
        return None
    for suspect in (CONVERSION, FLUSH):
        if gap(dot, sides, [suspect]) < np.inf:
            return suspect
    return OVERFLOW
