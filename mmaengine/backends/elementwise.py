"""Runs a function of recoding.py over arrays, where they are: in NumPy, as vector code, or on a GPU."""

import struct
from collections import Counter
from functools import cache
from typing import Any

import numpy as np

from ..codegen.cpu_kernels import elementwise_kernel
from ..primitives import numpy_flushes
from ..recoding import Recoding, result_dtype
from . import native
from .base import Array, Memory

# NumPy takes about as long for a call as for this many more elements, and for the second number as LLVM to compile.
_CALL_COST = 1 << 15
_COMPILE_COST = 1 << 19
_AT_ONCE = 1 << 18
_spent: Counter[Recoding] = Counter()


def apply(function: Recoding, memory: Memory, *arrays: Array, checked: bool = True) -> tuple[Array, bool]:
    """The function's codes for arrays of one shape and, if `checked`, whether it found any element bad."""
    first = arrays[0]
    if first.ndim > 1 and not first.flags.c_contiguous and first.swapaxes(-1, -2).flags.c_contiguous:
        codes, bad = apply(function, memory, *(array.swapaxes(-1, -2) for array in arrays), checked=checked)
        return codes.swapaxes(-1, -2), bad
    if memory == "cupy":
        from .gpu_elementwise import apply_on_gpu

        return apply_on_gpu(function, arrays, checked)
    spent = _spent[function] = _spent[function] + first.size + _CALL_COST
    if spent > _COMPILE_COST or numpy_flushes():
        return _apply_compiled(function, [np.asarray(array, order="C") for array in arrays])
    with np.errstate(all="ignore"):
        codes, bad = function(*(array.reshape(-1) for array in arrays))
    return np.array(codes).reshape(first.shape), bool(bad.any())


@cache
def _compile(function: Recoding, *dtypes: np.dtype[Any]) -> tuple[native.Native, np.dtype[Any]]:
    kernel = elementwise_kernel(function, dtypes, native.vector_bytes() // 4)
    return native.compile_function(*kernel), result_dtype(function, *dtypes)


def _apply_compiled(function: Recoding, arrays: list[Array]) -> tuple[Array, bool]:
    kernel, dtype = _compile(function, *(array.dtype for array in arrays))
    codes, verdicts = np.empty(arrays[0].shape, dtype), []
    arguments = struct.pack(f"{len(arrays) + 1}q", *map(id, (codes, *arrays)))
    native.share_out(
        lambda first, last: verdicts.append(kernel(arguments, first, last)), codes.size, _AT_ONCE, "Converting"
    )
    return codes, any(verdicts)
