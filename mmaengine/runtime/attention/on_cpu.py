"""Attention's kernel on the CPU's threads."""

from functools import cache

import numpy as np

from ...arithmetic import Arithmetic
from ...codegen.teams import CpuTeam
from ..drivers import native
from ..models.cpu_grid import run_blocks, tile_for
from .call import Call, turns
from .stages import Form, Merge, Walk

_ROWS = (256, 128, 64, 32)  # of a tile
_DECODING = 4  # a key or a value takes about as long as its products with so many rows
_LONGEST_TILE = 1 << 31  # multiply-adds between two looks at Ctrl-C
_NO_PARTS = np.zeros(1, np.float32)


def run_on_cpu(call: Call, arithmetic: Arithmetic) -> None:
    extents, parts = call.job.extents, len(call.launch.parts)
    rows = _tile_rows(call) if extents.queries * extents.group > _ROWS[-1] else extents.queries * extents.group
    tiles, size, numbers = call.tiles(rows), call.part_size(rows), call.numbers(rows)
    at_once = min(call.tiles_at_once(rows), tiles)
    waiting = np.empty(at_once * size, np.float32) if size else _NO_PARTS
    walk = _kernel(Walk, call.form, arithmetic, rows if rows <= 16 else _ROWS[0])
    for first, count in turns(tiles, at_once):
        arguments = (*numbers, first, id(waiting), id(call.job.result))
        run_blocks(walk, (*arguments, *map(id, call.inputs())), count * parts, call.work(rows), walk.scratch_bytes)
        if size:
            merge = _kernel(Merge, call.form, arithmetic, _ROWS[0])
            run_blocks(merge, arguments, count, 16 * size, merge.scratch_bytes)


def _tile_rows(call: Call) -> int:
    """Each tile decodes the keys and values anew. But tall ones cross more of the diagonal, and share out worse."""
    threads, extents, parts = native.thread_count(), call.job.extents, len(call.launch.parts)

    def loss(rows: int) -> tuple[bool, float]:
        crossed = 0 if call.job.diagonal is None else min(rows / extents.group, call.launch.tile.keys) / extents.keys
        idle = (threads - 1) / (call.tiles(rows) * parts)
        return call.work(rows) > _LONGEST_TILE and rows > _ROWS[-1], _DECODING / rows + crossed + idle / 2

    return min(min(_ROWS, key=loss), extents.queries * extents.group)


class _Kernel:
    """Gives the machine code, or its fallback's, which is compiled only when it is needed."""

    def __init__(self, stages: type[Walk | Merge], form: Form, arithmetic: Arithmetic, rows: int) -> None:
        self.stages, self.form, self.arithmetic, self.rows = stages, form, arithmetic, rows
        self.compiled: dict[bool, native.Native] = {}
        self(False)

    def __call__(self, is_fallback: bool) -> native.Native:
        if is_fallback not in self.compiled:
            arithmetic = self.arithmetic
            sorts = [True, False] if is_fallback else [arithmetic.has_narrow_lanes]
            tiles = [(narrow, tile_for(arithmetic, narrow, self.rows, 64)) for narrow in sorts]
            team = CpuTeam(is_fallback, _ROWS[0], native.vector_bytes() // 4, arithmetic, tiles)
            code = native.compile_function(*team.kernel(self.stages(team, self.form)))
            self.scratch_bytes, self.compiled[is_fallback] = team.scratch_bytes, code
        return self.compiled[is_fallback]


_kernel = cache(_Kernel)
