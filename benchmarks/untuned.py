"""Other shapes and layouts on the CPU, and conversions, on all cores."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from mmaengine import convert, gemm

from .common import Row, normal, seconds
from .shapes import bf16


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
    }
    for work, ours in cases.items():
        yield f"gemm, {work}; 1024^3", ours, square, "GMAC/s", None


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
