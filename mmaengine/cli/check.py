"""mmaengine check"""

from pathlib import Path
from typing import Annotated

import typer

from ..catalog import check_specs
from ..spec.faults import FaultySpecError
from .common import Json, print_json


def check(
    paths: Annotated[list[Path], typer.Argument(help="Spec files or folders. They may refer to each other.")],
    json: Json = False,
) -> None:
    """Report every fault of a spec, with its line and a likely fix."""
    try:
        names, faults = [atom.name for atom in check_specs(*paths)], []
    except FaultySpecError as error:
        names, faults = [], error.faults
    if json:
        print_json({"ok": not faults, "atoms": names, "faults": [fault._asdict() for fault in faults]})
    elif faults:
        print(*faults, f"{len(faults)} fault{'s' * (len(faults) > 1)}.", sep="\n")
    else:
        listed = ": " * bool(names) + ", ".join(names[:8]) + ", ..." * (len(names) > 8)
        print(f"OK, with {len(names)} atom{'s' * (len(names) != 1)}{listed}")
    if faults:
        raise typer.Exit(1)
