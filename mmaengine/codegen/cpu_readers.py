"""How a CPU kernel turns codes into terms, and learns whether narrow lanes can take them."""

from typing import Any

import numpy as np

from ..arithmetic import Arithmetic, Lanes, NarrowLanes, Term
from ..arithmetic.base import FloatKind, scaled, treat_accumulator
from ..arithmetic.lanes import exponent_range
from ..numerics import F32, NO_EXPONENT, FloatFormat, Format, Values, decode
from .llvm import across_lanes, splat
from .llvm_function import Function, Variable
from .trace import as_value


class _Range:
    def __init__(self, f: Function, width: int, dtype: Any, low: int, high: int) -> None:
        self.f, self.sign = f, "u" if np.dtype(dtype).kind == "u" else "s"
        self.low, self.high = (Variable(f, splat(as_value(end, dtype), width)) for end in (low, high))

    def include(self, low: Values, high: Values) -> None:
        for row in self.f.each_row(low):
            self.low.set(np.minimum(self.low.get(), row))
        for row in self.f.each_row(high):
            self.high.set(np.maximum(self.high.get(), row))

    def ends(self) -> tuple[Values, Values]:
        return across_lanes(self.low.get(), f"{self.sign}min"), across_lanes(self.high.get(), f"{self.sign}max")


class Reader:
    def __init__(self, f: Function, arithmetic: Arithmetic, narrow: bool, fmt: Any, width: int) -> None:
        self.f, self.arithmetic, self.fmt, self.width = f, arithmetic, fmt, width
        self.lanes = NarrowLanes() if narrow else Lanes()
        self.exponents = _Range(f, width, np.int16, -NO_EXPONENT, NO_EXPONENT)

    def unscaled(self, codes: Values) -> Term:
        return self.arithmetic.unscaled(self.lanes, self.fmt, codes)

    def term(self, codes: Values, scale: Term | None) -> Term:
        """On narrow lanes its exponent is -128 or more."""
        term = scaled(self.unscaled(codes), scale) if scale else self.unscaled(codes)
        self.exponents.include(*exponent_range(term, bool(scale)))
        return Term(term.value, np.maximum(term.exponent, -128 if self.lanes.narrow else NO_EXPONENT))

    def ends(self) -> tuple[Values, Values]:
        """The lowest and highest exponents so far."""
        return self.exponents.ends()


class PlainReader(Reader):
    """For narrow lanes, in a third of the instructions. It is wrong for values that lie outside the windows."""

    @staticmethod
    def takes(arithmetic: Arithmetic, fmt: Format, vector_bytes: int) -> bool:
        if not (isinstance(fmt, FloatFormat) and arithmetic.model.has_plain_terms()):
            return False
        if not (fmt.signed and fmt.has_zero) or fmt.specials == "fnuz":
            return False
        if fmt.min_exponent == F32.min_exponent:
            return fmt.has_infinity and fmt.max_exponent == F32.max_exponent and not arithmetic.scale
        fits_f16 = fmt.fraction_bits <= 10 and fmt.max_magnitude >> fmt.fraction_bits < 31 and fmt.exponent_bits <= 5
        return fits_f16 and fmt.bias <= 15 and vector_bytes > 16  # older processors cannot widen an f16

    def __init__(self, f: Function, arithmetic: Arithmetic, narrow: bool, fmt: Any, width: int) -> None:
        super().__init__(f, arithmetic, narrow, fmt, width)
        assert isinstance(arithmetic.model, FloatKind)
        self.subnormals = arithmetic.model.input_subnormals
        self.sizes = _Range(f, width, fmt.code_dtype, np.iinfo(fmt.code_dtype).max, 0)

    def _exponent(self, size: Values) -> Values:
        fmt = self.fmt
        field = size.astype(np.promote_types(size.dtype, np.uint16)) >> fmt.fraction_bits
        exponent = field.astype(np.int16) - fmt.bias
        if fmt.min_exponent == F32.min_exponent:
            return exponent
        least = 1 if self.subnormals in ("keep", "flush_f32_range") else 1 << fmt.fraction_bits
        return np.where(
            size < least, NO_EXPONENT if self.arithmetic.scale else -128, np.maximum(exponent, fmt.min_exponent)
        )

    def _term_exponent(self, size: Values) -> Values:
        return self._exponent(size)

    def _value(self, codes: Values, size: Values) -> Values:
        fmt = self.fmt
        if fmt.min_exponent == F32.min_exponent:
            return decode(fmt, codes)
        sign = (codes >> (fmt.bits - 1)).astype(np.uint16) << 15
        half = ((size.astype(np.uint16) << (10 - fmt.fraction_bits)) | sign).view(np.float16)
        return half.astype(np.float32) * 2.0 ** (15 - fmt.bias)

    def unscaled(self, codes: Values) -> Term:
        size = (codes >> self.fmt.padding_bits) & ((1 << self.fmt.magnitude_bits) - 1)
        self.sizes.include(size - 1, size)  # a zero wraps round, and so is not the lowest
        value = treat_accumulator(self.lanes, self._value(codes, size), self.fmt, self.subnormals)
        return Term(value.astype(self.arithmetic.model.value_dtype(self.arithmetic, True)), self._term_exponent(size))

    def term(self, codes: Values, scale: Term | None) -> Term:
        return super().term(codes, scale) if scale else self.unscaled(codes)

    def ends(self) -> tuple[Values, Values]:
        below, largest = self.sizes.ends()
        if self.arithmetic.scale:
            low, high = super().ends()
        else:
            low = np.where(below + 1 == 0, -NO_EXPONENT, np.maximum(self._exponent(below + 1), self.fmt.min_exponent))
            high = self._exponent(largest)
        return low, np.where(largest > self.fmt.max_magnitude, 128, high)
