"""Backend `gpu`: any architecture's model on a CuPy device, by its own matrix instructions where they give the bits."""

from functools import cache

from ..arithmetic import Arithmetic
from ..codegen.gpu_kernels import Block, depth_of, gemm_source
from ..errors import MMAEngineError
from ..progress import track
from . import get_backend
from .base import Array, Backend, Device, Job
from .cupy_runtime import Gpu, Kernel, current_gpu, import_cupy
from .gpu_elementwise import exact_options
from .shortcuts import Shortcut, best_shortcut, native_job

_WORK_AT_ONCE = 1 << 39  # multiply-adds in one launch, between two looks at Ctrl-C
_SMALL_TILE = 64


class GpuBackend(Backend):
    name = "gpu"
    memory = "cupy"

    def device(self) -> Device:
        gpu = current_gpu()
        return Device(gpu.name, driver=gpu.driver, toolkit=gpu.toolkit)

    def multiply(self, job: Job) -> Array:
        shortcut = _shortcut(job)
        return get_backend(current_gpu().vendor).multiply(native_job(job, shortcut)) if shortcut else emulate(job)

    def multiply_promoted(self, job: Job, every: int) -> Array | None:
        shortcut = _shortcut(job)
        if shortcut is None:
            return None
        every = every // shortcut.group * shortcut.atom.arithmetic.period if shortcut.group else every
        return get_backend(current_gpu().vendor).multiply_promoted(native_job(job, shortcut), every)


def _shortcut(job: Job) -> Shortcut | None:
    arch, (_, m, k), n = _known_arch(current_gpu()), job.a.shape, job.b.shape[2]
    tile = (m, n, k) if (m, n, k) == job.atom.shape or max(m, n) < _SMALL_TILE else None
    return best_shortcut(job.atom.arithmetic, arch, tile) if arch else None


@cache
def _known_arch(gpu: Gpu) -> str | None:
    try:
        return get_backend(gpu.vendor).device().arch
    except MMAEngineError:
        return None


def emulate(job: Job) -> Array:
    """The job on the GPU's ordinary arithmetic units."""
    cupy, gpu, unit = import_cupy(), current_gpu(), job.atom.arithmetic
    (batch, m, k), n = job.a.shape, job.b.shape[2]
    block = choose_block(unit, batch, m, n, gpu.processors)
    blocks = batch * -(-m // block.rows) * -(-n // block.columns)
    d = cupy.empty((batch, m, n), unit.d.code_dtype)
    flags = cupy.empty(blocks, "uint8") if unit.has_narrow_lanes else None
    operands = [m, n, k]
    for codes in (job.a, job.b, job.c, *((job.scale_a, job.scale_b) if unit.scale else ())):
        operands += (None, 0, 0, 0) if codes is None else (codes, *(step // codes.itemsize for step in codes.strides))
    at_once = min(max(_WORK_AT_ONCE // (block.rows * block.columns * k), 8 * gpu.processors), 1 << 30)
    with track(blocks, "Multiplying") as advance:
        for first in range(0, blocks, at_once):
            count = min(at_once, blocks - first)
            if first:
                cupy.cuda.get_current_stream().synchronize()
            for narrow in (True, False)[not unit.has_narrow_lanes :]:
                _kernel(gpu, unit, block, narrow)((count,), (block.threads,), d, flags, first, *operands)
            advance(count)
    return d


def choose_block(unit: Arithmetic, batch: int, m: int, n: int, processors: int) -> Block:
    """The largest that the job fills, and that leaves work for every multiprocessor."""
    for size in (64, 32, 16, 8):
        rows, columns = (min(size, max(8, 1 << (extent - 1).bit_length())) for extent in (m, n))
        each = 4 if rows * columns > 1024 else 2 if rows * columns > 64 else 1
        # Warps of one block align, convert and wait together, so more and smaller blocks keep the units busier.
        block = Block(rows, min(columns, 32) if unit.model.aligns and rows == 64 else columns, each, each)
        busy = batch * -(-m // rows) * -(-n // block.columns) >= processors or size <= 16
        if busy and depth_of(unit, block, narrow=False):
            break
    return block


@cache
def _kernel(gpu: Gpu, unit: Arithmetic, block: Block, narrow: bool) -> Kernel:
    return Kernel(gemm_source(unit, block, narrow), "emulate", exact_options(gpu))
