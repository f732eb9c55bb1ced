"""What a schedule computes, step by step, on any kind of value: steps that are recorded, or errors that are bounded."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, Generic, TypeVar

from ..arithmetic.lanes import fold_pairs
from ..isa import SCALE_OF, Atom
from ..numerics import F32, F64, Format, IntFormat
from .order import Order, Run, Sum, order_of
from .schedule import EPILOGUE, Schedule

Value = TypeVar("Value", bound=tuple[Any, ...])


class Walk(ABC, Generic[Value]):
    def __init__(self, kernel: Atom, schedule: Schedule, k: int) -> None:
        self.kernel, self.schedule, self.k = kernel, schedule, k
        self.atom = kernel.instruction or kernel
        self.wide = total_format(kernel.operands["d"].format)
        self.scales_each_run = kernel.scales_in_kernel and (kernel.scale_block or k) < k

    @abstractmethod
    def _run(self, ks: Run, c: Value | None = None) -> Value:
        """One accumulator's."""

    @abstractmethod
    def _operand(self, role: str, k: int | None = None) -> Value | None:
        """C, the bias, or the scale at `k`."""

    @abstractmethod
    def _constant(self, value: float) -> Value: ...

    @abstractmethod
    def _combined(self, first: Value, factors: Sequence[Value], addend: Value | None = None) -> Value:
        """first * factors + addend."""

    @abstractmethod
    def _stored(self, value: Value, type: Any) -> Value:
        """Rounded to a type, if there is one."""

    def _in_one_kernel(self, order: Sum, total: Value | None) -> Value | None:
        """A quicker way to `_sum`, if there is one."""
        return None

    def result(self) -> Value:
        order, c = order_of(self.schedule, self.kernel, self.k), self._operand("c")
        total = self._with_epilogue(order, c) if adds_c_last(self.kernel, self.schedule) else self._whole(order, c)
        return self._stored(total, self.schedule.result_format(self.kernel))

    def _with_epilogue(self, order: Order, c: Value | None) -> Value:
        schedule = self.schedule
        # A total that is stored after each part passes through the epilogue each time, as the next one's C.
        serial = order if isinstance(order, Sum) and order.total_type and order.join in (None, "in_order") else None
        terms = self._terms(serial) if serial else iter([self._whole(order, None)])
        product, factors = self._scaled(next(terms))
        if schedule.product_type or schedule.fuse in ("beta", "nothing"):
            product, factors = self._stored(self._combined(product, factors), schedule.product_type), []
        beta = [] if schedule.beta in (None, 1) else [self._constant(schedule.beta or 0)]
        if c is None or schedule.beta == 0:  # as in BLAS, 0 hides a NaN
            total = self._combined(product, factors)
        elif schedule.fuse == "beta":
            total = self._combined(c, beta, product)
        else:
            total = self._combined(product, factors, self._combined(c, beta))
        total = self._combined(total, [], self._operand("bias"))
        for term in terms:
            total = self._combined(*self._scaled(term), self._stored(total, serial and serial.total_type))
        return self._stored(total, serial and serial.total_type)

    def _scaled(self, value: Value) -> tuple[Value, list[Value]]:
        """A sum on its way into the epilogue, and the factors that it has yet to be multiplied by."""
        has_scales = self.kernel.scales_in_kernel and not self.scales_each_run
        value, factors = self._with_scales(value, 0) if has_scales else (value, [])
        return value, factors if self.schedule.alpha is None else [*factors, self._constant(self.schedule.alpha)]

    def _whole(self, order: Order, c: Value | None) -> Value:
        if not isinstance(order, Sum):
            return self._run(order, c)
        return self._in_one_kernel(order, c) or self._sum(order, c or self._constant(0))

    def _term(self, order: Order) -> Value:
        return self._sum(order, None) if isinstance(order, Sum) else self._run(order)

    def _terms(self, order: Sum) -> Iterator[Value]:
        for term in order.terms:
            yield self._stored(self._combined(*self._scaled_term(term)), order.part_type)

    def _sum(self, order: Sum, total: Value | None) -> Value:
        def add(x: Value | None, y: Value, factors: Sequence[Value] = ()) -> Value:
            return self._stored(self._combined(y, factors, x), order.total_type)

        if order.join in ("pairs", "halves"):
            return add(total, _tree(add, order, self._terms(order)))
        for term in order.terms:
            value, scales = self._scaled_term(term)
            if order.part_type:
                value, scales = self._stored(self._combined(value, scales), order.part_type), []
            total = add(total, value, scales)
        assert total is not None
        return total

    def _with_scales(self, value: Value, k: int) -> tuple[Value, list[Value]]:
        """With the first scale applied, if one comes first, and those that are left."""
        scales = {factor: scale for factor, role in SCALE_OF.items() if (scale := self._operand(role, k))}
        first = scales.pop(self.schedule.scale_first or "both", None)
        return self._combined(value, [first] if first else []), list(scales.values())

    def _scaled_term(self, term: Order) -> tuple[Value, list[Value]]:
        return (
            self._with_scales(self._term(term), term[0])
            if self.scales_each_run and not isinstance(term, Sum)
            else (self._term(term), [])
        )


def total_format(d: Format) -> Format:
    """What a kernel adds its parts in."""
    return d if d == F64 or isinstance(d, IntFormat) else F32


def adds_c_last(atom: Atom, schedule: Schedule) -> bool:
    """Whether there is an epilogue."""
    return atom.instruction is not None or not EPILOGUE.isdisjoint(schedule.options)


def _tree(add: Callable[[Value, Value], Value], order: Sum, terms: Iterable[Value]) -> Value:
    """Neighbours first, or else each term with the one that lies half a power of two on."""
    level = list(terms)
    while order.join == "halves" and len(level) > 1:
        half = 1 << (len(level) - 1).bit_length() - 1
        level = [reduce(add, level[at::half]) for at in range(half)]
    return fold_pairs(add, level)
