"""Panels as one SVG picture, arranged as the product is: B above C, and A to its left."""

from html import escape

from ..support import ceil_div
from .panels import FADED_FILL, INK, Box, Panel

_MARGIN, _GAP = 20, 26
_LEFT, _TOP = 38, 46  # room for a panel's indices and title
_GREY = "#6b7280"
_LEGEND = (
    "Each box names a lane and its register.",
    "Elements fill a register from the low bits.",
)
_POSITION_LEGEND = "r2.1 starts at element 1 of register 2."


def _text(
    x: float, y: float, text: object, size: float, fill: str = _GREY, anchor: str = "middle", bold: bool = False
) -> str:
    style = (f' text-anchor="{anchor}"' if anchor != "middle" else "") + ' font-weight="600"' * bold
    return f'<text x="{x:g}" y="{y:g}" font-size="{size:g}" fill="{fill}"{style}>{escape(str(text))}</text>'


def _steps(panels: list[Panel]) -> dict[str, int]:
    """The pixels that an element takes along each axis: fewer where every box spans several."""
    steps: dict[str, int] = {}
    for panel in panels:
        for axis, room, sizes in (
            (panel.axes[0], 28, [box.height for box in panel.boxes]),
            (
                panel.axes[1],
                38 if any(box.width > 1 or len(box.register) > 4 for box in panel.boxes) else 30,
                [box.width for box in panel.boxes],
            ),
        ):
            steps[axis] = max(steps.get(axis, 0), max(6, ceil_div(room, min(sizes))) if sizes else 0)
    extents = {
        axis: extent for panel in panels for axis, extent in zip(panel.axes, (panel.rows, panel.columns), strict=True)
    }
    return {axis: step or max(1, 160 // extents[axis]) for axis, step in steps.items()}


def _box(box: Box, x: int, y: int, across: int, down: int) -> str:
    width, height = box.width * across, box.height * down
    parts = [f'<rect x="{x + 1}" y="{y + 1}" width="{width - 2}" height="{height - 2}" rx="4" fill="{box.fill}"/>']
    centre, middle = x + width / 2, y + height / 2
    parts.append(_text(centre, middle, box.place.lane, 12, box.ink, bold=True))
    parts.append(_text(centre, middle + 9.5, box.register, 8.5, box.ink))
    return "".join(parts)


def _span(start: int, size: int) -> str:
    return f"{start}\u2013{start + size - 1}" if size > 1 else str(start)


def _heading(panel: Panel) -> str:
    return ", ".join([panel.title, *panel.remarks] if panel.boxes else [panel.title])


def _panel(panel: Panel, left: int, top: int, across: int, down: int) -> list[str]:
    x, y = left + _LEFT, top + _TOP
    width, height = panel.columns * across, panel.rows * down
    parts = [_text(x + 1, top + 16, _heading(panel), 13, INK, "start", bold=True)]
    if not panel.boxes:
        parts.append(
            f'<rect x="{x + 1}" y="{y + 1}" width="{width - 2}" height="{height - 2}" rx="6" fill="{FADED_FILL}"/>'
        )
        return [*parts, _text(x + width / 2, y + height / 2 + 4, panel.remarks[0], 12)]
    parts.append(_text(x - 5, y - 6, f"{panel.axes[0]} \\ {panel.axes[1]}", 10, anchor="end"))
    for box in panel.boxes:
        if box.row == 0:
            parts.append(_text(x + (box.column + box.width / 2) * across, y - 6, _span(box.column, box.width), 9))
        if box.column == 0:
            middle = y + (box.row + box.height / 2) * down
            parts.append(_text(x - 5, middle + 3, _span(box.row, box.height), 9, anchor="end"))
    return parts + [_box(box, x + box.column * across, y + box.row * down, across, down) for box in panel.boxes]


def render_svg(title: str, subtitle: str, panels: list[Panel]) -> str:
    steps = _steps(panels)
    legend = [*_LEGEND, *[_POSITION_LEGEND] * any("." in box.register for panel in panels for box in panel.boxes)]
    notes = [(title, 15), (subtitle, 12), *((line, 11) for line in legend if any(panel.boxes for panel in panels))]
    # A grid of (row, column). The notes take the corner that the product leaves free, or a row of their own.
    spots = {"b": (0, 1), "scale_b": (0, 2), "a": (1, 0), "c": (1, 1), "scale_a": (1, 2), "d": (1, 3), "index": (2, 0)}
    placed = [(spots[panel.role] if len(panels) > 1 else (1, 0), panel) for panel in panels]
    widths = [_LEFT + max(round(len(text) * size * (0.7 if size > 12 else 0.56)) for text, size in notes), 0, 0, 0]
    heights = [20 + 17 * len(notes), 0, 0]
    for (row, column), panel in placed:
        widths[column] = max(
            widths[column], _LEFT + max(panel.columns * steps[panel.axes[1]], round(len(_heading(panel)) * 8.4))
        )
        heights[row] = max(heights[row], _TOP + panel.rows * steps[panel.axes[0]])

    def start(sizes: list[int], index: int) -> int:
        return _MARGIN + sum(size + _GAP // 2 for size in sizes[:index] if size)

    parts = [
        _text(
            _MARGIN + _LEFT + 1,
            _MARGIN + 16 + 17 * line + 3 * (line > 0) + 9 * (line > 1),
            text,
            size,
            _GREY if line else INK,
            "start",
            bold=not line,
        )
        for line, (text, size) in enumerate(notes)
    ]
    for (row, column), panel in placed:
        parts += _panel(panel, start(widths, column), start(heights, row), steps[panel.axes[1]], steps[panel.axes[0]])
    width, height = start(widths, 4) + _MARGIN, start(heights, 3) + _MARGIN // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
            'font-family="Inter, \'Segoe UI\', Helvetica, Arial, sans-serif" text-anchor="middle" role="img">',
            f"<title>Register layout of {escape(title)}</title>",
            f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
