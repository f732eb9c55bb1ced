"""Attention beside the same model's square GEMM. Only unmasked products count."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mmaengine import MMAEngineError, attention, convert, gemm, get_backend

from .common import Row, normal, seconds, threads

TARGET = 0.6


def inputs(heads: int, key_heads: int, queries: int, keys: int, width: int) -> list[Any]:
    q, k, v = normal(1, heads, queries, width), *normal(2, 1, key_heads, keys, width)
    return [convert(x, "bf16") for x in (q, k, v)]


def rate(timed: Callable[[Callable[[], Any]], float], arrays: list[Any], arch: str, kernel: str) -> float:
    (_, heads, queries, width), keys = arrays[0].shape, arrays[1].shape[2]
    seen = queries * keys - queries * (queries - 1) // 2
    call = partial(attention, *arrays, arch=arch, kernel=kernel, causal=queries > 1)
    return heads * seen * 2 * width / timed(call) / 1e9


def square_rate(timed: Callable[[Callable[[], Any]], float], a: Any, arch: str) -> float:
    return len(a) ** 3 / timed(lambda: gemm(a, a, arch=arch)) / 1e9


def cpu_rows() -> Iterator[Row]:
    timed, a = partial(seconds, at_least=0.15), convert(normal(1024, 1024), "bf16")
    cases = [("H100", kernel, width) for kernel in ("cudnn", "flash") for width in (64, 128)]
    cases += [("H100", "efficient", 64), ("MI300X", "flash", 64), ("MI250", "flash", 64)]
    with threads(1):
        square = {arch: square_rate(timed, a, arch) for arch in ("H100", "MI300X", "MI250")}
        for arch, kernel, width in cases:
            ours = rate(timed, inputs(1, 1, 2048, 2048, width), arch, kernel)
            yield f"causal, 2,048 keys of {width}, {arch} {kernel}; square gemm", ours, square[arch], "GMAC/s", TARGET
        for queries, keys in ((512, 512), (1, 100), (1, 1000)):
            ours = rate(timed, inputs(9, 3, queries, keys, 64), "H100", "cudnn")
            yield (
                f"9 heads on 3, {queries} by {keys:,} keys, H100 cudnn; square gemm",
                ours,
                square["H100"],
                "GMAC/s",
                None,
            )
        arrays = inputs(8, 2, 2048, 2048, 64)
        alone = rate(timed, arrays, "H100", "cudnn")
    yield (
        f"causal, 8 heads of 2,048 keys, {os.cpu_count()} threads; one",
        rate(timed, arrays, "H100", "cudnn"),
        alone,
        "GMAC/s",
        None,
    )


def gpu_rows() -> Iterator[Row]:
    import cupy

    def timed(call: Callable[[], Any]) -> float:
        return seconds(lambda: ([call() for _ in range(4)], cupy.cuda.Device().synchronize()), 0.05) / 4

    a = cupy.asarray(convert(normal(4096, 4096), "bf16"))
    for arch in ("A100", "MI300X"):
        square = square_rate(timed, a, arch)
        for length in (512, 2048):
            ours = rate(timed, list(map(cupy.asarray, inputs(32, 8, length, length, 64))), arch, "flash")
            yield (
                f"on the GPU, causal, 32 heads on 8, {length:,} keys, {arch} flash; square gemm",
                ours,
                square,
                "GMAC/s",
                TARGET,
            )


def rows() -> Iterator[Row]:
    yield from cpu_rows()
    try:
        get_backend("gpu").device()
    except MMAEngineError:
        return
    yield from gpu_rows()
