"""CuPy arrays as kernels see them, and dense copies of those that a kernel cannot read well where they lie."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from ....codegen.staging import VECTOR_BYTES
from ....codegen.templates import render
from ....support import ceil_div, round_up
from ...drivers.cupy import Gpu, Kernel
from ...drivers.cupy_memory import CupyMemory
from ...memory import Array
from ..matrices import Matrices

Launch = Callable[[], None]


def repack(memory: CupyMemory, source: Matrices, keep: list[Array]) -> Matrices:
    """A copy whose rows are dense and aligned, held alive by `keep`. Its columns include the last vector's zeros."""
    row_bytes = source.columns * source.size
    unit = 128 if row_bytes > 512 else VECTOR_BYTES  # whole cache lines load faster
    pitch = round_up(row_bytes, unit)
    target = memory.for_kernels((source.batch if source.batch_stride else 1, source.rows, pitch), np.dtype(np.uint8))
    keep.append(target)
    launch, copy = _prepare_repack(memory.gpu, source, target.data.ptr, pitch // source.size)
    launch()
    return copy


@cache
def _repack_kernel(ordinal: int, size: int, height: int, warp_height: int) -> Kernel:
    source = render("nvidia/repack.cu.j2", size=size, height=height, warp_height=warp_height)
    return Kernel(source, "mmaengine_repack")


@lru_cache(maxsize=1024)
def _prepare_repack(gpu: Gpu, source: Matrices, target: int, pitch: int) -> tuple[Launch, Matrices]:
    _, batch_stride, row_stride, column_stride, batch, rows, columns, size = source
    run, height = VECTOR_BYTES // size, source.run(along_columns=False, limit=8)
    kernel = _repack_kernel(gpu.ordinal, size, height, 8 if 0 < abs(row_stride) < abs(column_stride) else 2)
    blocks = (batch if batch_stride else 1) * ceil_div(rows, 16 * height) * ceil_div(pitch, 16 * run)
    launch = partial(kernel, (blocks,), (256,), target, *source[:4], rows, columns, pitch)
    return launch, Matrices(
        target, rows * pitch * bool(batch_stride), pitch, 1, batch, rows, round_up(columns, run), size
    )
