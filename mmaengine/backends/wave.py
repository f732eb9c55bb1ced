"""What the AMD and Intel backends share: choosing, trying and launching a kernel from `codegen.wave`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ..atom import Atom
from ..codegen.wave import WAVES_PER_GROUP, entry_point, tile_shape, wave_source
from ..errors import ArgumentError, BackendError, UnsupportedError
from ..formats import F32, FloatFormat, Format
from . import get_backend
from .base import Array, Backend, Device, Job

# Launches (groups, threads in a group, arrays, 64-bit integers).
Launch = Callable[[int, int, Sequence[Array], Sequence[int]], None]

# Limits on one launch. HIP and SYCL count its threads in 32 bits, and Ctrl-C has to wait for its end.
_MAX_GROUPS = 1 << 22
_MAX_PRODUCTS = 1 << 37


class Runtime(ABC):
    """One device, as a vendor's Python library reaches it."""

    key: Hashable  # equal wherever the same compiled kernels can run

    @abstractmethod
    def device(self) -> Device: ...

    @abstractmethod
    def build(self, source: str, entry: str, atom: Atom) -> Launch: ...

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array: ...

    @abstractmethod
    def adopt(self, array: Array) -> tuple[Array, tuple[int, ...]]:
        """A NumPy or device array in a form that kernels can read, and its strides in elements."""

    @abstractmethod
    def download(self, array: Array) -> Array: ...

    def deliver(self, result: Array) -> Array:
        """A kernel's result, where the caller expects it."""
        return result


def _one(fmt: Format) -> int:
    return fmt.bias << (fmt.fraction_bits + fmt.padding_bits) if isinstance(fmt, FloatFormat) else 1


def _trial(atom: Atom) -> Job:
    """A tile whose answer depends on neither layout nor rounding: all ones, or for f32 the least subnormal in B."""
    (m, n, k), a, b = atom.shape, atom.operands["a"].format, atom.operands["b"].format
    return Job(atom, np.full((1, m, k), _one(a), a.code_dtype), np.full((1, k, n), b == F32 or _one(b), b.code_dtype))


class WaveBackend(Backend):
    hardware = True
    language: ClassVar[str]  # the key of its bindings
    template: ClassVar[str]

    def __init__(self) -> None:
        self._kernels: dict[tuple[Hashable, Atom, str], Launch] = {}

    @abstractmethod
    def runtime(self, arrays: Sequence[Array] = ()) -> Runtime:
        """The device that holds `arrays`; without any, the current one."""

    @abstractmethod
    def template_values(self, atom: Atom) -> dict[str, Any]:
        """What `template` needs besides the atom."""

    def device(self) -> Device:
        return self.runtime().device()

    def check(self, atom: Atom) -> None:
        self._bind(atom, self.device())

    def emit(self, atom: Atom, kernel: str = "mma") -> str:
        return wave_source(self.template, self._binding(atom), atom, kernel, **self.template_values(atom))

    def multiply(self, job: Job) -> Array:
        runtime = self.runtime([array for array in (job.a, job.b, job.c) if array is not None])
        (_, m, k), n = job.a.shape, job.b.shape[2]
        kernel = "mma" if (m, n, k) == job.atom.shape else "gemm"
        return runtime.deliver(_multiply(runtime, self._kernel(runtime, job.atom, kernel), kernel, job))

    def run_registers(self, atom: Atom, registers: Mapping[str, Array]) -> Array:
        batch = len(registers["a"])
        shapes = {role: (batch, atom.lanes, atom.layout(role).registers) for role in "abcd"}
        for role in "abc":
            if (given := registers[role]).shape != shapes[role] or given.dtype != np.uint32:
                raise ArgumentError(
                    f"The registers of {role.upper()} are {given.dtype} {given.shape}, "
                    f"but {atom.name} takes uint32 {shapes[role]}: (batch, lanes, registers)."
                )
        runtime = self.runtime([registers[role] for role in "abc"])
        launch = self._kernel(runtime, atom, "registers")
        operands = [runtime.adopt(registers[role].flatten())[0] for role in "abc"]
        d = runtime.empty(shapes["d"], np.dtype(np.uint32))
        _launch_tiles(launch, atom, batch * atom.blocks, math.prod(atom.shape), [*operands, d], [batch])
        return runtime.deliver(d)

    def _binding(self, atom: Atom) -> str:
        if self.language not in atom.bindings:
            raise UnsupportedError(
                f"Backend {self.name} cannot run {atom.name}, which has no {self.language} binding. "
                "Backend cpu runs the model of any atom."
            )
        return atom.bindings[self.language]

    def _bind(self, atom: Atom, device: Device) -> Atom:
        """`atom` on the device's architecture. Compilers abort, or silently drop an instruction that a chip lacks."""
        self._binding(atom)
        if device.arch is None or device.arch not in atom.implementations:
            raise UnsupportedError(
                f"{device.name} ({device.arch}) has no {atom.name}, an instruction of {', '.join(atom.archs)}. "
                f"`mmaengine list --arch {device.arch}` shows its own, and backend cpu runs the model of any."
            )
        native = atom.on(device.arch)
        if native.arch != atom.arch and native.arithmetic != atom.arithmetic:
            raise UnsupportedError(
                f"{device.name} ({device.arch}) does not compute {atom.name} as {atom.arch} does. "
                f"Ask for arch={device.arch!r}, or use backend cpu for the bits of {atom.arch}."
            )
        return native

    def _kernel(self, runtime: Runtime, atom: Atom, kernel: str) -> Launch:
        key = (runtime.key, atom, kernel)
        if key not in self._kernels:
            native = self._bind(atom, runtime.device())
            if kernel == "registers":
                self._kernel(runtime, atom, "mma")  # for its trial
            launch = runtime.build(self.emit(native, kernel), entry_point(kernel), native)
            if kernel != "registers":
                _try_out(runtime, launch, kernel, native)
            self._kernels[key] = launch
        return self._kernels[key]


