"""mmaengine show"""

import re
import sys
from enum import StrEnum
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..errors import ArgumentError
from ..isa import FACTORS, Atom, Holding, Layout
from ..spec.catalog import get_atom
from ..views import Picture, draw, summarize, to_cute, to_triton
from ..views.shared_memory import describe_shared
from ..views.wmma import layout_evidence, with_measured_layouts
from .common import Arch, Json, print_json


class Notation(StrEnum):
    cute = "cute"
    triton = "triton"


def show(
    atom: Annotated[str, typer.Argument(help="An atom's name or alias.")],
    arch: Arch = None,
    element: Annotated[str | None, typer.Option(help="Who holds this element? For example 'A[5,3]'.")] = None,
    lane: Annotated[int | None, typer.Option(help="What does this lane hold?")] = None,
    operand: Annotated[str | None, typer.Option(help="Only a, b, c, d, scale_a, scale_b or index.")] = None,
    block: Annotated[int, typer.Option(help="The block of a multi-block atom to draw or search.")] = 0,
    export: Annotated[
        Notation | None, typer.Option(case_sensitive=False, help="Print layouts in this notation.")
    ] = None,
    svg: Annotated[Path | None, typer.Option(help="Write the picture to this file.")] = None,
    fold: Annotated[bool, typer.Option(help="Draw only two repeats of a large picture's pattern.")] = True,
    shared: Annotated[
        bool, typer.Option("--shared", help="Show ldmatrix's or wgmma's layout in shared memory.")
    ] = False,
    swizzle: Annotated[int, typer.Option(help="With --shared, wgmma's swizzle: 0, 32, 64 or 128 bytes.")] = 0,
    measured: Annotated[bool, typer.Option("--measured", help="Use WMMA's layouts as measured on --arch.")] = False,
    json: Json = False,
) -> None:
    """Show an atom: its shape, registers, binding, arithmetic, evidence and layouts."""
    if sum(option is not None for option in (element, lane, export, shared or swizzle or None)) > 1 or (
        element and operand
    ):
        raise ArgumentError(
            "Ask one thing at a time: --element (which names its operand), --lane, --export or --shared."
        )
    found, position = get_atom(atom, arch), None
    if measured:
        found = with_measured_layouts(found)
        print(f"These layouts were {layout_evidence(found.arch)}.", file=sys.stderr)
    if element is not None:
        operand, position = _parse_element(element)
    operand = operand if operand is None else operand.strip().lower()

    def picture() -> Picture:
        return draw(found, operand, block=block, lane=lane, element=position, fold=fold)

    found.check_block(block)
    answer: Any
    if operand and position:
        answer, lines = _who_holds(found, operand, *position, block)
    elif lane is not None:
        answer, lines = _held_by(found, _roles(found, operand), lane)
    elif shared or swizzle:
        lines = describe_shared(found, [operand] if operand else list(FACTORS), swizzle).splitlines()
        answer = lines
    elif export:
        answer, lines = _exported(found, _roles(found, operand), export)
    else:
        answer, lines = summarize(found).to_dict(), []
    if svg is not None:
        picture().save(svg)
    if json:
        print_json(answer)
    elif lines:
        print(*lines, sep="\n")
    elif svg is not None:
        print(f"Wrote {svg}")
    else:
        _print_overview(found, picture(), whole=operand is None)


def _parse_element(text: str) -> tuple[str, tuple[int, int]]:
    match = re.fullmatch(r"\s*([a-z_]+)[\s\[(,:]*(-?\d{1,9})[\s\[\],]+(-?\d{1,9})[\s\])]*", text.lower())
    if not match:
        raise ArgumentError(f"Cannot read the element {text!r}. Write an operand, a row and a column, as in 'A[5,3]'.")
    return match[1], (int(match[2]), int(match[3]))


def _roles(atom: Atom, operand: str | None) -> list[str]:
    """The operands in registers. If there are none, asking for A's layout says why."""
    in_registers = [role for role in atom.operands if isinstance(atom.placement(role), Layout)]
    return (in_registers or ["a"]) if operand is None else [operand]


def _bits(atom: Atom, role: str, register: int, bit: int) -> str:
    width = min(atom.operands[role].format.bits, atom.layout(role).slot_bits)
    if bit + width > 32 > width:
        return f"register {register}, bits {bit}-31, and register {register + 1}, bits 0-{bit + width - 33}"
    return (
        f"registers {register}-{register + 1}" if width > 32 else f"register {register}, bits {bit}-{bit + width - 1}"
    )


def _label(atom: Atom, role: str, row: int, column: int, block: int) -> str:
    return f"{role.upper()}[{row},{column}]" + (f" of block {block}" if atom.blocks > 1 else "")


def _who_holds(atom: Atom, role: str, row: int, column: int, block: int) -> tuple[Any, list[str]]:
    places, label = atom.locate(role, row, column, block), _label(atom, role, row, column, block)
    lines = [f"{label} is in lane {lane}, {_bits(atom, role, register, bit)}" for lane, register, bit in places]
    return [place._asdict() for place in places], lines


def _held_by(atom: Atom, roles: list[str], lane: int) -> tuple[Any, list[str]]:
    held: dict[str, list[Holding]] = {role: atom.held_by(role, lane) for role in roles}
    lines = [f"Lane {lane} of {atom.name} holds, from each register's low bits up:"]
    for role, holdings in held.items():
        for register, group in groupby(holdings, key=lambda holding: holding.register):
            labels = ", ".join(_label(atom, role, each.row, each.column, each.block) for each in group)
            pair = f"-{register + 1}" if atom.layout(role).slot_bits > 32 else ""
            lines.append(f"  {role.upper()} register {register}{pair}: {labels}")
        lines += [f"  nothing of {role.upper()}"] if not holdings else []
    return {role: [each._asdict() for each in holdings] for role, holdings in held.items()}, lines


def _exported(atom: Atom, roles: list[str], notation: Notation) -> tuple[Any, list[str]]:
    layouts = {role: (to_cute if notation == "cute" else to_triton)(atom.layout(role)) for role in roles}
    lines = [f"{role.upper()}: {layout}" for role, layout in layouts.items()]
    return {role: layout._asdict() for role, layout in layouts.items()}, lines


def _print_overview(atom: Atom, picture: Picture, whole: bool) -> None:
    console = Console(highlight=False)
    rows = summarize(atom).rows() if whole else []
    if console.is_terminal:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", no_wrap=True)
        table.add_column(overflow="fold")
        for label, text in rows:
            table.add_row(label, Text(text, "yellow" if text.startswith("assumed") or "Assumed" in label else ""))
        console.print(table, "")
    elif rows:  # unwrapped, for grep
        print(summarize(atom), end="\n\n")
    if whole and picture.is_large:
        print("The layouts are large. Draw one with --operand, or all with --svg FILE.")
    elif any(panel.boxes for panel in picture.panels):
        console.print(picture)
