"""Users' arrays as raw codes in the same memory, and results as the same kind of array."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, NamedTuple

import numpy as np

from ..errors import ArgumentError, OperandTypeError
from ..numerics import BUILTIN_FORMATS, FloatFormat
from ..runtime import HOST, Array, Memory
from ..runtime.drivers.cupy import RECORDER, import_cupy
from ..runtime.drivers.cupy_memory import CupyMemory
from .libraries import NUMPY, UNSIGNED, Library, library_of

_HOMELESS = (list, tuple, int, float, np.generic)
_UNCHANGED = nullcontext()
# ml_dtypes reads any bit above these formats' own as the sign.
_SPARE_BITS = {
    fmt.dtype: fmt.bits for fmt in BUILTIN_FORMATS.values() if isinstance(fmt, FloatFormat) and fmt.magnitude_bits < 7
}


class Held(NamedTuple):
    """An array's bits as unsigned integers, with the dtype that gives them meaning."""

    codes: Array
    dtype: np.dtype[Any]
    memory: Memory = HOST

    def to(self, memory: Memory) -> "Held":
        return Held(memory.take(self.codes, self.memory), self.dtype, memory)


class Home(NamedTuple):
    """Where a call's arrays live, and so where its result goes."""

    library: Library
    memory: Memory
    device: Any


class _Stream(NamedTuple):
    """As CuPy takes another library's stream. torch's own have this method only from 2.10 on."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


ON_HOST = Home(NUMPY, HOST, None)


def _home(value: Any) -> Home:
    library = library_of(value)
    return Home(library, *library.place(value))


def home_of(values: dict[str, Any]) -> Home:
    """The one place that these arrays share. Lists and scalars go along with the rest."""
    first = None
    for value in values.values():
        if type(value) is np.ndarray:
            home = ON_HOST
        elif value is None or isinstance(value, _HOMELESS):
            continue
        else:
            home = _home(value)
        if first is not None and home.memory is not first.memory:
            placed = {name: x for name, x in values.items() if x is not None and not isinstance(x, _HOMELESS)}
            places = ", ".join(f"{name} is on {_home(x).memory}" for name, x in placed.items())
            raise ArgumentError(f"The operands are on different devices: {places}. Move them to one.")
        if first is None or home.device is not None:  # torch and JAX win over the libraries that they stand on
            first = home
    return first or ON_HOST


def selected(home: Home) -> AbstractContextManager[Any]:
    """Make the arrays' GPU current, and their library's stream and allocator. Use it only in a `with`."""
    if home.memory is HOST or not isinstance(home.memory, CupyMemory):
        return _UNCHANGED
    cuda, ordinal, stream = import_cupy().cuda, home.memory.gpu.ordinal, home.library.stream(home.device)
    is_current = cuda.runtime.getDevice() == ordinal and stream in (None, cuda.get_current_stream().ptr)
    allocator = None if RECORDER.get() else home.library.allocator()  # a recorder has wrapped it already
    allocating = cuda.using_allocator(allocator) if allocator else _UNCHANGED
    if is_current:
        return allocating
    with ExitStack() as stack:
        stack.enter_context(cuda.Device(ordinal))
        if stream is not None:
            stack.enter_context(cuda.Stream.from_external(_Stream(stream)))
        stack.enter_context(allocating)
        return stack.pop_all()


def hold(value: Any, name: str) -> Held:
    library = NUMPY if type(value) is np.ndarray else library_of(value)
    codes, dtype = library.codes(value, name)
    if dtype.itemsize == 1 and dtype in _SPARE_BITS and codes.size and int(codes.max()) >> _SPARE_BITS[dtype]:
        raise OperandTypeError(
            f"{name} has dtype {dtype}, but holds the byte {int(codes.max()):#x}, which is none of its codes. "
            "If the bytes are packed, or of another type, unpack them and use from_bits."
        )
    return Held(codes, dtype, HOST if library is NUMPY else library.place(value)[0])


def held_values(values: Array) -> Held:
    """A NumPy array's."""
    return Held(values.view(UNSIGNED[values.itemsize]), values.dtype)


def on_host(value: Any, name: str) -> Held:
    with selected(home_of({name: value})):
        return hold(value, name).to(HOST)


def present(held: Held, home: Home) -> Any:
    """As the user's kind of array, at home."""
    return home.library.array(home.memory.take(held.codes, held.memory), held.dtype, home.memory, home.device)
