"""What backends `x86` and `arm` share: checking a binding's features, and running its kernels on all cores."""

import itertools
import math
import os
import pickle
import signal
import struct
import subprocess
import sys
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ....codegen.cpu_instructions import InstructionGemm, registers_kernel
from ....codegen.cpu_registers import MACHINES, TILES, Group, Instruction, instruction_of
from ....codegen.fragments import title_of
from ....codegen.llvm_function import MACHINE
from ....errors import BackendError, UnsupportedError
from ....isa import Atom
from ....numerics import decode
from ....spec import catalog
from ....support import ceil_div, listed, round_up
from ...drivers import crew, native
from ...job import Job
from ...memory import Array, Device, Memory
from ..base import HardwareBackend

_STEPS_AT_ONCE = 1 << 11  # of whole groups, that are worth handing to another thread
_TILE_STEPS_AT_ONCE = 1 << 7
_BRIEF_STEPS = 1 << 21  # for each thread, for which Ctrl-C can wait
_WORTH_ALIGNING = 1 << 16  # bytes
_A_PANEL_BYTES = 1 << 15
_B_PANELS_BYTES = 1 << 18
_KEPT_STRIP_BYTES = 1 << 20
_MAX_ROWS, _MAX_COLUMNS = 1024, 256  # of a block
_job_numbers = itertools.count(0x5EED << 40)  # unlike anything that another kernel leaves in the scratch
_TRIAL_SECONDS = 120
_TRIAL = "import pickle, sys; backend, atom = pickle.load(sys.stdin.buffer); backend().build_and_run(atom)"


class Processor(NamedTuple):
    name: str
    features: frozenset[str]  # by LLVM's names
    emulated: bool


