"""Number formats, and exact operations on their codes."""

from .casts import (
    ROUNDINGS,
    Cast,
    CkRounding,
    CkToBf16,
    Combine,
    Convert,
    Nested,
    Overflow,
    Piece,
    Store,
    nested,
    result_dtype,
    zero_for_nan,
)
from .codec import NO_EXPONENT, decode, encode, exponent_of, leading_exponent
from .formats import BF16, BUILTIN_FORMATS, F32, F64, S32, FloatFormat, Format, IntFormat, Rounding, Specials
from .primitives import (
    Values,
    add_exponents,
    bits_of,
    fused_multiply_add,
    multiply_add,
    numpy_flushes,
    power_of_two,
    to_odd,
    truncate_to_f32,
    two_sum,
)
from .rounding import ROUNDS, binade, floor_log2, flush, round_to_integer, round_to_precision
from .special import SpecialUnit, canonical
