import os
import tracemalloc

import numpy as np
import pytest
from attention_kernels import exact, inputs

from mmaengine import MMAEngineError, Schedule, attention, convert, load_specs
from mmaengine.api import attention_call
from mmaengine.runtime.attention import blocks
from mmaengine.spec import catalog

KERNELS = ["cudnn", "flash", "efficient"]


def same(x, y):
    return x.dtype == y.dtype and x.shape == y.shape and x.tobytes() == y.tobytes()


def random_problem(seed):
    rng = np.random.default_rng(seed)
    queries, keys, width, value_width = (int(rng.integers(1, most)) for most in (150, 600, 40, 200))
    queries = 1 if seed % 5 == 4 else queries
    masks = [None, rng.random((2, 1, queries, keys)) < 0.6, rng.standard_normal((4, 1, keys)).astype(np.float32)]
    options = {"causal": [False, True, "bottom_right"][rng.integers(3)], "mask": masks[rng.integers(3)]}
    return inputs("f16", 4, 2, queries, keys, width, value_width, (2,), seed), options | {"scale": 0.2}


@pytest.mark.parametrize("seed", range(15 if os.environ.get("CI") == "true" else 5))
def test_any_shape_is_near_the_exact_result_however_the_work_is_cut(seed, monkeypatch):
    (q, k, v), options = random_problem(seed)
    how = {"arch": "H100", "kernel": KERNELS[seed % 3], "splits": [None, 3][seed % 2], **options}
    output = attention(q, k, v, **how)
    np.testing.assert_allclose(output, exact(q, k, v, **options), atol=2e-3, rtol=1e-3)
    monkeypatch.setitem(blocks._SCORES_AT_ONCE, "host", 1)
    monkeypatch.setattr(attention_call, "attend_fused", lambda *arguments: False)
    assert same(attention(q, k, v, **how), output)


@pytest.mark.parametrize("arch", ["V100", "A100", "MI250", "RDNA4", "pvc"])
def test_other_chips_run_the_kernel_on_their_own_atoms(arch):
    q, k, v = inputs(queries=9, keys=140)
    output = attention(q, k, v, arch=arch, backend="reference")
    np.testing.assert_allclose(output, exact(q, k, v), atol=1e-3)


@pytest.mark.parametrize("arch", ["V100", "H100", "MI300X", "RDNA3", "pvc"])
def test_float32_keeps_its_precision_on_every_chip(arch):
    q, k, v = inputs("f32", queries=3, keys=20)
    np.testing.assert_allclose(attention(q, k, v, arch=arch, backend="reference"), exact(q, k, v), atol=1e-6)


def test_only_the_mi250_flushes_subnormal_values():
    q, v = np.ones((4, 16), np.float16), np.full((4, 16), 2.0**-15, np.float16)
    assert not attention(q, q, v, arch="MI250").any()
    assert same(attention(q, q, v, arch="H100"), v)


@pytest.mark.parametrize("type", ["f16", "f32"])
def test_the_reference_backend_agrees(type):
    q, k, v = inputs(type, queries=9, keys=140)
    assert same(*(attention(q, k, v, arch="H100", kernel="efficient", backend=name) for name in ("cpu", "reference")))


def test_grouped_heads_and_broadcast_batches_equal_their_copies():
    q, k, v = inputs(heads=4, key_heads=2, batch=(3,))
    copies = (np.broadcast_to(x[0], x.shape).repeat(2, 1) for x in (k, v))
    assert same(attention(q, k[0], v[:1], arch="H100"), attention(q, *copies, arch="H100"))


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_the_result_is_of_the_callers_library(library):
    xp = pytest.importorskip(library)
    arrays, mask = inputs(), np.arange(70) % 3 > 0
    output = attention(*map(xp.asarray, arrays), mask=xp.asarray(mask), arch="H100")
    assert type(output) is type(xp.asarray(mask))
    assert same(np.asarray(output), attention(*arrays, mask=mask, arch="H100"))


@pytest.mark.parametrize("empty", ["heads", "queries", "keys"])
def test_empty_arrays_give_an_empty_result_or_zeros(empty):
    q, k, v = inputs(**{empty: 0})
    assert same(attention(q, k, v, arch="H100"), np.zeros_like(q))


def test_memory_is_linear_in_the_length():
    def peak(length):
        q, k, v = inputs(heads=1, queries=length, keys=length, width=8)
        tracemalloc.start()
        attention(q, k, v, arch="H100", causal=True, mask=np.broadcast_to(True, (length, length)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    attention(*inputs(heads=1, queries=2048, keys=2048, width=8), arch="H100", causal=True, mask=np.array(True))
    assert peak(2048) < 2.2 * peak(1024)


def test_fp8_decays_at_long_context_until_it_is_promoted():
    """As in Dao-AILab/flash-attention, pull request 2250."""
    q, k, v = (convert(np.full((length, 32), value), "e4m3") for length, value in ((2, 0), (32768, 0), (32768, 1)))
    assert (attention(q, k, v, arch="H100") == 0.5).all()
    assert (attention(q, k, v, arch="H100", schedule=Schedule(promote_every=128)) == 1).all()


@pytest.mark.parametrize(
    "options",
    [{"type": "bf16x9"}, {"type": "f32"}, {"type": "f16", "accumulator": "f16"}, {"type": "bf16", "rounding": "up"}],
)
def test_types_and_schedules_reach_the_products(options):
    q, k, v = inputs("f32", queries=5, keys=140)
    output = attention(q, k, v, arch="H100", out_type="f32", backend="reference", **options)
    error = abs(output - exact(q, k, v)).max()
    assert 1e-4 < error < 0.03 if options["type"].endswith("f16") else error < 1e-6


def test_users_add_kernels(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "version: 1\nattention:\n- {name: mine, tiles: [{width: 64, queries: 32, keys: 32}]}"
    )
    q, k, v = inputs()
    with catalog.isolated():
        load_specs(path)
        output = attention(q, k, v, arch="H100", kernel="mine")
    np.testing.assert_allclose(output, exact(q, k, v), atol=1e-3)
    assert not same(output, attention(q, k, v, arch="H100"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": "flsh"}, "Did you mean flash"),
        ({"arch": None}, "pass arch="),
        ({"q": np.zeros(16, np.float16)}, r"q has shape \(16,\)"),
        ({"q": np.zeros((2, 40, 8), np.float16)}, "one width"),
        ({"v": np.zeros((2, 69, 16), np.float16)}, "one length"),
        ({"q": np.zeros((3, 40, 16), np.float16)}, "divides q's"),
        ({"v": np.zeros((2, 70, 16), np.float32)}, "types differ"),
        (dict.fromkeys("qkv", np.zeros((4, 4))), "No fused kernel takes f64"),
        (dict.fromkeys("qkv", np.zeros((4, 4), np.int8)), "No fused kernel takes s8"),
        ({"mask": np.ones((70, 40), bool)}, "does not broadcast"),
        ({"mask": np.ones((40, 70), int)}, "either kind"),
        ({"causal": np.ones((40, 70), bool)}, "goes in mask="),
        ({"scale": np.nan}, "finite"),
        ({"splits": 0}, "splits is 0"),
        ({"alpha": 2}, "scale="),
        ({"is_causal": True}, "no option is_causal"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(MMAEngineError, match=message):
        attention(**dict(zip("qkv", inputs(), strict=True)) | {"arch": "H100"} | change)
