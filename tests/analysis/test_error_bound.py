"""error_bound against exact fractions, for every float arithmetic and for random parameters."""

import math
from fractions import Fraction

import numpy as np
import pytest
from random_models import KINDS, arrays_of, builtin_atoms, random_atom, with_model

from mmaengine import MMAEngineError, convert, error_bound, gemm, get_atom, plan_gemm, samples
from mmaengine.arithmetic import Exact
from mmaengine.numerics.formats import FloatFormat


def exact_errors(d, atom, a, b, c, scale_a=None, scale_b=None):
    """|d - exact| as Fractions, and infinity where anything is not finite."""
    with np.errstate(all="ignore"):
        d, a, b, c = (x.astype(np.float64) for x in (d, a, b, c))
        if scale_a is not None:
            blocks = np.arange(a.shape[-1]) // atom.scale_block
            a, b = a * abs(scale_a.astype(np.float64))[..., blocks], b * abs(scale_b.astype(np.float64))[:, blocks]
    finite = np.isfinite(d) & np.isfinite(c) & np.isfinite(a).all(2)[..., None] & np.isfinite(b).all(1)[:, None]
    bits = 1074 if atom.types[0] == "f64" else 400

    def whole(values):
        ratios = (value.as_integer_ratio() for value in np.where(np.isfinite(values), values, 0).ravel().tolist())
        return np.array([(top << bits) // bottom for top, bottom in ratios], object).reshape(values.shape)

    errors = abs(whole(a) @ whole(b) + (whole(c) - whole(d)) * 2**bits)
    return np.where(finite, errors * Fraction(1, 4**bits), math.inf)


def assert_holds(atom, arrays, d=None, **options):
    """Gives the largest share of the bound that an error took."""
    schedule = {name: value for name, value in options.items() if name != "order"}
    d = gemm(**arrays, atom=atom, backend="reference", **schedule) if d is None else d
    errors, bound = exact_errors(d, atom, **arrays), error_bound(**arrays, atom=atom, **options)
    assert (errors <= bound).all(), (atom, atom.arithmetic.model, options, np.argwhere(errors > bound)[0])
    useful = np.isfinite(bound) & (bound > 0)
    assert useful.mean() > 0.25, atom
    return (errors[useful].astype(float) / bound[useful]).max()


def distinct_float_atoms():
    floats = [atom for atom in builtin_atoms() if isinstance(atom.operands["d"].format, FloatFormat)]
    return {(atom.arithmetic.model, atom.types[:2], atom.arithmetic.scale): atom for atom in floats}.values()


def test_holds_for_every_float_model():
    for seed, atom in enumerate(distinct_float_atoms()):
        instructions = 1 + seed % 2 if atom.chains(in_registers=False) else 1
        k = max(2, atom.shape.k * instructions - seed % 3)
        arrays = arrays_of(samples.sample(atom, 20, seed=seed, shape=(2, 3, k)))
        d = gemm(**arrays, atom=atom, backend="reference")
        least = 0.001 if atom.arch == "gfx950" else 0.01  # 13 bits lose little of fp6's and fp4's few
        assert assert_holds(atom, arrays, d) > least  # nor is it idly loose
        assert_holds(atom, arrays, d, order="any")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "Integer"])
def test_holds_for_random_parameters_and_schedules(kind):
    for seed in range(24 if kind in ("Fused", "Exact") else 8):
        atom = random_atom(kind, seed)
        schedule = [{}, {}, {"split_k": 2}, {"promote_every": atom.shape.k}][seed % 4]
        arrays = arrays_of(samples.sample(atom, 30, seed=seed, shape=(2, 2, atom.shape.k * (1 + seed % 3))))
        assert_holds(atom, arrays, **schedule)


def test_a_narrow_partial_sum_counts_even_from_zero():
    model = Exact(group=16, rounding="toward_zero", partial_sum="f16", input_subnormals="keep", nan=0x7FC00000)
    atom = with_model(get_atom("SM80_16x8x16_F32BF16BF16F32"), model)
    assert assert_holds(atom, arrays_of(samples.sample(atom, 20, "normal", shape=(2, 2, 16)))) > 0.3


