"""Sparse atoms in verify, record, the laws, probe, pictures, the commands and users' YAML."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from mmaengine import (
    FunctionBackend,
    Kernel,
    check_laws,
    compress,
    draw,
    gemm,
    get_atom,
    load_specs,
    mma,
    numerical_checks,
    port,
    probe,
    record,
    replay,
    summarize,
    verify,
)
from mmaengine.cli import app
from mmaengine.equivalence.recording_file import read_recording, write_recording
from mmaengine.errors import SpecError
from mmaengine.isa.sparsity import expanded, random_index
from mmaengine.spec import catalog

F16 = "SM80_16x8x32_F32F16F16F32_SPARSE"
SPEC = """
version: 1
atoms:
- name: MINE_2x2x8_F32F16F16F32
  family: mine
  shape: {m: 2, n: 2, k: 8}
  lanes: 4
  a: {type: f16, layout: {lane: 2:m 2:2k, slot: 2:k}}
  b: {type: f16, layout: {lane: 2:n 2:4k, slot: 4:k}}
  c: {type: f32, layout: {lane: 2:n 2:m}}
  sparse: {group: 4, index: {lane: 2:m 2:select, slot: 4:k}}
  arithmetic: {sm80: sm80_f32}
  binding: {ptx: "mine $d, $a, $b, $c, $index, $selector;"}
