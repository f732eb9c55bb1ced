"""What a picture shows, whatever it is drawn on: for each operand, boxes that say which lane and register hold what."""

import colorsys
import math
from typing import NamedTuple

import numpy as np

from ..isa import ROLES, Atom, Digit, Layout, Place, Residence
from ..support import abridged

RESIDENCES: dict[Residence, str] = {
    "opaque": "layout unspecified",
    "shared": "in shared memory",
    "tensor_memory": "in tensor memory",
}
INK, FADED_INK, FADED_FILL = "#1f2430", "#9aa1ad", "#f0f1f4"

_HUES = (214, 28, 145, 338, 262, 48, 184, 92)  # neighbours differ in brightness as well as in hue


class Box(NamedTuple):
    """Neighbouring elements of one register, which fill it upwards from `place`."""

    row: int
    column: int
    height: int
    width: int
    place: Place
    register: str  # as labelled
    fill: str
    ink: str


class Panel(NamedTuple):
    role: str
    title: str
    remarks: list[str]
    axes: tuple[str, str]
    rows: int
    columns: int
    boxes: list[Box]  # none if the operand is not in registers


class Focus(NamedTuple):
    """What stays in colour while the rest fades."""

    lane: int | None = None
    element: tuple[int, int] | None = None


def lane_colour(atom: Atom, lane: int) -> str:
    """Lanes that share a row of C share a hue, so that the tiling shows. A lane has one colour in all operands."""
    layout = atom.operands["c"].layout
    team = layout.lane[0].size if isinstance(layout, Layout) and len(layout.lane) > 1 else 1
    group, member = divmod(lane, team)
    if team == 1:
        hue, lightness = (214 + 360 * lane / atom.lanes) % 360, 0.84 - 0.08 * (lane % 2)
    else:
        hue, lightness = _HUES[group % len(_HUES)], 0.89 - 0.19 * member / (team - 1)
    return "#" + "".join(f"{round(255 * part):02x}" for part in colorsys.hls_to_rgb(hue / 360, lightness, 0.72))


def _runs(layout: Layout, block: int) -> list[tuple[int, int, int, int, Place]]:
    """Row, column, height, width and place of each run. Of an element's copies, the first counts."""
    lowest = layout.slot[0] if layout.slot else None
    along = layout.axes.index(lowest.axis) if lowest and lowest.axis in layout.axes and lowest.stride == 1 else None
    runs: list[tuple[int, int, int, int, Place]] = []
    seen = set()
    for lane, slot in np.argwhere(layout.elements[..., 0] == block).tolist():
        _, row, column = layout.elements[lane, slot].tolist()
        if (row, column) in seen:
            continue
        seen.add((row, column))
        place = layout.place(lane, slot)
        if runs and along is not None and runs[-1][4][:2] == place[:2]:
            top, left, height, width, start = runs[-1]
            following = (top, left + width) if along else (top + height, left)
            if (row, column) == following and place.bit == start.bit + height * width * layout.slot_bits:
                runs[-1] = (top, left, height + 1 - along, width + along, start)
                continue
        runs.append((row, column, 1, 1, place))
    return runs


def _register_label(layout: Layout, place: Place) -> str:
    if layout.slot_bits == 64:
        return f"r{place.register}-{place.register + 1}"
    position = place.bit // layout.slot_bits
    return f"r{place.register}" + (f".{position}" if position > 0 else "")


def panel(atom: Atom, role: str, block: int, focus: Focus, name: str | None = None) -> Panel:
    operand, (rows, columns) = atom.operands[role], atom.operand_shape(role)
    title = f"{name or role.upper().replace('SCALE_', 'Scales of ')}: {rows}\u00d7{columns} {operand.format.name}"
    if role == "index":
        title = f"Index: {rows}\u00d7{columns} places in groups of {atom.sparse_group}"
    axes = ROLES[role].axes
    layout = atom.placement(role)
    if not isinstance(layout, Layout):
        return Panel(role, title, [RESIDENCES[layout]], axes, rows, columns, [])
    first, *others = sorted({place.lane for place in layout.locate(0, 0)})
    copies = [lane - first for lane in others]
    remarks = [f"block {block} of {atom.blocks}"] if atom.blocks > 1 else []
    if atom.sparse_group and role in ("a", "index"):
        remarks.append(f"selector {layout.selector}" if layout.selectors > 1 else "k counts kept values")
    if copies:
        remarks.append(f"repeated in lane {abridged([f'+{step}' for step in copies], 3)}")
    colours = [lane_colour(atom, lane) for lane in range(atom.lanes)]
    boxes = []
    for row, column, height, width, place in _runs(layout, block):
        lit = focus.lane is None or focus.lane - place.lane in (0, *copies)
        if lit and focus.lane is not None:
            place = place._replace(lane=focus.lane)
        if focus.element:
            lit = 0 <= focus.element[0] - row < height and 0 <= focus.element[1] - column < width
        fill, ink = (colours[place.lane], INK) if lit else (FADED_FILL, FADED_INK)
        boxes.append(Box(row, column, height, width, place, _register_label(layout, place), fill, ink))
    return Panel(role, title, remarks, axes, rows, columns, boxes)


def _repeat(layout: Layout, axis: str) -> tuple[int, str] | None:
    """If the top digit of the slots or lanes only repeats the picture along `axis`: its period, and what changes."""
    extent = layout.extents[1 + layout.axes.index(axis)]
    for digits, noun, unit in ((layout.slot, "register", layout.slot_bits / 32), (layout.lane, "lane", 1)):
        *lower, top = digits or (Digit(1, "pad"),)
        step = math.prod(digit.size for digit in lower) * unit
        if top.axis == axis and top.size > 2 and top.size * top.stride == extent and step % 1 == 0:
            return top.stride, f"{axis} repeats every {top.stride} with {noun} +{step:.0f}"
    return None


def folded(atom: Atom, panels: list[Panel]) -> list[Panel]:
    """With two periods of each axis along which all the panels repeat."""
    for axis in "mn":
        along = [each for each in panels if axis in each.axes]
        repeats = {each.role: _repeat(atom.layout(each.role), axis) for each in along if each.boxes}
        if repeats and all(repeats.values()):
            kept = 2 * max(repeat[0] for repeat in repeats.values() if repeat)
            panels = [_cropped(each, axis, kept, repeats.get(each.role)) if each in along else each for each in panels]
    return panels


def _cropped(whole: Panel, axis: str, kept: int, repeat: tuple[int, str] | None) -> Panel:
    rows, columns = (kept, whole.columns) if whole.axes[0] == axis else (whole.rows, kept)
    boxes = [box for box in whole.boxes if box.row < rows and box.column < columns]
    return whole._replace(
        rows=rows, columns=columns, boxes=boxes, remarks=whole.remarks + ([repeat[1]] if repeat else [])
    )
