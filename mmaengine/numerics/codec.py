"""Codes to values and back. Values are float32 (float64 for f64, int32 for integers), and NaNs keep their payloads."""

import numpy as np

from .formats import F64, FloatFormat, Format, IntFormat
from .primitives import Values, bits_of

NO_EXPONENT = -4096  # a zero's: sums of a few stay below every real exponent, and inside int16

_SIGN = -(1 << 31)
_INFINITY = 0x7F800000
_QUIET_NAN = 0x7FC00000


def is_cut_from_f32(fmt: FloatFormat) -> bool:
    return (fmt.exponent_bits, fmt.bias, fmt.specials, fmt.has_zero) == (8, 127, "ieee", True)


def _without_padding(fmt: FloatFormat, codes: Values) -> Values:
    return codes >> fmt.padding_bits << fmt.padding_bits if fmt.padding_bits else codes


def decode(fmt: Format, codes: Values) -> Values:
    if fmt == F64:
        return codes.view(np.float64)
    bits = codes.astype(np.int32)
    if isinstance(fmt, IntFormat):
        spare = 32 - fmt.bits
        return (bits << spare) >> spare if fmt.signed else bits & fmt.max
    if fmt.signed and is_cut_from_f32(fmt):
        return (_without_padding(fmt, bits) << (32 - fmt.bits)).view(np.float32)
    magnitude = (bits >> fmt.padding_bits) & ((1 << fmt.magnitude_bits) - 1)
    sign = (bits << (32 - fmt.bits)) & (_SIGN if fmt.signed else 0)
    word = magnitude << (23 - fmt.fraction_bits)
    if not is_cut_from_f32(fmt):
        hidden_bit = 0 if fmt.has_zero else 1 << fmt.fraction_bits
        lowest = (magnitude + hidden_bit).astype(np.float32) * (fmt.smallest_normal * fmt.eps)
        finite = np.where(magnitude < (1 << fmt.fraction_bits), bits_of(lowest), word + ((127 - fmt.bias) << 23))
        if fmt.specials == "fnuz":
            word = np.where((magnitude == 0) & (sign != 0), _QUIET_NAN, finite)
        elif fmt.has_nan:
            word = np.where(magnitude > fmt.max_magnitude, word | _INFINITY, finite)
            word = word if fmt.has_infinity else np.where(magnitude > fmt.max_magnitude, _QUIET_NAN, word)
        else:
            word = finite
    return (word | sign).view(np.float32)


def encode(fmt: Format, values: Values) -> Values:
    """The codes of values that `fmt` holds exactly. Without infinities of its own, a format takes them as NaN."""
    if fmt == F64:
        return values.view(np.uint64)
    if isinstance(fmt, IntFormat):
        return (values if fmt.bits == 32 else values & ((1 << fmt.bits) - 1)).astype(fmt.code_dtype)
    if fmt.signed and is_cut_from_f32(fmt):
        return _without_padding(fmt, values.view(np.uint32) >> (32 - fmt.bits)).astype(fmt.code_dtype)
    word = bits_of(values) & ~_SIGN
    negative = bits_of(values) < 0
    magnitude = word >> (23 - fmt.fraction_bits)
    if not is_cut_from_f32(fmt):
        in_gaps = (abs(values) * 2.0**-fmt.min_exponent * 2.0**fmt.fraction_bits).astype(np.int32)
        finite = np.where(
            abs(values) < 2.0 ** (1 - fmt.bias),
            in_gaps & ((1 << fmt.fraction_bits) - 1),
            magnitude - ((127 - fmt.bias) << fmt.fraction_bits),
        )
        all_ones = (1 << fmt.magnitude_bits) - 1
        special = magnitude & all_ones if fmt.has_infinity else 0 if fmt.specials == "fnuz" else all_ones
        magnitude = np.where(word >= _INFINITY, special, finite)
        if fmt.specials == "fnuz":
            negative = (word >= _INFINITY) | (negative & (magnitude != 0))
    codes = magnitude.view(np.uint32) << fmt.padding_bits
    if fmt.signed:
        codes = np.where(negative, codes | (1 << (fmt.bits - 1)), codes)
    return codes.astype(fmt.code_dtype)


def leading_exponent(values: Values) -> Values:
    """floor(log2 |value|) as int32. Zeros and subnormals of the array's own type give one less than its normals."""
    info = np.finfo(values.dtype)
    field = (values.view(f"u{info.bits // 8}") >> info.nmant).astype(np.int32) & (2 * info.maxexp - 1)
    return field - (info.maxexp - 1)


def exponent_of(values: Values, min_exponent: int) -> Values:
    """The exponent that hardware aligns by: a subnormal counts at `min_exponent`, and a zero has none."""
    return np.where(values == 0, NO_EXPONENT, np.maximum(leading_exponent(values), min_exponent))
