"""A GEMM's operands and schedule, as the commands that take files spell them."""

from typing import Annotated, Any

import typer

from ..catalog import get_atom, get_format
from ..files import load_array

_FORMS = "FILE.npy, FILE.safetensors or FILE.safetensors:NAME"

A = Annotated[str, typer.Argument(metavar="A", help=f"A, as {_FORMS}.")]
B = Annotated[str, typer.Argument(metavar="B", help="B, likewise.")]
C = Annotated[str | None, typer.Argument(metavar="C", help="C, likewise. Without it, zeros.")]
Type = Annotated[str | None, typer.Option("--type", help="The operands' type, such as bf16, where there is no --atom.")]
ScaleA = Annotated[str | None, typer.Option(help="A's block scales.")]
ScaleB = Annotated[str | None, typer.Option(help="B's block scales.")]
Rounding = Annotated[str | None, typer.Option(help="Round A and B to the operand type this way, such as nearest_even.")]
PromoteEvery = Annotated[int | None, typer.Option(help="Start a fresh accumulator after each this many k.")]
SplitK = Annotated[int | None, typer.Option(help="Cut K into this many parts, and add them in order.")]


def load_operands(atom: str | None, arch: str | None, type: str | None, **paths: str | None) -> dict[str, Any]:
    """The arrays named a, b, c, scale_a and scale_b. The atom, or else `type`, names a narrow type in a .npy file."""
    if atom is not None:
        dtypes = {name: operand.format.dtype for name, operand in get_atom(atom, arch).operands.items()}
    else:
        dtypes = {} if type is None else dict.fromkeys("abc", get_format(type).dtype)
    return {name: load_array(path, dtypes.get(name)) for name, path in paths.items() if path is not None}
