"""The steps that lose bits (aligning and rounding), on wide lanes or narrow ones.

Wide lanes are float64 and take any input. Narrow lanes are float32 and int32, about twice as fast, and right only
for ordinary values: a kernel checks the windows below, and starts again on wide lanes if they or a margin fail.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..numerics.codec import NO_EXPONENT, decode, exponent_of, leading_exponent
from ..numerics.formats import F32, FloatFormat, Rounding
from ..numerics.primitives import Values, bits_of, power_of_two, to_odd, truncate_to_f32, two_sum
from ..numerics.rounding import binade, round_to_integer, round_to_precision

# narrow_lanes.md derives these, and the constants of NarrowLanes.
OPERAND_WINDOW = (-100, 32)
PRODUCT_WINDOW = (-60, 32)
ACCUMULATOR_WINDOW = (-86, 40)
CHECK_EVERY = 512  # products
DRIFT = 4  # binades, by which the accumulator's own roundings may move it between two checks
CHAIN = 16  # the most products that fused multiply-adds align and add in one run
NARROW_ALIGNMENT_BITS = range(4, 28)


class Term(NamedTuple):
    """An operand or an exact product, and the int16 exponent by which the hardware aligns it."""

    value: Values
    exponent: Values


def exponent_range(term: Term, scaled: bool) -> tuple[Values, Values]:
    """What a term adds to the lowest and the highest exponent of its operand. A zero adds nothing."""
    low = np.where(term.exponent <= NO_EXPONENT // 2, -NO_EXPONENT, term.exponent)
    # An infinity or NaN has the exponent 128, unless a scale has been multiplied in.
    return low, np.where(abs(term.value) < np.inf, term.exponent, 128) if scaled else term.exponent


def ranges_fit(a: tuple[Values, Values], b: tuple[Values, Values]) -> Values:
    """Whether narrow lanes can take operands with these lowest and highest exponents."""
    fit = (a[0] + b[0] >= PRODUCT_WINDOW[0]) & (a[1] + b[1] <= PRODUCT_WINDOW[1])
    return fit & (np.minimum(a[0], b[0]) >= OPERAND_WINDOW[0]) & (np.maximum(a[1], b[1]) <= OPERAND_WINDOW[1])


def fold_pairs(combine: Callable[[Values, Values], Values], items: Iterable[Values]) -> Values:
    """Combine neighbours, then their results, and so on."""
    level = list(items)
    while len(level) > 1:
        level = [reduce(combine, level[at : at + 2]) for at in range(0, len(level), 2)]
    return level[0]


class Lanes:
    """Wide lanes. A *count* is a whole number of units, and a *unit* is given by its exponent."""

    narrow = False
    lowest_exponent = -700  # below every product, yet safe to scale by

    def exponent(self, accumulator: Values, min_exponent: int) -> Values:
        return exponent_of(accumulator, min_exponent)

    def top_exponent(self, terms: Iterable[Term]) -> Values:
        top = reduce(np.maximum, (term.exponent for term in terms))
        return np.maximum(top, self.lowest_exponent).astype(np.int32)

    def step_unit(self, terms: Iterable[Term], floor: int | None, c: Values, c_lowest: int, bits: int) -> Values:
        """The unit `bits` below the largest exponent among the terms, the floor and the accumulator, if any."""
        top = self.top_exponent(terms)
        if floor is not None and floor > self.lowest_exponent:
            top = np.maximum(top, floor)
        return (top if c is None else np.maximum(top, self.exponent(c, c_lowest))) - bits

    def size_of(self, unit: Values, dtype: Any) -> Values:
        return power_of_two(unit, dtype)

    def align(self, values: Sequence[Values], unit: Values, rounding: Rounding) -> list[Values]:
        """Each value as a count of 2^unit."""
        scale = power_of_two(-unit, np.float64)
        return [round_to_integer(value.astype(np.float64) * scale, rounding) for value in values]

    def coarsen(self, count: Values, unit: Values, coarser_unit: Values) -> Values:
        """A count of 2^unit as one of 2^coarser_unit, rounded down. For a float64 count that unit may be finer."""
        return np.floor(count * power_of_two(np.maximum(unit - coarser_unit, -100), np.float64))

    def floor_below_leading_bit(self, value: Values, bits: int, min_exponent: int) -> Values:
        return round_to_precision(value, bits, min_exponent, "down")

    def floor_and_round(self, count: Values, unit: Values, bits: int) -> Values:
        """A float64 count rounded down to `bits` below its leading bit, and then to the nearest float32."""
        value = self.floor_below_leading_bit(count * power_of_two(unit, np.float64) + 0.0, bits, F32.min_exponent)
        return self.round(value, F32, "nearest_even", F32.fraction_bits)

    def add(self, counts: Sequence[Values], limits: Sequence[int]) -> Values:
        """The exact sum of counts, each smaller in size than its limit."""
        return reduce(operator.add, counts)

    def add_aligned(self, values: Sequence[Values], unit: Values, rounding: Rounding, limits: Sequence[int]) -> Values:
        """The sum of a step's products and then any accumulator, each as a count of 2^unit."""
        return self.add(self.align(values, unit, rounding), limits)

    def round_count(
        self, count: Values, unit: Values, limit: int, fmt: FloatFormat, rounding: Rounding, fraction_bits: int
    ) -> Values:
        """`round` for a count of 2^unit that is smaller in size than `limit`."""
        return self.round(count.astype(np.float64) * self.size_of(unit, np.float64), fmt, rounding, fraction_bits)

    def round(self, value: Values, fmt: FloatFormat, rounding: Rounding, fraction_bits: int) -> Values:
        """An exact value rounded to `fraction_bits` of `fmt`, as a float32. Past `fmt.max` it is infinite."""
        if (fmt, rounding, fraction_bits) == (F32, "nearest_even", 23):
            return value.astype(np.float32)
        rounded = round_to_precision(value.astype(np.float64), fraction_bits, fmt.min_exponent, rounding)
        rounded = rounded.astype(np.float32)
        return rounded if fmt.max_exponent == 127 else np.where(abs(rounded) > fmt.max, rounded * np.inf, rounded)

    def set_nan(self, result: Values, where: Values, fmt: FloatFormat, code: int) -> Values:
        """`result` with the NaN of that code where `where` holds."""
        nan = bits_of(decode(fmt, np.array([code], fmt.code_dtype)))[0]
        return np.where(where, nan, bits_of(result)).view(result.dtype)


