"""Backend `gpu`, through the public functions, beside mmasim and mmaemu on the same GPU."""

from collections.abc import Iterator

import torch

from mmaengine import convert, gemm, get_atom, mma

from .common import Row, mmaemu_rate, mmasim_rate, seconds

SIZE = 4096
# What to call it, the architecture and type, mmasim's instruction, and the least ratio wanted.
MODELS = [
    ("A100 bf16", "A100", "bf16", ("Ampere", "m16n8k16.f32.bf16.bf16.f32"), 600),
    ("MI100 f16", "MI100", "f16", ("CDNA1", "f32_16x16x16f16"), 200),
    ("MI100 bf16", "MI100", "bf16", ("CDNA1", "f32_16x16x8bf16"), 200),
    ("MI250 f16", "MI250", "f16", ("CDNA2", "f32_16x16x16f16"), 200),
    ("MI300X bf16", "MI300X", "bf16", ("CDNA3", "f32_16x16x16_bf16"), 200),
    ("MI300X xf32", "MI300X", "tf32", ("CDNA3", "f32_16x16x8_xf32"), 200),
    ("MI300X fp8", "MI300X", "e4m3fnuz", ("CDNA3", "f32_16x16x32_fp8_fp8"), 200),
]
THIN_MODELS = [("A100", "bf16"), ("V100", "f16"), ("MI100", "f16"), ("MI250", "bf16"), ("MI300X", "bf16")]
THIN_MODELS += [("RDNA3", "f16"), ("RDNA4", "bf16"), ("pvc", "bf16"), ("sm120", "e4m3")]


def rate(arch: str, type: str, size: int = SIZE, nan: bool = False) -> float:
    values = torch.randn(2, size, size, device="cuda")
    if nan:
        values[0, ::50, 7] = torch.nan
    a, b = convert(values, type)
    return size**3 / seconds(lambda: gemm(a, b, arch=arch, type=type)[0, 0].item(), 0.05) / 1e9


def shape_rate(arch: str, type: str, m: int, n: int, k: int, by_columns: bool = True, sparse: bool = False) -> float:
    """Of several calls in a row, on factors that together do not fit in the cache. A sparse A's zeros count."""
    pairs = []
    for _ in range(4):
        a, b = convert(torch.randn(m, k, device="cuda"), type), convert(torch.randn(k, n, device="cuda"), type)
        pairs.append((a[:, : k // 2] if sparse else a, b.T.contiguous().T if by_columns else b))
    index = None
    if sparse:
        index = torch.randint(2, (m, k // 2), dtype=torch.uint8, device="cuda")
        index[:, 1::2] += 2
    pairs *= 8 if m * n * k < 1 << 28 else 1

    def work() -> None:
        for a, b in pairs:
            gemm(a, b, index=index, arch=arch, type=type)
        torch.cuda.synchronize()

    return len(pairs) * m * n * k / seconds(work, 0.01) / 1e9


def thin_rows() -> Iterator[Row]:
    for arch, type in THIN_MODELS:
        for order in ("rows", "columns"):
            ours = shape_rate(arch, type, 1, SIZE, SIZE, by_columns=order == "columns")
            yield f"gemm 1x4096x4096, {arch} {type}, B by {order}; the rate wanted", ours, 400, "GMAC/s", 1
    for shape in ((SIZE, 1, SIZE), (4, SIZE, SIZE), (16, 14336, SIZE)):
        work = f"gemm {'x'.join(map(str, shape))}, A100 bf16; the rate wanted"
        yield work, shape_rate("A100", "bf16", *shape), 400, "GMAC/s", 1


def tile_rate(arch: str) -> float:
    count, atom = 1 << 18, get_atom("SM80_16x8x16_F32BF16BF16F32", arch)
    a, b = torch.randn(count, 16, 16, device="cuda").bfloat16(), torch.randn(count, 16, 8, device="cuda").bfloat16()
    return count * 2048 / seconds(lambda: mma(a, b, atom=atom)[0, 0, 0].item(), 0.05) / 1e9


def rows() -> Iterator[Row]:
    for label, arch, type, theirs, target in MODELS:
        yield (
            f"gemm, {label}; mmasim",
            rate(arch, type),
            mmasim_rate(*theirs, (1024, 2048, 4096), "cuda"),
            "GMAC/s",
            target,
        )
    yield "gemm, Ada fp8; mmaemu", rate("Ada", "e4m3"), mmaemu_rate("ada", (SIZE,), "cuda"), "GMAC/s", 10
    ordinary = rate("A100", "bf16")
    yield "gemm, A100 bf16; the rate wanted", ordinary, 3000, "GMAC/s", 1
    others = {
        "gemm, A100 bf16 with NaNs": rate("A100", "bf16", nan=True),
        "gemm, A100 bf16, 1001^3": rate("A100", "bf16", 1001),
        "gemm, A100 bf16, 512x2048x2048": shape_rate("A100", "bf16", 512, 2048, 2048),
        "gemm, A100 bf16, 1024x8192x2048": shape_rate("A100", "bf16", 1024, 8192, 2048),
        "gemm, A100 bf16, sparse": shape_rate("A100", "bf16", SIZE, SIZE, SIZE, sparse=True),
        "mma, 2^18 tiles of A100 bf16": tile_rate("A100"),
        "gemm, B200 bf16, on the tensor cores": rate("B200", "bf16"),
        **{f"gemm, {arch} f16": rate(arch, "f16") for arch in ("RDNA3", "RDNA4", "pvc")},
    }
    for work, ours in others.items():
        yield f"{work}; A100 bf16", ours, ordinary, "GMAC/s", None
    yield from thin_rows()
