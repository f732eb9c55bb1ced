"""Causal attention in bf16, beside the same model's square GEMM. Only unmasked products count."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mmaengine import MMAEngineError, attention, convert, gemm, get_backend

from .common import Row, normal, seconds, threads
from .shapes import physical_cores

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
    timed, a = partial(seconds, at_least=0.1), convert(normal(1024, 1024), "bf16")
    cases = [("H100", kernel, width) for kernel in ("cudnn", "flash") for width in (64, 128)]
    cases += [("H100", "efficient", 64), ("MI300X", "flash", 64), ("MI250", "flash", 64)]
    long, short = inputs(8, 2, 2048, 2048, 64), inputs(9, 3, 512, 512, 64)
    with threads(1):
        square = {arch: square_rate(timed, a, arch) for arch in ("H100", "MI300X", "MI250")}
        for arch, kernel, width in cases:
            work = f"{arch} {kernel}, 8 heads of {width} on 2, 2,048 tokens; square gemm"
            yield work, rate(timed, inputs(8, 2, 2048, 2048, width), arch, kernel), square[arch], "GMAC/s", TARGET
        for queries, keys in ((512, 512), (1, 100), (1, 1000)):
            work = f"H100 cudnn, 9 heads of 64 on 3, {queries} by {keys:,} tokens; square gemm"
            yield work, rate(timed, inputs(9, 3, queries, keys, 64), "H100", "cudnn"), square["H100"], "GMAC/s", None
    for arrays in (long, short):
        with threads(1):
            alone = rate(timed, arrays, "H100", "cudnn")
        work = f"H100 cudnn, {arrays[0].shape[2]:,} tokens, on {physical_cores()} cores; one"
        yield work, rate(timed, arrays, "H100", "cudnn"), alone, "GMAC/s", 0.8 * physical_cores()


def gpu_rows() -> Iterator[Row]:
    import cupy

    def timed(call: Callable[[], Any]) -> float:
        return seconds(lambda: ([call() for _ in range(10)], cupy.cuda.Device().synchronize()), 0.02) / 10

    a = cupy.asarray(convert(normal(3072, 3072), "bf16"))
    for arch in ("A100", "MI300X", "MI250"):
        square = square_rate(timed, a, arch)
        for length in (512, 1024, 2048):
            work = f"on the GPU, {arch} flash, 32 heads of 64 on 8, {length:,} tokens; square gemm"
            arrays = list(map(cupy.asarray, inputs(32, 8, length, length, 64)))
            yield work, rate(timed, arrays, arch, "flash"), square, "GMAC/s", TARGET


def rows() -> Iterator[Row]:
    yield from cpu_rows()
    try:
        get_backend("gpu").device()
    except MMAEngineError:
        return
    yield from gpu_rows()