"""


def like(arch, atom=F16):
    return lambda a, b, c, index: mma(a, b, c, index=index, atom=atom, arch=arch)


def with_zeros_filled_in(a, b, c, index):
    return gemm(expanded(a, index, 4), b, c, arch="A100")


def test_verify_passes_the_instruction_and_shrinks_what_fills_in_zeros(capsys):
    assert verify(like("A100"), F16, arch="A100", outputs=2000)
    assert verify("cpu", [F16, "SM80_16x8x64_S32S4U4S32_SPARSE_SEL1", "SM80_16x8x128_S32U1U1S32_XORPOPC"], outputs=4000)
    (row,) = verify(with_zeros_filled_in, F16, arch="H100", outputs=2000).rows
    assert row.mismatches
    assert row.counterexample.minimal
    assert row.counterexample.formula.count("[k=") <= 3
    exec(row.counterexample.snippet, {"with_zeros_filled_in": with_zeros_filled_in})
    assert len(set(capsys.readouterr().out.splitlines())) == 2


def test_an_assumed_model_still_catches_a_wrong_gather():
    assert verify(like("H100"), F16, arch="A100", outputs=4000)
    assert not verify(lambda a, b, c, index: like("A100")(a, b, c, index[:, ::-1]), F16, arch="A100", outputs=4000)


def test_a_recording_keeps_its_index(tmp_path):
    path = tmp_path / "sparse.npz"
    assert record(path, FunctionBackend(like("H100"), device="a test"), f"{F16}_SEL1", arch="H100", outputs=2000)
    assert replay(path, F16).rows[0].outputs >= 2000
    recording = read_recording(path)
    recording.codes[0]["index"] = np.zeros_like(recording.codes[0]["index"])
    write_recording(path, recording)
    assert "damaged" in replay(path).rows[0].error


@pytest.mark.parametrize("name", [F16, "SM80_16x8x64_S32S4S4S32_SPARSE", "SM80_16x8x128_S32U1U1S32_XORPOPC"])
def test_the_laws(name):
    assert check_laws(name, "H100")


def test_the_checks_find_what_they_do_on_the_dense_atom():
    sparse, dense = (numerical_checks(name, "H100") for name in (F16, "SM80_16x8x16_F32F16F16F32"))
    assert [each.holds for each in sparse.items] == [each.holds for each in dense.items]


def test_probe_finds_the_model_and_writes_a_sparse_spec(tmp_path):
    name = "SM80_16x8x8_F32TF32TF32F32_SPARSE"
    probe(like("A100", name), name, arch="H100").save(tmp_path / "found.yaml", "FOUND")
    with catalog.isolated():
        (found,) = load_specs(tmp_path / "found.yaml")
        assert (found.sparse_group, found.operands) == (2, get_atom(name).operands)
        assert verify(like("A100", name), found, outputs=2000)


def test_pictures_summaries_and_ports():
    assert "Index: 16\u00d716 places in groups of 4" in draw(F16).svg
    assert "selector 1" in str(draw(f"{F16}_SEL1", "index"))
    assert "2:4" in str(summarize(F16))
    assert port(F16, "MI300X").atom.name == "CDNA3_16x16x32_F32F16F16F32_SPARSE"
    assert not port("SM80_16x8x16_F32F16F16F32", "MI300X").atom.sparse_group
    shown = CliRunner().invoke(app, ["show", f"{F16}_SEL1", "--element", "index[9,10]"]).stdout
    assert "lane 7, register 0, bits 20-21" in shown
    assert "k 24-31" in CliRunner().invoke(app, ["show", "SM90_64x8x32_F32F16F16F32_SPARSE", "--shared"]).stdout


def test_commands_take_an_index(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {"a": rng.standard_normal((5, 32)).astype("e"), "b": rng.standard_normal((64, 3)).astype("e")}
    arrays["index"] = random_index(4, (5, 32), rng)
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array.T)
    a, b, index, d = (str(tmp_path / f"{name}.npy") for name in (*arrays, "d"))
    files = [a, b, "--index", index, "--transpose-a", "--transpose-b"]
    for command in (["run", "--arch", "H100", "-o", d], ["bound", "--arch", "H100", "--check", d]):
        assert CliRunner().invoke(app, [*command, *files]).exit_code == 0
    assert np.load(d).tobytes() == gemm(**arrays, arch="H100").tobytes()


@pytest.mark.parametrize("name", [F16, "SM80_16x8x16_F32TF32TF32F32_SPARSE_SEL1", "SM80_16x8x64_S32S4S4S32_SPARSE"])
@pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
def test_a_users_kernel_on_a_sparse_header(name):
    source = """
    MMA_KERNEL(32) tile(mma_d_code* d, mma_u8* again, const mma_a_code* a, const mma_b_code* b, const mma_u8* index) {
      const mma_index places = mma_index_load(index, mma_K / 2, 1, mma_M, mma_K / 2);
      const mma_a kept = mma_a_load(a, mma_K / 2, 1, mma_M, mma_K / 2);
      const mma_b whole = mma_b_load(b, mma_N, 1, mma_K, mma_N);
      mma_d_store(mma_mma(kept, whole, mma_c_fill(0), places), d, mma_N, 1, mma_M, mma_N);
      mma_index_store(places, again, mma_K / 2, 1, mma_M, mma_K / 2);
    }"""
    atom, rng = get_atom(name), np.random.default_rng(0)
    kept, b = (rng.integers(-3, 4, atom.operand_shape(role)).astype(atom.operands[role].format.dtype) for role in "ab")
    index = random_index(atom.sparse_group, kept.shape, rng)
    d, again = np.zeros((16, 8), atom.operands["d"].format.dtype), np.zeros_like(index)
    Kernel(source, "tile", {"mma": name})(1, 32, d, again, kept, b, index)
    np.testing.assert_array_equal(d, mma(kept, b, index=index, atom=name))
    np.testing.assert_array_equal(again, index)


def test_a_sparse_atom_in_yaml(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(SPEC)
    with catalog.isolated():
        (atom,) = load_specs(path)
        kept, index = compress(np.float16([[1, 0, 0, 2, 0, 0, 3, 4]] * 2))
        assert mma(kept, np.arange(16).reshape(8, 2), index=index, atom=atom).tolist() == [[104, 114]] * 2
        assert get_atom(f"{atom.name}_SEL1").locate("index", 1, 2) == [(3, 0, 4)]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("group: 4", "group: 3", "group"),
        ("2:m 2:select, slot: 4:k", "2:k 2:select, slot: 2:2k 2:m", "lie together"),
        ("2:m 2:2k, slot: 2:k", "2:m 2:4k, slot: 4:k", "past the edge"),
        ("2:n 2:m}", "2:n 2:select, slot: 2:m}", "only a sparse atom's index"),
        ("$index, ", "", "never uses \\$index"),
    ],
)
def test_mistakes_in_it_are_named(old, new, words, tmp_path):
    (path := tmp_path / "mine.yaml").write_text(SPEC.replace(old, new))
    with pytest.raises(SpecError, match=words):
        catalog.check_specs(path)


def test_a_stored_spec_may_call_a_familys_value_index(tmp_path):
    dense = SPEC.replace("k: 8}", "k: 4}").replace("2:4k, slot: 4:k", "2:2k, slot: 2:k").replace("2x2x8", "${index}")
    (path := tmp_path / "mine.yaml").write_text(
        dense[: dense.index("  sparse")] + "  arithmetic: {sm80: sm80_f32}\n  for: [{index: [A, B]}]"
    )
    assert len(catalog.check_specs(path)) == 2
