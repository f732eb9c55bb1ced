"""Steps in which one fused multiply-add aligns a product and adds it. narrow_lanes.md says why that is exact."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from ..arithmetic import NarrowLanes, Term
from ..arithmetic.lanes import CHAIN
from ..numerics import Rounding, Values, bits_of, multiply_add
from ..numerics.primitives import add_exponents
from ..numerics.rounding import binade, reciprocal
from .cpu_terms import StoredTerms
from .llvm import ones_in, regrouped, shuffled, splat
from .llvm_function import Variable
from .trace import as_value


def _interleaved(x: Values, y: Values, order: Any) -> Values:
    """For each lane in `order`, x's and then y's."""
    return shuffled(x, y, np.stack([order, np.add(order, len(order))], axis=1).flat)


def _wide_order(width: int) -> Any:
    """The column in each float64 lane: the order in which a processor interleaves 32-bit lanes at least cost."""
    return np.arange(width).reshape(-1, min(width, 16) // 4, 2, 2).swapaxes(1, 2).ravel()


class ChainedTerms(StoredTerms):
    """In place of a chain's exponents are words with two each, and then a word of signs.

    That has a bit for each positive term and one for each negative. A's halves are the other way round from B's.
    """

    def _value_dtype(self) -> Any:
        return self.arithmetic.model.chain_dtype(self.arithmetic)

    @property
    def length(self) -> int:
        return min(self.arithmetic.period, CHAIN)

    def put_a(self, at: Values, term: Term, count: int) -> None:
        assert count == self.length
        value = term.value.astype(self.a_values.dtype)
        self.a_values.store(at, np.where(value == 0, value, (bits_of(value) | 1).view(value.dtype)))
        lowered = np.maximum(term.exponent - 1, -128).astype(np.int8)  # so that a sum's top bit, flipped, biases it
        self.a_exponents.store(at, regrouped(lowered, np.uint16).astype(np.int32) * 0x10001)
        negative, positive = (regrouped(x, f"u{count // 8}").astype(np.int32) for x in (term.value < 0, term.value > 0))
        self.a_exponents.store(at + count // 2, (negative | positive << CHAIN) << CHAIN - count)

    def put_b(self, depth: Values, row: Callable[[Values], Term]) -> None:
        f, width = self.f, self.width
        order = _wide_order(width) if self.b_values.dtype == np.float64 else range(width)
        with f.loop(0, depth, self.length) as first:
            negative, zero = (Variable(f, splat(as_value(0, np.uint16), width)) for _ in range(2))
            with f.loop(first, first + self.length, 2) as k:
                terms = row(k), row(k + 1)
                for place, (value, exponent) in enumerate(terms):
                    self.b_values.store((k + place) * width, shuffled(value, value, order))
                    negative.set(negative.get() >> 1 | (bits_of(value) >> 16).astype(np.uint16) & 0x8000)
                    zero.set(zero.get() >> 1 | (exponent + 126).view(np.uint16) & 0x8000)
                pairs = terms[0].exponent & 0xFF | terms[1].exponent << 8
                pairs = shuffled(pairs, pairs, np.arange(width).reshape(2, -1).T.ravel())  # two columns a word
                self.b_exponents.store((first + k) * width, regrouped(pairs, np.int8))
            signs = _interleaved(~negative.get() & ~zero.get(), negative.get() & ~zero.get(), range(width))
            self.b_exponents.store((2 * first + self.length) * width, regrouped(signs, np.int8))

    def lanes(self, a_at: Values, k: Values, a: list[Term], b: list[Term]) -> "ChainedLanes":
        """For the step with these terms, which start there in A and at that row of B."""
        width, length, sums, negatives = self.width, self.length, [], []

        def b_bytes(row: int, count: int) -> Values:
            return self.b_exponents.load((2 * k + row) * width, count * width)

        for first in range(0, len(b), length):
            for place in range(0, length, 2):
                pair = splat(self.a_exponents.load(a_at + (first + place // 2)), 2 * width, np.int8)
                sums.append(add_exponents(pair, b_bytes(2 * first + place, 2)))
            signs = regrouped(b_bytes(2 * first + length, 4), np.int32)
            negatives.append(ones_in(signs & self.a_exponents.load(a_at + (first + length // 2))))
        top = reduce(np.maximum, sums)
        top = regrouped(np.maximum(top, regrouped(regrouped(top, np.uint16) << 8, np.int8)), np.uint16)
        factors = [(x.value, y.value) for x, y in zip(a, b, strict=True)]
        return ChainedLanes(factors, (top >> 1 & 0x7F80) ^ 0x4000, negatives, width)


class ChainedLanes(NarrowLanes):
    """Lanes for one step, on a processor that is rounding toward zero. A unit is given by its float32's bits."""

    def __init__(self, factors: list[tuple[Values, Values]], top: Values, negatives: list[Values], width: int) -> None:
        """`top` is the products' largest exponent, as the upper half of a float32. `negatives` counts each chain's."""
        super().__init__()
        self.factors, self.top, self.negatives, self.width = factors, top, negatives, width
        self.early: list[Values] = []  # all that the chains, and what follows them, need of what comes before
        self.links: list[list[Values]] = []  # each chain's sums

    def step_unit(self, terms: Iterable[Term], floor: int | None, c: Values, c_lowest: int, bits: int) -> Values:
        lowest = self.lowest_exponent if floor is None else max(floor, self.lowest_exponent)
        words = regrouped(np.maximum(self.top, lowest + 127 << 7), np.int32)
        top = shuffled(words << 16, words & -0x10000, range(self.width))
        return np.maximum(top, bits_of(binade(c))) - (bits << 23)

    def size_of(self, unit: Values, dtype: Any) -> Values:
        return unit.view(np.float32).astype(dtype)

    def add_aligned(self, values: Sequence[Values], unit: Values, rounding: Rounding, limits: Sequence[int]) -> Values:
        length, starts = len(self.factors) // len(self.negatives), list(self.negatives)
        starts[-1] = starts[-1] + (values[-1] * reciprocal(unit.view(np.float32))).astype(np.int32)
        self.early.append(unit)
        counts = [self._chain(self.factors[at * length :][:length], unit, start) for at, start in enumerate(starts)]
        return self.add(counts, [limits[0] * length] * (len(starts) - 1) + [limits[0] * length + limits[-1]])

    def _chain(self, factors: list[tuple[Values, Values]], unit: Values, start: Values) -> Values:
        def added(total: Values) -> Values:
            self.early.append(total)
            self.links.append([*accumulate(factors, lambda total, pair: multiply_add(*pair, total), initial=total)][1:])
            return self.links[-1][-1]

        one = int(bits_of(np.float32(1)))
        if factors[0][0].dtype == np.float32:
            lever = unit + (int(bits_of(np.float32(1.5 * 2.0**23))) - one)
            return bits_of(added((lever + start).view(np.float32))) - lever
        lever = (unit.view(np.uint32) >> 3).view(np.int32) + (
            int(bits_of(np.float64(1.5 * 2.0**52)) >> 32) - (one >> 3)
        )
        order = _wide_order(self.width)
        words = regrouped(added(regrouped(_interleaved(start, lever, order), np.float64)), np.int32)
        return shuffled(words, words, 2 * np.argsort(order))
