"""AMD's MFMA and WMMA instructions: HIP kernels, through CuPy's ROCm build."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..atom import Atom
from ..catalog import architectures
from ..errors import BackendError
from .base import Array, Device
from .cupy_runtime import Kernel, current_gpu, import_cupy
from .wave import Launch, Runtime, WaveBackend


def compiler_options(atom: Atom) -> list[str]:
    """f32 MFMA obeys the kernel's subnormal mode. The first option keeps it even where CuPy adds its flush flag."""
    return ["-fdenormal-fp-math=ieee", *(["-mwavefrontsize64"] if atom.lanes == 64 else [])]


def identify(name: str, target: str) -> str:
    """The architecture of a chip that HIP calls, say, gfx942:sramecc+:xnack-."""
    chip = target.partition(":")[0]
    known = {each: arch for arch in architectures() for each in arch.targets if each.startswith("gfx")}
    if chip not in known:
        raise BackendError(
            f"{name} is a {chip}, whose matrix instructions mmaengine does not know. It knows {', '.join(known)}. "
            "Describe the chip in a spec file, or use backend gpu or cpu to run a model."
        )
    if known[chip].no_model:
        raise BackendError(f"{name} is a {chip}. {known[chip].no_model}")
    return known[chip].name


class HipRuntime(Runtime):
    """CuPy's current device and stream."""

    def __init__(self) -> None:
        self.cupy, self.gpu = import_cupy("amd"), current_gpu("amd")
        self.key = self.gpu.ordinal

    def device(self) -> Device:
        return Device(self.gpu.name, identify(self.gpu.name, self.gpu.target), self.gpu.driver, self.gpu.toolkit)

    def build(self, source: str, entry: str, atom: Atom) -> Launch:
        kernel = Kernel(source, entry, compiler_options(atom))
        return lambda groups, threads, arrays, integers: kernel((groups,), (threads,), *arrays, *integers)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return self.cupy.empty(shape, dtype)

    def adopt(self, array: Array) -> tuple[Array, tuple[int, ...]]:
        array = self.cupy.asarray(array)
        return array, tuple(stride // array.itemsize for stride in array.strides)

    def download(self, array: Array) -> Array:
        return self.cupy.asnumpy(array)


class AmdBackend(WaveBackend):
    name = "amd"
    memory = "cupy"
    language = "hip"
    template = "amd/wave.hip.j2"

    def runtime(self, arrays: Sequence[Array] = ()) -> Runtime:
        return HipRuntime()

    def template_values(self, atom: Atom) -> dict[str, Any]:
        return {"options": compiler_options(atom)}
