"""`mmaengine explain`."""

from typing import Annotated

import typer

from ..analysis import explain as analysis
from ..analysis.sides import keywords_of
from ..analysis.words import for_json
from ..errors import ArgumentError
from .common import Json, print_json
from .operands import A, B, C, PromoteEvery, Rounding, ScaleA, ScaleB, SplitK, Type, load_operands

_SIDES = "Two architectures or atoms (ATOM@ARCH). Each may add its own settings, as in H100,promote_every=128."


def explain(
    a: A,
    b: B,
    between: Annotated[tuple[str, str], typer.Option(metavar="SIDE SIDE", help=_SIDES)],
    c: C = None,
    at: Annotated[str | None, typer.Option(help="The output to examine, such as 3,5. Else the worst.")] = None,
    all_terms: Annotated[bool, typer.Option("--all-terms", help="Draw every term of the instruction.")] = False,
    type: Type = None,
    rounding: Rounding = None,
    promote_every: PromoteEvery = None,
    split_k: SplitK = None,
    scale_a: ScaleA = None,
    scale_b: ScaleB = None,
    json: Json = False,
) -> None:
    """Say how two architectures' results differ on the same inputs, and why."""
    try:
        indices = None if at is None else [int(part) for part in at.strip("[]() ").split(",")]
    except ValueError:
        raise ArgumentError(f"--at is {at!r}; expected indices with commas between, such as 3,5.") from None
    # A side that names an atom or a type also says what narrow files hold.
    named = next((side for side in map(keywords_of, between) if not type and side.keys() & {"atom", "type"}), {})
    paths = {"a": a, "b": b, "c": c, "scale_a": scale_a, "scale_b": scale_b}
    arrays = load_operands(named.get("atom"), named.get("arch"), type or named.get("type"), **paths)
    found = analysis.explain(
        **arrays,
        between=between,
        at=indices,
        type=type,
        rounding=rounding,
        promote_every=promote_every,
        split_k=split_k,
    )
    if json:
        print_json(for_json(found.as_dict()))
    else:
        print(found.text(all_terms))
