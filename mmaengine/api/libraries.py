"""The libraries whose arrays users pass: where an array is, its bits, and an array of that library from bits."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy the names of the narrow dtypes)
import numpy as np

from ..errors import ArgumentError, BackendError, OperandTypeError
from ..runtime import HOST, Array, Memory
from ..runtime.drivers.cupy import import_cupy
from ..runtime.drivers.cupy_memory import cupy_memory
from ..runtime.drivers.replay import ALIGNMENT, Span
from ..runtime.drivers.sycl import SyclMemory, import_sycl

UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}

# All that a call may depend on but the data; the addresses of those that are given; and the current stream.
Survey = tuple[list[Any], list[int], int]


class Library:
    """NumPy, whose methods also serve CuPy and dpnp. A *place* is a memory, and the library's own name for it."""

    def place(self, array: Any) -> tuple[Memory, Any]:
        return HOST, None

    def codes(self, array: Any, name: str) -> tuple[Array, np.dtype[Any]]:
        """An array's bits as unsigned integers in its memory, and the dtype that gives them meaning."""
        if type(array) is not np.ndarray:
            array = _as_numpy(array, name)
        if not array.dtype.isnative:
            array = array.byteswap().view(array.dtype.newbyteorder("="))
        return (array if array.flags.aligned else array.copy()).view(_unsigned(array.dtype, name)), array.dtype

    def array(self, codes: Array, dtype: np.dtype[Any], memory: Memory, device: Any) -> Any:
        return memory.view(codes, dtype)

    def has(self, dtype: np.dtype[Any]) -> bool:
        return True

    def stream(self, device: Any) -> int | None:
        """The address of its current CUDA stream, if that is not CuPy's business."""
        return None

    def allocator(self) -> Callable[[int], Any] | None:
        """Its own, for CuPy to use in the place of its pool."""
        return None

    def survey(self, operands: Sequence[Any]) -> Survey:
        """A TypeError unless each is None or a plain array of this library."""
        traits: list[Any] = []
        for x in operands:
            if x is None:
                traits.append(x)
            elif type(x) is np.ndarray:
                traits += (x.dtype, x.shape)
            else:
                raise TypeError
        return traits, [], 0

    def span(self, array: Any) -> Span:
        raise NotImplementedError

    def maker(self, array: Any) -> Callable[[], tuple[Any, int]]:
        """Gives an empty array with the same shape, strides and dtype, and its address."""
        raise NotImplementedError

    def workspace(self, device: Any) -> Callable[[int], tuple[Any, int]]:
        """Gives something that holds so many bytes, and their address."""
        raise NotImplementedError


def _span(address: int, shape: Sequence[int], strides: Sequence[int], size: int) -> Span:
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return address + sum(x for x in reaches if x < 0), address + sum(x for x in reaches if x > 0) + size


class CuPy(Library):
    def survey(self, operands: Sequence[Any]) -> Survey:
        traits: list[Any] = []
        cupy, addresses = sys.modules["cupy"], []
        for x in operands:
            if x is None:
                traits.append(x)
            elif type(x) is cupy.ndarray:
                data = x.data
                traits += (x.dtype, x.shape, x.strides, data.device_id, data.ptr % ALIGNMENT)
                addresses.append(data.ptr)
            else:
                raise TypeError
        return traits, addresses, cupy.cuda.get_current_stream(data.device_id).ptr

    def span(self, array: Any) -> Span:
        return _span(array.data.ptr, array.shape, array.strides, array.itemsize)

    def maker(self, array: Any) -> Callable[[], tuple[Any, int]]:
        dtype, strides = array.dtype, None if array.flags.c_contiguous else array.strides
        if dtype.isbuiltin == 1:
            new = partial(import_cupy().ndarray, array.shape, dtype, None, strides)
            return lambda: (made := new(), made.data.ptr)
        # CuPy makes no array of a narrow type, but it views one.
        new = partial(import_cupy().ndarray, array.shape, UNSIGNED[dtype.itemsize], None, strides)
        return lambda: (made := new().view(dtype), made.data.ptr)

    def workspace(self, device: Any) -> Callable[[int], tuple[Any, int]]:
        allocate = import_cupy().cuda.alloc
        return lambda size: (made := allocate(size), made.ptr)

    def place(self, array: Any) -> tuple[Memory, Any]:
        return cupy_memory(array.data.device_id), None

    def codes(self, array: Any, name: str) -> tuple[Array, np.dtype[Any]]:
        return array.view(_unsigned(array.dtype, name)), array.dtype