class NarrowLanes(Lanes):
    narrow = True
    lowest_exponent = -95

    def __init__(self) -> None:
        self.margins: list[Values] = []  # int32s: the bits are right only where none of them is negative

    def exponent(self, accumulator: Values, min_exponent: int) -> Values:
        if min_exponent < self.lowest_exponent:
            return leading_exponent(accumulator)
        return super().exponent(accumulator, min_exponent)

    def align(self, values: Sequence[Values], unit: Values, rounding: Rounding) -> list[Values]:
        if values[0].dtype == np.float64:
            return super().align(values, unit, rounding)
        scale = power_of_two(-unit, np.float32)
        scaled = [value * scale for value in values]
        whole = scaled if rounding == "toward_zero" else [round_to_integer(value, rounding) for value in scaled]
        return [value.astype(np.int32) for value in whole]

    def coarsen(self, count: Values, unit: Values, coarser_unit: Values) -> Values:
        if count.dtype == np.float64:
            return super().coarsen(count, unit, coarser_unit)
        return count >> np.minimum(coarser_unit - unit, 31)

    def add(self, counts: Sequence[Values], limits: Sequence[int]) -> Values:
        excess = sum(limits) - (1 << 31)
        if excess >= 1 << 28:
            half = len(counts) // 2
            parts = self.add(counts[:half], limits[:half]), self.add(counts[half:], limits[half:])
            return parts[0].astype(np.float64) + parts[1].astype(np.float64)
        total = super().add(counts, limits)
        if excess > 0:  # only a sum near the very top can wrap, and it then stays large
            self.margins.append((1 << 31) - 1 - excess - abs(total))
        return total

    def round_count(
        self, count: Values, unit: Values, limit: int, fmt: FloatFormat, rounding: Rounding, fraction_bits: int
    ) -> Values:
        if count.dtype == np.float64:
            return super().round_count(count, unit, limit, fmt, rounding, fraction_bits)
        if limit <= 1 << 24 or (fmt, rounding, fraction_bits) == (F32, "nearest_even", 23):
            whole = count.astype(np.float32)
        elif rounding == "toward_zero":
            whole = truncate_to_f32(count)
        elif fraction_bits <= 14:
            # Large counts fold their low byte into a sticky bit, which lies below all that the rounding looks at.
            sticky = (count | ((count & 127) + 127)) & ~127
            whole = np.where(abs(count) < 1 << 24, count, sticky).astype(np.float32)
        else:
            return super().round_count(count, unit, limit, fmt, rounding, fraction_bits)
        return self.round(whole * self.size_of(unit, np.float32), fmt, rounding, fraction_bits)

    def round(self, value: Values, fmt: FloatFormat, rounding: Rounding, fraction_bits: int) -> Values:
        """A float32 that underflows to nearest even may give +0 here, whatever its sign."""
        if (fmt, rounding, fraction_bits) == (F32, "nearest_even", 23):
            rounded = value.astype(np.float32)
        elif value.dtype == np.float32 and fmt.min_exponent < self.lowest_exponent:  # so it is never subnormal
            rounded = round_to_precision(value, fraction_bits, F32.min_exponent, rounding)
        elif rounding == "nearest_even" and fraction_bits < 22 and value.dtype == np.float32:
            # Beside a number whose last bit is the one to keep, an addition does the rounding.
            lever = np.maximum(binade(value), 2.0**fmt.min_exponent) * (1.5 * 2.0 ** (23 - fraction_bits))
            rounded = value + lever - lever
        else:
            rounded = round_to_precision(value, fraction_bits, fmt.min_exponent, rounding).astype(np.float32)
        if fmt.max_exponent < 127:
            self.margins.append(int(bits_of(np.float32(fmt.max))) - bits_of(abs(rounded)))
        return rounded

    def add_for_rounding(self, total: Values, c: Values) -> Values:
        """A float64 that rounds to float32, or to less, as the exact sum of a float64 and the accumulator does."""
        return to_odd(*two_sum(total, c.astype(np.float64)))

    def floor_and_round(self, count: Values, unit: Values, bits: int) -> Values:
        dropped = (1 << (52 - bits)) - 1
        floored = (bits_of(count) + np.where(count < 0, dropped, 0)) & ~dropped
        return floored.view(np.float64).astype(np.float32) * power_of_two(unit, np.float32)

    def set_nan(self, result: Values, where: Values, fmt: FloatFormat, code: int) -> Values:
        return result
