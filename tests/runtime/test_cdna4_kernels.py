"""CDNA4's kernels through clang, and on the CPU around a stand-in for the builtin. Under CI, those of every atom."""

import os
import re

import numpy as np
import pytest
from stand_ins.amd import AmdStandIn, compile_for_host
from stand_ins.toolchains import joined, zig

from mmaengine import atoms, from_bits, get_backend, pack, run_registers, to_bits, unpack, verify
from mmaengine.api import run
from mmaengine.runtime.hardware.amd import compiler_options
from mmaengine.samples import sample

FORMATS = ["e4m3", "e5m2", "e2m3", "e3m2", "e2m1"]
SOME = "16x16x32_F32BF16BF16F32|32x32x64_F32E4M3E2M3F32_MX|16x16x64_F32F16F16F32_SPARSE"


@pytest.fixture(scope="module")
def chosen():
    pattern = ".*" if os.environ.get("CI") == "true" else SOME
    return [atom for atom in atoms(arch="gfx950") if re.fullmatch(pattern, atom.name.removeprefix("CDNA4_"))]


def test_clang_emits_each_instruction_with_its_formats_and_registers(chosen, tmp_path):
    cases = [(atom, kernel) for atom in chosen for kernel in ("registers", "gemm")]
    (tmp_path / "k.hip").write_text(joined([get_backend("amd").emit(*case) for case in cases]))
    options = ["--offload-arch=gfx950", "--cuda-device-only", "-nogpulib", "-nogpuinc", *compiler_options(chosen[0])]
    zig("clang", "-xhip", *options, "-O3", "-S", "k.hip", "-o", "k.s", folder=tmp_path)
    bodies = re.findall(r"^kernel_\d+:(.*?)\.end_amdhsa_kernel", (tmp_path / "k.s").read_text(), re.S | re.M)
    for (atom, _), body in zip(cases, bodies, strict=True):
        lines = re.findall(r"(v_s?mfma\w+) \S+, (\S+), (\S+), (.*)", body)
        assert lines, atom
        for mnemonic, a, b, rest in lines:
            spans = [[int(number) for number in re.findall(r"\d+", registers)] for registers in (a, b)]
            assert [span[-1] - span[0] + 1 for span in spans] == [atom.layout(role).registers for role in "ab"], atom
            if atom.aliases:
                assert mnemonic == atom.aliases[0]
                continue
            assert mnemonic == "v_mfma_{}f32_{}x{}x{}_f8f6f4".format("scale_" if atom.scale_block else "", *atom.shape)
            codes = [int((re.findall(rf"{key}:(\d)", rest) or [0])[0]) for key in ("cbsz", "blgp")]
            assert tuple(FORMATS[code] for code in codes) == atom.types[1:3]


def test_kernels_equal_the_reference(chosen):
    card = AmdStandIn("gfx950")
    compile_for_host([card.emit(atom, kernel) for atom in chosen for kernel in ("mma", "registers")])
    for atom in chosen:
        m, n, k = atom.shape
        tiles = sample(atom, 3 * atom.blocks)
        for job in (sample(atom, 1, shape=(m + 1, n + 3, k + 1)), tiles):
            expected = run(job, "reference")
            np.testing.assert_array_equal(run(job, card), expected, repr(atom))
        blocks = (3, atom.blocks) if atom.blocks > 1 else (3,)
        registers = {
            role: pack(from_bits(codes.reshape(*blocks, *codes.shape[1:]), atom.operands[role].format), atom, role)
            for role, codes in tiles.operands.items()
        }
        d = unpack(run_registers(**registers, atom=atom, backend=card), atom, "d")
        np.testing.assert_array_equal(to_bits(d, atom.types[0]).reshape(expected.shape), expected, repr(atom))


def test_verify_says_that_the_model_is_assumed():
    report = verify(AmdStandIn("gfx950"), "CDNA4_32x32x64_F32E4M3E2M3F32_MX", outputs=1000)
    assert report.passed
    assert "assumed" in str(report)
