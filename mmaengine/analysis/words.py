"""Numbers and lists as people read them, and as Python does."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from ..formats import Rounding

ROUNDS: dict[Rounding, str] = {
    "nearest_even": "to nearest even",
    "nearest_away": "to nearest (ties away)",
    "toward_zero": "toward zero",
    "up": "up",
    "down": "down",
}


def literal(value: float) -> str:
    """Python for exactly this float, in the shortest of a few forms."""
    value = float(value)
    if not math.isfinite(value):
        return f'float("{value}")'
    fraction, exponent = math.frexp(value)
    scaled = f"{2 * fraction} * 2.0**{exponent - 1}".replace("1.0 * ", "")
    return repr(value) if len(repr(value)) <= max(len(scaled), 12) or abs(exponent) < 8 else scaled


def for_json(value: Any) -> Any:
    """JSON has no infinity or NaN, so those become the strings that `float` reads."""
    if isinstance(value, dict):
        return {key: for_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(for_json, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def number(value: float, digits: int = 9) -> str:
    """Nine digits tell any two float32s apart."""
    return f"{value:.0f}" if float(value).is_integer() and abs(value) < 1e12 else f"{value:.{digits}g}"


def counted(count: int, total: int, noun: str) -> str:
    share = f"{count / total:.0%}" if 0.01 <= count / max(total, 1) <= 0.99 and total >= 100 else ""
    return f"{count:,} of {total:,} {noun}{'s' * (total != 1)}" + f" ({share})" * bool(share)


def listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def wrapped(text: str, first: str = "", later: str | None = None) -> list[str]:
    rest = first if later is None else later
    return textwrap.wrap(text, 110, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
