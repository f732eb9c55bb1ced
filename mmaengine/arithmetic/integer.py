"""Exact integer sums that wrap or saturate at 32 bits."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ..errors import SpecError
from ..numerics import S32, IntFormat, Values, multiply_add
from .base import Arithmetic, Group, Kind
from .lanes import Lanes, Term
from .loss import Loss
from .traits import Traits


class Integer(Kind, frozen=True, kw_only=True, tag="integer"):
    saturate: bool
    group: Group | None = None  # products between two clamps, if fewer than the instruction's
    product: Literal["multiply", "xor"] = "multiply"  # of two bits, the first is their AND

    @property
    def windowed(self) -> bool:
        return False

    def check(self, arithmetic: Arithmetic) -> None:
        small = all(isinstance(fmt, IntFormat) and fmt.bits <= 16 for fmt in (arithmetic.a, arithmetic.b))
        if not small or not arithmetic.c == arithmetic.d == S32 or arithmetic.scale:
            raise SpecError("kind integer takes integers of up to 16 bits, an s32 accumulator and no scales")
        if self.product == "xor" and not arithmetic.a.bits == arithmetic.b.bits == 1:
            raise SpecError("product xor takes operands of one bit")
        if arithmetic.k % self.period(arithmetic.k):
            raise SpecError(f"group {self.group} does not divide K = {arithmetic.k}")

    def period(self, k: int) -> int:
        return min(self.group or k, k) if self.saturate else math.gcd(k, 32)

    def has_narrow_lanes(self, arithmetic: Arithmetic) -> bool:
        """float32 holds such sums exactly, and multiplies faster than int32 does."""
        return arithmetic.period << (arithmetic.a.bits + arithmetic.b.bits) <= 1 << 24

    def value_dtype(self, arithmetic: Arithmetic, narrow: bool) -> type[Any]:
        return np.float32 if narrow else np.int64

    def term(self, arithmetic: Arithmetic, fmt: IntFormat, value: Values) -> Term:
        return Term(value, value & 0)

    def fold(self, arithmetic: Arithmetic, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values) -> Values:
        if self.product == "xor":  # the square of the difference
            a = b = [Term(x.value - y.value, x.exponent) for x, y in zip(a, b, strict=True)]
        total = a[0].value * b[0].value
        for x, y in zip(a[1:], b[1:], strict=True):
            total = multiply_add(x.value, y.value, total)
        total = total.astype(np.int32 if lanes.narrow else np.int64)
        c = c.astype(total.dtype)
        if self.saturate:  # clamping C first keeps the sum itself in range
            c = np.minimum(np.maximum(c, S32.min - np.minimum(total, 0)), S32.max - np.maximum(total, 0))
        return (c + total).astype(np.int32)

    def loss(self, arithmetic: Arithmetic) -> Loss:
        return Loss()

    def traits(self, arithmetic: Arithmetic) -> Traits:
        return Traits(S32, saturates=self.saturate, xors=self.product == "xor")

    def describe(self) -> str:
        total = "The count of k at which A and B differ" if self.product == "xor" else "The sum"
        if not self.saturate:
            return f"{total} is exact, and wraps at 32 bits."
        when = f"after each {self.group} products" if self.group else "once, after the instruction's whole sum"
        return f"{total} is exact, and is clamped to 32 bits {when}."
