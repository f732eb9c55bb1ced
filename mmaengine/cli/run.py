"""`mmaengine run`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..api import gemm, plan_gemm
from ..backends import get_backend
from ..errors import FileError
from ..files import save_array
from .common import Arch, AtomName, BackendName, Json, print_json
from .operands import A, B, C, PromoteEvery, Rounding, ScaleA, ScaleB, SplitK, Type, load_operands


def run(
    a: A,
    b: B,
    c: C = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write D here; else it is printed.")] = None,
    atom: AtomName = None,
    arch: Arch = None,
    type: Type = None,
    backend: BackendName = None,
    rounding: Rounding = None,
    promote_every: PromoteEvery = None,
    split_k: SplitK = None,
    scale_a: ScaleA = None,
    scale_b: ScaleB = None,
    json: Json = False,
) -> None:
    """Compute D = A @ B + C, for tiles or matrices of any size."""
    if output is not None and not output.resolve().parent.is_dir():
        raise FileError(f"Cannot write {output}: there is no folder {output.parent}.")
    arrays = load_operands(atom, arch, type, a=a, b=b, c=c, scale_a=scale_a, scale_b=scale_b)
    addend = arrays.pop("c", None)
    chosen = plan_gemm(**arrays, atom=atom, arch=arch, type=type, backend=backend)
    d = gemm(
        **arrays,
        c=addend,
        atom=chosen,
        backend=backend,
        rounding=rounding,
        promote_every=promote_every,
        split_k=split_k,
    )
    if output is not None:
        save_array(output, d)
    runner = get_backend(backend or "cpu")
    summary: dict[str, Any] = {"atom": chosen.name, "arch": chosen.arch, "backend": runner.name}
    summary |= {"evidence": chosen.evidence, "shape": d.shape, "type": chosen.types[0]}
    if json:
        print_json(summary | ({"output": str(output)} if output else {"bits": d.view(f"u{d.itemsize}").tolist()}))
        return
    source = f"run by {runner.device().name}" if runner.hardware else f"{chosen.evidence} model"
    print(f"{chosen.name} on {chosen.arch} ({source}): {'x'.join(map(str, d.shape))} {chosen.types[0]}", end="")
    print(f", written to {output}" if output else f"\n{d}")
