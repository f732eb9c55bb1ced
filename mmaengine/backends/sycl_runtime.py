"""Building OpenCL C and launching it on a SYCL queue, with dpctl and dpnp."""

import ctypes
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..atom import Atom
from ..codegen.wave import target_of
from ..errors import BackendError
from .base import Array
from .kernel_cache import cached_binary
from .wave import Launch, Runtime


@cache
def import_sycl() -> tuple[Any, Any]:
    """dpctl and dpnp."""
    try:
        for part in ("program", "memory", "utils"):
            import_module(f"dpctl.{part}")
        return import_module("dpctl"), import_module("dpnp")
    except (ImportError, OSError) as error:
        raise BackendError(
            f"dpctl and dpnp are needed, but: {error}. Run `pip install '.[intel]'` in mmaengine's source folder."
        ) from error


def is_opencl(device: Any) -> bool:
    return device.backend.name == "opencl"


def to_spirv(source: str, target: str) -> bytes:
    def build() -> bytes:
        command = ["ocloc", "compile", "-file", "kernel.cl", "-device", target, "-spv_only", "-output_no_suffix"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.cl").write_text(source, encoding="utf-8")
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise BackendError(f"ocloc could not compile the kernel:\n{done.stdout}{done.stderr}")
            return Path(folder, "kernel.spv").read_bytes()

    return cached_binary(repr((shutil.which("ocloc"), target, source)), build)


def _queue_that_compiles(queue: Any) -> Any:
    """Level Zero takes only SPIR-V, which ocloc makes. Without ocloc, reach the same card through OpenCL."""
    if is_opencl(queue.sycl_device) or shutil.which("ocloc"):
        return queue
    return _opencl_queue(queue.sycl_device.name)


@cache
def _opencl_queue(name: str) -> Any:
    dpctl, _ = import_sycl()
    for device in dpctl.get_devices(backend="opencl"):
        if device.name == name:
            return dpctl.SyclQueue(device)
    raise BackendError(
        f"{name} is reachable only through Level Zero, which does not compile OpenCL C. "
        "Install Intel's offline compiler (intel-ocloc) or its OpenCL driver (intel-opencl-icd)."
    )


class SyclRuntime(Runtime):
    """Runs kernels for arrays that live on the queue `home`."""

    def __init__(self, home: Any) -> None:
        self.dpctl, self.dpnp = import_sycl()
        self.home, self.queue = home, _queue_that_compiles(home)
        self.key = (self.queue.sycl_context, self.queue.sycl_device)

    def build(self, source: str, entry: str, atom: Atom) -> Launch:
        kernel = self.compile(source, atom).get_sycl_kernel(entry)
        usm, pending = self.dpctl.memory.as_usm_memory, self.dpctl.utils.SequentialOrderManager

        def launch(groups: int, threads: int, arrays: Sequence[Array], integers: Sequence[int]) -> None:
            queue = arrays[-1].sycl_queue
            pending[queue].wait()  # queues are out of order, and dpnp may still be writing the operands
            arguments = [*map(usm, arrays), *map(ctypes.c_longlong, integers)]
            queue.submit(kernel, arguments, [groups * threads], [threads])

        return launch

    def compile(self, source: str, atom: Atom) -> Any:
        form = "source" if is_opencl(self.queue.sycl_device) else "spirv"
        code = source if form == "source" else to_spirv(source, target_of(atom))
        program = self.dpctl.program  # which is renaming programs, and their error, after SYCL's kernel bundles
        noun = "kernel_bundle" if hasattr(program, "create_kernel_bundle_from_source") else "program"
        create = getattr(program, f"create_{noun}_from_{form}")
        try:
            return create(self.queue, code)
        except Exception as error:
            raise BackendError(
                f"The driver could not build the kernel of {atom.name}, and dpctl keeps no log. For the cause, give "
                f"ocloc the output of `mmaengine emit {atom.name} --arch {atom.arch}`."
            ) from error

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return self.dpnp.empty(shape, dtype=dtype, sycl_queue=self.queue)

    def adopt(self, array: Array) -> tuple[Array, tuple[int, ...]]:
        array = self.dpnp.asarray(array, sycl_queue=self.queue)
        if min(array.strides) < 0:  # a kernel is given a view's lowest address, not its first element's
            array = array.copy(order="C")
        return array, array.get_array().strides

    def download(self, array: Array) -> Array:
        return array.asnumpy()

    def deliver(self, result: Array) -> Array:
        return self.dpnp.asarray(result, sycl_queue=self.home)
