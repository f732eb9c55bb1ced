"""CuPy's two builds, CUDA and ROCm: finding the device, and compiling and launching kernels on it."""

import ctypes
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any, Literal, NamedTuple

import numpy as np

from ...errors import BackendError
from .kernel_cache import cached_binary

Vendor = Literal["nvidia", "amd"]

MAX_THREADS = 1 << 31  # in one launch: HIP counts them in 32 bits
_OLDEST_FOR_CUDA_13 = (7, 5)  # a compute capability
_MAX_DYNAMIC_SHARED_BYTES = 8  # CUfunction_attribute
_DEFAULT_SHARED_LIMIT = 48 * 1024

RECORDER: ContextVar[Any] = ContextVar("recorder", default=None)  # a Recorder of replay.py, while one listens


class Gpu(NamedTuple):
    ordinal: int
    vendor: Vendor
    name: str
    target: str  # sm_90, or all of gfx942:sramecc+:xnack-
    processors: int  # multiprocessors or compute units
    driver: str
    toolkit: str
    shared_bytes: int = _DEFAULT_SHARED_LIMIT  # the most that a block may ask for


class TensorMap(NamedTuple):
    """A kernel's argument that describes an array to Hopper's copy engine."""

    data: bytes
    address: int  # of the array


@cache
def cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _cuda_extra() -> str:
    """The one that suits this machine's driver and its first GPU."""
    version, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    try:
        driver = cuda_driver()
    except OSError:
        return "cuda"
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver.cuInit(0)
    driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    is_old = 0 < version.value < 13000 or (0, 0) < (major.value, minor.value) < _OLDEST_FOR_CUDA_13
    return "cuda12" if is_old else "cuda"


def _advice(vendor: Vendor | None) -> str:
    if vendor is None:
        return f"{_advice('nvidia')} {_advice('amd')}"
    if vendor == "amd":
        return (
            "For an AMD GPU, install ROCm 7 with hipcc (on PATH), rocFFT and ROCTracer, and run "
            "`pip install '.[rocm]'` in mmaengine's source folder."
        )
    return (
        f"For an NVIDIA GPU, run `pip install '.[{_cuda_extra()}]'` in mmaengine's source folder, "
        "after uninstalling any other build of CuPy."
    )


@cache
def import_cupy(vendor: Vendor | None = None) -> Any:
    """The cupy module, in the build for `vendor` if one is named, with at least one device."""
    try:
        cupy = import_module("cupy")
    except (ImportError, OSError) as error:
        cause = "is not installed" if getattr(error, "name", None) == "cupy" else f"failed to load ({error})"
        raise BackendError(f"CuPy {cause}. {_advice(vendor)}") from error
    is_rocm = bool(cupy.cuda.runtime.is_hip)
    if vendor and is_rocm != (vendor == "amd"):
        raise BackendError(f"The installed CuPy is the {'ROCm' if is_rocm else 'CUDA'} build. {_advice(vendor)}")
    try:
        cupy.cuda.runtime.getDevice()
    except RuntimeError as error:
        if not is_rocm and _cuda_extra() == "cuda12" and "InsufficientDriver" in str(error):
            raise BackendError(f"The installed CuPy needs a newer driver than this one. {_advice('nvidia')}") from error
        maker, tool = ("AMD", "rocm-smi") if is_rocm else ("NVIDIA", "nvidia-smi")
        raise BackendError(
            f"CuPy finds no {maker} GPU with a working driver ({error}). Check that `{tool}` lists one."
        ) from error
    return cupy


def current_gpu(vendor: Vendor | None = None) -> Gpu:
    return describe_gpu(import_cupy(vendor).cuda.runtime.getDevice())


@cache
def describe_gpu(ordinal: int) -> Gpu:
    runtime = import_cupy().cuda.runtime
    found = runtime.getDeviceProperties(ordinal)
    name, processors, driver = found["name"].decode(), found["multiProcessorCount"], runtime.driverGetVersion()
    if runtime.is_hip:
        toolkit = f"HIP {runtime.runtimeGetVersion()}"
        return Gpu(ordinal, "amd", name, found["gcnArchName"].decode(), processors, f"HIP {driver}", toolkit)
    if (found["major"], found["minor"]) < _OLDEST_FOR_CUDA_13 and nvrtc_version() >= (13, 0):
        raise BackendError(f"CUDA 13 does not compile for {name}. {_advice('nvidia')}")
    target = f"sm_{found['major']}{found['minor']}"
    return Gpu(
        ordinal,
        "nvidia",
        name,
        target,
        processors,
        f"CUDA {driver // 1000}.{driver % 1000 // 10}",
        "NVRTC {}.{}".format(*nvrtc_version()),
        max(found.get("sharedMemPerBlockOptin", 0), _DEFAULT_SHARED_LIMIT),
    )


