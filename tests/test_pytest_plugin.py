import os
import subprocess
import sys

import pytest

import mmaengine.equivalence  # noqa: F401  (pytester unloads what is new after a run, and NumPy cannot load twice)

pytest_plugins = ["pytester"]

USERS_TESTS = """
import numpy as np, pytest
from mmaengine import mma

@pytest.mark.mma("SM80_16x8x*_F32BF16*", arch="H100", backend=["reference", "cpu"])
def test_ones(mma_atom, mma_backend):
    m, n, k = mma_atom.shape
    assert (mma(np.ones((m, k)), np.ones((k, n)), atom=mma_atom, backend=mma_backend) == k).all()

@pytest.mark.mma(vendor="intel", type="tf32")
def test_atoms(mma_atom):
    assert mma_atom.types[1] == "tf32"

def test_backends(mma_backend):
    assert mma_backend.device()

@pytest.mark.parametrize("mma_atom", [1])
def test_own_parameter(mma_atom):
    assert mma_atom == 1
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *options):
        pytester.makepyfile(source)
        return pytester.runpytest_inprocess("-p", "mmaengine.pytest_plugin", "--strict-markers", "-v", *options)

    return run


def test_tests_run_over_atoms_and_backends(run):
    result = run(USERS_TESTS)
    assert result.ret == 0
    for case in (
        "test_ones[SM80_16x8x8_F32BF16BF16F32-sm90-reference]",
        "test_ones[SM80_16x8x16_F32BF16BF16F32-sm90-cpu]",
        "test_atoms[XE_8x16x8_F32TF32TF32F32-bmg]",
        "test_backends[cpu]",
    ):
        assert f"{case} PASSED" in result.stdout.str()


def test_options_narrow_the_run_and_nothing_to_run_is_a_skip(run):
    run(USERS_TESTS, "--mma-backend", "reference", "--mma-atom", "SM80_16x8x16*").assert_outcomes(passed=3, skipped=1)


@pytest.mark.parametrize(
    ("marker", "option", "message"),
    [("'NO_SUCH*'", "cpu", "No atom matches"), ("arc='H100'", "cpu", "has no arc="), ("", "cuda9", "Unknown backend")],
)
def test_a_typo_is_an_error(marker, option, message, run):
    result = run(
        f"import pytest\n@pytest.mark.mma({marker})\ndef test_it(mma_atom, mma_backend): pass", "--mma-backend", option
    )
    result.assert_outcomes(errors=1)
    assert message in result.stdout.str()


def test_other_projects_tests_import_nothing_heavy(tmp_path, pytestconfig):
    (tmp_path / "test_other.py").write_text(
        "import sys\ndef test_it(): assert not {'numpy', 'yaml'} & set(sys.modules)"
    )
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(pytestconfig.rootpath)}
    subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "mmaengine.pytest_plugin"], cwd=tmp_path, env=environment, check=True
    )
