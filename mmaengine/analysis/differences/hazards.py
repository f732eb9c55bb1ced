"""What in the data a side cannot take as it is, and what that does to its results."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...api import format_of
from ...isa import FACTORS
from ...numerics import FloatFormat
from ...runtime import Array, Job
from ...support import number, round_up, share
from ..exact import Truth
from ..problem import Problem, Side, as_seen, values_of
from ..sides import SIBLINGS
from .causes import how_converted
from .suspects import CONVERSION, FLUSH, OVERFLOW, Sides

_DRIFT = 8  # a bias of this many u*S is worth a remark
_PROMOTE_EVERY = 128
_SAMPLE = slice(32)


class Hazard(NamedTuple):
    name: str
    sides: tuple[str, ...]
    elements: int  # how many it concerns
    text: str


def find_hazards(problem: Problem, side: Side, job: Job, d: Array, truth: Truth) -> Iterator[Hazard]:
    def hazard(name: str, operand: str, where: Array, values: Array, what: str) -> Iterator[Hazard]:
        if count := int(np.count_nonzero(where)):
            first = int(np.argmax(where))
            many = share(count, where.size, "output" if operand == "d" else "element")
            example = (
                f"{problem.index(operand, first)} = {number(values.flat[first])}{' (exact)' if operand == 'd' else ''}"
            )
            text = f"{example} is {what}" if count == 1 else f"{many} are {what}, first {example}"
            yield Hazard(name, (str(side),), count, text)

    for name in [name for name in "abc" if name in problem.held]:
        fmt = side.kernel.operands[name].format
        given, seen = problem.given(name), values_of(fmt, getattr(job, name))
        finite = np.isfinite(given)
        yield from hazard("not finite", name, ~finite, given, "infinite or NaN")
        changed = finite & (seen != given)
        if changed.any():
            beyond, vanished = changed & (abs(given) > fmt.max), changed & (seen == 0)
            yield from hazard("out of range", name, beyond, given, f"beyond {fmt.name}'s largest, {fmt.max:g}")
            yield from hazard("out of range", name, vanished, given, f"too small for {fmt.name}, so zero")
            how = "truncated" if how_converted(side, name, 0).startswith("truncates") else "rounded"
            yield from hazard(CONVERSION, name, changed & ~beyond & ~vanished, given, f"{how} to {fmt.name}")
        if name != "c" and side.traits.flushes_inputs:
            flushed = (problem.factor(job, name) != 0) & (seen != 0) & (as_seen(job, name).value == 0)
            yield from hazard(FLUSH, name, flushed, given, "subnormal and taken as zero")
    fmt = side.result
    if not isinstance(fmt, FloatFormat):
        yield from hazard(OVERFLOW, "d", (d != truth.high) & (truth.size > fmt.max), truth.high, f"beyond {fmt.name}")
        return
    lost = np.isfinite(truth.high) & ~np.isfinite(d)
    yield from hazard(OVERFLOW, "d", lost, truth.high, "made infinite or NaN by overflow")
    tiny = (d == 0) & (truth.high != 0) & (abs(truth.high) < fmt.smallest_normal)
    yield from hazard("underflow", "d", tiny, truth.high, f"below {fmt.name}'s normal range and zero")


def find_drift(problem: Problem, side: Side, truth: Truth, unit: Array) -> Iterator[Hazard]:
    """Errors that all lean one way add up along K. This is reported if a schedule cures it, as tried on a corner."""
    every = round_up(_PROMOTE_EVERY, side.atom.shape.k)
    if side.parts(problem.k) or side.schedule.stripes or side.kernel_scale_block or problem.k <= every or not unit.size:
        return
    corner = (slice(1), _SAMPLE, _SAMPLE)
    exact = Truth(*(part[corner] for part in truth))

    def bias(way: Side) -> float:
        values = problem.take(*corner).values(way)
        with np.errstate(all="ignore"):
            errors = exact.error_of(values) * np.sign(exact.high) / unit[corner]
        return float(errors[np.isfinite(errors)].sum() / errors.size)

    if abs(now := bias(side)) > _DRIFT:
        cured = bias(side.having(promote_every=every))
        if abs(cured) < abs(now) / 2:
            text = (
                f"errors lean {'toward' if now < 0 else 'away from'} zero, so they add up along K; "
                f"promote_every={every} takes that bias from {now:.3g} to {cured:.3g} u*S in the first outputs"
            )
            yield Hazard("drift", (str(side),), unit.size, text)


def find_port(problem: Problem, sides: Sides) -> Iterator[Hazard]:
    """Where fp8 values are beyond the other vendor's format, the way in which ports get round that."""
    for side in sides:
        for name in FACTORS:
            own, taken = format_of(problem.held[name].dtype), side.kernel.operands[name].format
            if isinstance(own, FloatFormat) and isinstance(taken, FloatFormat) and SIBLINGS.get(own.name) == taken.name:
                values = problem.given(name)
                if count := int(np.count_nonzero(np.isfinite(values) & (abs(values) > taken.max))):
                    text = (
                        f"here the inputs keep their values. The usual port keeps the bytes, which as {taken.name} "
                        f"mean {2.0 ** (taken.min_exponent - own.min_exponent):g} times as much, and multiplies each "
                        f"operand's scale by {2.0 ** (own.min_exponent - taken.min_exponent):g}. It must turn 0x80, "
                        "which is -0 in OCP's formats and NaN in FNUZ, into 0"
                    )
                    yield Hazard("port", (str(side),), count, text)
                    break


def merged(hazards: list[Hazard]) -> tuple[Hazard, ...]:
    """What both sides share is said once."""
    by_text: dict[str, Hazard] = {}
    for hazard in hazards:
        earlier = by_text.get(hazard.text)
        by_text[hazard.text] = hazard._replace(sides=earlier.sides + hazard.sides) if earlier else hazard
    return tuple(by_text.values())
