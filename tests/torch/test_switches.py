"""PyTorch's defaults and switches, which decide what a GPU's libraries compute."""

from contextlib import ExitStack

import pytest
from tensors import DEVICES, emulate, rand, same, subnormal, torch, wide
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("error::mmaengine.torch.NotEmulatedWarning")
needs_h100 = pytest.mark.skipif(
    "cuda" not in DEVICES or torch.cuda.get_device_capability() != (9, 0), reason="needs an H100"
)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("switch", "forward", "backward"), [(None, 0, 0.25), ("0", 0, 0), ("1", 0.25, 0.25)])
def test_mi250_keeps_subnormal_gradients_unless_told_not_to(monkeypatch, switch, forward, backward, device):
    if switch:
        monkeypatch.setenv("ROCBLAS_INTERNAL_FP16_ALT_IMPL", switch)
    x = subnormal(8, 8, device=device).requires_grad_()
    with emulate("MI250"):
        y = x @ torch.full_like(x, 1024)
        y.backward(subnormal(8, 8, device=device))
    assert (y == forward).all()
    assert (x.grad == backward).all()


@pytest.mark.parametrize("arch", ["MI250", "MI300X"])
def test_only_mi250_cuts_backward_factors_to_bf16(arch):
    x, w, gradient = rand(5, 24).requires_grad_(), rand(24, 40), rand(5, 40)
    with emulate(arch):
        (x @ w).backward(gradient)
    if arch == "MI250":
        gradient, w = ((t.float().view(torch.int32) >> 16).short().view(torch.bfloat16) for t in (gradient, w))
    assert same(x.grad, wide(gradient, w.T, arch).half())


@pytest.fixture
def f16_accumulation():
    if not hasattr(torch.backends.cuda.matmul, "allow_fp16_accumulation"):
        pytest.skip("needs torch 2.7")
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    yield
    torch.backends.cuda.matmul.allow_fp16_accumulation = False


@pytest.mark.parametrize(("arch", "wanted"), [("H100", 2048), ("A100", 2048), ("V100", 2048), ("MI300X", 2112)])
def test_f16_accumulation_reaches_only_cublas(f16_accumulation, arch, wanted):
    a, b = torch.ones(1, 2064).half(), torch.full((2064, 1), 2.0**-5).half()
    b[:16] = 128  # an f16 accumulator then loses each later step
    with emulate(arch) as report:
        assert (a @ b).item() == wanted
        assert torch.dot(a[0], b[:, 0]).item() == 2112
        functional.scaled_dot_product_attention(*[rand(1, 1, 4, 8)] * 3)
    assert {atom.types[0] for name, atom in report.emulated if name == "attention"} == {"f32"}


@needs_h100
def test_f16_accumulation_has_the_real_cards_bits(f16_accumulation):
    a, b = rand(1024, 512).cuda(), rand(512, 2048).cuda()
    real = a @ b
    with emulate("H100"):
        assert same(a[:16].cpu() @ b.cpu(), real[:16].cpu())


def test_a_repeated_call_follows_new_values_and_switches(f16_accumulation):
    x, w = rand(4, 64, dtype=torch.float32), rand(64, 8, dtype=torch.float32)

    def calls():
        image, filters = x.view(4, 64, 1, 1), w.T.reshape(8, 64, 1, 1)
        return x @ w, x.half() @ w.half(), torch.conv2d(image, filters)

    with ExitStack() as undo, emulate("H100"):
        undo.callback(torch.set_float32_matmul_precision, "highest")
        changes = [
            lambda: w.data.mul_(3),
            lambda: torch.set_float32_matmul_precision("high"),
            lambda: undo.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False)),
            lambda: setattr(torch.backends.cuda.matmul, "allow_fp16_accumulation", False),
        ]
        for change in changes:
            before = calls()
            change()
            after = calls()
            with emulate("H100"):
                assert all(map(same, after, calls()))
            assert not all(map(same, after, before))
