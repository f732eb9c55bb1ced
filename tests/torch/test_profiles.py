"""capture, audit, profiles and compare. Without a GPU, a model of one stands in for the real operators."""

import json
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from mmaengine import MMAEngineError, Schedule, gemm, quantize

torch = pytest.importorskip("torch")
functional = torch.nn.functional

from torch.utils.flop_counter import flop_registry  # noqa: E402

from mmaengine.torch import audit, auditor, budget, capture, checks, compare, emulate, sampling  # noqa: E402
from mmaengine.torch.engine import Engine  # noqa: E402
from mmaengine.torch.product import Product  # noqa: E402

RECORDINGS = Path(__file__).parents[1] / "recordings"
on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def rand(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


@contextmanager
def kernel_replaced(name, device, kernel):
    with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once")
        library.impl(name, kernel, device.upper())
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=on_gpu)])
def device(request):
    return request.param


@pytest.fixture
def card():
    """Its `mm` keeps two parts of K in bf16. Each function in the list that this gives then alters a result."""
    faults = []

    def mm(a, b):
        d = gemm(a, b, arch="H100", split_k=2, part_type="bf16", out_type="bf16")
        for fault in faults:
            fault(d)
        return d

    with kernel_replaced("mm", "cpu", mm):
        yield faults


def test_a_captured_kernel_gives_the_cards_bits_anywhere(card, tmp_path):
    x, weight, path = rand(8, 256), rand(40, 256), tmp_path / "card.yaml"
    with capture(path, arch="H100") as checked:
        real = functional.linear(x, weight)
    with capture(path, arch="H100"):
        functional.linear(x[:2], weight)
    with emulate(profile=path) as report:
        ours = functional.linear(x, weight)
        functional.linear(x[:2], weight)
        functional.linear(x[:3], weight)
    with emulate("H100"):
        assert not torch.equal(functional.linear(x, weight), real)
    assert checked
    assert torch.equal(ours, real)
    assert {origin: count for (_, _, origin), count in report.kernels.items()} == {"captured": 2, "measured default": 1}
    assert "a=3x256 b=256x40t d=bf16: it was not captured" in str(report)
    assert report.multiply_adds == 13 * 256 * 40


def test_audit_names_the_operator_with_a_flipped_bit(card):
    x, weight = rand(8, 256), rand(12, 256)
    with audit(arch="H100") as found:
        functional.linear(x, weight)
        assert found
        card.append(lambda d: d.view(torch.int16)[3, 5].bitwise_xor_(1))
        functional.linear(x, weight)
    assert not found
    assert list(found.wrong.values()) == [1]
    assert "mm bf16*bf16+f32 a=8x256 b=256x12t" in str(found)


@pytest.mark.parametrize("every_output", [False, True])
def test_a_sample_reaches_every_output_and_judges_the_operands_as_they_were(card, monkeypatch, every_output):
    monkeypatch.setattr(checks, "_BATCH", 7)
    monkeypatch.setattr(checks, "_MOST_UNREAD", 3)
    x, weight = rand(5, 256), rand(7, 256)
    with audit(arch="H100", lines=2, every_output=every_output, seed=0) as found:
        functional.linear(x, weight)
        card.append(lambda d: d.view(torch.int16)[4, 6].bitwise_xor_(1))
        for _ in range(60):
            functional.linear(x.neg_(), weight)
    assert (found.checked.total(), found.outputs) == (61 * (35 if every_output else 4), 61 * 35)
    assert found.wrong.total() == 60 if every_output else 0 < found.wrong.total() < 15


def audited(monkeypatch, call, fault, runs):
    """An H100's model stands in for the GPU, with `fault` done to each result. A sample is 4,096 multiply-adds."""
    with emulate("H100"):
        result = call()
    fault(result)
    run, watch = auditor.Auditor.run, auditor.Auditor.watch
    monkeypatch.setattr(budget, "_SAMPLE", 1 << 12)
    monkeypatch.setattr(
        auditor.Auditor, "run", lambda self, name, compute, real: run(self, name, compute, result.clone)
    )
    monkeypatch.setattr(auditor.Auditor, "watch", lambda *given: watch(*given[:4], result.clone, given[5]))
    monkeypatch.setattr(auditor.Auditor, "kernel_for", lambda *_: None)
    with audit(arch="H100", lines=3, seed=0) as found:
        for _ in range(runs):
            call()
    monkeypatch.undo()
    return found


