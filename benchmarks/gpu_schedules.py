"""Schedules, scales and epilogues on a GPU beside the plain GEMM, for each instruction issued."""

from collections.abc import Iterator

import cupy

from .common import Row
from .nvidia import seconds
from .schedules import CASES, calls

M, N, K = 2048, 2048, 2064


def rows() -> Iterator[Row]:
    for case in CASES:
        *pair, issued = calls(case, M, N, K, cupy.asarray)
        ours, plain = (M * N * K / spent / 1e9 for spent in seconds(*pair, repeats=4, rounds=5))
        yield f"{case}, {M}x{N}x{K}; plain", ours * issued, plain, "GMAC/s", None
