"""GEMM at Hopper's full rate. A wgmma of any width has the same arithmetic, so this uses the one that suits the job."""

import math
import struct
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from ....codegen.device_code import with_header
from ....codegen.fragments import fragments
from ....codegen.staging import VECTOR_BYTES
from ....isa import Atom
from ....spec import catalog
from ....spec.entry import Entry
from ....support import ceil_div, round_up
from ...drivers.cupy import Gpu, Kernel
from ...job import Job
from ...memory import Array
from ..matrices import Matrices
from .instruction import assembly, load_kernel, ptx_dialect
from .matrices import Launch, describe, repack
from .tensor_map import MAP_BYTES, tensor_map

_ARGUMENTS = struct.Struct(f"={3 * MAP_BYTES}s11q40x")  # the kernel's struct, padded to the maps' alignment
_INDEX_LIMIT = 2**31 - 1024  # the copy engine's coordinates have 32 bits


class Plan(NamedTuple):
    """A block computes tiles of 64 rows for each consumer warpgroup, by `width` columns."""

    consumers: int
    width: int
    stages: int
    cost: int  # the relative time of a tile on an H100

    @property
    def shared_bytes(self) -> int:
        """Room for alignment, each stage's slabs and barriers, and each consumer's boxes of D."""
        return 1024 + self.stages * ((64 * self.consumers + self.width) * 128 + 16) + self.consumers * 16384

    def tiles(self, batch: int, m: int, n: int) -> int:
        return batch * ceil_div(m, 64 * self.consumers) * ceil_div(n, self.width)


PLANS = (Plan(2, 256, 4, 100), Plan(2, 128, 6, 55), Plan(1, 128, 8, 32), Plan(1, 64, 12, 22))


class Variant(NamedTuple):
    """What a kernel assumes about the operands."""

    a_k_major: bool = True
    b_k_major: bool = True
    c_run: int = 0  # no C
    d_run: int = 2
    boxed: bool = True  # D's rows are aligned, so the copy engine can store it
    flipped: bool = False  # A and B have changed places, and C and D are transposed
    promotes: bool = False  # parts of K start from zero and are added to the total in f32


class Stored(NamedTuple):
    """An operand as the copy engine reads it, with its dense axis last."""

    matrices: Matrices
    k_major: bool


@lru_cache(maxsize=4096)
def _widths(atom: Atom) -> dict[int, Entry]:
    """By N, the shipped wgmmas that are this one but for their width."""
    return {
        entry.shape.n: entry
        for entry in (catalog.builtin_entries(atom.arch) if atom.family == "wgmma" else ())
        if (entry.family, entry.types, entry.sparse_group) == ("wgmma", atom.types, None)
        and entry.types[1] != "u1"
        and entry.implementations[atom.arch] == atom.implementation
    }


def _widened(atom: Atom, width: int) -> Atom:
    return _widths(atom)[width].on(atom.arch)


def serves(atom: Atom) -> bool:
    """Whether `atom` is a shipped wgmma. Any other, or an altered one, must run by its own binding and layouts."""
    return atom.shape.n in _widths(atom) and _widened(atom, atom.shape.n) == atom.on(atom.arch)


@lru_cache(maxsize=1024)
def route(atom: Atom, batch: int, m: int, n: int, k: int) -> Atom | None:
    """None if the pipeline suits the job. Otherwise the atom for the general kernel, narrowed to fit a small job."""
    if (m, n, k) == atom.shape or not serves(atom) or max(m, n, k, PLANS[-1].tiles(batch, m, n)) >= _INDEX_LIMIT:
        return atom
    is_small = m <= 64 and n <= 32 and k <= 4 * atom.shape.k
    return _widened(atom, round_up(n, 8)) if is_small else None


def source(atom: Atom, plan: Plan, variant: Variant) -> str:
    wide = _widened(atom, plan.width)
    parts = fragments(wide)
    a_in_registers = not variant.a_k_major and parts["a"].code_bits != 16
    a = parts["a"] if a_in_registers else ("l", "a")
    transposes = f"{int(not variant.a_k_major)}, {int(not variant.b_k_major)}"
    statement = assembly(
        wide.bindings["ptx"], {"d": parts["d"], "a": a, "b": ("l", "b")}, "d", "+", transpose=transposes
    )
    values = variant._asdict() | {"plan": plan, "a_in_registers": a_in_registers, "asynchronous": statement}
    return with_header("nvidia/pipeline.cu.j2", wide, ptx_dialect(wide), **values)