class Dpnp(Library):
    def place(self, array: Any) -> tuple[Memory, Any]:
        return SyclMemory.on(array.sycl_queue), None

    def codes(self, array: Any, name: str) -> tuple[Array, np.dtype[Any]]:
        return self.place(array)[0].view(array, _unsigned(array.dtype, name)), array.dtype

    def has(self, dtype: np.dtype[Any]) -> bool:
        return dtype.isbuiltin == 1


class Torch(Library):
    def place(self, array: Any) -> tuple[Memory, Any]:
        return _torch_place(array.device)

    def codes(self, array: Any, name: str) -> tuple[Array, np.dtype[Any]]:
        torch, dtype = sys.modules["torch"], _numpy_dtype(array.dtype)
        if dtype is None or array.layout is not torch.strided:
            raise OperandTypeError(
                f"{name} is a {array.layout} tensor of {array.dtype}; expected dense, real, unpacked."
            )
        # Viewed as integers, it also leaves autograd behind.
        codes = (array.resolve_neg() if array.is_neg() else array).view(_torch_codes(array.dtype))
        if array.is_cpu:
            return codes.numpy(), dtype
        memory, device = _torch_place(array.device)
        if isinstance(memory, SyclMemory):
            torch.xpu.current_stream(device).synchronize()  # DLPack to dpnp orders nothing
            return memory.xp.from_dlpack(codes), dtype
        # Both libraries are on one stream here, so a bare capsule spares DLPack's slow handshake.
        return memory.xp.from_dlpack(torch.to_dlpack(codes)), dtype

    def array(self, codes: Array, dtype: np.dtype[Any], memory: Memory, device: Any) -> Any:
        torch = sys.modules["torch"]
        if memory is HOST:
            return torch.from_numpy(codes).view(_torch_dtype(dtype))
        if isinstance(memory, SyclMemory):
            codes.sycl_queue.wait()
            return torch.from_dlpack(codes).view(_torch_dtype(dtype))
        if (storage := getattr(codes.data.mem, "storage", None)) is None:
            return torch.from_dlpack(codes.__dlpack__(stream=-1)).view(_torch_dtype(dtype))
        start = (codes.data.ptr - codes.data.mem.ptr) // dtype.itemsize
        tensor = torch.empty(0, dtype=_torch_dtype(dtype), device=device)
        return tensor.set_(storage, start, codes.shape, memory.strides(codes))

    def has(self, dtype: np.dtype[Any]) -> bool:
        return _torch_dtype(dtype) is not None

    def stream(self, device: Any) -> int | None:
        return _torch_stream()(device.index)

    def allocator(self) -> Callable[[int], Any]:
        """So results and workspaces obey `record_stream` and CUDA graphs, and no second pool hoards memory."""
        return _torch_allocator()

    def survey(self, operands: Sequence[Any]) -> Survey:
        traits: list[Any] = []
        plain, addresses, ordinal = _plain_tensors(), [], -1
        for x in operands:
            if x is None:
                traits.append(x)
            elif type(x) not in plain:
                raise TypeError
            elif x.is_cpu:
                traits += (x.dtype, x.shape)
            elif x.is_cuda and not x.is_neg():  # which torch would copy, unseen by a recorder
                address, ordinal = x.data_ptr(), x.get_device()
                traits += (x.dtype, x.shape, x.stride(), ordinal, address % ALIGNMENT)
                addresses.append(address)
            else:
                raise TypeError
        return traits, addresses, _torch_stream()(ordinal) if addresses else 0

    def span(self, array: Any) -> Span:
        return _span(array.data_ptr(), array.shape, [x * array.itemsize for x in array.stride()], array.itemsize)

    def maker(self, array: Any) -> Callable[[], tuple[Any, int]]:
        geometry = tuple(array.shape), array.stride()
        new = partial(sys.modules["torch"].empty_strided, *geometry, dtype=array.dtype, device=array.device)
        return lambda: (made := new(), made.data_ptr())

    def workspace(self, device: Any) -> Callable[[int], tuple[Any, int]]:
        allocate = partial(sys.modules["torch"].UntypedStorage, device=device)
        return lambda size: (made := allocate(size), made.data_ptr())


