"""Run by test_emulate.py, with TRITON_INTERPRET=1."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from stand_ins.cases import some
from triton.runtime import interpreter
from triton_cases import K, M, N, bits, cases, digest, normal, run_matmul, run_scaled

from mmaengine import gemm
from mmaengine.errors import UnsupportedError
from mmaengine.triton import emulate

# What `python tests/helpers/triton_cases.py` printed on an H100, with Triton 3.6.
H100 = json.loads(Path(__file__).with_name("h100.json").read_text())


@pytest.mark.parametrize("name", dict.fromkeys([*list(H100)[:4], *some(list(H100), 15)]))
def test_the_h100s_own_bits(name):
    with emulate("H100"):
        assert digest(bits(cases()[name]("cpu"))) == H100[name]


@pytest.mark.parametrize(
    ("arch", "name", "atom", "options"),
    [
        ("MI300X", "bf16", "CDNA3_16x16x16_F32BF16BF16F32", {}),
        ("MI300X", "e4m3", "CDNA3_16x16x16_F32F16F16F32", {}),
        ("MI250", "f32", "CDNA2_16x16x4_F32F32F32F32", {}),
        ("RDNA4", "f16", "RDNA4_16x16x16_F32F16F16F32", {"k_order": "0/1/2/3/8/9/10/11/4/5/6/7/12/13/14/15"}),
        ("L4", "e5m2", "SM89_16x8x32_F32E5M2E5M2F32", {}),
        ("B580", "f16", "XE_8x16x16_F32F16F16F32", {}),
    ],
)
def test_other_architectures_use_the_instruction_that_triton_compiles_to(arch, name, atom, options):
    with emulate(arch) as counts:
        d = run_matmul(name, "f32", 64, "added", None, 4, "cpu")
    a, b = (np.pad(normal(seed, name, rows, K).float(), [(0, 0), (0, -K % 64)]) for seed, rows in enumerate((M, N)))
    assert set(counts) == {atom}
    assert d.numpy().tobytes() == gemm(a, b.T, atom=atom, arch=arch, **options).tobytes()


@pytest.mark.parametrize(("arch", "part"), [("RTX5090", "_MX"), ("B200", "_MX"), ("MI300X", "BF16")])
def test_block_scales_reach_the_instruction_where_there_is_one(arch, part):
    with emulate(arch) as counts:
        d = run_scaled("e2m1", "e5m2", 128, "cpu")
    with emulate("H100"):
        torch.testing.assert_close(d, run_scaled("e2m1", "e5m2", 128, "cpu"), rtol=0, atol=1e-5 * float(d.abs().max()))
    assert all(part in name for name in counts)


@triton.jit
def sums(x, out):
    values = tl.load(x + tl.arange(0, 4))
    tl.store(out, tl.sum(values))
    tl.store(out + 1, tl.min(values))
    tl.store(out + 2 + tl.arange(0, 4), tl.clamp(tl.cumsum(values), -1.0, 1.25))
    tl.store(out + 6, tl.sum((values < 0).to(tl.bfloat16)))


def test_reductions_of_bf16_and_leaving_the_block():
    x, out = torch.tensor([1, -3, 0.5, 4], dtype=torch.bfloat16), torch.zeros(7, dtype=torch.bfloat16)
    with emulate("A100"), emulate("MI300X"):
        sums[(1,)](x, out)
    assert out.tolist() == [2.5, -3, 1, -1, -1, 1.25, 1]
    assert type(interpreter.interpreter_builder) is interpreter.InterpreterBuilder


@triton.jit
def plus(x, y):
    return x + y


@triton.jit
def sums_both_ways(x, out, AXIS: tl.constexpr, KEEP: tl.constexpr):
    places = tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]
    values = tl.load(x + places)
    sums, stepwise = tl.sum(values, AXIS, KEEP), tl.reduce(values, AXIS, plus, KEEP)
    tl.store(out + places, tl.where(places >= 0, sums, values))
    tl.store(out + 128 + places, tl.where(places >= 0, stepwise, values))
    tl.store(out + 256 + places, tl.associative_scan(values, 1, plus, reverse=True))


@pytest.mark.parametrize(("axis", "keep"), [(0, False), (1, True), (None, False), (None, True)])
def test_a_sum_of_bf16_has_the_bits_of_adding_one_by_one(axis, keep):
    x, out = normal(0, "bf16", 8, 16), torch.zeros(3, 8, 16, dtype=torch.bfloat16)
    if axis is not None:
        x[0], x[1], x[2, :2], x[3, 3], x[4, 5] = -0.0, x[1] * 2.0**-130, torch.inf, torch.nan, -torch.inf
    with emulate("H100"):
        sums_both_ways[(1,)](x, out, axis, keep)
    assert torch.equal(out[0].view(torch.int16), out[1].view(torch.int16))
    assert torch.equal(out[2, 5:, -2], x[5:, -1] + x[5:, -2])


def test_the_example_with_its_autotuner(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "triton_matmul.py"), run_name="__main__")
    assert capsys.readouterr().out.count("equals gemm: True") == 3


def test_it_refuses_to_emulate_nothing(monkeypatch):
    monkeypatch.setattr(tl, "zeros", len)
    with pytest.raises(UnsupportedError, match="TRITON_INTERPRET=1"), emulate("H100"):
        pass
