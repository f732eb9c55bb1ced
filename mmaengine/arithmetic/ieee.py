"""Kinds that align nothing: an exact sum rounded once, and a tree of f32 additions."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np

from ..errors import SpecError
from ..numerics.formats import BUILTIN_FORMATS, F32, FloatFormat, Rounding
from ..numerics.primitives import Values, multiply_add, to_odd, two_sum
from ..numerics.rounding import ROUNDS
from ..support import sentences
from .base import (
    F32_NAN,
    KEEPING,
    Arithmetic,
    FloatKind,
    Group,
    Kind,
    Subnormals,
    Tininess,
    exact_sum,
    products,
    round_and_flush,
    treat_accumulator,
)
from .lanes import PRODUCT_WINDOW, Lanes, NarrowLanes, Term, fold_pairs
from .loss import Loss, chain, flush_loss, rounding_loss, stepped_loss
from .traits import Habit


class Exact(FloatKind, frozen=True, kw_only=True, tag="exact"):
    """CDNA1: a group of products and C are added exactly, then rounded. The options are candidates for Intel's."""

    aligns = True
    strays = True

    rounding: Rounding
    signed_zero: bool = True  # as in IEEE 754, terms that are all -0 give -0; else a sum of exactly zero is +0
    accumulator_subnormals: Subnormals = "keep"
    stride: Group = 1  # k goes 0, stride, 2 * stride, ..., then 1, stride + 1, ...
    partial_sum: Literal["f16", "f32"] | None = None  # the steps give this type without C, which is added last
    narrowing: Rounding | None = None  # the accumulator is f32, and the instruction's result is narrowed this way
    tininess: Tininess = "result"

    def value_dtype(self, arithmetic: Arithmetic, narrow: bool) -> type[Any]:
        return np.float64

    def check_formats(self, arithmetic: Arithmetic) -> None:
        super().check_formats(arithmetic)
        group = min(self.group, arithmetic.k)
        if group > 16 or arithmetic.k % group or arithmetic.k % self.stride:
            raise SpecError(
                f"kind exact takes groups of at most 16, and group and stride must divide K = {arithmetic.k}"
            )

    def period(self, k: int) -> int:
        return k if self.stride > 1 or self.partial_sum or self.narrowing else super().period(k)

    def has_narrow_lanes(self, arithmetic: Arithmetic) -> bool:
        return not self.partial_sum and super().has_narrow_lanes(arithmetic)

    def steps(self, k: int) -> list[list[int]]:
        """The k that each step takes, out of `k` products."""
        order = sorted(range(k), key=lambda at: at % self.stride)
        return [order[at : at + self.group] for at in range(0, k, self.group)]

    def formats(self, arithmetic: Arithmetic) -> tuple[FloatFormat, FloatFormat]:
        """What the steps give, and what C is added in."""
        accumulator = F32 if self.narrowing else arithmetic.result
        step = BUILTIN_FORMATS[self.partial_sum] if self.partial_sum else accumulator
        assert isinstance(step, FloatFormat)
        return step, accumulator

    def fold(self, arithmetic: Arithmetic, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values) -> Values:
        def rounded(value: Values, fmt: FloatFormat, rounding: Rounding) -> Values:
            exact = value.astype(np.float64)
            return round_and_flush(lanes, exact, fmt, rounding, self.accumulator_subnormals, self.tininess)

        (step_format, accumulator), d = self.formats(arithmetic), arithmetic.result
        c = treat_accumulator(lanes, c, d, self.accumulator_subnormals)
        total: Values = None if self.partial_sum else c
        for step in self.steps(len(a)):
            exact = self._sum(arithmetic, lanes, [a[at] for at in step], [b[at] for at in step], total)
            total = rounded(exact, step_format, self.rounding)
        if self.partial_sum:
            exact = exact_sum(total, c)
            total = rounded(exact if self.signed_zero else exact + 0.0, accumulator, "nearest_even")
        if self.narrowing:
            total = rounded(total, d, self.narrowing)
        return lanes.set_nan(total, total != total, d, self.nan)

    def _sum(self, arithmetic: Arithmetic, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values) -> Values:
        """The products and any accumulator, rounded to odd in float64."""
        terms = products(a, b)
        if isinstance(lanes, NarrowLanes):
            # Products that lie close enough together add up exactly. As unsigned, a zero's exponent is the largest.
            widths = (fmt.fraction_bits + 1 for fmt in (arithmetic.a, arithmetic.b) if isinstance(fmt, FloatFormat))
            reach = 53 - sum(widths) - (len(terms) - 1).bit_length()
            raised = [term.exponent - PRODUCT_WINDOW[0] for term in terms]
            signed = raised[0].dtype
            lowest = reduce(np.minimum, (exponent.view(f"u{signed.itemsize}") for exponent in raised)).view(signed)
            spread = np.where(lowest < 0, 0, reduce(np.maximum, raised) - lowest)
            lanes.margins.append((reach - spread).astype(np.int32))
            total = terms[0].value
            for x, y in zip(a[1:], b[1:], strict=True):
                total = multiply_add(x.value, y.value, total)
            total = lanes.add_for_rounding(total, c)
        else:
            values = [term.value for term in terms] + ([] if c is None else [c.astype(np.float64)])
            total = _sum_to_odd(values) if len(values) > 1 else values[0]
        return total if self.signed_zero else total + 0.0

    def loss(self, arithmetic: Arithmetic) -> Loss:
        (fmt, accumulator), d, fate = self.formats(arithmetic), arithmetic.result, self.accumulator_subnormals
        step = chain(Loss(), rounding_loss(fmt, self.rounding), flush_loss(fmt, fate))
        endings = self.partial_sum and rounding_loss(accumulator), self.narrowing and rounding_loss(d, self.narrowing)
        return stepped_loss(step, len(self.steps(arithmetic.period)), flush_loss(d, fate), *endings)

    def own_traits(self, arithmetic: Arithmetic) -> dict[str, Any]:
        narrowest = min(self.formats(arithmetic)[0], arithmetic.result, key=lambda fmt: fmt.max)
        roundings = {"rounding": self.rounding, "narrowing": self.narrowing}
        return {"accumulator": narrowest, "stride": self.stride, "c_last": bool(self.partial_sum), **roundings}

    def neutral_parameters(self, group: int) -> dict[Habit, dict[str, Any]]:
        return {
            "flushed subnormal": KEEPING,
            "short accumulator": {"narrowing": None, "partial_sum": None, "nan": F32_NAN},
            "rounding": {"rounding": "nearest_even", "narrowing": self.narrowing and "nearest_even"},
            "group size": {"group": group, "stride": 1, "partial_sum": None},
        }

    def describe(self) -> str:
        return sentences(
            f"Each step adds up to {self.group} products and the accumulator exactly, and rounds the sum "
            f"{ROUNDS[self.rounding]}.",
            self.stride > 1 and f"It takes k = 0, {self.stride}, ... first, then k = 1, {self.stride + 1}, and so on.",
            self.partial_sum and f"The steps give {self.partial_sum} without C, which is added last, to nearest even.",
            self.narrowing and f"The accumulator is f32, and is narrowed {ROUNDS[self.narrowing]} at the end.",
            not self.signed_zero and "A sum of exactly zero is +0.",
            self.describe_specials(self.accumulator_subnormals, self.tininess),
        )


