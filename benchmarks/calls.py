"""Python's time in a repeated call on an NVIDIA GPU, beside torch.mm's. The arrays are small, and change each time."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from mmaengine import gemm, mma

from .common import Row
from .nvidia import cupy_view, random

_CALLS = 200  # few enough that the device's queue never fills
_WANTED = 13 / 15


def calls_a_millisecond(call: Callable[[Any, Any], object], operands: list[tuple[Any, Any]]) -> float:
    times = []
    for _ in range(10):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for a, b in itertools.islice(itertools.cycle(operands), _CALLS):
            call(a, b)
        times.append(time.perf_counter() - start)
    return _CALLS / min(times) / 1e3


def rows() -> Iterator[Row]:
    tensors = [(random("bf16", 128, 128), random("bf16", 128, 128)) for _ in range(50)]
    arrays = [(cupy_view(a, "bf16"), cupy_view(b, "bf16")) for a, b in tensors]
    tiles, bias = [(a[:16, :16], b[:16, :8]) for a, b in tensors], random("f32", 128)
    wide = [(a.float(), b.float()) for a, b in tensors]
    cases: dict[str, tuple[Any, Any, float | None]] = {
        "gemm of torch tensors": (gemm, tensors, _WANTED),
        "gemm of CuPy arrays": (gemm, arrays, _WANTED),
        "mma": (lambda a, b: mma(a, b, atom="SM80_16x8x16_F32BF16BF16F32"), tiles, _WANTED),
        "gemm as MI300X": (lambda a, b: gemm(a, b, arch="MI300X"), tensors, None),
        "gemm with a bias, to bf16": (lambda a, b: gemm(a, b, bias=bias, out_type="bf16"), tensors, None),
        "gemm of float32 as bf16, checked": (lambda a, b: gemm(a, b, type="bf16"), wide, None),
        "gemm with split_k": (lambda a, b: gemm(a, b, split_k=2), tensors, None),
    }
    for work, (call, operands, target) in cases.items():
        rates = calls_a_millisecond(call, operands), calls_a_millisecond(torch.mm, tensors)
        yield f"{work}; torch.mm", *rates, "calls/ms", target
