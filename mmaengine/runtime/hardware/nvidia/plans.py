"""Choosing the wgmma pipeline's plan for a job, by an estimate of its time on an H100."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ....isa import Atom
from ....support import ceil_div, round_up
from .design import BLOCK_ROWS, LINE_BYTES, Design, Plan, Variant

PLANS = (
    Plan(128, 256, 2),
    Plan(128, 192, 2),
    Plan(128, 160, 2),
    Plan(128, 128, 2),
    Plan(128, 96, 2),
    Plan(64, 192),
    Plan(64, 128),
    Plan(128, 64, 2),
    Plan(64, 96, depth=2),
    Plan(64, 64, depth=2),
    Plan(64, 48, depth=2),
    Plan(64, 32, depth=2),
    Plan(64, 16, depth=4),
    Plan(64, 8, depth=4),
    Plan(32, 64, depth=2),
    Plan(32, 16, depth=4),
)
# Those from 128 x 128 down. An index comes in whole blocks of rows.
_SPARSE_PLANS = (Plan(128, 256, 2, (2, 1), boxes=1), *(plan for plan in PLANS[3:] if plan.height >= BLOCK_ROWS))
# Each width divides SCALE_TILE.
_PROMOTING_PLANS = (
    Plan(256, 128, 2, (1, 2), boxes=1, band=8),
    Plan(128, 128, 2),
    Plan(128, 64, 2),
    Plan(64, 64),
    Plan(64, 16),
)
_LAUNCH_CYCLES = 5000
_MOST_IN_PARTS = 1 << 26  # outputs that wait to be joined


class Work(NamedTuple):
    """What the choice depends on."""

    atom: Atom
    batch: int
    m: int
    n: int
    k: int
    orders: tuple[bool | None, ...]  # of A and B: K-major or not, or None if the copy engine cannot read it
    every: int | None = None  # the k in a part
    scaled: bool = False

    @property
    def parts(self) -> int:
        return ceil_div(self.k, self.every or self.k)


class Choice(NamedTuple):
    plan: Plan
    flipped: bool = False
    parts: str | None = None


def _size(atom: Atom) -> int:
    return atom.operands["b"].format.code_dtype.itemsize


def reads_in_place(atom: Atom, k_major: bool | None, place: int) -> bool:
    """wgmma transposes 16-bit operands itself. Its first may also come from registers, which load tf32 in any order."""
    return k_major is not None and (k_major or _size(atom) == 2 or (_size(atom), place) == (4, 0))


def choices(work: Work) -> Iterator[Choice]:
    """All give the same bits."""
    atom, every = work.atom, work.every
    if every and atom.types[0] != "f32":
        return
    for flipped in (False,) if atom.sparse_group else (False, True):
        # The shortest swizzled line is 32 bytes, which is 16 columns of a B that is not K-major.
        columns, order = (work.m, work.orders[0]) if flipped else (work.n, work.orders[1])
        least = 8 if columns <= 8 and order is not False else 16
        plans = [plan for plan in (_SPARSE_PLANS if atom.sparse_group else PLANS) if plan.width >= least]
        if not every:
            yield from (Choice(plan, flipped) for plan in plans)
            continue
        for plan in _PROMOTING_PLANS:
            stages, rest = divmod(every * _size(atom), plan.depth * LINE_BYTES)
            if (stages, rest) == (1, 0):
                yield Choice(plan, flipped, "stage")
            elif plan.height * plan.width <= 128 * 128 and not (rest and (work.scaled or atom.sparse_group)):
                yield Choice(plan, flipped, "several")
        if not work.scaled and work.parts * work.batch * work.m * work.n <= _MOST_IN_PARTS:
            for plan in plans:
                if not (atom.sparse_group and every * _size(atom) % (plan.depth * LINE_BYTES)):
                    yield Choice(plan, flipped, "apart")


@lru_cache(maxsize=4096)
def _design(atom: Atom, plan: Plan, a_k_major: bool, b_k_major: bool) -> Design:
    return Design(atom, plan, Variant(a_k_major, b_k_major))


def cycles(work: Work, choice: Choice, processors: int) -> float:
    """Its constants are fitted to the times of every likely plan on 64 shapes of bf16."""
    atom, batch, m, n, k, orders, every, _ = work
    (plan, flipped, parts), size, kept = choice, _size(atom), 0.5 if atom.sparse_group else 1
    if flipped:
        m, n, orders = n, m, orders[::-1]
    other_kernels, majors = 0.0, []
    for place, (order, rows) in enumerate(zip(orders, (m * kept, n), strict=True)):
        in_place = reads_in_place(atom, order, place)
        majors.append(order or not in_place)
        other_kernels += 0 if in_place else _LAUNCH_CYCLES + batch * rows * k * size / 750
    if every and parts == "apart":
        batch, k = batch * work.parts, min(every, k)
        other_kernels += _LAUNCH_CYCLES + batch * m * n / 375

    # The copy engine and L2 take as long for a short line as for a whole one.
    design, tiles = _design(atom, plan, *majors), plan.tiles(batch, m, n)
    a_lines, b_lines = (x.panels * x.lines_to_load(extent) for x, extent in ((design.a, m), (design.b, n)))
    limits = (
        plan.depth * plan.blocks * max(2 * plan.width * kept, plan.width + 64 * kept),  # tensor cores, or their reads
        plan.depth * 163 * kept + 23,  # the latency of one accumulator's instructions
        1.07 * (a_lines + b_lines),
        2 * (a_lines / design.a.sharers + b_lines / design.b.sharers) * min(tiles / processors, 1),
    )
    stage = sum(limit**4 for limit in limits) ** 0.25  # they overlap, but not wholly
    if flipped and plan.width < n <= 256:  # tiles that share the large operand are then far apart, and L2 serves each
        stage *= 1.4
    if every and parts != "apart":
        loaded = round_up(every, design.stage_k)  # each part starts a stage
        stage += 100 if parts == "stage" else 250 * design.stage_k / loaded
        k = k * loaded // every
    storing = plan.height * plan.width / (1.5 if flipped else 5)
    return other_kernels + ceil_div(tiles, processors) * (k / design.stage_k * stage + storing)


@lru_cache(maxsize=1024)
def choose(work: Work, processors: int) -> Choice | None:
    return min(choices(work), key=lambda choice: cycles(work, choice, processors), default=None)
