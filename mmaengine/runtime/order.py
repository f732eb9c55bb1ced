"""The order that a schedule gives the products, as a tree whose leaves are accumulators."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from ..errors import UnsupportedError
from ..isa import ROLES, Atom
from ..support import ceil_div, round_up, slices
from .memory import Array
from .schedule import Schedule

PADDING = -1  # in a run, in the place of a k

Run = range | Array  # the k that one accumulator takes, in order


@dataclass(frozen=True)
class Sum:
    """Its terms each start from zero."""

    terms: tuple["Sum | Run", ...]
    join: str | None = None
    part_type: str | None = None
    total_type: str | None = None

    @cached_property
    def part_length(self) -> int | None:
        """If it is K cut evenly from the start, into parts that are added in order and kept wide."""
        ranges = [term for term in self.terms if isinstance(term, range)]
        if self.join or self.part_type or self.total_type or len(ranges) < len(self.terms):
            return None
        k, length = ranges[-1].stop, len(ranges[0])
        return length if ranges == [range(k)[ks] for ks in slices(k, length)] else None


Order = Sum | Run


@lru_cache(256)
def order_of(schedule: Schedule, atom: Atom, k: int) -> Order:
    ks: Run = range(k)
    if schedule.k_order:
        ks = (np.arange(0, k, len(schedule.k_order))[:, None] + schedule.k_order).ravel()
        ks[ks >= k] = PADDING
    order = _cut(schedule, atom, ks)
    if (group := atom.sparse_group or 0) and k:
        in_groups = all(is_contiguous(run) and run[0] % group == 0 for run in runs_of(order))
        if not in_groups or min(atom.scale_block or k, k) % group:
            raise UnsupportedError(
                f"A sparse atom takes K in order and in whole groups of {group}, so drop k_order, leftover_first and "
                "stripes, and end each part and each block of scales at a multiple of that."
            )
    if atom.scale_block and (not atom.scales_in_kernel or atom.scale_block < k):
        if not all(map(is_contiguous, runs_of(order))):
            raise UnsupportedError("Block scales need K in order, so drop k_order, leftover_first and stripes.")
        if atom.scales_in_kernel:
            return _at_scale_blocks(order, atom.scale_block)
        whole = getattr((atom.instruction or atom).arithmetic.model, "exact_block", None) or 1
        whole *= ROLES["a"].k_per_element(atom)
        if any(run[0] % whole for run in runs_of(order)):
            raise UnsupportedError(
                f"{atom.name} sums each {whole} k as one, so a part must start at a multiple of that."
            )
    return order


def is_contiguous(run: Run) -> bool:
    return isinstance(run, range) and run.step == 1


def in_line(runs: Iterable[Run], instruction: int) -> tuple[Array, list[range]]:
    """The k of runs that follow one another, each padded to whole instructions, and where each run lies."""
    runs, lines, end = list(runs), [], 0
    order = np.full(sum(round_up(len(ks), instruction) for ks in runs), PADDING, np.int64)
    for ks in runs:
        order[end : end + len(ks)] = np.arange(ks.start, ks.stop, ks.step) if isinstance(ks, range) else ks
        lines.append(range(end, end := end + round_up(len(ks), instruction)))
    return order, lines


def runs_of(order: Order) -> list[Run]:
    return [run for term in order.terms for run in runs_of(term)] if isinstance(order, Sum) else [order]


def _cut(schedule: Schedule, atom: Atom, ks: Run) -> Order:
    joining = schedule.join, schedule.part_type, schedule.total_type
    if schedule.has_parts:
        return Sum(tuple(_within_part(schedule, atom, ks[part]) for part in schedule.parts(atom, len(ks))), *joining)
    order = _within_part(schedule, atom, ks)
    return Sum(order.terms, *joining) if isinstance(order, Sum) and schedule.stripes else order


def _within_part(schedule: Schedule, atom: Atom, ks: Run) -> Order:
    tile, count, length = schedule.leftover_first, schedule.stripes, schedule.stripe_length or atom.shape.k
    if tile and len(ks) > tile and (leftover := len(ks) % tile):
        ks = np.insert(np.asarray(ks), leftover, np.full(tile - leftover, PADDING))
    if not count:
        return _cut(schedule.each, atom, ks) if schedule.each else ks
    count, turns = min(count, ceil_div(len(ks), length)), np.arange(len(ks)) // length % count
    stripes = [ks[turn::count] if length == 1 else np.asarray(ks)[turns == turn] for turn in range(count)]
    return Sum(tuple(_cut(schedule.each, atom, stripe) if schedule.each else stripe for stripe in stripes))


def _at_scale_blocks(order: Order, block: int) -> Sum:
    """With no run that spans two of a kernel's scales."""
    terms: list[Order] = []
    for term in order.terms if isinstance(order, Sum) else [order]:
        if isinstance(term, Sum):
            terms.append(_at_scale_blocks(term, block))
        else:
            edges = [term.start, *range(round_up(term.start + 1, block), term.stop, block), term.stop]
            terms += itertools.starmap(range, itertools.pairwise(edges))
    return replace(order, terms=tuple(terms)) if isinstance(order, Sum) else Sum(tuple(terms))
