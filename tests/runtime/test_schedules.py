"""Each option of a schedule against the same steps written out by hand, and against an H100's libraries."""

import json
from functools import partial, reduce
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from schedules import BF16, cancelling, normal, random_call, same_bits

from mmaengine import MMAEngineError, Schedule, gemm, get_backend, load_specs
from mmaengine.spec import catalog

RECORDINGS = Path(__file__).parents[1] / "recordings"
E4M3 = ml_dtypes.float8_e4m3fn
h100 = partial(gemm, arch="H100")
A, B, C = normal(0, (5, 200), (200, 6), (5, 6))


def has_gpu():
    try:
        return bool(get_backend("gpu").device())
    except MMAEngineError:
        return False


MODELS = ["cpu", pytest.param("gpu", marks=pytest.mark.skipif(not has_gpu(), reason="needs a GPU"))]


def chain(ks):
    """One accumulator over these k; None is a zero."""
    taken = [200 if k is None else k for k in ks]
    return h100(np.pad(A, [(0, 0), (0, 1)])[:, taken], np.pad(B, [(0, 1), (0, 0)])[taken])


def narrow(x):
    return x.astype(BF16).astype(np.float32)


def fma(x, y, z):
    return (x.astype(np.float64) * np.float32(y) + z).astype(np.float32)


