"""Backend `nvidia` on a Hopper GPU, through the public functions, beside a device copy and cuBLAS (by way of torch).

`gemm` gets CuPy views of the tensors, unless a row says otherwise.
"""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import cupy
import torch

from mmaengine import compress, gemm, get_atom, get_format, mma

from .common import Row

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "tf32": torch.float32, "e4m3": torch.float8_e4m3fn}
DTYPES |= {"f32": torch.float32, "f64": torch.float64, "s8": torch.int8, "s32": torch.int32}
TILE_ATOMS = {
    "SM80_16x8x16_F32BF16BF16F32": 21,
    "SM80_WMMA_16x16x16_F32BF16BF16F32": 21,
    "SM80_16x8x8_F32TF32TF32F32": 21,
    "SM89_16x8x32_F32E4M3E4M3F32": 21,
    "SM80_16x8x32_S32S8S8S32": 21,
    "SM80_8x8x4_F64F64F64F64": 21,
    "SM90_64x8x16_F32BF16BF16F32": 21,
    "SM90_64x256x16_F32BF16BF16F32": 15,
}


def seconds(*calls: Callable[[], object], repeats: int = 20, rounds: int = 15) -> list[float]:
    """The median time of each call, Python included. They take turns, so that all meet the same clock speeds."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, samples in zip(calls, times, strict=True):
            start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            call()
            start.record()
            for _ in range(repeats):
                call()
            stop.record()
            stop.synchronize()
            samples.append(start.elapsed_time(stop) / 1e3 / repeats)
    return [statistics.median(samples) for samples in times]


def random(type_name: str, *shape: int) -> torch.Tensor:
    return (torch.randn(shape, device="cuda") * (30 if type_name == "s8" else 1)).to(DTYPES[type_name])


def cupy_view(tensor: torch.Tensor, type_name: str) -> cupy.ndarray:
    """The same memory and strides. DLPack cannot carry every float type, so they travel as integers."""
    fmt = get_format(type_name)
    return cupy.from_dlpack(tensor.view(getattr(torch, fmt.code_dtype.name))).view(fmt.dtype)


def tile_row(name: str, power: int) -> Row:
    atom = get_atom(name, "sm90")
    (m, n, k), (_, a_type, b_type, c_type), tiles = atom.shape, atom.types, 1 << power
    a, b, c = random(a_type, tiles, m, k), random(b_type, tiles, k, n), random(c_type, tiles, m, n)
    copy = torch.empty_like(c)
    ours, peer = seconds(lambda: mma(a, b, c, atom=name, backend="nvidia"), lambda: copy.copy_(c), repeats=5, rounds=3)
    moved = a.nbytes + b.nbytes + 2 * c.nbytes
    return f"mma, 2^{power} tiles of {name}, against a copy", moved / ours / 1e9, 2 * c.nbytes / peer / 1e9, "GB/s", 0.9


def cublas(a: torch.Tensor, b: torch.Tensor) -> Callable[[], torch.Tensor]:
    if a.dtype == torch.float8_e4m3fn:  # cuBLAS takes only a K-major B, so it too must transpose any other
        one = torch.ones((), device="cuda")
        return lambda: torch._scaled_mm(a, b.T.contiguous().T, one, one, out_dtype=torch.float32, use_fast_accum=True)
    if a.dtype == torch.int8:
        return partial(torch._int_mm, a, b)
    product = torch.mm if a.ndim == 2 else torch.bmm
    return partial(product, a, b) if a.itemsize > 2 else partial(product, a, b, out_dtype=torch.float32)


def gemm_row(
    type_name: str,
    *size: int,
    transposed: str = "",
    target: float | None = None,
    as_torch: bool = False,
    atom: str = "",
    split_k: int | None = None,
) -> Row:
    *batch, m, n, k = size
    a = random(type_name, *batch, k, m).mT if "A" in transposed else random(type_name, *batch, m, k)
    b = random(type_name, *batch, n, k).mT if "B" in transposed else random(type_name, *batch, k, n)
    operands = (x if as_torch else cupy_view(x, type_name) for x in (a, b))
    options = {"split_k": split_k} if split_k else {}
    ours, peer = seconds(partial(gemm, *operands, atom=atom or None, backend="nvidia", **options), cublas(a, b))
    work = f"gemm {'x'.join(map(str, size))} {atom or type_name}{f', {transposed} transposed' * bool(transposed)}"
    work += f", split_k={split_k}" if split_k else ""
    operations = 2 * a.numel() * n / 1e12
    return (
        f"{work}{', torch tensors' * as_torch}, against cuBLAS",
        operations / ours,
        operations / peer,
        "TFLOP/s",
        target,
    )


def promoted_row(columns: int | None) -> Row:
    """With a scale for each 128 k of a row of A and of so many `columns` of B, or with none."""
    a, b, one = random("e4m3", 4096, 4096), random("e4m3", 4096, 4096).T, torch.ones((), device="cuda")
    scale_a, scale_b, options, name = one, one, {"promote_every": 128}, "promoted every 128"
    if columns:  # in the orders that cuBLAS demands
        scale_a, scale_b = random("f32", 32, 4096).T, random("f32", 32, 4096 // columns)
        scale_b = scale_b if columns == 1 else scale_b.T
        options, name = {"scale_a": scale_a, "scale_b": scale_b}, f"scales 1x128 by {columns}x128"
    ours, peer = seconds(
        partial(gemm, a, b, backend="nvidia", **options),
        partial(torch._scaled_mm, a, b, scale_a, scale_b, out_dtype=torch.float32),
    )
    work = f"gemm 4096x4096x4096 e4m3, B transposed, {name}, against cuBLAS"
    return work, 2 * 4096**3 / ours / 1e12, 2 * 4096**3 / peer / 1e12, "TFLOP/s", 0.95


def sparse_rows(transposed: bool, size: int = 8192) -> Iterator[Row]:
    """Rates count the zeros. Ours checks and packs the index in each call, which cuSPARSELt has done beforehand.

    cuSPARSELt's result is bf16, and ours f32 unless the row says otherwise.
    """
    full, b = random("bf16", size, size), random("bf16", size, size)
    groups, b = full.view(size, -1, 4), b.T if transposed else b
    a = groups.scatter(2, groups.abs().topk(2, largest=False).indices, 0).view(size, size)
    (kept, index), packed = compress(a), torch._cslt_compress(a)
    ours, narrow, dense, default, tuned = seconds(
        partial(gemm, kept, b, index=index, backend="nvidia"),
        partial(gemm, kept, b, index=index, out_type="bf16", backend="nvidia"),
        cublas(full, b),
        partial(torch._cslt_sparse_mm, packed, b),
        partial(torch._cslt_sparse_mm, packed, b, alg_id=torch._cslt_sparse_mm_search(packed, b)),
        rounds=7,
    )
    work, operations = f"gemm {size}^3 bf16, 2:4 sparse{', B transposed' if transposed else ''}", 2 * size**3 / 1e12
    yield f"{work}, against dense cuBLAS", operations / ours, operations / dense, "TFLOP/s", 1.4
    yield f"{work}, against cuSPARSELt", operations / ours, operations / default, "TFLOP/s", 1
    yield f"{work}, to bf16, against the best of its algorithms", operations / narrow, operations / tuned, "TFLOP/s", 1


def epilogue_row() -> Row:
    a, b, bias = random("bf16", 4096, 4096), random("bf16", 4096, 4096), random("bf16", 4096)
    ours, peer = seconds(
        partial(gemm, a, b, bias=bias, out_type="bf16", backend="nvidia"), partial(torch.addmm, bias, a, b)
    )
    work = "gemm 4096x4096x4096 bf16, with a bias and a bf16 result, against cuBLAS"
    return work, 2 * 4096**3 / ours / 1e12, 2 * 4096**3 / peer / 1e12, "TFLOP/s", 0.85


def model_rows() -> Iterator[Row]:
    """The shapes and schedules that models have."""
    for size in [(512, 512, 512), (2048, 768, 3072), (1, 4096, 4096), (16, 4096, 14336)]:
        yield gemm_row("bf16", *size, target=0.8, as_torch=True)
    for size in [(640, 640, 640), (1536, 1024, 2816), (4, 5120, 5120), (32, 11008, 4096), (100, 4096, 11008)]:
        yield gemm_row("bf16", *size, transposed="B", target=0.8, as_torch=True)
    for parts in (16, 64, 128):
        yield gemm_row("bf16", 128, 128, 65536, target=0.8, as_torch=True, split_k=parts)
    yield from map(promoted_row, (None, 128, 1))
    yield epilogue_row()
    for transposed in (False, True):
        yield from sparse_rows(transposed)


def rows() -> Iterator[Row]:
    torch.backends.cuda.matmul.allow_tf32 = True
    for name, power in TILE_ATOMS.items():
        yield tile_row(name, power)
    for type_name in ("bf16", "f16", "tf32", "e4m3"):
        for transposed in ("", "B"):
            yield gemm_row(type_name, 4096, 4096, 4096, transposed=transposed, target=0.85)
    for type_name in ("bf16", "e4m3"):
        yield gemm_row(type_name, 4096, 4096, 4096, transposed="B", target=0.85, as_torch=True)
    yield from model_rows()
    yield gemm_row("bf16", 4096, 4096, 4096, atom="SM80_16x8x16_F32BF16BF16F32", target=0.6)
    yield gemm_row("bf16", 4096, 4096, 4096, atom="SM80_WMMA_16x16x16_F32BF16BF16F32", target=0.45)
    yield gemm_row("f16", 4096, 4096, 4096, atom="SM80_16x8x16_F32F16F16F32")
    yield gemm_row("tf32", 4096, 4096, 4096, atom="SM80_16x8x8_F32TF32TF32F32")
    yield gemm_row("s8", 4096, 4096, 4096, transposed="B", atom="SM80_16x8x32_S32S8S8S32")
    yield gemm_row("bf16", 4097, 4095, 4099, atom="SM80_16x8x16_F32BF16BF16F32")
    yield gemm_row("bf16", 4096, 4096, 4096, transposed="A")
    yield gemm_row("bf16", 8192, 8192, 8192)
    yield gemm_row("bf16", 1024, 1024, 1024)
    yield gemm_row("bf16", 4097, 4095, 4099)
    yield gemm_row("bf16", 1, 8192, 8192)
    yield gemm_row("bf16", 256, 512, 512, 512)
    yield gemm_row("bf16", 65536, 32, 32, 32)
    yield gemm_row("f64", 2048, 2048, 2048)
