"""mmaengine emit"""

from enum import StrEnum
from typing import Annotated

import typer

from ..backends import get_backend
from ..catalog import get_atom
from ..errors import UnsupportedError
from .common import Arch

_BACKEND_OF = {"ptx": "nvidia", "hip": "amd", "opencl": "intel"}


class Kernel(StrEnum):
    mma = "mma"
    gemm = "gemm"
    registers = "registers"


def emit(
    atom: Annotated[str, typer.Argument(help="An atom's name or alias.")],
    arch: Arch = None,
    kernel: Annotated[
        Kernel, typer.Option(case_sensitive=False, help="Tiles, any size, or raw registers.")
    ] = Kernel.mma,
) -> None:
    """Print the complete kernel that runs an atom on its hardware, in CUDA, HIP or OpenCL C. It needs no GPU."""
    found = get_atom(atom, arch)
    backends = [_BACKEND_OF[language] for language in found.bindings if language in _BACKEND_OF]
    if not backends:
        raise UnsupportedError(
            f"{found.name} has no kernel, since its spec has no binding in any of {', '.join(_BACKEND_OF)}. "
            "Its model runs on backends cpu and gpu."
        )
    backend = found.vendor if found.vendor in backends else backends[0]
    print(get_backend(backend).emit(found, kernel.value), end="")
