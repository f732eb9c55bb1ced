"""A repeated call gives what a first call gives, whatever has changed in between."""

import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from mmaengine import gemm, get_atom, get_backend, load_specs, mma
from mmaengine.api import calls, repeats
from mmaengine.errors import ArgumentError, BackendError
from mmaengine.spec import catalog

torch = pytest.importorskip("torch")
try:
    ARCH = get_backend("nvidia").device().arch if torch.cuda.is_available() else None
except BackendError:
    ARCH = None
on_gpu = pytest.mark.skipif(ARCH is None, reason="needs an NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=on_gpu)]
SYNC = "SM80_16x8x16_F32BF16BF16F32"
SETTINGS = [{"arch": "MI300X"}, {"arch": ARCH}, {"atom": SYNC, "backend": "nvidia"}]
CASES = [("cpu", SETTINGS[0]), *(pytest.param("cuda", each, marks=on_gpu) for each in SETTINGS)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def planned(monkeypatch):
    """Grows by one for each call that takes the long way."""
    requests, plan_call = [], calls.plan_call
    monkeypatch.setattr(calls, "plan_call", lambda request: requests.append(request) or plan_call(request))
    return requests


def normal(device, *shape):
    return torch.randn(shape, device=device).bfloat16()


def bits(tensor):
    return tensor.detach().cpu().contiguous().view(torch.uint8)


def assert_right(d, *operands, **settings):
    on_host = {name: x.cpu() if isinstance(x, torch.Tensor) else x for name, x in settings.items()}
    expected = calls.gemm(*(x.detach().cpu() for x in operands), **{"arch": ARCH} | on_host | {"backend": "reference"})
    assert (d.shape, d.dtype, d.device, d.requires_grad) == (expected.shape, expected.dtype, operands[0].device, False)
    assert torch.equal(bits(d), bits(expected))


@pytest.mark.parametrize(("device", "settings"), CASES)
def test_new_arrays_of_the_same_shapes_take_the_short_way(device, settings, planned):
    cases = [(normal(device, 72, 40), normal(device, 40, 88), torch.randn(72, 88, device=device)) for _ in range(6)]
    results = [gemm(*operands, **settings) for operands in cases]
    assert len(planned) <= 2
    for d, operands in zip(results, cases, strict=True):
        assert_right(d, *operands, **settings)


@pytest.mark.parametrize(("device", "settings"), CASES)
def test_changes_between_calls_are_seen(device, settings):
    def variants():
        flat, square = normal(device, 3 * 32 * 32), normal(device, 32, 32)
        yield square, square  # which lie together as the call is first seen
        yield square, normal(device, 32, 32)
        yield square, square.T
        yield flat[:1024].view(32, 32), flat[512:1536].view(32, 32)
        yield flat[1:1025].view(32, 32), flat[:2048:2].view(32, 32)
        yield torch.nn.Parameter(square), square[:1].expand(32, 32)
        yield square.half(), square.half()
        yield square._neg_view(), square

    for repeat in (3, 1):
        for a, b in variants():
            if "atom" not in settings or a.dtype == torch.bfloat16:
                for _ in range(repeat):
                    d = gemm(a, b, **settings)
                assert_right(d, a, b, **settings)


@pytest.mark.parametrize("device", DEVICES)
def test_one_zero_is_not_taken_for_the_other(device):
    ones = torch.ones(4, 4, device=device).bfloat16()
    for alpha in (0.0, 0.0, 0.0, -0.0, -0.0, -0.0, 0.0):
        assert gemm(ones, ones, arch="MI300X", alpha=alpha)[0, 0].signbit().item() == np.signbit(alpha)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("arch", ["MI250", ARCH or "H100"])
@pytest.mark.parametrize(
    "options",
    [
        {"out_type": "bf16"},
        {"split_k": 3},
        {"promote_every": 64},
        {"alpha": 0.3, "beta": -2},
        {"stripes": 2, "join": "pairs"},
        {"rounding": "up", "type": "f16"},
    ],
)
def test_schedules_repeat(device, arch, options):
    for _ in range(4):
        a, b, c = normal(device, 2, 9, 136), normal(device, 136, 24), torch.randn(24, device=device)
        d = gemm(a, b, c, bias=c, arch=arch, **options)
    assert_right(d, a, b, c, bias=c, arch=arch, **options)


@pytest.mark.parametrize("device", DEVICES)
def test_a_spec_that_is_loaded_again_is_followed(device, tmp_path):
    text, path = (Path(__file__).parents[2] / "examples/acme.yaml").read_text(), tmp_path / "acme.yaml"
    results, a = [], normal(device, 40, 40)
    with catalog.isolated():
        for edited in (text, text.replace("alignment_bits: 20", "alignment_bits: 10")):
            path.write_text(edited)
            name = load_specs(path)[1].name
            results += [gemm(a, a, atom=name) for _ in range(3)]
            assert_right(results[-1], a, a, atom=get_atom(name), arch=None)
    assert not torch.equal(results[0], results[-1])


@pytest.mark.parametrize("device", DEVICES)
def test_values_are_checked_every_time(device):
    a = torch.ones(16, 16, device=device)
    for _ in range(3):
        mma(a, a[:, :8], atom="SM80_16x8x16_F32F16F16F32")
    a[3, 4] = 1e6
    with pytest.raises(ArgumentError, match=r"a\[3, 4\]"):
        mma(a, a[:, :8], atom="SM80_16x8x16_F32F16F16F32")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("arch", ["MI300X", ARCH or "H100"])
def test_an_index_is_checked_on_the_short_way(device, arch, planned):
    index = torch.tensor([1, 3], dtype=torch.uint8, device=device).repeat(80, 48)
    for _ in range(4):
        a, b = normal(device, 80, 96), normal(device, 192, 72)
        d = gemm(a, b, index=index, arch=arch)
    assert len(planned) <= 2
    assert_right(d, a, b, index=index, arch=arch)
    index[7, 10] = 200
    with pytest.raises(ArgumentError, match=r"index\[7, 10:12\]"):
        gemm(a, b, index=index, arch=arch)
    index[7, 10] = 0
    assert_right(gemm(a, b, index=index, arch=arch), a, b, index=index, arch=arch)


@on_gpu
def test_the_values_of_scales_still_decide_who_applies_them():
    for scale in (2, 2, 2, 2.2, 2.2, 2.2, 2):
        a, b = torch.randn(2, 64, 64, device="cuda").to(torch.float8_e4m3fn)
        scales = {"scale_a": torch.full((64, 2), scale, device="cuda").float(), "scale_b": torch.ones(2, 64).cuda()}
        assert_right(gemm(a, b, arch="B200", **scales), a, b, arch="B200", **scales)


@on_gpu
@pytest.mark.parametrize("settings", SETTINGS)
def test_streams_threads_and_lifetimes(settings):
    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            a, b, results = normal("cuda", 48, 64), normal("cuda", 64, 33), []
            torch.cuda._sleep(20_000_000)  # so that work on any other stream would come too soon
            for power in range(20):
                results.append(gemm(a * 2.0**power, b.clone(), **settings) / 2.0**power)
            gc.collect()
            assert_right(results[0], a, b, **settings)
            return all(torch.equal(d, results[0]) for d in results)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


@on_gpu
@pytest.mark.parametrize("settings", [*SETTINGS, {"arch": ARCH, "out_type": "bf16", "split_k": 2}])
def test_capture_in_a_cuda_graph(settings):
    a, b, graph = normal("cuda", 64, 64), normal("cuda", 64, 65), torch.cuda.CUDAGraph()
    gemm(a, b, **settings)
    with torch.cuda.graph(graph):
        results = [gemm(a * 2.0**power, b, **settings) for power in range(4)]
    for _ in range(3):
        gemm(normal("cuda", 64, 64), normal("cuda", 64, 65), **settings)
    a.copy_(normal("cuda", 64, 64))
    graph.replay()
    for power, d in enumerate(results):
        assert_right(d, a * 2.0**power, b, **settings)


@on_gpu
def test_a_graph_outlives_the_table_that_its_schedule_uploaded():
    a, b, settings = normal("cuda", 64, 256), normal("cuda", 256, 65), {"arch": "MI250", "k_order": (1, 0, 3, 2)}
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(2):
            gemm(a, b, **settings)
        with torch.cuda.graph(graph, stream=stream):
            d = gemm(a, b, **settings)
        repeats._known.calls.clear()
        others = [torch.zeros(256, dtype=torch.int64, device="cuda") for _ in range(2000)]
        graph.replay()
        assert_right(d, a, b, **settings)
        assert not torch.stack(others).any()


@on_gpu
@pytest.mark.parametrize("settings", SETTINGS[:2])
def test_cupy_arrays_on_a_stream(settings, planned):
    import cupy

    cases = np.random.default_rng(0).standard_normal((5, 2, 40, 40)).astype(np.float16)
    with cupy.cuda.Stream(non_blocking=True):
        operands = [(cupy.asarray(a), cupy.asarray(b)) for a, b in cases]
        results = [gemm(a, b, **settings).get() for a, b in operands]
        assert len(planned) <= 2
        backwards = [gemm(a[::-1], b, **settings).get()[::-1] for a, b in operands]
    for each in (results, backwards):
        np.testing.assert_array_equal(each, gemm(cases[:, 0], cases[:, 1], **settings))


@on_gpu
@pytest.mark.parametrize("out_type", ["bf16", "e4m3", "e5m2"])
def test_cupy_results_of_narrow_types(out_type):
    import cupy

    for a, b in np.random.default_rng(0).standard_normal((4, 2, 24, 24)).astype(np.float16):
        d = gemm(cupy.asarray(a), cupy.asarray(b), arch="MI300X", out_type=out_type)
        expected = gemm(a, b, arch="MI300X", out_type=out_type)
        assert d.dtype == expected.dtype
        assert d.view(f"u{d.itemsize}").get().tobytes() == expected.tobytes()
