"""bf16 read two codes to a word, for a B that goes straight to the steps. It takes a quarter fewer instructions.

Lanes hold the even columns and then the odd ones. A code without its sign stands for its exponent, since the
fraction below that changes neither a sum's exponent nor which is the largest.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from ..arithmetic import Arithmetic, NarrowLanes, Term
from ..numerics import BF16, Values
from .cpu_readers import PlainReader
from .cpu_terms import StoredTerms
from .llvm import regrouped, shuffled


def takes_pairs(arithmetic: Arithmetic) -> bool:
    """Kinds whose terms are float32 use their exponents only to find the largest."""
    return arithmetic.b == BF16 and arithmetic.model.value_dtype(arithmetic, True) == np.float32


def _upper_halves(codes: Values, width: int) -> Values:
    words = regrouped(codes, np.int32)
    return shuffled(words << 16, words & -0x10000, range(width))


class PairReader(PlainReader):
    def _value(self, codes: Values, size: Values) -> Values:
        return _upper_halves(codes, self.width).view(np.float32)

    def _term_exponent(self, size: Values) -> Values:
        return size.view(np.int16)


class PairedTerms(StoredTerms):
    def _exponent_dtype(self) -> type[np.int16]:
        return np.int16

    def put_a(self, at: Values, term: Term, count: int) -> None:
        super().put_a(at, Term(term.value, term.exponent << BF16.fraction_bits), count)

    def into_lanes(self, sums: Values) -> Values:
        return shuffled(sums, sums, np.arange(self.width).reshape(-1, 2).T.ravel())

    def out_of_lanes(self, sums: Values) -> Values:
        return shuffled(sums, sums, np.arange(self.width).reshape(2, -1).T.ravel())

    def tile_lanes(self) -> NarrowLanes:
        return _PairedLanes(self.width)


class _PairedLanes(NarrowLanes):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def top_exponent(self, terms: Iterable[Term]) -> Values:
        top = reduce(np.maximum, (term.exponent for term in terms))
        top = np.maximum(top, self.lowest_exponent + BF16.bias << BF16.fraction_bits)
        return (_upper_halves(top, self.width) >> 16 + BF16.fraction_bits) - BF16.bias
