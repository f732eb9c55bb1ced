"""Elementwise functions from codes to codes. Like the arithmetic, each is one text for NumPy and for kernels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, Literal, get_args

import numpy as np

from .codec import decode, encode, is_cut_from_f32
from .formats import F32, F64, CastRounding, FloatFormat, Format, IntFormat, Rounding
from .primitives import Values, bits_of, fused_multiply_add, to_odd, two_sum
from .rounding import binade, round_to_integer, round_to_precision

# Hashable, and from arrays of codes to the result's codes and where an element is bad.
Cast = Callable[..., tuple[Values, Values]]

CkRounding = Literal["ck_standard", "ck_truncate_with_nan", "ck_truncate", "ck_standard_asm", "ck_rta_asm"]

ROUNDINGS: tuple[str, ...] = (*get_args(CastRounding), *get_args(CkRounding))

# What a value beyond the format's range becomes: what IEEE 754 says, the nearest limit, or an error.
Overflow = Literal["ieee", "saturate", "refuse"]


@cache
def result_dtype(function: Cast, *dtypes: np.dtype[Any]) -> np.dtype[Any]:
    with np.errstate(all="ignore"):
        return function(*(np.zeros(1, dtype) for dtype in dtypes))[0].dtype


@dataclass(frozen=True)
class Convert:
    """Rounds once. Gives the target's codes, and where a value has no counterpart there."""

    source: Format | np.dtype[Any]  # a dtype for NumPy's own integers
    target: Format
    rounding: Rounding | None  # None: only whole numbers may become integers
    overflow: Overflow

    def __call__(self, codes: Values) -> tuple[Values, Values]:
        values = self._values(codes)
        if isinstance(self.target, IntFormat):
            return self._to_integer(values, self.target)
        if self.target == F64:
            return values.view(np.uint64), codes != codes
        return self._to_float(values, self.target)

    def _float32_will_do(self) -> bool:
        """Whether the target's gaps are float32's own, or else normal float32s."""
        fmt = self.target
        if isinstance(fmt, IntFormat) or fmt == F64 or fmt.fraction_bits == 0:
            return False
        return fmt.min_exponent == F32.min_exponent or (fmt.smallest_subnormal > 2.0**-126 and fmt.max_exponent < 126)

    def _values(self, codes: Values) -> Values:
        """As floats, exactly or else so that a later rounding is still the only one."""
        if isinstance(self.source, FloatFormat):
            narrow = decode(self.source, codes)
            if self._float32_will_do():
                return narrow
            # Not every processor keeps a NaN's sign when it widens it.
            return np.where(narrow != narrow, np.where(bits_of(narrow) < 0, -np.nan, np.nan), narrow.astype(np.float64))
        if isinstance(self.source, IntFormat):
            return decode(self.source, codes).astype(np.float64)
        integers = codes.view(self.source)
        if self.source.itemsize < 8:
            return integers.astype(np.float64)
        high, low = (integers >> 32).astype(np.float64) * 2.0**32, (integers & 0xFFFFFFFF).astype(np.float64)
        total, lost = two_sum(high, low)
        if self.target != F64:
            return to_odd(total, lost)
        other = total + 2 * lost  # the other neighbour, in a tie
        if self.rounding == "nearest_away":
            return np.where((other - total == 2 * lost) & (abs(other) > abs(total)), other, total)
        if self.rounding == "nearest_even":
            return total
        away = {"up": total > 0, "down": total < 0}.get(self.rounding or "", total != total)
        outward = (lost > 0) == (total > 0)
        step = np.where((lost != 0) & (away == outward), np.where(away, 1, -1), 0)
        return (bits_of(total) + step).view(np.float64)

    def _to_integer(self, values: Values, fmt: IntFormat) -> tuple[Values, Values]:
        whole = round_to_integer(values, self.rounding or "toward_zero")
        held = np.minimum(np.maximum(whole, fmt.min), fmt.max)
        bad = values != values if self.overflow == "saturate" else held != (whole if self.rounding else values)
        return encode(fmt, held.astype(np.int32)), bad

    def _to_float(self, values: Values, fmt: FloatFormat) -> tuple[Values, Values]:
        rounding = self.rounding or "nearest_even"
        rounded = round_to_precision(values, fmt.fraction_bits, fmt.min_exponent, rounding)
        if values.dtype == np.float32 and fmt.signed and is_cut_from_f32(fmt) and self.overflow != "saturate":
            # A carry out of the largest number already gives infinity.
            word = np.where(values != values, bits_of(values) & -(1 << 31) | 0x7FC00000, bits_of(rounded))
            overflowed = (abs(rounded) == np.inf) & (abs(values) < np.inf)
            return encode(fmt, word.view(np.float32)), overflowed & (self.overflow == "refuse")
        if fmt.fraction_bits == 0 and rounding == "nearest_even":  # the code's last bit is then the exponent's
            below = binade(values)
            is_even = ((bits_of(below) >> 52) + fmt.bias + 1) & 1 == 0
            rounded = np.where((abs(values) == 1.5 * below) & is_even, np.copysign(below, values), rounded)
        if not fmt.has_zero:
            rounded = np.where((values != 0) & (rounded == 0), np.copysign(fmt.smallest_normal, values), rounded)
        is_nan, infinite = values != values, abs(values) == np.inf
        beyond = ((rounded > fmt.max) | (rounded < fmt.min)) & ~is_nan
        limit = np.where(rounded > 0, *np.array([fmt.max, fmt.min], values.dtype))
        stops = {"toward_zero": beyond, "up": values < 0, "down": values > 0}.get(rounding)
        if self.overflow == "saturate":
            rounded, bad = np.where(beyond, limit, rounded), is_nan & (not fmt.has_nan)
        else:
            if stops is not None and self.overflow == "ieee":
                stops = stops & beyond & ~infinite & (fmt.signed | (values > 0))
                rounded, beyond = np.where(stops, limit, rounded), beyond & ~stops
            refused = (
                beyond & ~(infinite & fmt.has_infinity) if self.overflow == "refuse" else beyond & (not fmt.has_nan)
            )
            bad = refused | (is_nan & (not fmt.has_nan))
            rounded = np.where(beyond, np.copysign(np.inf, values), rounded)
            is_nan = is_nan | (beyond & (not fmt.signed) & (values <= 0))
        word = np.where(is_nan, np.int32(0x7FC00000), bits_of(rounded.astype(np.float32)))
        word = np.where(bits_of(values) < 0, word | -(1 << 31), word)
        return encode(fmt, word.view(np.float32)), bad


