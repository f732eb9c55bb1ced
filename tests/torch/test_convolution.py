"""Convolutions and their gradients."""

import os
import random
from functools import partial

import pytest
from tensors import DEVICES, MODES, emulate, names, rand, same, subnormal, torch, wide
from torch.nn import functional

import mmaengine.torch
from mmaengine import MMAEngineError, Schedule, gemm
from mmaengine.torch.convolution import ConvolutionOrder, unfolding
from mmaengine.torch.convolution.search import find_order
from mmaengine.torch.profile import Profile

pytestmark = pytest.mark.filterwarnings("error::mmaengine.torch.NotEmulatedWarning")


def random_convolution(seed, dtype):
    """Of small whole numbers, so that every order gives the same."""
    chance = random.Random(seed)
    rank, groups, is_transposed = chance.randint(1, 3), chance.randint(1, 3), chance.random() < 0.4
    taps, stride, dilation, padding = ([chance.randint(least, 3) for _ in range(rank)] for least in (1, 1, 1, 0))
    inputs, outputs = chance.randint(1, 3), chance.randint(1, 3)
    extra = [chance.randrange(max(pair)) * is_transposed for pair in zip(stride, dilation, strict=True)]
    filters = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
    shapes = (2, groups * inputs, *(chance.randint(7, 8) for _ in taps)), (*filters, *taps), (groups * outputs,)
    tensors = [rand(*shape, dtype=torch.float32).round().to(dtype) for shape in shapes]
    return tensors, (stride, padding, dilation, is_transposed, extra, groups)


def with_gradients(tensors, options):
    tensors = [x.clone().requires_grad_() for x in tensors]
    y = torch.convolution(*tensors, *options)
    return y, *torch.autograd.grad(y, tensors, rand(*y.shape).round().to(y))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(48 if os.environ.get("CI") == "true" else 10))
def test_any_geometry_gives_pytorchs_sums_and_gradients(monkeypatch, seed, device):
    monkeypatch.setattr(unfolding, "_AT_ONCE", 1 << 14)
    monkeypatch.setattr(unfolding, "_AT_ONCE_FOR_A_THREAD", 1 << seed % 10)
    tensors, options = random_convolution(seed, torch.float32)
    with mmaengine.torch.emulate(["H100", "MI300X"][seed % 2], strict=True) as report:
        results = with_gradients([x.to(device) for x in tensors], options)
    for result, wanted in zip(results, with_gradients([x.double() for x in tensors], options), strict=True):
        assert torch.equal(result.cpu().double(), wanted)
    assert names(report) == {"convolution", "convolution_backward"}


@pytest.mark.parametrize("mode", MODES)
def test_k_runs_through_blocks_of_channels_and_the_bias_comes_after_the_rounding(mode):
    x, w, bias = rand(1, 128, 3, 3), rand(32, 128, 3, 3), rand(32)
    x[:, 64:], w[:, 64:] = x[:, :64].flip(1), -w[:, :64].flip(1) * 64
    w[:, :64] *= 64
    with mode(), emulate("H100"):
        result = functional.conv2d(x, w, bias / 1024)
    a, b = (each.reshape(-1, 2, 64, 9).mT.flatten(1) for each in (x, w))
    assert same(result.flatten(1), wide(a, b.T).half() + bias / 1024)


@pytest.mark.parametrize(
    ("arch", "switch", "tf32", "wanted"),
    [
        ("H100", True, None, "tf32"),
        ("H100", False, None, "f32"),
        ("H100", True, False, "f32"),
        ("V100", True, None, "f32"),
        ("MI300X", True, None, "f32"),
        ("MI300X", False, True, "tf32"),
    ],
)
def test_float32_follows_cudnns_switch(arch, switch, tf32, wanted):
    x = torch.full((1, 8, 2, 2), 1 + 2.0**-20)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=switch), emulate(arch, tf32=tf32) as report:
        result = functional.conv2d(x, torch.eye(8)[..., None, None])
    assert [atom.types[1] for _, atom in report.emulated] == [wanted]
    assert same(result, x if wanted == "f32" else x.round())


@pytest.mark.parametrize(("switch", "forward", "backward"), [(None, 0, 0.25), ("0", 0, 0), ("1", 0.25, 0.25)])
def test_mi250_keeps_subnormal_gradients_unless_told_not_to(monkeypatch, switch, forward, backward):
    if switch:
        monkeypatch.setenv("MIOPEN_DEBUG_CONVOLUTION_ATTRIB_FP16_ALT_IMPL", switch)
    x = subnormal(1, 8, 2).requires_grad_()
    with emulate("MI250"):
        y = functional.conv1d(x, torch.full((8, 8, 1), 1024).half())
    y.backward(subnormal(1, 8, 2))
    assert (y == forward).all()
    assert (x.grad == backward).all()


@pytest.mark.parametrize("last", [(), (0,), (1,), (0, 1)])
def test_results_keep_pytorchs_layout(last):
    tensors = [rand(2, 4, 5, 5).float(), rand(6, 4, 3, 3).float()]
    tensors = [x.to(memory_format=torch.channels_last) if at in last else x for at, x in enumerate(tensors)]
    with emulate("H100"):
        result = functional.conv2d(*tensors)
    assert result.stride() == functional.conv2d(*tensors).stride()


