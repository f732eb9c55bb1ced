"""NVIDIA's special function unit: `ex2`, `lg2`, `rcp` and `rsqrt` as `.approx.ftz.f32`, bit for bit.

They take and give float32 values, as NumPy arrays or traced. Use them in a cast, which any memory applies:

    @dataclass(frozen=True)
    class Rsqrt:
        unit: SpecialUnit  # from mmaengine.spec.special_unit import special_unit

        def __call__(self, codes):
            return self.unit.rsqrt(codes.view(np.float32)).view(np.uint32), codes != codes

    result, _ = memory.apply(Rsqrt(special_unit()), codes)
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .primitives import Values, bits_of, look_up

_FRACTION_BITS = 23
_ONE = 1 << _FRACTION_BITS
_FRACTION = _ONE - 1
_SIGN, _INFINITY, _NAN = -(1 << 31), 0x7F800000, 0x7FFFFFFF
_SQUARER_BITS = 17
_LOW_BITS = 14
_LOW = (1 << _LOW_BITS) - 1
_LOG_BITS = 38  # of a logarithm's fraction


def canonical(values: Values) -> Values:
    """With each NaN as NVIDIA's float32 arithmetic gives it."""
    return np.where(values != values, np.int32(_NAN), bits_of(values)).view(np.float32)


@dataclass(frozen=True, eq=False)
class Parabolas:
    """A function in fixed point: for each segment, c0 + c1 x + c2 x^2, less its last `shift` bits."""

    coefficients: np.ndarray[Any, Any]  # int64, a row for each of c0, c1 and c2
    offset_bits: int  # the input's low bits, which are x
    shift: int

    def __call__(self, fraction: Values) -> Values:
        segment, x = fraction >> self.offset_bits, fraction & ((1 << self.offset_bits) - 1)
        square = _truncated_square(x << (_SQUARER_BITS - self.offset_bits))
        if self.shift < _LOW_BITS:
            c0, c1, c2 = (look_up(row, segment) for row in self.coefficients)
            return (c0 + c1 * x + c2 * square) >> self.shift
        c0_high, both, c2 = (look_up(row, segment) for row in self._words)
        c0_low, c1 = both & _LOW, both >> _LOW_BITS
        carry = (c0_low + c1 * (x & _LOW) + c2 * square) >> _LOW_BITS
        return (c0_high + c1 * (x >> _LOW_BITS) + carry) >> (self.shift - _LOW_BITS)

    @cached_property
    def _words(self) -> np.ndarray[Any, Any]:
        """With the low bits summed apart, and c0's kept below c1, all fits in int32."""
        c0, c1, c2 = self.coefficients
        return np.array([c0 >> _LOW_BITS, (c1 << _LOW_BITS) | (c0 & _LOW), c2], np.int32)


def _truncated_square(x: Values) -> Values:
    """About x^2 / 2^19: the squarer has no adders for pairs of bits whose product is below 2^18."""
    high, low = x >> 9, x & 511
    total = (high * high) >> 1
    for bit in range(1, _SQUARER_BITS - 9):
        total = np.where((high & (1 << bit)) != 0, total + (low >> (9 - bit)), total)
    return total


@dataclass(frozen=True, eq=False)
class SpecialUnit:
    """Subnormal inputs and results are zero, and every NaN is 0x7fffffff."""

    tables: dict[str, Parabolas]

    def ex2(self, x: Values) -> Values:
        above = np.where(x > -127, x, -127)
        fixed = (np.where(above < 128, above, 128) * np.float32(_ONE)).astype(np.int32)
        fixed = np.where((fixed < 0) & ((fixed & _FRACTION) != 0), fixed - 1, fixed)  # negated by inverting its bits
        word = self.tables["ex2"](fixed & _FRACTION) + (fixed & ~_FRACTION) + (126 << _FRACTION_BITS)  # infinity at 128
        word = np.where(fixed < -126 << _FRACTION_BITS, 0, word)
        return np.where(x != x, _NAN, word).view(np.float32)

    def lg2(self, x: Values) -> Values:
        size = bits_of(x) & ~_SIGN
        whole = ((size >> _FRACTION_BITS) - 127).astype(np.int64)
        fixed = (whole << _LOG_BITS) + self.tables["lg2"](size & _FRACTION)
        # A negative one is negated by inverting its bits, and the last two are dropped.
        exact = np.where(fixed < 0, -(~fixed & ~3), fixed & ~3).astype(np.float64) * 2.0**-_LOG_BITS
        cut = (bits_of(exact) & -(1 << (52 - _FRACTION_BITS))).view(np.float64).astype(np.float32)
        word = np.where(x == 1, 0, np.where(size == _INFINITY, _INFINITY, bits_of(cut)))
        word = np.where((bits_of(x) < 0) | (size > _INFINITY), _NAN, word)
        return np.where(size < _ONE, _SIGN | _INFINITY, word).view(np.float32)

    def rcp(self, x: Values) -> Values:
        size = bits_of(x) & ~_SIGN
        word = self.tables["rcp"](size & _FRACTION) + ((252 - (size >> _FRACTION_BITS)) << _FRACTION_BITS)
        word = np.where(size < _ONE, _INFINITY, np.where(word < _ONE, 0, word))
        return np.where(size > _INFINITY, _NAN, word | (bits_of(x) & _SIGN)).view(np.float32)

    def rsqrt(self, x: Values) -> Values:
        size = bits_of(x) & ~_SIGN
        unbiased = size - (127 << _FRACTION_BITS)
        fraction = unbiased & (2 * _ONE - 1)  # with the exponent's last bit above it
        significand = np.where(fraction == 0, 2 * _ONE, self.tables["rsqrt"](fraction))
        word = significand + ((125 - (unbiased >> (_FRACTION_BITS + 1))) << _FRACTION_BITS)
        word = np.where((bits_of(x) < 0) | (size > _INFINITY), _NAN, np.where(size == _INFINITY, 0, word))
        return np.where(size < _ONE, (bits_of(x) & _SIGN) | _INFINITY, word).view(np.float32)
