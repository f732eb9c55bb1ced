"""Backend `cpu`: the models compiled to vector code, on all cores."""

import struct
import threading
from functools import cache

import numpy as np

from ..arithmetic import Arithmetic
from ..atom import Atom
from ..codegen.cpu_kernels import MAX_COLUMNS, MAX_ROWS, GemmKernel, Tile, depth_of, scratch_bytes
from . import native
from .base import Array, Backend, Device, Job

_WORK_AT_ONCE = 1 << 22  # multiply-adds that are worth handing to another thread
_LONGEST_BLOCK = 1 << 31  # multiply-adds between two looks at Ctrl-C
_ZERO = np.zeros(1, np.uint64)
_NO_C = (_ZERO.ctypes.data, 0, 0, 0)
_local = threading.local()


class CpuBackend(Backend):
    name = "cpu"

    def device(self) -> Device:
        import llvmlite

        return Device(f"{native.processor()[0]}, {native.thread_count()} threads", toolkit=f"llvmlite {llvmlite.__version__}")

    def check(self, atom: Atom) -> None:
        """Any processor runs any model."""

    def multiply(self, job: Job) -> Array:
        unit = job.atom.arithmetic
        (batch, m, k), n = job.a.shape, job.b.shape[2]
        rows, columns = _block_shape(batch, m, n, k)
        blocks = batch * -(-m // rows) * -(-n // columns)
        d = np.empty((batch, m, n), unit.d.code_dtype)
        needs_wide = np.full(blocks, not unit.has_narrow_lanes, np.uint8)
        operands = [native.address(needs_wide), native.address(d), *_describe(job.a), *_describe(job.b)]
        operands += _NO_C if job.c is None else _describe(job.c)
        if unit.scale:
            operands += (*_describe(job.scale_a), *_describe(job.scale_b))
        depth, scratch = _sizes(unit)
        small = (min(m, 2), 8 if n <= 8 else 16 if n <= 16 else 32)

        def work(first: int, last: int) -> None:
            arguments = struct.pack(f"{7 + len(operands)}q", m, n, k, rows, columns, depth, _scratch(scratch), *operands)
            if not unit.has_narrow_lanes or _kernel(unit, True, *small)(arguments, first, last):
                _kernel(unit, False, *small)(arguments, first, last)

        native.share_out(work, blocks, -(-_WORK_AT_ONCE // (max(rows, 8) * max(columns, 8) * k)), "Multiplying")
        return d


def _describe(codes: Array) -> tuple[int, int, int, int]:
    size, (batch, row, column) = codes.itemsize, codes.strides
    return native.address(codes), batch // size, row // size, column // size


def _block_shape(batch: int, m: int, n: int, k: int) -> tuple[int, int]:
    """As large as fits, since each block decodes its operands anew, yet small enough to share out evenly."""
    if batch * m * n * k <= _WORK_AT_ONCE and m <= MAX_ROWS and n <= MAX_COLUMNS:
        return m, n
    down, across, threads = -(-m // MAX_ROWS), -(-n // MAX_COLUMNS), native.thread_count()
    while True:
        rows, columns = min(m, -(-m // (12 * down)) * 12), min(n, -(-n // (32 * across)) * 32)
        blocks, work = batch * -(-m // rows) * -(-n // columns), rows * columns * k
        even = blocks % threads == 0 or blocks >= 6 * threads or work <= _WORK_AT_ONCE
        if (even and work <= _LONGEST_BLOCK) or (rows <= 12 and columns <= 32):
            return rows, columns
        if columns > 32 and (columns > rows or rows <= 12):
            across += 1
        else:
            down += 1


@cache
def _sizes(unit: Arithmetic) -> tuple[int, int]:
    return depth_of(unit), scratch_bytes(unit)


def _scratch(size: int) -> int:
    """The address of this thread's scratch memory, on a cache line."""
    if getattr(_local, "size", 0) < size:
        _local.memory = np.empty(size + 64, np.uint8)
        _local.size, _local.address = size, -(-native.address(_local.memory) // 64) * 64
    return _local.address


@cache
def _kernel(unit: Arithmetic, narrow: bool, rows: int, columns: int) -> native.Native:
    return _compile(unit, narrow, _tile(unit, narrow, rows, columns))


@cache
def _compile(unit: Arithmetic, narrow: bool, tile: Tile) -> native.Native:
    return native.compile_function(*GemmKernel(unit, narrow, tile).build())


def _tile(unit: Arithmetic, narrow: bool, rows: int, columns: int) -> Tile:
    per_register = native.vector_bytes() // np.dtype(unit.model.value_dtype(unit, narrow)).itemsize
    # Enough independent sums to hide latency. A step that aligns needs most of the registers for itself.
    registers, across = (4, 4) if unit.model.aligns or not narrow else (8, 2)
    lanes = min(max(8, across * per_register), columns)
    return Tile(1 if rows == 1 else min(max(registers * per_register // lanes, 1), 4), lanes)
