"""GEMM at Hopper's full rate. A wgmma of any width has the same arithmetic, so this uses the one that suits the job."""

import math
from functools import cache, lru_cache, partial
from typing import NamedTuple

from ... import catalog
from ...atom import Atom
from ...errors import UnknownNameError
from ..base import Array, Job
from ..cupy_runtime import Gpu, Kernel
from .instruction import ENTRY, assembly, fragments, kernel_source
from .memory import VECTOR_BYTES, Launch, Matrices, describe, repack
from .tensor_map import tensor_maps

_SLAB_BYTES = 64 * 128
_BOX_BYTES = 16 * 128
_SHARED_BYTES = 228 * 1024
_INDEX_LIMIT = 2**31 - 1024  # the copy engine's coordinates have 32 bits


class Plan(NamedTuple):
    """A block computes tiles of 64 rows for each consumer warpgroup, by `width` columns."""

    consumers: int
    width: int
    cluster: int  # blocks, one below the other, that share the loads of B
    stages: int
    cost: int  # the relative time of a tile
    boxes: int = 2  # for each warp, on their way out
    band: int = 8

    @property
    def shared_bytes(self) -> int:
        stage = (self.consumers + self.width // 64) * _SLAB_BYTES + 16
        return 1024 + self.stages * stage + 4 * self.consumers * self.boxes * _BOX_BYTES

    @property
    def resident(self) -> int:
        """How many blocks fit on a multiprocessor."""
        return _SHARED_BYTES // (self.shared_bytes + 1024)

    def tiles(self, batch: int, m: int, n: int) -> int:
        return batch * -(-m // (64 * self.consumers * self.cluster)) * self.cluster * -(-n // self.width)


PLANS = (
    Plan(2, 256, 2, 4, 100),
    Plan(2, 256, 1, 4, 104),
    Plan(2, 128, 1, 6, 58),
    Plan(1, 128, 1, 8, 38),
    Plan(1, 64, 1, 12, 25),
)


class Variant(NamedTuple):
    """What a kernel assumes about the operands."""

    a_k_major: bool = True
    b_k_major: bool = True
    c_run: int = 0  # no C
    d_run: int = 2
    boxed: bool = True  # D's rows are aligned, so the copy engine can store it


def _widened(atom: Atom, width: int) -> Atom:
    return catalog.get_atom(atom.name.replace(f"_64x{atom.shape.n}x", f"_64x{width}x"), atom.arch)


@lru_cache(maxsize=4096)
def serves(atom: Atom) -> bool:
    """Whether `atom` is a shipped wgmma. Any other, or an altered one, must run by its own binding and layouts."""
    if atom.family != "wgmma" or not atom.name.startswith("SM90_64x"):
        return False
    try:
        same = _widened(atom, atom.shape.n) == atom.on(atom.arch)
        return same and all(_widened(atom, plan.width).arithmetic == atom.arithmetic for plan in PLANS)
    except UnknownNameError:
        return False


@lru_cache(maxsize=1024)
def route(atom: Atom, batch: int, m: int, n: int, k: int) -> Atom | None:
    """None if the pipeline suits the job. Otherwise the atom for the general kernel, narrowed to fit a small job."""
    if (m, n, k) == atom.shape or not serves(atom) or max(m, n, k, PLANS[-1].tiles(batch, m, n)) >= _INDEX_LIMIT:
        return atom
    is_small = m <= 64 and n <= 32 and k <= 4 * atom.shape.k
    return _widened(atom, -(-n // 8) * 8) if is_small else None


def source(atom: Atom, plan: Plan = PLANS[0], variant: Variant | None = None) -> str:
    wide, variant = _widened(atom, plan.width), variant or Variant(c_run=1, d_run=1, boxed=False)
    # With A in shared memory too, the 16-bit forms end with a transpose flag for each operand instead of B's alone.
    flags = f", {int(not variant.a_k_major)}, {int(not variant.b_k_major)};"
    binding = wide.bindings["ptx"].replace(", 0;", flags)
    statement = assembly(binding, {"d": fragments(wide)["d"], "a": ("l", "a"), "b": ("l", "b")}, writes="d", mode="+")
    return kernel_source("pipeline", wide, plan=plan, asynchronous=statement, **variant._asdict())


@cache
def _kernel(gpu: Gpu, atom: Atom, plan: Plan, variant: Variant) -> Kernel:
    return Kernel(source(atom, plan, variant), ENTRY, target=gpu.target, shared_bytes=plan.shared_bytes)


def choose_plan(processors: int, batch: int, m: int, n: int) -> Plan:
    return min(PLANS, key=lambda plan: -(-plan.tiles(batch, m, n) // processors) * plan.cost)


@lru_cache(maxsize=1024)
def _as_stored(x: Matrices) -> tuple[Matrices, bool] | None:
    """`x` with its dense axis last, and whether that is k. None if the copy engine or wgmma cannot take it."""
    k_major = x.column_stride == 1 or x.size != 2  # only the 16-bit forms can transpose
    x, run = x if k_major else x.transposed(), VECTOR_BYTES // x.size
    pitch = x.row_stride if x.rows > 1 else -(-x.columns // run) * run
    is_aligned = math.gcd(x.address // x.size, pitch, x.batch_stride) % run == 0
    fits = is_aligned and x.column_stride == 1 and pitch >= x.columns and x.batch_stride >= 0
    return (x._replace(row_stride=pitch), k_major) if fits else None


def _readable(gpu: Gpu, x: Matrices, copies: list[Array]) -> tuple[Matrices, bool]:
    return _as_stored(x) or (repack(gpu, x, copies), True)


@lru_cache(maxsize=1024)
def _prepare(
    gpu: Gpu, atom: Atom, a: tuple[Matrices, bool], b: tuple[Matrices, bool], c: Matrices | None, d: Matrices, k: int
) -> Launch:
    batch, m, n = d.batch, d.rows, d.columns
    boxed = n * d.size % VECTOR_BYTES == 0
    maps = tensor_maps(gpu, (a[0], 64), (b[0], 64), (d._replace(row_stride=n), 16) if boxed else None)
    plan = choose_plan(gpu.processors, batch, m, n)
    kernel = _kernel(gpu, atom, plan, Variant(a[1], b[1], c.run(True, 2 - n % 2) if c else 0, 2 - n % 2, boxed))
    blocks = min(plan.tiles(batch, m, n), gpu.processors // plan.cluster * plan.cluster * plan.resident)
    batched = (int(x.batch_stride > 0) for x, _ in (a, b))
    arguments = (maps, d.address, *(c[:3] if c else ()), *batched, batch, m, n, k)
    return partial(kernel, (blocks,), (128 * (plan.consumers + 1),), *arguments)


def multiply(gpu: Gpu, job: Job, d: Array) -> None:
    copies: list[Array] = []
    a, b = _readable(gpu, describe(job.a), copies), _readable(gpu, describe(job.b, transposed=True), copies)
    c = None if job.c is None else describe(job.c)
    if c and c.column_stride != 1 and c.columns > 1:
        c = repack(gpu, c, copies)
    _prepare(gpu, job.atom, a, b, c, describe(d), job.a.shape[2])()
