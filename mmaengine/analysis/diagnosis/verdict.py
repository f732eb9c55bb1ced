"""Whether a result errs no more than correct ones do, and whether that shows it to be correct."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, product

import numpy as np

from ...numerics import FloatFormat
from ...runtime import Array
from ...spec.catalog import get_format
from ..exact import Truth, exact_gemm
from ..observed import Observed
from ..problem import Inputs, Problem, Side, distance, stored_values
from .noise import Noise, excess
from .peers import other_orders, readings

_SAMPLE = 32  # rows and columns on which the readings of the inputs are compared
_LEAST_TILE = 16
_SURE = 6  # standard errors
_LEAST_EVIDENCE = 64  # outputs
_CASTS = ("bf16", "tf32")  # f16 has the precision of tf32


class Verdict:
    """Correct results are computed one by one, until they have shown errors as large as this one's, or run out.

    Errors are measured from the exact result of the inputs as the kernel took them, so what their conversion loses
    hides nothing. `inputs` are those; by default, the reading that comes nearest to `actual`. `truth` is of the
    inputs as given.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, problem: Problem, side: Side, actual: Observed, truth: Truth, order: str, inputs: Inputs | None = None
    ) -> None:
        self.problem, self.side, self.values = problem, side, actual.values
        seen, accumulator = problem.seen_inputs(side), side.unrounded.result
        bits = 24 + getattr(accumulator, "fraction_bits", accumulator.bits)
        own = truth if seen.equals(problem.inputs(side)) else exact_gemm(*seen, bits)
        self.inputs = inputs or self._nearest_reading(seen, own)
        self.exact = own if self.inputs.equals(seen) else exact_gemm(*self.inputs, bits)
        self.noise = self.plain = Noise.of(self.inputs, self.exact, accumulator)
        self.errors = excess(self.values, self.exact, side.result)
        self.is_coarse, self.unknown_overflows = False, 0
        self.is_certain = self.passes  # as accurate as plain floats, or a correct result bit for bit
        if self.is_certain:
            return
        self.noise = self.noise.allowing_bits(stored_values(self.exact.high, side.result), self.exact)
        for totals in chain([problem.values(side.unrounded)], other_orders(problem, side) if order == "any" else ()):
            stored = stored_values(totals, side.result)
            if isinstance(accumulator, FloatFormat):
                self.noise = self.noise.allowing(own.error_of(totals)).allowing_bits(stored, self.exact)
            same = distance(stored, self.values) == 0
            self.is_certain = self.exact is own and bool(same.all())
            # Overflow has no usual size, so only a correct result that overflows alike excuses it.
            overflows = ~np.isfinite(stored) | (not isinstance(accumulator, FloatFormat))
            self.errors = np.where(same & (overflows | self.is_certain), 0, self.errors)
            self.is_coarse = not self.is_certain and self.noise.is_coarse(self.values, self.exact)
            if self.passes:
                return
        if order == "any":
            unknown = self._may_overflow() & ~np.isfinite(self.values) & (self.errors > 0)
            self.errors, self.unknown_overflows = np.where(unknown, 0, self.errors), int(np.count_nonzero(unknown))

    def _may_overflow(self) -> Array:
        """Where some order of the finite terms may overflow, and that would give the result's infinity or NaN."""
        a, b, c = (np.where(np.isfinite(x), abs(x), 0) for x in self.inputs)
        is_large = a @ b + c > self.side.traits.accumulator.max
        return is_large & (np.isnan(self.values) | np.isfinite(self.exact.high))

    def _nearest_reading(self, seen: Inputs, own: Truth) -> Inputs:
        problem, side = self.problem, self.side
        if not side.traits.flushes_inputs and all(problem.is_exact(side.kernel, name) for name in problem.held):
            return seen
        floor = Noise.of(seen, own, side.unrounded.result).floor

        def straying(values: Array, exact: Truth, usual: Array) -> Array:
            return np.log1p(np.nan_to_num(excess(values, exact, side.result) / usual))

        astray = straying(self.values, own, floor)
        entry = int(astray.max((1, 2)).argmax())
        rows, columns = (np.argsort(-astray[entry].max(axis))[:_SAMPLE] for axis in (1, 0))
        values, usual = (x[entry][np.ix_(rows, columns)] for x in (self.values, floor))

        def remoteness(inputs: Inputs) -> float:
            a, b, c = inputs.take([entry], rows, columns)
            return float(straying(values, Truth(a @ b + c, 0, 0), usual).sum())

        return min(map(Inputs._make, product(*(readings(problem, side, role) for role in "abc"))), key=remoteness)

    @property
    @np.errstate(all="ignore")
    def passes(self) -> bool:
        return self.noise.admits(self.errors) and not self.is_coarse

    @np.errstate(all="ignore")
    def hidden_mistake(self) -> str | None:
        """A mistake that the error of correct results is large enough to hide, and that this result might have."""
        if self.is_certain:
            return None
        for name, totals in self._mistakes():
            errors = excess(stored_values(totals, self.side.result), self.exact, self.side.result)
            errors = np.where(np.isfinite(self.exact.high), errors, 0)
            hidden = self.noise.admits(errors) and not self.plain.admits(errors)
            if hidden and self.noise.level(self.errors) > self.noise.level(errors) / 2:
                return name
        return None

    def _mistakes(self) -> Iterator[tuple[str, Array]]:
        a, b, c = self.inputs
        yield "a result of zeros", np.zeros(c.shape)
        tile = max(self.side.atom.shape.k, _LEAST_TILE)
        if a.shape[-1] > tile:
            weights = np.nan_to_num(np.square(a).sum((0, 1)) * np.square(b).sum((0, 2)), posinf=0)
            start = tile * int(np.add.reduceat(weights, np.arange(0, len(weights), tile)).argmax())
            ks = slice(start, start + tile)
            yield f"a missing tile of {tile} k", self.exact.high - a[..., ks] @ b[:, ks]
        for name, cast in self._casts:
            slope, doubt = self._likeness(self.values, cast)
            if not slope + doubt < 1:
                yield f"inputs rounded to {name}", cast

    @np.errstate(all="ignore")
    def narrow_inputs(self) -> str | None:
        """The type that the errors, however small, show the inputs to have been rounded to."""
        for name, cast in self._casts if self.noise.count >= _LEAST_EVIDENCE else ():
            slope, doubt = self._likeness(self.values, cast)
            is_alike = abs(slope - 1) < 0.25 and doubt < 0.25
            if is_alike and abs(self._likeness(self.problem.values(self.side), cast)[0]) < 0.25:
                return name
        return None

    @cached_property
    def _casts(self) -> list[tuple[str, Array]]:
        """The results of inputs that were rounded to a type with fewer bits than the atom's."""
        bits = getattr(self.side.kernel.operands["a"].format, "fraction_bits", 0)
        formats = [fmt for fmt in map(get_format, _CASTS) if getattr(fmt, "fraction_bits", bits) < bits]
        return [(fmt.name, self.problem.inputs(self.side).cast_result(fmt)) for fmt in formats]

    def _likeness(self, values: Array, mistaken: Array) -> tuple[float, float]:
        """How much of a mistake's errors these values have, from 0 to 1, and how far off that may be."""
        own, marks = (self.exact.error_of(x) / self.noise.usual for x in (values, mistaken))
        usable = np.isfinite(own) & np.isfinite(marks)
        own, marks = (x[usable] - x[usable].sum() / usable.sum() for x in (own, marks))
        slope = own @ marks / (marks @ marks)
        # A few outputs that the mistake hits hard are as little evidence as any few.
        count = min(self.noise.count, 3 * (marks @ marks) ** 2 / np.sum(marks**4))
        return slope, _SURE * np.sqrt(np.sum((own - slope * marks) ** 2) / (marks @ marks) / count + count**-2)
