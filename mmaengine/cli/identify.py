"""`mmaengine identify`."""

from typing import Annotated

import typer

from ..analysis import identify as analysis
from ..analysis.words import for_json
from ..catalog import get_format
from ..files import load_array
from .common import Json, print_json
from .operands import A, B, C, ScaleA, ScaleB, Type, load_operands


def identify(
    a: A,
    b: B,
    observed: Annotated[str, typer.Option(metavar="D", help="The result to account for, as a file.")],
    c: C = None,
    among: Annotated[list[str] | None, typer.Option(help="Try only this architecture. Repeatable.")] = None,
    type: Type = None,
    scale_a: ScaleA = None,
    scale_b: ScaleB = None,
    json: Json = False,
) -> None:
    """Find the architecture, input rounding and schedule that give a result. Exits with 1 if none does."""
    arrays = load_operands(None, None, type, a=a, b=b, c=c, scale_a=scale_a, scale_b=scale_b)
    d = load_array(observed, None if type is None else get_format(type).dtype)
    found = analysis.identify(**arrays, observed=d, among=among or None, type=type)
    if json:
        print_json(for_json(found.as_dict()))
    else:
        print(found)
    raise typer.Exit(0 if found else 1)
