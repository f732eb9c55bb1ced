"""NVIDIA's kernels through NVRTC and nvcc, which need no GPU. A sample by default; every binding when CI is true."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from importlib import import_module
from itertools import product

import pytest

from mmaengine.api.backends import get_backend
from mmaengine.errors import BackendError, UnknownNameError, UnsupportedError
from mmaengine.isa.atom import Operand
from mmaengine.runtime.drivers import cupy as cupy_runtime
from mmaengine.runtime.hardware.nvidia import indices, pipeline, plans
from mmaengine.runtime.hardware.nvidia.design import Design, Variant
from mmaengine.spec import catalog

NVIDIA = get_backend("nvidia")
EVERYTHING = os.environ.get("CI", "").lower() == "true"
ARCHS = ["sm70", "sm75", "sm80", "sm86", "sm89", "sm90", "sm100", "sm120"]
SAMPLE = [
    ("SM70_8x8x4_F32F16F16F32_NT", "sm75"),
    ("SM75_WMMA_8x8x32_S32U4U4S32_SATURATE", "sm80"),
    ("SM80_WMMA_8x8x4_F64F64F64F64", "sm86"),
    ("SM89_16x8x32_F16E4M3E5M2F16", "sm89"),
    ("SM90_64x24x16_F32BF16BF16F32", "sm90"),
    ("SM70_WMMA_32x8x16_F16F16F16F16", "sm100"),
    ("SM120_16x8x32_F32E2M1E3M2F32_MX", "sm120"),
]
BF16 = "SM80_16x8x16_F32BF16BF16F32"
WGMMA, FP8_WGMMA = "SM90_64x8x16_F32BF16BF16F32", "SM90_64x8x32_F32E4M3E4M3F32"
SPARSE_WGMMA = "SM90_64x8x32_F32BF16BF16F32_SPARSE"


@pytest.fixture(scope="module")
def nvrtc_version():
    try:
        return pytest.importorskip("cupy_backends.cuda.libs.nvrtc").getVersion()
    except (RuntimeError, OSError) as error:
        pytest.skip(f"no NVRTC: {error}")


def compile_for(atom, source):
    target = atom.implementation.architecture.targets[0]
    assert cupy_runtime.compile_source(source, [f"-arch={target}", "--std=c++17"]).startswith(b"\x7fELF")


def kernels_of(atom):
    return ["mma"] + ["gemm"] * (atom.types[0] == atom.types[3]) + ["registers"] * (atom.family != "wmma")


def issuable(arch):
    return [entry.on(arch) for entry in catalog.entries(arch) if entry.family != "tcgen05"]


@pytest.mark.parametrize(("name", "arch"), SAMPLE)
def test_each_kind_of_kernel_compiles(name, arch, nvrtc_version):
    atom = catalog.get_atom(name, arch)
    for kernel in kernels_of(atom):
        compile_for(atom, NVIDIA.emit(atom, kernel))


@pytest.mark.parametrize("arch", ARCHS)
def test_every_binding_compiles(arch, nvrtc_version):
    if arch == "sm70" and nvrtc_version >= (13, 0):
        pytest.skip("CUDA 13 dropped sm_70")
    atoms = [atom for atom in issuable(arch) if nvrtc_version >= (13, 1) or "_MX16" not in atom.name]
    for atom in atoms if EVERYTHING else atoms[::40]:
        is_wide = atom.shape.n > 32  # its mma kernel differs from a narrow one's only in taking a second to compile
        compile_for(atom, NVIDIA.emit(atom, "registers" if is_wide else "mma"))


def designs():
    """What large dense, sparse and scaled jobs take, and under CI every other plan."""
    for name, every, first in [(WGMMA, None, None), (SPARSE_WGMMA, None, None), (FP8_WGMMA, 128, "both")]:
        work = plans.Work(catalog.get_atom(name, "sm90"), 1, 8192, 8192, 8192, (True, True), every, bool(first))
        for plan, flipped, parts in plans.choices(work) if EVERYTHING else [plans.choose(work, 132)]:
            if not flipped:
                boxed = plan.height >= 64 and plan.width >= 32
                variant = Variant(c_run=0 if first else 2, boxed=boxed, parts=parts, scale_first=first)
                for shares_scale in (False, True) if first else (False,):
                    yield Design(work.atom, plan, variant._replace(shares_scale=shares_scale))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
@pytest.mark.parametrize("design", list(designs()), ids=lambda design: f"{design.atom.name}-{design.plan[:2]}")
def test_the_pipeline_neither_spills_nor_serialises(design, tmp_path):
    (tmp_path / "k.cu").write_text(pipeline.source(design))
    command = ["nvcc", "-std=c++17", "-gencode=arch=compute_90a,code=sm_90a", "-cubin", "-Xptxas=-v", "k.cu"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert " 0 bytes spill stores" in report
    assert not re.search("C75|warning", report)


@pytest.mark.parametrize("name", [WGMMA, FP8_WGMMA, SPARSE_WGMMA, "SM90_64x8x16_F32TF32TF32F32_SPARSE"])
def test_every_plan_suits_the_copy_engine_and_shared_memory(name):
    atom = catalog.get_atom(name, "sm90")
    for orders, every, n in product(product((True, False), repeat=2), (None, 128, 512), (5, 900)):
        work = plans.Work(atom, 1, 700, n, 4096, orders, every, scaled=every == 128)
        for plan, flipped, parts in plans.choices(work):
            placed = enumerate(orders[::-1] if flipped else orders)
            majors = [order or not plans.reads_in_place(atom, order, place) for place, order in placed]
            design = Design(atom, plan, Variant(*majors, parts=parts, scale_first="both" if work.scaled else None))
            assert design.stages >= 3
            for staged in (design.a, design.b):
                assert staged.line_bytes in (32, 64, 128)
                assert staged.lines // staged.sharers in range(8, 257, 8)
                assert staged.bytes % 1024 == 0


def test_thin_and_deep_products_spread_over_the_chip():
    atom = catalog.get_atom(WGMMA, "sm90")
    row = plans.choose(plans.Work(atom, 1, 1, 4096, 4096, (True, False)), 132)
    assert row.flipped
    assert row.plan.tiles(1, 4096, 1) >= 64
    assert plans.choose(plans.Work(atom, 1, 128, 128, 65536, (True, False), 1024), 132).parts == "apart"
    assert plans.choose(plans.Work(atom, 1, 4096, 4096, 4096, (True, False), 1024), 132).parts == "several"


@pytest.mark.parametrize(("size", "aligned"), [(1, True), (4, False)])
def test_the_packing_of_indices_compiles(size, aligned, nvrtc_version):
    compile_for(catalog.get_atom(SPARSE_WGMMA, "sm90"), indices.indices_source(size, aligned))


def test_the_audits_sampling_compiles(nvrtc_version):
    pytest.importorskip("torch")
    compile_for(catalog.get_atom(BF16, "sm80"), import_module("mmaengine.torch.sampling").kernel_source(6))


@pytest.mark.parametrize("arch", ARCHS)
def test_emit_needs_no_toolkit(arch):
    for atom in issuable(arch)[::15]:
        for kernel in kernels_of(atom):
            opcode = re.sub(
                r"m64n\d+",
                "m64n256" if kernel == "gemm" and pipeline.serves(atom) else r"\g<0>",
                atom.bindings["ptx"].split()[0],
            )
            assert f"{opcode} {{%0" in NVIDIA.emit(atom, kernel)


def test_an_altered_wgmma_is_not_replaced_by_the_shipped_one():
    atom = catalog.get_atom("SM90_64x8x16_F32BF16BF16F32", "sm90")
    negated = replace(atom, bindings={"ptx": atom.bindings["ptx"].replace("1, 1, 1,", "1, -1, 1,")})
    assert "m64n256k16" in NVIDIA.emit(atom, "gemm")
    assert "1, -1, 1, 0" in NVIDIA.emit(negated, "gemm")


def test_names_and_bindings_stay_inside_their_comment_and_string(nvrtc_version):
    atom = catalog.get_atom(BF16, "sm90")
    binding = '{ .reg .b32 t;\n mov.b32 t, %laneid; } /* "quoted" \\ */ ' + atom.bindings["ptx"]
    compile_for(atom, NVIDIA.emit(replace(atom, name="X\n#error\\", bindings={"ptx": binding})))


def test_a_faulty_binding_gives_the_compilers_words(nvrtc_version):
    atom = catalog.get_atom(BF16, "sm90")
    with pytest.raises(BackendError, match="m16n8k17"):
        compile_for(atom, NVIDIA.emit(replace(atom, bindings={"ptx": atom.bindings["ptx"].replace("k16", "k17")})))


def test_refusals_say_why():
    atom = catalog.get_atom(BF16)
    mixed = replace(atom, operands={**atom.operands, "a": Operand(atom.operands["a"].format, "tensor_memory")})
    for refused, kernel, reason in [
        (catalog.get_atom("SM100_64x8x16_F32F16F16F32"), "mma", "no ptx binding"),
        (catalog.get_atom("SM70_WMMA_16x16x16_F32F16F16F32"), "registers", "unspecified"),
        (catalog.get_atom("SM70_8x8x4_F32F16F16F16"), "gemm", "cannot chain"),
        (mixed, "mma", "cannot pass operand a"),
    ]:
        with pytest.raises(UnsupportedError, match=reason):
            NVIDIA.emit(refused, kernel)
    with pytest.raises(UnknownNameError, match="Did you mean gemm"):
        NVIDIA.emit(atom, "gem")


def test_without_cupy_the_error_says_how_to_install_it(monkeypatch):
    def missing(name):
        raise ModuleNotFoundError(name=name)

    monkeypatch.setattr(cupy_runtime, "import_module", missing)
    with pytest.raises(BackendError, match=r"not installed.*pip install '\.\[cuda\]'"):
        cupy_runtime.import_cupy.__wrapped__("nvidia")
