"""Options and output that commands share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from ..progress import Advance

Arch = Annotated[str | None, typer.Option("--arch", help="An architecture, such as sm90, H100 or MI300X.")]
AtomName = Annotated[str | None, typer.Option("--atom", help="An atom's name or alias.")]
BackendName = Annotated[str | None, typer.Option("--backend", help="reference, cpu, gpu, nvidia, amd or intel.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


@contextmanager
def progress_bar(total: int, label: str) -> Iterator[Advance]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(label), total=total)
        yield lambda amount: bar.advance(task, amount)
