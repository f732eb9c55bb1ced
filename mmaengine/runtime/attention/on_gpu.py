"""Attention's kernel on a GPU: on its own matrix instruction where that gives the bits, and else on the model."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ...arithmetic import Arithmetic
from ...codegen.gpu_kernels import Block, depth_of, shared_bytes_per_k
from ...codegen.gpu_team import GpuTeam, Shape
from ...isa import Atom
from ...spec import catalog
from ...support import ceil_div
from ..drivers.cupy import Kernel, exact_options, wait_for_device
from ..drivers.cupy_memory import CupyMemory
from ..memory import Array
from ..models.gpu import route
from .call import Call, turns
from .merge_stages import Merge
from .stages import ROW_TAIL, Form
from .walk_stages import Walk

_LONGEST_LAUNCH = 1 << 39  # multiply-adds between two looks at Ctrl-C
# Timed on an H100. A short job is about one wave of blocks, so its longest tile decides its time.
_FEW_ROWS = (Shape(Block(4, 64, 1, 1), 3), Shape(Block(8, 64, 2, 1), 3))
_SHORT = Shape(Block(16, 64, 2, 2), 4)
_LONG = Shape(Block(16, 64, 2, 4), 6)
_LONG_UNALIGNED = Shape(Block(32, 64, 4, 4), 4)  # such models' products are cheap beside decoding
_NATIVE = Shape(Block(16, 64, 2, 4), 8)
_SHORT_TILES = 10  # for each multiprocessor
_NATIVE_TILE = (16, 8)
_SHARED_BYTES = 47 * 1024
_FLAGS, _PARTS = np.dtype(np.uint8), np.dtype(np.float32)


def run_on_gpu(call: Call, atom: Atom, memory: Any) -> bool:
    """It does nothing, and says so, if no tile fits in shared memory."""
    gpu, extents, parts = memory.gpu, call.job.extents, len(call.launch.parts)
    is_short = call.tiles(_SHORT.block.rows) * parts <= _SHORT_TILES * gpu.processors
    products, sorts, shapes = _choices(memory, atom, call.launch.tile.keys, is_short)
    if not shapes:
        return False
    shape = next((shape for shape in shapes if shape.block.rows >= extents.queries * extents.group), shapes[-1])
    walks, rows = [_kernel(memory, Walk, call.form, products, shape, narrow) for narrow in sorts], shape.block.rows
    tiles, size, work = call.tiles(rows), call.part_size(rows), parts * call.work(rows)
    at_once = min(call.tiles_at_once(rows, walks[0].scratch_bytes), _LONGEST_LAUNCH // work)
    at_once = min(max(at_once, ceil_div(8 * gpu.processors, parts)), tiles)
    scratch = memory.for_kernels((at_once * parts * walks[0].scratch_bytes,), _FLAGS)
    waiting = memory.for_kernels((at_once * size,), _PARTS) if size else None
    flags = memory.for_kernels((at_once * parts,), _FLAGS) if len(walks) > 1 else None
    numbers, result, inputs = call.numbers(rows), _with_strides([call.job.result]), _with_strides(call.inputs())
    for first, count in turns(tiles, at_once):
        if first and tiles * work > _LONGEST_LAUNCH:
            wait_for_device()
        arguments = (*numbers, first, waiting, *result)
        for walk in walks:
            walk(count * parts, scratch, flags, *arguments, *inputs)
        if size:
            _kernel(memory, Merge, call.form, products, shape, False)(count, scratch, None, *arguments)
    return True


def _with_strides(arrays: Sequence[Array]) -> list[Any]:
    return [item for x in arrays for item in (x, *[step // x.itemsize for step in x.strides])]


@cache
def _choices(
    memory: CupyMemory, atom: Atom, keys: int, is_short: bool
) -> tuple[Arithmetic | str, tuple[bool, ...], list[Shape]]:
    """What multiplies, whether each kernel's lanes are narrow, and the shapes that fit in shared memory."""

    def room(block: Block) -> int:
        return _SHARED_BYTES - 4 * block.rows * (keys + ROW_TAIL)

    hardware, shortcut = route(memory, atom, *_NATIVE_TILE, atom.shape.k)
    if shortcut and (shortcut.group, shortcut.atom.family, shortcut.atom.shape[:2]) == (None, "mma.sync", _NATIVE_TILE):
        return hardware.emit(shortcut.atom, "header"), (False,), [_NATIVE]
    arithmetic = atom.arithmetic
    sorts = (True, False) if arithmetic.has_narrow_lanes else (False,)
    shapes = [_SHORT] if is_short else [_LONG]
    if not arithmetic.model.aligns:
        shapes = [_LONG, _LONG_UNALIGNED]

    def fits(block: Block, narrow: bool) -> bool:
        return 0 < depth_of(arithmetic, block, narrow) * shared_bytes_per_k(arithmetic, block, narrow) <= room(block)

    return arithmetic, sorts, [x for x in (*_FEW_ROWS, *shapes) if all(fits(x.block, narrow) for narrow in sorts)]


class _Kernel:
    def __init__(
        self,
        memory: CupyMemory,
        stages: type[Walk | Merge],
        form: Form,
        products: Arithmetic | str,
        shape: Shape,
        narrow: bool,
    ) -> None:
        if not (narrow or isinstance(products, str)):  # wide lanes take twice the registers
            block = shape.block
            block = block._replace(thread_rows=min(block.thread_rows, 2), thread_columns=min(block.thread_columns, 2))
            shape = Shape(block, max(512 // block.threads, 1))
        has_ex2 = catalog.get_graded("special_functions", "ex2").evidence.get(memory.arch()) == "measured"
        team = GpuTeam(products, shape, narrow, has_ex2)
        self.kernel = Kernel(team.kernel(stages(team, form)), "work", exact_options(memory.gpu))
        self.threads, self.scratch_bytes = shape.block.threads, team.scratch_bytes

    def __call__(self, tiles: int, *arguments: Any) -> None:
        self.kernel((tiles,), (self.threads,), *arguments)


_kernel = cache(_Kernel)
