"""Backend gpu against backend cpu: on a real GPU where there is one, and with its CUDA text run on the CPU."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from random_models import KINDS, builtin_atoms, random_atom

from mmaengine import Job, convert, from_bits, gemm, get_atom, get_backend, quantize, samples, to_bits
from mmaengine.api.backends import run
from mmaengine.errors import ArgumentError, BackendError
from mmaengine.numerics.casts import Convert
from mmaengine.numerics.formats import BUILTIN_FORMATS
from mmaengine.runtime import HOST
from mmaengine.runtime.models import gpu, shortcuts
from mmaengine.support import round_up

try:
    get_backend("gpu").device()
    import cupy
except BackendError:
    cupy = None
on_gpu = pytest.mark.skipif(cupy is None, reason="needs a GPU")

ONE_OF_EACH_KIND = [
    ("SM80_16x8x16_F32BF16BF16F32", "A100"),
    ("SM120_16x8x64_F32E2M1E2M1F32_NV", None),
    ("SM80_8x8x4_F64F64F64F64", None),
    ("CDNA1_16x16x8_F32BF16BF16F32", None),
    ("CDNA2_16x16x16_F32F16F16F32", None),
    ("CDNA3_16x16x8_F32TF32TF32F32", None),
    ("RDNA3_16x16x16_F16F16F16F16", None),
    ("RDNA4_16x16x16_F32BF16BF16F32", None),
    ("RDNA4_16x16x16_S32S8U8S32_SATURATE", None),
    ("XE_8x16x16_F32F16F16F32", None),
    ("SM80_16x8x32_F32BF16BF16F32_SPARSE", "A100"),
    ("SM80_16x8x16_F32TF32TF32F32_SPARSE", None),
    ("SM120_16x8x128_F32E2M1E2M1F32_NV_SPARSE", None),
    ("SM75_8x8x128_S32U1U1S32_XORPOPC", None),
]


def long_k(atom, k):
    return atom.shape.k if atom.types[0] != atom.types[3] else round_up(k, atom.sparse_group or 1)


def with_k_innermost(job):
    return job.replace(b=np.ascontiguousarray(job.b.swapaxes(1, 2)).swapaxes(1, 2))


def thin_jobs(atom):
    """Along each factor, in single elements and in vectors."""
    yield samples.sample(atom, 400, shape=(1, 2, long_k(atom, atom.shape.k + 1)))  # few enough to stay on narrow lanes
    yield samples.sample(atom, 30, shape=(2, 35, long_k(atom, 301)))
    yield samples.sample(atom, 30, shape=(33, 1, long_k(atom, 272)))
    yield with_k_innermost(samples.sample(atom, 30, shape=(1, 9, long_k(atom, 528))))


@pytest.mark.parametrize(("name", "arch"), ONE_OF_EACH_KIND)
def test_kernel_text_on_the_cpu(host_as_gpu, name, arch):
    atom = get_atom(name, arch)
    for batch, (m, n, k) in ((40, (3, 5, 2 * atom.shape.k + 1)), (10, (66, 35, 70)))[: 2 if arch else 1]:
        job = samples.sample(atom, batch, shape=(m, n, long_k(atom, k)))
        np.testing.assert_array_equal(gpu.emulate(job), run(job, "cpu"))


@pytest.fixture
def always_thin(monkeypatch):
    monkeypatch.setattr(gpu, "_STRIPS_EACH", 10_000)
    monkeypatch.setattr(gpu, "_LONG_SUM", 1)
    monkeypatch.delattr(gpu, "choose_block")


@pytest.mark.parametrize(("name", "arch"), ONE_OF_EACH_KIND)
def test_thin_kernel_text_on_the_cpu(host_as_gpu, always_thin, name, arch):
    for job in itertools.islice(thin_jobs(get_atom(name, arch)), 4 if arch else 2):
        np.testing.assert_array_equal(gpu.emulate(job), run(job, "cpu"))


def test_a_tiny_accumulator_breaks_a_tie_in_the_thin_kernel(host_as_gpu, always_thin):
    a, c = to_bits(convert([[[1, 2**-12]]], "bf16")), to_bits(np.float32([[[2**-80]]]))
    job = Job(get_atom("CDNA1_16x16x8_F32BF16BF16F32"), a, a.swapaxes(1, 2), c)
    assert gpu.emulate(job).view(np.float32) == 1 + 2**-23


@pytest.mark.parametrize(("source", "target"), [("f64", "e4m3"), ("bf16", "s4"), ("e5m2fnuz", "tf32")])
def test_conversion_text_on_the_cpu(host_as_gpu, source, target):
    function = Convert(BUILTIN_FORMATS[source], BUILTIN_FORMATS[target], "nearest_away", "saturate")
    codes = to_bits(convert(np.random.default_rng(0).standard_cauchy(1001), source))
    np.testing.assert_array_equal(host_as_gpu.apply(function, codes, checked=True)[0], function(codes)[0])


@pytest.mark.parametrize(
    ("name", "arch", "expected"),
    [
        ("SM80_16x8x16_F32BF16BF16F32", "H100", ("wgmma", None)),
        ("SM80_16x8x16_F16F16F16F16", "B200", ("wgmma", None)),
        ("SM80_16x8x8_F32TF32TF32F32", "sm120", ("wgmma", None)),
        ("SM89_16x8x32_F32E4M3E5M2F32", "Ada", ("wgmma", 16)),
        ("SM89_16x8x32_F32E4M3E5M2F32", "B200", ("mma.sync", None)),
        ("CDNA3_16x16x32_S32S8S8S32", "MI300X", ("wgmma", None)),
        ("SM80_16x8x32_F32BF16BF16F32_SPARSE", "B200", ("wgmma", None)),
        ("SM89_16x8x64_F32E4M3E4M3F32_SPARSE", "Ada", ("wgmma", 16)),
        ("SM80_16x8x256_S32U1U1S32_XORPOPC", "A100", ("mma.sync", None)),
        ("SM80_16x8x32_F32BF16BF16F32_SPARSE", "A100", None),
        ("SM89_16x8x32_F16E5M2E5M2F16", "Ada", None),  # its floor differs, and e5m2 can reach it
        ("SM80_16x8x16_F32BF16BF16F32", "A100", None),
        ("SM89_16x8x32_F32E4M3E4M3F32", "sm120", None),
        ("RDNA4_16x16x16_S32S8U8S32_SATURATE", "RDNA4", None),
    ],
)
def test_what_hopper_can_do_on_its_tensor_cores(name, arch, expected):
    atom = get_atom(name, arch)
    found = shortcuts.best_shortcut(atom.arithmetic, "sm90", None, atom.sparse_group)
    assert (found and (found.atom.family, found.group)) == expected


@pytest.mark.parametrize("device", ["sm80", "sm90", "sm120", "gfx942"])
def test_every_shortcut_gives_the_bits_by_the_models(device):
    compared = 0
    for atom in builtin_atoms():
        found = shortcuts.best_shortcut(atom.arithmetic, device, None, atom.sparse_group)
        if found and found.atom.arithmetic != atom.arithmetic:
            job = samples.sample(atom, 60, shape=(2, 2, long_k(atom, atom.shape.k + 3)))
            native = shortcuts.native_job(job, found, HOST)
            np.testing.assert_array_equal(run(native, "reference"), run(job, "reference"), repr(atom))
            compared += 1
    assert compared


def differs(job, multiply):
    got = multiply(job.map(cupy.asarray))
    return not np.array_equal(got.get(), run(job, "cpu"))


def every_model():
    found = {(atom.arithmetic.model, atom.types[1] == "bf16", atom.scale_block): atom for atom in builtin_atoms()}
    return [*found.values(), *(random_atom(kind, seed) for kind in KINDS for seed in range(3))]


@on_gpu
def test_every_model_on_the_gpu():
    atoms = every_model()

    def check(atom):
        job = samples.sample(atom, 2000, shape=(2, 3, long_k(atom, 2 * atom.shape.k + 1)))
        return differs(job, gpu.emulate) or differs(job, get_backend("gpu").multiply)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert not [atom for atom, wrong in zip(atoms, pool.map(check, atoms), strict=True) if wrong]


@on_gpu
def test_large_odd_and_transposed_jobs():
    def check(case):
        atom = get_atom(*case)
        job = samples.sample(atom, 20, shape=(301, 203, round_up(333, atom.sparse_group or 1)))
        transposed = job.map(np.asfortranarray)
        return any(differs(each, get_backend("gpu").multiply) for each in (job, transposed))

    cases = [*ONE_OF_EACH_KIND, ("SM89_16x8x32_F32E4M3E5M2F32", "Ada"), ("SM80_16x8x16_F32F16F16F32", "B200")]
    cases += [("SM89_16x8x64_F32E4M3E4M3F32_SPARSE", "Ada"), ("SM80_16x8x32_F32F16F16F32_SPARSE", "B200")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert not [case for case, wrong in zip(cases, pool.map(check, cases), strict=True) if wrong]


@on_gpu
def test_every_model_on_thin_jobs(always_thin):
    def check(atom):
        return any(differs(job, gpu.emulate) for job in itertools.islice(thin_jobs(atom), 4 if atom in kinds else 2))

    kinds = [get_atom(*case) for case in ONE_OF_EACH_KIND]
    atoms = [
        atom
        for atom in (*kinds, *every_model())
        if gpu.stages_of(atom.arithmetic, gpu.Strip("b", 1, atom.sparse_group))
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert not [atom for atom, wrong in zip(atoms, pool.map(check, atoms), strict=True) if wrong]


@on_gpu
@pytest.mark.parametrize("k", [64, 72, 75])
def test_f64_keeps_its_padding(k):
    job = samples.sample(get_atom("SM90_16x8x16_F64F64F64F64"), 12, shape=(70, 80, k))
    job.a[0], job.b[0], job.c[0] = 1 << 63, 0, 1 << 63  # -0 stays only where no +0 is added
    assert not differs(job, get_backend("gpu").multiply)


@on_gpu
def test_conversions_on_the_gpu():
    rng = np.random.default_rng(0)
    values = np.concatenate([from_bits(rng.integers(1 << 32, size=50_001), "f32"), rng.normal(size=9999).astype("f4")])
    cases = [
        ("bf16", "nearest_even"),
        ("bf16", "ck_rta_asm"),
        ("f16", "down"),
        ("e4m3", "nearest_away"),
        ("tf32", "up"),
    ]
    for type, rounding in [*cases, ("e5m2fnuz", "toward_zero"), ("ue8m0", "nearest_even")]:
        got = convert(cupy.asarray(values)[1:], type, rounding)
        np.testing.assert_array_equal(to_bits(got).get(), to_bits(convert(values[1:], type, rounding)), type)
    with pytest.raises(ArgumentError, match=r"a\[0, 1\] is 1000000.0"):
        gemm(cupy.asarray([[1, 1e6]]), cupy.ones((2, 1)), arch="A100", type="f16")


@on_gpu
def test_schedules_and_scales_on_the_gpu():
    a, b, c = np.random.default_rng(1).normal(size=(3, 130, 130))
    for options in (
        {"arch": "H100", "type": "e4m3", "promote_every": 64},
        {"arch": "MI250", "type": "f16", "split_k": 3},
    ):
        got = gemm(*map(cupy.asarray, (a, b, c)), **options)
        np.testing.assert_array_equal(to_bits(got).get(), to_bits(gemm(a, b, c, **options)))

    long = np.random.default_rng(2).normal(size=(300, 1000))
    for arch, type in (("H100", "e4m3"), ("Ada", "e4m3"), ("B200", "bf16")):
        got = gemm(cupy.asarray(long), cupy.asarray(long).T, 1, arch=arch, type=type, promote_every=128)
        np.testing.assert_array_equal(got.get(), gemm(long, long.T, 1, arch=arch, type=type, promote_every=128))

    def scaled(a, b):
        (a, scale_a), (b, scale_b) = quantize(a, "nvfp4"), quantize(b, "nvfp4", axis=-2)
        return to_bits(gemm(a, b, arch="B200", scale_a=scale_a, scale_b=scale_b))

    np.testing.assert_array_equal(scaled(cupy.asarray(a), cupy.asarray(b)).get(), scaled(a, b))
