"""Backend `gpu`: any architecture's model on a CuPy device, by its own matrix instructions where they give the bits."""

from functools import cache, lru_cache

import numpy as np

from ...arithmetic import Arithmetic
from ...codegen.gpu_kernels import Block, depth_of, gemm_source
from ...codegen.gpu_thin import LANES, Strip, strip_for, thin_source
from ...errors import BackendError, UnsupportedError
from ...isa import ROLES, Atom
from ...support import ceil_div, track
from ..backend import Backend
from ..drivers.cupy import MAX_THREADS, Gpu, Kernel, current_gpu, exact_options, wait_for_device
from ..drivers.cupy_memory import CupyMemory, current_memory
from ..fusion import Fusion
from ..hardware.amd import AmdBackend
from ..hardware.matrices import cupy_matrices
from ..hardware.nvidia.backend import NvidiaBackend
from ..job import Job
from ..memory import Array, Device
from .shortcuts import Shortcut, best_shortcut, native_job, passes_trial

_WORK_AT_ONCE = 1 << 39  # multiply-adds in one launch, between two looks at Ctrl-C
_SMALL_TILE = 64
_LONG_SUM = 256
_STRIPS_EACH = 16
_HARDWARE = {"nvidia": NvidiaBackend(), "amd": AmdBackend()}


class GpuBackend(Backend):
    name = "gpu"

    @property
    def memory(self) -> CupyMemory:
        return current_memory()

    def device(self) -> Device:
        gpu = current_gpu()
        return Device(gpu.name, driver=gpu.driver, toolkit=gpu.toolkit)

    def multiply(self, job: Job) -> Array:
        hardware, shortcut = _route(current_memory(), job.atom, *job.extents[1:])
        return hardware.multiply(native_job(job, shortcut)) if shortcut else emulate(job)

    def multiply_fused(self, job: Job, fusion: Fusion) -> Array | None:
        hardware, shortcut = _route(current_memory(), job.atom, *job.extents[1:])
        if shortcut is None or (shortcut.group and (fusion.scales or fusion.epilogue)):
            return None
        if shortcut.group and fusion.every:
            fusion = fusion._replace(every=fusion.every // shortcut.group * shortcut.atom.arithmetic.period)
        return hardware.multiply_fused(native_job(job, shortcut), fusion)


@lru_cache(4096)
def _route(memory: CupyMemory, atom: Atom, m: int, n: int, k: int) -> tuple[Backend, Shortcut | None]:
    """The card's own backend, and any instruction of it that gives the atom's bits."""
    arch, tile = memory.arch(), (m, n, k) if (m, n, k) == atom.shape or max(m, n) < _SMALL_TILE else None
    shortcut = best_shortcut(atom.arithmetic, arch, tile, atom.sparse_group) if arch else None
    return _HARDWARE[memory.gpu.vendor], shortcut if shortcut and _gives_the_bits(memory, atom, shortcut) else None


@cache
def _gives_the_bits(memory: CupyMemory, atom: Atom, shortcut: Shortcut) -> bool:
    def multiply(job: Job) -> Array:
        return memory.download(_HARDWARE[memory.gpu.vendor].multiply(native_job(job.map(memory.upload), shortcut)))

    try:
        return passes_trial(atom, shortcut.atom, multiply)
    except (BackendError, UnsupportedError):
        return False


def emulate(job: Job) -> Array:
    """The job on the GPU's ordinary arithmetic units."""
    memory, arithmetic = current_memory(), job.atom.arithmetic
    gpu = memory.gpu
    (batch, m, n, _), k = job.extents, job.a.shape[2]
    strip = choose_strip(job, gpu.processors)
    block = strip or choose_block(arithmetic, batch, m, n, gpu.processors, job.atom.sparse_group)
    blocks = batch * ceil_div(m, block.rows) * ceil_div(n, block.columns)
    d = memory.for_kernels((batch, m, n), arithmetic.d.code_dtype)
    flags = memory.for_kernels((blocks,), np.dtype(np.uint8)) if arithmetic.has_narrow_lanes else None
    operands = [m, n, k]
    for codes in (job.operands.get(role) for role in ROLES if role in job.atom.operands and role != "d"):
        operands += (None, 0, 0, 0) if codes is None else (codes, *(step // codes.itemsize for step in codes.strides))
    at_once = min(
        max(_WORK_AT_ONCE // (block.rows * block.columns * k), 8 * gpu.processors), MAX_THREADS // block.threads
    )
    with track(blocks, "Multiplying") as advance:
        for first in range(0, blocks, at_once):
            count = min(at_once, blocks - first)
            if first:
                wait_for_device()
            for narrow in (True, False) if arithmetic.has_narrow_lanes else (False,):
                _kernel(gpu, arithmetic, block, narrow)((count,), (block.threads,), d, flags, first, *operands)
            advance(count)
    return d


def choose_block(
    arithmetic: Arithmetic, batch: int, m: int, n: int, processors: int, sparse_group: int | None = None
) -> Block:
    """The largest that the job fills, and that leaves work for every multiprocessor."""
    for size in (64, 32, 16, 8):
        rows, columns = (min(size, max(8, 1 << (extent - 1).bit_length())) for extent in (m, n))
        each = 4 if rows * columns > 1024 else 2 if rows * columns > 64 else 1
        # Warps of one block align, convert and wait together, so more and smaller blocks keep the units busier.
        block = Block(
            rows, min(columns, 32) if arithmetic.model.aligns and rows == 64 else columns, each, each, sparse_group
        )
        busy = batch * ceil_div(m, rows) * ceil_div(n, block.columns) >= processors or size <= 16
        if busy and depth_of(arithmetic, block, narrow=False):
            break
    return block


def choose_strip(job: Job, processors: int) -> Strip | None:
    """If the job has too few sums to keep tiles busy, and they are long."""
    (batch, m, n, _), k, arithmetic = job.extents, job.a.shape[2], job.atom.arithmetic
    wide = "b" if n >= m else "a"
    strips = batch * min(m, n) * ceil_div(max(m, n), LANES)
    tiles = batch * ceil_div(m, 8) * ceil_div(n, 8)
    if k < _LONG_SUM or strips > max(_STRIPS_EACH * processors, tiles):
        return None
    strip = strip_for(arithmetic, wide, job.atom.sparse_group)
    if strip is None:
        return None
    roles = ["b"] if wide == "b" else [role for role in ("a", "index") if role in job.operands]
    run = min(cupy_matrices(job.operands[role], role == "b").run(True, strip.span) for role in roles)
    return strip._replace(run=run if run >= 4 else 1)


@cache
def _kernel(gpu: Gpu, arithmetic: Arithmetic, block: Block | Strip, narrow: bool) -> Kernel:
    text = (
        thin_source(arithmetic, block, narrow) if isinstance(block, Strip) else gemm_source(arithmetic, block, narrow)
    )
    return Kernel(text, "emulate", exact_options(gpu))