class ProcessorBackend(HardwareBackend):
    @abstractmethod
    def inspect(self) -> Processor:
        """Called only on the right kind of machine."""

    def prepare(self, instruction: Instruction) -> None:
        """Get what else the instruction needs of the system, or raise UnsupportedError."""

    @cached_property
    def processor(self) -> Processor:
        if MACHINES[self.language] != MACHINE:
            raise BackendError(
                f"Backend {self.name} needs a Python for {MACHINES[self.language]}, and this one is for {MACHINE}."
            )
        return self.inspect()

    @cached_property
    def _shipped(self) -> list[Instruction]:
        arch = MACHINES[self.language]
        return [instruction_of(entry.on(arch), self.language) for entry in catalog.builtin_entries(arch)]

    @cached_property
    def _device(self) -> Device:
        import llvmlite

        processor, target = self.processor, native.processor()[0]
        if not any(processor.features.issuperset(each.features) for each in self._shipped):
            raise BackendError(f"{processor.name} has no matrix or dot-product instructions.")
        known = (each.name for each in catalog.architectures() if each.vendor == self.name and target in each.targets)
        arch = next(known, MACHINE)
        return Device(processor.name, arch, toolkit=f"llvmlite {llvmlite.__version__}", stand_in=processor.emulated)

    def device(self) -> Device:
        return self._device

    def _check_binding(self, atom: Atom) -> None:
        if self.language not in atom.bindings:
            super()._check_binding(atom)
        instruction_of(atom, self.language)

    def _check(self, atom: Atom, device: Device) -> None:
        self._check_binding(atom)
        instruction = instruction_of(atom, self.language)
        if missing := [name for name in instruction.features if name not in self.processor.features]:
            raise UnsupportedError(
                f"{atom.name} needs {listed(missing)}, which {device.name} ({device.arch}) lacks or its system hides. "
                "Backend cpu runs the model of any atom."
            )
        # An emulator is no chip in particular.
        super()._check(atom, replace(device, arch=atom.arch) if device.stand_in else device)
        self.prepare(instruction)

    def admit(self, atom: Atom, arrays: Any = ()) -> Memory:
        if (self.memory, atom) not in self._tried:
            self.check(atom)
            self._try_elsewhere(atom)
            self._try_ones(atom)
            self._tried.add((self.memory, atom))
        return self.memory

    def _try_ones(self, atom: Atom) -> None:
        sums = decode(atom.arithmetic.d, self.launch(self.memory, _ones(atom, *atom.shape)))
        if (wrong := sums[sums != atom.shape.k]).size:
            raise BackendError(
                f"{atom.name} failed its trial on {self.device().name}: a sum of {atom.shape.k} ones is {wrong[0]}. "
                "Check its binding or, under an emulator, use a newer one."
            )

    def _try_elsewhere(self, atom: Atom) -> None:
        """LLVM ends the process over bad assembly, as a missing instruction does. So a new binding runs in another."""
        own = instruction_of(atom, self.language)
        if any(replace(each, atom=atom) == own for each in self._shipped):
            return
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            trial = subprocess.run(
                [sys.executable, "-c", _TRIAL],
                input=pickle.dumps((type(self), atom)),
                capture_output=True,
                timeout=_TRIAL_SECONDS,
                env=environment,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise BackendError(f"The {self.language} binding of {atom.name} never ends.") from None
        if trial.returncode:
            said = trial.stderr.decode(errors="replace").strip()[:600]
            cause = signal.strsignal(-trial.returncode) if trial.returncode < 0 else "an error"
            raise BackendError(
                f"The {self.language} binding of {atom.name} ended its trial, in a process of its own, with: {cause}. "
                f"Check its assembly, and that it names every feature that it needs.\n{said}".strip()
            )

    def build_and_run(self, atom: Atom) -> None:
        """Once with every register that any kernel uses."""
        instruction = instruction_of(atom, self.language)
        self.prepare(instruction)
        (m, n, k), (down, across) = atom.shape, instruction.file.group
        self.launch(self.memory, _ones(atom, m * down, n * across, k))

    def kernel_source(self, atom: Atom, kernel: str) -> str:
        instruction = instruction_of(atom, self.language)
        if kernel == "registers":
            function, result = registers_kernel(instruction)
        elif kernel not in ("mma", "gemm"):
            raise UnsupportedError(f"Backend {self.name} has no {kernel}; it has the kernels mma, gemm and registers.")
        else:
            function, result = InstructionGemm(
                instruction, instruction.file.group if kernel == "gemm" else (1, 1)
            ).build()
        return f"; {title_of(atom)}, in LLVM's IR for {function.machine}\n{function.text(result)}\n"

    def launch(self, memory: Any, job: Job) -> Array:
        (batch, m, n, k), instruction = job.extents, instruction_of(job.atom, self.language)
        plan = _plan(instruction, batch, m, n, k, native.thread_count())
        d, claims = _on_a_cache_line((batch, m, n), plan.dtype), np.zeros(plan.strips, np.int64)
        arrays = d, job.a, job.b, native.ZEROS if job.c is None else job.c
        arguments = next(_job_numbers), batch, id(claims), *plan.sizes, *map(id, arrays)
        crew.run(plan.kernel, arguments, *plan.sharing)
        return d

    def launch_registers(self, memory: Any, atom: Atom, registers: Mapping[str, Array]) -> Array:
        words = {role: np.dtype(f"u{max(4, atom.layout(role).slot_bits // 8)}") for role in "abc"}
        a, b, d = (
            np.ascontiguousarray(registers[role]).view(word).swapaxes(1, 2).copy() for role, word in words.items()
        )
        _registers(instruction_of(atom, self.language))(struct.pack("3q", id(a), id(b), id(d)), 0, len(d))
        return d.swapaxes(1, 2).copy().view(np.uint32)


def _on_a_cache_line(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array. NumPy's own start anywhere, so that each store of a vector would touch two lines."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def _ones(atom: Atom, m: int, n: int, k: int) -> Job:
    a, b = (atom.operands[role].format for role in "ab")
    return Job(atom, np.full((1, m, k), a.one, a.code_dtype), np.full((1, k, n), b.one, b.code_dtype))


class _Plan(NamedTuple):
    kernel: native.Native
    dtype: np.dtype[Any]
    strips: int
    sizes: tuple[int, ...]  # the kernel's arguments from m to where its scratch's parts start
    sharing: tuple[int, int, int, int]  # the crew's, from the scratch on


@lru_cache(1024)
def _plan(instruction: Instruction, batch: int, m: int, n: int, k: int, threads: int) -> _Plan:
    tile, (down, across) = instruction.atom.shape, instruction.file.group
    gemm, kernel = _gemm(instruction, (down if m > tile.m else 1, across if n > tile.n else 1))
    rows, columns, steps = ceil_div(m, gemm.d.shape[0]), ceil_div(n, gemm.d.shape[1]), ceil_div(k, tile.k)
    block = _block_shape(gemm, batch, rows, columns, steps, threads)
    strips, each = batch * ceil_div(columns, block[1]), block[0] * block[1] * (steps + 4)
    sections = (round_up(size, 64) for size in gemm.scratch_bytes(*block, steps > block[2]))
    *starts, scratch = itertools.accumulate(sections, initial=64)
    blocks, at_once = strips * ceil_div(rows, block[0]), ceil_div(_worth_a_thread(gemm), each)
    return _Plan(
        kernel, gemm.d.dtype, strips, (m, n, k, *block, *starts), (scratch, blocks, at_once, _BRIEF_STEPS // each)
    )


def _worth_a_thread(gemm: InstructionGemm) -> int:
    """Steps of whole groups."""
    return _TILE_STEPS_AT_ONCE if gemm.instruction.file is TILES else _STEPS_AT_ONCE


def _block_shape(
    gemm: InstructionGemm, batch: int, rows: int, columns: int, steps: int, threads: int
) -> tuple[int, int, int]:
    """A block's groups down and across, and the steps in a run of K.

    A's panel fits the first-level cache and B's panels the second. Each block packs its own, so blocks are as large
    as will share out evenly.
    """
    down, across = ceil_div(rows * gemm.d.shape[0], _MAX_ROWS), ceil_div(columns * gemm.d.shape[1], _MAX_COLUMNS)
    deepest = min(_A_PANEL_BYTES // gemm.a.bytes, _B_PANELS_BYTES // (ceil_div(columns, across) * gemm.b.bytes))
    depth = ceil_div(steps, ceil_div(steps, deepest))
    width = ceil_div(columns, across)
    is_long = batch * rows * columns * steps >= threads * _STEPS_AT_ONCE
    if gemm.instruction.file is TILES and threads > 1 and is_long and steps * width * gemm.b.bytes <= _KEPT_STRIP_BYTES:
        # A core whose twin also uses AMX runs at half speed. With all of a strip's B kept, small blocks cost little.
        height = max(1, min(ceil_div(_STEPS_AT_ONCE, width * steps), rows * across * batch // threads))
        return min(height, rows), width, steps
    while True:
        height, width = ceil_div(rows, down), ceil_div(columns, across)
        blocks = batch * ceil_div(rows, height) * ceil_div(columns, width)
        if (
            blocks % threads == 0
            or blocks >= 4 * threads
            or height * width * steps <= _worth_a_thread(gemm)
            or height * width == 1
        ):
            return height, width, depth
        if height == 1 or (width > 1 and width * gemm.d.shape[1] >= height * gemm.d.shape[0]):
            across += 1
        else:
            down += 1


@cache
def _gemm(instruction: Instruction, group: Group) -> tuple[InstructionGemm, native.Native]:
    gemm = InstructionGemm(instruction, group)
    return gemm, native.compile_function(*gemm.build())


@cache
def _registers(instruction: Instruction) -> native.Native:
    return native.compile_function(*registers_kernel(instruction))
