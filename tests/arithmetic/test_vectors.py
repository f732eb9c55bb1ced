"""The models against bits recorded on real GPUs."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from mmaengine import from_bits, gemm, get_atom, mma, to_bits

pytestmark = pytest.mark.parametrize("backend", ["reference", "cpu"])


def operands(atom, recording):
    return [from_bits(recording[role], atom.operands[role].format) for role in "abc"]


def test_h100_atoms(vectors, backend):
    files = sorted(vectors.glob("h100/*.npz"))
    wrong = {}
    for file in files:
        atom, recording = get_atom(file.stem, "H100"), np.load(file)
        differs = to_bits(mma(*operands(atom, recording), atom=atom, backend=backend)) != recording["d"]
        if differs.any():
            wrong[atom.name] = (int(differs.sum()), set(recording["kind"][differs.any(axis=(1, 2))]))
    assert len(files) == 48
    assert not wrong


def test_h100_sparse_atoms(vectors, backend):
    recording = np.load(vectors / "h100-sparse.npz")
    names = {key.partition("/")[0] for key in recording}
    for name in names:
        atom, own = get_atom(name, "H100"), {role: recording[f"{name}/{role}"] for role in "abcd"}
        index, kept = recording[f"{name}/column"] % atom.sparse_group, atom.sparse_group // 2
        np.testing.assert_array_equal(
            to_bits(mma(*operands(atom, own), index=index, atom=atom, backend=backend)), own["d"]
        )
        nibbles = atom.layout("index").elements[:, ::kept, 1:] // (1, kept)
        np.testing.assert_array_equal(nibbles, recording[f"{name}/metadata"])
    assert len(names) == 20


def test_public_amd_sparse_dot_products(vectors, backend):
    cases = json.loads((vectors / "amd-public/amd_sparse_cases.json").read_text())["cases"]
    for case in cases:
        flags = " neg_lo:[1,1,0] clamp" if "_iu" in case["instruction"] else ""
        atom = get_atom(case["instruction"] + flags, case["arch"])
        atom = get_atom(f"{atom.name}_W64") if case["wave"] == 64 else atom
        codes = {role: np.array([[int(x, 16) for x in case[role].split()]]) for role in "abcd"}
        index = [[int(k) % 4 for k in case["a_k"].split()]]
        d = gemm(*operands(atom, codes | {"b": codes["b"].T}), index=index, atom=atom, backend=backend)
        assert (to_bits(d).item(), atom.evidence) == (codes["d"].item(), "recorded"), case
    assert len(cases) == 218


def test_public_nvidia_dot_products(vectors, backend):
    compared, wrong = 0, {}
    for file in sorted(vectors.glob("nvidia-public/*.npz")):
        _, arch, name = file.stem.split(".")
        atom, recording = get_atom(name, arch), np.load(file)
        differs = to_bits(gemm(*operands(atom, recording), atom=atom, backend=backend)) != recording["d"]
        compared += differs.size
        if differs.any():
            wrong[file.stem] = int(differs.sum())
    assert compared == 48_000
    assert not wrong


def test_public_amd_dot_products(vectors, backend):
    cases = json.loads((vectors / "amd-public/amd_hardware_cases.json").read_text())["cases"]
    wrong = []
    for case in cases:
        name = case["instruction"].replace("v_dot2_f32", "v_wmma_f32_16x16x16")
        atom = get_atom(name, case["arch"])
        a, b = ([int(code, 16) for code in case[role].split()] for role in "ab")
        if name != case["instruction"]:  # one step, not a whole instruction
            atom = replace(atom, shape=atom.shape._replace(k=atom.arithmetic.period))
        recording = {"a": np.array([a]), "b": np.array([b]).T, "c": np.array([[int(case["c"], 16)]])}
        d = gemm(*operands(atom, recording), atom=atom, backend=backend)
        if case["d"] == "nan":
            right = np.isnan(d).item()
        else:
            # Papers report values, and say nothing of a zero's sign.
            unsigned_zero = case["grade"] == "reported" and d.item() == 0 and int(case["d"], 16) << 1 & 0xFFFFFFFF == 0
            right = unsigned_zero or to_bits(d).item() == int(case["d"], 16)
        if not right:
            wrong.append((case, hex(to_bits(d).item())))
    assert len(cases) == 269
    assert not wrong


def test_rdna_16_bit_results_and_the_grades_that_they_support(vectors, backend):
    cases = json.loads((vectors / "amd-public/amd_16bit_cases.json").read_text())["cases"]
    finite = Counter()
    for form in {(case["instruction"], case["arch"]) for case in cases}:
        atom, own = get_atom(*form), [case for case in cases if (case["instruction"], case["arch"]) == form]
        codes = {role: np.array([[[int(x, 16) for x in case[role].split()]] for case in own]) for role in "abcd"}
        d = gemm(*operands(atom, codes | {"b": codes["b"].swapaxes(1, 2)}), atom=atom, backend=backend)
        np.testing.assert_array_equal(to_bits(d), codes["d"])
        finite[atom.implementation.model_name, atom.evidence] += np.isfinite(d.astype(np.float32)).sum()
    assert len(cases) == 1008
    assert finite == {("rdna3_bf16", "recorded"): 192, ("rdna4_f16", "recorded"): 68, ("rdna4_bf16", "published"): 4}


@pytest.mark.parametrize(
    ("file", "kernel", "options"),
    [
        *[
            (f"{shape}_{type}", "triton", {})
            for shape in ("2048x2048x1024", "128x128x8192")
            for type in ("bf16", "f16", "tf32", "e4m3")
        ],
        *[(f"2048x2048x1024_{type}", "cublas", {}) for type in ("bf16", "f16", "e4m3")],
        ("2048x2048x1024_tf32", "cublas", {"rounding": "nearest_even"}),
        ("2048x2048x1024_e4m3", "cublas-promoted", {"promote_every": 128}),
        ("128x128x8192_e4m3", "cublas-promoted", {"promote_every": 128}),
    ],
)
def test_whole_h100_gemms(vectors, backend, file, kernel, options):
    recording = np.load(vectors / f"h100-gemm/{file}.npz")
    a, b = (from_bits(recording[role], file.split("_")[1]) for role in "ab")
    np.testing.assert_array_equal(to_bits(gemm(a, b, arch="H100", backend=backend, **options)), recording[kernel])
