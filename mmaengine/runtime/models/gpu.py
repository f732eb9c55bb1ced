"""Backend `gpu`: any architecture's model on a CuPy device, by its own matrix instructions where they give the bits."""

from functools import cache, lru_cache
from itertools import starmap

import numpy as np

from ...arithmetic import Arithmetic
from ...codegen.gpu_kernels import Block, depth_of, gemm_source
from ...codegen.gpu_thin import LANES, Strip, stages_of, thin_source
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
from .shortcuts import Shortcut, best_shortcut, in_quickest_steps, native_job, passes_trial

_WORK_AT_ONCE = 1 << 39  # multiply-adds in one launch, between two looks at Ctrl-C
_SMALL_TILE = 64
_LONG_SUM = 256
_STRIPS_EACH = 10  # on each multiprocessor, beyond which tiles are quicker
_STRIP_BYTES = 96 * 1024  # of shared memory
_THREAD_TILES = {2048: (4, 4), 1024: (2, 4), 128: (2, 2), 0: (1, 1)}  # by the least outputs in a block
_COST_OF_AN_OUTPUT = {16: 1.0, 8: 1.06, 4: 1.12, 1: 2.0}  # by how many a thread has
_IDLE_THREADS = 96  # latency costs a multiprocessor about as much as so many more threads would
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
        hardware, shortcut = route(current_memory(), job.atom, *job.extents[1:])
        return hardware.multiply(native_job(job, shortcut, hardware.memory)) if shortcut else emulate(job)

    def multiply_fused(self, job: Job, fusion: Fusion) -> Array | None:
        hardware, shortcut = route(current_memory(), job.atom, *job.extents[1:])
        if shortcut is None or (shortcut.group and (fusion.scales or fusion.epilogue)):
            return None
        if shortcut.group and fusion.every:
            fusion = fusion._replace(every=fusion.every // shortcut.group * shortcut.atom.arithmetic.period)
        return hardware.multiply_fused(native_job(job, shortcut, hardware.memory), fusion)

    def checks_index(self, atom: Atom, batch: int, m: int, n: int, k: int) -> bool:
        hardware, shortcut = route(current_memory(), atom, m, n, k)
        return shortcut is not None and not shortcut.group and hardware.checks_index(shortcut.atom, batch, m, n, k)


@lru_cache(4096)
def route(memory: CupyMemory, atom: Atom, m: int, n: int, k: int) -> tuple[Backend, Shortcut | None]:
    """The card's own backend, and any instruction of it that gives the atom's bits."""
    arch, tile = memory.arch(), (m, n, k) if (m, n, k) == atom.shape or max(m, n) < _SMALL_TILE else None
    wanted = atom.arithmetic if tile or atom.sparse_group else in_quickest_steps(atom.arithmetic, k)
    shortcut = best_shortcut(wanted, arch, tile, atom.sparse_group) if arch else None
    return _HARDWARE[memory.gpu.vendor], shortcut if shortcut and _gives_the_bits(memory, atom, shortcut) else None


@cache
def _gives_the_bits(memory: CupyMemory, atom: Atom, shortcut: Shortcut) -> bool:
    def multiply(job: Job) -> Array:
        native = native_job(job.map(memory.upload), shortcut, memory)
        return memory.download(_HARDWARE[memory.gpu.vendor].multiply(native))

    try:
        return passes_trial(atom, shortcut.atom, multiply)
    except (BackendError, UnsupportedError):
        return False


def emulate(job: Job) -> Array:
    """The job on the GPU's ordinary arithmetic units."""
    memory, arithmetic = current_memory(), job.atom.arithmetic
    gpu = memory.gpu
    (batch, m, n, _), k = job.extents, job.a.shape[2]
    block = choose_strip(job, gpu) or choose_block(arithmetic, batch, m, n, gpu.processors, job.atom.sparse_group)
    blocks, kernels = batch * ceil_div(m, block.rows) * ceil_div(n, block.columns), _kernels(gpu, arithmetic, block)
    d = memory.for_kernels((batch, m, n), arithmetic.d.code_dtype)
    flags = memory.for_kernels((blocks,), np.dtype(np.uint8)) if len(kernels) > 1 else None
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
            for kernel in kernels:
                kernel((count,), (block.threads,), d, flags, first, *operands)
            advance(count)
    return d


@lru_cache(4096)
def choose_block(
    arithmetic: Arithmetic, batch: int, m: int, n: int, processors: int, sparse_group: int | None = None
) -> Block:
    """The quickest that fits in shared memory, by a model fitted to an H100's times."""

    def shaped(rows: int, columns: int) -> Block:
        rows, columns = (
            min(size, max(8, 1 << (extent - 1).bit_length())) for size, extent in ((rows, m), (columns, n))
        )
        each = next(each for least, each in _THREAD_TILES.items() if rows * columns >= least)
        return Block(rows, columns, *each, sparse_group)

    def duration(block: Block) -> float:
        rounds = ceil_div(batch * ceil_div(m, block.rows) * ceil_div(n, block.columns), processors)
        decoding = (1.5 if arithmetic.model.aligns else 10) * (1 / block.rows + 1 / block.columns)
        cost = decoding + _COST_OF_AN_OUTPUT[block.thread_rows * block.thread_columns]
        return block.rows * block.columns * cost * (rounds + _IDLE_THREADS / block.threads)

    # Warps of one block align, convert and wait together, so more and smaller blocks keep the units busier.
    sizes = [(64, 32 if arithmetic.model.aligns else 64), (32, 32), (16, 32), (16, 16)]
    fitting = [block for block in starmap(shaped, sizes) if depth_of(arithmetic, block, narrow=False)]
    return min(fitting, key=duration, default=shaped(8, 8))


def choose_strip(job: Job, gpu: Gpu) -> Strip | None:
    """If the job has too few sums to keep tiles busy, and they are long."""
    (batch, m, n, _), k = job.extents, job.a.shape[2]
    strips = batch * min(m, n) * ceil_div(max(m, n), LANES)
    if k < _LONG_SUM or strips > max(_STRIPS_EACH * gpu.processors, batch * ceil_div(m, 8) * ceil_div(n, 8)):
        return None
    roles = ["b"] if n >= m else [role for role in ("a", "index") if role in job.operands]
    run = min(cupy_matrices(job.operands[role], role == "b").run(along_columns=True) for role in roles)
    strip = Strip(roles[0], run, job.atom.sparse_group, min(gpu.shared_bytes, _STRIP_BYTES))
    return strip if stages_of(job.atom.arithmetic, strip) else None


@cache
def _kernels(gpu: Gpu, arithmetic: Arithmetic, block: Block | Strip) -> list[Kernel]:
    """To be launched in turn."""
    if isinstance(block, Strip):
        text, dynamic_bytes = thin_source(arithmetic, block)
        return [Kernel(text, "emulate", exact_options(gpu), shared_bytes=dynamic_bytes)]
    lanes = (True, False) if arithmetic.has_narrow_lanes else (False,)
    return [Kernel(gemm_source(arithmetic, block, narrow), "emulate", exact_options(gpu)) for narrow in lanes]
