"""Attention in one kernel, on backends cpu and gpu."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...arithmetic import Arithmetic
from ...codegen.gpu_kernels import Block, depth_of, shared_bytes_per_k
from ...codegen.gpu_team import GpuTeam
from ...codegen.teams import CpuTeam
from ...numerics import F32
from ...support import ceil_div, round_up, track
from ..drivers import native
from ..drivers.cupy import Gpu, Kernel, exact_options
from ..memory import Array
from ..models.cpu import CpuBackend
from ..models.cpu_grid import run_blocks, tile_for
from ..models.gpu import GpuBackend
from .job import AttentionJob
from .launch import Launch
from .products import Products
from .softmax import factors_of
from .stages import ROW_TAIL, Form, Merge, Sizes, Walk

_LONGEST_LINE = 512  # of the widths, and of a block of keys
_BYTES_AT_ONCE = 1 << 26  # of parts that wait to be merged, and of a GPU's scratch
_CPU_ROWS = (256, 128, 64, 32)
_DECODING = 4  # a key or a value takes about as long as its products with so many rows
_LONGEST_TILE = 1 << 31  # multiply-adds between two looks at Ctrl-C, on the CPU
_LONGEST_LAUNCH = 1 << 39  # and on a GPU
_GPU_BLOCKS = (Block(4, 64, 1, 1), Block(8, 64, 2, 1), Block(16, 64, 2, 4), Block(32, 64, 4, 4))
_SHARED_BYTES = 47 * 1024
_NO_PARTS = np.zeros(1, np.float32)


def attend_fused(job: AttentionJob, launch: Launch, products: Products) -> bool:
    """It does nothing, and says so, unless the job is a model's on float32 sums, with no schedule but promotion."""
    arithmetic, backend, extents = products.atom.arithmetic, products.backend, job.extents
    blocks = _gpu_blocks(arithmetic, launch.tile.keys) if type(backend) is GpuBackend else []
    if not (
        (blocks or type(backend) is CpuBackend)
        and max(extents.width, extents.value_width, launch.tile.keys) <= _LONGEST_LINE
        and _takes(products)
    ):
        return False
    if products.thrice:
        q, k, v = products.in_pieces(job.q, job.k, job.v)
        job = job._replace(q=q, k=k, v=v, extents=extents._replace(width=q.shape[-1]))
    call = _Call(job, launch, _form(job, launch, products))
    if blocks:
        block = next((block for block in blocks if block.rows >= extents.queries * extents.group), blocks[-1])
        _on_gpu(call, arithmetic, block, backend.memory)
    else:
        _on_cpu(call, arithmetic)
    return True


def _form(job: AttentionJob, launch: Launch, products: Products) -> Form:
    arithmetic = products.atom.arithmetic
    skips = launch.tile.outputs != "by_warp" and arithmetic.model.ignores_zeros(arithmetic)
    return Form(
        softmax=launch.kernel.softmax,
        tile=launch.tile,
        blocks=launch.kernel.blocks,
        merge=launch.merge,
        query_line=round_up(job.extents.width, 64),
        line=round_up(job.extents.value_width, 64),
        promotion=products.promotion,
        piece=arithmetic.k if products.thrice else None,
        skips_by=arithmetic.k if skips else None,
        inputs=products.input_format,
        result=job.result_format,
        mask=job.mask_format,
        hidden_score=job.hidden_score,
    )


@lru_cache(256)
def _takes(products: Products) -> bool:
    arithmetic, options = products.atom.arithmetic, products.schedule.options.keys() - {"accumulator"}
    is_promoted = options == {"promote_every"} and not products.thrice
    if is_promoted:
        products.schedule.parts(products.atom, 1)  # which refuses a part that ends within an instruction
    return arithmetic.c == arithmetic.d == F32 and (is_promoted or not options)


class _Call(NamedTuple):
    job: AttentionJob
    launch: Launch
    form: Form

    def tiles(self, rows: int) -> int:
        extents = self.job.extents
        return extents.batch * extents.key_heads * ceil_div(extents.queries * extents.group, rows)

    def work(self, rows: int) -> int:
        """The most multiply-adds for one tile and one part."""
        extents, launch = self.job.extents, self.launch
        return rows * len(launch.parts[0]) * launch.tile.keys * (extents.width + extents.value_width)

    def numbers(self, rows: int) -> tuple[int, ...]:
        """A kernel's arguments before the first tile."""
        job, parts, extents = self.job, self.launch.parts, self.job.extents
        sizes = Sizes(
            *(extents.batch * extents.key_heads, extents.key_heads, extents.group, extents.queries * extents.group),
            *(rows, extents.keys, extents.width, extents.value_width),
            extents.keys if job.diagonal is None else job.diagonal,
            *(len(parts), parts[1].start if len(parts) > 1 else 0, parts[0].step, len(parts[0])),
        )
        has_mask = job.mask is not None
        return *sizes, *factors_of(self.form.softmax, job.scale, has_mask).words()

    def inputs(self) -> tuple[Array, ...]:
        job = self.job
        return (job.q, job.k, job.v) if job.mask is None else (job.q, job.k, job.v, job.mask)

    def part_size(self, rows: int) -> int:
        """The float32s that a tile's parts take."""
        return len(self.launch.parts) * rows * (self.form.line + ROW_TAIL) if len(self.launch.parts) > 1 else 0


def _turns(tiles: int, at_once: int) -> Iterator[tuple[int, int]]:
    """The first tile and the count."""
    if tiles <= at_once:  # so that the kernel's own progress shows
        yield 0, tiles
        return
    with track(tiles, "Attending") as advance:
        for first in range(0, tiles, at_once):
            yield first, min(at_once, tiles - first)
            advance(min(at_once, tiles - first))


