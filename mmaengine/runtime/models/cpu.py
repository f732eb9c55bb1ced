"""Backend `cpu`: the models compiled to vector code, on all cores."""

import struct
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache

import numpy as np

from ...arithmetic import Arithmetic, Integer
from ...codegen.cpu_kernels import GemmKernel, GridKernel
from ...codegen.cpu_product import MAX_COLUMNS, MAX_ROWS, Tile, scratch_bytes
from ...isa import SCALE_OF, Atom
from ...support import ceil_div, round_up
from ..backend import Backend
from ..drivers import native
from ..job import Job
from ..memory import Array, Device

_WORK_AT_ONCE = 1 << 22  # multiply-adds that are worth handing to another thread
_WORTH_A_SHORTCUT = 1 << 21  # multiply-adds in one matrix
_LONGEST_BLOCK = 1 << 31  # multiply-adds between two looks at Ctrl-C
_SMALL_BLOCK = 1 << 23
_COST_OF_A_LANE = {8: 1.4, 16: 1.1, 32: 1.0}


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, takes_shortcuts: bool = True) -> None:
        self.takes_shortcuts = takes_shortcuts  # not where it is to judge this processor's own instructions

    def device(self) -> Device:
        import llvmlite

        return Device(
            f"{native.processor()[0]}, {native.thread_count()} threads", toolkit=f"llvmlite {llvmlite.__version__}"
        )

    def check(self, atom: Atom) -> None:
        """Any processor runs any model."""

    def multiply(self, job: Job) -> Array:
        if job.atom.sparse_group:
            return self.multiply(job.densified()).reshape(job.extents[:3])
        arithmetic = job.atom.arithmetic
        batch, m, n, k = job.extents
        if m * n * k >= _WORTH_A_SHORTCUT and self.takes_shortcuts and _may_be_native(job.atom):
            from .cpu_shortcuts import multiply_natively  # which other jobs need not wait for

            if (d := multiply_natively(job)) is not None:
                return d
        d = np.empty((batch, m, n), arithmetic.d.code_dtype)
        arrays = d, job.a, job.b, native.ZEROS if job.c is None else job.c, *map(job.operands.get, SCALE_OF.values())
        run_grid(GemmKernel, (), arithmetic, (batch, m, n, k), (k, *map(id, arrays)))
        return d


def run_grid(
    kernel: Callable[..., GridKernel],
    options: tuple[Hashable, ...],
    arithmetic: Arithmetic,
    extents: tuple[int, int, int, int],
    arguments: Sequence[int],
    own_scratch: int = 0,
) -> None:
    """Run `kernel(arithmetic, narrow, tile, *options)` over the batch, m, n and k, with its own `arguments`.

    Its own scratch follows the product's.
    """
    batch, m, n, k = extents
    rows, columns = _block_shape(batch, m, n, k, _SMALL_BLOCK if arithmetic.model.strays else _LONGEST_BLOCK)

    def compiled(is_fallback: bool) -> native.Native:
        narrow = arithmetic.has_narrow_lanes and not is_fallback
        return _kernel(arithmetic, narrow, tile_for(arithmetic, narrow, m, n), kernel, options)

    blocks, work = batch * ceil_div(m, rows) * ceil_div(n, columns), max(rows, 8) * max(columns, 8) * k
    run_blocks(compiled, (m, n, rows, columns, *arguments), blocks, work, scratch_bytes(arithmetic) + own_scratch)


def run_blocks(
    compiled: Callable[[bool], native.Native], arguments: Sequence[int], blocks: int, work: int, scratch: int
) -> None:
    """Run a `BlockKernel` on all cores, and its fallback where needed. A block takes about `work` multiply-adds."""
    kernel, flags = compiled(False), np.zeros(blocks, np.uint8)

    def run(first: int, last: int) -> None:
        packed = struct.pack(f"{len(arguments) + 2}q", native.scratch(scratch), id(flags), *arguments)
        if kernel(packed, first, last):
            compiled(True)(packed, first, last)

    native.share_out(run, blocks, ceil_div(_WORK_AT_ONCE, work), "Multiplying")


def _may_be_native(atom: Atom) -> bool:
    is_dense = atom.operands.keys() == set("abcd")
    return is_dense and (atom.vendor in ("x86", "arm") or isinstance(atom.arithmetic.model, Integer))


@lru_cache(1024)
def _panel_width(n: int) -> int:
    """Wide panels cost less for each lane, but the last one may be mostly padding."""
    return min(_COST_OF_A_LANE, key=lambda width: round_up(n, width) * _COST_OF_A_LANE[width])


def _block_shape(batch: int, m: int, n: int, k: int, most_work: int) -> tuple[int, int]:
    """As large as fits, since each block decodes its operands anew, yet small enough to share out evenly."""
    if batch * m * n * k <= _WORK_AT_ONCE and m <= MAX_ROWS and n <= MAX_COLUMNS:
        return m, n
    down, across, threads = ceil_div(m, MAX_ROWS), ceil_div(n, MAX_COLUMNS), native.thread_count()
    while True:
        rows, columns = min(m, ceil_div(m, 12 * down) * 12), min(n, ceil_div(n, 32 * across) * 32)
        blocks, work = batch * ceil_div(m, rows) * ceil_div(n, columns), rows * columns * k
        even = blocks % threads == 0 or blocks >= 6 * threads or work <= _WORK_AT_ONCE
        if (even and work <= most_work) or (rows <= 12 and columns <= 32):
            return rows, columns
        if columns > 32 and (columns > rows or rows <= 12):
            across += 1 + across // 8
        else:
            down += 1 + down // 8


@cache
def _kernel(
    arithmetic: Arithmetic, narrow: bool, tile: Tile, kernel: Callable[..., GridKernel], options: tuple[Hashable, ...]
) -> native.Native:
    return native.compile_function(*kernel(arithmetic, narrow, tile, *options).build())


def tile_for(arithmetic: Arithmetic, narrow: bool, m: int, n: int) -> Tile:
    """For blocks of a product with these rows and columns. Few tiles serve all sizes, so that few kernels do."""
    return _tile(arithmetic, narrow, m > 1, _panel_width(n))


@cache
def _tile(arithmetic: Arithmetic, narrow: bool, many_rows: bool, columns: int) -> Tile:
    per_register = native.vector_bytes() // np.dtype(arithmetic.model.value_dtype(arithmetic, narrow)).itemsize
    # Enough independent sums to hide latency, but a long step that aligns needs most of the registers for itself.
    registers = 4 if arithmetic.model.aligns and arithmetic.period > 8 else 8
    width = min(max(8, (2 if narrow and not arithmetic.model.aligns else 4) * per_register), columns)
    return Tile(min(max(registers * per_register // width, 1), 4) if many_rows else 1, width)