class Jax(Library):
    """An array on one GPU stays there if CuPy can reach it. Any other goes through the host, and back."""

    def place(self, array: Any) -> tuple[Memory, Any]:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise ArgumentError("A JAX array is being traced, so it has no bits yet. Call through jax.pure_callback.")
        device, *others = array.devices()
        with suppress(BackendError):
            if device.platform == "gpu" and not others:
                return cupy_memory(device.local_hardware_id), device
        return HOST, None if others else device

    def codes(self, array: Any, name: str) -> tuple[Array, np.dtype[Any]]:
        memory, jax = self.place(array)[0], sys.modules["jax"]
        if memory is HOST or is_under_a_byte(array.dtype) or array.dtype.kind == "b":
            codes, dtype = super().codes(array, name)
            return memory.upload(codes), dtype
        with jax.enable_x64():
            return memory.xp.from_dlpack(array.view(_unsigned(array.dtype, name))), array.dtype

    def array(self, codes: Array, dtype: np.dtype[Any], memory: Memory, device: Any) -> Any:
        jax = sys.modules["jax"]
        with jax.enable_x64():  # or a float64 result would be rounded to float32
            if memory is HOST or is_under_a_byte(dtype):
                return jax.device_put(memory.download(codes).view(dtype), device)
            return jax.dlpack.from_dlpack(memory.xp.ascontiguousarray(codes).reshape(codes.shape)).view(dtype)

    def has(self, dtype: np.dtype[Any]) -> bool:
        return hasattr(sys.modules["jax"].numpy, dtype.name) and not dtype.name.startswith("float6")


NUMPY = Library()
_BY_TYPE = {
    ("torch", "Tensor"): Torch(),
    ("cupy", "ndarray"): CuPy(),
    ("dpnp", "ndarray"): Dpnp(),
    ("jax", "Array"): Jax(),
}
_libraries: dict[type, Library] = {}


def library_of(value: Any) -> Library:
    if (kind := value.__class__) not in _libraries:
        found = (
            each
            for (module, name), each in _BY_TYPE.items()
            if isinstance(value, getattr(sys.modules.get(module), name, ()))
        )
        _libraries[kind] = next(found, NUMPY)
    return _libraries[kind]


def is_under_a_byte(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("float4", "float6_")) or dtype.name.endswith(("int4", "int2", "int1"))


@cache
def _is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "cOSUMmT" and not dtype.names and dtype.itemsize in UNSIGNED


def _unsigned(dtype: np.dtype[Any], name: str) -> np.dtype[Any]:
    if not _is_real(dtype):
        raise OperandTypeError(f"{name} has dtype {dtype}; expected real numbers of at most 64 bits.")
    return UNSIGNED[dtype.itemsize]


def _has_mask(value: Any, depth: int = 0) -> bool:
    if not isinstance(value, list | tuple):
        return hasattr(value, "mask") and hasattr(value, "filled")
    nested = set(map(type, value)) - {int, float}
    return bool(nested) and depth < 64 and any(_has_mask(each, depth + 1) for each in value)


def _as_numpy(value: Any, name: str) -> Array:
    if "numpy.ma" in sys.modules and _has_mask(value):
        raise OperandTypeError(f"{name} is or holds a masked array, and its mask would be ignored. Use .filled(0).")
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"{name} is not a rectangular array of numbers: {error}") from None


@cache
def _torch_place(device: Any) -> tuple[Memory, Any]:
    if device.type == "xpu":
        return SyclMemory.on(import_sycl()[0].SyclQueue(f"level_zero:gpu:{device.index}")), device
    if device.type not in ("cpu", "cuda"):
        raise ArgumentError(f"A tensor is on device {device}. Move it to the CPU or a GPU.")
    return HOST if device.type == "cpu" else cupy_memory(device.index), device


@cache
def _plain_tensors() -> tuple[type, ...]:
    return sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter


@cache
def _torch_stream() -> Callable[[int], int]:
    """What Triton and torch.compile call too. The public way takes several microseconds."""
    return sys.modules["torch"]._C._cuda_getCurrentRawStream


@cache
def _torch_allocator() -> Callable[[int], Any]:
    cuda, torch = import_cupy().cuda, sys.modules["torch"]

    class Lent(cuda.UnownedMemory):  # type: ignore[name-defined, misc]
        storage: Any

    def allocate(size: int) -> Any:
        ordinal = cuda.runtime.getDevice()
        storage = torch.UntypedStorage(size, device=torch.device("cuda", ordinal))
        memory = Lent(storage.data_ptr(), size, None, ordinal)
        memory.storage = storage
        return cuda.MemoryPointer(memory, 0)

    return allocate


@cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    """None where torch has no such type, or only its name."""
    return None if dtype.name.endswith(("int4", "int2", "int1")) else getattr(sys.modules["torch"], dtype.name, None)


@cache
def _torch_codes(torch_dtype: Any) -> Any:
    return _torch_dtype(UNSIGNED[torch_dtype.itemsize])


@cache
def _numpy_dtype(torch_dtype: Any) -> np.dtype[Any] | None:
    name = str(torch_dtype).removeprefix("torch.")
    return np.dtype(name) if name in np.sctypeDict and not torch_dtype.is_complex else None
