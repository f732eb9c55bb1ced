"""The wgmma pipeline against the models, on a Hopper GPU. Without one, these skip."""

import itertools

import numpy as np
import pytest

from mmaengine import compress, from_bits, gemm, get_atom, get_backend, samples
from mmaengine.api.backends import run
from mmaengine.errors import ArgumentError, BackendError
from mmaengine.runtime import Fusion, Schedule
from mmaengine.runtime.hardware.nvidia import pipeline, plans
from mmaengine.support import ceil_div

NVIDIA = get_backend("nvidia")
try:
    if NVIDIA.device().arch != "sm90":
        pytest.skip("needs wgmma", allow_module_level=True)
except BackendError as error:
    pytest.skip(str(error), allow_module_level=True)

cupy = pytest.importorskip("cupy")
BF16, FP8 = "SM90_64x8x16_F32BF16BF16F32", "SM90_64x8x32_F32E4M3E5M2F32"
DENSE = [BF16, FP8, "SM90_64x8x16_F16F16F16F16", "SM90_64x8x8_F32TF32TF32F32", "SM90_64x8x32_S32S8U8S32_SATURATE"]
SPARSE = [
    "SM90_64x8x32_F32BF16BF16F32_SPARSE",
    "SM90_64x8x32_F16F16F16F16_SPARSE",
    "SM90_64x8x16_F32TF32TF32F32_SPARSE",
    "SM90_64x8x64_F32E5M2E4M3F32_SPARSE",
    "SM90_64x8x64_S32U8S8S32_SPARSE",
]
SIZES = [(2, 328, 272, 416), (1, 389, 261, 568), (3, 13, 528, 1056), (140, 80, 48, 96)]


def draw_job(name, batch, m, n, k):
    """Long sums of the hardest inputs all end as NaN, so those go only to large batches."""
    atom = get_atom(name, "sm90")
    return samples.sample(atom, batch, "mixed" if batch > 8 else samples.kinds(atom)[0], [m, n, k], (m, n, k))


def column_major(codes):
    return cupy.asarray(codes.swapaxes(1, 2).copy()).swapaxes(1, 2)


def arrangements(job):
    """On the device, with each order of A and B, with and without C."""
    there = job.map(cupy.asarray)
    turned = {role: column_major(codes) for role, codes in job.operands.items()}
    return [
        there,
        there.replace(b=turned["b"], c=None),
        there.replace(**turned),
        there.replace(a=turned["a"], c=None),
        there.replace(b=turned["b"]),
    ]


def assert_every_choice_matches(name, every, monkeypatch):
    """Each meets one of the sizes and arrangements, in turn."""
    schedule, cases = Schedule(split_every=every), []
    for size in SIZES:
        job = draw_job(name, *size)
        expected = {has_c: run(job if has_c else job.replace(c=None), "cpu", schedule) for has_c in (False, True)}
        cases.append((arrangements(job), expected))
    total = job.atom.operands["d"].format
    choices = list(plans.choices(plans.Work(job.atom, *job.extents, (False, False), every)))
    assert choices
    for turn, (choice, (jobs, expected)) in enumerate(zip(choices, itertools.cycle(cases)), len(name)):
        monkeypatch.setattr(pipeline, "choose", lambda *_, choice=choice: choice)
        job = jobs[turn % len(jobs)]
        got = NVIDIA.multiply_fused(job, Fusion(every, total, None, None, (), total))
        np.testing.assert_array_equal(got.get(), expected[job.c is not None], f"{choice} at turn {turn}")


@pytest.mark.parametrize("name", [*SPARSE, *DENSE])
def test_every_plan(name, monkeypatch):
    assert_every_choice_matches(name, None, monkeypatch)


@pytest.mark.parametrize(("name", "every"), [(FP8, 128), (FP8, 32), (BF16, 48), (BF16, 80), (SPARSE[0], 64)])
def test_every_plan_for_parts_of_k(name, every, monkeypatch):
    assert_every_choice_matches(name, every, monkeypatch)


