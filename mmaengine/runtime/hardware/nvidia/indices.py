"""A sparse operand's indices, packed as wgmma's registers."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ....codegen.cuda import source
from ....codegen.gpu_kernels import statements
from ....codegen.templates import render
from ....isa.sparsity import Nibble
from ....support import ceil_div, round_up
from ...drivers.cupy import Gpu, Kernel
from ...drivers.cupy_memory import CupyMemory
from ...drivers.replay import watch
from ...memory import Array
from ..matrices import cupy_matrices
from .design import BLOCK_ROWS, WORD_BYTES, Design

_WORDS_AT_ONCE = 8


def indices_source(size: int, aligned: bool) -> str:
    """For values of so many bytes, and an index whose rows are whole aligned vectors or else lie in any way."""
    nibble, bad = Nibble(2 if size == 4 else 4)(source("places", np.uint32))
    body = statements(("nibble", nibble), ("bad", bad))
    return render("nvidia/indices.cu.j2", size=size, aligned=aligned, at_once=_WORDS_AT_ONCE, body=body)


@cache
def _kernel(gpu: Gpu, size: int, aligned: bool) -> Kernel:
    return Kernel(indices_source(size, aligned), "mmaengine_indices")


def pack_indices(memory: CupyMemory, design: Design, index: Array) -> tuple[tuple[Array, int, int], Callable[[], bool]]:
    """An array of (entry, word, block of rows, lane), padded to whole tiles and stages, with its first two strides.

    The function waits to say if a group was bad. The array has a legal one in its place.
    """
    plan, x = design.plan, cupy_matrices(index)
    entries = x.batch if x.batch_stride else 1
    blocks = round_up(ceil_div(x.rows, BLOCK_ROWS), plan.blocks * plan.cluster[0])
    words = ceil_div(2 * x.columns, design.stage_k) * design.index_words
    packed = memory.for_kernels((entries, words, blocks, WORD_BYTES), index.dtype)
    any_bad = memory.for_kernels((1,), np.dtype(np.int32), zeroed=True)
    kernel = _kernel(memory.gpu, design.size, x.run(along_columns=True) == 16)
    grid = entries * blocks * ceil_div(words, _WORDS_AT_ONCE)
    kernel((grid,), (128,), packed, any_bad, *x[:4], x.rows, x.columns, blocks, words)
    return (packed, packed.strides[0] if x.batch_stride else 0, packed.strides[1]), watch(any_bad)