@pytest.mark.parametrize(
    "call",
    [
        lambda: functional.conv2d(rand(1, 3, 5, 5), rand(4, 2, 3, 3)),
        lambda: functional.conv2d(rand(1, 2, 2, 2), rand(4, 2, 3, 3)),
        lambda: functional.conv2d(rand(1, 2, 5, 5), rand(4, 2, 3, 3), rand(3)),
        lambda: functional.conv2d(rand(1, 2, 5, 5), rand(4, 2, 3, 3).float()),
        lambda: functional.conv2d(rand(1, 2, 5, 5), rand(4, 2, 3, 3), stride=0),
        lambda: functional.conv2d(rand(1, 2, 5, 5), rand(4, 2, 3, 3), padding=-1),
        lambda: functional.conv_transpose2d(rand(1, 2, 5, 5), rand(2, 2, 3, 3), output_padding=1),
    ],
)
def test_bad_arguments_get_pytorchs_own_error(call):
    with pytest.raises(RuntimeError) as usual:
        call()
    with pytest.raises(RuntimeError) as emulated, emulate("H100"):
        call()
    assert str(emulated.value)[:12] == str(usual.value)[:12]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_nan_is_cudas_after_the_bias_too(dtype, device):
    x, weight, bias = (torch.ones(shape, dtype=dtype, device=device) for shape in [(2, 3, 37), (5, 3, 1), (5,)])
    with emulate("A100"):
        result = functional.conv1d(x * torch.nan, weight, bias.requires_grad_())
    assert result.view(torch.int16).unique().tolist() == [0x7FFF]


def test_an_empty_batch_and_an_inner_block():
    x, w = subnormal(1, 8, 2), torch.ones(8, 8, 1).half()
    with emulate("H100") as outer, emulate("MI250", strict=True):
        assert functional.conv1d(x[:0], w).shape == (0, 8, 2)
        assert not functional.conv1d(x, w).any()
    assert not outer.emulated


ORDERS = [
    ((3, 7), torch.half, ConvolutionOrder(4, "f16", "SM75_16x8x8_F32F16F16F32", tap_block=2, unsigned_zeros=True)),
    ((3, 7), torch.bfloat16, ConvolutionOrder(1, "f32", starts_from_bias=True)),
    ((128, 3), torch.bfloat16, ConvolutionOrder(32, "bf16")),
    ((128, 3), torch.float32, ConvolutionOrder(64, "tf32", None, Schedule(rounding="nearest_away", split_every=576))),
    ((192, 2), torch.half, ConvolutionOrder(64, "f16", None, Schedule(stripes=2, stripe_length=256))),
    ((256, 1), torch.half, ConvolutionOrder(256, "f16", None, Schedule(split_every=128, part_type="f16"))),
]


@pytest.mark.parametrize(("sizes", "dtype", "order"), ORDERS)
def test_a_planted_order_is_found_and_comes_back_through_a_profile(tmp_path, sizes, dtype, order):
    channels, taps = sizes
    x, weight, bias = (
        rand(*shape, dtype=dtype) for shape in ((2, channels, 16, 16), (16, channels, taps, taps), (16,))
    )
    geometry, type = unfolding.Geometry([1, 1], [1, 1], [1, 1], 1), {torch.half: "f16", torch.bfloat16: "bf16"}
    type = type.get(dtype, "tf32")

    def real(x, weight, bias):
        start = bias if order.starts_from_bias else None
        multiply = partial(gemm, c=start, atom=order.atom_for(x[0, 0], "H100"), schedule=order.schedule)
        result = order.stored(unfolding.correlate(multiply, order.blocks, x, weight, geometry))
        return result if order.starts_from_bias else result + bias[:, None, None]

    found = find_order(real, x, weight, bias, geometry, "sm90", ConvolutionOrder(channels, type), type)
    assert found.unsigned_zeros == order.unsigned_zeros
    with mmaengine.torch.emulate(profile=saved(tmp_path, {})) as report:
        assert not same(functional.conv2d(x, weight, bias, padding=1), real(x, weight, bias))
    [key] = report.not_in_profile
    with mmaengine.torch.emulate(profile=saved(tmp_path, {key: found.kernel})) as report:
        assert same(functional.conv2d(x, weight, bias, padding=1), real(x, weight, bias).contiguous())
    assert [origin for *_, origin in report.kernels] == ["captured"]
    assert report.multiply_adds == real(x, weight, bias).numel() * weight[0].numel()


def saved(folder, kernels):
    Profile("sm90", "a test", "none", kernels).save(folder / "profile.yaml")
    return folder / "profile.yaml"


def test_no_order_is_found_for_a_kernel_that_follows_none():
    x, weight, geometry = rand(1, 64, 6, 6), rand(16, 64, 1, 1), unfolding.Geometry([1, 1], [0, 0], [1, 1], 1)

    def exact(x, weight, bias):
        return functional.conv2d(x.double(), weight.double()).half()

    assert find_order(exact, x, weight, None, geometry, "sm90", ConvolutionOrder(64, "f16"), "f16") is None


@pytest.mark.parametrize("block", ["0", "many", "1000000"])
def test_a_profile_with_a_bad_block_is_refused(tmp_path, block):
    with mmaengine.torch.emulate(profile=saved(tmp_path, {})) as report:
        functional.conv1d(rand(1, 8, 4), rand(8, 8, 1))
    profile = saved(tmp_path, dict.fromkeys(report.not_in_profile, {"channel_block": block}))  # noqa: RUF024
    with pytest.raises(MMAEngineError, match="channel_block"), mmaengine.torch.emulate(profile=profile):
        functional.conv1d(rand(1, 8, 4), rand(8, 8, 1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_trace_is_emulated_but_cannot_be_made_in_the_block():
    layer, x = torch.nn.Conv2d(3, 8, 3), rand(1, 3, 8, 8).float()
    traced = torch.jit.trace(layer, x * 0)
    with emulate("H100"):
        assert same(traced(x).detach(), layer(x).detach())
        with pytest.raises(MMAEngineError, match="Trace before"):
            torch.jit.trace(layer, x)