@dataclass(frozen=True)
class CkToBf16:
    """Composable Kernel's float-to-bf16 conversions, as its device code does them."""

    mode: CkRounding
    refuse_overflow: bool

    def __call__(self, word: Values) -> tuple[Values, Values]:
        size = word & 0x7FFFFFFF
        is_nan, top = size > 0x7F800000, word >> 16
        nearest_even = (word + 0x7FFF + (top & 1)) >> 16
        still_nan = np.where((word & 0xFFFF) != 0, top | 1, top)
        codes = {
            "ck_standard": np.where(is_nan, still_nan, nearest_even),
            "ck_truncate_with_nan": np.where(is_nan, still_nan, top),
            "ck_truncate": top,
            "ck_standard_asm": np.where(is_nan, 0x7FFF, nearest_even),
            "ck_rta_asm": np.where(is_nan, 0x7FFF, (word + 0x8000) >> 16),
        }[self.mode]
        overflowed = (size < 0x7F800000) & ((codes & 0x7FFF) == 0x7F80)
        return codes.astype(np.uint16), overflowed & self.refuse_overflow


@dataclass(frozen=True)
class Combine:
    """The first array, times the product of any `factors` that follow, plus the last if there is one more.

    That is one fused operation in `result`, which is f32, f64 or s32.
    """

    formats: tuple[Format, ...]
    factors: int
    result: Format
    nan: int  # processors disagree on which NaN they give

    def __hash__(self) -> int:
        return len(self.formats) + self.nan  # it is looked up for each part of K

    def __call__(self, *codes: Values) -> tuple[Values, Values]:
        total, *rest = (
            decode(fmt, each).astype(self.result.dtype) for fmt, each in zip(self.formats, codes, strict=True)
        )
        factors, addend = rest[: self.factors], rest[self.factors :]
        if factors and addend:
            total = fused_multiply_add(total, reduce(np.multiply, factors), *addend)
        else:
            total = total * reduce(np.multiply, factors) if factors else total + addend[0]
        result = encode(self.result, total)
        return np.where(total != total, result.dtype.type(self.nan), result), result != result


@dataclass(frozen=True, eq=False)
class Nested:
    """A cast of other casts' results, as one. Each None takes the next of the arrays. `nested` makes them."""

    outer: Cast
    inner: tuple["Nested | None", ...]

    def __call__(self, *codes: Values) -> tuple[Values, Values]:
        return self._of(iter(codes))

    def _of(self, codes: Iterator[Values]) -> tuple[Values, Values]:
        return self.outer(*[each._of(codes)[0] if each else next(codes) for each in self.inner])


@cache
def nested(outer: Cast, *inner: Nested | None) -> Nested:
    """Equal ones are the same object, which makes them quick to look up."""
    return Nested(outer, inner)


@dataclass(frozen=True)
class Piece:
    """What is left of a float32 after so many pieces, as the next. The hardware cuts tf32's last piece."""

    target: FloatFormat
    rounding: Rounding
    earlier: int

    def __call__(self, word: Values) -> tuple[Values, Values]:
        rounded = Convert(F32, self.target, self.rounding, "ieee")
        for _ in range(self.earlier):
            word = encode(F32, decode(F32, word) - decode(self.target, rounded(word)[0]))
        return (word, word != word) if self.earlier and self.target.padding_bits else rounded(word)


def zero_for_nan(word: Values) -> tuple[Values, Values]:
    return np.where((word & 0x7FFFFFFF) > 0x7F800000, np.uint32(0), word), word != word


@dataclass(frozen=True)
class Store:
    """A sum as a kernel stores it: rounded to nearest even, with a NaN's top bits. Formats of one byte saturate."""

    source: Format
    target: FloatFormat

    def __call__(self, sum_codes: Values) -> tuple[Values, Values]:
        overflow: Overflow = "ieee" if self.target.bits > 8 and self.target.has_nan else "saturate"
        codes, bad = Convert(self.source, self.target, "nearest_even", overflow)(sum_codes)
        if isinstance(self.source, IntFormat) or F64 in (self.source, self.target) or not self.target.has_infinity:
            return codes, bad
        values = decode(self.source, sum_codes)
        top_bits = encode(self.target, values)
        return np.where((values != values) & (abs(decode(self.target, top_bits)) != np.inf), top_bits, codes), bad
