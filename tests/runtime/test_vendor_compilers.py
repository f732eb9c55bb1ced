"""Every AMD and Intel kernel through the vendors' compilers, which need no GPU."""

import json
import math
import re
import sys
from pathlib import Path

import pytest
from stand_ins.cases import some
from stand_ins.toolchains import hiprtc, joined, ocloc, run, zig

from mmaengine import header
from mmaengine.api.backends import get_backend
from mmaengine.codegen.gpu_kernels import Block, elementwise_source, gemm_source
from mmaengine.codegen.gpu_team import GpuTeam, Shape
from mmaengine.codegen.gpu_thin import Strip, thin_source
from mmaengine.codegen.tiling import tilings
from mmaengine.numerics.casts import Convert
from mmaengine.numerics.formats import F32
from mmaengine.runtime.attention.stages import Form
from mmaengine.runtime.attention.walk_stages import Walk
from mmaengine.runtime.drivers.cupy import Gpu, exact_options
from mmaengine.runtime.hardware.amd import compiler_options
from mmaengine.runtime.hardware.base import KERNELS
from mmaengine.spec.catalog import atoms, get_arch, get_atom, get_graded

CUPY_FLUSH = "-fcuda-flush-denormals-to-zero"
AMD_ARCHS = ["gfx908", "gfx90a", "gfx942", "gfx1100", "gfx1201"]
AMD_WAVES = [(arch, lanes) for arch in AMD_ARCHS for lanes in ([32, 64] if len(arch) == 7 else [64])]


def mnemonic(atom):
    """As AMD's manuals name the instruction of this shape and these types."""
    spelling = {"s32": "i32", "tf32": "xf32", "e4m3": "fp8", "e5m2": "bf8", "s8": "i8"}
    d, a, b, _ = (spelling.get(name.removesuffix("fnuz"), name) for name in atom.types)
    shape, operands = "{}x{}x{}".format(*atom.shape), f"{a}_{b}" if a in ("fp8", "bf8") else a
    if atom.sparse_group and atom.family == "mfma":
        return f"v_smfmac_{d}_{shape}_{operands}"
    if atom.family == "rdna_wmma":
        return f"v_{'swmmac' if atom.sparse_group else 'wmma'}_{d}_{shape}_{'iu' + a[1:] if d == 'i32' else operands}"
    if atom.arch == "gfx942":
        return f"v_mfma_{d}_{shape}{f'_{atom.blocks}b' * (atom.blocks > 1)}_{operands}"
    return f"v_mfma_{d}_{shape}{a}{'_1k' * (a == 'bf16' and atom.layout('a').slots == 4)}"


def modifiers(atom):
    signs = [int(name[0] == "s") for name in atom.types[1:3]]
    signed = atom.family == "rdna_wmma" and any(signs)
    selector = [f"{'abid' if atom.family == 'mfma' else 'index_key'}:{atom.selector}"] * bool(atom.selector)
    return selector + ["neg_lo:[{},{},0]".format(*signs)] * signed + ["clamp"] * ("SATURATE" in atom.name)


def assembly(source, target, options, folder):
    Path(folder, "k.hip").write_text(source)
    bare = ["--cuda-device-only", "-nogpulib", "-nogpuinc"]
    zig("clang", "-xhip", f"--offload-arch={target}", *bare, *options, "-O3", "-Werror", "-Wall", "-Wno-missing-braces",
        "-S", "k.hip", "-o", "k.s", folder=folder)  # fmt: skip
    return Path(folder, "k.s").read_text()


@pytest.mark.parametrize(("arch", "lanes"), AMD_WAVES)
def test_clang_emits_each_amd_instruction(arch, lanes, tmp_path):
    cases = [(atom, kernel) for atom in some(atoms(arch=arch), 7) if atom.lanes == lanes for kernel in KERNELS]
    cases += [(atom.with_selector(n), kernel) for atom, kernel in cases[2::3] for n in range(1, atom.selectors)]
    for target in get_arch(arch).targets:
        sources = [get_backend("amd").emit(*case) for case in cases]
        text = assembly(joined(sources), target, [*compiler_options(cases[0][0]), CUPY_FLUSH], tmp_path)
        bodies = re.findall(r"^kernel_\d+:(.*?)\.end_amdhsa_kernel", text, re.S | re.M)
        for (atom, _), body in zip(cases, bodies, strict=True):
            found = re.findall(r"(v_s?(?:mfma|wmma)c?_\w+) (?:\S+, ){3}\S+(.*)", body)
            assert {(name, *rest.split()) for name, rest in found} == {(mnemonic(atom), *modifiers(atom))}, atom
            assert ".amdhsa_float_denorm_mode_32 3" in body, "subnormals are flushed"
            assert (".amdhsa_wavefront_size32 1" in body) == (lanes == 32)
        cases = [case for case in cases if case[1] == "mma"]  # enough for the architecture's smaller chips


