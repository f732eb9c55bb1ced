"""Backend cpu has a kernel for each sort of shape and layout. Each must give the reference's bits."""

import os

import numpy as np
import pytest

from mmaengine import convert, get_atom, samples, to_bits
from mmaengine.api.backends import run
from mmaengine.runtime.drivers import native
from mmaengine.runtime.job import Job
from mmaengine.runtime.models import cpu_grid
from mmaengine.support import ceil_div, round_up

THOROUGH = os.environ.get("CI") == "true"
BF16 = "SM80_16x8x16_F32BF16BF16F32"
CHAINED = [
    (BF16, "H100"),
    ("SM80_16x8x16_F32F16F16F32", "A100"),
    ("SM90_64x8x32_F32E4M3E5M2F32", "H100"),
    ("SM80_16x8x8_F32TF32TF32F32", "H100"),
    ("SM120_16x8x32_F32E4M3E4M3F32_MX", "sm120"),
]
OTHERS = [
    ("CDNA2_16x16x16_F32F16F16F32", None),
    ("RDNA3_16x16x16_F32BF16BF16F32", None),
    ("CDNA1_16x16x8_F32BF16BF16F32", None),
    ("CDNA3_16x16x4_F32F32F32F32", None),
    ("SM80_16x8x32_S32S8S8S32", "H100"),
]
SPARSE = [
    ("SM80_16x8x32_F32BF16BF16F32_SPARSE", "H100"),
    ("SM80_16x8x16_F32TF32TF32F32_SPARSE", "A100"),
    ("SM80_16x8x128_S32S4S4S32_SPARSE", "A100"),
    ("SM120_16x8x64_F32E4M3E4M3F32_MX_SPARSE", "sm120"),
]


def some(cases, count):
    return cases if THOROUGH else cases[:count]


def by_columns(codes):
    return codes.swapaxes(1, 2).copy().swapaxes(1, 2)


def assert_in_either_order(job):
    expected = run(job, "reference")
    for arranged in (job, job.map(by_columns)):
        np.testing.assert_array_equal(run(arranged, "cpu"), expected, err_msg=f"{job.atom} {job.extents}")


@pytest.fixture
def sorts(monkeypatch):
    """Whether each kernel that ran was narrow."""
    seen, kernel = [], cpu_grid._kernel
    monkeypatch.setattr(
        cpu_grid, "_kernel", lambda model, narrow, *rest: seen.append(narrow) or kernel(model, narrow, *rest)
    )
    return seen


@pytest.fixture(params=[64, 32, 16] if THOROUGH else [None])
def vector_bytes(request, monkeypatch):
    """Kernels shaped for another processor, compiled for this one."""
    if request.param and request.param > native.vector_bytes():
        pytest.skip("this processor lacks what such kernels use")
    if request.param:
        monkeypatch.setattr(native, "vector_bytes", lambda: request.param)
    cpu_grid.tile_for.cache_clear()
    yield
    cpu_grid.tile_for.cache_clear()


@pytest.mark.parametrize(("name", "arch"), some(CHAINED, 1) + some(OTHERS, 1) + some(SPARSE, 1))
def test_thin_products_with_ragged_edges(name, arch, vector_bytes):
    atom = get_atom(name, arch)
    for shape in some([(1, 190, 328), (4, 93, 600), (121, 1, 264), (2, 64, 256), (13, 90, 200), (93, 3, 136)], 3):
        job = samples.sample(atom, 3, "normal", seed=shape, shape=shape)
        if job.b.itemsize > 1:  # a NaN, a subnormal and -0
            job.b[1, -1, -1], job.b[2, 5, 0], job.b[0, 7] = ~job.b.dtype.type(0), 1, 1 << 8 * job.b.itemsize - 1
        assert_in_either_order(job)


def test_a_thin_product_longer_than_the_part_of_a_that_is_kept():
    assert_in_either_order(samples.sample(get_atom(BF16, "H100"), 1, "normal", shape=(16, 32, 5500)))


@pytest.mark.parametrize(("name", "arch"), some(CHAINED, 3))
def test_chains_cut_products_of_either_sign_toward_zero(name, arch, vector_bytes, sorts):
    atom, rng = get_atom(name, arch), np.random.default_rng(4)
    job = samples.sample(atom, 6, "normal", shape=(18, 60, 160))
    for role in "ab":  # far enough apart that most products lose bits, and with few bits, so that some just do not
        shape = job.operands[role].shape
        values = np.ldexp(rng.choice([0, 1, -1, 1.5, -1.5, 1.37, -1.99], shape), rng.integers(-14, 5, shape))
        job = job.replace(**{role: to_bits(convert(values, atom.operands[role].format))})
    job.a[0, :, 32:], job.c[1] = 0, 0
    assert_in_either_order(job)
    assert all(sorts)
    assert_in_either_order(samples.sample(atom, 40, shape=(17, 29, 40)))


@pytest.mark.parametrize(("name", "arch"), some(SPARSE, 2))
def test_each_row_of_a_sparse_a_picks_its_own_rows_of_b(name, arch, vector_bytes):
    atom = get_atom(name, arch)
    assert_in_either_order(samples.sample(atom, 2, "normal", shape=(22, 61, 296)))
    assert_in_either_order(samples.sample(atom, 60, shape=(18, 31, 40)))
    assert_in_either_order(samples.sample(atom, 60, shape=(18, 2, 40)))
    assert_in_either_order(samples.sample(atom, 2, "normal", shape=(70, 6, 136)))


@pytest.mark.parametrize("types", ["64_S32S8S8S32", "64_S32U8S8S32", "128_S32S4S4S32"])
def test_large_sparse_products_of_integers(types):
    atom = get_atom(f"SM80_16x8x{types}_SPARSE", "A100")
    assert_in_either_order(samples.sample(atom, 1, shape=(100, 90, 264)))


def test_a_nan_that_no_index_picks_is_left_out():
    job = samples.sample(get_atom(*SPARSE[0]), 1, "normal", shape=(22, 61, 64))
    job.index[..., :2], job.b[:, 2:4] = (0, 1), 0x7FC0
    d = run(job, "cpu")
    assert np.isfinite(d.view(np.float32)).all()
    np.testing.assert_array_equal(d, run(job, "reference"))


def test_which_factor_a_nan_came_from_survives_a_tall_product():
    atom = get_atom("SM80_8x8x4_F64F64F64F64", "A100")
    assert atom.arithmetic.traits.nan_by_side
    a, b = np.full((1, 40, 4), 0x7FF8 << 48 | 1, np.uint64), np.full((1, 4, 1), 0x7FF8 << 48 | 2, np.uint64)
    assert_in_either_order(Job(atom, a, b))


@pytest.mark.parametrize("threads", [1, 2, 7, 16, 96])
def test_blocks_fit_the_scratch_and_keep_the_threads_busy(threads):
    rng = np.random.default_rng(threads)
    for m, n, k in np.exp(rng.uniform(0, 11, (200, 3))).astype(int).tolist():
        rows, columns = cpu_grid._block_shape(1, m, n, k, 1 << 31, threads, cpu_grid.largest_block(m))
        assert 0 < rows <= min(m, cpu_grid.MAX_ROWS)
        assert 0 < columns <= n
        assert round_up(rows, 4) * round_up(columns, 64) <= cpu_grid.MAX_ROWS * cpu_grid.MAX_COLUMNS
        if n >= 1024 * threads and k >= 1024:
            assert ceil_div(m, rows) * ceil_div(n, columns) >= threads
