"""Options and output that commands share."""

import json
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

Command = Callable[..., None]
Arch = Annotated[str | None, typer.Option("--arch", help="An architecture, such as sm90, H100 or MI300X.")]
AtomName = Annotated[str | None, typer.Option("--atom", help="An atom's name or alias.")]
BackendName = Annotated[str | None, typer.Option("--backend", help="One that `mmaengine backends` lists.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


def gathering(
    name: str, gather: Callable[..., Any], options: dict[str, Any], required: Sequence[str] = ()
) -> Callable[[Command], Command]:
    """A decorator that gives a command these options, and passes `gather` of them as its parameter `name`, if any."""

    def decorate(command: Command) -> Command:
        def run(**given: Any) -> None:
            gathered = {name: gather(**{option: given.pop(option) for option in options})}
            command(**given, **(gathered if name in own else {}))

        own = signature(command).parameters
        listed = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in own.values() if each.name != name]
        for option, kind in options.items():
            default = Parameter.empty if option in required else None
            listed.append(Parameter(option, Parameter.KEYWORD_ONLY, default=default, annotation=kind))
        run.__doc__, run.__annotations__ = command.__doc__, {each.name: each.annotation for each in listed}
        run.__signature__ = Signature(listed)  # type: ignore[attr-defined]
        return run

    return decorate
