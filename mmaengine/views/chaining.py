"""What it costs to pass one atom's result to another as an operand, as attention does with its scores."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import UnsupportedError, known_name
from ..isa import FACTORS, ROLES, Atom, Layout
from ..spec.catalog import get_atom
from ..support import counted


class Move(NamedTuple):
    """One element for each lane. Tiles are (down, across), in the part of the result that both atoms' tiles cover."""

    tile: tuple[int, int]
    slot: int
    source_tile: tuple[int, int]
    source_slot: int
    source_lanes: tuple[int, ...]  # for each lane, which one has its element; -1 where this move is not for it

    @property
    def is_shuffle(self) -> bool:
        return any(source not in (-1, lane) for lane, source in enumerate(self.source_lanes))


@dataclass(frozen=True)
class Chain:
    first: Atom
    second: Atom
    operand: str  # which factor of the second product the result is
    transposed: bool  # both products are computed as their transposes, so the result goes in as the other factor
    k_order: tuple[int, ...] | None  # the result's k for each of the second atom's, as a schedule's `k_order`
    moves: list[Move]

    @property
    def shuffles(self) -> list[Move]:
        return [move for move in self.moves if move.is_shuffle]

    @property
    def cost(self) -> str:
        words = [counted(len(self.shuffles), "shuffle") if self.shuffles else "free"]
        if self.transposed:
            words.append("if transposed")
        if self.k_order:
            words.append("with another order of k")
        return " ".join(words)

    def to_dict(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("operand", "cost", "transposed", "k_order")}
        moves = [move._asdict() for move in self.moves]
        return {"first": self.first.name, "second": self.second.name, **facts, "moves": moves}

    def __str__(self) -> str:
        role = (ROLES[self.operand].mirror if self.transposed else self.operand).upper()
        lines = [f"D of {self.first.name} as {self.operand.upper()} of {self.second.name}: {self.cost}."]
        if self.transposed:
            lines.append(f"Compute both products as their transposes, by swapping A and B. D then goes in as {role}.")
        if self.k_order:
            order = "/".join(map(str, self.k_order))
            lines.append(f"Load the other factor in the same order. The bits are then those of k_order={order}.")
        types = self.first.types[0], self.second.operands[role.lower()].format.name
        if types[0] != types[1]:
            lines.append("Each lane converts its elements from {} to {}.".format(*types))
        for move in self.moves:
            lanes = " ".join("-" if lane < 0 else str(lane) for lane in move.source_lanes)
            origin = f" of lanes {lanes}" if move.is_shuffle or -1 in move.source_lanes else ""
            source = f"D{list(move.source_tile)} slot {move.source_slot}{origin}"
            lines.append(f"  {role}{list(move.tile)} slot {move.slot} = {source}")
        return "\n".join(lines)


def _owners(layout: Layout, rows: int, columns: int) -> np.ndarray:
    """(rows, columns, lanes), over repeats of the tile: the slot in which a lane holds an element, or -1."""
    _, height, width = layout.extents
    table = np.full((height, width, layout.lanes), -1)
    lanes, slots = np.nonzero(layout.elements[..., 0] == 0)
    table[layout.elements[lanes, slots, 1], layout.elements[lanes, slots, 2], lanes] = slots
    return np.tile(table, (rows // height, columns // width, 1))


def _free_order(held: np.ndarray, wanted: np.ndarray) -> list[int] | None:
    """With k first in both: for each k of the operand, one of the result that is in the right lanes."""
    unused, order = list(range(len(held))), []
    for needs in wanted >= 0:
        found = next((k for k in unused if (held[k][needs] >= 0).all()), None)
        if found is None:
            return None
        unused.remove(found)
        order.append(found)
    return order


def _ways(result: Layout, operand: Layout) -> list[tuple[tuple[int, ...] | None, list[Move]]]:
    """In rising k and, if that makes it free, in another order."""
    rows, columns = map(math.lcm, result.extents[1:], operand.extents[1:])
    held, wanted, k_axis = _owners(result, rows, columns), _owners(operand, rows, columns), operand.axes.index("k")
    rising = list(range(held.shape[k_axis]))
    other = _free_order(np.moveaxis(held, k_axis, 0), np.moveaxis(wanted, k_axis, 0))
    ways = []
    for order in [rising] if other in (None, rising) else [rising, other]:
        sources: dict[tuple[Any, ...], list[int]] = {}
        for row, column, lane in np.argwhere(wanted >= 0).tolist():
            at = (row, order[column]) if k_axis else (order[row], column)
            source = lane if held[at][lane] >= 0 else int(np.argmax(held[at]))
            tile = (row // operand.extents[1], column // operand.extents[2])
            source_tile = (at[0] // result.extents[1], at[1] // result.extents[2])
            key = (tile, int(wanted[row, column, lane]), source_tile, int(held[at][source]))
            sources.setdefault(key, [-1] * operand.lanes)[lane] = source
        moves = [Move(*key, tuple(lanes)) for key, lanes in sorted(sources.items())]  # type: ignore[call-arg]
        ways.append((None if order is rising else tuple(order), moves))
    return ways


def chain(first: str | Atom, second: str | Atom | None = None, operand: str = "a", *, arch: str | None = None) -> Chain:
    """The cheapest way for the D of `first` to be the A or B of `second`, which by default is the same atom.

    It prefers no shuffles, then rising k, which keeps `gemm`'s bits, and then no transpose.
    """
    one, operand = get_atom(first, arch), known_name("operand", operand, FACTORS)
    two = one if second is None else get_atom(second, arch)
    if one.lanes != two.lanes or set(one.archs).isdisjoint(two.archs):
        raise UnsupportedError(
            f"No wave can issue both {one.name} and {two.name}, so the result must go through memory."
        )
    if one.blocks > 1 or two.blocks > 1:
        raise UnsupportedError("The blocks of a multi-block atom are separate products. Name atoms of one block.")
    options = []
    for transposed, role in ((False, operand), (True, ROLES[operand].mirror)):
        if isinstance(layout := two.placement(role), Layout) and not (two.sparse_group and role == "a"):
            options += [Chain(one, two, operand, transposed, *way) for way in _ways(one.layout("d"), layout)]
    if not options and two.sparse_group:
        raise UnsupportedError(f"A result is dense, so it can be only the B of {two.name}, which is not in registers.")
    if not options:
        two.layout(operand)  # says where it is instead
    return min(options, key=lambda each: (len(each.shuffles), each.k_order is not None, each.transposed))
