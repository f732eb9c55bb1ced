"""Choosing the wgmma pipeline's plan for a job, by an estimate of its time on an H100."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ....isa import Atom
from ....support import ceil_div
from .design import BLOCK_ROWS, LINE_BYTES, Plan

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
_SPARSE_PLANS = (Plan(128, 256, 2, (2, 1), boxes=1), *(plan for plan in PLANS[3:] if plan.height >= BLOCK_ROWS))
_PROMOTING_PLANS = (
    Plan(256, 128, 2, (1, 2), boxes=1, band=8),
    Plan(128, 128, 2),
    Plan(128, 64, 2),
    Plan(64, 64),
    Plan(64, 16),
)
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
        # A narrower tile than 16 is no line of an operand that lies across K.
        columns, order = (work.m, work.orders[0]) if flipped else (work.n, work.orders[1])
        least = 8 if columns <= 8 and order is not False else 16
        plans = [plan for plan in (_SPARSE_PLANS if atom.sparse_group else PLANS) if plan.width >= least]
        if not every:
            yield from (Choice(plan, flipped) for plan in plans)
            continue
        for plan in _PROMOTING_PLANS:
            stages, rest = divmod(every * _size(atom), plan.depth * LINE_BYTES)
            if not rest and (stages == 1 or plan.height * plan.width <= 128 * 128):
                yield Choice(plan, flipped, "stage" if stages == 1 else "several")
        if not work.scaled and work.parts * work.batch * work.m * work.n <= _MOST_IN_PARTS:
            for plan in plans:
                if not (atom.sparse_group and every * _size(atom) % (plan.depth * LINE_BYTES)):
                    yield Choice(plan, flipped, "apart")


def cycles(work: Work, choice: Choice, processors: int) -> float:
    atom, batch, m, n, k, orders, every, _ = work
    (plan, flipped, parts), size, kept = choice, _size(atom), 0.5 if atom.sparse_group else 1
    extra = 0.0
    if flipped:
        m, n, orders = n, m, orders[::-1]
    for place, (order, rows) in enumerate(zip(orders, (m * kept, n), strict=True)):
        if not reads_in_place(atom, order, place):
            extra += 5000 + batch * rows * k * size / 750
    if parts == "apart":
        batch, k = batch * work.parts, min(every or k, k)
        extra += 5000 + batch * m * n * 4 / 1500
    tiles = plan.tiles(batch, m, n)
    waves, extents = ceil_div(tiles, processors), (plan.height * kept, plan.width)
    loaded = sum(extents) * LINE_BYTES
    # L2 takes as long for part of a line as for all of it.
    requested = sum(
        extent if order is not False else max(extent, LINE_BYTES / size)
        for extent, order in zip(extents, orders, strict=True)
    )
    line = max(
        plan.blocks * max(2 * plan.width * kept, plan.width + 64 * kept),  # the tensor cores, or shared memory
        75 * kept + 100 / plan.depth,  # the latency of one accumulator's instructions
        loaded / 72,
        min(tiles, processors) * requested * LINE_BYTES / 9000 / plan.members,
    )
    if waves > 3:  # power is then the limit, and loads take much of it
        line += loaded / 150
    if every and parts != "apart":
        line += 100 if parts == "stage" else 250 * LINE_BYTES / (every * size)
    storing = plan.height * plan.width / (3 if flipped else 7)
    return extra + waves * (ceil_div(k * size, LINE_BYTES) * line + storing + 300)


@lru_cache(maxsize=1024)
def choose(work: Work, processors: int) -> Choice | None:
    return min(choices(work), key=lambda choice: cycles(work, choice, processors), default=None)
