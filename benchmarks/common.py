"""Timing, inputs and peers for the suites."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mmaengine import Atom, convert, quantize

Row = tuple[str, float, float, str, float | None]  # work, our rate, the other's, unit, least ratio wanted


def seconds(call: Callable[[], object], at_least: float = 0.5) -> float:
    """The best wall time of three or more calls, after one to warm up."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < at_least:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


@contextmanager
def threads(count: int) -> Iterator[None]:
    os.environ["MMAENGINE_THREADS"] = str(count)
    yield
    del os.environ["MMAENGINE_THREADS"]


def normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def operands(atom: Atom, size: int) -> dict[str, Any]:
    """Normally distributed square matrices of the atom's types."""
    values = normal(2, size, size) * (30 if atom.types[0] == "s32" else 1)
    if not atom.scale_block:
        return {
            role: convert(x, type, saturate=True) for role, x, type in zip("ab", values, atom.types[1:], strict=False)
        }
    scheme = "nvfp4" if atom.scale_block == 16 else "mxfp4" if atom.types[1] == "e2m1" else "mxfp8"
    (a, scale_a), (b, scale_b) = quantize(values[0], scheme), quantize(values[1], scheme, axis=-2)
    return {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b}


def mmasim_operation(arch: str, name: str) -> Any:
    from mmasim import amd, nv_ptx

    if arch.startswith("CDNA"):
        return amd.MFMA(arch, name)
    return (nv_ptx.MMABlockScale if "block" in name else nv_ptx.MMA)(arch, name)


def mmasim_rate(arch: str, name: str, sizes: tuple[int, ...], device: str = "cpu") -> float:
    """Its best GMAC/s over square results of these sizes. Its rate does not grow with K."""
    import torch

    operation, longest = mmasim_operation(arch, name), 256 if device == "cpu" else 64

    def rate(size: int) -> float:
        k = operation.k if "block" in name else min(size, longest)  # with scales it takes only one instruction's K
        a, b = torch.randn(2, size, k // getattr(operation, "packing", 1), device=device)
        c = torch.zeros(size, size, dtype=operation.c_type, device=device)
        arguments = [a.to(operation.a_type), b.T.contiguous().to(operation.b_type), c]
        if "block" in name:
            scales = torch.ones(size, k // operation.block_size, device=device).to(operation.s_type)
            arguments += [scales, scales.T]
        return size * size * k / seconds(lambda: operation(*arguments).flatten()[0].item(), 0.1) / 1e9

    return max(map(rate, sizes))


def mmaemu_rate(profile: str, sizes: tuple[int, ...], device: str = "cpu") -> float:
    import mmaemu
    import torch

    def rate(size: int) -> float:
        a, b = torch.randn(2, size, size, device=device).to(torch.float8_e4m3fn)
        one = torch.ones((), device=device)
        options = {"out_dtype": torch.float32, "use_fast_accum": profile == "hopper", "profile": profile, "splitk": 1}
        return size**3 / seconds(lambda: mmaemu.scaled_mm(a, b.T, one, one, **options)[0, 0].item(), 0.1) / 1e9

    return max(map(rate, sizes))
