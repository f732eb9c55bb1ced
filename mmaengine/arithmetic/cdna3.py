"""CDNA3's staged step: the products are aligned and added among themselves, and only then meet C."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from ..errors import SpecError
from ..numerics import F32, Values
from ..support import sentences
from .base import Arithmetic, Bits, FloatKind, add_in_clusters, products
from .lanes import NARROW_ALIGNMENT_BITS, Lanes, Term
from .loss import Loss, chain, rounding_loss
from .traits import Habit


class Staged(FloatKind, frozen=True, kw_only=True, tag="staged"):
    aligns = True

    alignment_bits: Bits  # for the products, and for C
    sum_bits: Bits  # for the products' sum, when it meets C
    total_bits: Bits  # below the total's leading bit, before it is rounded
    ways: Annotated[int, msgspec.Meta(ge=1, le=4)] = 1  # separate sums, to which the products go in turn
    c_reach: Bits | None = None  # a C whose exponent lies further than this below the top counts as zero

    def check_formats(self, arithmetic: Arithmetic) -> None:
        super().check_formats(arithmetic)
        if arithmetic.d != F32 or self.period(arithmetic.k) % self.ways or self.sum_bits < self.alignment_bits:
            raise SpecError("kind staged needs an f32 result, ways dividing the group, and sum_bits >= alignment_bits")

    def has_narrow_lanes(self, arithmetic: Arithmetic) -> bool:
        fits = self.period(arithmetic.k) << (self.alignment_bits + 2) <= 1 << 31 and self.sum_bits <= 32
        return fits and self.alignment_bits in NARROW_ALIGNMENT_BITS and super().has_narrow_lanes(arithmetic)

    def fold(self, arithmetic: Arithmetic, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values) -> Values:
        terms = products(a, b)
        if not lanes.narrow:  # by way of float64's own overflow, a product of 2^128 or more is infinite
            terms = [Term(value * 2.0**896 * 2.0**-896, exponent) for value, exponent in terms]
        count, product_unit = add_in_clusters(
            lanes, [terms[way :: self.ways] for way in range(self.ways)], self.alignment_bits, "toward_zero"
        )
        c_exponent = np.maximum(lanes.exponent(c, F32.min_exponent), F32.min_exponent)
        top = np.maximum(product_unit + self.alignment_bits, c_exponent)
        if self.c_reach:
            c = np.where((c_exponent < top - self.c_reach) & (abs(c) < np.inf), 0, c)
        (c_count,) = lanes.align([c], top - self.alignment_bits, "down")
        count = lanes.coarsen(count.astype(np.float64), product_unit, top - self.sum_bits)
        count = count + c_count.astype(np.float64) * 2.0 ** (self.sum_bits - self.alignment_bits)
        result = lanes.floor_and_round(count, top - self.sum_bits, self.total_bits)
        return lanes.set_nan(result, result != result, F32, self.nan)

    def loss(self, arithmetic: Arithmetic) -> Loss:
        cut, sum_cut = 2.0**-self.alignment_bits, 2.0**-self.sum_bits
        of_products = (arithmetic.period + (self.ways if self.ways > 1 else 0) + 1) * cut + sum_cut
        of_products += 2.0**-self.c_reach if self.c_reach else 0
        # A C that sets the exponent fits in 23 bits below it.
        of_accumulator = sum_cut + (cut if self.alignment_bits < F32.fraction_bits else 0)
        aligning = Loss(of_accumulator, of_products, (cut + sum_cut) * F32.smallest_normal)
        return chain(aligning, rounding_loss(F32, "down", self.total_bits), rounding_loss(F32))

    def ignores_zeros(self, arithmetic: Arithmetic) -> bool:
        return min(self.alignment_bits, self.total_bits) >= F32.fraction_bits

    def own_traits(self, arithmetic: Arithmetic) -> dict[str, Any]:
        return {"widths": tuple(filter(None, (self.alignment_bits, self.sum_bits, self.total_bits, self.c_reach)))}

    def neutral_parameters(self, group: int) -> dict[Habit, dict[str, Any]]:
        return super().neutral_parameters(group) | {"alignment": {"c_reach": None}}

    def describe(self) -> str:
        return sentences(
            f"Each step cuts up to {self.group} exact products toward zero to {self.alignment_bits} bits below their "
            "largest exponent, and adds them.",
            self.ways > 1 and f"They go in turn to {self.ways} such sums, which are rounded down to the coarsest.",
            f"Below the larger of that exponent and C's, the sum is rounded down to {self.sum_bits} bits and C to "
            f"{self.alignment_bits}.",
            self.c_reach and f"A C more than {self.c_reach} bits below counts as zero.",
            f"The total is rounded down to {self.total_bits} bits, then to nearest even.",
            f"A product of 2^128 or more is infinite. {self.describe_specials()}",
        )