@pytest.mark.parametrize("arch", ["H100", "MI250", "MI300X", "RDNA3"])
def test_holds_over_many_chunks_of_one_sign(arch):
    rng = np.random.default_rng(1)
    shapes = {"a": (1, 2, 700), "b": (1, 700, 3), "c": (1, 2, 3)}
    arrays = {role: convert(rng.random(shape), "f16") for role, shape in shapes.items()}
    assert_holds(plan_gemm(arrays["a"], arrays["b"], arch=arch), arrays)


@pytest.mark.parametrize("rounding", [None, "nearest_even", "up"])
@pytest.mark.parametrize("type", ["tf32", "bf16", "f16"])
def test_conversion_counts_as_error(type, rounding):
    rng = np.random.default_rng(2)
    shapes = {"a": (2, 3, 40), "b": (2, 40, 3), "c": (2, 3, 3)}
    arrays = {role: rng.normal(size=shape) * 2.0 ** rng.integers(-30, 4, shape) for role, shape in shapes.items()}
    atom = plan_gemm(arrays["a"], arrays["b"], arch="A100", type=type)
    assert assert_holds(atom, arrays, rounding=rounding) > 0.5
    assert_holds(atom, arrays, rounding=rounding, order="any")


def test_any_order_covers_shuffles_splits_rounded_inputs_and_plain_float32():
    rng = np.random.default_rng(3)
    atom = get_atom("SM80_16x8x8_F32TF32TF32F32", "H100")
    for kind in ("normal", "wide", "cancellation", "subnormals"):
        arrays = arrays_of(samples.sample(atom, 4, kind, shape=(2, 2, 96)))
        a, b, c = arrays.values()
        shuffle = rng.permutation(96)
        for options in ({}, {"split_k": 5}, {"rounding": "nearest_even"}):
            d = gemm(a[..., shuffle], b[:, shuffle], c, atom=atom, backend="reference", **options)
            assert_holds(atom, arrays, d, order="any")
        assert_holds(atom, arrays, a @ b + c, order="any")


def test_a_dropped_last_k_is_flagged():
    rng = np.random.default_rng(4)
    a, b = convert(rng.normal(size=(128, 4096)), "bf16"), convert(rng.normal(size=(4096, 128)), "bf16")
    exact, bound = a.astype(np.float64) @ b.astype(np.float64), error_bound(a, b, arch="H100")
    assert (abs(gemm(a, b, arch="H100") - exact) <= bound).all()
    assert (abs(gemm(a[:, :-1], b[:-1], arch="H100") - exact) > bound).mean() > 0.94


def test_infinite_where_nothing_can_be_promised():
    a = np.array([[1, 1], [np.nan, 1], [300, -300]], np.float16)
    bound = error_bound(a, np.full((2, 1), 300, np.float16), atom="SM80_16x8x16_F16F16F16F16")
    assert np.isfinite(bound).ravel().tolist() == [True, False, False]


def test_integers_are_exact_until_they_may_overflow():
    a = np.full((1, 4), 127, np.int8)
    assert error_bound(a, a.T, [[0]], arch="H100").item() == 0
    assert error_bound(a, a.T, [[2**31 - 5]], arch="H100").item() == math.inf


def test_shapes_and_array_kinds():
    assert error_bound(np.ones((0, 4), np.float16), np.ones((4, 3), np.float16), arch="H100").shape == (0, 3)
    assert error_bound(np.ones((2, 0), np.float16), np.ones((0, 3), np.float16), arch="H100").max() < 1e-40
    assert error_bound(np.ones((5, 1, 2, 4), np.float16), np.ones((3, 4, 6), np.float16), arch="H100").shape == (
        5,
        3,
        2,
        6,
    )
    with pytest.raises(MMAEngineError, match="'stated' or 'any'"):
        error_bound([[1.0]], [[1.0]], arch="H100", order="random")
    torch = pytest.importorskip("torch")
    ones = torch.ones(2, 2, dtype=torch.bfloat16)
    assert error_bound(ones, ones, arch="H100").dtype == torch.float64


@pytest.mark.parametrize("order", ["stated", "any"])
@pytest.mark.parametrize("out_type", ["bf16", "f16"])
def test_holds_for_the_stored_result(out_type, order):
    atom = get_atom("SM80_16x8x16_F32BF16BF16F32", "H100")
    arrays = arrays_of(samples.sample(atom, 20, "normal", shape=(2, 3, 48)))
    assert assert_holds(atom, arrays, out_type=out_type, order=order) > 0.5
    assert error_bound([[300.0]], [[300.0]], atom=atom, out_type="f16", order=order).item() == math.inf
