"""The host's memory. Casts run in NumPy until it pays to compile them."""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ...codegen.cpu_elementwise import elementwise_kernel
from ...numerics import Cast, Nested, nested, numpy_flushes, result_dtype
from ..memory import Array, Device, Memory
from . import native
from .strides import Axes, steps_through

# NumPy takes about as long for a call as for this many more elements, and for the second number as LLVM to compile.
_CALL_COST = 1 << 15
_COMPILE_COST = 1 << 19
_STEP_COST = 1 << 11  # of a call that takes its steps one by one
_AT_ONCE = 1 << 18
_spent: Counter[Cast] = Counter()


class HostMemory(Memory):
    library = "numpy"
    backends = ("cpu",)

    def __str__(self) -> str:
        return "the host"

    def device(self) -> Device:
        return Device("NumPy", toolkit=np.__version__)

    def upload(self, codes: Array) -> Array:
        return codes

    def download(self, codes: Array) -> Array:
        return codes

    def apply(self, cast: Cast, *arrays: Array, checked: bool = False) -> tuple[Array, bool]:
        if _spent[cast] <= _COMPILE_COST:
            is_joined = isinstance(cast, Nested) and any(cast.inner)
            _spent[cast] += max(x.size for x in arrays) + (_STEP_COST if is_joined else _CALL_COST)
            if _spent[cast] <= _COMPILE_COST and not numpy_flushes():
                return self._in_steps(cast, iter(arrays)) if is_joined else _apply_in_numpy(cast, arrays)
        return _apply_compiled(cast, [x if type(x) is np.ndarray and x.flags.aligned else np.array(x) for x in arrays])

    def _take(self, codes: Array, places: Array, axis: int) -> Array:
        taken = codes.take(places, axis, mode="clip")
        taken.swapaxes(0, axis)[places < 0] = 0
        return taken

    def _in_steps(self, cast: Any, arrays: Iterator[Array]) -> tuple[Array, bool]:
        """Many schedules share these, so they are soon compiled."""
        inputs = [self._in_steps(each, arrays)[0] if each else next(arrays) for each in cast.inner]
        return self.apply(nested(cast.outer, *[None] * len(inputs)), *inputs)


HOST = HostMemory()


def _apply_in_numpy(cast: Cast, arrays: Sequence[Array]) -> tuple[Array, bool]:
    spread = np.broadcast_arrays(*arrays)
    with np.errstate(all="ignore"):
        codes, bad = cast(*(array.reshape(-1) for array in spread))
    return np.array(codes).reshape(spread[0].shape), bool(bad.any())


@cache
def _compile(cast: Cast, dimensions: int, *dtypes: np.dtype[Any]) -> tuple[native.Native, np.dtype[Any]]:
    kernel = elementwise_kernel(cast, dtypes, dimensions, native.vector_bytes() // 2)
    return native.compile_function(*kernel), result_dtype(cast, *dtypes)


@lru_cache(4096)
def _prepared(
    cast: Cast, *arrays: tuple[Axes, Axes, np.dtype[Any]]
) -> tuple[native.Native, np.dtype[Any], Axes, bytes]:
    """The kernel, the result's type and shape, and the arguments that follow the arrays."""
    steps = steps_through(*((shape, strides, dtype.itemsize) for shape, strides, dtype in arrays), at_least=3)
    kernel, dtype = _compile(cast, len(steps.extents), *(dtype for _, _, dtype in arrays))
    return kernel, dtype, steps.shape, np.array([steps.extents, *steps.strides], np.int64).tobytes()


def _apply_compiled(cast: Cast, arrays: list[Array]) -> tuple[Array, bool]:
    kernel, dtype, shape, steps = _prepared(cast, *[(x.shape, x.strides, x.dtype) for x in arrays])
    codes = np.empty(shape, dtype)
    arguments = struct.pack(f"{len(arrays) + 1}q", id(codes), *map(id, arrays)) + steps
    if codes.size <= _AT_ONCE:
        return codes, bool(kernel(arguments, 0, codes.size))
    verdicts = []
    native.share_out(
        lambda first, last: verdicts.append(kernel(arguments, first, last)), codes.size, _AT_ONCE, "Converting"
    )
    return codes, any(verdicts)
