"""A GEMM's operands and schedule, as the commands that take files spell them."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import typer

from ..errors import FileError
from ..isa import FACTORS, ROLES, SCALE_OF
from ..numerics import FloatFormat, Format
from ..runtime import OPTIONS, PIECES, Array, Schedule
from ..spec import catalog
from ..support import ceil_div
from ..support.array_files import FORMS, load_array
from ..support.tensors import unpack_nibbles
from .common import gathering


def _flag(name: str, help: str) -> Any:
    return Annotated[bool | None, typer.Option(name, help=help)]


def _schedule_option(help: str, typed_as: Any, read: Any) -> Any:
    return Annotated[typed_as | None, typer.Option(help=help)]


_OPERANDS = {
    "a": Annotated[str, typer.Argument(metavar="A", help=f"A, as {FORMS}.")],
    "b": Annotated[str, typer.Argument(metavar="B", help="B, likewise.")],
    "c": Annotated[str | None, typer.Argument(metavar="C", help="C, likewise. Without it, zeros.")],
    "scale_a": Annotated[str | None, typer.Option(help="A's block scales.")],
    "scale_b": Annotated[str | None, typer.Option(help="B's block scales.")],
    "index": Annotated[str | None, typer.Option(help="For a sparse A: each kept value's place in its group.")],
    "bias": Annotated[str | None, typer.Option(help="A vector of N, added to each row.")],
    "scale_type": Annotated[str | None, typer.Option(help="The type of scales whose files do not name it.")],
    "transpose_a": _flag("--transpose-a", "A is stored as (K, M), and its scales and index likewise."),
    "transpose_b": _flag("--transpose-b", "B is stored as (N, K), as a linear layer's weight is; its scales likewise."),
    "bits": _flag("--bits", "Integers as wide as a float operand are its bit patterns."),
    "packed": _flag("--packed", "As --bits, and bytes hold two 4-bit values each, the low bits first."),
}
_SCHEDULE = {name: _schedule_option(**each.metadata) for name, each in OPTIONS.items()}

Type = Annotated[str | None, typer.Option("--type", help="The operands' type, such as bf16, where there is no --atom.")]


@dataclass(frozen=True)
class Files:
    """The operands' files, and how they are stored."""

    paths: dict[str, str]  # by role
    transposed: tuple[str, ...]
    scale_type: str | None
    bits: bool
    packed: bool

    @classmethod
    def of(cls, scale_type: str | None, bits: bool | None, packed: bool | None, **given: Any) -> "Files":
        paths = {role: path for role, path in given.items() if role in ROLES and path is not None}
        turned = [
            role
            for factor, axis in zip(FACTORS, "mn", strict=True)
            if given[f"transpose_{factor}"]
            for role, each in ROLES.items()
            if set(each.axes) == {axis, "k"}
        ]
        return cls(paths, tuple(turned), scale_type, bool(bits or packed), bool(packed))

    def load(self, atom: str | None, arch: str | None, type: str | None) -> dict[str, Any]:
        """The atom, or else `type`, says what a file holds where the file does not."""
        formats: dict[str, Format] = {}
        if atom is not None:
            formats = {role: operand.format for role, operand in catalog.get_atom(atom, arch).operands.items()}
        elif type is not None and type.strip().lower() not in PIECES:
            formats = dict.fromkeys("abc", catalog.get_format(type))
        if self.scale_type is not None:
            formats |= dict.fromkeys(SCALE_OF.values(), catalog.get_format(self.scale_type))
        arrays: dict[str, Array] = {}
        for role in filter(self.paths.__contains__, ROLES):
            path = self.paths[role]
            array, fmt = load_array(path), formats.get(role)
            if role in SCALE_OF.values() and fmt is None and (array.dtype == "V1" or self._are_bits(array)):
                k_axis = ROLES[role].axes.index("k") ^ (role in self.transposed)
                count, k = (0, 0, *array.shape)[k_axis - 2], (0, 0, *arrays["b"].shape)[-2]
                fmt = _scale_format(path, count, k, "index" in self.paths, arch, type)
            array = self._typed(path, array, fmt, needs_type=role in FACTORS)
            arrays[role] = array.swapaxes(-1, -2) if role in self.transposed and array.ndim > 1 else array
        return arrays

    def result(self, path: str, fmt: Format | None) -> Array:
        """A result from elsewhere. `fmt` is its type, if that is narrow and the file does not say."""
        return self._typed(path, load_array(path), fmt, needs_type=False)

    def _are_bits(self, array: Array) -> bool:
        return self.bits and array.dtype.kind in "iu"

    def _typed(self, path: str, array: Array, fmt: Format | None, needs_type: bool) -> Array:
        unnamed = array.dtype.name.startswith("void")
        if fmt is None:
            if unnamed or (needs_type and self._are_bits(array)):
                raise FileError(f"{path} does not name the type of its values. Name it with --type or --atom.")
            return array
        fits = fmt.dtype_name is not None and array.itemsize == fmt.dtype.itemsize
        is_narrow = fits and fmt.dtype.isbuiltin != 1
        if unnamed and not is_narrow:
            raise FileError(
                f"{path} holds {array.itemsize}-byte values of a type that .npy does not name. "
                f"The operand is {fmt.name}, not such a type."
            )
        if unnamed and fmt.name == "e5m2":
            raise FileError(f"{path} holds some other type: NumPy marks e5m2 in a .npy file. Name the right type.")
        if unnamed or (self._are_bits(array) and fits):
            return self._from_bits(path, array.view(fmt.code_dtype), fmt, may_be_packed=not unnamed)
        if is_narrow and isinstance(fmt, FloatFormat) and array.dtype.kind in "iu":
            raise FileError(
                f"{path} holds {array.dtype}, which could be values or the bits of {fmt.name}. "
                "For bits, add --bits; for values, save them as float32."
            )
        return array

    def _from_bits(self, path: str, codes: Array, fmt: Format, may_be_packed: bool) -> Array:
        if fmt.bits == 4 and self.packed and may_be_packed:
            codes = unpack_nibbles(codes)
        if (largest := int(np.max(codes, initial=0))) >> fmt.bits:
            advice = "For two values in a byte, add --packed." if fmt.bits == 4 and may_be_packed else "Name its type."
            raise FileError(f"{path} holds the code {largest:#x}, but {fmt.name} has {fmt.bits} bits. {advice}")
        return codes.view(fmt.dtype)


def _scale_format(path: str, count: int, k: int, sparse: bool, arch: str | None, type: str | None) -> Format:
    """The one type that an atom takes so many scales in."""
    fitting = {
        entry.scale_type
        for entry in catalog.entries(arch, type=type)
        if entry.scale_type and ceil_div(k, entry.scale_block or 1) == count and bool(entry.sparse_group) == sparse
    }
    if len(fitting) != 1:
        cause = f"they could be {' or '.join(sorted(fitting))}" if fitting else f"no atom takes {count} along K = {k}"
        raise FileError(f"{path} does not name the type of its scales, and {cause}. Name it with --scale-type.")
    return catalog.get_format(fitting.pop())


taking_operands = gathering("files", Files.of, _OPERANDS, required=FACTORS)
taking_schedule = gathering("schedule", Schedule, _SCHEDULE)
