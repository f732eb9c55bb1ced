"""Schedules, scales and epilogues beside the plain GEMM, for each instruction issued, on one core."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from mmaengine import Schedule, convert, gemm, plan_gemm, quantize
from mmaengine.runtime import ORDERING, PIECES, order_of, runs_of
from mmaengine.support import ceil_div

from .common import Row, normal, threads

TARGET = 0.8
SHAPES = {"square": (400, 620, 904), "one row": (1, 1500, 2568), "short K": (700, 900, 136), "small": (48, 80, 264)}
BF16, FP8, F32 = {"type": "bf16"}, {"type": "e4m3"}, {"type": "f32"}
EPILOGUE = {"c": "mn", "alpha": 0.3, "beta": 0.7, "bias": "n", "out_type": "bf16"}
DEEPSEEK = {"scale_a": "mb", "scale_b": "bt"}
# The plain call, and what is added to it. An array is given by its axes: b counts blocks of K, and t of N.
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "out_type": (BF16, {"out_type": "bf16"}),
    "alpha, beta, bias, out_type": (BF16, EPILOGUE),
    "promote_every=32": (FP8, {"promote_every": 32}),
    "promote_every=128": (FP8, {"promote_every": 128}),
    "split_k=4": (BF16, {"split_k": 4}),
    "split_k=8, halves, bf16 parts": (BF16, {"split_k": 8, "join": "halves", "part_type": "bf16"}),
    "serial split_k=3, leftover_first, epilogue": (
        BF16,
        {"split_k": 3, "total_type": "bf16", "leftover_first": 32, **EPILOGUE},
    ),
    "stripes=2": (BF16, {"stripes": 2}),
    "leftover_first=64": (BF16, {"leftover_first": 64}),
    "k_order": (BF16, {"schedule": "eight_k_a_lane"}),
    "tf32x3": ({"type": "tf32"}, {"type": "tf32x3"}),
    "bf16x9": (BF16, {"type": "bf16x9"}),
    "cublas_gemv_slices": (F32, {"schedule": "cublas_gemv_slices"}),
    "cublas_gemv_lanes": (F32, {"schedule": "cublas_gemv_lanes"}),
    "cublas_small_n": (F32, {"schedule": "cublas_small_n"}),
    "row scales, out_type": (FP8, {"scale_a": "m1", "scale_b": "1n", "out_type": "bf16"}),
    "DeepSeek's block scales, out_type": (FP8, {**DEEPSEEK, "out_type": "bf16"}),
    "mxfp8": ({**FP8, "arch": "sm120"}, {"scheme": "mxfp8"}),
    "nvfp4 with a tensor scale": ({"type": "e2m1", "arch": "sm120"}, {"scheme": "nvfp4_two_level"}),
}


def calls(case: str, m: int, n: int, k: int, move: Callable[[Any], Any] = np.asarray) -> tuple[Any, Any, float]:
    """The call, the plain one, and how many times the instructions it issues. B is a layer's weights, transposed."""
    plain, added = {"arch": "H100", **CASES[case][0]}, dict(CASES[case][1])
    a, weights = move(normal(m, k)), move(normal(n, k))
    extents = {"m": m, "n": n, "1": 1, "b": len(range(0, k, 128)), "t": len(range(0, n, 128))}
    for role in added.keys() & {"c", "bias", *DEEPSEEK}:
        added[role] = move(normal(*(extents[axis] for axis in added[role])))
    narrow = convert(a, plain["type"], saturate=True), convert(weights, plain["type"], saturate=True).T
    operands, pieces = narrow, PIECES.get(added.get("type", ""))
    if pieces:
        operands = a, weights.T
    elif scheme := added.pop("scheme", None):
        operands = quantize(a, scheme), quantize(weights, scheme).T
    atom = plan_gemm(*narrow, **plain)
    schedule = Schedule.of(added.get("schedule"), {name: added[name] for name in added.keys() & ORDERING})
    instructions = sum(ceil_div(len(ks), atom.shape.k) for ks in runs_of(order_of(schedule, atom, k)))
    issued = instructions / ceil_div(k, atom.shape.k) * (len(pieces.products) if pieces else 1)
    return partial(gemm, *operands, **plain | added), partial(gemm, *narrow, **plain), issued


def in_turns(ours: Callable[[], object], plain: Callable[[], object], at_least: float = 0.04) -> list[float]:
    """The best time of each, in this thread. The first few calls may compile."""
    times: list[list[float]] = [[], []]
    while len(times[0]) < 4 or sum(times[1][3:]) + sum(times[0][3:]) < at_least:
        for call, samples in zip((ours, plain), times, strict=True):
            start = time.thread_time()
            call()
            samples.append(time.thread_time() - start)
    return [min(samples) for samples in times]


def rows() -> Iterator[Row]:
    with threads(1):
        for case in CASES:
            for shape, (m, n, k) in SHAPES.items():
                *pair, issued = calls(case, m, n, k)
                ours, plain = (m * n * k / spent / 1e9 for spent in in_turns(*pair))
                yield f"{case}, {shape}; plain", ours * issued, plain, "GMAC/s", TARGET
