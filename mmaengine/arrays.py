"""Users' arrays (NumPy, CuPy, dpnp, torch) as raw codes in the same memory, and results as the same kind of array."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from .backends.base import Array, Backend, Memory
from .backends.cupy_runtime import import_cupy
from .errors import ArgumentError, OperandTypeError

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_TORCH_MEMORY: dict[str, Memory] = {"cpu": "numpy", "cuda": "cupy", "xpu": "dpnp"}


class Held(NamedTuple):
    """An array's bits as unsigned integers, with the dtype that gives them meaning."""

    codes: Array
    dtype: np.dtype[Any]
    memory: Memory


class Home(NamedTuple):
    """Where a call's arrays live, and so where its result goes."""

    memory: Memory = "numpy"
    device: Any = None  # a CUDA ordinal or a SYCL queue
    torch: bool = False

    def __str__(self) -> str:
        return "the host" if self.memory == "numpy" else f"{self.memory} device {self.device}"


HOST = Home()


def _library(value: Any) -> str:
    for name, array_type in (("torch", "Tensor"), ("cupy", "ndarray"), ("dpnp", "ndarray")):
        if isinstance(value, getattr(sys.modules.get(name), array_type, ())):
            return name
    return "numpy"


def _home(value: Any) -> Home:
    library = _library(value)
    if library == "torch":
        memory = _TORCH_MEMORY.get(value.device.type)
        if memory is None:
            raise ArgumentError(f"A tensor is on device {value.device}. Move it to the CPU or a GPU.")
        return Home(memory, None if memory == "numpy" else value.device.index, torch=True)
    if library == "cupy":
        return Home("cupy", value.device.id)
    return Home("dpnp", value.sycl_queue) if library == "dpnp" else HOST


def home_of(values: dict[str, Any]) -> Home:
    """The one place that these arrays share. Lists and scalars go along with the rest."""
    homes = {
        name: HOST if type(value) is np.ndarray else _home(value)
        for name, value in values.items()
        if not (value is None or isinstance(value, list | tuple | int | float))
    }
    first = next(iter(homes.values()), HOST)
    for home in homes.values():
        if home[:2] != first[:2]:
            places = ", ".join(f"{name} is on {place}" for name, place in homes.items())
            raise ArgumentError(f"The operands are on different devices: {places}. Move them to one.")
        first = home if home.torch else first
    return first


def selected(home: Home) -> AbstractContextManager[Any]:
    """Make the arrays' GPU current and, for torch, its stream too."""
    return _on_gpu(home) if home.memory == "cupy" else nullcontext()


@contextmanager
def _on_gpu(home: Home) -> Iterator[None]:
    cuda = import_cupy().cuda
    with cuda.Device(home.device):
        stream = sys.modules["torch"].cuda.current_stream(home.device) if home.torch else None
        same = stream is None or stream.cuda_stream == cuda.get_current_stream().ptr
        with nullcontext() if same else cuda.Stream.from_external(stream):
            yield


def hold(value: Any, name: str) -> Held:
    library = "numpy" if type(value) is np.ndarray else _library(value)
    if library == "torch":
        return _hold_tensor(value, name)
    if library == "numpy":
        value = _as_numpy(value, name)
    if value.dtype.kind in "cOSUMmT" or value.dtype.names or value.dtype.itemsize not in _UNSIGNED:
        raise OperandTypeError(f"{name} has dtype {value.dtype}; expected real numbers of at most 64 bits.")
    memory: Any = library
    return Held(value.view(_UNSIGNED[value.dtype.itemsize]), value.dtype, memory)


def _as_numpy(value: Any, name: str) -> Array:
    if type(value) is not np.ndarray:
        if hasattr(value, "mask") and hasattr(value, "filled"):
            raise OperandTypeError(f"{name} is a masked array, and its mask would be ignored. Use .filled(0).")
        try:
            value = np.asarray(value)
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"{name} is not a rectangular array of numbers: {error}") from None
    if not value.dtype.isnative:
        value = value.byteswap().view(value.dtype.newbyteorder("="))
    return value if value.flags.aligned else value.copy()


def _hold_tensor(tensor: Any, name: str) -> Held:
    torch = sys.modules["torch"]
    type_name = str(tensor.dtype).removeprefix("torch.")
    if tensor.layout != torch.strided or tensor.is_complex() or type_name not in np.sctypeDict:
        raise OperandTypeError(f"{name} is a {tensor.layout} tensor of {type_name}; expected dense, real, unpacked.")
    dtype = np.dtype(type_name)
    codes = tensor.detach().resolve_neg().view(getattr(torch, _UNSIGNED[dtype.itemsize].name))
    memory = _TORCH_MEMORY[tensor.device.type]
    if memory == "numpy":
        return Held(codes.numpy(), dtype, memory)
    return Held((import_cupy() if memory == "cupy" else __import__("dpnp")).from_dlpack(codes), dtype, memory)


def namespace(memory: Memory) -> Any:
    """The module with NumPy's functions for arrays in that memory."""
    return sys.modules[memory]


def to_host(codes: Array, memory: Memory) -> Array:
    return codes if memory == "numpy" else codes.get() if memory == "cupy" else codes.asnumpy()


def move(codes: Array, source: Memory, target: Backend | Home) -> Array:
    """Codes in the memory that a backend works in, or back at home."""
    if source == target.memory:
        return codes
    codes = to_host(codes, source)
    if target.memory == "cupy":
        return import_cupy().asarray(codes)
    if target.memory == "numpy":
        return codes
    if isinstance(target, Backend):
        return target.upload(codes)
    place = {"device": f"level_zero:gpu:{target.device}"} if target.torch else {"sycl_queue": target.device}
    return __import__("dpnp").asarray(codes, **place)


def can_hold(home: Home, dtype: np.dtype[Any]) -> bool:
    """Whether the user's library has arrays of this dtype."""
    if home.torch:
        return hasattr(sys.modules["torch"], dtype.name) and not dtype.name.endswith(("int4", "int2"))
    return home.memory != "dpnp" or dtype.isbuiltin == 1


def present(codes: Array, dtype: np.dtype[Any], home: Home) -> Any:
    """Codes that are at home, as the user's kind of array."""
    if not home.torch:
        return codes.view(dtype)
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(codes) if home.memory == "numpy" else torch.from_dlpack(codes)
    return tensor.view(getattr(torch, dtype.name))