def with_exact_adder(model: FloatKind) -> Kind:
    return Exact(group=model.group, rounding="nearest_even", nan=model.nan, input_subnormals=model.input_subnormals)


def _sum_to_odd(values: list[Values]) -> Values:
    """The exact sum of float64s, rounded to odd."""
    parts: list[Values] = []  # Shewchuk's expansion: rising in size, with no bits in common
    for carry in values:
        for at, part in enumerate(parts):
            carry, parts[at] = two_sum(carry, part)
        parts.append(carry)
    # From the top, the first addition that loses something settles both the sum and the side of the rest.
    total, lost = two_sum(parts[-1], parts[-2])
    for part in reversed(parts[:-2]):
        next_total, next_lost = two_sum(total, part)
        total, lost = np.where(lost == 0, next_total, total), np.where(lost == 0, next_lost, lost)
    plain = reduce(operator.add, values)  # has the infinities, NaNs and signs of zero right
    return np.where((total != total) | ((total == 0) & (plain == 0)), plain, to_odd(total, lost))


class Pairwise(FloatKind, frozen=True, kw_only=True, tag="pairwise"):
    """CDNA2 and Arm's bf16: products are rounded to f32 and added in pairs, then pairs of pairs, and last to C."""

    accumulator_subnormals: Subnormals  # C is treated as an operand; this is for products and sums
    rounding: Rounding = "nearest_even"
    tininess: Tininess = "result"

    def check_formats(self, arithmetic: Arithmetic) -> None:
        super().check_formats(arithmetic)
        if arithmetic.d != F32:
            raise SpecError(f"kind pairwise gives f32, not {arithmetic.d.name}")

    def value_dtype(self, arithmetic: Arithmetic, narrow: bool) -> type[Any]:
        return np.float32

    def fold(self, arithmetic: Arithmetic, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values) -> Values:
        def treated(values: Values, fate: Subnormals = self.accumulator_subnormals) -> Values:
            return treat_accumulator(lanes, values, F32, fate)

        def rounded(exact: Values) -> Values:
            return round_and_flush(lanes, exact, F32, self.rounding, self.accumulator_subnormals, self.tininess)

        def multiply(x: Term, y: Term) -> Values:
            if lanes.narrow or is_native:
                return treated(x.value * y.value)
            return rounded(x.value.astype(np.float64) * y.value)

        def add(x: Values, y: Values) -> Values:
            if is_native:
                return treated(x + y)
            if lanes.narrow and self.rounding == "odd":
                return treated(to_odd(*two_sum(x, y)))
            return rounded(exact_sum(x, y))

        is_native = self.rounding == "nearest_even" and (lanes.narrow or self.tininess == "result")
        terms = list(map(multiply, a, b))
        if lanes.narrow and is_native and len(terms) % 2 == 0:  # every product is exact, so a pair takes one step
            pairs = range(1, len(terms), 2)
            terms = [treated(multiply_add(a[at].value, b[at].value, terms[at - 1])) for at in pairs]
        result = add(treated(c, self.input_subnormals), fold_pairs(add, terms))
        return lanes.set_nan(result, result != result, F32, self.nan)

    def loss(self, arithmetic: Arithmetic) -> Loss:
        operation = rounding_loss(F32, self.rounding).then(flush_loss(F32, self.accumulator_subnormals))
        rate = chain(*[operation] * (1 + (arithmetic.period - 1).bit_length())).of_accumulator
        tree = Loss(0, rate, (2 * arithmetic.period - 1) * operation.absolute * (1 + rate))
        return chain(flush_loss(F32, self.input_subnormals), tree, operation)

    def own_traits(self, arithmetic: Arithmetic) -> dict[str, Any]:
        return {"adder": "rounds every product and every pair's sum to f32", "rounding": self.rounding}

    def without(self, habit: Habit, group: int) -> Kind:
        return with_exact_adder(self) if habit == "adder" else super().without(habit, group)

    def neutral_parameters(self, group: int) -> dict[Habit, dict[str, Any]]:
        own: dict[Habit, dict[str, Any]] = {"flushed subnormal": KEEPING, "rounding": {"rounding": "nearest_even"}}
        return super().neutral_parameters(group) | own

    def describe(self) -> str:
        return (
            f"Each step rounds up to {self.group} products to f32, adds them in pairs, and adds that to the "
            f"accumulator, always {ROUNDS[self.rounding]}. "
            f"{self.describe_specials(self.accumulator_subnormals, self.tininess)}"
        )