@cache
def _kernel(gpu: Gpu, atom: Atom, plan: Plan, variant: Variant) -> Kernel:
    return load_kernel(gpu, atom, source(atom, plan, variant), plan.shared_bytes)


def choose_plan(processors: int, batch: int, m: int, n: int, promotes: bool) -> Plan:
    plans = PLANS[1:] if promotes else PLANS  # two accumulators of the widest do not fit in the registers
    return min(plans, key=lambda plan: ceil_div(plan.tiles(batch, m, n), processors) * plan.cost)


def _as_stored(x: Matrices, may_transpose: bool) -> Stored | None:
    k_major = x.column_stride == 1 or not may_transpose
    x, run = x if k_major else x.transposed(), VECTOR_BYTES // x.size
    pitch = x.row_stride if x.rows > 1 else round_up(x.columns, run)
    is_aligned = math.gcd(x.address // x.size, pitch, x.batch_stride) % run == 0
    fits = is_aligned and x.column_stride == 1 and pitch >= x.columns and x.batch_stride >= 0
    return Stored(x._replace(row_stride=pitch), k_major) if fits else None


@lru_cache(maxsize=1024)
def _arrange(a: Matrices, b: Matrices) -> tuple[Stored | None, Stored | None, bool]:
    """Each operand where it lies, or None if it needs a copy, and whether to compute the transpose instead.

    wgmma transposes 16-bit operands itself. It also takes A from registers, into which tf32 loads in any order. So
    with the usual row-major tf32 operands, B takes A's place, which saves a copy and changes no product.
    """
    first, second = _as_stored(a, a.size > 1), _as_stored(b, b.size == 2)
    if a.size == 4 and not second and (not first or first.k_major) and (turned := _as_stored(b, True)):
        return first, turned, True
    return first, second, False


@lru_cache(maxsize=1024)
def _prepare(
    gpu: Gpu, atom: Atom, a: Stored, b: Stored, c: Matrices | None, d: Matrices, k: int, flip: bool, every: int
) -> Launch:
    batch, m, n = d.batch, d.rows, d.columns
    boxed, d_run = not flip and n * d.size % VECTOR_BYTES == 0, 1 if flip or n % 2 else 2
    if flip:
        a, b, m, n = b, a, n, m
    maps = b"".join(tensor_map(gpu, x, 64 if k_major else 128 // x.size) for x, k_major in (a, b))
    if boxed:
        maps += tensor_map(gpu, d._replace(row_stride=n), 16)
    plan = choose_plan(gpu.processors, batch, m, n, every > 0)
    variant = Variant(a.k_major, b.k_major, c.run(True, d_run) if c else 0, d_run, boxed, flip, every > 0)
    batched = (int(x.matrices.batch_stride > 0) for x in (a, b))
    arguments = _ARGUMENTS.pack(
        maps, d.address, *(c[:3] if c else (0, 0, 0)), *batched, batch, m, n, k, every // atom.shape.k
    )
    grid, block = (min(plan.tiles(batch, m, n), gpu.processors),), (128 * (plan.consumers + 1),)
    return partial(_kernel(gpu, atom, plan, variant), grid, block, np.frombuffer(arguments, f"V{len(arguments)}"))


def multiply(gpu: Gpu, job: Job, d: Array, promote_every: int = 0) -> None:
    a, b, c = describe(job.a), describe(job.b, transposed=True), None if job.c is None else describe(job.c)
    first, second, flip = _arrange(a, b)
    copies: list[Array] = []
    first = first or Stored(repack(gpu, a, copies), k_major=True)
    second = second or Stored(repack(gpu, b, copies), k_major=True)
    if c and c.column_stride != 1 and c.columns > 1:
        c = repack(gpu, c, copies)
    _prepare(gpu, job.atom, first, second, c, describe(d), a.columns, flip, promote_every)()
