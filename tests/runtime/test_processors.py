"""Backends x86 and arm. What this processor has runs on it, and test_under_qemu.py repeats these tests on Arm."""

import ctypes
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from llvmlite import binding as llvm

import mmaengine
from mmaengine import Job, get_atom, get_backend
from mmaengine.api import run
from mmaengine.codegen.cpu_registers import MACHINES, TILES, instruction_of
from mmaengine.codegen.llvm_function import MACHINE
from mmaengine.equivalence.selection import choose_atoms, firsts
from mmaengine.errors import BackendError, UnsupportedError
from mmaengine.runtime.drivers import native
from mmaengine.runtime.hardware.cpus import base, x86
from mmaengine.runtime.models import cpu_shortcuts
from mmaengine.runtime.models.cpu import CpuBackend
from mmaengine.samples import sample
from mmaengine.spec import catalog

NAME = "arm" if MACHINE == "aarch64" else "x86"
MODELS = CpuBackend(takes_shortcuts=False)
THOROUGH = os.environ.get("CI") == "true"


@pytest.fixture(scope="module")
def own():
    try:
        return choose_atoms(get_backend(NAME))[0]
    except BackendError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def one_of_each_family(own):
    return firsts(own, lambda atom: atom.family)


def test_this_processor_gives_its_models_bits(own, one_of_each_family):
    report = mmaengine.verify(NAME, own if THOROUGH else one_of_each_family, outputs=100_000)
    assert report.passed, str(report)
    assert {row.source for row in report.rows} == {os.environ.get("EXPECTED_SOURCE", "hardware")}


def test_any_shape_and_strides_give_the_models_bits(one_of_each_family, monkeypatch):
    rng = np.random.default_rng(0)
    arrangements = [
        lambda x: x,
        lambda x: x.swapaxes(1, 2).copy().swapaxes(1, 2),
        lambda x: x[:, ::-1].repeat(2, axis=2)[:, ::-1, ::2],
        lambda x: np.broadcast_to(x[:1, :1], x.shape),
        lambda x: np.broadcast_to(x[:, :1, :1], x.shape),
    ]
    monkeypatch.setattr(base, "_plan", base._plan.__wrapped__)
    for atom, arrange in itertools.product(one_of_each_family, arrangements):
        shape = [int(rng.integers(4 * extent + 1, 9 * extent)) for extent in atom.shape]
        job = sample(atom, 3, "normal", seed=shape, shape=shape).map(arrange)
        # Small blocks, so that there are several, each with several runs of K.
        for block, each in (((2, 1, 2), job), ((1, 1, 9), Job(atom, job.a, job.b))):
            monkeypatch.setattr(base, "_block_shape", lambda *_, block=block: block)
            assert np.array_equal(run(each, NAME), run(each, "reference")), (atom, shape)


