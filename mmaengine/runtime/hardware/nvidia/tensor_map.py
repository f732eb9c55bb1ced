"""Descriptors for Hopper's tensor copy engine. CuPy does not wrap the driver call that makes them."""

import ctypes
from functools import lru_cache

from ....errors import BackendError
from ...drivers.cupy import Gpu, TensorMap, cuda_driver, import_cupy
from ..matrices import Matrices

_MAP_BYTES = 128
_ALIGNMENT = 64
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2}
_SWIZZLES = {32: 1, 64: 2, 128: 3}
_PROMOTE_128_BYTES = 2


@lru_cache(maxsize=1024)
def tensor_map(gpu: Gpu, x: Matrices, lines: int, line_bytes: int) -> TensorMap:
    """A map that copies boxes of so many swizzled lines."""
    import_cupy("nvidia").cuda.runtime.setDevice(gpu.ordinal)  # the current one; a new thread has no context till this
    buffer = ctypes.create_string_buffer(_MAP_BYTES + _ALIGNMENT)
    target = ctypes.addressof(buffer) + -ctypes.addressof(buffer) % _ALIGNMENT
    status = cuda_driver().cuTensorMapEncodeTiled(
        ctypes.c_void_p(target),
        _UNSIGNED_TYPES[x.size],
        3,
        ctypes.c_void_p(x.address),
        (ctypes.c_uint64 * 3)(x.columns, x.rows, x.batch if x.batch_stride else 1),
        (ctypes.c_uint64 * 2)(x.row_stride * x.size, (x.batch_stride or x.row_stride) * x.size),
        (ctypes.c_uint32 * 3)(line_bytes // x.size, lines, 1),
        (ctypes.c_uint32 * 3)(1, 1, 1),
        0,  # not interleaved
        _SWIZZLES[line_bytes],
        _PROMOTE_128_BYTES,
        0,  # zeros outside the array
    )
    if status:
        raise BackendError(f"The CUDA driver refused a tensor map for {x} (error {status}).")
    return TensorMap(ctypes.string_at(target, _MAP_BYTES), x.address)
