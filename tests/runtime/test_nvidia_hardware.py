"""Backend nvidia against the models, on a real GPU. Without one, these skip."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import mmaengine
from mmaengine import samples
from mmaengine.api.backends import get_backend
from mmaengine.errors import BackendError, UnsupportedError
from mmaengine.runtime.job import Job
from mmaengine.spec import catalog
from mmaengine.views import with_measured_layouts

NVIDIA = get_backend("nvidia")
try:
    ARCH = NVIDIA.device().arch
except BackendError as error:
    pytest.skip(str(error), allow_module_level=True)

cupy = pytest.importorskip("cupy")
hopper = pytest.mark.skipif(ARCH != "sm90", reason="needs wgmma")
NAMES = [
    entry.name
    for entry in catalog.entries(ARCH)
    if entry.family in ("wmma", "mma.sync") or (entry.family == "wgmma" and entry.shape.n in (8, 24, 208))
]
SAMPLE = [
    name
    for name in (
        "SM80_16x8x16_F32BF16BF16F32",
        "SM80_16x8x64_S32S4U4S32_SATURATE",
        "SM90_16x8x16_F64F64F64F64",
        "SM70_WMMA_32x8x16_F16F16F16F16",
        "SM75_WMMA_8x32x16_S32S8S8S32",
        "SM90_64x24x16_F32BF16BF16F32",
        "SM90_64x24x16_F16F16F16F16",
        "SM90_64x24x8_F32TF32TF32F32",
        "SM90_64x24x32_F32E4M3E5M2F32",
        "SM80_16x8x32_F32BF16BF16F32_SPARSE",
        "SM90_64x24x16_F32TF32TF32F32_SPARSE",
        "SM90_64x24x256_S32U1U1S32_ANDPOPC",
    )
    if name in NAMES
]


def draw_job(atom, batch, m, n, k):
    """Long sums of the hardest inputs all end as NaN, so those go only to large batches."""
    return samples.sample(atom, batch, "mixed" if batch > 8 else samples.kinds(atom)[0], [m, n, k], (m, n, k))


def upload(job, arrange=cupy.asarray):
    return job.map(arrange)


def assert_matches_model(job, arrange=cupy.asarray):
    np.testing.assert_array_equal(NVIDIA.multiply(upload(job, arrange)).get(), get_backend("cpu").multiply(job))


def column_major(codes):
    return cupy.asarray(codes.swapaxes(1, 2).copy()).swapaxes(1, 2)


def misaligned(codes):
    return cupy.asarray(np.append(codes.flat[0], codes))[1:].reshape(codes.shape)


def backwards_with_gaps(codes):
    return cupy.asarray(np.repeat(codes[::-1, ::-1, ::-1], 2, axis=2))[::-1, ::-1, ::-2]


def batch_inside(codes):
    return cupy.asarray(codes.swapaxes(0, 1).copy()).swapaxes(0, 1)


@pytest.mark.parametrize("name", NAMES)
def test_tiles_and_registers(name):
    atom = catalog.get_atom(name, ARCH)
    job = draw_job(atom, 41 * atom.blocks, *atom.shape)
    assert_matches_model(job)
    if atom.family != "wmma" and not atom.scale_block and atom.blocks == 1:
        given = {role: mmaengine.from_bits(codes, atom.operands[role].format) for role, codes in job.operands.items()}
        given |= {role: mmaengine.pack(x, atom, role) for role, x in given.items() if atom.placement(role) != "shared"}
        got, expected = (mmaengine.run_registers(**given, atom=atom, backend=x) for x in ("nvidia", "cpu"))
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("name", [name for name in NAMES if "x208x" not in name and "_64x8x" not in name])
def test_gemm_with_tails(name):
    atom = catalog.get_atom(name, ARCH)
    if atom.types[0] == atom.types[3]:
        assert_matches_model(draw_job(atom, 10, 80, 48, 5 * atom.shape.k + 16))


@pytest.mark.parametrize("arrange", [column_major, misaligned, backwards_with_gaps, batch_inside])
@pytest.mark.parametrize("name", SAMPLE)
def test_any_strides(name, arrange):
    atom = catalog.get_atom(name, ARCH)
    assert_matches_model(draw_job(atom, 3, *atom.shape), arrange)
    assert_matches_model(draw_job(atom, 3, 72, 40, 176), arrange)


@pytest.mark.parametrize(
    "size", [(1, 1, 1, 1), (5, 1, 1, 333), (1, 1, 131, 70), (2, 67, 1, 9), (40, 131, 133, 35), (9, 30, 19, 31)]
)
@pytest.mark.parametrize("name", SAMPLE)
def test_odd_sizes(name, size):
    assert_matches_model(draw_job(catalog.get_atom(name, ARCH), *size))


@pytest.mark.parametrize("name", SAMPLE)
def test_a_and_b_in_different_orders(name):
    job = draw_job(catalog.get_atom(name, ARCH), 2, 200, 136, 112)
    for role in "ab":
        turned = upload(job).replace(**{role: column_major(getattr(job, role))})
        np.testing.assert_array_equal(NVIDIA.multiply(turned).get(), get_backend("cpu").multiply(job))


def spread_out(job, cut, xp):
    """An index that is the same all along a row would be out of order."""
    cuts = dict.fromkeys(job.operands, cut) | ({"index": np.s_[:]} if cut == np.s_[:, :, :1] else {})
    return job.replace(
        **{role: xp.broadcast_to(xp.asarray(x)[cuts[role]], x.shape) for role, x in job.operands.items()}
    )


@pytest.mark.parametrize("name", SAMPLE)
def test_shared_operands_and_no_c(name):
    job = draw_job(catalog.get_atom(name, ARCH), 3, 70, 50, 90)
    for cut in (np.s_[:1], np.s_[:, :1], np.s_[:, :, :1]):
        for c in (job.c, None):
            spread = [spread_out(job.replace(c=c), cut, xp) for xp in (cupy, np)]
            np.testing.assert_array_equal(NVIDIA.multiply(spread[0]).get(), get_backend("cpu").multiply(spread[1]))


@pytest.mark.parametrize("name", [name for name in SAMPLE if name.endswith("BF16F32")])
def test_more_than_2_to_the_32_elements(name):
    if cupy.cuda.Device().mem_info[0] < 30 << 30:
        pytest.skip("needs 30 GiB")
    atom = catalog.get_atom(name, ARCH)
    job = draw_job(atom, 1, 66000, 1, 24)
    job = Job(atom, job.a, job.a.swapaxes(1, 2))
    corner = NVIDIA.multiply(upload(job))[:, -40:, -40:].get()
    cupy.get_default_memory_pool().free_all_blocks()
    np.testing.assert_array_equal(corner, get_backend("cpu").multiply(Job(atom, job.a[:, -40:], job.b[..., -40:])))


@pytest.mark.parametrize("name", [name for name in NAMES if "x208x" not in name and "_64x" not in name][::4])
def test_the_large_tiling_of_each_kind_of_atom(name):
    atom = catalog.get_atom(name, ARCH)
    if atom.types[0] == atom.types[3]:
        assert_matches_model(draw_job(atom, 30, 136, 144, 3 * atom.shape.k + 16))


def test_voltas_layouts_on_sums_that_any_chip_gets_exactly():
    """Later chips run this instruction without tensor cores, and so round otherwise, but from the same registers."""
    for volta in catalog.atoms(pattern="SM70_8x8x4_*"):
        here = replace(volta.implementation, architecture=catalog.get_arch(ARCH))
        atom = replace(volta, implementations={ARCH: here}, default_arch=ARCH)
        assert_matches_model(samples.sample(atom, 7, "order_independent"))
        if atom.types[0] == atom.types[3]:
            assert_matches_model(samples.sample(atom, 7, "order_independent", shape=(11, 9, 10)))


def test_threads_with_streams_of_their_own():
    def work(k):
        with cupy.cuda.Stream(non_blocking=True):
            assert_matches_model(draw_job(catalog.get_atom(SAMPLE[-1], ARCH), 2, 96, 80, k))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(160, 288, 16)))


@hopper
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["bfloat16", "float32", "float8_e4m3fn"])
def test_torch_tensors_stay_on_their_stream(name):
    torch = pytest.importorskip("torch")
    a, b = (torch.randn(shape).to(getattr(torch, name)) for shape in [(200, 176), (176, 144)])
    expected = mmaengine.gemm(a, b, arch=ARCH)
    mmaengine.gemm(a.cuda(), b.cuda(), backend="nvidia")  # compiles, which would outlast the delay below
    for ours, theirs in [
        (cupy.cuda.Stream.null, torch.cuda.Stream()),
        (cupy.cuda.Stream(non_blocking=True), torch.cuda.default_stream()),
    ]:
        source, late, other = a.cuda(), torch.zeros_like(a).cuda(), b.cuda()
        torch.cuda.synchronize()
        with ours, torch.cuda.stream(theirs):
            torch.cuda._sleep(10**8)
            result = mmaengine.gemm(late.copy_(source), other, backend="nvidia")
            assert result.is_cuda
            assert torch.equal(result.cpu(), expected)


def test_a_users_atom_runs_by_its_own_layouts(tmp_path):
    text = (Path(__file__).parents[2] / "examples" / "my_mma.yaml").read_text()
    (tmp_path / "wrong.yaml").write_text(text.replace("MY_", "WRONG_").replace("2:k 2:8m 2:8k", "2:k 2:8k 2:8m"))
    (tmp_path / "right.yaml").write_text(text)
    with catalog.isolated():
        catalog.load_specs(tmp_path)
        assert_matches_model(draw_job(catalog.get_atom("MY_16x8x16_F32BF16BF16F32", ARCH), 2, 50, 30, 70))
        with pytest.raises(AssertionError, match="Mismatched"):
            assert_matches_model(draw_job(catalog.get_atom("WRONG_16x8x16_F32BF16BF16F32", ARCH), 2, 16, 8, 16))


@hopper
def test_a_users_wgmma_may_take_a_from_shared_memory_too():
    shipped = catalog.get_atom("SM90_64x24x16_F32BF16BF16F32", ARCH)
    operands = {**shipped.operands, "a": replace(shipped.operands["a"], layout="shared")}
    atom = replace(shipped, operands=operands, bindings={"ptx": shipped.bindings["ptx"].replace("$transpose", "0, 0")})
    assert_matches_model(draw_job(atom, 10, 70, 30, 50))
    a, b = (mmaengine.from_bits(codes, "bf16") for codes in [*draw_job(atom, 10, *atom.shape).operands.values()][:2])
    np.testing.assert_array_equal(*(mmaengine.run_registers(a, b, atom=atom, backend=x) for x in ("nvidia", "cpu")))


def test_another_architecture_is_refused():
    with pytest.raises(UnsupportedError, match="cannot run"):
        NVIDIA.check(catalog.get_atom("SM70_WMMA_16x16x16_F32F16F16F32", "sm70" if ARCH != "sm70" else "sm80"))


def test_a_users_kernel_has_the_same_bits_on_the_cpu():
    attention = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "portable_attention.py"))["attention"]
    atom = "SM75_16x8x8_F32F16F16F32" if ARCH == "sm75" else "SM80_16x8x16_F32F16F16F32"
    q, k, v = np.random.default_rng(0).standard_normal((3, 150, 64)).astype(np.float16)
    assert attention(q, k, v, atom, backend="nvidia").tobytes() == attention(q, k, v, atom, ARCH).tobytes()


@pytest.mark.parametrize(
    ("size", "arrange"),
    [((1152, 512, 768), cupy.asarray), ((1160, 520, 784), column_major), ((1160, 519, 401), misaligned)],
)
@pytest.mark.parametrize("name", [name for name in [*SAMPLE, "SM80_16x8x8_F32TF32TF32F32"] if "_64x" not in name])
def test_the_large_tiling_over_many_stages(name, size, arrange):
    assert_matches_model(draw_job(catalog.get_atom(name, ARCH), 1, *size), arrange)


@hopper
@pytest.mark.parametrize("name", [name for name in NAMES if "WMMA" in name and "U" not in name])
def test_wmmas_measured_layouts_hold(name):
    atom = with_measured_layouts(name, ARCH)
    assert_matches_model(draw_job(atom, 9, *atom.shape))


@pytest.mark.parametrize("size", [(128, 256, 2048), (120, 250, 2100)])
@pytest.mark.parametrize(
    "name", [SAMPLE[0], "SM80_WMMA_16x16x16_F32BF16BF16F32", "SM80_16x8x32_S32S8S8S32", "SM90_16x8x16_F64F64F64F64"]
)
def test_the_widest_tiling(name, size):
    if name not in NAMES:
        pytest.skip("not on this chip")
    job, count = draw_job(catalog.get_atom(name, ARCH), 1, *size), NVIDIA.memory.gpu.processors
    d = NVIDIA.multiply(upload(job, lambda codes: cupy.broadcast_to(cupy.asarray(codes), (count, *codes.shape[1:]))))
    assert (d.get() == get_backend("cpu").multiply(job)).all()