def fp8(*shape):
    return rand(*shape).to(torch.float8_e4m3fn)


AUDITED = {
    "addmm": lambda: torch.addmm(rand(9), rand(7, 40), rand(40, 9), alpha=0.3),
    "baddbmm": lambda: torch.baddbmm(rand(1, 7, 1), rand(3, 7, 40), rand(3, 40, 9)),
    "mv": lambda: torch.mv(rand(7, 40), rand(40)),
    "scaled": lambda: torch._scaled_mm(
        fp8(16, 32), fp8(16, 32).T, rand(16, 1).float(), rand(1, 16).float(), rand(16), out_dtype=torch.bfloat16
    ),
    "scaled whole": lambda: torch._scaled_mm(
        fp8(16, 32), fp8(16, 32).T, torch.tensor(0.7), torch.tensor(1.3), out_dtype=torch.float32
    ),
    "strided": lambda: torch.bmm(rand(3, 40, 14).mT[:, ::2], rand(1, 40, 9).expand(3, -1, -1)),
    "convolution": lambda: functional.conv2d(rand(2, 8, 11, 9), rand(6, 8, 3, 2), rand(6), (2, 1), (3, 1), (2, 1)),
    "causal": lambda: functional.scaled_dot_product_attention(
        rand(2, 4, 140, 8), rand(2, 2, 140, 8), rand(2, 2, 140, 8) + 1, is_causal=True, enable_gqa=True
    ),
    "masked": lambda: functional.scaled_dot_product_attention(
        rand(2, 2, 130, 8), rand(2, 2, 9, 8), rand(2, 2, 9, 8) + 1, rand(2, 1, 130, 9)
    ),
    "transposed": lambda: functional.conv_transpose1d(rand(2, 8, 5), rand(8, 6, 3), rand(6), 2),
}


@pytest.mark.parametrize("name", AUDITED)
def test_samples_pass_a_sound_operator_and_find_one_bad_output(monkeypatch, name):
    sound = audited(monkeypatch, AUDITED[name], lambda d: d, 8)
    assert sound
    assert sound.checked.total() < sound.outputs or name == "transposed"
    faulty = audited(monkeypatch, AUDITED[name], lambda d: d.view(torch.int16)[(-1,) * d.dim()].bitwise_xor_(1), 120)
    assert faulty.unexplained


def test_a_repeated_call_is_sampled_from_its_own_arguments(card, monkeypatch):
    """The first call cannot show which argument is which, and queues are closed at every new shape."""
    monkeypatch.setattr(checks, "_MOST_BYTES", 0)
    x, y = rand(256, 256), rand(257, 256)[1:]
    with audit(arch="H100", lines=4) as found:
        for a, b in [(x, x), (x, y), (y, x), (x[:9], y), (y, y), (x, y), (x[:9], x)]:
            a @ b
    assert found
    assert found.checked.total() == 7 * 16


def test_one_queue_serves_every_mode_of_autograd(card):
    x, weight = rand(8, 256), rand(12, 256).requires_grad_()
    with audit(arch="H100") as found:
        for mode in [torch.inference_mode, torch.no_grad, torch.enable_grad] * 2:
            with mode():
                functional.linear(x, weight)
        torch.vmap(functional.linear, (0, None))(x, weight)
    assert found
    assert found.checked.total() == found.outputs == 7 * 96


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("block", [emulate, audit])
def test_forward_mode_through_a_dot_product(block, device):
    x, y = torch.arange(4.0, device=device), torch.ones(4, device=device)
    with block(arch="H100"):
        value, tangent = torch.func.jvp(y.dot, (x,), (2 * x,))
    assert (value, tangent) == (6, 12)


def test_a_repeated_call_follows_its_scalars_and_the_switches(monkeypatch):
    monkeypatch.setattr(auditor.Auditor, "kernel_for", lambda *_: None)
    a, b, c = rand(8, 16, dtype=torch.float32), rand(16, 9, dtype=torch.float32), torch.zeros(9)

    def addmm(c, a, b, beta=1, alpha=1):
        type = "tf32" if allows_tf32 else "f32"
        schedule = Schedule.named("cublas_tf32" if type == "tf32" else "cublas")
        return gemm(a, b, c, arch="H100", type=type, schedule=schedule, alpha=alpha, beta=beta, out_type="f32")

    with kernel_replaced("addmm", "cpu", addmm), audit(arch="H100") as found:
        for allows_tf32, alpha in product([True, False], [0.0, -0.0, 2.0, 2.0]):
            monkeypatch.setattr(Engine, "allows_tf32", lambda self, answer=allows_tf32: answer)
            torch.addmm(c, a, b, alpha=alpha, beta=-1)
    assert found
    assert found.checked.total() == 8 * 8 * 9