def test_cupys_flag_alone_would_flush(tmp_path):
    source = get_backend("amd").emit(get_atom("CDNA3_16x16x4_F32F32F32F32"))
    assert ".amdhsa_float_denorm_mode_32 0" in assembly(source, "gfx942", [CUPY_FLUSH], tmp_path)


# In a process of its own, since hiprtc aborts on an instruction that the target lacks.
HIPRTC = """
import ctypes, json, sys
hiprtc, program, size = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), ctypes.c_size_t()
options = [option.encode() for option in json.loads(sys.argv[2])]
hiprtc.hiprtcCreateProgram(ctypes.byref(program), open("k.hip", "rb").read(), b"k.hip", 0, None, None)
failed = hiprtc.hiprtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
part = "ProgramLog" if failed else "Code"
hiprtc[f"hiprtcGet{part}Size"](program, ctypes.byref(size))
hiprtc[f"hiprtcGet{part}"](program, output := ctypes.create_string_buffer(size.value))
if failed:
    sys.exit(output.value.decode())
open("k.hsaco", "wb").write(output.raw)
"""


@pytest.mark.parametrize(("arch", "lanes"), AMD_WAVES)
def test_hiprtc_builds_every_atom(arch, lanes, tmp_path):
    library, found = hiprtc(), some([atom for atom in atoms(arch=arch) if atom.lanes == lanes], 4)
    cases = [(atom, "mma") for atom in found] + [(found[0], "gemm"), (found[0], "registers")]
    (tmp_path / "k.hip").write_text(joined([get_backend("amd").emit(*case) for case in cases]))
    target = {"gfx90a": "gfx90a:sramecc+:xnack-", "gfx942": "gfx942:sramecc+:xnack-"}.get(arch, arch)
    options = [f"--offload-arch={target}", "--std=c++17", *compiler_options(found[0]), CUPY_FLUSH]
    run(sys.executable, "-c", HIPRTC, library, json.dumps(options), folder=tmp_path)
    code = (tmp_path / "k.hsaco").read_bytes()
    assert code.startswith(b"\x7fELF")
    assert len(set(re.findall(rb"kernel_\d+\.kd", code))) == len(cases)
    assert code.count(b".wavefront_size" + bytes([lanes])) == len(cases)  # the metadata is MessagePack


def test_hiprtc_builds_the_kernels_of_backend_gpu(tmp_path):
    library, gpu = hiprtc(), Gpu(0, "amd", "", "gfx942", 1, "", "")
    unit = get_atom("SM80_16x8x16_F32BF16BF16F32").arithmetic
    sources = [gemm_source(unit, Block(64, 32, 4, 4), narrow) for narrow in (True, False)]
    sources.append(thin_source(get_atom("SM80_16x8x16_F32F16F16F32").arithmetic, Strip("a", 8, sparse_group=4))[0])
    kernel, team = get_graded("attention", "flash"), GpuTeam(unit, Shape(Block(16, 64, 2, 4), 6), narrow=True)
    form = Form(kernel.softmax, kernel.tiles[0], kernel.blocks, "", 64, 64, None, None, 16, unit.a, F32, None, None)
    sources.append(team.kernel(Walk(team, form)))
    for source in [*sources, elementwise_source(Convert(F32, unit.a, "up", "ieee"), [F32.code_dtype])]:
        (tmp_path / "k.hip").write_text(source)
        options = [f"--offload-arch={gpu.target}", "--std=c++17", *exact_options(gpu)]
        run(sys.executable, "-c", HIPRTC, library, json.dumps(options), folder=tmp_path)
        assert (tmp_path / "k.hsaco").read_bytes().startswith(b"\x7fELF")


def listings_of(sources, target, folder):
    Path(folder, "k.cl").write_text(joined(sources))
    ocloc("compile", "-file", "k.cl", "-device", target, "-output", "k", "-output_no_suffix", folder=folder)
    ocloc("disasm", "-file", "k.bin", "-device", target, "-dump", "out", folder=folder)
    return [Path(folder, f"out/.text.kernel_{index}.asm").read_text() for index in range(len(sources))]


def dpas_lines(sources, target, folder):
    """The form of each kernel's dpas instructions: (M, N, then the types of D, C, B and A)."""
    listings = listings_of(sources, target, folder)
    form = r"dpas\.8x(\d) +\((\d+)\|M0\)" + r" +r\S+:(\w+)" * 4  # not the dummy that dg2 needs, whose C is null
    return [re.findall(form, listing) for listing in listings]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("arch", ["pvc", "bmg", "dg2"])
def test_ocloc_emits_each_dpas(arch, kernel, tmp_path):
    tags = {"f32": "f", "f16": "hf", "bf16": "bf", "s32": "d", "s8": "b", "u8": "ub"}
    found = some(atoms(arch=arch), 13)
    for atom, lines in zip(
        found, dpas_lines([get_backend("intel").emit(a, kernel) for a in found], arch, tmp_path), strict=True
    ):
        d, a, b, c = (tags.get(name, name) for name in atom.types)
        assert set(lines) == {(str(atom.shape.m), str(atom.shape.n), d, c, b, a)}, atom