def _try_out(runtime: Runtime, launch: Launch, kernel: str, atom: Atom) -> None:
    """A kernel that builds may still lack the instruction, or flush subnormals: see it give one known answer."""
    job = _trial(atom)
    got, expected = runtime.download(_multiply(runtime, launch, kernel, job)), get_backend("reference").multiply(job)
    if (wrong := got[got != expected]).size:
        device = runtime.device()
        raise BackendError(
            f"{atom.name} failed its trial on {device.name}: a sum of {atom.shape.k} equal products has the bits "
            f"{wrong[0]:#x}, not {expected.flat[0]:#x}. Check its binding, or update the driver ({device.driver})."
        )


def _multiply(runtime: Runtime, launch: Launch, kernel: str, job: Job) -> Array:
    atom, (batch, m, k), n = job.atom, job.a.shape, job.b.shape[2]
    d = runtime.empty((batch, m, n), atom.operands["d"].format.code_dtype)
    (a, a_strides), (b, b_strides) = runtime.adopt(job.a), runtime.adopt(job.b)
    c, c_strides = (d, (0, 0, 0)) if job.c is None else runtime.adopt(job.c)
    tile_m, tile_n = tile_shape(atom, kernel)
    tiles = batch * -(-m // tile_m) * -(-n // tile_n)
    sizes = (batch, m, n, k) if kernel == "gemm" else (batch,)
    integers = [*sizes, int(job.c is not None), *a_strides, *b_strides, *c_strides]
    _launch_tiles(launch, atom, tiles, tile_m * tile_n * k, [a, b, c, d], integers)
    return d


def _launch_tiles(
    launch: Launch, atom: Atom, tiles: int, products: int, arrays: Sequence[Array], integers: Sequence[int]
) -> None:
    """Give each of `tiles`, which takes that many `products`, one block of a wave."""
    per_group = WAVES_PER_GROUP * atom.blocks
    groups, most = -(-tiles // per_group), min(_MAX_GROUPS, -(-_MAX_PRODUCTS // (per_group * products)))
    for first in range(0, groups, most):
        launch(min(most, groups - first), WAVES_PER_GROUP * atom.lanes, arrays, [first * WAVES_PER_GROUP, *integers])
