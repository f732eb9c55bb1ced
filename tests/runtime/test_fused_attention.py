"""Attention in one kernel against the same attention in steps on arrays."""

import os

import numpy as np
import pytest
from attention_kernels import inputs
from random_models import random_atom

from mmaengine import attention, convert, get_backend
from mmaengine.api import attention_call
from mmaengine.discovery.cases import draw
from mmaengine.errors import BackendError
from mmaengine.numerics import decode
from mmaengine.runtime.attention import call, fused, on_gpu
from mmaengine.runtime.evaluation import evaluate
from mmaengine.runtime.models import gpu

IN_CI = os.environ.get("CI") == "true"
# Kernel, chip, type, queries, value width, mask and any promote_every. Each is compiled once, and run on many problems.
FORMS = [
    ("cudnn", "H100", "bf16", 200, 40, None),
    ("cudnn", "H100", "f16", 1, 64, "boolean"),
    ("flash", "MI250", "f16", 150, 24, None),
    ("efficient", "A100", "bf16", 70, 150, "added"),
    ("flash", "MI300X", "bf16", 1, 100, None),
    ("efficient", "RDNA3", "f16", 90, 64, "boolean"),
    ("cudnn", "H100", "e4m3", 40, 32, None),
    ("flash", "pvc", "f32", 20, 20, "added"),
    ("efficient", "H100", "f32", 40, 50, None),
    ("efficient", "A100", "f32", 10, 140, "boolean"),
    ("flash", "H100", "e4m3", 30, 32, None, 32),
    ("cudnn", "RDNA4", "f16", 1, 32, None, 16),
]


def hard_problem(form, seed):
    kernel, arch, type, queries, value_width, mask, *promotion = form
    rng = np.random.default_rng(seed)
    queries, keys, width = int(rng.integers(queries // 2, queries)) + 1, int(rng.integers(1, 700)), rng.integers(1, 50)
    arrays = inputs("f32", 2 * int(rng.integers(1, 4)), 2, queries, keys, width, value_width, (1 + seed % 2,), seed)
    q, k, v = (x.astype(np.float64) for x in arrays)
    if seed % 4 == 1:  # weights and values that leave the narrow lanes
        q, v = q * 2.0 ** rng.integers(0, 7, (queries, 1)), v * 2.0 ** rng.integers(-130, 4, (keys, 1))
    if seed % 4 == 2:  # in the first entry only, and often where a mask hides them
        for x in (q, k, v):
            x[0, 0, rng.integers(x.shape[2]), rng.integers(x.shape[3])] = rng.choice([np.nan, np.inf, -np.inf, 1e38])
    q, k, v = (convert(x, type) for x in (q, k, v))
    if seed % 3 == 1:
        q, k, v = np.asfortranarray(q), k[:1, :, ::-1], v.repeat(2, -1)[..., ::2]
    shape = [(queries, keys), (q.shape[1], 1, keys), (queries, 1)][seed % 3]
    masks = {"boolean": rng.random(shape) < 0.7, "added": rng.choice(np.float32([0, 1, -3, -np.inf]), shape)}
    return (q, k, v), {
        "kernel": kernel,
        "arch": arch,
        "mask": masks.get(mask),
        "promote_every": promotion[0] if promotion else None,
        "causal": [False, True, "bottom_right"][rng.integers(3)],
        "splits": [None, 1, 3][rng.integers(3)],
        "scale": [0.2, 0.2, 0.2, 0.2, 0.0, -0.2][rng.integers(6)],
    }


def differing_bytes(form, seed, monkeypatch, attend=fused.attend_fused, backend="cpu"):
    arrays, options = hard_problem(form, seed)
    with monkeypatch.context() as patch:
        patch.setattr(attention_call, "attend_fused", lambda *arguments: False)
        expected = attention(*arrays, **options)
    with monkeypatch.context() as patch:
        patch.setattr(attention_call, "attend_fused", attend)
        patch.delattr(attention_call, "attend_by_steps")
        patch.setattr(call, "_BYTES_AT_ONCE", [1, 1 << 26][seed % 2])
        return np.count_nonzero(
            attention(*arrays, **options, backend=backend).view(np.uint8) != expected.view(np.uint8)
        )


@pytest.mark.parametrize("form", FORMS if IN_CI else FORMS[:1], ids=str)
def test_the_cpus_kernel_gives_the_bits_of_the_steps(form, monkeypatch):
    assert [differing_bytes(form, seed, monkeypatch) for seed in range(12)] == [0] * 12


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_gpus_kernel_gives_them(form, monkeypatch):
    try:
        get_backend("gpu").device()
    except BackendError:
        pytest.skip("needs a GPU")
    assert [differing_bytes(form, seed, monkeypatch, backend="gpu") for seed in range(8)] == [0] * 8


@pytest.mark.parametrize("form", [FORMS[1], ("efficient", "MI250", "bf16", 20, 70, None), FORMS[8]], ids=str)
def test_the_gpus_kernel_text_gives_them_on_the_cpu(form, monkeypatch, host_as_gpu):
    def attend(job, launch, products):
        return fused.attend_fused(job, launch, products._replace(backend=gpu.GpuBackend()))

    host_as_gpu.gpu = host_as_gpu.gpu._replace(processors=1000)  # so that one launch does all
    monkeypatch.setattr(gpu, "current_memory", lambda: host_as_gpu)
    monkeypatch.setattr(on_gpu, "Kernel", gpu.Kernel)
    assert [differing_bytes(form, seed, monkeypatch, attend) for seed in range(4)] == [0] * 4


@pytest.mark.parametrize("kind", ["Fused", "Staged"])
def test_models_that_claim_to_ignore_zeros_do(kind):
    atoms = [random_atom(kind, seed) for seed in range(200 if IN_CI else 30)]
    claiming = [x for x in atoms if x.arithmetic.model.ignores_zeros(x.arithmetic) and not x.scale_block]
    assert claiming
    for atom in claiming:
        job, unit = draw(atom, 300, np.random.default_rng(0)), atom.arithmetic
        result, finite = evaluate(job), np.where(np.isfinite(decode(unit.b, job.b)), job.b, 0)
        expected = np.where(decode(unit.d, result) == 0, 0, result)
        np.testing.assert_array_equal(evaluate(job.replace(a=0 * job.a, b=finite, c=result)), expected)


@pytest.mark.parametrize("arch", ["H100", "MI300X"] if IN_CI else ["H100"])
def test_a_hidden_nan_spoils_only_the_queries_that_take_its_block(arch):
    q, k, v = inputs("bf16", 8, 1, 256, 256, 16, 16)
    v[0, 255, 3] = np.nan
    spoiled = np.isnan(attention(q, k, v, arch=arch, causal=True).astype(np.float32))
    assert spoiled[:, 128:, 3].all()
    assert spoiled.sum() == 8 * 128