def test_dg2_silently_drops_the_atoms_of_other_chips(tmp_path):
    """So the backend has to refuse them, and the test above has to look for the instruction."""
    assert dpas_lines([get_backend("intel").emit(get_atom("XE_8x16x16_F32F16F16F32"))], "dg2", tmp_path) == [[]]


def amd_main_loop(text):
    """Clang marks each block with the loop that it is in."""
    loops = {}
    for block in re.split(r"\n(?=\.LBB|; %bb)", text):
        if found := re.match(r".*Header=(BB\w+)|\.L(BB\w+):.*Loop Header", block):
            loops[found[1] or found[2]] = loops.get(found[1] or found[2], "") + block + "\n"
    (loop,) = (loop for loop in loops.values() if "global_load" in loop)
    return loop


def intel_main_loop(listing):
    """From a label to a jump back to it."""
    loops = re.findall(r"^(L\d+):$(?=(.*?jmpi +\1\b))", listing, re.S | re.M)
    (loop,) = (loop for _, loop in loops if "load.ugm" in loop and "dpas" in loop)
    return loop


def per_stage(atom, vendor):
    tiling = tilings(atom, vendor).large
    return tiling.steps * math.prod(tiling.repeats)


@pytest.mark.parametrize(
    "name",
    some(
        [
            "CDNA3_16x16x16_F32F16F16F32",
            "CDNA3_32x32x8_F32BF16BF16F32",
            "CDNA2_32x32x8_F32F16F16F32",
            "RDNA4_16x16x16_F32BF16BF16F32",
            "RDNA3_16x16x16_F32F16F16F32",
            "CDNA3_16x16x32_F32E4M3FNUZE4M3FNUZF32",
            "CDNA3_16x16x32_S32S8S8S32",
        ],
        7,
    ),
)
def test_amds_main_loop_has_wide_loads_and_no_spills(name, tmp_path):
    atom = get_atom(name)
    text = assembly(get_backend("amd").emit(atom, "tiled"), atom.target, compiler_options(atom), tmp_path)
    loop = amd_main_loop(text)
    issued = len(re.findall("v_mfma|v_wmma", loop))
    assert "; ScratchSize: 0" in text
    assert issued == per_stage(atom, "amd") >= 16
    assert {*re.findall(r"(?:global|flat|buffer)_load_(\w+)", loop)} in ({"dwordx4"}, {"b128"})
    assert {*re.findall(r"ds_(?:write|store)_?(\w+)", loop)} == {"b128"}
    reads = re.findall(r"ds_(?:read|load)\w*_([a-z]\d+)", loop)
    assert set(reads) <= {"b64", "b128"}
    assert 0 < len(reads) <= 1.5 * issued
    assert len(re.findall(r"^\tv_", loop, re.M)) <= 5 * issued


@pytest.mark.parametrize(
    ("name", "arch"),
    some(
        [
            ("XE_8x16x16_F32BF16BF16F32", "bmg"),
            ("XE_8x16x32_S32S8S8S32", "pvc"),
            ("XE_8x16x8_F32TF32TF32F32", "pvc"),
            ("XE_8x8x16_F32F16F16F32", "dg2"),
        ],
        7,
    ),
)
def test_intels_main_loop_has_block_reads_and_no_spills(name, arch, tmp_path):
    atom = get_atom(name, arch)
    (listing,) = listings_of([get_backend("intel").emit(atom, "tiled")], arch, tmp_path)
    loop = intel_main_loop(listing)
    assert "spill_size" not in (tmp_path / "out/.ze_info").read_text()
    assert len(re.findall(r"dpas\.8x8 \S+ +r\S+ +r", loop)) == per_stage(atom, "intel") >= 4
    assert set(re.findall(r"(?:load|store)\.ugm\.(\w+)", loop)) == {"d32x4"}
    assert set(re.findall(r"store\.slm\.(\w+)", loop)) == {"d32x4"}
    assert set(re.findall(r"load\.slm\.(\w+)", loop)) == {"d32x4", "d32x32t" if arch == "dg2" else "d32x64t"}


def test_the_attention_example_compiles_for_amd_and_intel(tmp_path):
    source = (Path(__file__).parents[2] / "examples" / "portable_attention.c").read_text()
    for name in ("CDNA3_16x16x16_F32F16F16F32", "RDNA3_16x16x16_F32BF16BF16F32_W64"):
        atom = get_atom(name)
        assert mnemonic(atom) in assembly(header(atom) + source, atom.target, compiler_options(atom), tmp_path)
    source = header("XE_8x16x16_F32F16F16F32", arch="bmg") + source.replace(" attention(", " kernel_0(")
    assert set(dpas_lines([source], "bmg", tmp_path)[0]) == {("8", "16", "f", "f", "hf", "hf")}