def _on_cpu(call: _Call, arithmetic: Arithmetic) -> None:
    extents, parts = call.job.extents, len(call.launch.parts)
    rows = _cpu_rows(call) if extents.queries * extents.group > _CPU_ROWS[-1] else extents.queries * extents.group
    tiles, size, numbers = call.tiles(rows), call.part_size(rows), call.numbers(rows)
    at_once = min(max(_BYTES_AT_ONCE // (4 * size), 1), tiles) if size else tiles
    waiting = np.empty(at_once * size, np.float32) if size else _NO_PARTS
    walk = _cpu_kernel(Walk, call.form, arithmetic, rows if rows <= 4 else _CPU_ROWS[0])
    for first, count in _turns(tiles, at_once):
        arguments = (*numbers, first, id(waiting), id(call.job.result))
        run_blocks(walk, (*arguments, *map(id, call.inputs())), count * parts, call.work(rows), walk.scratch_bytes)
        if size:
            merge = _cpu_kernel(Merge, call.form, arithmetic, _CPU_ROWS[0])
            run_blocks(merge, arguments, count, 16 * size, merge.scratch_bytes)


def _cpu_rows(call: _Call) -> int:
    """Each tile decodes the keys and values anew. But tall ones cross more of the diagonal, and share out worse."""
    threads, extents, parts = native.thread_count(), call.job.extents, len(call.launch.parts)

    def loss(rows: int) -> tuple[bool, float]:
        crossed = 0 if call.job.diagonal is None else min(rows / extents.group, call.launch.tile.keys) / extents.keys
        idle = (threads - 1) / (call.tiles(rows) * parts)
        return call.work(rows) > _LONGEST_TILE and rows > _CPU_ROWS[-1], _DECODING / rows + crossed + idle / 2

    return min(min(_CPU_ROWS, key=loss), extents.queries * extents.group)


class _CpuKernel:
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
            team = CpuTeam(is_fallback, _CPU_ROWS[0], native.vector_bytes() // 4, arithmetic, tiles)
            code = native.compile_function(*team.kernel(self.stages(team, self.form)))
            self.scratch_bytes, self.compiled[is_fallback] = team.scratch_bytes, code
        return self.compiled[is_fallback]


_cpu_kernel = cache(_CpuKernel)


def _on_gpu(call: _Call, arithmetic: Arithmetic, block: Block, memory: Any) -> None:
    parts, gpu = len(call.launch.parts), memory.gpu
    tiles, size, numbers = call.tiles(block.rows), call.part_size(block.rows), call.numbers(block.rows)
    sorts = (True, False) if arithmetic.has_narrow_lanes else (False,)
    walks = [_gpu_kernel(gpu, Walk, call.form, arithmetic, block, narrow) for narrow in sorts]
    scratch_bytes = parts * walks[0].scratch_bytes
    at_once = min(_BYTES_AT_ONCE // (scratch_bytes + 4 * size), _LONGEST_LAUNCH // (parts * call.work(block.rows)))
    at_once = min(max(at_once, ceil_div(8 * gpu.processors, parts)), tiles)
    scratch = memory.for_kernels((at_once * scratch_bytes,), np.uint8)
    waiting = memory.for_kernels((at_once * size,), np.float32) if size else None
    flags = memory.for_kernels((at_once * parts,), np.uint8) if arithmetic.has_narrow_lanes else None
    result, inputs = _with_strides([call.job.result]), _with_strides(call.inputs())
    for first, count in _turns(tiles, at_once):
        if first:
            memory.xp.cuda.get_current_stream().synchronize()
        arguments = (*numbers, first, waiting, *result)
        for walk in walks:
            walk(count * parts, scratch, flags, *arguments, *inputs)
        if size:
            _gpu_kernel(gpu, Merge, call.form, arithmetic, block, False)(count, scratch, None, *arguments)


def _with_strides(arrays: Sequence[Array]) -> list[Any]:
    return [item for x in arrays for item in (x, *(step // x.itemsize for step in x.strides))]


@cache
def _gpu_blocks(arithmetic: Arithmetic, keys: int) -> list[Block]:
    """Those whose factors, scores and rows' values fit in shared memory."""

    def fits(block: Block, narrow: bool) -> bool:
        factors = depth_of(arithmetic, block, narrow) * shared_bytes_per_k(arithmetic, block, narrow)
        return 0 < factors <= _SHARED_BYTES - 4 * block.rows * (keys + ROW_TAIL)

    return [block for block in _GPU_BLOCKS if fits(block, False) and fits(block, arithmetic.has_narrow_lanes)]


def _wide_block(block: Block) -> Block:
    return block._replace(thread_rows=min(block.thread_rows, 2), thread_columns=min(block.thread_columns, 2))


class _GpuKernel:
    def __init__(
        self, gpu: Gpu, stages: type[Walk | Merge], form: Form, arithmetic: Arithmetic, block: Block, narrow: bool
    ) -> None:
        team = GpuTeam(arithmetic, block if narrow else _wide_block(block), narrow)
        self.kernel = Kernel(team.kernel(stages(team, form)), "work", exact_options(gpu))
        self.threads, self.scratch_bytes = team.block.threads, team.scratch_bytes

    def __call__(self, tiles: int, *arguments: Any) -> None:
        self.kernel((tiles,), (self.threads,), *arguments)


_gpu_kernel = cache(_GpuKernel)
