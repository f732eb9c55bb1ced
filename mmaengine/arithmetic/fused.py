"""The fused step of NVIDIA's tensor cores: align a group of products and C to one exponent, add, and round once."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from ..errors import SpecError
from ..numerics.codec import NO_EXPONENT, exponent_of
from ..numerics.formats import BUILTIN_FORMATS, F32, F64, FloatFormat, Rounding
from ..numerics.primitives import Values, multiply_add
from ..numerics.rounding import ROUNDS
from ..support import sentences
from .base import F32_NAN, KEEPING, Arithmetic, Bits, FloatKind, Group, Subnormals, products, treat_accumulator
from .lanes import CHAIN, NARROW_ALIGNMENT_BITS, Lanes, Term
from .loss import Loss, chain, flush_loss, rounding_loss, share_lost, stepped_loss
from .traits import Habit


class Fused(FloatKind, frozen=True, kw_only=True, tag="fused"):
    aligns = True
    tells_c_apart = True

    alignment_bits: Bits
    alignment_rounding: Rounding
    rounding: Rounding
    accumulator_subnormals: Subnormals
    min_exponent: Annotated[int, msgspec.Meta(ge=-300, le=0)] | None = None  # terms are aligned to at least this
    result_bits: Annotated[int, msgspec.Meta(ge=1, le=23)] | None = None  # fraction bits, if fewer than D has
    interleave: Group | None = None  # runs of this many k go in turn to the steps, of which there are at least two
    c_joins: Literal["first", "last"] = "first"  # last: the steps start from zero, then an IEEE addition adds C
    widen_to: Literal["f16", "bf16"] | None = None  # operands' subnormals count as they would in this format
    narrowing: Rounding | None = None  # steps give f32, and the instruction's result is narrowed to D this way
    converts: bool = False  # ordinary conversions widen C and narrow D, so D's underflow keeps its sign
    exact_block: Group | None = None  # this many products make one exact term, with its scales' exponent

    def check_formats(self, arithmetic: Arithmetic) -> None:
        if F64 in (arithmetic.a, arithmetic.b, arithmetic.c, arithmetic.d):
            raise SpecError("f64 needs kind fma")
        group = min(self.group, max(arithmetic.k // 2, 1) if self.interleave else arithmetic.k)
        if arithmetic.k % group or group % (self.interleave or 1) or group % (self.exact_block or 1):
            raise SpecError(
                f"group must divide K = {arithmetic.k}, and interleave and exact_block must divide the group"
            )
        if self.result_bits and self.result_bits > self._step_format(arithmetic).fraction_bits:
            raise SpecError(f"result_bits is {self.result_bits}, more than {arithmetic.d.name} has")
        if self.converts and arithmetic.c == arithmetic.d and not self.narrowing:
            raise SpecError("converts needs narrowing, or a C of another type than D")
        scale_bits = 2 * (arithmetic.scale.fraction_bits + 1) if arithmetic.scale else 0
        operands = [fmt for fmt in (arithmetic.a, arithmetic.b) if isinstance(fmt, FloatFormat)]
        if self.exact_block:
            if self.interleave or (arithmetic.scale_block or 1) % self.exact_block:
                raise SpecError("exact_block needs a scale block that it divides, and no interleave")
            spans = sum(math.log2(fmt.max / fmt.smallest_subnormal) for fmt in operands)
            needed = spans + math.log2(self.exact_block)
            if math.log2(operands[0].max * operands[1].max * group) + self.alignment_bits > 50:
                raise SpecError("with exact_block, these operands and alignment_bits give sums of over 50 bits")
        else:
            needed = sum(fmt.fraction_bits + 1 for fmt in operands)
        if needed + scale_bits > 53:
            raise SpecError("these formats' exact terms need more than 53 bits")

    def period(self, k: int) -> int:
        spans_steps = self.interleave or self.narrowing or self.c_joins == "last"
        return k if spans_steps else super().period(k)

    def has_narrow_lanes(self, arithmetic: Arithmetic) -> bool:
        fits = self.alignment_bits in NARROW_ALIGNMENT_BITS and self._term_limit(arithmetic) < 1 << 31
        return fits and not self.exact_block and super().has_narrow_lanes(arithmetic)

    def only_truncates(self) -> bool:
        return self.rounding == "toward_zero" and self.c_joins == "first" and not self.narrowing

    def chain_dtype(self, arithmetic: Arithmetic) -> type[Any] | None:
        is_one_step = arithmetic.period in (8, 16, 32) and len(self.steps(arithmetic.period)) == 1
        truncates = self.only_truncates() and self.alignment_rounding == "toward_zero"
        if not (is_one_step and truncates and arithmetic.c == arithmetic.d == F32):
            return None
        limit = min(arithmetic.period, CHAIN) * self._term_limit(arithmetic)
        if limit > 1 << 31 or (arithmetic.scale_block or CHAIN) % CHAIN:
            return None
        return np.float32 if limit <= 1 << 21 and arithmetic.product_bits <= 22 else np.float64

    def has_plain_terms(self) -> bool:
        return not self.widen_to

    def term(self, arithmetic: Arithmetic, fmt: FloatFormat, value: Values) -> Term:
        value, exponent = super().term(arithmetic, fmt, value)
        if self.exact_block:
            return Term(value, np.where(value == 0, NO_EXPONENT, exponent & 0))
        if self.widen_to:
            wider = BUILTIN_FORMATS[self.widen_to]
            assert isinstance(wider, FloatFormat)
            return Term(value, exponent_of(value, wider.min_exponent))
        return Term(value, exponent)

    def steps(self, k: int) -> list[list[int]]:
        """The k that each step takes, out of `k` products."""
        count = max(k // self.group, min(k, 2) if self.interleave else 1)
        run = self.interleave or k // count
        return [[at for at in range(k) if at // run % count == step] for step in range(count)]

    def fold(self, arithmetic: Arithmetic, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values) -> Values:
        fmt, d = self._step_format(arithmetic), arithmetic.result
        c = self._treat_subnormals(lanes, c, d)
        total: Values = c if self.c_joins == "first" else None
        # A subnormal C counts as it does in its own format.
        lowest = (arithmetic.c if arithmetic.c != d and isinstance(arithmetic.c, FloatFormat) else fmt).min_exponent
        lowest = fmt.min_exponent if self.converts else lowest
        for step in self.steps(len(a)):
            terms = self._terms([a[at] for at in step], [b[at] for at in step])
            total, lowest = self._step(arithmetic, lanes, terms, total, lowest), fmt.min_exponent
        if self.c_joins == "last":
            # A float32 or float64 sum is wide enough that rounding it again does no harm.
            total = total + c if fmt == F32 else total.astype(np.float64) + c.astype(np.float64)
            total = self._treat_subnormals(lanes, lanes.round(total, fmt, "nearest_even", fmt.fraction_bits), fmt)
        unconverted: Values = total + 0.0 if self.converts else None
        if self.narrowing:
            total = self._treat_subnormals(lanes, lanes.round(total, d, self.narrowing, d.fraction_bits), d)
        if self.converts:
            total = np.copysign(total, unconverted)
        elif not lanes.narrow or d.min_exponent > lanes.lowest_exponent:
            total = total + 0.0  # what underflows gives +0
        return lanes.set_nan(total, total != total, d, self.nan)

    def _step_format(self, arithmetic: Arithmetic) -> FloatFormat:
        return F32 if self.narrowing else arithmetic.result

    def _treat_subnormals(self, lanes: Lanes, values: Values, fmt: FloatFormat) -> Values:
        return treat_accumulator(lanes, values, fmt, self.accumulator_subnormals)

    def _terms(self, a: Sequence[Term], b: Sequence[Term]) -> list[Term]:
        terms = products(a, b)
        if not self.exact_block:
            return terms
        blocks = []
        for start in range(0, len(terms), self.exact_block):
            value = terms[start].value
            for at in range(start + 1, start + self.exact_block):
                value = multiply_add(a[at].value, b[at].value, value)
            exponents = (term.exponent for term in terms[start : start + self.exact_block])
            blocks.append(Term(value, reduce(np.maximum, exponents)))
        return blocks

    def _term_limit(self, arithmetic: Arithmetic) -> int:
        """An aligned product is less than this. Each factor with a fraction, a scale too, may nearly double it."""
        doublings = 4 if arithmetic.scale and arithmetic.scale.fraction_bits else 2
        return (1 << self.alignment_bits + doublings) + (self.alignment_rounding != "toward_zero")

    def _step(self, arithmetic: Arithmetic, lanes: Lanes, terms: list[Term], c: Values, c_lowest: int) -> Values:
        fmt = self._step_format(arithmetic)
        values = [term.value for term in terms]
        limits = [self._term_limit(arithmetic)] * len(terms)
        if c is not None:
            values.append(c)
            limits.append((2 << self.alignment_bits) + 1)
        unit = lanes.step_unit(terms, self.min_exponent, c, c_lowest, self.alignment_bits)
        count = lanes.add_aligned(values, unit, self.alignment_rounding, limits)
        total = lanes.round_count(count, unit, sum(limits), fmt, self.rounding, self.result_bits or fmt.fraction_bits)
        return self._treat_subnormals(lanes, total, fmt)

    def loss(self, arithmetic: Arithmetic) -> Loss:
        fmt, d, steps = self._step_format(arithmetic), arithmetic.result, self.steps(arithmetic.period)
        terms = len(steps[0]) // (self.exact_block or 1) + 1
        cut = terms * 2.0**-self.alignment_bits * share_lost(self.alignment_rounding)
        floors = [each.min_exponent for each in (fmt, arithmetic.c) if isinstance(each, FloatFormat)]
        floor = 2.0 ** max(*floors, -300 if self.min_exponent is None else self.min_exponent)
        rounding, fate = rounding_loss(fmt, self.rounding, self.result_bits), self.accumulator_subnormals
        step = chain(Loss(cut, cut, cut * floor), rounding, flush_loss(fmt, fate))
        c_last = rounding_loss(fmt) if self.c_joins == "last" else None
        return stepped_loss(
            step, len(steps), flush_loss(d, fate), c_last, self.narrowing and rounding_loss(d, self.narrowing)
        )

    def ignores_zeros(self, arithmetic: Arithmetic) -> bool:
        d, kept_bits = arithmetic.result, self.result_bits or arithmetic.result.fraction_bits
        finest = (-300 if self.min_exponent is None else self.min_exponent) - self.alignment_bits
        is_plain = arithmetic.c == d and not (self.converts or self.narrowing)
        return is_plain and self.alignment_bits >= kept_bits and finest <= d.min_exponent - kept_bits

    def own_traits(self, arithmetic: Arithmetic) -> dict[str, Any]:
        group, widths = len(self.steps(arithmetic.period)[0]), filter(None, (self.alignment_bits, self.result_bits))
        steps = {"group": group, "interleave": self.interleave, "c_last": self.c_joins == "last"}
        roundings = {"rounding": self.rounding, "narrowing": self.narrowing, "short_sum": self.result_bits}
        return {**steps, **roundings, "widths": tuple(widths), "floor": self.min_exponent}

    def neutral_parameters(self, group: int) -> dict[Habit, dict[str, Any]]:
        wide = {"alignment_bits": max(self.alignment_bits, 25), "nan": F32_NAN}
        return {
            "flushed subnormal": KEEPING,
            "short accumulator": {
                **wide,
                "result_bits": None,
                "narrowing": None,
                "min_exponent": None,
                "converts": False,
            },
            "rounding": {"rounding": "nearest_even", "narrowing": self.narrowing and "nearest_even"},
            "group size": {"group": group, "interleave": None, "c_joins": "first"},
        }

    def describe(self) -> str:
        first = self.c_joins == "first"
        return sentences(
            self.widen_to and f"Operands are widened to {self.widen_to}.",
            f"Each step takes up to {self.group} exact products and the accumulator.",
            self.interleave and f"Runs of {self.interleave} k go to the steps in turn.",
            self.exact_block and f"Each {self.exact_block} products are first added exactly, then scaled.",
            f"Each term is rounded {ROUNDS[self.alignment_rounding]} to {self.alignment_bits} bits below "
            "the largest exponent" + ("." if self.min_exponent is None else f", taken as {self.min_exponent} or more."),
            f"Their exact sum is rounded {ROUNDS[self.rounding]}"
            + (f" and keeps only {self.result_bits} fraction bits." if self.result_bits else "."),
            not first and "The steps start from zero, and C is added last, to nearest even.",
            self.narrowing and f"Steps give f32, which is narrowed {ROUNDS[self.narrowing]} at the end.",
            self.converts and "C is first widened to the steps' format.",
            "A step's zero result is +0." if self.converts else "A zero result is +0.",
            self.describe_specials(self.accumulator_subnormals),
        )