def assert_fused_and_equal(name, size, monkeypatch, **options):
    job, launches, launch = draw_job(name, *size), [], pipeline.launch
    arrays = {role: from_bits(job.operands[role], job.atom.operands[role].format) for role in "ab"}
    if job.atom.sparse_group:
        arrays["index"] = job.index
    arrays |= {role: x for role, x in options.items() if isinstance(x, np.ndarray)}
    options = {key: value for key, value in options.items() if key not in arrays}
    expected = gemm(**arrays, atom=job.atom, backend="cpu", **options)
    there = {role: cupy.asarray(x.view(f"u{x.itemsize}")).view(x.dtype) for role, x in arrays.items()}
    monkeypatch.setattr(pipeline, "launch", lambda *arguments: launches.append(1) or launch(*arguments))
    got = gemm(**there, atom=job.atom, backend="nvidia", **options)
    codes = f"u{expected.itemsize}"
    np.testing.assert_array_equal(got.view(codes).get(), expected.view(codes))
    assert len(launches) == 1


def hard_floats(*shape):
    rng = np.random.default_rng(shape)
    values = rng.normal(size=shape).astype(np.float32)
    special = rng.choice(np.array([np.nan, np.inf, -0.0, 1e-42, 1e38], np.float32), shape)
    return np.where(rng.random(shape) < 0.01, special, values)


@pytest.mark.parametrize(
    ("size", "block", "columns", "first"),
    [
        ((1, 2100, 2048, 400), 128, 128, None),
        ((1, 2100, 2000, 400), 128, 1, "a"),
        ((20, 70, 66, 528), 128, 1, "b"),
        ((1, 5, 1024, 1024), 128, 128, "a"),
        ((2, 300, 200, 1000), 256, 1, None),
        ((1, 2100, 1990, 400), 128, 128, "b"),
        ((3, 70, 300, 528), 256, 128, None),
        ((1, 5, 1000, 1024), 128, 128, None),
        ((1, 300, 700, 400), 128, 256, "a"),
        ((1, 900, 200, 400), 128, 200, None),
    ],
)
def test_block_scales(size, block, columns, first, monkeypatch):
    batch, m, n, k = size
    blocks = len(range(0, k, block))
    scales = {"scale_a": hard_floats(batch, m, blocks), "scale_b": hard_floats(blocks, ceil_div(n, columns))}
    assert_fused_and_equal(FP8, size, monkeypatch, **scales, scale_first=first, out_type="bf16" if first else None)


def test_a_sparse_product_takes_scales_and_an_epilogue(monkeypatch):
    scales = {"scale_a": hard_floats(300, 4), "scale_b": hard_floats(4, 2)}
    assert_fused_and_equal(SPARSE[3], (1, 300, 256, 448), monkeypatch, **scales, out_type="bf16")
    assert_fused_and_equal(SPARSE[0], (1, 2100, 2048, 136), monkeypatch, bias=hard_floats(2048), out_type="bf16")


@pytest.mark.parametrize("size", [(1, 1500, 1416, 200), (20, 70, 67, 48), (1, 3, 1024, 4096)])
@pytest.mark.parametrize("out_type", [None, "bf16", "f16", "e4m3"])
def test_epilogues(size, out_type, monkeypatch):
    _, m, n, _ = size
    terms = {
        None: {"c": hard_floats(m, n), "alpha": 0.3, "beta": -2},
        "bf16": {"bias": hard_floats(n)},
        "f16": {},
        "e4m3": {"scale_a": hard_floats(m, 1), "scale_b": hard_floats(1, n)},
    }
    assert_fused_and_equal(BF16, size, monkeypatch, **terms[out_type], out_type=out_type)


@pytest.mark.parametrize("options", [{"split_k": 37}, {"split_k": 128, "out_type": "bf16"}, {"promote_every": 128}])
def test_a_small_result_of_a_long_k(options, monkeypatch):
    assert_fused_and_equal(BF16, (1, 128, 120, 20000), monkeypatch, **options)


@pytest.mark.parametrize("backend", ["nvidia", "gpu"])
@pytest.mark.parametrize("places", [(2, 1), (3, 3), (0, 4), (254, 255)])
def test_a_bad_index_is_refused_even_after_good_calls(places, backend):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype(np.float16) for shape in [(200, 256), (256, 136)])
    kept, index = compress(a * np.tile(np.float16([1, 0, 0, 1]), 64))
    expected = gemm(kept, b, index=index, arch="sm90")
    kept, b, index = map(cupy.asarray, (kept, b, index))
    for _ in range(4):
        assert gemm(kept, b, index=index, arch="sm90", backend=backend).get().tobytes() == expected.tobytes()
    index[199, 6:8] = cupy.asarray(places)
    with pytest.raises(ArgumentError, match=r"index\[199, 6:8\]"):
        gemm(kept, b, index=index, arch="sm90", backend=backend)
