"""A schedule walked once and remembered: accumulators, and the casts between them, joined into as few as may be."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic.base import F32_NAN, FloatKind
from ..isa import ROLES, Atom
from ..numerics import S32, Cast, Combine, Format, IntFormat, Nested, Piece, Store, decode, encode, nested, zero_for_nan
from ..spec.catalog import get_format
from .order import Run, Sum
from .schedule import PIECES, Schedule
from .walk import Walk


class Given(NamedTuple):
    """C, the bias, or one `block` along K of a kernel's scales."""

    role: str
    block: int | None = None


Input = int | Given | np.generic  # an earlier step by its number, an operand, or a constant's code


class Product(NamedTuple):
    """What one accumulator comes to."""

    ks: Run
    start: int | Given | None
    result: Format
    pieces: tuple[int, int] | None = None  # those of A and B that it multiplies


class Step(NamedTuple):
    cast: Cast
    inputs: tuple[Input, ...]
    result: Format


@dataclass(frozen=True, eq=False)
class Program:
    """Each step comes as soon as its inputs have, and is used once. The last gives D."""

    kernel: Atom
    schedule: Schedule
    k: int
    steps: dict[int, Product | Step]
    every: int | None  # if the first step stands for all the parts of K, their length
    wide: Format  # of the totals and the constants

    @cached_property
    def result(self) -> Format:
        return next(reversed(self.steps.values())).result

    @cached_property
    def products(self) -> dict[int, Product]:
        return {number: step for number, step in self.steps.items() if isinstance(step, Product)}

    @cached_property
    def runs(self) -> dict[int, Run]:
        """In order, by their `id`s. The products of pieces share theirs."""
        return {id(step.ks): step.ks for step in self.products.values()}

    def pieces(self, role: str) -> tuple[Cast, ...]:
        """What gives each piece of A or B, from the largest down."""
        if not self.schedule.pieces:
            return ()
        pieces, target = PIECES[self.schedule.pieces], getattr(self.kernel.arithmetic, role)
        return tuple(Piece(target, pieces.rounding, earlier) for earlier in range(1 + max(map(max, pieces.products))))


@lru_cache(256)
def program_of(
    kernel: Atom, schedule: Schedule, k: int, roles: tuple[str, ...], most_sums: int, parts_as_one: bool = False
) -> Program:
    """For a job with operands in these roles. No cast takes more than `most_sums` results of earlier steps."""
    return _Recording(kernel, schedule, k, roles, most_sums, parts_as_one).program()


class _Formula(NamedTuple):
    """A value that is no step yet, in case what uses it can share a cast with it."""

    cast: Nested | None  # None: it is its one input
    inputs: tuple[Input, ...]
    format: Format
    sums: int = 0


class _Recording(Walk[_Formula]):
    def __init__(
        self, kernel: Atom, schedule: Schedule, k: int, roles: tuple[str, ...], most_sums: int, parts_as_one: bool
    ) -> None:
        super().__init__(kernel, schedule, k)
        self.roles, self.most_sums, self.parts_as_one = roles, most_sums, parts_as_one
        self.d = self.atom.operands["d"].format
        self.steps: list[Product | Step] = []
        self.latest_product: list[int] = []  # that each step waits for
        self.every: int | None = None

    def program(self) -> Program:
        self._settled(self.result())
        in_order = sorted(range(len(self.steps)), key=self.latest_product.__getitem__)
        return Program(
            self.kernel, self.schedule, self.k, {at: self.steps[at] for at in in_order}, self.every, self.wide
        )

    def _recorded(self, step: Product | Step) -> _Formula:
        number = len(self.steps)
        awaited = [self.latest_product[x] for x in step.inputs if type(x) is int] if isinstance(step, Step) else []
        self.steps.append(step)
        self.latest_product.append(max(awaited, default=number))
        return _Formula(None, (number,), step.result, 1)

    def _settled(self, value: _Formula) -> _Formula:
        return self._recorded(Step(value.cast, value.inputs, value.format)) if value.cast else value

    def _applied(self, cast: Cast, result: Format, *values: _Formula) -> _Formula:
        terms = list(values)
        while (sums := sum(counts := [term.sums for term in terms])) > self.most_sums:
            largest = counts.index(max(counts))
            terms[largest] = self._settled(terms[largest])
        inputs = tuple(each for term in terms for each in term.inputs)
        return _Formula(nested(cast, *(term.cast for term in terms)), inputs, result, sums)

    def _in_one_kernel(self, order: Sum, total: _Formula | None) -> _Formula | None:
        if isinstance(self.wide, IntFormat) and not self.atom.arithmetic.traits.saturates:
            return self._run(range(self.k), total)  # sums that wrap are the same in any order
        length = order.part_length if self.parts_as_one and not self.schedule.pieces else None
        if not length or length % self.atom.shape.k:
            return None
        self.every = length
        return self._recorded(Product(range(self.k), total and Given("c"), self.wide))

    def _run(self, ks: Run, c: _Formula | None = None) -> _Formula:
        if not self.schedule.pieces:
            return self._recorded(Product(ks, c and Given("c"), self.d))
        *smaller, largest = PIECES[self.schedule.pieces].products
        start: Any = None
        for pieces in smaller:
            total = self._recorded(Product(ks, start, self.d, pieces))
            (start,) = total.inputs
        # An infinity leaves NaN for its smaller pieces, and the largest product alone is then right.
        (start,) = self._settled(self._applied(zero_for_nan, self.d, total)).inputs
        return self._recorded(Product(ks, start, self.d, largest))

    def _operand(self, role: str, k: int | None = None) -> _Formula | None:
        if role not in self.roles:
            return None
        block = None if k is None else int(k) // ROLES[role].k_per_element(self.kernel)
        return _Formula(None, (Given(role, block),), self.kernel.operands[role].format)

    def _constant(self, value: Any) -> _Formula:
        code: Any = np.array(value, self.wide.dtype).view(self.wide.code_dtype)[()]
        return _Formula(None, (code,), self.wide)

    def _combined(self, first: _Formula, factors: Sequence[_Formula], addend: _Formula | None = None) -> _Formula:
        if not factors and addend is None:
            return first
        values = (first, *factors, addend) if addend else (first, *factors)
        cast = _combination(self.atom, self.wide, len(factors), *(value.format for value in values))
        return self._applied(cast, cast.result, *values)

    def _stored(self, value: _Formula, type: Any) -> _Formula:
        if type is None or (fmt := get_format(type)) == value.format:
            return value
        return self._applied(Store(value.format, fmt), fmt, value)  # type: ignore[arg-type]


@lru_cache(1024)
def _combination(atom: Atom, wide: Format, factors: int, *formats: Format) -> Combine:
    """Its NaN is the model's own."""
    result = S32 if all(isinstance(fmt, IntFormat) for fmt in formats) else wide
    model, d, nan = atom.arithmetic.model, atom.arithmetic.d, F32_NAN
    if isinstance(model, FloatKind):
        nan = int(encode(result, decode(d, np.array([model.nan], d.code_dtype)))[0])
    return Combine(formats, factors, result, nan)