@pytest.mark.parametrize("seed", range(6))
def test_samples_hold_the_lines_of_every_operand(device, seed):
    """Each element is its own place, so a sample shows where it came from."""
    rng = np.random.default_rng(seed)
    batch, m, n, k = (int(rng.choice(each)) for each in ([1, 3], [1, 5, 40], [1, 7, 300], [1, 9, 2100]))
    rows, columns = torch.arange(m, device=device)[:, None], torch.arange(n, device=device)
    entries, ks = torch.arange(batch, device=device)[:, None, None], torch.arange(k, device=device)
    operands = {
        "a": ((entries * m + rows) * k + ks).int().mT.contiguous().mT,
        "b": columns * k + ks[:, None],
        "bias": columns.short(),
        "scale_a": rows[::4].to(torch.uint8) // 4,
    }
    result = (entries * m + rows) * n + columns
    sampler = sampling.Sampler(Product(operands, result.dtype, {}), result, 4, 5, rng)
    for _ in range(2):
        assert [sampler.take([*operands.values(), result]) for _ in range(5)] == [False] * 4 + [True]
        samples, places = sampler.waiting()
        lines, columns = places[:, :, :1] // n, places[:, :1] % n
        assert places.shape == (5, min(m, 4), min(n, 4))
        assert torch.equal(places, lines * n + columns)
        expected = {"a": lines * k + ks, "b": columns * k + ks[:, None], "bias": columns, "scale_a": lines % m // 4}
        assert all((samples.operands[role] == x).all() for role, x in expected.items())


def test_a_budget_keeps_to_its_share_of_long_work():
    allowed, rng, size = budget.Budget(), np.random.default_rng(0), 1 << 38
    shares = [allowed.share("attention", size, True, rng) for _ in range(80_000)]
    assert all(shares[:40])
    assert np.mean(shares[40_000:]) == pytest.approx(1 / 16384, rel=0.1)
    assert allowed.share("another", size, True, rng)


def test_plain_multiply_adds_are_captured_from_a_result_alone(tmp_path):
    ones, path = torch.ones(2, 3, 3), tmp_path / "card.yaml"
    with capture(path, arch="H100") as checked:
        torch.addbmm(ones[0], ones, ones)
    with emulate(profile=path) as report:
        torch.addbmm(ones[0], ones, ones)
    assert checked
    assert [origin for *_, origin in report.kernels] == ["captured"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_audit_reaches_each_sort_of_operator(monkeypatch, mode):
    monkeypatch.setattr(auditor.Auditor, "kernel_for", lambda *_: None)
    x, weight = rand(1, 2, 9, 16), rand(4, 2, 3, 3)

    def model():
        return functional.scaled_dot_product_attention(x, x, x), functional.conv2d(x, weight), x @ x.mT

    with mode(), audit(arch="H100") as found:
        results = model()
    assert all(map(torch.equal, results, model()))
    assert found.outputs == found.checked.total() + 9 * 9 == sum(result.numel() for result in results)
    assert not found.emulation.gaps()


def test_an_audit_follows_gradients_and_other_threads(card):
    x, weight = rand(8, 256).requires_grad_(), rand(12, 256)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with audit(arch="H100") as found:
            pool.submit(functional.linear, x, weight).result().sum().backward()
    assert found
    assert found.outputs == 8 * 12 + x.grad.numel()


def test_an_audit_sees_what_an_outer_block_computes_and_leaves_an_inner_one_alone():
    x = rand(8, 256)
    with emulate("MI300X"), audit(arch="MI300X") as outer, audit(arch="MI300X") as inner:
        expected = x @ x.T
    with audit(arch="H100") as beside, emulate("MI300X"):
        assert torch.equal(x @ x.T, expected)
    assert (inner.outputs, outer.outputs, beside.outputs) == (64, 0, 0)


def test_a_gap_that_pytorch_cannot_count_is_still_reported(monkeypatch):
    def refusing(*args, **kwargs):
        raise AssertionError("batch/heads/dimension mismatch among tensors")

    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    monkeypatch.setitem(flop_registry, backward, refusing)
    x = rand(1, 2, 9, 16).requires_grad_()
    with audit(arch="H100") as found:
        functional.scaled_dot_product_attention(x, x, x).sum().backward()
    assert x.grad is not None
    assert [name for name, _ in found.emulation.not_covered] == [backward.__name__]
    assert found.emulation.uncounted_calls == 1


def test_an_audit_of_nothing_is_no_pass():
    with audit(arch="H100") as found:
        rand(3) + 1
    assert not found


@on_gpu
@pytest.mark.parametrize("on_own_stream", [False, True])
def test_audit_on_a_real_gpu(on_own_stream):
    def mm(a, b):
        return torch.mm(a, b, out=a.new_empty(8, 12)).view(torch.int16).bitwise_xor_(flips).view(a.dtype)

    with torch.cuda.stream(torch.cuda.Stream() if on_own_stream else None):
        x, weight = rand(8, 4096).cuda(), rand(12, 4096).cuda()
        flips = torch.zeros(8, 12, dtype=torch.int16, device="cuda")
        with kernel_replaced("mm", "cuda", mm), audit() as found:
            for _ in range(300):
                functional.linear(x.neg_(), weight)
            assert found
            flips[3, 5] = 1
            functional.linear(x, weight)
    assert (found.checked.total(), list(found.wrong.values())) == (301 * 96, [1])


@on_gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_call_that_is_only_captured_in_a_graph_is_no_pass():
    x = rand(8, 64).cuda()
    with torch.cuda.stream(stream := torch.cuda.Stream()), audit():
        for _ in range(3):
            x @ x.T
        with pytest.raises(MMAEngineError, match="CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
            x @ x.T


PROFILE = """version: 1
arch: sm90
device: NVIDIA H100 80GB HBM3
libraries: torch 2.11.0
kernels:
  mm bf16*bf16+f32 a=8x256 b=256x40t d=bf16: {atom: SM80_16x8x8_F32BF16BF16F32, split_every: 128}
unknown: []
count: 1
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PROFILE.replace("version: 1", "version: 2"), "Upgrade"),
        (PROFILE[: PROFILE.index("  mm")], "lacks the key"),
        (PROFILE.replace("count: 1", "count: 2"), "damaged"),
        (PROFILE.replace("split_every", "split_evry"), r":6: .*split_every"),
        (PROFILE.replace("SM80_16x8x8", "SM80_16x8x9"), ":6: Unknown atom"),
        (PROFILE.replace("sm90", "sm91"), ":2: Unknown architecture"),
        ("", "empty"),
        ("- 1", "must be a mapping"),
    ],
)
def test_a_damaged_profile_is_refused_and_never_overwritten(text, message, tmp_path):
    (path := tmp_path / "card.yaml").write_text(text)
    with pytest.raises(MMAEngineError, match=message), emulate(profile=path):
        pass
    if text:
        with pytest.raises(MMAEngineError), capture(path, arch="H100"):
            pass
        assert path.read_text() == text


def test_a_profile_as_an_editor_saves_it(tmp_path):
    (path := tmp_path / "card.yaml").write_text(PROFILE, encoding="utf-8-sig", newline="\r\n")
    with emulate("H100", profile=path) as report:
        functional.linear(rand(8, 256), rand(40, 256))
    assert [origin for _, _, origin in report.kernels] == ["captured"]
    with pytest.raises(MMAEngineError, match="is of sm90"), emulate("A100", profile=path):
        pass
    with pytest.raises(MMAEngineError, match="Name another file"), capture(path, arch="H100"):
        pass


def test_emulate_takes_a_schedule():
    a, b = rand(4, 100, dtype=torch.float32), rand(100, 5, dtype=torch.float32)
    for options in ({"type": "f32"}, {"type": "f32", "split_k": 3}, {"pieces": "bf16x3"}):
        with emulate("H100", **{name: x for name, x in options.items() if name != "type"}):
            d = a @ b
        assert torch.equal(d, gemm(a, b, arch="H100", **options))


@pytest.mark.skipif(not hasattr(torch, "_grouped_mm"), reason="needs a newer torch")
def test_grouped_products():
    a, b, ends = rand(16, 32), rand(2, 32, 16), torch.tensor([8, 16], dtype=torch.int32)
    with emulate("H100", strict=True):
        assert torch.equal(torch._grouped_mm(a, b, ends), torch.cat([a[:8] @ b[0], a[8:] @ b[1]]))
        assert torch.equal(torch._grouped_mm(b.mT, a.T, ends), torch.cat([b[0].T @ a[:8].T, b[1].T @ a[8:].T], 1))
        assert torch.equal(torch._grouped_mm(a.T, a, ends), torch.stack([a[:8].T @ a[:8], a[8:].T @ a[8:]]))


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="needs a newer torch")
@pytest.mark.parametrize(
    ("scheme", "arch"), [("fp8_tile", "H100"), ("mxfp8", "B200"), ("nvfp4", "B200"), ("mxfp8", "MI355X")]
)
def test_block_scales_as_pytorch_lays_them_out(scheme, arch):
    x, weight = (quantize(rand(lines, 256, dtype=torch.float32), scheme) for lines in (130, 256))

    def laid_out(scales):
        if arch != "B200":
            return scales
        tiles = functional.pad(scales.view(torch.uint8), (0, 0, 0, -len(scales) % 128)).unflatten(0, (-1, 4, 32))
        return tiles.unflatten(-1, (-1, 4)).permute(0, 3, 2, 1, 4).flatten().view(scales.dtype)

    def packed(values):
        if scheme != "nvfp4":
            return values
        codes = torch.bucketize(values.abs(), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4])) + 8 * values.signbit()
        return (codes[:, ::2] + 16 * codes[:, 1::2]).to(torch.uint8).view(torch.float4_e2m1fn_x2)

    scales = laid_out(x.scales), weight.scales.T if scheme == "fp8_tile" else laid_out(weight.scales)
    with emulate(arch, strict=True):
        d = torch._scaled_mm(packed(x.elements), packed(weight.elements).T, *scales, out_dtype=torch.float32)
    assert torch.equal(d, gemm(x, weight.T, arch=arch))


def test_compare_names_the_first_module_and_leads_to_explain():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(1, 64), torch.nn.Dropout(), torch.nn.Linear(64, 256), torch.nn.Linear(256, 10)]
    model, x = torch.nn.Sequential(*layers).half(), rand(50, 1).half()
    model[2].weight.data *= 2.0**-12  # subnormal, which an MI250 takes as zero
    model[2].bias.data *= 0
    found = compare(model, x, between=("H100", "MI250"))
    assert found.first == "2"
    assert [layer.own > 0.5 for layer in found.layers] == [False, True, False]
    assert found.explain().causes[0].name == "flushed subnormal"
    assert "more than another order" in " ".join(str(found).split())
    assert model.training
    assert found.outcome.max_difference < found.tolerance
    assert found.outcome.rows == 50
    assert "agree in every bit" in str(compare(model, (x,), between=("A100", "RTX 3090")))
    pytest.importorskip("matplotlib").use("agg")
    assert len(found.plot().axes[0].lines) == 3


RECORDED = sorted((RECORDINGS / "h100-models").glob("*-small.json"))


@pytest.mark.parametrize(
    "path", RECORDED if os.environ.get("CI") == "true" else RECORDED[2:3], ids=lambda path: path.stem
)
def test_models_give_the_logits_that_an_h100_gave(path):
    pytest.importorskip("transformers")
    from models import digest, logits_of, seeded_model

    name, dtype, _ = path.stem.split("-")
    model = seeded_model(name, dtype, False)
    with emulate(profile=path.with_suffix(".yaml"), strict=True) as report:
        steps = logits_of(name, model, False)
    assert list(map(digest, steps)) == json.loads(path.read_text())
    assert not report.not_in_profile


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="takes a while")
def test_a_stack_of_common_kernels_needs_no_profile():
    pytest.importorskip("transformers")
    from models import digest, logits_of, seeded_model

    model = seeded_model("llama", "bfloat16", True)
    with emulate("H100", strict=True):
        steps = logits_of("llama", model, True)
    assert list(map(digest, steps)) == json.loads((RECORDINGS / "h100-models/llama-bfloat16-full.json").read_text())


@pytest.mark.skipif(os.environ.get("CI") != "true", reason="downloads a model")
def test_the_readmes_model_has_the_h100s_digest():
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, root / "examples/h100_logits.py"], text=True)
    assert printed.partition("\n")[2] in (root / "README.md").read_text(encoding="utf-8")
