"""What every backend offers. A new one needs a name, `device` and `multiply`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal

from ..errors import UnsupportedError
from ..isa import Atom
from .drivers.host import HOST
from .fusion import Fusion
from .job import Job
from .memory import Array, Device, Memory
from .parts import run_fused, run_in_steps
from .schedule import PLAIN, Schedule

# A recording is of hardware; a stand-in is software in the instruction's place; of a function, nothing is known.
Source = Literal["hardware", "recording", "stand-in", "model", "function"]


class Backend(ABC):
    name: str
    hardware = False  # whether it issues the real instruction, rather than running a model
    language: str | None = None  # of the bindings that it compiles

    @property
    def memory(self) -> Memory:
        """Where a job's arrays must be."""
        return HOST

    @property
    def source(self) -> Source:
        """What its results are evidence of."""
        if self.device().stand_in:
            return "stand-in"
        return "hardware" if self.hardware else "model"

    @abstractmethod
    def device(self) -> Device:
        """The current device. Without one, a BackendError says what is missing and how to get it."""

    def check(self, atom: Atom) -> None:
        """Raise UnsupportedError unless this backend can run `atom`, as `atom.arch` computes it."""
        self.device()

    @abstractmethod
    def multiply(self, job: Job) -> Array:
        """A new C-contiguous (batch, m, n) array of D's codes, for an atom that passed `check`."""

    def multiply_fused(self, job: Job, fusion: Fusion) -> Array | None:
        """`multiply`, with the joining of parts or an epilogue, if this backend's kernel can do those itself."""
        return None

    def checks_index(self, atom: Atom, batch: int, m: int, n: int, k: int) -> bool:
        """Whether, for such a sparse job, it raises ArgumentError itself if the index is out of range or order."""
        return False

    def compute(self, job: Job, schedule: Schedule) -> Array:
        """`multiply` under a schedule."""
        if schedule is PLAIN and job.atom.instruction is None:
            return self.multiply(job)
        d = run_fused(self, job, schedule)
        return run_in_steps(self, job.with_column_scales(self.memory), schedule) if d is None else d

    def run_registers(self, atom: Atom, registers: Mapping[str, Array]) -> Array:
        """Hardware only: D's registers from the operands', each a (batch, lanes, registers) array of uint32."""
        raise UnsupportedError(f"Backend {self.name} has no registers of its own.")

    def emit(self, atom: Atom, kernel: str = "mma") -> str:
        """The complete source of a kernel (mma, gemm or registers) for `atom.arch`. It needs no device."""
        raise UnsupportedError(f"Backend {self.name} has no kernel source.")
