"""Backend `x86` beside PyTorch, whose bf16 products come from oneDNN, on the same cores."""

import time
from collections.abc import Callable, Iterator

import torch

from mmaengine import gemm
from mmaengine.runtime.drivers.native import thread_count

from .common import Row, seconds, threads

SIZE, SMALL = 2048, 256


def rate(call: Callable[[], object], size: int) -> float:
    time.sleep(0.2)  # OpenMP's threads spin for a while after their work
    return size**3 / seconds(call, 0.3) / 1e9


def rows() -> Iterator[Row]:
    a, b = torch.randn(2, SIZE, SIZE).bfloat16()
    x, y = torch.randint(-128, 128, (2, SIZE, SIZE), dtype=torch.int8)
    p, q = torch.randn(2, SMALL, SMALL).bfloat16()
    work = {
        "bf16": (lambda: gemm(a, b, backend="x86"), lambda: a @ b, SIZE, 0.8),
        "bf16, 256^3": (lambda: gemm(p, q, backend="x86"), lambda: p @ q, SMALL, None),
        "bf16, B transposed": (lambda: gemm(a, b.T, backend="x86"), lambda: a @ b.T, SIZE, None),
        "H100 s8 on backend cpu": (lambda: gemm(x, y, arch="H100"), lambda: torch._int_mm(x, y), SIZE, None),
    }
    for count in dict.fromkeys((thread_count(), 1)):
        torch.set_num_threads(count)
        with threads(count):
            for label, (ours, theirs, size, target) in work.items():
                yield (
                    f"gemm, {label}, threads: {count}; PyTorch",
                    rate(ours, size),
                    rate(theirs, size),
                    "GMAC/s",
                    target,
                )
