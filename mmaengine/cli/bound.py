"""`mmaengine bound`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ..analysis.bound import bound_of
from ..analysis.diagnosis import Check
from ..analysis.explanation import model_line
from ..analysis.observed import Observed
from ..analysis.sides import posed
from ..analysis.words import counted, for_json
from ..catalog import get_format
from ..files import load_array, save_array
from .common import Arch, AtomName, Json, print_json
from .operands import A, B, C, PromoteEvery, Rounding, ScaleA, ScaleB, SplitK, Type, load_operands


def bound(
    a: A,
    b: B,
    c: C = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write each output's bound here.")] = None,
    check: Annotated[str | None, typer.Option(metavar="D", help="A result to hold to the bound, as a file.")] = None,
    any_order: Annotated[bool, typer.Option("--any-order", help="Allow for any order and split of K.")] = False,
    atom: AtomName = None,
    arch: Arch = None,
    type: Type = None,
    rounding: Rounding = None,
    promote_every: PromoteEvery = None,
    split_k: SplitK = None,
    scale_a: ScaleA = None,
    scale_b: ScaleB = None,
    json: Json = False,
) -> None:
    """Bound each output's distance from the exact result. With --check, exits with 1 if a result is beyond it."""
    arrays = load_operands(atom, arch, type, a=a, b=b, c=c, scale_a=scale_a, scale_b=scale_b)
    problem, side = posed(arrays, atom, arch, type, rounding, promote_every, split_k)
    order, failure = "any" if any_order else "stated", None
    if check is None:
        bounds = bound_of(problem, side, order)
    else:
        narrow = get_format(side.result.name if side.result.bits < 32 else side.atom.types[1]).dtype
        checking = Check(problem, side, Observed.of(load_array(check, narrow), check, problem))
        bounds, failure = checking.bound(order), checking.bound_failure(order)
    if output is not None:
        save_array(output, bounds.reshape(problem.shape))
    finite = bounds[np.isfinite(bounds)]
    summary: dict[str, Any] = {**side.options, "evidence": side.atom.evidence, "order": order, "outputs": bounds.size}
    summary |= {"median": float(np.median(finite)) if finite.size else 0.0, "max": float(finite.max(initial=0))}
    if json:
        print_json(for_json(summary | {"unbounded": bounds.size - finite.size, "failure": failure}))
    elif failure:
        print(failure)
    else:
        print(f"{model_line(side)}, {order} order")
        if finite.size:
            print(f"Bound on the error: median {summary['median']:.3g}, max {summary['max']:.3g}.")
        if finite.size < bounds.size:
            lacking = counted(bounds.size - finite.size, bounds.size, "output")
            print(f"No bound for {lacking}: an input is not finite, or a sum may overflow.")
        if check is not None:
            print(f"{check} is within the bound.")
    raise typer.Exit(1 if failure else 0)
