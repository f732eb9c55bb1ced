"""The memory of a CuPy device."""

import math
from functools import cache
from typing import Any

import numpy as np

from ...codegen.cuda import stored_type
from ...codegen.gpu_kernels import elementwise_source
from ...codegen.templates import render
from ...errors import BackendError, UnknownNameError, UnsupportedError
from ...numerics import Cast, result_dtype
from ...spec import catalog
from ...support import ceil_div, slices
from ..memory import Array, Device, Memory
from .cupy import MAX_THREADS, RECORDER, Gpu, Kernel, Vendor, describe_gpu, exact_options, import_cupy
from .replay import watch
from .strides import steps_through

_THREADS = 256


@cache
def _kernel(gpu: Gpu, cast: Cast, dimensions: int, scalars: tuple[int, ...], *dtypes: np.dtype[Any]) -> Kernel:
    return Kernel(elementwise_source(cast, dtypes, dimensions, scalars), "recode", exact_options(gpu))


@cache
def _gather_kernel(gpu: Gpu, dtype: np.dtype[Any], axis: int) -> Kernel:
    return Kernel(render("gpu/gather.cu.j2", type=stored_type(dtype), axis=axis), "gather", ())


def _launch(kernel: Kernel, threads: int, before: tuple[Any, ...], after: list[Any]) -> None:
    """Between those arguments goes the number of each launch's first thread."""
    for part in slices(threads, MAX_THREADS):
        kernel((ceil_div(part.stop - part.start, _THREADS),), (_THREADS,), *before, part.start, *after)


class CupyMemory(Memory):
    """Use it while its device is current."""

    library = "cupy"
    backends = ("gpu",)
    most_sums = 16
    outputs_in_a_batch = 1 << 24

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu

    def __str__(self) -> str:
        return f"cupy device {self.gpu.ordinal}"

    def device(self) -> Device:
        return _device(self.gpu, catalog.generation())

    def upload(self, codes: Array) -> Array:
        """Broadcast axes are not copied out."""
        compact = self.xp.asarray(self.compact(codes))
        if recorder := RECORDER.get():
            recorder.uploaded(compact)
        return compact if compact.shape == codes.shape else self.xp.broadcast_to(compact, codes.shape)

    def download(self, codes: Array) -> Array:
        if recorder := RECORDER.get():
            recorder.give_up()
        return codes.get()

    def for_kernels(self, shape: tuple[int, ...], dtype: np.dtype[Any], zeroed: bool = False) -> Array:
        array = (self.xp.zeros if zeroed else self.xp.ndarray)(shape, dtype)
        if recorder := RECORDER.get():
            recorder.allocated(array, zeroed)
        return array

    def apply(self, cast: Cast, *arrays: Array, checked: bool = False) -> tuple[Array, bool]:
        """Checking waits for the device."""
        any_bad = self.for_kernels((1,), np.dtype(np.int32), zeroed=True) if checked else None
        dtypes = [x.dtype for x in arrays]
        shape, extents, strides = steps_through(*[(x.shape, x.strides, x.itemsize) for x in arrays])
        codes = self.for_kernels(shape, result_dtype(cast, *dtypes))
        scalars, arguments = tuple(at for at, x in enumerate(arrays) if isinstance(x, np.generic)), list(extents)
        for at, x in enumerate(arrays):
            arguments += (x,) if at in scalars else (x, *strides[at])
        threads = math.prod(extents[:-1]) * ceil_div(extents[-1], 4)
        _launch(_kernel(self.gpu, cast, len(extents), scalars, *dtypes), threads, (codes, any_bad), arguments)
        return codes, checked and watch(any_bad)()

    def _take(self, codes: Array, places: Array, axis: int) -> Array:
        shape = (*codes.shape[:axis], len(places), *codes.shape[axis + 1 :])
        taken, threads = self.for_kernels(shape, codes.dtype), shape[0] * shape[1] * ceil_div(shape[2], 8)
        kernel = _gather_kernel(self.gpu, codes.dtype, axis)
        _launch(kernel, threads, (taken, codes, self.upload(places)), [*shape, *self.strides(codes)])
        return taken

    def enter_thread(self) -> None:
        self.xp.cuda.runtime.setDevice(self.gpu.ordinal)


@cache
def cupy_memory(ordinal: int) -> CupyMemory:
    return CupyMemory(describe_gpu(ordinal))


def current_memory(vendor: Vendor | None = None) -> CupyMemory:
    return cupy_memory(import_cupy(vendor).cuda.runtime.getDevice())


@cache
def _device(gpu: Gpu, generation: int) -> Device:
    return Device(gpu.name, arch_of_target(gpu.name, gpu.target), gpu.driver, gpu.toolkit)


def arch_of_target(name: str, target: str) -> str:
    """The architecture of a chip that its driver calls sm_90, or gfx942:sramecc+:xnack-."""
    chip = target.partition(":")[0]
    try:
        return catalog.get_arch(chip).name
    except UnsupportedError as error:
        raise BackendError(f"{name} is a {chip}. {error}") from None
    except UnknownNameError:
        pass
    for arch in catalog.architectures():  # a spec may list only the target with its suffix
        if f"{chip}a" in arch.targets and not arch.no_model:
            return arch.name
    raise BackendError(
        f"{name} is a {chip}, whose matrix instructions mmaengine does not know. Declare an architecture with "
        "that target in a spec of your own, or use backend gpu or cpu to run a model."
    )
