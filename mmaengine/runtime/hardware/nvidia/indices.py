"""A sparse operand's indices, packed as wgmma's registers."""

from functools import cache

from ....codegen.templates import render
from ....support import ceil_div, round_up
from ...drivers.cupy import Gpu, Kernel
from ...drivers.cupy_memory import CupyMemory
from ...memory import Array
from .design import BLOCK_ROWS, WORD_BYTES, Design
from .matrices import describe

_WORDS_AT_ONCE = 8


@cache
def _kernel(gpu: Gpu, size: int, aligned: bool) -> Kernel:
    return Kernel(
        render("nvidia/indices.cu.j2", size=size, aligned=aligned, at_once=_WORDS_AT_ONCE), "mmaengine_indices"
    )


def pack_indices(memory: CupyMemory, design: Design, index: Array) -> tuple[Array, int, int]:
    """An array of (entry, word, block of rows, lane), padded to whole tiles and stages, and its first two strides."""
    plan, x = design.plan, describe(index)
    entries = x.batch if x.batch_stride else 1
    blocks = round_up(ceil_div(x.rows, BLOCK_ROWS), plan.blocks * plan.cluster[0])
    words = ceil_div(2 * x.columns, design.stage_k) * design.index_words
    packed = memory.for_kernels((entries, words, blocks, WORD_BYTES), index.dtype)
    kernel = _kernel(memory.gpu, design.size, x.run(along_columns=True) == 16)
    grid = entries * blocks * ceil_div(words, _WORDS_AT_ONCE)
    kernel((grid,), (128,), packed, *x[:4], x.rows, x.columns, blocks, words)
    return packed, packed.strides[0] if x.batch_stride else 0, packed.strides[1]
