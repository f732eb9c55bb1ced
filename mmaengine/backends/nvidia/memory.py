"""Operands as kernels see them: an address and strides, with k (or n, for C) as the last axis."""

import math
from functools import cache
from typing import NamedTuple

from ...codegen.templates import render
from ...errors import ArgumentError
from ..base import Array
from ..cupy_runtime import Gpu, Kernel, import_cupy

VECTOR_BYTES = 16
_MAX_GRID_WIDTH = 1 << 30


class Matrices(NamedTuple):
    """A (batch, rows, columns) array. Strides count elements, and are 0 along an axis of one."""

    address: int
    batch_stride: int
    row_stride: int
    column_stride: int
    batch: int
    rows: int
    columns: int
    size: int  # of an element, in bytes
    owner: Array

    @classmethod
    def of(cls, array: Array, transposed: bool = False) -> "Matrices":
        (batch, rows, columns), (by_batch, by_row, by_column) = array.shape, array.strides
        address, size = array.data.ptr, array.itemsize
        by_batch, by_row, by_column = by_batch * (batch > 1), by_row * (rows > 1), by_column * (columns > 1)
        if (address | by_batch | by_row | by_column) % size:
            raise ArgumentError(f"A GPU array of {size}-byte elements must have them at multiples of {size} bytes.")
        if transposed:
            rows, columns, by_row, by_column = columns, rows, by_column, by_row
        return cls(address, by_batch // size, by_row // size, by_column // size, batch, rows, columns, size, array)

    def run(self, along_columns: bool, limit: int = VECTOR_BYTES) -> int:
        """How many neighbours, a divisor of `limit`, can always move as one aligned vector."""
        along, across = (
            (self.column_stride, self.row_stride) if along_columns else (self.row_stride, self.column_stride)
        )
        if along != 1:
            return 1
        extent = self.columns if along_columns else self.rows
        return math.gcd(limit, VECTOR_BYTES // self.size, extent, across, self.batch_stride, self.address // self.size)


def grid(blocks: int) -> tuple[int, int]:
    """At least `blocks`, however many: a grid's first axis alone stops short of 2^31."""
    height = -(-blocks // _MAX_GRID_WIDTH)
    return -(-blocks // height), height


@cache
def _repack_kernel(ordinal: int, size: int, warp_rows: int) -> Kernel:
    return Kernel(render("nvidia/repack.cu.j2", size=size, warp_rows=warp_rows), "mmaengine_repack")


def repack(gpu: Gpu, source: Matrices) -> Matrices:
    """A copy whose rows are dense and aligned. Its columns include the zeros that fill the last vector."""
    size, rows, run = source.size, source.rows, VECTOR_BYTES // source.size
    batch = source.batch if source.batch_stride else 1
    columns = -(-source.columns // run) * run
    line = 128 // size
    pitch = -(-columns // line) * line if columns > 4 * line else columns  # whole cache lines load faster
    target = import_cupy("nvidia").empty((batch, rows, pitch), source.owner.dtype)
    transposes = 0 < abs(source.row_stride) < abs(source.column_stride)
    kernel = _repack_kernel(gpu.ordinal, size, (16 if size < 4 else 8) if transposes else 4)
    blocks = batch * -(-rows // 32) * -(-pitch // line)
    kernel(grid(blocks), (256,), target, *source[:4], batch, rows, source.columns, pitch)
    return Matrices(target.data.ptr, rows * pitch * (batch > 1), pitch, 1, source.batch, rows, columns, size, target)
