"""Casts and gathers on arrays of any strides, against plain NumPy."""

import numpy as np
import pytest

from mmaengine import MMAEngineError, get_backend
from mmaengine.numerics import BUILTIN_FORMATS, F32, Combine, Store, nested
from mmaengine.runtime import HOST

BF16 = BUILTIN_FORMATS["bf16"]
SCALED_SUM = nested(Store(F32, BF16), nested(Combine((F32, F32, BF16), 1, F32, 0x7FFFFFFF), None, None, None))


@pytest.fixture(params=["host", "gpu", "the text of gpu"])
def memory(request):
    if request.param != "gpu":
        return HOST if request.param == "host" else request.getfixturevalue("host_as_gpu")
    try:
        return get_backend("gpu").memory
    except MMAEngineError:
        pytest.skip("needs a GPU")


def strided(rng, memory, shape, dtype):
    """The same random codes on the host and in the memory, with axes in any order, stepped, reversed or broadcast."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2, -1, 0], len(shape))
    if rng.random() < 0.5:
        order = np.sort(order)
    own = [extent * abs(step) or 1 for extent, step in zip(shape, steps, strict=True)]
    flat = rng.integers(0, np.iinfo(dtype).max, np.prod(own) + 1, dtype)
    skipped = int(rng.integers(2))

    def view(flat, xp):
        whole = flat[skipped:][: np.prod(own)].reshape([own[at] for at in order]).transpose(*np.argsort(order).tolist())
        return xp.broadcast_to(whole[tuple(slice(None, None, int(step or 1)) for step in steps)], shape)

    return view(flat, np), view(memory.upload(flat), memory.xp)


def on_host(memory, codes):
    return codes if isinstance(codes, np.ndarray) else memory.download(codes)


def test_a_cast_takes_any_strides_and_scalars(memory):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = (*rng.integers(1, 4, rng.integers(4)).tolist(), int(rng.choice([1, 3, 16, 37, 132])))
        (x, x_there), (z, z_there) = strided(rng, memory, shape, np.uint32), strided(rng, memory, shape[-2:], np.uint16)
        factor = np.float32(rng.normal()).view(np.uint32)
        with np.errstate(all="ignore"):
            expected, _ = SCALED_SUM(*np.broadcast_arrays(x, factor, z))
        np.testing.assert_array_equal(on_host(memory, memory.apply(SCALED_SUM, x_there, factor, z_there)[0]), expected)


@pytest.mark.parametrize("axis", [1, 2])
def test_gathering_fills_negative_places_with_zeros(memory, axis):
    rng = np.random.default_rng(axis)
    for _ in range(30):
        x, there = strided(rng, memory, (2, *rng.integers(1, 40, 2).tolist()), np.uint16)
        places = rng.integers(-1, x.shape[axis], rng.integers(1, 50))
        expected = np.pad(x, [(0, 0), (0, 1), (0, 1)]).take(places, axis).take(range(x.shape[3 - axis]), 3 - axis)
        np.testing.assert_array_equal(on_host(memory, memory.gather(there, places, axis)), expected)
