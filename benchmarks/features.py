"""Every other function and command, at a usual size and at ten times that, with the most memory that it takes."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import mmaengine
from mmaengine import convert, gemm, testing

from .common import Row, normal

ATOM, SPARSE = "SM80_16x8x16_F32BF16BF16F32", "SM80_16x8x32_F32BF16BF16F32_SPARSE"
Call = Callable[[], object]


def values(times: int) -> Any:
    return normal(256 * times, 4096)


def factors(times: int) -> tuple[Any, Any]:
    size = round(384 * times ** (1 / 3))
    return convert(normal(size, size + 64), "bf16"), convert(normal(size + 64, size), "bf16")


def tiles(times: int) -> Any:
    return convert(normal(4096 * times, 16, 16), "bf16")


def half_zeros(times: int) -> Any:
    return convert(values(times) * (np.arange(4096) % 2), "bf16")


def asserting(assertion: Callable[..., None], times: int, is_right: bool = True) -> Call:
    a, b = factors(times)
    d = gemm(a, b, arch="H100") if is_right else gemm(a[:, :-16], b[:-16], arch="H100")

    def call() -> None:
        with suppress(AssertionError if not is_right else ()):  # type: ignore[arg-type]
            assertion(d, a, b, arch="H100")

    return call


def identifying(times: int, **options: Any) -> Call:
    a, b = factors(times)
    return partial(mmaengine.identify, a, b, observed=gemm(a, b, **options))


def attending(times: int) -> Call:
    q, k, v = convert(normal(3, 2, round(256 * times**0.5), 64), "bf16")
    return partial(testing.assert_attention, mmaengine.attention(q, k, v, arch="H100"), q, k, v)


def recording(times: int) -> Call:
    def call() -> None:
        card = mmaengine.FunctionBackend(partial(mmaengine.mma, atom=ATOM, arch="H100"))
        with tempfile.TemporaryDirectory() as folder:
            mmaengine.record(Path(folder, "card.npz"), card, ATOM, arch="H100", outputs=2e4 * times)
            mmaengine.replay(Path(folder, "card.npz"))

    return call


# From so many times the usual size, the call.
FEATURES: dict[str, Callable[[int], Call]] = {
    "convert to bf16, 2^20 values": lambda times: partial(convert, values(times), "bf16"),
    "convert to e4m3": lambda times: partial(convert, values(times), "e4m3"),
    "quantize, mxfp8": lambda times: partial(mmaengine.quantize, values(times), "mxfp8"),
    "quantize B, nvfp4": lambda times: partial(mmaengine.quantize, values(times), "nvfp4", -2),
    "quantize, fp8_tile": lambda times: partial(mmaengine.quantize, values(times), "fp8_tile"),
    "dequantize, mxfp8": lambda times: partial(mmaengine.dequantize, mmaengine.quantize(values(times), "mxfp8")),
    "compress": lambda times: partial(mmaengine.compress, half_zeros(times)),
    "decompress": lambda times: partial(mmaengine.decompress, *mmaengine.compress(half_zeros(times))),
    "pack, 4,096 tiles": lambda times: partial(mmaengine.pack, tiles(times), ATOM, "a"),
    "unpack": lambda times: partial(mmaengine.unpack, mmaengine.pack(tiles(times), ATOM, "a"), ATOM, "a"),
    "gemm, 384x384x448": lambda times: partial(gemm, *factors(times), arch="H100"),
    "error_bound": lambda times: partial(mmaengine.error_bound, *factors(times), arch="H100"),
    "assert_bitwise": partial(asserting, testing.assert_bitwise),
    "assert_within_bound": partial(asserting, testing.assert_within_bound),
    "assert_within_bound, failing": partial(asserting, testing.assert_within_bound, is_right=False),
    "explain": lambda times: partial(mmaengine.explain, *factors(times), between=("H100", "MI300X")),
    "identify, a chip": partial(identifying, arch="MI300X"),
    "identify, a split": partial(identifying, arch="H100", split_every=128),
    "assert_attention, 256 keys": attending,
    "verify, 10^5 outputs": lambda times: partial(mmaengine.verify, "cpu", ATOM, arch="H100", outputs=1e5 * times),
    "record and replay, 20,000 outputs": recording,
}
COMMANDS = [
    "--version",
    "list --arch H100",
    f"show {ATOM}",
    f"port {ATOM} --to MI300X",
    f"chain {ATOM}",
    f"emit {ATOM} --arch H100",
    "backends",
    "run a.npy b.npy -o d.npy --arch H100",
    "bound a.npy b.npy --arch H100",
    "explain a.npy b.npy --between H100 MI300X",
    "identify a.npy b.npy --observed d.npy",
    f"verify --backend cpu --atom {ATOM} --arch H100",
    f"probe --backend cpu --atom {ATOM} --arch H100",
]
MEASURING = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def once(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def feature_row(name: str) -> Row:
    usual, large = FEATURES[name](1), FEATURES[name](10)
    usual()
    usual_time = once(usual)
    tracemalloc.start()
    large()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{name}, ten times over in {peak / 1e6:.0f} MB; once", 10 / once(large), 1 / usual_time, "sizes/s", 0.5


def process(arguments: list[str], folder: str) -> tuple[float, float]:
    """Its seconds, and the most megabytes that it held. A child of this large process would count its parent's too."""
    done = subprocess.run([sys.executable, "-c", MEASURING, *arguments], cwd=folder, check=True, capture_output=True)
    spent, kilobytes = map(float, done.stdout.split())
    return spent, kilobytes / 1e3


def command_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for name, x in zip("ab", factors(1), strict=True):
            np.save(Path(folder, f"{name}.npy"), x)
        bare, _ = process(["-c", "import numpy, ml_dtypes, typer"], folder)
        for command in map(str.split, COMMANDS):
            spent, held = process(["-m", "mmaengine", *command], folder)
            yield f"`{command[0]}`, in {held:.0f} MB; importing its libraries", 1 / spent, 1 / bare, "runs/s", None


def rows() -> Iterator[Row]:
    yield from map(feature_row, FEATURES)
    yield from command_rows()
