"""The rules that hold for every vendor's hardware: which atoms may run, and the trial before the first does."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...codegen.fragments import fragments
from ...errors import ArgumentError, BackendError, UnsupportedError, known_name
from ...isa import FACTORS, Atom, Layout
from ...numerics import F32
from ...spec.catalog import get_atom
from ..backend import Backend
from ..evaluation import evaluate
from ..job import Job
from ..memory import Array, Device, Memory

KERNELS = ("mma", "gemm", "registers")


class HardwareBackend(Backend):
    hardware = True
    language: str

    def __init__(self) -> None:
        self._tried: set[tuple[Memory, Atom]] = set()

    @abstractmethod
    def kernel_source(self, atom: Atom, kernel: str) -> str: ...

    @abstractmethod
    def launch(self, memory: Any, job: Job) -> Array: ...

    @abstractmethod
    def launch_registers(self, memory: Any, atom: Atom, registers: Mapping[str, Array]) -> Array: ...

    def memory_of(self, arrays: Iterable[Array]) -> Memory:
        """The device that is to run on these arrays."""
        return self.memory

    def device(self) -> Device:
        return self.memory.device()

    def check(self, atom: Atom) -> None:
        self._check(atom, self.device())

    def emit(self, atom: str | Atom, kernel: str = "mma") -> str:
        atom, kernel = get_atom(atom), known_name("kernel", kernel, KERNELS)
        self._check_binding(atom)
        if kernel == "gemm":
            atom.check_chains(in_registers=True)
        return self.kernel_source(atom, kernel)

    def multiply(self, job: Job) -> Array:
        if job.extents[3] > job.atom.shape.k:
            job.atom.check_chains(in_registers=True)
        return self.launch(self.admit(job.atom, job.operands.values()), job)

    def run_registers(self, atom: Atom, registers: Mapping[str, Array]) -> Array:
        """An operand in shared memory, as wgmma's B is, is given as (batch, rows, columns) codes."""
        for role, given in registers.items():
            layout = atom.operands[role].layout
            shape = (len(registers["a"]), atom.lanes, layout.registers) if isinstance(layout, Layout) else None
            if shape and (given.shape != shape or given.dtype != np.uint32):
                raise ArgumentError(
                    f"The registers of {role.upper()} are {given.dtype} {given.shape}, "
                    f"but {atom.name} takes uint32 {shape}: (batch, lanes, registers)."
                )
        return self.launch_registers(self.admit(atom, registers.values()), atom, registers)

    def admit(self, atom: Atom, arrays: Iterable[Array] = ()) -> Memory:
        """The device for these arrays, once the atom has passed its check and its trial there."""
        memory = self.memory_of(arrays)
        if (memory, atom) not in self._tried:
            self._check(atom, memory.device())
            self._try_out(memory, atom)
            self._tried.add((memory, atom))
        return memory

    def _check_binding(self, atom: Atom) -> None:
        if self.language not in atom.bindings:
            raise UnsupportedError(
                f"Backend {self.name} cannot run {atom.name}, which has no {self.language} binding. "
                "Backends cpu and gpu run the model of any atom."
            )
        fragments(atom)

    def _check(self, atom: Atom, device: Device) -> None:
        """Compilers abort, or silently drop an instruction that a chip lacks, so this comes before them."""
        self._check_binding(atom)
        if device.arch not in atom.archs:
            raise UnsupportedError(
                f"{device.name} ({device.arch}) has no {atom.name}, an instruction of {', '.join(atom.archs)}. "
                f"`mmaengine list --arch {device.arch}` shows its own, and backend cpu runs the model of any."
            )
        if device.arch != atom.arch:
            raise UnsupportedError(
                f"{device.name} ({device.arch}) does not compute for another architecture, so it cannot run "
                f"{atom.name} as {atom.arch}. Leave out arch=, or use backend gpu or cpu for the model."
            )

    def _try_out(self, memory: Memory, atom: Atom) -> None:
        """A kernel that builds may still lack the instruction, or flush subnormals: see it give one known answer.

        That depends on neither layout nor rounding: a tile of ones, or for f32 the least subnormal in B.
        """
        b = atom.operands["b"].format
        codes = {"a": atom.operands["a"].format.one, "b": 1 if b == F32 else b.one}
        if atom.arithmetic.traits.xors:
            codes["b"] = 0
        job = Job(atom, **{role: np.full((1, *atom.operand_shape(role)), codes[role]) for role in FACTORS}).padded()
        got = memory.download(self.launch(memory, job.map(memory.upload)))
        expected = evaluate(job.take(m=[0], n=[0])).item()
        if (wrong := got[got != expected]).size:
            device = memory.device()
            raise BackendError(
                f"{atom.name} failed its trial on {device.name}: a sum of {atom.shape.k} equal products has the bits "
                f"{wrong[0]:#x}, not {expected:#x}. Check its binding, or update the driver ({device.driver})."
            )
