"""Quantising by the libraries' recipes, and the scales that go with the results."""

import tracemalloc
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from schedules import normal, same_bits

from mmaengine import MMAEngineError, convert, dequantize, error_bound, gemm, quantize
from mmaengine.api.quantization import SCHEMES

E4M3 = ml_dtypes.float8_e4m3fn


def error_of(x, y):
    return np.linalg.norm(x - y) / np.linalg.norm(y)


def peak_of(function):
    function()
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_a_scale_that_the_instruction_cannot_hold_is_never_rounded():
    a, b = np.ones((1, 32), E4M3), np.ones((32, 1), E4M3)
    scales = {"scale_a": [[0.7]], "scale_b": [[1.0]]}
    assert gemm(a, b, arch="B200", **scales).item() == np.float32(0.7) * 32
    assert abs(gemm(a, b, arch="B200", **scales).item() - 22.4) <= error_bound(a, b, arch="B200", **scales).item()
    with pytest.raises(MMAEngineError, match="scale_a"):
        gemm(a, b, atom="SM120_16x8x32_F32E4M3E4M3F32_MX", **scales)


@pytest.mark.parametrize("size", [1e-4, 1e-3, 1, 1e4])
def test_nvfp4_keeps_tensors_of_any_size(size):
    x, y = (each * np.float32(size) for each in normal(0, (16, 256), (256, 16), dtype=np.float32))
    a, b = quantize(x, "nvfp4"), quantize(y, "nvfp4", axis=-2)
    assert error_of(dequantize(a), x) < 0.11
    assert error_of(gemm(a, b, arch="B200"), x @ y) < 0.16
    elements, scales = a  # as programs of the first release take it apart
    assert error_of(dequantize(elements, scales, "nvfp4"), x) < 0.11


@pytest.mark.parametrize("scheme", SCHEMES)
def test_gemm_takes_what_quantize_gives(scheme):
    x, weight = normal(0, (5, 300), (130, 300), dtype=np.float32)
    a, b = quantize(x, scheme), quantize(weight, scheme).T
    d = gemm(a, b, arch="H100" if scheme.startswith("fp8") else "B200")
    assert error_of(d, dequantize(a).astype(np.float64) @ dequantize(b)) < 1e-3
    assert error_of(d, x @ weight.T) < 0.2


def test_fp8_scales_put_each_blocks_largest_value_at_the_formats():
    (x,) = normal(0, (130, 300), dtype=np.float32)
    largest = {"fp8_tensor": abs(x).max(), "fp8_row": abs(x[0]).max(), "fp8_block": abs(x[0, :128]).max()}
    for scheme, value in (largest | {"fp8_tile": abs(x[:128, :128]).max()}).items():
        assert quantize(x, scheme).scales.flat[0] == value / np.float32(448)
    assert quantize(x, "fp8_tile").scales.shape == (2, 3)


def test_torch_tensors_stay_torch_tensors():
    torch = pytest.importorskip("torch")
    x, y = normal(0, (4, 64), (64, 4), dtype=np.float32)
    for scheme in ("mxfp8", "nvfp4", "nvfp4_two_level", "fp8_row"):
        arrays, tensors = (
            [quantize(wrap(x), scheme), quantize(wrap(y), scheme, axis=-2)] for wrap in (np.array, torch.tensor)
        )
        assert same_bits(gemm(*tensors, arch="B200").numpy(), gemm(*arrays, arch="B200"))


def test_raw_bits_and_masks_are_never_taken_as_values():
    elements, scales = quantize(np.ones((1, 32), np.float32), "mxfp8")
    with pytest.raises(MMAEngineError, match="from_bits"):
        dequantize(elements, scales.view(np.uint8), "mxfp8")
    with pytest.raises(MMAEngineError, match="0x72"):
        convert(np.uint8([0x72]).view(ml_dtypes.float4_e2m1fn), "f32")
    with pytest.raises(MMAEngineError, match="mask"):
        gemm([np.ma.array([1.0, 2.0], mask=[0, 1])], np.ones((2, 1), np.float16), arch="H100")


def test_memory_grows_with_the_result_and_not_with_broadcasting():
    a, b = normal(0, (20, 8, 1, 512), (8, 512, 512))
    assert peak_of(lambda: gemm(a, b, arch="H100")) < 2 * b.nbytes
    (x,) = normal(0, (2048, 1024), dtype=np.float32)
    assert peak_of(lambda: quantize(x, "mxfp8")) < x.nbytes


@pytest.mark.parametrize("arch", ["H100", "sm120"])
def test_a_repeated_call_follows_its_new_scales(arch):
    """Powers of two go to an instruction that takes scales, and others to the kernel, whichever came first."""
    rng = np.random.default_rng(0)
    a, b = (quantize(rng.standard_normal((lines, 64)), "fp8_tensor").elements for lines in (30, 80))
    for shapes in [(30, 2), (2, 80)], [(30, 2), (2, 2)], [(30,), (80,)], [(), ()]:
        for base in 1.7, 1.3, 2.0, 1.9:
            scales = [np.array(base ** rng.integers(-3, 4, shape), np.float32) for shape in shapes]
            first_time = gemm(a, b.T, arch=arch, scale_a=scales[0].tolist(), scale_b=scales[1].tolist())
            assert gemm(a, b.T, arch=arch, scale_a=scales[0], scale_b=scales[1]).tobytes() == first_time.tobytes()


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("options", [{}, {"split_k": 2}, {"out_type": "bf16", "scale_first": "a"}])
def test_a_scale_for_each_tile_is_one_for_each_of_its_columns(backend, options):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 2, 3, 200)), rng.normal(size=(200, 300))
    scales = {"scale_a": rng.normal(size=(3, 2)), "scale_b": rng.normal(size=(2, 1, 2, 3))}
    run = partial(gemm, a, b, arch="H100", type="e4m3", backend=backend, **options)
    spread = scales | {"scale_b": scales["scale_b"].repeat(128, -1)[..., :300]}
    assert run(**scales).tobytes() == run(**spread).tobytes()
