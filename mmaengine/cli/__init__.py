"""The command line. A command's module is imported only when it runs."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .. import __version__, catalog, progress
from ..errors import MMAEngineError
from .common import progress_bar

# Each command's module and function.
_COMMANDS = {
    "list": ("listing", "list_atoms"),
    **{
        name: (name, name)
        for name in (
            "show",
            "run",
            "check",
            "emit",
            "backends",
            "verify",
            "record",
            "probe",
            "explain",
            "identify",
            "bound",
        )
    },
}

Specs = Annotated[list[Path] | None, typer.Option("--specs", help="A spec file or folder to load first. Repeatable.")]


def _taking_specs(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(*args: Any, specs: list[Path] | None, **kwargs: Any) -> None:
        _load(specs)
        command(*args, **kwargs)

    signature = inspect.signature(command)
    option = inspect.Parameter("specs", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Specs)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
    run.__annotations__ = {**command.__annotations__, "specs": Specs}
    return run


def _load(specs: list[Path] | None) -> None:
    if specs:
        catalog.load_specs(*specs)


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            return None
        module, function = _COMMANDS[cmd_name]
        single = typer.Typer(add_completion=False, rich_markup_mode="markdown")
        single.command(cmd_name)(_taking_specs(getattr(import_module(f".{module}", __name__), function)))
        return typer.main.get_command(single)

    def invoke(self, ctx: Any) -> Any:
        try:
            with progress.shown_by(progress_bar if sys.stderr.isatty() else None):
                return super().invoke(ctx)
        except (MMAEngineError, MemoryError) as error:
            print(f"error: {error or 'out of memory'}", file=sys.stderr)
            raise typer.Exit(2) from None


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mmaengine {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    specs: Specs = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Bit-exact models of NVIDIA, AMD and Intel matrix instructions."""
    _load(specs)


def main() -> None:
    app(prog_name="mmaengine")
