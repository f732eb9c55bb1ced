"""Number formats: their fields, limits and NumPy storage types."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from ..errors import SpecError

CastRounding = Literal["nearest_even", "nearest_away", "toward_zero", "up", "down"]
Rounding = Literal[CastRounding, "odd"]  # of a model's steps

# ieee: the top exponent holds infinities and NaNs. nan_only: the all-ones magnitude is NaN.
# fnuz: the code of -0 is the one NaN. none: every code is a number.
Specials = Literal["ieee", "nan_only", "fnuz", "none"]


def _named(name: str) -> np.dtype[Any]:
    import ml_dtypes  # noqa: F401  (gives NumPy the narrow types, but takes longer than all else that `list` does)

    return np.dtype(name)


def _unsigned(bits: int) -> np.dtype[Any]:
    return np.dtype(f"uint{max(8, 1 << (bits - 1).bit_length())}")


@dataclass(frozen=True)
class FloatFormat:
    """A binary floating-point format. A *code* is a value's bit pattern, as an unsigned integer."""

    name: str
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Specials
    signed: bool = True
    has_zero: bool = True  # without it, the lowest exponent is an ordinary one and there are no subnormals
    padding_bits: int = 0  # ignored bits below the fraction, as in tf32
    dtype_name: str | None = None  # None: NumPy has no such type, so float32 arrays hold the values

    def __post_init__(self) -> None:
        if self.name == "f64":
            return
        if not (1 <= self.exponent_bits <= 8 and 0 <= self.fraction_bits <= 23 - self.padding_bits):
            raise SpecError(f"format {self.name} needs 1 to 8 exponent bits and at most 23 fraction bits")
        if self.specials == "ieee" and (self.fraction_bits == 0 or self.exponent_bits == 1):
            raise SpecError(f"format {self.name} needs a fraction bit and two exponent bits for IEEE specials")
        if self.specials == "fnuz" and not self.signed:
            raise SpecError(f"format {self.name} is unsigned, so it has no -0 to use as NaN")
        lowest = self.min_exponent - self.fraction_bits
        if not (-149 <= lowest <= 0 and self.bias <= 127 and self.min_exponent <= self.max_exponent <= 127):
            raise SpecError(f"format {self.name}: with bias {self.bias} its values do not fit f32 or all exceed 1")

    @property
    def magnitude_bits(self) -> int:
        return self.exponent_bits + self.fraction_bits

    @property
    def bits(self) -> int:
        return self.signed + self.magnitude_bits + self.padding_bits

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal number."""
        return self.has_zero - self.bias

    @property
    def max_magnitude(self) -> int:
        """The exponent and fraction fields of the largest finite number."""
        reserved = {"ieee": 1 << self.fraction_bits, "nan_only": 1}.get(self.specials, 0)
        return (1 << self.magnitude_bits) - 1 - reserved

    @property
    def max_exponent(self) -> int:
        return (self.max_magnitude >> self.fraction_bits) - self.bias

    @property
    def max(self) -> float:
        return math.ldexp(1 + self.max_magnitude % (1 << self.fraction_bits) * self.eps, self.max_exponent)

    @property
    def min(self) -> float:
        return -self.max if self.signed else 0.0 if self.has_zero else self.smallest_normal

    @property
    def eps(self) -> float:
        """The gap between 1 and the next number."""
        return math.ldexp(1, -self.fraction_bits)

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, self.min_exponent)

    @property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal * self.eps if self.has_zero else self.smallest_normal

    @property
    def has_infinity(self) -> bool:
        return self.specials == "ieee"

    @property
    def has_nan(self) -> bool:
        return self.specials != "none"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The storage type: what arrays of this format are given and returned as."""
        return _named(self.dtype_name or "float32")

    @cached_property
    def code_dtype(self) -> np.dtype[Any]:
        return _unsigned(self.bits)

    @property
    def one(self) -> int:
        """The code of 1 or, where all values are smaller, of the largest."""
        return min(self.bias << self.fraction_bits, self.max_magnitude) << self.padding_bits

    def holds(self, other: "FloatFormat") -> bool:
        """Whether every value of `other` is a value of this format."""
        return (
            other.fraction_bits <= self.fraction_bits
            and self.min <= other.min
            and other.max <= self.max
            and self.smallest_subnormal <= other.smallest_subnormal
            and self.has_infinity >= other.has_infinity
            and self.has_nan >= other.has_nan
        )


@dataclass(frozen=True)
class IntFormat:
    """A two's-complement or unsigned integer format. Arrays hold one 4-bit code in each byte."""

    name: str
    bits: int
    signed: bool
    one: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if self.bits not in (2, 4, 8, 16, 32) and (self.bits, self.signed) != (1, False):
            raise SpecError(
                f"format {self.name} has {self.bits} bits; integers have 2, 4, 8, 16 or 32, or 1 if unsigned"
            )

    @property
    def min(self) -> int:
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def max(self) -> int:
        return (1 << (self.bits - self.signed)) - 1

    @property
    def dtype_name(self) -> str:
        return f"{'int' if self.signed else 'uint'}{self.bits}"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return _named(self.dtype_name)

    @cached_property
    def code_dtype(self) -> np.dtype[Any]:
        return _unsigned(self.bits)


Format = FloatFormat | IntFormat

F64 = FloatFormat("f64", 11, 52, 1023, "ieee", dtype_name="float64")
F32 = FloatFormat("f32", 8, 23, 127, "ieee", dtype_name="float32")
BF16 = FloatFormat("bf16", 8, 7, 127, "ieee", dtype_name="bfloat16")
S32 = IntFormat("s32", 32, signed=True)

BUILTIN_FORMATS: dict[str, Format] = {
    fmt.name: fmt
    for fmt in (
        F64,
        F32,
        FloatFormat("tf32", 8, 10, 127, "ieee", padding_bits=13, dtype_name="float32"),
        FloatFormat("f16", 5, 10, 15, "ieee", dtype_name="float16"),
        BF16,
        FloatFormat("e4m3", 4, 3, 7, "nan_only", dtype_name="float8_e4m3fn"),
        FloatFormat("e5m2", 5, 2, 15, "ieee", dtype_name="float8_e5m2"),
        FloatFormat("e4m3fnuz", 4, 3, 8, "fnuz", dtype_name="float8_e4m3fnuz"),
        FloatFormat("e5m2fnuz", 5, 2, 16, "fnuz", dtype_name="float8_e5m2fnuz"),
        FloatFormat("e3m2", 3, 2, 3, "none", dtype_name="float6_e3m2fn"),
        FloatFormat("e2m3", 2, 3, 1, "none", dtype_name="float6_e2m3fn"),
        FloatFormat("e2m1", 2, 1, 1, "none", dtype_name="float4_e2m1fn"),
        FloatFormat("ue8m0", 8, 0, 127, "nan_only", signed=False, has_zero=False, dtype_name="float8_e8m0fnu"),
        FloatFormat("ue4m3", 4, 3, 7, "nan_only", signed=False, dtype_name="float8_e4m3fn"),
        S32,
        IntFormat("s8", 8, signed=True),
        IntFormat("u8", 8, signed=False),
        IntFormat("s4", 4, signed=True),
        IntFormat("u4", 4, signed=False),
        IntFormat("u1", 1, signed=False),
    )
}
