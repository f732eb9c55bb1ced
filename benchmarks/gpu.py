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


def rate(arch: str, type: str, size: int = SIZE, nan: bool = False) -> float:
    values = torch.randn(2, size, size, device="cuda")
    if nan:
        values[0, ::50, 7] = torch.nan
    a, b = convert(values, type)
    return size**3 / seconds(lambda: gemm(a, b, arch=arch, type=type)[0, 0].item(), 0.05) / 1e9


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
        "mma, 2^18 tiles of A100 bf16": tile_rate("A100"),
        "gemm, B200 bf16, on the tensor cores": rate("B200", "bf16"),
        **{f"gemm, {arch} f16": rate(arch, "f16") for arch in ("RDNA3", "RDNA4", "pvc")},
    }
    for work, ours in others.items():
        yield f"{work}; A100 bf16", ours, ordinary, "GMAC/s", None
