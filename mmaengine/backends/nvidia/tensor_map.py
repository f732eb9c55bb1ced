"""Descriptors for Hopper's tensor copy engine. CuPy does not wrap the driver call that makes them."""

import ctypes
import sys
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import BackendError
from ..cupy_runtime import import_cupy

_MAP = np.dtype([("opaque", np.uint64, 16)])  # CuPy passes an array of one such element by value
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2}
_SWIZZLE_128_BYTES = 3
_PROMOTE_128_BYTES = 2


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@lru_cache(maxsize=256)
def tensor_map(
    ordinal: int, address: int, size: int, extents: tuple[int, int, int], strides: tuple[int, int], box_rows: int
) -> NDArray[Any]:
    """A map that copies boxes of `box_rows` by 128 bytes. Extents run from the dense axis up; strides count elements."""
    import_cupy("nvidia").cuda.runtime.setDevice(ordinal)  # the current one; a new thread has no context until this
    buffer = np.zeros(_MAP.itemsize + 64, np.uint8)
    result = buffer[-buffer.ctypes.data % 64 :][: _MAP.itemsize].view(_MAP)
    status = _driver().cuTensorMapEncodeTiled(
        ctypes.c_void_p(result.ctypes.data),
        _UNSIGNED_TYPES[size],
        3,
        ctypes.c_void_p(address),
        (ctypes.c_uint64 * 3)(*extents),
        (ctypes.c_uint64 * 2)(*(stride * size for stride in strides)),
        (ctypes.c_uint32 * 3)(128 // size, box_rows, 1),
        (ctypes.c_uint32 * 3)(1, 1, 1),
        0,  # not interleaved
        _SWIZZLE_128_BYTES,
        _PROMOTE_128_BYTES,
        0,  # zeros outside the array
    )
    if status:
        raise BackendError(f"The CUDA driver refused a tensor map for extents {extents} (error {status}).")
    return result
