"""The general kernel: any atom with a binding, from one tile to a GEMM of any size and strides."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

from ...atom import Atom
from ...errors import UnsupportedError
from ...formats import FloatFormat
from ..base import Array, Job
from ..cupy_runtime import Gpu, Kernel
from .instruction import ENTRY, fragments, kernel_source, wmma_transfers
from .memory import VECTOR_BYTES, Matrices, grid, repack


class Tiling(NamedTuple):
    """A block has `teams`. Each is `groups` of lanes that share A and B; each group holds `repeats` of the atom."""

    teams: int
    steps: int  # instructions along k for each trip through shared memory
    groups: tuple[int, int] = (1, 1)
    repeats: tuple[int, int] = (1, 1)
    single: bool = False  # the job has exactly the atom's shape

    def tile(self, atom: Atom) -> tuple[int, int]:
        return self.groups[0] * self.repeats[0] * atom.shape.m, self.groups[1] * self.repeats[1] * atom.shape.n


class Access(NamedTuple):
    """How a kernel reaches an operand: in aligned runs of this many neighbours, along one axis."""

    run: int
    along_columns: bool = True


class _Choices(NamedTuple):
    single: Tiling
    small: Tiling
    large: Tiling
    c_run: int
    d_run: int


@lru_cache(maxsize=4096)
def _choices(atom: Atom) -> _Choices:
    parts = fragments(atom)
    m, n, k = atom.shape
    if atom.lanes > 32:
        single, small, large = Tiling(1, 1, single=True), Tiling(1, 1), Tiling(1, 1)
    else:
        depth = 512 // max(parts["a"].code_bits, parts["b"].code_bits)  # 64 bytes
        single, small = Tiling(8, 1, single=True), Tiling(4, max(1, min(2 * depth, 64) // k // atom.blocks))
        height = 2048 // parts["d"].word_bits
        large = Tiling(1, max(1, depth // k), (2, 4), (max(1, height // m), max(1, 32 // n)))
    return _Choices(single, small, small if atom.blocks > 1 else large, parts["c"].run, parts["d"].run)


def _chains(atom: Atom) -> bool:
    c, d = atom.operands["c"], atom.operands["d"]
    return (c.format, c.layout) == (d.format, d.layout)


def _source(atom: Atom, tiling: Tiling, access: dict[str, Access]) -> str:
    scale = atom.operands["scale_a"].format if atom.scale_block else None
    return kernel_source(
        "tiles",
        atom,
        tiling=tiling,
        access=access,
        chains=_chains(atom),
        transfers=wmma_transfers(atom, fragments(atom)),
        unit_scale=scale.bias << scale.fraction_bits if isinstance(scale, FloatFormat) else None,
    )


def _check_chain(atom: Atom) -> None:
    if not _chains(atom):
        raise UnsupportedError(f"C and D of {atom.name} differ, so a kernel cannot chain it. Give it single tiles.")


def source(atom: Atom, single: bool) -> str:
    """The variant that takes any strides and alignment."""
    if not single:
        _check_chain(atom)
    choices = _choices(atom)
    access = {role: Access(1, along_columns=role != "b") for role in atom.operands}
    return _source(atom, choices.single if single else choices.small, access)


@cache
def _kernel(ordinal: int, target: str, atom: Atom, tiling: Tiling, access: tuple[tuple[str, Access], ...]) -> Kernel:
    return Kernel(_source(atom, tiling, dict(access)), ENTRY, target=target)


def _staged_access(operand: Matrices, rows: int, depth: int) -> Access:
    along_k = operand.row_stride == 0 or 0 < abs(operand.column_stride) <= abs(operand.row_stride)
    return Access(operand.run(along_k, depth if along_k else rows), along_k)


def multiply(gpu: Gpu, target: str, job: Job, d: Array) -> None:
    atom, choices = job.atom, _choices(job.atom)
    a, b = Matrices.of(job.a), Matrices.of(job.b, transposed=True)
    batch, m, n, k = a.batch, a.rows, b.rows, a.columns
    if k > atom.shape.k:
        _check_chain(atom)
    if (m, n, k) == atom.shape:
        tiling = choices.single
    elif min(m, n) > 64 and batch * m * n >= gpu.processors * 64 * 64 and choices.large != choices.small:
        tiling = choices.large
        a, b = (x if x.run(True) * x.size == VECTOR_BYTES else repack(gpu, x) for x in (a, b))
    else:
        tiling = choices.small
    tile_m, tile_n = tiling.tile(atom)
    access = {"a": _staged_access(a, tile_m, atom.shape.k), "b": _staged_access(b, tile_n, atom.shape.k)}
    arguments = [*a[:4], *b[:4]]
    if job.c is not None:
        c = Matrices.of(job.c)
        access["c"] = Access(choices.c_run if c.run(True, choices.c_run) == choices.c_run else 1)
        arguments += c[:4]
    if atom.scale_block:
        access["scale_a"] = access["scale_b"] = Access(1)
        arguments += Matrices.of(job.scale_a)[:4] + Matrices.of(job.scale_b, transposed=True)[:4]
    access["d"] = Access(choices.d_run if n % choices.d_run == 0 else 1)
    tiles = -(-batch // atom.blocks) * -(-m // tile_m) * -(-n // tile_n)
    threads = tiling.teams * math.prod(tiling.groups) * atom.lanes
    kernel = _kernel(gpu.ordinal, target, atom, tiling, tuple(access.items()))
    kernel(grid(-(-tiles // tiling.teams)), (threads,), d, *arguments, batch, m, n, k)
