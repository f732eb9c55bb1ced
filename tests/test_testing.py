"""The assertions pass what is right, and name what is wrong."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from mmaengine import MMAEngineError, convert, error_bound, gemm
from mmaengine.cli import app
from mmaengine.testing import assert_bitwise, assert_within_bound

rng = np.random.default_rng(0)
A, B = convert(rng.normal(size=(32, 96)), "bf16"), convert(rng.normal(size=(96, 32)), "bf16")
C = rng.normal(size=(32, 32)).astype(np.float32)


def run(a=A, b=B, c=C, arch="H100", **options):
    return gemm(a, b, c, arch=arch, **options)


def failure(assertion, actual, **options):
    with pytest.raises(AssertionError) as caught:
        assertion(actual, A, B, C, arch="H100", **options)
    return " ".join(str(caught.value).split())


def changed(where, values):
    d = run()
    d[where] = values(d[where].copy())
    return d


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
def test_right_results_pass_in_any_type(dtype):
    assert_bitwise(run(split_k=2).astype(dtype), A, B, C, arch="H100", split_k=2)
    assert_within_bound(run().astype(dtype), A, B, C, arch="H100")
    assert_within_bound(
        (A.astype(np.float32) @ B.astype(np.float32) + C).astype(dtype), A, B, C, arch="H100", order="any"
    )


def test_other_arithmetic_is_identified_and_explained():
    message = failure(assert_bitwise, run(arch="MI300X"))
    assert all(words in message for words in ("within the proven bound", "gfx942", "Cause:", "evidence: measured"))


def test_one_bit_fails_bitwise_only():
    d = changed((3, 4), lambda x: np.nextafter(x, np.float32(99)))
    assert "in 1 of 1,024 outputs" in failure(assert_bitwise, d)
    assert_within_bound(d, A, B, C, arch="H100")


def test_signs_of_zero_count():
    with pytest.raises(AssertionError, match="0x80000000"):
        assert_bitwise(np.float32([[-0.0]]), A[:1] * 0, B[:, :1], type="bf16", arch="H100")


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (lambda: run().T, "Layout slip: the result is transposed"),
        (lambda: run().reshape(4, 8, 4, 8).transpose(0, 3, 2, 1).reshape(32, 32), "each 8x8 tile transposed"),
        (lambda: changed(np.s_[16:, :16], np.transpose), "the 16x16 tile at [16, 0] is transposed"),
        (lambda: run()[np.arange(32) ^ 8], "row 0 holds row 8"),
        (lambda: run()[:, np.r_[1, 0, 2:32]], "column 0 holds column 1"),
        (lambda: changed(np.s_[4:6, 4:7], lambda x: x[::-1, ::-1]), "the values are right, but in the wrong places"),
        (lambda: run(b=B.T.reshape(B.shape)), "B's memory is read transposed"),
        (lambda: run(A[:, :-1], B[:-1]), "The last k is missing"),
        (lambda: run(A[:, :64], B[:64]), "The last 32 k are missing"),
        (lambda: run(c=None), "C was not added"),
        (lambda: run() * 4, "4 times what it should be"),
        (lambda: changed(np.s_[28:], np.zeros_like), "rows 28..31. The wrong outputs are all zero"),
        (lambda: changed((3, 4), lambda x: np.nan), "in 1 of 1,024 outputs"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_slips_are_named(wrong, words, dtype):
    assert words in failure(assert_within_bound, wrong().astype(dtype))


def test_noise_is_not_called_a_slip():
    assert "slip" not in failure(assert_bitwise, run() + np.float32(0.1) * C[::-1])


def test_nothing_to_check_is_not_a_pass():
    a, atom = np.float16([[300, -300], [1, 1]]), "SM80_16x8x16_F16F16F16F16"
    b = np.float16([[300], [300]])
    with pytest.raises(AssertionError, match="no bound checks any"):
        assert_within_bound(np.float16([[0]]), a[:1], b, atom=atom)
    with pytest.warns(UserWarning, match="1 of 2 outputs"):
        assert_within_bound(np.float16([[0], [600]]), a, b, atom=atom)
    with pytest.raises(AssertionError, match="exceeds"):
        assert_within_bound(np.float16([[0]]), np.float16([[np.nan, 1]]), b, atom=atom)


def test_bad_arguments():
    with pytest.raises(MMAEngineError, match="has shape"):
        assert_bitwise(run()[0], A, B, arch="H100")
    with pytest.raises(MMAEngineError, match="no option rtol"):
        assert_within_bound(run(), A, B, arch="H100", rtol=1e-3)


def test_bound_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"a": A, "b": B, "good": run(c=None), "bad": run(c=None).T}.items():
        np.save(name, array)
    command = ["bound", "a.npy", "b.npy", "--arch", "H100", "--type", "bf16"]
    summary = json.loads(CliRunner().invoke(app, [*command, "-o", "bound.npy", "--json"]).stdout)
    np.testing.assert_array_equal(np.load("bound.npy"), error_bound(A, B, arch="H100"))
    assert summary["max"] == np.load("bound.npy").max()
    assert CliRunner().invoke(app, [*command, "--check", "good.npy"]).exit_code == 0
    bad = CliRunner().invoke(app, [*command, "--check", "bad.npy", "--any-order"])
    assert (bad.exit_code, "is transposed" in bad.stdout) == (1, True)
