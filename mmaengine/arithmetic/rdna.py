"""The dot-product steps behind RDNA's WMMA instructions."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..errors import SpecError
from ..numerics import F32, NO_EXPONENT, ROUNDS, FloatFormat, Rounding, Values, bits_of, flush, leading_exponent
from .base import F32_NAN, Arithmetic, Bits, FloatKind, Group, Kind, NanCode, add_in_clusters, products
from .ieee import with_exact_adder
from .lanes import DRIFT, NARROW_ALIGNMENT_BITS, Lanes, Term
from .loss import Loss, chain, flush_loss, rounding_loss
from .traits import Habit


class Dot(FloatKind, frozen=True, kw_only=True):
    """What RDNA3 and RDNA4 share. `nan` is the result of infinities that cancel."""

    aligns = True

    alignment_bits: Bits  # kept below the products' largest exponent
    leading_bits: Bits  # kept below a leading bit, if that is coarser
    operand_nan: NanCode  # the result when A or B holds a NaN
    product_nan: NanCode  # the result of 0 x infinity, or of opposite infinite products
    narrowing: Rounding | None = None  # each step gives f32, which is then narrowed to D this way

    def check_formats(self, arithmetic: Arithmetic) -> None:
        super().check_formats(arithmetic)
        self.check_nan(arithmetic, self.operand_nan)
        self.check_nan(arithmetic, self.product_nan)

    def has_narrow_lanes(self, arithmetic: Arithmetic) -> bool:
        bits = (self.alignment_bits, self.leading_bits)
        fits = self._limit(arithmetic) < 1 << 31 and all(each in NARROW_ALIGNMENT_BITS for each in bits)
        fits &= (
            self._step_format(arithmetic) == F32 or arithmetic.result.fraction_bits <= 14
        )  # so that underflow gives +0
        fits &= abs(self.leading_bits - self.alignment_bits) < 9 - DRIFT  # so that only zeros reach the lowest exponent
        return fits and super().has_narrow_lanes(arithmetic)

    def term(self, arithmetic: Arithmetic, fmt: FloatFormat, value: Values) -> Term:
        """A NaN gets an exponent that stands out even beside a zero's, so a step finds it at no extra cost."""
        value, exponent = super().term(arithmetic, fmt, value)
        return Term(value, np.where(value != value, -2 * NO_EXPONENT, exponent))

    def own_traits(self, arithmetic: Arithmetic) -> dict[str, Any]:
        return {"narrowing": self.narrowing, "widths": (self.alignment_bits, self.leading_bits)}

    def neutral_parameters(self, group: int) -> dict[Habit, dict[str, Any]]:
        nans = dict.fromkeys(("nan", "operand_nan", "product_nan"), F32_NAN)
        return super().neutral_parameters(group) | {
            "short accumulator": {**nans, "narrowing": None, "alignment_bits": max(self.alignment_bits, 25)},
            "rounding": {"narrowing": self.narrowing and "nearest_even"},
        }

    def _loss(self, arithmetic: Arithmetic, terms: int, of_products: float, flush: Loss) -> Loss:
        fmt, cut = self._step_format(arithmetic), terms * 2.0**-self.leading_bits
        loss = chain(flush, Loss(cut, of_products, cut * fmt.smallest_normal), flush, rounding_loss(fmt))
        return loss.then(rounding_loss(arithmetic.result, self.narrowing)) if self.narrowing else loss

    def _limit(self, arithmetic: Arithmetic) -> int:
        return arithmetic.period * ((4 << self.alignment_bits) + 1) + (2 << self.leading_bits) + 1

    def _step_format(self, arithmetic: Arithmetic) -> FloatFormat:
        return F32 if self.narrowing else arithmetic.result

    def _finish(
        self, arithmetic: Arithmetic, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values, total: Values
    ) -> Values:
        d = arithmetic.result
        if not lanes.narrow:
            total = total + 0.0  # what underflows gives +0
        if self.narrowing:
            narrowed = lanes.round(total, d, self.narrowing, d.fraction_bits)
            loses_sign = lanes.narrow and self.narrowing == "nearest_even"  # of what underflows
            total = np.copysign(narrowed, total) if loses_sign else narrowed
        if lanes.narrow:
            return total
        total = lanes.set_nan(total, total != total, d, self.nan)
        total = np.where(c != c, bits_of(c) | (1 << 22), bits_of(total)).view(np.float32)
        plain = reduce(operator.add, (term.value for term in products(a, b))).astype(np.float32)
        total = lanes.set_nan(total, plain != plain, d, self.product_nan)
        return lanes.set_nan(total, lanes.top_exponent(products(a, b)) >= -NO_EXPONENT // 2, d, self.operand_nan)

    def _describe_ending(self, accumulator_flushes: bool) -> str:
        narrowing = f" Each step's f32 is narrowed {ROUNDS[self.narrowing]}." if self.narrowing else ""
        return (
            f"The sum is rounded to nearest even.{narrowing} "
            f"{self.describe_specials('flush' if accumulator_flushes else 'keep')} But a NaN in A or B gives "
            f"{self.operand_nan:#x}, an invalid product {self.product_nan:#x}, and a NaN in C is passed on, made quiet."
        )


def _sign_mask(values: Values) -> Values:
    """-1 where the sign bit is set, and else 0."""
    return bits_of(values.astype(np.float32)) >> 31


class OnesComplement(Dot, frozen=True, kw_only=True, tag="ones_complement"):
    """RDNA3: a term whose sign differs from C's is negated by inverting its bits, which is one unit too much."""

    def fold(self, arithmetic: Arithmetic, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values) -> Values:
        fmt = self._step_format(arithmetic)
        terms = products(a, b)
        addend = c if lanes.narrow else flush(c, F32.smallest_normal)
        leading = lanes.exponent(addend, F32.min_exponent)
        grid = np.maximum(lanes.top_exponent(terms) - self.alignment_bits, leading - self.leading_bits)
        any_term = grid > lanes.lowest_exponent - self.alignment_bits
        if self.leading_bits <= self.alignment_bits:  # else a product's leading bit never sets the unit
            for term in terms:
                grid = np.maximum(grid, np.minimum(leading_exponent(term.value), 300) - self.leading_bits)
        if fmt.min_exponent > F32.min_exponent:
            grid = np.maximum(grid, fmt.min_exponent - self.leading_bits)
        total = reduce(operator.add, lanes.align([*(term.value for term in terms), addend], grid, "toward_zero"))
        # Beside a positive C each negative product counts one less; beside a negative C each positive one, one more.
        excess = reduce(operator.add, (_sign_mask(term.value) for term in terms), _sign_mask(addend) & len(terms))
        total = np.where(any_term, total + excess.astype(total.dtype), 0)
        result = lanes.round_count(total, grid, self._limit(arithmetic), fmt, "nearest_even", fmt.fraction_bits)
        if fmt == F32 and not lanes.narrow:
            # It rounds to 24 bits as if exponents had no floor, and only then flushes.
            result = np.where(leading_exponent(total.astype(np.float32)) + grid < F32.min_exponent, 0, result)
        return self._finish(arithmetic, lanes, a, b, c, result)

    def loss(self, arithmetic: Arithmetic) -> Loss:
        terms, bits = arithmetic.period + 1, min(self.alignment_bits, self.leading_bits)
        return self._loss(arithmetic, terms, terms * 2.0**-bits, flush_loss(F32, "flush"))

    def own_traits(self, arithmetic: Arithmetic) -> dict[str, Any]:
        adder = "negates by inverting bits, so a product whose sign differs from the sum's is one unit off"
        return super().own_traits(arithmetic) | {"exact_with_signs": False, "adder": adder}

    def without(self, habit: Habit, group: int) -> Kind:
        return with_exact_adder(self) if habit == "adder" else super().without(habit, group)

    def describe(self) -> str:
        return (
            f"Each step cuts up to {self.group} exact products and the accumulator toward zero, to "
            f"{self.alignment_bits} bits below the products' largest exponent or {self.leading_bits} below the largest "
            "leading bit (in an f16 result, at least 2^-14). A product whose sign differs from the accumulator's "
            "counts one unit too much, even if it is zero, so small integers are not exact. "
            f"{self._describe_ending(accumulator_flushes=True)}"
        )


class Clustered(Dot, frozen=True, kw_only=True, tag="clustered"):
    """RDNA4: neighbouring products are aligned and added first, and everything is rounded down."""

    cluster: Group

    def check_formats(self, arithmetic: Arithmetic) -> None:
        super().check_formats(arithmetic)
        if self.period(arithmetic.k) % self.cluster:
            raise SpecError(f"cluster {self.cluster} does not divide the group")

    def fold(self, arithmetic: Arithmetic, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values) -> Values:
        fmt = self._step_format(arithmetic)
        terms = products(a, b)
        clusters = [terms[at : at + self.cluster] for at in range(0, len(terms), self.cluster)]
        leading = leading_exponent(c)
        if not lanes.narrow or fmt.min_exponent >= lanes.lowest_exponent:  # else the products' unit is above the floor
            leading = np.maximum(leading, fmt.min_exponent)
        c_unit = leading - self.leading_bits
        count, grid = add_in_clusters(lanes, clusters, self.alignment_bits, "down", c_unit)
        vanishes = leading_exponent(c) < grid
        if not lanes.narrow:
            vanishes = vanishes & (abs(c) < np.inf)
        if fmt.min_exponent >= lanes.lowest_exponent - self.alignment_bits:
            vanishes = vanishes & (grid > fmt.min_exponent)
        (c_count,) = lanes.align([np.where(vanishes, 0, c)], grid, "down")
        result = lanes.round_count(
            count + c_count, grid, self._limit(arithmetic), fmt, "nearest_even", fmt.fraction_bits
        )
        return self._finish(arithmetic, lanes, a, b, c, result)

    def loss(self, arithmetic: Arithmetic) -> Loss:
        terms = arithmetic.period // self.cluster + 1
        return self._loss(arithmetic, terms, (arithmetic.period + terms) * 2.0**-self.alignment_bits, Loss())

    def describe(self) -> str:
        return (
            f"Each step takes up to {self.group} exact products. Each {self.cluster} neighbours are rounded down to "
            f"{self.alignment_bits} bits below their largest exponent and added. Those sums and the accumulator are "
            f"rounded down to the coarsest such unit, or to {self.leading_bits} bits below the accumulator's leading "
            f"bit; an accumulator under one unit counts as zero. {self._describe_ending(accumulator_flushes=False)}"
        )
