"""The command line. A command's module is imported only when it runs."""

import atexit
import gc
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..errors import MMAEngineError
from ..spec import catalog
from ..support import progress, resources
from ..support.files import guarding_inputs
from .common import gathering

_COMMANDS = "list show port chain run check emit backends verify record probe explain identify bound".split()  # noqa: SIM905

Specs = Annotated[list[Path] | None, typer.Option("--specs", help="A spec file or folder to load first. Repeatable.")]


def _load(specs: list[Path] | None) -> None:
    if specs:
        catalog.load_specs(*specs)


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            return None
        module, function = ("listing", "list_atoms") if cmd_name == "list" else (cmd_name, cmd_name)
        single = typer.Typer(add_completion=False, rich_markup_mode="markdown")
        command = getattr(import_module(f".{module}", __name__), function)
        single.command(cmd_name)(gathering("specs", _load, {"specs": Specs})(command))
        return typer.main.get_command(single)

    def invoke(self, ctx: Any) -> Any:
        try:
            with guarding_inputs(), progress.shown_on_a_terminal():
                return super().invoke(ctx)
        except (MMAEngineError, MemoryError) as error:
            print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
            raise typer.Exit(2) from None


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mmaengine {resources.VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    specs: Specs = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Bit-exact models of NVIDIA, AMD and Intel matrix instructions."""
    _load(specs)


def main() -> None:
    # Modules and the catalogue are many small objects that live to the end, and searching them for cycles is slow.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="mmaengine")
