"""What a kernel can lose round its accumulators: a schedule's steps, taken on bounds instead of on numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...arithmetic.loss import Loss, rounding_loss
from ...isa import ALL, FACTORS, ROLES, SCALE_OF
from ...numerics import F64, FloatFormat, Format, Piece
from ...runtime import HOST, PADDING, PIECES, Array, Job, Run, Walk, order_of, runs_of
from ...spec.catalog import get_format
from ...support import round_up
from ..problem import Side
from ..terms import xor_as_products
from .accumulator import Operands, in_any_order, in_one_chain, load, sizes_of, slack_of


class Estimate(NamedTuple):
    """A kernel's value is within `error` of an exact one, which is within `slack` of `total`."""

    total: Array
    format: Format
    slack: Array = 0.0
    error: Array = 0.0

    @property
    def reach(self) -> Array:
        return abs(self.total) + self.slack + self.error

    def rounded(self, fmt: Format) -> "Estimate":
        loss = rounding_loss(fmt) if isinstance(fmt, FloatFormat) else Loss()
        error = self.error + loss.of_accumulator * self.reach + loss.absolute
        return Estimate(self.total, fmt, self.slack, np.where(self.reach <= fmt.max, error, np.inf))


class StatedOrder(Walk[Estimate]):
    def __init__(self, side: Side, x: Operands, others: dict[str, Array]) -> None:
        """`others` are C, the bias and the kernel's scales, where there are any."""
        super().__init__(side.kernel, side.schedule, x.a.shape[-1])
        self.x, self.others, self.span = x, others, ROLES["a"].k_per_element(self.atom)

    def bound(self) -> Array:
        return self.result().error

    def _accumulated(self, x: Operands) -> Estimate:
        total, slack, error = in_one_chain(self.atom.arithmetic, x, self.span)
        return Estimate(total.astype(np.float64), self.atom.arithmetic.d, slack, error)

    def _run(self, ks: Run, c: Estimate | None = None) -> Estimate:
        def taken(array: Array, axis: int) -> Array:
            if isinstance(ks, range):
                return array[(ALL,) * axis + (slice(ks.start, ks.stop, ks.step),)]
            return np.where(np.expand_dims(ks == PADDING, tuple(range(1, 3 - axis))), 0, array.take(ks, axis))

        x = self.x
        start = np.zeros(x.c.shape) if c is None else c.total
        x = Operands(taken(x.a, 2), taken(x.b, 1), start, taken(x.a_sizes, 2), taken(x.b_sizes, 1))
        if self.atom.arithmetic.traits.xors:
            a, b = xor_as_products(x.a, x.b)
            x = Operands(a, b, start, a, b)
        if not self.schedule.pieces:
            return self._accumulated(x)
        found = self._accumulated(self._in_pieces(x))
        a, b = x.a.astype(np.float64), x.b.astype(np.float64)
        total, slack = a @ b, slack_of(abs(a) @ abs(b), len(ks), a.dtype)
        return Estimate(total, found.format, slack, found.error + found.slack + abs(total - found.total) + slack)

    def _in_pieces(self, x: Operands) -> Operands:
        """The products of the pieces, one after another along K."""
        pieces: Any = PIECES[self.schedule.pieces or ""]
        fmt: Any = self.atom.arithmetic.a
        jobs = [
            Job(
                self.atom.dense,
                *(
                    HOST.apply(Piece(fmt, pieces.rounding, earlier), whole.astype(np.float32).view(np.uint32))[0]
                    for earlier, whole in zip(pair, x, strict=False)
                ),
            )
            for pair in pieces.products
        ]
        padded = [job.padded(k=round_up(x.a.shape[-1], self.atom.shape.k)) for job in jobs]
        (a, a_sizes), (b, b_sizes) = (
            np.concatenate([load(job, role) for job in padded], 1 + ROLES[role].axis("k")).astype(np.float64)
            for role in FACTORS
        )
        return Operands(a, b, x.c, a_sizes, b_sizes)

    def _operand(self, role: str, k: int | None = None) -> Estimate | None:
        if (values := self.others.get(role)) is None:
            return None
        return Estimate(
            values if k is None else ROLES[role].cut(values, self.kernel, k=[k]), self.kernel.operands[role].format
        )

    def _constant(self, value: float) -> Estimate:
        return Estimate(np.array(value, self.wide.dtype).astype(np.float64), self.wide)

    def _combined(self, first: Estimate, factors: Sequence[Estimate], addend: Estimate | None = None) -> Estimate:
        if not factors and addend is None:
            return first
        value = first if isinstance(first.format, FloatFormat) else first.rounded(self.wide)
        if factors:
            factor = factors[0]
            for each in factors[1:]:
                factor = _times(factor, each).rounded(self.wide)
            value = _times(value, factor)
        if addend is not None:
            value = value.rounded(self.wide) if factors else value  # so that it holds whether or not they are fused
            total = value.total + addend.total
            value = Estimate(
                total, self.wide, value.slack + addend.slack + abs(total) * F64.eps, value.error + addend.error
            )
        return value.rounded(self.wide)

    def _stored(self, value: Estimate, type: Any) -> Estimate:
        return value if not type or get_format(type) == value.format else value.rounded(get_format(type))


def _times(x: Estimate, y: Estimate) -> Estimate:
    total = x.total * y.total
    slack = x.slack * abs(y.total) + (abs(x.total) + x.slack) * y.slack + abs(total) * F64.eps
    return Estimate(total, x.format, slack, x.error * y.reach + (abs(x.total) + x.slack) * y.error)


class AnyOrder(StatedOrder):
    """Each block of K that shares a scale is summed in any order, and the blocks and parts are joined in any."""

    def __init__(self, side: Side, x: Operands, others: dict[str, Array], moved: Array) -> None:
        super().__init__(side.uncut, x, others)
        self.side, self.moved = side, moved

    def _accumulated(self, x: Operands) -> Estimate:
        slack = slack_of(sizes_of(x.a_sizes, x.b_sizes) + abs(x.c), x.a.shape[-1] + 1, x.a.dtype)
        error = in_any_order(self.atom.arithmetic, x, self.span, self.moved)
        return Estimate(x.a @ x.b + x.c, self.atom.arithmetic.d, slack + 2 * self.moved, error)

    def bound(self) -> Array:
        stated, kernel = self.side.schedule, self.kernel
        parts = len(runs_of(order_of(stated, kernel, self.k)))
        roundings = [(get_format(name), parts) for name in (stated.part_type, stated.total_type) if name]
        roundings += [(self.wide, parts + 5)] if kernel.instruction else []
        error = self.result().error
        for fmt, count in roundings:
            worst = Estimate(self._size(), fmt, error=error)
            error = error + (worst.rounded(fmt).error - error) * count * (1 + getattr(fmt, "eps", 0)) ** count
        return error

    def _size(self) -> Array:
        """No partial result is larger."""
        alpha, beta = (1 if x is None else abs(x) for x in (self.schedule.alpha, self.schedule.beta))
        sizes = {"a": self.x.a_sizes, "b": self.x.b_sizes}
        for role, scale in SCALE_OF.items() if self.kernel.scales_in_kernel else ():
            blocks = np.arange(self.k) // ROLES[scale].k_per_element(self.kernel)
            sizes[role] = sizes[role] * abs(self.others[scale]).take(blocks, ROLES[scale].axis("k"))
        products = sizes_of(sizes["a"], sizes["b"]) * max(alpha, 1)
        return products + abs(self.x.c) * beta + abs(self.others.get("bias", 0)) + 2 * self.moved
