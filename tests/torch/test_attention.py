"""scaled_dot_product_attention: the kernel that PyTorch would pick, and its gradients."""

from contextlib import nullcontext

import pytest
from tensors import DEVICES, MODES, emulate, names, rand, same, torch, wide
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from mmaengine import Schedule, attention

pytestmark = pytest.mark.filterwarnings("error::mmaengine.torch.NotEmulatedWarning")


@pytest.mark.parametrize(
    ("arch", "named", "width", "options", "kernel"),
    [
        ("H100", None, 16, {}, "cudnn"),
        ("H100", None, 16, {"attn_mask": rand(20, 300) > 0}, "cudnn"),
        ("H100", None, 16, {"attn_mask": rand(1, 20, 300) > 0}, "efficient"),
        ("H100", None, 12, {}, "flash"),
        ("H100", SDPBackend.FLASH_ATTENTION, 16, {}, "flash"),
        ("H100", SDPBackend.EFFICIENT_ATTENTION, 16, {}, "efficient"),
        ("A100", None, 16, {}, "flash"),
        ("A100", None, 16, {"is_causal": True}, "efficient"),
        ("A100", SDPBackend.CUDNN_ATTENTION, 16, {}, "cudnn"),
        ("MI300X", None, 16, {}, "flash"),
    ],
)
def test_the_kernel_is_the_one_that_pytorch_would_pick(arch, named, width, options, kernel):
    query, key, value = rand(1, 2, 20, width), rand(1, 2, 300, width), rand(2, 2, 300, width)[:1]
    with sdpa_kernel(named) if named else nullcontext(), emulate(arch):
        result = functional.scaled_dot_product_attention(query, key, value, **options)
    problem = {"mask": options.get("attn_mask"), "causal": "is_causal" in options}
    assert same(result, attention(query, key, value, arch=arch, kernel=kernel, **problem))


def test_the_result_is_laid_out_like_the_queries():
    query = rand(2, 5, 3, 8).transpose(1, 2)
    with emulate("H100"):
        assert functional.scaled_dot_product_attention(query, query, query).transpose(1, 2).is_contiguous()


def test_fp8_decays_at_long_context_until_it_is_promoted():
    query, key, value = (
        torch.full((1, 1, n, 32), x).to(torch.float8_e4m3fn) for n, x in ((1, 0), (32768, 0), (32768, 1))
    )
    with emulate("H100"):
        assert (functional.scaled_dot_product_attention(query, key, value).float() == 0.5).all()
    with emulate("H100", schedule=Schedule(promote_every=128)):
        assert (functional.scaled_dot_product_attention(query, key, value).float() == 1).all()


ATTENTIONS = {
    "plain": {},
    "causal": {"is_causal": True, "scale": 0.3},
    "masked": {"attn_mask": (rand(5, 7) > 0) & (torch.arange(5) > 0)[:, None]},
    "biased": {"attn_mask": rand(4, 1, 7, dtype=torch.float32).requires_grad_()},
    "grouped": {"enable_gqa": True},
}


@pytest.mark.parametrize("name", ATTENTIONS)
@pytest.mark.parametrize(
    ("dtype", "operator", "tolerance"), [(torch.float32, "attention as tf32x3", 1e-5), (torch.float64, "bmm", 1e-12)]
)
def test_attention_and_its_gradients_are_near_pytorchs(monkeypatch, name, dtype, operator, tolerance):
    monkeypatch.setattr("mmaengine.torch.attention._SCORES_AT_ONCE", 100)
    options, heads = ATTENTIONS[name], 2 if name == "grouped" else 4
    shapes = ((2, 4, 5, 8), (2, heads, 7, 8), (2, heads, 7, 4))
    inputs = [rand(*shape, dtype=dtype).requires_grad_() for shape in shapes]

    def run():
        output = functional.scaled_dot_product_attention(*inputs, **options)
        leaves = inputs + [options.get("attn_mask")] * (name == "biased")
        return output, *torch.autograd.grad(output, leaves, rand(*output.shape, dtype=dtype))

    with emulate("H100") as report:
        emulated = run()
    torch.testing.assert_close(emulated, run(), rtol=tolerance, atol=tolerance)
    assert names(report) == {"bmm" if name == "grouped" else operator}  # no float32 kernel takes grouped heads


@pytest.mark.filterwarnings("ignore:Input #0 requires gradient")
def test_attention_with_dropout_and_checkpoints_has_the_right_gradient():
    def attend(x):
        torch.manual_seed(0)
        return checkpoint(functional.scaled_dot_product_attention, x, x, x, dropout_p=0.4, use_reentrant=False)

    x = rand(1, 1, 3, 4, dtype=torch.float32).requires_grad_()
    with emulate("H100"):
        assert torch.autograd.gradcheck(attend, x, eps=1e-2, atol=1e-3, rtol=1e-2)
        assert not torch.allclose(attend(x), functional.scaled_dot_product_attention(x, x, x))


@pytest.mark.parametrize("mode", MODES)
def test_attention_keeps_its_scores_in_f32_and_flushes_values(mode):
    query, value = torch.full((1, 1, 4, 16), 200.0).half(), torch.full((1, 1, 4, 16), 2.0**-15).half()
    for arch, wanted in (("MI250", 0), ("H100", 2.0**-15)):
        with mode(), emulate(arch):
            assert (functional.scaled_dot_product_attention(query, query, value) == wanted).all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "choice",
    [{"backends": SDPBackend.MATH}, {"backends": [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION], "set_priority": True}],
)
def test_the_math_backend_is_plain_products_in_float32(mode, choice):
    query, key, value = rand(1, 2, 5, 16), rand(1, 2, 7, 16), rand(1, 2, 7, 8)
    with mode(), sdpa_kernel(**choice), emulate("MI250") as report:
        result = functional.scaled_dot_product_attention(query, key, value)
    weights = wide(query.float() / 2, key.float().mT / 2, "MI250").softmax(-1)
    assert same(result, wide(weights, value.float(), "MI250").half())
    assert [(name, atom.types[1]) for name, atom in report.emulated] == [("bmm", "f32")]


@pytest.mark.parametrize(
    ("dtype", "mask", "operator"),
    [(torch.float16, None, "attention"), (torch.float32, None, "bmm"), (torch.float16, rand(4, 4) > 0, "bmm")],
)
def test_what_flash_attention_cannot_take_falls_to_the_math_backend(dtype, mask, operator):
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]), emulate("MI300X") as report:
        functional.scaled_dot_product_attention(*[rand(1, 1, 4, 8, dtype=dtype)] * 3, mask)
    assert names(report) == {operator}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("arch", ["A100", "H100", "MI300X"])
def test_fused_float32_attention_ignores_the_tf32_switch(arch, tf32, device):
    value = torch.full((1, 1, 1, 8), 1 + 2.0**-10 + 2.0**-20, device=device)
    with emulate(arch, tf32=tf32, strict=True):
        assert same(functional.scaled_dot_product_attention(value, value, value), value)
