"""A vendor's name for an instruction means what it means to the vendor, and `check` passes only usable bindings."""

from pathlib import Path

import numpy as np
import pytest
from mock_card import MockCard
from stand_ins.toolchains import zig
from typer.testing import CliRunner

from mmaengine import atoms, draw, gemm, get_atom, get_backend, mma, summarize, to_cute, to_triton
from mmaengine.cli import app
from mmaengine.errors import ArgumentError, UnsupportedError
from mmaengine.spec import catalog

MY_MMA = (Path(__file__).parents[2] / "examples/my_mma.yaml").read_text()


@pytest.mark.parametrize(("arch", "aliases"), [("gfx942", 75), ("gfx950", 89)])
def test_every_alias_assembles_as_the_same_instruction(arch, aliases, tmp_path):
    def assembled(spell):
        lines = []
        for atom in atoms(arch=arch):
            counts = [atom.layout(role).registers for role in (*"dab", "index" if atom.sparse_group else "c")]
            operands = ", ".join(f"v[{start}:{start + n - 1}]" for start, n in zip((0, 32, 40, 0), counts, strict=True))
            lines += [f"{spell(atom, alias)} {operands}\n" for alias in atom.aliases]
        (tmp_path / "k.s").write_text("".join(lines))
        zig("clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}", "-c", "k.s", "-o", "k.o", folder=tmp_path)
        return len(lines), (tmp_path / "k.o").read_bytes()

    count, code = assembled(lambda atom, alias: alias)
    assert (count, code) == assembled(lambda atom, alias: atom.aliases[0])
    assert count == aliases


@pytest.mark.parametrize(
    "name", ["SM90_64x8x16_F32F16F16_SS", "SM90_64x8x32_S32S8S8_SS_TN", "SM90_64x8x32_S32S8S8_SS_TN_SATURATE"]
)
def test_cutes_ss_names_keep_a_in_shared_memory(name):
    shared, in_registers = get_atom(name), get_atom(name.replace("_SS", "_RS"))
    assert in_registers.locate("a", 0, 0) == [(0, 0, 0)]
    with pytest.raises(UnsupportedError, match="shared memory"):
        shared.on("sm90").locate("a", 0, 0)
    assert summarize(shared).to_dict()["operands"]["a"]["layout"] == "shared"
    assert not draw(shared).panels[0].boxes
    assert "A register" not in CliRunner().invoke(app, ["show", name, "--lane", "0"], catch_exceptions=False).stdout
    assert shared.arithmetic == in_registers.arithmetic
    assert get_backend("nvidia").emit(shared, "gemm") == get_backend("nvidia").emit(in_registers, "gemm")


@pytest.mark.parametrize(
    ("language", "message"), [("metal", "Use arm, hip, opencl, ptx, x86"), ("ptxx", "Did you mean ptx")]
)
def test_a_binding_needs_a_backend_to_pass_check_but_not_to_load(language, message, tmp_path, monkeypatch):
    (path := tmp_path / "spec.yaml").write_text(MY_MMA.replace("ptx: ", f"{language}: "))
    result = CliRunner().invoke(app, ["check", str(path)])
    assert result.exit_code == 1
    assert message in result.stdout
    with catalog.isolated():
        assert language in catalog.load_specs(path)[0].bindings
    MockCard(name="gpu").install(monkeypatch).language = language
    assert CliRunner().invoke(app, ["check", str(path)]).exit_code == 0


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_one_product_with_interleave(backend, tmp_path):
    (path := tmp_path / "spec.yaml").write_text("""
        version: 1
        models:
        - name: single
          evidence: {sm90: assumed}
          arithmetic: {kind: fused, group: 1, interleave: 1, alignment_bits: 24, alignment_rounding: down, rounding: up,
                       input_subnormals: keep, accumulator_subnormals: keep, nan: 0x7fffffff}
        atoms:
        - {name: ONE, family: f, shape: {m: 1, n: 1, k: 1}, lanes: 1, arithmetic: {sm90: single},
           a: {type: f16, layout: opaque}, b: {type: f16, layout: opaque}, c: {type: f32, layout: opaque}}
    """)
    with catalog.isolated():
        (atom,) = catalog.load_specs(path)
        assert mma([[3.0]], [[5.0]], 1.0, atom=atom, backend=backend) == 16
        assert gemm(np.ones((1, 5)), np.ones((5, 1)), atom=atom, backend=backend) == 5


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        ("amd", "CDNA3_16x16x16_F32F16F16F32"),
        ("intel", "XE_8x16x8_F32TF32TF32F32"),
        ("nvidia", "SM80_16x8x8_F32F16F16F32"),
    ],
)
def test_emit_takes_a_name(backend, name):
    assert get_backend(backend).emit(name) == get_backend(backend).emit(get_atom(name))


@pytest.mark.parametrize("export", [to_cute, to_triton])
def test_exporting_a_whole_atom_says_what_to_pass(export):
    with pytest.raises(ArgumentError, match=r"\.layout\('c'\)"):
        export(get_atom("SM80_16x8x8_F32F16F16F32"))