def by_hand():
    p, whole, c = (
        [chain(range(at, min(at + 56, 200))) for at in range(0, 200, 56)],
        chain(range(200)),
        C.astype(np.float32),
    )
    alpha, beta, parts = np.float32(0.3), np.float32(0.7), {"split_every": 56}
    stripes = [[k for k in range(200) if k // 32 % 2 == turn] for turn in (0, 1)]
    return [
        (parts, p[0] + p[1] + p[2] + p[3]),
        (parts | {"c": c}, c + p[0] + p[1] + p[2] + p[3]),
        (parts | {"join": "pairs"}, (p[0] + p[1]) + (p[2] + p[3])),
        (parts | {"join": "halves"}, (p[0] + p[2]) + (p[1] + p[3])),
        (parts | {"part_type": "bf16"}, sum(map(narrow, p))),
        (parts | {"total_type": "bf16"}, reduce(lambda total, part: narrow(total + part), p, 0)),
        ({"leftover_first": 64}, chain([*range(8), *[None] * 56, *range(8, 200)])),
        ({"stripes": 2, "stripe_length": 32}, chain(stripes[0]) + chain(stripes[1])),
        ({"split_every": 112, "each": parts}, (p[0] + p[1]) + (p[2] + p[3])),
        (
            {"k_order": [*range(8, 20), *range(8)]},
            chain([at + (k + 8) % 20 for at in range(0, 200, 20) for k in range(20)]),
        ),
        ({"c": c, "alpha": 0.3, "beta": 0.7}, fma(whole, alpha, beta * c)),
        ({"c": c, "alpha": 0.3, "beta": 0.7, "fuse": "beta"}, fma(c, beta, alpha * whole)),
        ({"c": c, "alpha": 0.3, "beta": 0.7, "fuse": "nothing"}, alpha * whole + beta * c),
        ({"c": c * np.nan, "beta": 0}, whole),
        ({"bias": c[0], "alpha": 0.3}, alpha * whole + c[0]),
        ({"bias": c[0], "product_type": "bf16"}, narrow(whole) + c[0]),
        ({"bias": c[0], "out_type": "bf16"}, (whole + c[0]).astype(BF16)),
        ({"scale_a": 0.3, "scale_b": 0.7}, whole * (alpha * beta)),
        ({"scale_a": c[:, :1], "scale_b": c[:1]}, whole * c[:1] * c[:, :1]),
        ({"accumulator": "f16"}, h100(A, B, atom="SM90_64x256x16_F16F16F16F16")),
    ]


def test_each_option_is_the_steps_that_it_names():
    for options, expected in by_hand():
        assert same_bits(h100(A, B, **options), expected), options


@pytest.mark.parametrize("atom", ["SM80_16x8x32_S32S8S8S32", "SM80_16x8x32_S32S8S8S32_SATURATE"])
def test_only_sums_that_saturate_show_their_order(atom):
    a, b = np.full((1, 64), 100, np.int8), np.int8([[100]] * 32 + [[-50]] * 32)
    c = np.int32([[2**31 - 1]])
    assert h100(a, b, c, atom=atom, split_k=2).item() == 160_000 - 1 - 2**31
    assert (h100(a, b, c, atom=atom).item() > 0) == atom.endswith("SATURATE")


def test_each_operand_has_its_own_rounding():
    x = np.float32([[1 + 2.0**-12]])
    assert [h100(x, x, rounding=each).item() for each in ("up/down", ("up", "up"))] == [
        1 + 2.0**-10,
        (1 + 2.0**-10) ** 2,
    ]


@pytest.mark.parametrize("backend", MODELS)
def test_random_schedules_give_the_references_bits(backend):
    for seed in range(40):
        call = random_call(seed)
        assert same_bits(gemm(**call, backend=backend), gemm(**call, backend="reference")), seed


@pytest.mark.parametrize("backend", ["reference", *MODELS])
def test_recorded_orders_of_cublas(backend):
    cases = json.loads((RECORDINGS / "libraries/h100-orders.json").read_text())
    assert len(cases) > 20
    for case in [case for case in cases if backend != "reference" or case["shape"][2] < 1000]:
        (rows, columns), k, dtype = (
            case["corner"],
            case["shape"][2],
            {"bf16": BF16, "f16": np.float16}[case["options"]["out_type"]],
        )
        bias = (normal(k, columns, dtype=np.float32)[0] / 1024).astype(dtype) if case["bias"] else None
        d = gemm(*cancelling(k, rows, columns, k, dtype), bias=bias, backend=backend, **case["options"])
        assert d.tobytes().hex() == case["d"], case["shape"]


@pytest.mark.parametrize("backend", ["reference", *MODELS])
def test_recorded_scales_epilogues_and_pieces(backend):
    stored = np.load(RECORDINGS / "libraries/h100-epilogues.npz")
    for name, options in json.loads(stored["options"].item()).items():
        group = name.partition(":")[0]
        arrays = {key.rpartition("/")[2]: stored[key] for key in stored if key.startswith((f"{group}/", f"{name}/"))}
        d = arrays.pop("d")
        arrays = {role: x.view(E4M3) if x.dtype == np.uint8 else x for role, x in arrays.items()}
        assert same_bits(h100(**arrays, **options, backend=backend), d), name


def test_a_schedule_may_be_named_in_a_spec(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "version: 1\nschedules:\n"
        "- {name: mine, options: {split_k: 3, alpha: 0.5}}\n- {name: bad, options: {split_k: x}}"
    )
    with catalog.isolated():
        load_specs(path)
        assert same_bits(h100(A, B, schedule="mine"), h100(A, B, schedule=Schedule(split_k=3, alpha=0.5)))
        with pytest.raises(MMAEngineError, match="bad is faulty: split_k"):
            h100(A, B, schedule="bad")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split_k": 2, "split_every": 8}, "Drop one"),
        ({"join": "pairs"}, "needs parts"),
        ({"stripe_length": 4}, "needs stripes"),
        ({"k_order": (0, 2)}, "each of 0 to n - 1"),
        ({"part_type": "s8", "split_k": 2}, "float type"),
        ({"alpha": float("nan")}, "finite"),
        ({"split_k": 2, "each": {"alpha": 2}}, "whole product"),
        ({"splitk": 2}, "split_k"),
        ({"schedule": "cublass"}, "cublas"),
        ({"scale_a": np.ones((5, 150))}, "scales along K"),
        ({"bias": np.ones(5)}, "bias"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(MMAEngineError, match=message):
        h100(A, B, **options)