def _nvrtc() -> Any:
    """NVRTC, or hiprtc in the ROCm build. Neither needs a device."""
    return import_module("cupy_backends.cuda.libs.nvrtc")


@cache
def nvrtc_version() -> tuple[int, int]:
    try:
        return _nvrtc().getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendError(f"CuPy's kernel compiler failed to load ({error}). {_advice('nvidia')}") from error


def compile_source(source: str, options: Sequence[str]) -> bytes:
    """Device code, given exactly `options`: CuPy's own route would add flags that flush subnormals."""
    nvrtc = _nvrtc()
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, tuple(options))
        is_cubin = any(option.startswith("-arch=sm_") for option in options)
        return (nvrtc.getCUBIN if is_cubin else nvrtc.getPTX)(program) + b"\0"  # CuPy drops the last byte
    except nvrtc.NVRTCError as error:
        raise BackendError(f"The kernel did not compile:\n{nvrtc.getProgramLog(program) or error}") from error
    finally:
        nvrtc.destroyProgram(program)


class Kernel:
    """An `extern "C"` kernel of a source without includes, loaded on the current device.

    Callers keep one for each `Gpu.ordinal`. `target` replaces the device's own, as sm_90a does for wgmma.
    """

    def __init__(
        self, source: str, name: str, options: Sequence[str] = (), target: str | None = None, shared_bytes: int = 0
    ) -> None:
        cupy, gpu = import_cupy(), current_gpu()
        flag = "--offload-arch" if gpu.vendor == "amd" else "-arch"
        options = (f"{flag}={target or gpu.target}", "--std=c++17", *options)
        binary = cached_binary(repr((gpu.toolkit, options, source)), lambda: compile_source(source, options))
        module = cupy.cuda.Module()
        module.load(binary)
        self.function = module.get_function(name)
        self.ordinal, self.shared_bytes = gpu.ordinal, shared_bytes
        if shared_bytes > _DEFAULT_SHARED_LIMIT:
            cupy.cuda.driver.funcSetAttribute(self.function.ptr, _MAX_DYNAMIC_SHARED_BYTES, shared_bytes)

    def __call__(self, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> None:
        """Launch on the current stream. An array or None goes as a pointer, and a Python int as `long long`."""
        if recorder := RECORDER.get():
            recorder.launched(self, grid, block, arguments)
        plain = [np.frombuffer(x.data, f"V{len(x.data)}") if isinstance(x, TensorMap) else x for x in arguments]
        self.function(grid, block, tuple(plain), self.shared_bytes)

    def launch(self, groups: int, threads: int, arguments: tuple[Any, ...]) -> None:
        self((groups,), (threads,), *arguments)


class RecordLauncher:
    """Launches, with the least Python, a kernel whose one argument is a record of 64-bit `words`. For one thread."""

    def __init__(self, kernel: Kernel, grid: tuple[int, int], threads: int, words: Sequence[int]) -> None:
        self.words = (ctypes.c_int64 * len(words))(*words)
        self._kernel, self._arguments = kernel, ctypes.c_void_p(ctypes.addressof(self.words))
        self._sizes = (*grid, 1, threads, 1, 1, kernel.shared_bytes)
        self._cuda = import_cupy().cuda

    def __call__(self, stream: int) -> None:
        if self._cuda.runtime.getDevice() != self._kernel.ordinal:
            with self._cuda.Device(self._kernel.ordinal):
                return self(stream)
        self._cuda.driver.launchKernel(
            self._kernel.function.ptr, *self._sizes, stream, ctypes.addressof(self._arguments), 0
        )


def wait_for_device() -> None:
    """Until the current stream is idle."""
    if recorder := RECORDER.get():
        recorder.give_up()
    import_cupy().cuda.get_current_stream().synchronize()


def exact_options(gpu: Gpu) -> tuple[str, ...]:
    """A compiler must round every operation as it is written."""
    return ("-ffp-contract=off", "-fdenormal-fp-math=ieee") if gpu.vendor == "amd" else ("--fmad=false",)
