"""Backend `cpu` on one core, through the public functions, beside mmasim and mmaemu on one core."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import torch

from mmaengine import convert, gemm, get_atom, mma
from mmaengine.runtime.drivers.native import vector_bytes

from .common import Row, mmaemu_rate, mmasim_operation, mmasim_rate, normal, operands, seconds, threads

SIZE = 1024
BF16 = "SM80_16x8x16_F32BF16BF16F32"
HOPPER_BF16 = ("Hopper", "m16n8k16.f32.bf16.bf16.f32")
F32_CHAIN = ("CDNA3", "f32_16x16x4_f32")
NO_MODEL = 4.0  # GMAC/s wanted where no peer has the arithmetic

# What to call it, our atom and architecture, mmasim's, and the least ratio wanted.
MODELS = [
    ("H100 bf16", BF16, "H100", HOPPER_BF16, 1000 if vector_bytes() == 64 else 500),
    ("H100 f16", "SM80_16x8x16_F32F16F16F32", "H100", ("Hopper", "m16n8k16.f32.f16.f16.f32"), 500),
    ("H100 f16, f16 result", "SM80_16x8x16_F16F16F16F16", "H100", ("Hopper", "m16n8k16.f16.f16.f16.f16"), 500),
    ("H100 tf32", "SM80_16x8x8_F32TF32TF32F32", "H100", ("Hopper", "m16n8k8.f32.tf32.tf32.f32"), 100),
    ("A100 bf16", BF16, "A100", ("Ampere", HOPPER_BF16[1]), 100),
    ("V100 f16", "SM70_8x8x4_F32F16F16F32", "V100", ("Volta", "m8n8k4.f32.f16.f16.f32"), 100),
    (
        "sm120 MXFP8",
        "SM120_16x8x32_F32E4M3E4M3F32_MX",
        None,
        ("RTX Blackwell", "m16n8k32.kind::mxf8f6f4.block32.f32.e4m3.e4m3.f32.ue8m0"),
        100,
    ),
    (
        "sm120 NVFP4",
        "SM120_16x8x64_F32E2M1E2M1F32_NV",
        None,
        ("RTX Blackwell", "m16n8k64.kind::mxf4nvf4.block16.f32.e2m1.e2m1.f32.ue4m3"),
        100,
    ),
    ("MI100 f16", "CDNA1_16x16x16_F32F16F16F32", None, ("CDNA1", "f32_16x16x16f16"), 100),
    ("MI100 bf16", "CDNA1_16x16x8_F32BF16BF16F32", None, ("CDNA1", "f32_16x16x8bf16"), 100),
    ("MI250 f16", "CDNA2_16x16x16_F32F16F16F32", None, ("CDNA2", "f32_16x16x16f16"), 100),
    ("MI300X bf16", "CDNA3_16x16x16_F32BF16BF16F32", None, ("CDNA3", "f32_16x16x16_bf16"), 100),
    ("MI300X xf32", "CDNA3_16x16x8_F32TF32TF32F32", None, ("CDNA3", "f32_16x16x8_xf32"), 100),
    ("MI300X fp8", "v_mfma_f32_16x16x32_fp8_fp8", None, ("CDNA3", "f32_16x16x32_fp8_fp8"), 100),
    ("MI300X f32", "CDNA3_16x16x4_F32F32F32F32", None, F32_CHAIN, 40),
    ("H100 s8 (beside the f32 chain)", "SM80_16x8x32_S32S8S8S32", "H100", F32_CHAIN, 40),
]
WITHOUT_PEER = {
    "RDNA3 f16": "RDNA3_16x16x16_F32F16F16F32",
    "RDNA3 f16, f16 result": "RDNA3_16x16x16_F16F16F16F16",
    "RDNA4 bf16": "RDNA4_16x16x16_F32BF16BF16F32",
    "RDNA4 f16, f16 result": "RDNA4_16x16x16_F16F16F16F16",
    "XE bf16": "XE_8x16x16_F32BF16BF16F32",
    "XE tf32": "XE_8x16x8_F32TF32TF32F32",
}


def rate(name: str, arch: str | None = None, **replaced: object) -> float:
    atom = get_atom(name, arch)
    return SIZE**3 / seconds(partial(gemm, **operands(atom, SIZE) | replaced, atom=atom)) / 1e9


@cache
def peer(arch: str, name: str) -> float:
    return mmasim_rate(arch, name, (32, 64, 128, 256))


def model_rows() -> Iterator[Row]:
    for label, name, arch, theirs, target in MODELS:
        yield f"gemm, {label}; mmasim", rate(name, arch), peer(*theirs), "GMAC/s", target
    a, b = normal(2, SIZE, SIZE)
    yield "gemm, H100 bf16 from float32; mmasim", rate(BF16, "H100", a=a, b=b), peer(*HOPPER_BF16), "GMAC/s", 300
    for arch, name in (("Hopper", "SM90_64x8x32_F32E4M3E4M3F32"), ("Ada", "SM89_16x8x32_F32E4M3E4M3F32")):
        yield f"gemm, {arch} fp8; mmaemu", rate(name, arch), mmaemu_rate(arch.lower(), (64, 128, 256)), "GMAC/s", 20
    for label, name in WITHOUT_PEER.items():
        yield f"gemm, {label}; the rate wanted", rate(name), NO_MODEL, "GMAC/s", 1


def hard_input_rows() -> Iterator[Row]:
    values, rng = normal(SIZE, SIZE), np.random.default_rng(0)
    hard = {
        "wide exponents": np.ldexp(values, rng.integers(-100, 100, values.shape)),
        "subnormals": values * 2.0**-128,
        "scattered NaN": np.where(rng.random(values.shape) < 1e-4, np.nan, values),
    }
    cases = [("H100", BF16, kind) for kind in hard]
    cases += [
        (arch, f"{arch}_16x16x16_F32BF16BF16F32", "scattered NaN") for arch in ("CDNA2", "CDNA3", "RDNA3", "RDNA4")
    ]
    for arch, name, kind in [*cases, ("CDNA1", "CDNA1_16x16x8_F32BF16BF16F32", "scattered NaN")]:
        ours = rate(name, arch, a=convert(hard[kind], "bf16"))
        yield f"gemm, {arch} bf16, {kind}; ordinary inputs", ours, rate(name, arch), "GMAC/s", 0.25


def tile_rows() -> Iterator[Row]:
    count, operation = 100_000, mmasim_operation(*HOPPER_BF16)
    a, b, c = convert(normal(count, 16, 16), "bf16"), convert(normal(count, 16, 8), "bf16"), normal(count, 16, 8)
    ours = count * 2048 / seconds(lambda: mma(a, b, c, atom=BF16, arch="H100")) / 1e9

    def dot_rate(dots: int) -> float:
        x, y = torch.randn(2, dots, 16).bfloat16()
        return 16 * dots / seconds(partial(operation.dpa, x, y, torch.randn(dots)), 0.1) / 1e9

    yield (
        "mma, 10^5 tiles; mmasim's batched dpa",
        ours,
        max(dot_rate(1 << power) for power in (11, 13, 15, 17)),
        "GMAC/s",
        100,
    )
    tile = partial(mma, a[0], b[0], c[0], atom=BF16, arch="H100")
    theirs = partial(operation, torch.randn(16, 16).bfloat16(), torch.randn(16, 8).bfloat16(), torch.randn(16, 8))
    yield "mma, one tile; mmasim", 1e-3 / seconds(tile), 1e-3 / seconds(theirs), "calls/ms", 10


def start_up_rows() -> Iterator[Row]:
    first_tile = f"import mmaengine; mmaengine.mma([[1] * 16] * 16, [[1] * 8] * 16, atom='{BF16}')"

    def run(*arguments: str) -> None:
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"MMAENGINE_CACHE": empty}
            subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)

    yield (
        "a new process to its first tile, empty cache; the limit",
        1 / seconds(partial(run, "-c", first_tile)),
        1,
        "runs/s",
        1,
    )
    yield "`mmaengine list`; the limit", 1 / seconds(partial(run, "-m", "mmaengine", "list")), 1, "runs/s", 1


def memory_row() -> Row:
    a, b = normal(2, 2 * SIZE, 2 * SIZE)
    tracemalloc.start()
    gemm(a, b, arch="H100", type="bf16")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return "memory of a 2048^3 gemm from float32; operands and result", peak / 1e6, 3 * a.nbytes / 1e6, "MB", None


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    peer.cache_clear()
    with threads(1):
        yield from model_rows()
        yield from hard_input_rows()
        yield from tile_rows()
    yield from start_up_rows()
    yield memory_row()
