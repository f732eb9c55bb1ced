"""Operands as kernels see them: an address and strides, with k (or n, for C) as the last axis."""

import math
from functools import lru_cache
from typing import NamedTuple

from ...codegen.staging import VECTOR_BYTES
from ...errors import ArgumentError
from ..memory import Array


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

    def run(self, along_columns: bool, limit: int = VECTOR_BYTES) -> int:
        """How many neighbours, a divisor of `limit`, can always move as one aligned vector."""
        x = self if along_columns else self.transposed()
        if x.column_stride != 1:
            return 1
        return math.gcd(limit, VECTOR_BYTES // x.size, x.columns, x.row_stride, x.batch_stride, x.address // x.size)

    def transposed(self) -> "Matrices":
        address, batch_stride, row_stride, column_stride, batch, rows, columns, size = self
        return Matrices(address, batch_stride, column_stride, row_stride, batch, columns, rows, size)


@lru_cache(maxsize=1024)
def matrices_at(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...], size: int, transposed: bool
) -> Matrices:
    """`strides` count bytes."""
    strides = tuple(stride * (extent > 1) for stride, extent in zip(strides, shape, strict=True))
    if math.gcd(address, *strides) % size:
        raise ArgumentError(f"A GPU array of {size}-byte elements must have them at multiples of {size} bytes.")
    found = Matrices._make((address, *(stride // size for stride in strides), *shape, size))
    return found.transposed() if transposed else found


def cupy_matrices(array: Array, transposed: bool = False) -> Matrices:
    return matrices_at(array.data.ptr, array.shape, array.strides, array.itemsize, transposed)
