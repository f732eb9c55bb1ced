"""The fused step of NVIDIA's tensor cores: align a group of products and C to one exponent, add, and round once."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Literal

import msgspec
import numpy as np

from ..codec import NO_EXPONENT, exponent_of
from ..errors import SpecError
from ..formats import BUILTIN_FORMATS, F32, F64, FloatFormat, Rounding
from ..primitives import Values, multiply_add
from .base import ROUNDING_WORDS, Arithmetic, Bits, FloatKind, Group, Subnormals, products, treat_accumulator
from .lanes import NARROW_ALIGNMENT_BITS, Lanes, Term


class Fused(FloatKind, frozen=True, kw_only=True, tag="fused"):
    aligns = True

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
    exact_block: Group | None = None  # this many products make one exact term, with its scales' exponent

    def check_formats(self, unit: Arithmetic) -> None:
        if F64 in (unit.a, unit.b, unit.c, unit.d):
            raise SpecError("f64 needs kind fma")
        group = min(self.group, max(unit.k // 2, 1) if self.interleave else unit.k)
        if unit.k % group or group % (self.interleave or 1) or group % (self.exact_block or 1):
            raise SpecError(f"group must divide K = {unit.k}, and interleave and exact_block must divide the group")
        if self.result_bits and self.result_bits > self._step_format(unit).fraction_bits:
            raise SpecError(f"result_bits is {self.result_bits}, more than {unit.d.name} has")
        scale_bits = 2 * (unit.scale.fraction_bits + 1) if unit.scale else 0
        operands = [fmt for fmt in (unit.a, unit.b) if isinstance(fmt, FloatFormat)]
        if self.exact_block:
            if self.interleave or (unit.scale_block or 1) % self.exact_block:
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

    def has_narrow_lanes(self, unit: Arithmetic) -> bool:
        fits = self.alignment_bits in NARROW_ALIGNMENT_BITS and not self.exact_block
        return fits and super().has_narrow_lanes(unit)

    def only_truncates(self) -> bool:
        return self.rounding == "toward_zero" and self.c_joins == "first" and not self.narrowing

    def term(self, unit: Arithmetic, fmt: FloatFormat, value: Values) -> Term:
        value, exponent = super().term(unit, fmt, value)
        if self.exact_block:
            return Term(value, np.where(value == 0, NO_EXPONENT, exponent & 0))
        if self.widen_to:
            wider = BUILTIN_FORMATS[self.widen_to]
            assert isinstance(wider, FloatFormat)
            return Term(value, exponent_of(value, wider.min_exponent))
        return Term(value, exponent)

    def steps(self, k: int) -> list[list[int]]:
        """The k that each step takes, out of `k` products."""
        count = max(k // self.group, 2 if self.interleave else 1)
        run = self.interleave or k // count
        return [[at for at in range(k) if at // run % count == step] for step in range(count)]

    def fold(self, unit: Arithmetic, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values) -> Values:
        fmt, d = self._step_format(unit), unit.result
        c = self._treat_subnormals(lanes, c, d)
        total: Values = c if self.c_joins == "first" else None
        # A subnormal C counts as it does in its own format. In a shorter period, `c` may be an earlier one's result.
        is_c = total is not None and len(a) == unit.k
        lowest = (unit.c if is_c and unit.c != d and isinstance(unit.c, FloatFormat) else fmt).min_exponent
        for step in self.steps(len(a)):
            terms = self._terms([a[at] for at in step], [b[at] for at in step])
            total, lowest = self._step(lanes, fmt, terms, total, lowest), fmt.min_exponent
        if self.c_joins == "last":
            # A float32 or float64 sum is wide enough that rounding it again does no harm.
            total = total + c if fmt == F32 else total.astype(np.float64) + c.astype(np.float64)
            total = self._treat_subnormals(lanes, lanes.round(total, fmt, "nearest_even", fmt.fraction_bits), fmt)
        if self.narrowing:
            total = self._treat_subnormals(lanes, lanes.round(total, d, self.narrowing, d.fraction_bits), d)
        if not lanes.narrow or d.min_exponent > lanes.lowest_exponent:
            total = total + 0.0  # what underflows gives +0
        return lanes.set_nan(total, total != total, d, self.nan)

    def _step_format(self, unit: Arithmetic) -> FloatFormat:
        return F32 if self.narrowing else unit.result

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

    def _step(self, lanes: Lanes, fmt: FloatFormat, terms: list[Term], c: Values, c_lowest: int) -> Values:
        top = lanes.top_exponent(terms)
        values = [term.value for term in terms]
        limits = [(4 << self.alignment_bits) + (self.alignment_rounding != "toward_zero")] * len(terms)
        if self.min_exponent is not None and self.min_exponent > lanes.lowest_exponent:
            top = np.maximum(top, self.min_exponent)
        if c is not None:
            top = np.maximum(top, lanes.exponent(c, c_lowest))
            values.append(c)
            limits.append(limits[0] // 2 + 1)
        unit = top - self.alignment_bits
        count = lanes.add(lanes.align(values, unit, self.alignment_rounding), limits)
        total = lanes.round_count(count, unit, sum(limits), fmt, self.rounding, self.result_bits or fmt.fraction_bits)
        return self._treat_subnormals(lanes, total, fmt)

    def describe(self) -> str:
        first = self.c_joins == "first"
        sentences = [
            self.widen_to and f"Operands are widened to {self.widen_to}.",
            f"Each step takes up to {self.group} exact products and the accumulator.",
            self.interleave and f"Runs of {self.interleave} k go to the steps in turn.",
            self.exact_block and f"Each {self.exact_block} products are first added exactly, then scaled.",
            f"Each term is rounded {ROUNDING_WORDS[self.alignment_rounding]} to {self.alignment_bits} bits below "
            "the largest exponent" + ("." if self.min_exponent is None else f", taken as {self.min_exponent} or more."),
            f"Their exact sum is rounded {ROUNDING_WORDS[self.rounding]}"
            + (f" and keeps only {self.result_bits} fraction bits." if self.result_bits else "."),
            not first and "The steps start from zero, and C is added last, to nearest even.",
            self.narrowing and f"Steps give f32, which is narrowed {ROUNDING_WORDS[self.narrowing]} at the end.",
            "A zero result is +0.",
            self.describe_specials(self.accumulator_subnormals),
        ]
        return " ".join(sentence for sentence in sentences if isinstance(sentence, str))
