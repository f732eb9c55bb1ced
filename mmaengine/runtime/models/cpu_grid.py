"""Running a kernel on the CPU: its tile, the blocks that D is cut into, and their sharing among the cores."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from ...arithmetic import Arithmetic
from ...codegen.cpu_kernels import GridKernel
from ...codegen.cpu_product import MAX_COLUMNS, MAX_ROWS, Tile, scratch_bytes
from ...isa import Atom
from ...support import ceil_div, round_up
from ..drivers import crew, native

# Work is counted in multiply-adds, with what decoding the operands is worth.
_WORK_AT_ONCE = 1 << 18  # that is worth handing to another thread
_BRIEF_WORK = 1 << 30  # for each thread, for which Ctrl-C can wait
_LONGEST_BLOCK = 1 << 31  # between two looks at Ctrl-C
_SMALL_BLOCK = 1 << 23
_THIN_ROWS = 16
_FEW_ROWS = 8
_TILE_ROWS = 4
_COST_OF_A_LANE = {8: 1.4, 16: 1.1, 32: 1.0, 64: 0.95}


def is_better_transposed(atom: Atom, m: int, n: int) -> bool:
    """Whether D has too few columns to fill the lanes, and the model cannot tell A from B."""
    is_tall = n <= _THIN_ROWS and m >= 8 * n
    if group := atom.sparse_group:  # each lane then picks its own terms, from whole groups
        is_tall &= atom.arithmetic.period % (group // 2) == 0
    return is_tall and not atom.arithmetic.traits.nan_by_side


@cache
def swapped(arithmetic: Arithmetic) -> Arithmetic:
    return replace(arithmetic, a=arithmetic.b, b=arithmetic.a)


def run_grid(
    kernel: Callable[..., GridKernel],
    options: tuple[Hashable, ...],
    arithmetic: Arithmetic,
    extents: tuple[int, int, int, int],
    arguments: Sequence[int],
    own_scratch: int = 0,
    picked: str = "",
    largest: tuple[int, int] | None = None,
    by_columns: bool = False,
) -> None:
    """Run `kernel(arithmetic, narrow, tile, *options)` over the batch, m, n and k, with its own `arguments`.

    Its own scratch follows the product's. A block has no more rows and columns than `largest`. B may lie `by_columns`.
    """
    batch, m, n, k = extents
    most_work = _SMALL_BLOCK if arithmetic.model.strays else _LONGEST_BLOCK
    largest = largest or largest_block(m)
    is_small = batch * _work(m, n, k) <= _WORK_AT_ONCE and m <= largest[0] and n <= largest[1]
    rows, columns = (m, n) if is_small else _block_shape(batch, m, n, k, most_work, native.thread_count(), largest)

    def compiled(is_fallback: bool) -> native.Native:
        narrow = arithmetic.has_narrow_lanes and not is_fallback
        tile = tile_for(arithmetic, narrow, m, min(n, largest[1]), picked, by_columns)
        return _kernel(arithmetic, narrow, tile, kernel, options)

    blocks, work = batch * ceil_div(m, rows) * ceil_div(n, columns), _work(rows, columns, k)
    run_blocks(compiled, (m, n, rows, columns, *arguments), blocks, work, scratch_bytes(arithmetic) + own_scratch)


def run_blocks(
    compiled: Callable[[bool], native.Native], arguments: Sequence[int], blocks: int, work: int, scratch: int
) -> None:
    """Run a `BlockKernel` on all cores, and its fallback where needed. A block takes about `work` multiply-adds."""
    flags = np.zeros(blocks, np.uint8)
    arguments, at_once = (id(flags), *arguments), ceil_div(_WORK_AT_ONCE, work)
    for is_fallback in (False, True):
        crew.run(compiled(is_fallback), arguments, scratch, blocks, at_once, _BRIEF_WORK // work)
        if not np.count_nonzero(flags):
            return


def _work(rows: int, columns: int, k: int) -> int:
    return (rows + 3) * (columns + 8) * (k + 4)


def largest_block(m: int) -> tuple[int, int]:
    return MAX_ROWS, 8 * MAX_COLUMNS if m <= _THIN_ROWS else MAX_COLUMNS


@lru_cache(1024)
def _block_shape(
    batch: int,
    m: int,
    n: int,
    k: int,
    most_work: int,
    threads: int,
    largest: tuple[int, int],
) -> tuple[int, int]:
    """As large as fits, since each block decodes its operands anew, yet small enough to share out evenly."""
    step = min(64 if m <= _THIN_ROWS else 32, largest[1])
    down, across, times = ceil_div(m, largest[0]), ceil_div(n, largest[1]), {}
    while True:
        rows, columns = min(m, round_up(ceil_div(m, down), _TILE_ROWS)), min(n, round_up(ceil_div(n, across), step))
        blocks, work = batch * ceil_div(m, rows) * ceil_div(n, columns), _work(rows, columns, k)
        is_least = rows <= _THIN_ROWS and columns <= step
        if work <= most_work or is_least:
            times[rows, columns] = ceil_div(blocks, threads) * work
            if is_least or blocks % threads == 0 or blocks >= 8 * threads or work < 2 * _WORK_AT_ONCE:
                return min(times, key=times.__getitem__)
        if columns > step and (columns > rows or rows <= _THIN_ROWS):
            across += 1 + across // 32
        else:
            down += 1 + down // 32


@cache
def _kernel(
    arithmetic: Arithmetic, narrow: bool, tile: Tile, kernel: Callable[..., GridKernel], options: tuple[Hashable, ...]
) -> native.Native:
    return native.compile_function(*kernel(arithmetic, narrow, tile, *options).build())


@lru_cache(1024)
def tile_for(arithmetic: Arithmetic, narrow: bool, m: int, n: int, picked: str = "", by_columns: bool = False) -> Tile:
    """For blocks of a product with these rows and columns. Few tiles serve all sizes, so that few kernels do."""
    model, size, is_thin = arithmetic.model, native.vector_bytes(), m <= _THIN_ROWS
    # Wide panels cost less for each lane, but the last one may be mostly padding.
    widths = sorted(_COST_OF_A_LANE, key=lambda width: round_up(n, width) * _COST_OF_A_LANE[width])
    columns = next(width for width in widths if width <= 32 or m <= 2 or picked == "b")
    chain = model.chain_dtype(arithmetic) if narrow and m > 2 and not picked else None
    if chain and size >= 8 * np.dtype(chain).itemsize:  # with fewer lanes, chains gain nothing
        if chain is np.float64 and size == 64 and (m == 3 or (m == 4 and by_columns)):
            return Tile(m, columns, size, is_thin, direct=True)  # stored terms would push a turned B out of the cache
        if chain is np.float64 and m <= _FEW_ROWS:  # too few to repay widening B
            return Tile(2, widths[0], size, is_thin)
        return Tile(_TILE_ROWS, min(columns, size // 2), size, is_thin, chained=True)
    rows, per_register = m if m <= 2 else _TILE_ROWS, size // np.dtype(model.value_dtype(arithmetic, narrow)).itemsize
    if picked == "b":  # rows then share nothing of B, while columns share the index
        rows = 1
    # Enough independent sums to hide latency, but a long step that aligns needs most of the registers for itself.
    lanes = per_register * (4 if model.aligns and arithmetic.period > 8 and not 2 < m <= _TILE_ROWS else 8)
    width = min(max(8, (2 if narrow and not model.aligns else 4) * per_register), 32)
    width = min(max(width, lanes // rows), columns)
    rows = min(max(lanes // width, 1), rows)
    return Tile(rows, width, size, is_thin, direct=m <= rows, picked=picked)