def test_threads_share_out_jobs_that_follow_closely(own, monkeypatch):
    monkeypatch.setattr(base, "_worth_a_thread", lambda gemm: 16)
    monkeypatch.setattr(base, "_plan", base._plan.__wrapped__)
    monkeypatch.setenv("MMAENGINE_THREADS", "3")
    monkeypatch.setattr(base, "_block_shape", lambda *_: (1, 1, 2))
    m, n, k = own[0].shape
    jobs = [sample(own[0], batch, "normal", batch, (min(17 * m, 70), 9 * n // 2, 2 * k)) for batch in (1, 2, 3, 7)]
    expected = [run(job, "reference") for job in jobs]
    with ThreadPoolExecutor(2) as callers:
        results = callers.map(lambda job: run(job, NAME), jobs * 25)
        assert all(map(np.array_equal, results, expected * 25))


def test_registers_follow_the_layouts(own, one_of_each_family):
    for atom in own if THOROUGH else one_of_each_family:
        job = sample(atom, 12)
        matrices = {role: mmaengine.from_bits(job.operands[role], atom.operands[role].format) for role in "abc"}
        registers = [mmaengine.pack(matrix, atom, role) for role, matrix in matrices.items()]
        real, model = (mmaengine.run_registers(*registers, atom=atom, backend=name) for name in (NAME, "reference"))
        assert np.array_equal(real, model), atom


def float_state(new=None):
    """The thread's modes and flags, after setting them to `new`. Our kernels restore both, so this has its own."""
    if MACHINE == "aarch64":
        lines = ["ldp x9, x10, [$0]", "msr fpcr, x9", "msr fpsr, x10"] if new else []
        lines, clobbered = [*lines, "mrs x9, fpcr", "mrs x10, fpsr", "stp x9, x10, [$0]"], "~{x9},~{x10}"
    else:
        lines, clobbered = [*(["ldmxcsr ($0)"] if new else []), "stmxcsr ($0)"], "~{flags}"
    call = f'call void asm sideeffect "{chr(10).join(lines)}", "r,{clobbered},~{{memory}}"(ptr %state)'
    source = f"define i64 @run(ptr %state, i64 %x, i64 %y) {{\n{call}\nret i64 0\n}}"
    function = native.compile_function(type("Text", (), {"text": lambda self, result: source})(), None)
    state = ctypes.create_string_buffer(new or bytes(16), 16)
    return lambda: (function(state, 0, 0), state.raw)[1]


def test_the_callers_float_state_neither_matters_nor_changes(one_of_each_family):
    # Flushing, rounding up, one flag and, on Arm, default NaNs and the other bf16 arithmetic.
    words = [1 << 25 | 1 << 24 | 1 << 22 | 1 << 13, 2] if MACHINE == "aarch64" else [0x1F80 | 0x8040 | 0x4000 | 4, 0]
    jobs = [(sample(atom, 48), NAME) for atom in one_of_each_family]
    jobs.append((sample(get_atom("CDNA3_16x16x4_F32F32F32F32"), 22), "cpu"))
    read, disturb = float_state(), float_state(np.array(words, np.uint64).tobytes())
    for job, name in jobs:
        expected, backend = run(job, "reference"), get_backend(name)
        backend.multiply(job)
        restore = float_state(read())
        try:
            before, got, after = disturb(), backend.multiply(job), read()
        finally:
            restore()
        assert before[:4] != read()[:4]
        assert np.array_equal(got, expected)
        # Python's own arithmetic may have raised the flag for an inexact result.
        assert not ((np.frombuffer(before, "u8") ^ np.frombuffer(after, "u8")) & ~np.uint64([0x20, 0x10])).any()


def with_binding(atom, text):
    return replace(atom, name="MINE", bindings={NAME: text})


def test_a_missing_feature_is_an_error(own):
    with pytest.raises(UnsupportedError, match=r"needs no-such-unit, which .* lacks"):
        mmaengine.gemm([[1]], [[1]], atom=with_binding(own[0], "no-such-unit: nop $d, $a, $b"), backend=NAME)
    other = "x86" if NAME == "arm" else "arm"
    with pytest.raises(BackendError, match=f"needs a Python for {MACHINES[other]}"):
        get_backend(other).device()


@pytest.mark.skipif(NAME != "x86", reason="it is x86's")
def test_amx_needs_permission(own, monkeypatch):
    backend, atom = x86.X86Backend(), get_atom("tdpbf16ps", "x86_64")
    backend.processor = backend.processor._replace(features={"amx-tile", "amx-bf16"}, emulated=True)
    monkeypatch.setattr(x86, "tile_permission", lambda: "Operation not permitted")
    with pytest.raises(UnsupportedError, match=r"does not let this process use AMX \(Operation not permitted\)"):
        mmaengine.gemm([[1]], [[1]], atom=atom, backend=backend)


@pytest.mark.skipif(NAME != "x86", reason="an emulated Python cannot start another")
def test_a_users_binding_is_tried_in_another_process(own):
    atom = own[-1]
    good = atom.bindings[NAME]
    cases = {good + ' "nonsense': "an error", good + "\nud2": "Illegal instruction"}
    for text, cause in list(cases.items())[: None if THOROUGH else 1]:
        get_backend(NAME).check(with_binding(atom, text))  # planning assembles nothing
        with pytest.raises(BackendError, match=f"ended its trial.*{cause}"):
            mmaengine.gemm([[1]], [[1]], atom=with_binding(atom, text), backend=NAME)
    if THOROUGH:
        with pytest.raises(BackendError, match="ones is"):
            mmaengine.gemm([[1]], [[1]], atom=with_binding(atom, f"{good}\n{good.split(':')[1]}"), backend=NAME)
    assert mmaengine.gemm([[3]], [[5]], atom=with_binding(atom, good + "\nnop"), backend=NAME) == 15


def test_a_binding_or_layout_that_cannot_work_is_named():
    atom = get_atom("vdpbf16ps")
    with pytest.raises(UnsupportedError, match="must start with the processor's features"):
        get_backend("x86").emit(replace(atom, bindings={"x86": "vdpbf16ps $d, $a, $b"}))
    with pytest.raises(UnsupportedError, match="each must fill one register"):
        get_backend("x86").emit(replace(get_atom("SM80_16x8x16_F32BF16BF16F32"), bindings=atom.bindings))


@pytest.mark.skipif(NAME != "x86", reason="llvmlite has only the assembler of its own machine")
def test_every_x86_binding_assembles_to_its_instruction():
    native.processor()  # which starts LLVM
    machine = llvm.Target.from_triple("x86_64-linux-gnu").create_target_machine("graniterapids")
    for entry in catalog.entries("x86_64"):
        atom = entry.on("x86_64")
        text = machine.emit_assembly(llvm.parse_assembly(get_backend("x86").emit(atom, "registers")))
        assert f"\t{atom.aliases[0].removesuffix('.vex')}\t" in text
        assert ("ldtilecfg" in text) == (instruction_of(atom, "x86").file is TILES)


@pytest.mark.parametrize("types", ["S8S8", "S8U8", "U8S8", "U8U8", "S4U4"])
def test_backend_cpu_multiplies_integers_on_the_processor(own, types):
    if get_backend(NAME).source != "hardware":
        assert cpu_shortcuts.multiply_natively(sample(get_atom("SM80_16x8x32_S32S8S8S32"))) is None
        return
    name = f"SM80_16x8x32_S32{types}S32"
    job = sample(get_atom(name), 4, shape=(37, 70, 101))
    assert np.array_equal(cpu_shortcuts.multiply_natively(job), run(job, "reference"))
    clamped = job.replace(atom=get_atom(name + "_SATURATE"))
    assert cpu_shortcuts.multiply_natively(clamped) is None
    from_zero = Job(clamped.atom, job.a, job.b)
    assert np.array_equal(cpu_shortcuts.multiply_natively(from_zero), run(from_zero, "reference"))


def test_backend_cpu_takes_only_shortcuts_that_have_the_same_bits(own, monkeypatch):
    assert cpu_shortcuts.multiply_natively(sample(get_atom("SM80_16x8x16_F32BF16BF16F32"))) is None
    calls, real = [], cpu_shortcuts.multiply_natively
    monkeypatch.setattr(cpu_shortcuts, "multiply_natively", lambda job: calls.append(job) or real(job))
    job = sample(own[0], 2, shape=(128, 130, 131))
    assert np.array_equal(run(job, "cpu"), run(job, MODELS))
    assert len(calls) == 1


@pytest.mark.skipif(NAME != "x86", reason="it is slow under QEMU")
def test_what_probe_finds_here_loads_and_runs_here(own, tmp_path):
    atom = min(own, key=lambda atom: (atom.shape.k, atom.types[0]))
    mmaengine.probe(NAME, atom).save(tmp_path / "found.yaml", "FOUND")
    with catalog.isolated():
        (found,) = mmaengine.load_specs(tmp_path / "found.yaml")
        assert (found.arithmetic, found.evidence) == (atom.arithmetic, "measured")
        assert mmaengine.verify(NAME, found)
