"""Attention's kernel on a GPU: on its own matrix instruction where that gives the bits, and else on the model."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ...arithmetic import Arithmetic
from ...codegen.gpu_kernels import Block, depth_of, shared_bytes_per_k
from ...codegen.gpu_team import GpuTeam
from ...isa import Atom
from ...support import ceil_div
from ..drivers.cupy import Gpu, Kernel, exact_options, wait_for_device
from ..drivers.cupy_memory import CupyMemory
from ..memory import Array
from ..models.gpu import route
from .call import Call, turns
from .stages import ROW_TAIL, Form, Merge, Walk

_LONGEST_LAUNCH = 1 << 39  # multiply-adds between two looks at Ctrl-C
_MODEL_BLOCKS = (Block(4, 64, 1, 1), Block(8, 64, 2, 1), Block(16, 64, 2, 4))
_NATIVE_BLOCKS = (Block(16, 64, 2, 4), Block(32, 64, 4, 4))
_NATIVE_TILE = (16, 8)
_SHARED_BYTES = 47 * 1024
_FLAGS, _PARTS = np.dtype(np.uint8), np.dtype(np.float32)


def run_on_gpu(call: Call, atom: Atom, memory: Any) -> bool:
    """It does nothing, and says so, if no tile fits in shared memory."""
    gpu, extents, parts = memory.gpu, call.job.extents, len(call.launch.parts)
    products, sorts, blocks = _choices(memory, atom, call.launch.tile.keys)
    if not blocks:
        return False
    block = next((block for block in blocks if block.rows >= extents.queries * extents.group), blocks[-1])
    walks = [_kernel(gpu, Walk, call.form, products, block, narrow) for narrow in sorts]
    rows, tiles, size = block.rows, call.tiles(block.rows), call.part_size(block.rows)
    at_once = min(call.tiles_at_once(rows, walks[0].scratch_bytes), _LONGEST_LAUNCH // (parts * call.work(rows)))
    at_once = min(max(at_once, ceil_div(8 * gpu.processors, parts)), tiles)
    scratch = memory.for_kernels((at_once * parts * walks[0].scratch_bytes,), _FLAGS)
    waiting = memory.for_kernels((at_once * size,), _PARTS) if size else None
    flags = memory.for_kernels((at_once * parts,), _FLAGS) if len(walks) > 1 else None
    numbers, result, inputs = call.numbers(rows), _with_strides([call.job.result]), _with_strides(call.inputs())
    for first, count in turns(tiles, at_once):
        if first:
            wait_for_device()
        arguments = (*numbers, first, waiting, *result)
        for walk in walks:
            walk(count * parts, scratch, flags, *arguments, *inputs)
        if size:
            _kernel(gpu, Merge, call.form, products, block, False)(count, scratch, None, *arguments)
    return True


def _with_strides(arrays: Sequence[Array]) -> list[Any]:
    return [item for x in arrays for item in (x, *[step // x.itemsize for step in x.strides])]


@cache
def _choices(memory: CupyMemory, atom: Atom, keys: int) -> tuple[Arithmetic | str, tuple[bool, ...], list[Block]]:
    """What multiplies, whether each kernel's lanes are narrow, and the blocks that fit in shared memory."""

    def room(block: Block) -> int:
        return _SHARED_BYTES - 4 * block.rows * (keys + ROW_TAIL)

    hardware, shortcut = route(memory, atom, *_NATIVE_TILE, atom.shape.k)
    if (
        shortcut
        and not shortcut.group
        and shortcut.atom.family == "mma.sync"
        and shortcut.atom.shape[:2] == _NATIVE_TILE
    ):
        return hardware.emit(shortcut.atom, "header"), (False,), [x for x in _NATIVE_BLOCKS if room(x) > 0]
    arithmetic = atom.arithmetic
    sorts = (True, False) if arithmetic.has_narrow_lanes else (False,)

    def fits(block: Block, narrow: bool) -> bool:
        return 0 < depth_of(arithmetic, block, narrow) * shared_bytes_per_k(arithmetic, block, narrow) <= room(block)

    return arithmetic, sorts, [block for block in _MODEL_BLOCKS if all(fits(block, narrow) for narrow in sorts)]


class _Kernel:
    def __init__(
        self, gpu: Gpu, stages: type[Walk | Merge], form: Form, products: Arithmetic | str, block: Block, narrow: bool
    ) -> None:
        if not (narrow or isinstance(products, str)):  # wide lanes take twice the registers
            block = block._replace(thread_rows=min(block.thread_rows, 2), thread_columns=min(block.thread_columns, 2))
        team = GpuTeam(products, block, narrow)
        self.kernel = Kernel(team.kernel(stages(team, form)), "work", exact_options(gpu))
        self.threads, self.scratch_bytes = block.threads, team.scratch_bytes

    def __call__(self, tiles: int, *arguments: Any) -> None:
        self.kernel((tiles,), (self.threads,), *arguments)


_kernel = cache(_Kernel)
