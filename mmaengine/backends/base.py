"""What every backend takes and offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ..atom import Atom
from ..errors import UnsupportedError

Array = Any  # a NumPy, CuPy or dpnp array
Memory = Literal["numpy", "cupy", "dpnp"]


class Job(NamedTuple):
    """A batch of GEMMs: start from C, apply the atom in rising k, and pad the tail with +0.

    `mma` is the case where (m, n, k) is the atom's shape. Arrays hold codes (unsigned integers), lie in the
    backend's memory and may have any strides, 0 included. No extent is 0. Blocks are batch entries.
    """

    atom: Atom
    a: Array  # (batch, m, k)
    b: Array  # (batch, k, n)
    c: Array = None  # (batch, m, n); None is +0
    scale_a: Array = None  # (batch, m, ceil(k / scale_block)); the tail's scales are 1
    scale_b: Array = None  # (batch, ceil(k / scale_block), n)


@dataclass(frozen=True)
class Device:
    """What a backend runs on."""

    name: str
    arch: str | None = None  # None where models run, since those can be of any architecture
    driver: str = ""
    toolkit: str = ""
    stand_in: bool = False  # software in the instruction's place: never to be reported as hardware


class Backend(ABC):
    name: str
    memory: Memory = "numpy"
    hardware = False  # whether it issues the real instruction, rather than running a model

    @abstractmethod
    def device(self) -> Device:
        """The current device. Without one, a BackendError says what is missing and how to get it."""

    def check(self, atom: Atom) -> None:
        """Raise unless this backend can run `atom`, as `atom.arch` computes it, on the current device."""
        self.device()

    @abstractmethod
    def multiply(self, job: Job) -> Array:
        """A new C-contiguous (batch, m, n) array of D's codes, for an atom that passed `check`."""

    def multiply_promoted(self, job: Job, every: int) -> Array | None:
        """The job with each `every` of K started from zero and added to C in f32, if one kernel can do that."""
        return None

    def upload(self, codes: Array) -> Array:
        """For dpnp memory: a NumPy array's copy, on the queue that this backend prefers."""
        raise NotImplementedError

    def run_registers(self, atom: Atom, registers: Mapping[str, Array]) -> Array:
        """Hardware only: D's registers from the operands', each a (batch, lanes, registers) array of uint32."""
        raise UnsupportedError(f"Backend {self.name} has no registers of its own.")

    def emit(self, atom: Atom, kernel: str = "mma") -> str:
        """The complete source of a kernel (mma, gemm or registers) for `atom.arch`. It needs no device."""
        raise UnsupportedError(f"Backend {self.name} has no kernel source.")
