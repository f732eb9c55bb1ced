"""The schedules that are worth trying, as `gemm`'s keywords."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from ...arithmetic.base import Arithmetic
from ...runtime import FUSED, JOINS, ORDERING, PADDING, SCALE_ORDERS, Order, Schedule, Sum, order_of
from ...spec import catalog
from ...support import ceil_div, round_up
from ..observed import Observed
from ..problem import Problem, Side, spread_evenly

Options = dict[str, Any]

_K_TILES = (32, 64, 128, 256)  # kernels cut K at multiples of their tile
_LEAST_GRAIN = 8  # or of one load
_MOST_SPLITS = 64
_MOST_PARTS = 512


def usual(problem: Problem) -> list[Options]:
    return [
        {},
        *([{"split_k": 1}] if "c" in problem.held else []),
        *([{"promote_every": 128}] if problem.k > 128 else []),
    ]


def part_lengths(side: Side, k: int, few: bool = False) -> list[Options]:
    """Every length of part that a kernel is likely to use or, of `few`, those that make no more than a split does."""
    step = max(side.atom.shape.k, _LEAST_GRAIN)
    lengths = {step << power for power in range(k.bit_length())} | {
        *range(32, min(k, 1024), 32),
        *range(64, min(k, 8192), 64),
    }
    lengths |= {round_up(ceil_div(k, splits), tile) for splits in range(2, _MOST_SPLITS + 1) for tile in _K_TILES}
    lengths |= {round_up(ceil_div(k, splits), grain) for splits in range(2, 33) for grain in (step, _LEAST_GRAIN)}
    return [
        {"split_every" if length % side.atom.shape.k else "promote_every": length}
        for length in sorted(lengths, reverse=True)
        if k / (_MOST_SPLITS if few else _MOST_PARTS) <= length < k
    ]


def other_orders(side: Side) -> Iterator[Options]:
    """Without contiguous parts, or with what the specs know of libraries."""
    if side.atom.family == "scalar":
        for lanes, length, join in product((2, 4, 8, 16, 32, 64, 128), (1, 2, 4, 8), JOINS):
            yield {"stripes": lanes, "stripe_length": length, "join": None if join == JOINS[0] else join}
    else:
        yield from (leftover | stripes for stripes in _stripes(side) for leftover in leftovers())
    yield from _of_libraries(side)


def _of_libraries(side: Side) -> list[Options]:
    fitting = [record for record in catalog.graded("schedules") if record.scalar == (side.atom.family == "scalar")]
    return [Schedule.named(record.name).options for record in fitting]


def _stripes(side: Side) -> list[Options]:
    lengths = sorted({side.atom.shape.k, 32, 64})
    return [{}, *({"stripes": count, "stripe_length": length} for count in (2, 4) for length in lengths)]


def leftovers() -> list[Options]:
    return [{}, *({"leftover_first": tile} for tile in _K_TILES)]


def narrow_sums(side: Side) -> list[Options]:
    """Kernels keep partial sums in the result's type, or the operands'."""
    stored = [name for name in (side.result.name, side.atom.types[1]) if name in ("bf16", "f16")][:1] or ["bf16", "f16"]
    return [
        dict.fromkeys(names, name)
        for name in stored
        for names in (["part_type"], ["total_type"], ["part_type", "total_type"])
    ]


def narrow_products(side: Side) -> list[Options]:
    """Some libraries store the product, and add C or the bias in a second step."""
    return [{"product_type": side.result.name}] if side.result.bits == 16 else []


def within_parts(side: Side) -> list[Options]:
    if side.atom.family == "scalar":
        return [{"stripes": count, "stripe_length": 8} for count in (2, 4, 8)]
    return [
        *narrow_sums(side)[:-1],
        {"stripes": 2, "stripe_length": 32},
        {"leftover_first": 32},
        {"leftover_first": 64},
    ]


def variations(side: Side, problem: Problem) -> Iterator[Options]:
    """One change each."""
    yield from ({"leftover_first": None} | leftover for leftover in leftovers())
    yield from ({"stripes": None, "stripe_length": None} | stripes for stripes in _stripes(side))
    if length := side.schedule.promote_every or side.schedule.split_every:
        for other in (length * 2, length // 2, length + _LEAST_GRAIN, length - _LEAST_GRAIN):
            yield {"promote_every": None, "split_every": other, "join": None}
    yield from ({"join": join} for join in JOINS)
    yield from ({"part_type": None, "total_type": None} | types for types in ({}, *narrow_sums(side)))
    yield from (options for options in _of_libraries(side) if options.keys() == {"k_order"})
    if problem.held.keys() & {"c", "bias"}:
        yield from narrow_products(side)
        if side.schedule.alpha is None:
            yield {"alpha": 1.0}  # C comes last
    if "c" in problem.held and {side.schedule.alpha, side.schedule.beta} - {None, 1}:
        yield from ({"fuse": None if each == FUSED[0] else each} for each in FUSED)
    if side.kernel_scale_block:
        yield from ({"scale_first": each} for each in SCALE_ORDERS)


def epilogues(problem: Problem, side: Side, observed: Observed) -> list[Options]:
    """The likely alpha and beta, by least squares. It is empty if they are 1, or unknown."""
    sample = [0], *(spread_evenly(np.arange(extent), 48) for extent in problem.outputs[1:])
    part = problem.take(*sample).having(bias=None)
    a, b, c = replace(part, lenient=True).inputs(replace(side, has_bias=False).having(pieces=None))
    with np.errstate(all="ignore"):
        terms = {"alpha": (a @ b).ravel()} | ({"beta": c.ravel()} if c.any() else {})
        values = (observed.take(*sample).values - problem.take(*sample).given("bias")).ravel()
        rows = np.column_stack([*terms.values(), values])
        rows = rows[np.isfinite(np.square(rows)).all(1)]
    if len(rows) <= 2 * len(terms) or np.linalg.matrix_rank(rows[:, :-1]) < len(terms):
        return []
    fitted = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
    noise = np.sqrt(np.mean(np.square(rows[:, :-1] @ fitted - rows[:, -1])))
    doubts = 6 * noise * np.sqrt(np.diag(np.linalg.pinv(rows[:, :-1].T @ rows[:, :-1]))) + abs(fitted) * 1e-5
    if noise > np.sqrt(np.mean(np.square(rows[:, -1]))) / 16 or (abs(fitted - 1) < np.maximum(doubts, 1 / 256)).all():
        return []
    choices = [_round_numbers(float(value), float(doubt)) for value, doubt in zip(fitted, doubts, strict=True)]
    return [dict(zip(terms, numbers, strict=True)) for numbers in product(*choices)]


def _round_numbers(value: float, doubt: float) -> list[float]:
    """Numbers near this one that people pass: short decimals, 1/n and 1/sqrt(n)."""
    found = [0.0, 1.0, *(float(f"{value:.{digits}g}") for digits in range(1, 6))]
    if 1e-6 < abs(value) < 1:
        found[3:3] = [math.copysign(round(abs(value) ** -power) ** (-1 / power), value) for power in (1, 2)]
    biased = [x for x in found if abs(x - value) <= doubt + abs(value) * 2.0**-9]  # as by inputs that were truncated
    return list(dict.fromkeys([*biased[:1], *(x for x in found if abs(x - value) <= doubt), value]))[:3]


def fingerprint(side: Side, k: int) -> object:
    """Equal for two sides whose instructions take the same k in the same order."""
    others = {name: x for name, x in side.schedule.options.items() if name not in ORDERING and x != "both"}
    return side.atom, str(others), _of_order(order_of(side.schedule, side.kernel, k), side.atom.arithmetic)


def _of_order(order: Order, arithmetic: Arithmetic) -> object:
    if isinstance(order, Sum):
        join = order.join if len(order.terms) > 2 and order.join != "in_order" else None
        return join, order.part_type, order.total_type, *(_of_order(term, arithmetic) for term in order.terms)
    if isinstance(order, range):
        return order
    return _of_run(order.astype(np.int32).tobytes(), arithmetic)


@lru_cache(1024)
def _of_run(run: bytes, arithmetic: Arithmetic) -> object:
    """Orders that differ in how they join parts have the same runs."""
    order, step, traits = np.frombuffer(run, np.int32), arithmetic.period, arithmetic.traits
    steps = np.concatenate([order, np.full(-len(order) % step, PADDING, np.int32)]).reshape(-1, step)
    if arithmetic.model.aligns and (traits.group, traits.stride) == (step, 1) and not traits.interleave:
        steps = np.sort(steps.view(np.uint32)).view(np.int32)  # one sum takes them all, and padding goes last
    ks = steps[(steps != PADDING).any(1)].ravel()
    ks = ks[: np.flatnonzero(ks != PADDING).max(initial=-1) + 1]
    return range(ks[0], ks[-1] + 1) if len(ks) and ks[0] >= 0 and (np.diff(ks) == 1).all() else hash(ks.tobytes())
