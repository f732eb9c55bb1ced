"""Decoded operands in a thread's scratch memory, laid out for the steps that will read them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arithmetic import Arithmetic, Lanes, NarrowLanes, Term
from ..numerics import Values
from .llvm import splat
from .llvm_function import Function


class StoredTerms:
    """A's terms lie along k, and B's in rows of `width`."""

    def __init__(self, f: Function, arithmetic: Arithmetic, narrow: bool, width: int, places: Sequence[Values]) -> None:
        """`places` are for A's values and exponents, and B's. A term may take 8 bytes and 4."""
        self.f, self.arithmetic, self.narrow, self.width = f, arithmetic, narrow, width
        self.exponents = np.dtype(self._exponent_dtype())
        values = self._value_dtype()
        self.a_values, self.a_exponents, self.b_values, self.b_exponents = map(
            f.buffer, places, (values, np.int32, values, self.exponents)
        )

    def _value_dtype(self) -> Any:
        return self.arithmetic.model.value_dtype(self.arithmetic, self.narrow)

    def _exponent_dtype(self) -> Any:
        return np.int8 if self.narrow else np.int16

    def tile_lanes(self) -> Lanes:
        return NarrowLanes() if self.narrow else Lanes()

    def into_lanes(self, sums: Values) -> Values:
        """From the order of their columns."""
        return sums

    def out_of_lanes(self, sums: Values) -> Values:
        return sums

    def put_a(self, at: Values, term: Term, count: int) -> None:
        self.a_values.store(at, term.value)
        if self.arithmetic.model.aligns:  # repeated to fill 32 bits, since only such a broadcast is a plain load
            word = term.exponent.astype(self.exponents).view(f"u{self.exponents.itemsize}").astype(np.int32)
            self.a_exponents.store(at, word * (0x01010101 if self.exponents.itemsize == 1 else 0x00010001))

    def put_b(self, depth: Values, row: Callable[[Values], Term]) -> None:
        with self.f.loop(0, depth) as k:
            term = row(k)
            self.b_values.store(k * self.width, term.value)
            if self.arithmetic.model.aligns:
                self.b_exponents.store(k * self.width, term.exponent)

    def b_row(self, k: Values) -> Term:
        return Term(self.b_values.load(k * self.width, self.width), self.b_exponents.load(k * self.width, self.width))

    def a_term(self, at: Values) -> Term:
        return Term(self.a_values.load(at), splat(self.a_exponents.load(at), self.width, self.exponents))
