"""Bounds, assertions, explain and identify on sparse and XOR atoms."""

import contextlib
import io

import numpy as np
import pytest

from mmaengine import error_bound, explain, from_bits, gemm, get_atom, identify
from mmaengine.analysis.exact import truth_of
from mmaengine.analysis.problem import Problem, Side
from mmaengine.analysis.sides import posed
from mmaengine.isa.sparsity import expanded, random_index
from mmaengine.samples import sample
from mmaengine.testing import assert_bitwise, assert_within_bound


def normal(m, n, k, dtype=np.float16, group=4):
    rng = np.random.default_rng(k)
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((m, k // 2), (k, n)))
    return {"a": a, "b": b, "index": random_index(group, a.shape, rng)}


@pytest.mark.parametrize(
    "name",
    [
        "SM80_16x8x32_F16F16F16F16_SPARSE",
        "SM80_16x8x16_F32TF32TF32F32_SPARSE",
        "SM90_64x8x64_F32E5M2E4M3F32_SPARSE",
        "SM120_16x8x128_F32E2M1E2M1F32_NV_SPARSE",
        "RDNA4_16x16x32_F32BF16BF16F32_SPARSE",
    ],
)
def test_exact_results_and_bounds_are_those_of_the_selected_products(name):
    atom = get_atom(name)
    job = sample(atom, 22, seed=5, shape=(3, 4, 2 * atom.shape.k + 8))
    given = {role: from_bits(codes, atom.operands[role].format) for role, codes in job.operands.items()}
    truth = truth_of(Problem.of_job(job), Side(atom))
    by_rows = truth_of(Problem.of_job(job.densified()), Side(atom.dense)).high.reshape(truth.high.shape)
    np.testing.assert_allclose(truth.high, by_rows, rtol=1e-10)
    for options in ({}, {"split_k": 2}, {"alpha": 0.5, "out_type": "bf16"}):
        exact = truth_of(*posed(**given, atom=atom, **options)).high
        with np.errstate(all="ignore"):
            error = abs(gemm(**given, atom=atom, **options).astype(float) - exact)
        for order in ("stated", "any"):
            bound = error_bound(**given, atom=atom, order=order, **options)
            assert np.isfinite(bound).mean() > 0.4
            assert (error <= bound)[np.isfinite(bound)].all()


def test_the_bound_is_as_tight_as_the_dense_one_of_half_the_k():
    given = normal(1, 64, 1024)
    ks = np.flatnonzero(expanded(np.ones((1, 512)), given["index"], 4))
    ratios = error_bound(**given, arch="A100") / error_bound(given["a"], given["b"][ks], arch="A100")
    assert 0.99 < ratios.min() <= ratios.max() < 1.01


def test_assertions_pass_right_results_and_catch_a_wrong_index():
    given = normal(24, 20, 256)
    given["index"][:, :2], given["b"][2:4] = (0, 1), [[np.nan], [np.inf]]
    d = gemm(**given, arch="H100")
    assert np.isfinite(error_bound(**given, arch="H100")).all()
    assert_bitwise(d, **given, arch="H100")
    assert_within_bound(d, **given, arch="H100")
    assert_within_bound(gemm(**given, arch="H100", split_k=4), **given, arch="H100", order="any")
    wrong = gemm(**given | {"index": np.roll(given["index"], 1, axis=0)}, arch="H100")
    with pytest.raises(AssertionError, match="exceeds"):
        assert_within_bound(wrong, **given, arch="H100")
    with pytest.raises(AssertionError, match=r"(?s)bits differ.*sm80"):
        assert_bitwise(gemm(**given, arch="A100"), **given, arch="H100")


@pytest.mark.parametrize(
    ("between", "dtype"),
    [
        (("A100", "H100"), "e"),
        (("H100", "MI300X"), "e"),
        (("H100", "exact"), "e"),
        (("H100", "H100,split_k=2"), "e"),
        (("H100", "H100,rounding=nearest_even"), "f"),
    ],
)
def test_explain_finds_kept_products_and_prints_a_program(between, dtype):
    given = normal(6, 5, 128, dtype, 2 if dtype == "f" else 4)
    found = explain(**given, between=between)
    minimal, row = found.element.divergence.minimal, found.element[0][0]
    assert found.element.divergence.causes
    assert "k=" in str(found)
    whole = expanded(given["a"], given["index"], minimal.dot.atom.sparse_group)
    for value, k in zip(minimal.inputs["a"][0], minimal.dot.ks, strict=True):
        assert value in (0, whole[row, minimal.ks[k]])
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec("\n".join(minimal.program()), {})
    assert len(printed.getvalue().splitlines()) == len(minimal.sides)


def test_identify_names_the_chip_and_the_split():
    given = normal(16, 16, 1024)
    for observed in (gemm(**given, arch="A100", split_k=4), lambda a, b, index: gemm(a, b, index=index, arch="MI300X")):
        found = identify(**given, observed=observed)
        expected = observed(**given) if callable(observed) else observed
        assert gemm(**given, **found.best.options).tobytes() == expected.tobytes()


def test_the_exact_result_of_xor_is_its_count():
    rng, atom = np.random.default_rng(0), "SM80_16x8x128_S32U1U1S32_XORPOPC"
    a, b = rng.integers(2, size=(2, 200, 200))
    d = gemm(a, b, atom=atom)
    assert not error_bound(a, b, atom=atom).any()
    assert np.isinf(error_bound(a, b, np.full(200, 2**31 - 50), atom=atom)).all()
    assert_within_bound(d, a, b, atom=atom)
    assert not explain(a, b, between=(atom, "exact")).differing
    with pytest.raises(AssertionError, match="exceeds"):
        assert_within_bound(a @ b, a, b, atom=atom)
