"""Attention's kernel on the CPU's threads."""

from functools import cache

import numpy as np

from ...arithmetic import Arithmetic
from ...codegen.cpu_product import Tile
from ...codegen.teams import WIDEST_VECTOR, CpuTeam
from ..drivers import native
from ..models.cpu_grid import run_blocks, tile_for
from .call import Call, turns
from .merge_stages import Merge
from .stages import Form
from .walk_stages import Walk

_ROWS = (256, 128, 64, 32, 16)  # of a tile
_DECODING = 4  # a key or a value takes about as long as its products with so many rows
_LONGEST_TILE = 1 << 31  # multiply-adds between two looks at Ctrl-C
_MERGING = 16  # multiply-adds that take as long as one float of a part
_NO_PARTS = np.zeros(1, np.float32)


def run_on_cpu(call: Call, arithmetic: Arithmetic) -> None:
    rows, parts = _tile_rows(call), len(call.launch.parts)
    tiles, size, numbers = call.tiles(rows), call.part_size(rows), call.numbers(rows)
    at_once = min(call.tiles_at_once(rows), tiles)
    waiting = np.empty(at_once * size, np.float32) if size else _NO_PARTS
    walk, work = _kernel(Walk, call.form, arithmetic, _register_tiles(arithmetic, rows)), call.work(rows + _DECODING)
    for first, count in turns(tiles, at_once):
        arguments = (*numbers, first, id(waiting), id(call.job.result))
        run_blocks(walk, (*arguments, *map(id, call.inputs())), count * parts, work, walk.scratch_bytes)
        if size:
            merge = _kernel(Merge, call.form, arithmetic, ())
            run_blocks(merge, arguments, count, _MERGING * size, merge.scratch_bytes)


def _tile_rows(call: Call) -> int:
    """Each tile decodes the keys and values anew. But tall ones cross more of the diagonal, and share out worse."""
    extents, parts = call.job.extents, len(call.launch.parts)
    if (all_rows := extents.queries * extents.group) <= _ROWS[-1]:
        return all_rows
    others = native.thread_count() - 1

    def loss(rows: int) -> tuple[bool, float]:
        crossed = 0 if call.job.diagonal is None else min(rows / extents.group, call.launch.tile.keys) / extents.keys
        idle = others / (call.tiles(rows) * parts) / 2
        return call.work(rows) > _LONGEST_TILE and rows > _ROWS[-1], _DECODING / rows + crossed + idle

    return min(min(_ROWS, key=loss), all_rows)


@cache
def _register_tiles(arithmetic: Arithmetic, rows: int) -> tuple[tuple[bool, Tile], ...]:
    sorts = (True, False) if arithmetic.has_narrow_lanes else (False,)
    return tuple((narrow, tile_for(arithmetic, narrow, rows, WIDEST_VECTOR)) for narrow in sorts)


class _Kernel:
    """Gives the machine code, or its fallback's. Wide lanes are compiled in only once some tile has needed them."""

    def __init__(
        self, stages: type[Walk | Merge], form: Form, arithmetic: Arithmetic, tiles: tuple[tuple[bool, Tile], ...]
    ) -> None:
        self.stages, self.form, self.arithmetic, self.tiles = stages, form, arithmetic, tiles
        self.compiled: dict[tuple[bool, bool], native.Native] = {}
        self.has_wide_lanes = False
        self(False)

    def __call__(self, is_fallback: bool) -> native.Native:
        if is_fallback:
            self.has_wide_lanes = True
        if (key := (is_fallback, self.has_wide_lanes)) not in self.compiled:
            tiles = self.tiles if key[1] else self.tiles[:1]
            team = CpuTeam(is_fallback, _ROWS[0], native.vector_bytes() // 4, self.arithmetic, tiles)
            code = native.compile_function(*team.kernel(self.stages(team, self.form)))
            self.scratch_bytes, self.compiled[key] = team.scratch_bytes, code
        return self.compiled[key]


_kernel = cache(_Kernel)
