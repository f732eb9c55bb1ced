"""Other shapes, layouts and features on the CPU, on all cores, each beside the nearest ordinary job."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import mmaengine
from mmaengine import convert, gemm

from .common import Row, normal, seconds

BF16 = "SM80_16x8x16_F32BF16BF16F32"


def bf16(*shape: int) -> Any:
    return convert(normal(*shape), "bf16")


def rate(a: Any, b: Any, **options: Any) -> float:
    return a.size * b.shape[-1] / seconds(partial(gemm, a, b, arch="H100", type="bf16", **options)) / 1e9


def gemm_rows() -> Iterator[Row]:
    a, b = bf16(2, 1024, 1024)
    wide, square = bf16(4096, 4096), rate(a, b)
    cases = {
        "2200^3, ten times the work": rate(*bf16(2, 2200, 2200)),
        "1001x999x1003": rate(bf16(1001, 1003), bf16(1003, 999)),
        "128^3": rate(a[:128, :128], b[:128, :128]),
        "1000 of 33^3": rate(*bf16(2, 1000, 33, 33)),
        "16x16, K of a million": rate(bf16(16, 10**6), bf16(10**6, 16)),
        "one dot product, K of a million": rate(bf16(1, 10**6), bf16(10**6, 1)),
        "both transposed": rate(a.T, b.T),
        "strided": rate(wide[:2048:2, :2048:2], wide[:1024, ::4]),
        "float64 inputs": rate(a.astype(np.float64), b.astype(np.float64)),
        "promote_every=128": rate(a, b, promote_every=128),
    }
    for work, ours in cases.items():
        yield f"gemm, {work}; 1024^3", ours, square, "GMAC/s", None
    once = seconds(partial(gemm, a, b, arch="H100"))
    yield (
        "error_bound, 1024^3; gemm",
        1 / seconds(partial(mmaengine.error_bound, a, b, arch="H100")),
        1 / once,
        "runs/s",
        0.2,
    )
    explaining = seconds(lambda: str(mmaengine.explain(a, b, between=("H100", "MI300X"))))
    yield "explain, 1024^3; the limit", 1 / explaining, 1 / 5, "runs/s", 1
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "a.npy"), a)
        command = [sys.executable, "-m", "mmaengine", "run", "a.npy", "a.npy", "-o", "d.npy", "--atom", BF16]
        running = seconds(partial(subprocess.run, command, cwd=folder, check=True, stdout=subprocess.DEVNULL))
    yield "`mmaengine run`, 1024^3, start-up included; gemm", 1 / running, 1 / once, "runs/s", None


def rows() -> Iterator[Row]:
    yield from gemm_rows()
    values = normal(1 << 24)
    for type, dtype in (("bf16", ml_dtypes.bfloat16), ("e4m3", ml_dtypes.float8_e4m3fn)):
        ours, theirs = seconds(partial(convert, values, type)), seconds(partial(values.astype, dtype))
        yield (
            f"convert, float32 to {type}; ml_dtypes",
            values.size / ours / 1e9,
            values.size / theirs / 1e9,
            "G/s",
            None,
        )
    tiles = bf16(100_000, 16, 16)
    packing, copying = seconds(partial(mmaengine.pack, tiles, BF16, "a")), seconds(tiles.copy)
    yield "pack, 10^5 tiles; a copy", tiles.nbytes / packing / 1e9, tiles.nbytes / copying / 1e9, "GB/s", None
    verifying = seconds(partial(mmaengine.verify, backend="cpu", atom=BF16, arch="H100", outputs=10**6))
    alone = seconds(
        partial(mmaengine.mma, tiles[:7812], tiles[:7812, :, :8], atom=BF16, arch="H100", backend="reference")
    )
    yield "verify, 10^6 outputs; the reference alone", 1 / verifying, 1 / alone, "M/s", None
