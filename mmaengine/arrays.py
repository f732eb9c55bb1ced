"""Users' arrays (NumPy, CuPy, dpnp, torch) as raw codes in the same memory, and results as the same kind of array."""

import sys
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .backends.base import Array, Backend, Memory
from .backends.cupy_runtime import import_cupy
from .errors import ArgumentError, OperandTypeError

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_TORCH_MEMORY: dict[str, Memory] = {"cpu": "numpy", "cuda": "cupy", "xpu": "dpnp"}
_HOMELESS = (list, tuple, int, float)
_UNCHANGED = nullcontext()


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


@cache
def _library(kind: type) -> str:
    for name, array_type in (("torch", "Tensor"), ("cupy", "ndarray"), ("dpnp", "ndarray")):
        if issubclass(kind, getattr(sys.modules.get(name), array_type, ())):
            return name
    return "numpy"


@cache
def _torch_home(device: Any) -> Home:
    memory = _TORCH_MEMORY.get(device.type)
    if memory is None:
        raise ArgumentError(f"A tensor is on device {device}. Move it to the CPU or a GPU.")
    return Home(memory, None if memory == "numpy" else device.index, torch=True)


def _home(value: Any) -> Home:
    library = _library(value.__class__)
    if library == "torch":
        return _torch_home(value.device)
    if library == "cupy":
        return Home("cupy", value.data.device_id)
    return Home("dpnp", value.sycl_queue) if library == "dpnp" else HOST


def home_of(values: dict[str, Any]) -> Home:
    """The one place that these arrays share. Lists and scalars go along with the rest."""
    first = None
    for value in values.values():
        if value is None or isinstance(value, _HOMELESS):
            continue
        home = HOST if type(value) is np.ndarray else _home(value)
        if first is not None and home is not first and home[:2] != first[:2]:
            placed = {name: x for name, x in values.items() if x is not None and not isinstance(x, _HOMELESS)}
            places = ", ".join(f"{name} is on {_home(x)}" for name, x in placed.items())
            raise ArgumentError(f"The operands are on different devices: {places}. Move them to one.")
        if first is None or home.torch:
            first = home
    return first or HOST


def selected(home: Home) -> AbstractContextManager[Any]:
    """Make the arrays' GPU current and, for torch, its stream too. Use it only in a `with`."""
    if home.memory != "cupy":
        return _UNCHANGED
    cuda = import_cupy().cuda
    stream = sys.modules["torch"].cuda.current_stream(home.device) if home.torch else None
    if cuda.runtime.getDevice() == home.device and (
        stream is None or stream.cuda_stream == cuda.get_current_stream().ptr
    ):
        return _UNCHANGED
    with ExitStack() as stack:
        stack.enter_context(cuda.Device(home.device))
        if stream is not None:
            stack.enter_context(cuda.Stream.from_external(stream))
        return stack.pop_all()


def hold(value: Any, name: str) -> Held:
    library: Any = _library(value.__class__)
    if library == "torch":
        return _hold_tensor(value, name)
    if library == "numpy":
        value = _as_numpy(value, name)
    dtype = value.dtype
    if dtype.kind in "cOSUMmT" or dtype.names or dtype.itemsize not in _UNSIGNED:
        raise OperandTypeError(f"{name} has dtype {dtype}; expected real numbers of at most 64 bits.")
    return Held(_view(value, _UNSIGNED[dtype.itemsize], library), dtype, library)


def _view(array: Array, dtype: np.dtype[Any], memory: Memory) -> Array:
    """The same bits as another dtype of the same size."""
    if memory != "dpnp":
        return array.view(dtype)
    inner = array.get_array()  # dpnp's own view forgets a slice's offset
    offset = inner.__sycl_usm_array_interface__["offset"]
    return namespace("dpnp").asarray(
        type(inner)(inner.shape, dtype, strides=inner.strides, buffer=inner.usm_data, offset=offset)
    )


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


@cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    """None where torch has no such type, or only its name."""
    return None if dtype.name.endswith(("int4", "int2")) else getattr(sys.modules["torch"], dtype.name, None)


@cache
def _numpy_dtype(torch_dtype: Any) -> np.dtype[Any] | None:
    name = str(torch_dtype).removeprefix("torch.")
    return np.dtype(name) if name in np.sctypeDict and not torch_dtype.is_complex else None


def _hold_tensor(tensor: Any, name: str) -> Held:
    torch, dtype = sys.modules["torch"], _numpy_dtype(tensor.dtype)
    if dtype is None or tensor.layout is not torch.strided:
        raise OperandTypeError(f"{name} is a {tensor.layout} tensor of {tensor.dtype}; expected dense, real, unpacked.")
    # Viewed as integers, it also leaves autograd behind.
    codes = (tensor.resolve_neg() if tensor.is_neg() else tensor).view(_torch_dtype(_UNSIGNED[dtype.itemsize]))
    memory = _torch_home(tensor.device).memory
    if memory == "numpy":
        return Held(codes.numpy(), dtype, memory)
    if memory == "dpnp":
        return Held(__import__("dpnp").from_dlpack(codes), dtype, memory)
    # Within `selected`, both libraries use one stream, so a bare capsule spares DLPack's slow handshake.
    return Held(import_cupy().from_dlpack(torch.to_dlpack(codes)), dtype, memory)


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
        return _torch_dtype(dtype) is not None
    return home.memory != "dpnp" or dtype.isbuiltin == 1


def present(codes: Array, dtype: np.dtype[Any], home: Home) -> Any:
    """Codes that are at home, as the user's kind of array."""
    if not home.torch:
        return _view(codes, dtype, home.memory)
    torch = sys.modules["torch"]
    if home.memory == "numpy":
        tensor = torch.from_numpy(codes)
    else:
        tensor = torch.from_dlpack(codes.__dlpack__(stream=-1) if home.memory == "cupy" else codes)
    return tensor.view(_torch_dtype(dtype))
