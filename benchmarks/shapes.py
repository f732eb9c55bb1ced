"""Backend `cpu` on thin and sparse products on one core, and on all cores beside one."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmaengine import compress, convert, gemm
from mmaengine.runtime.drivers.native import thread_count

from .common import Row, normal, seconds, threads

CHIPS = ("H100", "A100", "MI100", "MI250", "MI300X", "RDNA3", "RDNA4", "PVC")


def bf16(*shape: int) -> Any:
    return convert(normal(*shape), "bf16")


def rate(a: Any, b: Any, **options: Any) -> float:
    return a.shape[0] * b.size / seconds(partial(gemm, a, b, **options), 0.08) / 1e9


def thin_rows(large: Any, square: Any) -> Iterator[Row]:
    column = large[:, :1].copy()
    for chip in CHIPS:
        best = rate(square, square, arch=chip)
        for order, b in (("row-major", large), ("transposed", large.T)):
            one = min(rate(large[:1], b, arch=chip), rate(b.T, column, arch=chip))
            yield f"{chip} bf16, one row by {order} 4096^2, or that as a column; 1024^3", one, best, "GMAC/s", 0.25
            four = rate(large[:4], b, arch=chip)
            yield f"{chip} bf16, four rows by {order} 4096^2; 1024^3", four, best, "GMAC/s", 0.6


def sparse_rows(large: Any, square: Any) -> Iterator[Row]:
    thin = [(f"4096x{n}x4096", large, large[:, :n].copy()) for n in (1, 8)]
    for shape, a, b in (("1024^3", square, square), *thin):
        is_kept = np.random.default_rng(0).permuted(np.tile([True, False], (a.size // 4, 2)), axis=1)
        kept, index = compress(np.where(is_kept.reshape(a.shape), a, a.dtype.type(0)))
        ours = rate(kept, b, index=index, atom="SM80_16x8x32_F32BF16BF16F32_SPARSE", arch="H100")
        yield f"H100 bf16, 2:4 sparse, {shape}; dense", ours, rate(a, b, arch="H100"), "GMAC/s", 1


def physical_cores() -> int:
    """Where Linux says which of this process's processors are twins."""
    if not hasattr(os, "sched_getaffinity"):
        return thread_count()
    twins = (Path(f"/sys/devices/system/cpu/cpu{at}/topology/thread_siblings_list") for at in os.sched_getaffinity(0))
    return len({path.read_text() if path.exists() else path for path in twins})


def thread_rows(large: Any, square: Any) -> Iterator[Row]:
    cores = physical_cores()
    cases = {
        "1024^3": (square, square, 0.8 * cores),
        "1x4096x4096, B transposed": (large[:1], large.T, 0.8 * cores),
        "1x1536x576, B transposed": (large[:1, :576], large[:1536, :576].copy().T, None),
    }
    for shape, (a, b, target) in cases.items():
        with threads(1):
            one = rate(a, b, arch="H100")
        work = f"H100 bf16, {shape}, {thread_count()} threads on {cores} cores; one"
        yield work, rate(a, b, arch="H100"), one, "GMAC/s", target


def rows() -> Iterator[Row]:
    large, square = bf16(4096, 4096), bf16(1024, 1024)
    with threads(1):
        yield from thin_rows(large, square)
        yield from sparse_rows(large, square)
    yield from thread_rows(large, square)
