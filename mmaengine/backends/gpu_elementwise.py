"""Runs a function of recoding.py on a CuPy device."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..codegen.gpu_kernels import elementwise_source
from ..recoding import Recoding, result_dtype
from .base import Array
from .cupy_runtime import Gpu, Kernel, current_gpu, import_cupy

_THREADS = 256


def exact_options(gpu: Gpu) -> tuple[str, ...]:
    """A compiler must round every operation as it is written."""
    return ("-ffp-contract=off", "-fdenormal-fp-math=ieee") if gpu.vendor == "amd" else ("--fmad=false",)


@cache
def _kernel(gpu: Gpu, function: Recoding, *dtypes: np.dtype[Any]) -> Kernel:
    return Kernel(elementwise_source(function, dtypes), "recode", exact_options(gpu))


def apply_on_gpu(function: Recoding, arrays: Sequence[Array], checked: bool) -> tuple[Array, bool]:
    """Checking waits for the device."""
    cupy, dtypes = import_cupy(), [array.dtype for array in arrays]
    dense = [x if x.flags.c_contiguous and x.data.ptr % 16 == 0 else x.copy() for x in arrays]
    codes = cupy.empty(arrays[0].shape, result_dtype(function, *dtypes))
    any_bad = cupy.zeros((), "int32") if checked else None
    if codes.size:
        grid = -(-codes.size // (4 * _THREADS))
        _kernel(current_gpu(), function, *dtypes)((grid,), (_THREADS,), codes, any_bad, codes.size, *dense)
    return codes, bool(any_bad)
