"""GEMM at Hopper's full rate. A wgmma of any width has the same arithmetic, so this uses the one that suits the job."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

from ... import catalog
from ...atom import Atom
from ...errors import UnknownNameError
from ..base import Array, Job
from ..cupy_runtime import Gpu, Kernel
from .instruction import ENTRY, assembly, fragments, kernel_source
from .memory import VECTOR_BYTES, Matrices, repack
from .tensor_map import tensor_map

_SLAB_BYTES = 64 * 128
_BOX_BYTES = 16 * 128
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


def suits(job: Job) -> bool:
    (batch, m, k), n, shape = job.a.shape, job.b.shape[2], job.atom.shape
    is_small = m <= shape.m and n <= shape.n and k <= 4 * shape.k
    return not is_small and serves(job.atom) and max(m, n, k, PLANS[-1].tiles(batch, m, n)) < _INDEX_LIMIT


def source(atom: Atom, plan: Plan = PLANS[0], variant: Variant | None = None) -> str:
    wide, variant = _widened(atom, plan.width), variant or Variant(c_run=1, d_run=1, boxed=False)
    # With A in shared memory too, the 16-bit forms end with a transpose flag for each operand instead of B's alone.
    flags = f", {int(not variant.a_k_major)}, {int(not variant.b_k_major)};"
    binding = wide.bindings["ptx"].replace(", 0;", flags)
    statement = assembly(binding, {"d": fragments(wide)["d"], "a": ("l", "a"), "b": ("l", "b")}, writes="d", mode="+")
    return kernel_source("pipeline", wide, plan=plan, asynchronous=statement, **variant._asdict())


@cache
def _kernel(ordinal: int, target: str, atom: Atom, plan: Plan, variant: Variant) -> Kernel:
    return Kernel(source(atom, plan, variant), ENTRY, target=target, shared_bytes=plan.shared_bytes)


@lru_cache(maxsize=1024)
def choose_plan(processors: int, batch: int, m: int, n: int) -> Plan:
    return min(PLANS, key=lambda plan: -(-plan.tiles(batch, m, n) // processors) * plan.cost)


def _operand_map(gpu: Gpu, x: Matrices) -> tuple[Any, bool, Matrices]:
    """The map, whether it is K-major, and what it reads: a copy where the copy engine or wgmma cannot take `x`."""
    k_major = x.column_stride == 1 or x.size != 2
    along, across, width, height = (
        (x.column_stride, x.row_stride, x.columns, x.rows)
        if k_major
        else (x.row_stride, x.column_stride, x.rows, x.columns)
    )
    run = VECTOR_BYTES // x.size
    pitch = across if height > 1 else -(-width // run) * run
    if along != 1 or pitch < width or x.batch_stride < 0 or (x.address // x.size | pitch | x.batch_stride) % run:
        return _operand_map(gpu, repack(gpu, x))
    extents = (width, height, x.batch if x.batch_stride else 1)
    return tensor_map(gpu.ordinal, x.address, x.size, extents, (pitch, x.batch_stride or pitch), 64), k_major, x


def multiply(gpu: Gpu, target: str, job: Job, d: Array) -> None:
    (batch, m, n), k, size = d.shape, job.a.shape[2], d.itemsize
    a_map, a_k_major, a = _operand_map(gpu, Matrices.of(job.a))
    b_map, b_k_major, b = _operand_map(gpu, Matrices.of(job.b, transposed=True))
    c = None if job.c is None else Matrices.of(job.c)
    if c and c.column_stride != 1 and n > 1:
        c = repack(gpu, c)
    boxed = n * size % VECTOR_BYTES == 0
    result = tensor_map(gpu.ordinal, d.data.ptr, size, (n, m, batch), (n, m * n), 16) if boxed else d
    plan = choose_plan(gpu.processors, batch, m, n)
    variant = Variant(a_k_major, b_k_major, c.run(True, 2 - n % 2) if c else 0, 2 - n % 2, boxed)
    blocks = min(plan.tiles(batch, m, n), gpu.processors // plan.cluster * plan.cluster)
    batched = int(a.batch_stride > 0), int(b.batch_stride > 0)
    kernel = _kernel(gpu.ordinal, target, job.atom, plan, variant)
    kernel(
        (blocks,), (128 * (plan.consumers + 1),), a_map, b_map, result, *(c[:3] if c else ()), *batched, batch, m, n, k
    )
