"""Why two sides differ on one dot product, found by taking suspects away from both until they agree."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..arithmetic import Exact, FloatKind, Lanes, OnesComplement, Pairwise
from ..arrays import Held
from ..backends.base import Array
from ..backends.reference import evaluate
from ..errors import SpecError
from ..formats import F32, F64, FloatFormat, Rounding
from .losses import narrowest_sum
from .problem import Problem, Side, distance, loaded, values_of
from .trace import trace
from .words import ROUNDS, listed, number

Sides = Sequence[Side]

CONVERSION, FLUSH, ACCUMULATOR = "input conversion", "flushed subnormal", "short accumulator"
ROUNDING, GROUP, ALIGNMENT, ADDER = "rounding", "group size", "alignment", "adder"
OVERFLOW, SCHEDULE, NAN, ZERO = "overflow", "schedule", "NaN", "sign of zero"
# Where several would do, the earlier is the plainer explanation.
_SUSPECTS = (CONVERSION, FLUSH, ACCUMULATOR, ROUNDING, GROUP, ALIGNMENT, ADDER)


class Cause(NamedTuple):
    name: str
    text: str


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


def _parameter(side: Side, name: str, default: Any = None) -> Any:
    return getattr(side.atom.arithmetic.model, name, None) or default


def _accumulator_format(side: Side) -> Any:
    return narrowest_sum(side.atom.arithmetic)


def _precision(side: Side) -> int:
    return _parameter(side, "result_bits", _accumulator_format(side).fraction_bits)


def _group(side: Side) -> int:
    return min(_parameter(side, "group"), side.atom.shape.k // (2 if _parameter(side, "interleave") else 1))


def _roundings(side: Side) -> tuple[Rounding, Rounding]:
    return _parameter(side, "rounding", "nearest_even"), _parameter(side, "narrowing", "nearest_even")


def _stepping(side: Side) -> tuple[Any, ...]:
    c_last = _parameter(side, "c_joins") == "last" or bool(_parameter(side, "partial_sum"))
    return _group(side), _parameter(side, "interleave"), _parameter(side, "stride", 1), c_last


def _without(suspect: str, side: Side, sides: Sides) -> Side:
    def unlike(trait: Callable[[Side], Any]) -> bool:
        return trait(sides[0]) != trait(sides[1])

    if suspect == FLUSH:
        return _altered(side, input_subnormals="keep", accumulator_subnormals="keep")
    if suspect == ACCUMULATOR and unlike(_precision) and _precision(side) < F32.fraction_bits:
        nans = dict.fromkeys(("nan", "operand_nan", "product_nan"), 0x7FC00000)
        bits = max(_parameter(side, "alignment_bits", 0), 25)
        wide = {
            "result_bits": None,
            "narrowing": None,
            "min_exponent": None,
            "partial_sum": None,
            "alignment_bits": bits,
        }
        return _altered(side, widen=True, **wide, **nans)
    if suspect == ROUNDING and unlike(_roundings):
        return _altered(side, rounding="nearest_even", narrowing=_parameter(side, "narrowing") and "nearest_even")
    if suspect == GROUP and unlike(_stepping):
        return _altered(
            side, group=min(map(_group, sides)), interleave=None, stride=1, c_joins="first", partial_sum=None
        )
    if suspect == ALIGNMENT:
        return _altered(side, c_reach=None)
    if suspect == ADDER and isinstance(side.atom.arithmetic.model, Pairwise | OnesComplement):
        shared = {name: getattr(side.atom.arithmetic.model, name) for name in ("nan", "input_subnormals")}
        return _altered(side, Exact(group=_group(side), rounding="nearest_even", **shared))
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


def describe(name: str, dot: Problem, sides: Sides) -> Cause:
    """A cause in plain words, from what each side does to this dot product."""
    phrases = [_PHRASES[name](dot, side) for side in sides]
    if phrases[0] == phrases[1]:
        return Cause(name, f"Each {phrases[0]}, but not on the same values.")
    return Cause(name, "; ".join(f"{side} {phrase}" for side, phrase in zip(sides, phrases, strict=True)) + ".")


def _conversion(dot: Problem, side: Side) -> str:
    for name in [name for name in "abc" if name in dot.held]:
        fmt = side.atom.operands[name].format
        given, seen = dot.given(name).ravel(), values_of(fmt, dot.codes(side, name)).ravel()
        if (moved := distance(given, seen)).any():
            at = moved.argmax()
            before, after = (number(x[at], 17 if fmt.bits >= 32 and fmt.name != "tf32" else 9) for x in (given, seen))
            return f"{how_converted(side, name, given[at])}, so {before} becomes {after}"
    return f"takes the inputs as they are, in {side.atom.types[1]}"


def how_converted(side: Side, name: str, value: float) -> str:
    fmt = side.atom.operands[name].format
    if abs(value) > fmt.max:
        return f"takes {fmt.name}, which ends at {fmt.max:g}"
    if side.rounding is None and getattr(fmt, "padding_bits", 0):
        return f"truncates {name} to {fmt.name}"
    rounding: Any = name in "ab" and side.rounding
    return f"rounds {name} {ROUNDS.get(rounding or 'nearest_even', f'by {rounding}')} in {fmt.name}"


def _flush(dot: Problem, side: Side) -> str:
    job = dot.job(side)
    for role in "ab":
        fmt = side.atom.operands[role].format
        values = values_of(fmt, getattr(job, role)).ravel()
        flushed = values[(values != 0) & (loaded(job, role).value.ravel() == 0)]
        if len(flushed) and isinstance(fmt, FloatFormat):
            return f"takes {fmt.name} inputs below 2^{fmt.min_exponent}, such as {role} = {number(flushed[0])}, as zero"
    if str(outcomes(dot, [side])) == str(outcomes(dot, [side], [FLUSH])):
        return "keeps the subnormal"
    return f"takes products and sums below 2^{side.atom.arithmetic.result.min_exponent} as zero"


def _accumulator(dot: Problem, side: Side) -> str:
    if _parameter(side, "result_bits"):
        return f"keeps only {_precision(side)} fraction bits while it adds {side.atom.types[1]} products"
    return f"accumulates in {_accumulator_format(side).name}, with {_precision(side)} fraction bits"


def _rounding(dot: Problem, side: Side) -> str:
    rounding = _parameter(side, "narrowing") or _roundings(side)[0]
    return "truncates each sum (toward zero)" if rounding == "toward_zero" else f"rounds each sum {ROUNDS[rounding]}"


def _grouping(dot: Problem, side: Side) -> str:
    group, interleave, stride, c_last = _stepping(side)
    return (
        f"rounds after every {f'{group} products' if group > 1 else 'product'}"
        + f", taken in alternate runs of {interleave}" * bool(interleave)
        + f", taken {stride} apart" * (stride > 1)
        + ", and adds C last" * c_last
    )


def _alignment(dot: Problem, side: Side) -> str:
    rows = [row for row in trace(dot, side, range(dot.k)) if row.loses and row.stage in ("align", "coarsen")]
    if not rows:
        return "drops no bits before it adds"
    worst = max(rows, key=lambda row: abs(row.value - row.kept))
    what = {"C": "C", "carried": "the running sum"}.get(worst.label, "a product" if "=" in worst.label else "a sum")
    verb = "truncates {}" if worst.rounding == "toward_zero" else f"rounds {{}} {ROUNDS[worst.rounding or 'down']}"
    return f"{verb.format(what)} to a multiple of 2^{worst.cut} before it adds"


def _adder(dot: Problem, side: Side) -> str:
    model = side.atom.arithmetic.model
    if isinstance(model, Pairwise):
        return "rounds every product and every pair's sum to f32"
    if isinstance(model, OnesComplement):
        return "negates by inverting bits, so a product whose sign differs from the sum's is one unit off"
    return f"adds {_group(side)} products in one step" if _group(side) > 1 else "adds one product at a time"


def _overflow(dot: Problem, side: Side) -> str:
    (result,), fmt = outcomes(dot, [side]), _accumulator_format(side)
    if not isinstance(fmt, FloatFormat):
        return side.atom.arithmetic.model.describe().replace("The sum is exact, and", "gives a sum that").rstrip(".")
    if np.isfinite(result):
        return f"stays within the range of {fmt.name}"
    job = dot.job(side)
    with np.errstate(all="ignore"):
        products = np.multiply(*(loaded(job, role).value.ravel() for role in "ab"), dtype=np.float64)
    if not np.isfinite([*products, dot.given("c").item()]).all() and fmt != F64:
        rest = dot.given("c").item() + products[~np.isfinite(products)].sum()
        if distance(np.float64(rest), np.float64(result)) == 0:
            return f"passes on the {result} of its inputs"
    by_product = (abs(products) > fmt.max).any() and not any(
        row.stage == "round" and row.loses for row in trace(dot, side, range(dot.k))
    )
    return f"overflows {fmt.name} (largest {fmt.max:.6g}) in a {'product' if by_product else 'sum'} and gives {result}"


def _schedule(dot: Problem, side: Side) -> str:
    if side.parts(1) is None:
        return "passes one accumulator through all of K"
    cuts = [f"every {side.promote_every} k"] * bool(side.promote_every)
    cuts += [f"for each of {side.split_k} parts of K" if side.split_k != 1 else "for the products"] * bool(side.split_k)
    return f"starts a fresh accumulator {listed(cuts)}, and adds those{' to C' * ('c' in dot.held)} in f32"


def _bits(dot: Problem, side: Side) -> str:
    code = evaluate(side.atom.arithmetic, *dot.job(side)[1:])
    return f"gives {values_of(side.result, code).item()} as {code.item():#x}"


_PHRASES: dict[str, Callable[[Problem, Side], str]] = {
    CONVERSION: _conversion,
    FLUSH: _flush,
    ACCUMULATOR: _accumulator,
    ROUNDING: _rounding,
    GROUP: _grouping,
    ALIGNMENT: _alignment,
    ADDER: _adder,
    OVERFLOW: _overflow,
    SCHEDULE: _schedule,
    NAN: _bits,
    ZERO: _bits,
}
