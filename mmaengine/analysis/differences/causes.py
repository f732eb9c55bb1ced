"""Each cause in plain words, from what each side does to a dot product."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...numerics import F64, ROUNDS, FloatFormat
from ...runtime import Array, evaluate
from ...support import number
from ..problem import Problem, Side, as_seen, distance, values_of
from . import suspects
from .suspects import Sides, outcomes, precision_of
from .trace import trace


class Cause(NamedTuple):
    name: str
    text: str


def describe(name: str, dot: Problem, sides: Sides) -> Cause:
    """A cause in plain words, from what each side does to this dot product."""
    if name not in (suspects.SCHEDULE, suspects.RESULT_TYPE):  # the others concern the instruction alone
        dot, sides = dot.dense, [side.dense for side in sides]
    phrase = partial(_conversion, *_most_unlike(dot, sides)) if name == suspects.CONVERSION else _PHRASES[name]
    phrases = [phrase(dot, side) for side in sides]
    if len(sides) > 1 and phrases[0] == phrases[1]:
        return Cause(name, f"Each {phrases[0]}, but not on the same values.")
    return Cause(name, "; ".join(f"{side} {phrase}" for side, phrase in zip(sides, phrases, strict=True)) + ".")


def _seen(dot: Problem, side: Side, name: str) -> Array:
    return values_of(side.atom.operands[name].format, dot.codes(side, name)).ravel()


def _most_unlike(dot: Problem, sides: Sides) -> tuple[str, int]:
    """The operand, and the element of it, whose conversions move the sides furthest apart."""
    weights = {"a": dot.given("b").ravel(), "b": dot.given("a").ravel(), "c": 1.0}
    effects = {}
    for name in [name for name in weights if name in dot.held]:
        apart = distance(*[*(_seen(dot, side, name) for side in sides), dot.given(name).ravel()][:2])
        with np.errstate(all="ignore"):
            effects[name] = np.where(apart > 0, np.nan_to_num(apart * abs(weights[name]), nan=np.inf), -1)
    name = max(effects, key=lambda each: effects[each].max())
    return name, int(effects[name].argmax())


def _conversion(name: str, at: int, dot: Problem, side: Side) -> str:
    fmt, given, seen = side.atom.operands[name].format, dot.given(name).ravel()[at], _seen(dot, side, name)[at]
    before, after = (number(x, 17 if fmt.bits >= 32 and fmt.name != "tf32" else 9) for x in (given, seen))
    if not distance(given, seen):
        return f"takes {name} = {before} as it is, in {fmt.name}"
    return f"{how_converted(side, name, given)}, so {before} becomes {after}"


def _result_type(dot: Problem, side: Side) -> str:
    total, result = (number(dot.values(x).item()) for x in (side.unrounded, side))
    return f"stores its total, {total}, in {side.result.name} as {result}"


def how_converted(side: Side, name: str, value: float) -> str:
    fmt = side.atom.operands[name].format
    if abs(value) > fmt.max:
        return f"takes {fmt.name}, which ends at {fmt.max:g}"
    if side.schedule.rounding is None and isinstance(fmt, FloatFormat) and fmt.padding_bits:
        return f"truncates {name} to {fmt.name}"
    rounding: Any = side.schedule.rounding_of(name)
    return f"rounds {name} {ROUNDS.get(rounding or 'nearest_even', f'by {rounding}')} in {fmt.name}"


def _flush(dot: Problem, side: Side) -> str:
    job = dot.job(side)
    for role in "ab":
        fmt = side.atom.operands[role].format
        values = values_of(fmt, getattr(job, role)).ravel()
        flushed = values[(values != 0) & (as_seen(job, role).value.ravel() == 0)]
        if len(flushed) and isinstance(fmt, FloatFormat):
            return f"takes {fmt.name} inputs below 2^{fmt.min_exponent}, such as {role} = {number(flushed[0])}, as zero"
    if str(outcomes(dot, [side])) == str(outcomes(dot, [side], [suspects.FLUSH])):
        return "keeps the subnormal"
    return f"takes products and sums below 2^{side.atom.arithmetic.result.min_exponent} as zero"


def _accumulator(dot: Problem, side: Side) -> str:
    if side.traits.short_sum:
        return f"keeps only {precision_of(side)} fraction bits while it adds {side.atom.types[1]} products"
    return f"accumulates in {side.traits.accumulator.name}, with {precision_of(side)} fraction bits"


def _rounding(dot: Problem, side: Side) -> str:
    rounding = side.traits.narrowing or side.traits.rounding
    return "truncates each sum (toward zero)" if rounding == "toward_zero" else f"rounds each sum {ROUNDS[rounding]}"


def _grouping(dot: Problem, side: Side) -> str:
    traits = side.traits
    phrases = [f"rounds after every {traits.group} products" if traits.group > 1 else "rounds after every product"]
    if traits.interleave:
        phrases.append(f"taken in alternate runs of {traits.interleave}")
    if traits.stride > 1:
        phrases.append(f"taken {traits.stride} apart")
    if traits.k_order:
        phrases.append(f"taken in the order k = {', '.join(map(str, traits.k_order))}")
    if traits.chains > 1:
        phrases.append(f"in {traits.chains} separate sums that take turns")
    return ", ".join([*phrases, "and adds C last"] if traits.c_last else phrases)


def _alignment(dot: Problem, side: Side) -> str:
    rows = [row for row in trace(dot, side, range(dot.k)) if row.loses and row.stage in ("align", "coarsen")]
    if not rows:
        return "drops no bits before it adds"
    worst = max(rows, key=lambda row: abs(float(row.value - row.kept)))
    what = {"C": "C", "carried": "the running sum"}.get(worst.label, "a product" if "=" in worst.label else "a sum")
    verb = "truncates {}" if worst.rounding == "toward_zero" else f"rounds {{}} {ROUNDS[worst.rounding or 'down']}"
    return f"{verb.format(what)} to a multiple of 2^{worst.cut} before it adds"


def _adder(dot: Problem, side: Side) -> str:
    group = side.traits.group
    return side.traits.adder or (f"adds {group} products in one step" if group > 1 else "adds one product at a time")


def _overflow(dot: Problem, side: Side) -> str:
    (result,), fmt = outcomes(dot, [side]), side.traits.accumulator
    if not isinstance(fmt, FloatFormat):
        return side.atom.arithmetic.model.describe().replace("The sum is exact, and", "gives a sum that").rstrip(".")
    if np.isfinite(result):
        return f"stays within the range of {fmt.name}"
    job = dot.job(side)
    with np.errstate(all="ignore"):
        products = np.multiply(*(as_seen(job, role).value.ravel() for role in "ab"), dtype=np.float64)
    if not np.isfinite([*products, dot.given("c").item()]).all() and fmt != F64:
        rest = dot.given("c").item() + products[~np.isfinite(products)].sum()
        if distance(np.float64(rest), np.float64(result)) == 0:
            return f"passes on the {result} of its inputs"
    by_product = (abs(products) > fmt.max).any() and not any(
        row.stage == "round" and row.loses for row in trace(dot, side, range(dot.k))
    )
    return f"overflows {fmt.name} (largest {fmt.max:.6g}) in a {'product' if by_product else 'sum'} and gives {result}"


def _schedule(dot: Problem, side: Side) -> str:
    scales = f"; applies float32 scales to each {side.kernel_scale_block} k" if side.kernel_scale_block else ""
    return side.schedule.describe(side.atom, dot.k) + scales


def _bits(dot: Problem, side: Side) -> str:
    code = evaluate(dot.job(side))
    return f"gives {values_of(side.result, code).item()} as {code.item():#x}"


_PHRASES: dict[str, Callable[[Problem, Side], str]] = {
    suspects.RESULT_TYPE: _result_type,
    suspects.FLUSH: _flush,
    suspects.ACCUMULATOR: _accumulator,
    suspects.ROUNDING: _rounding,
    suspects.GROUP: _grouping,
    suspects.ALIGNMENT: _alignment,
    suspects.ADDER: _adder,
    suspects.OVERFLOW: _overflow,
    suspects.SCHEDULE: _schedule,
    suspects.NAN: _bits,
    suspects.ZERO: _bits,
}
