"""The general kernel: any atom with a binding, from one tile to a GEMM of any size and strides."""

import math
from functools import cache, lru_cache, partial
from typing import NamedTuple

from ...atom import Atom
from ...errors import UnsupportedError
from ...formats import FloatFormat
from ..base import Array, Job
from ..cupy_runtime import Gpu, Kernel
from .instruction import ENTRY, fragments, kernel_source, wmma_transfers
from .memory import VECTOR_BYTES, Launch, Matrices, describe, repack

_MAX_GRID_WIDTH = 1 << 30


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
        single = Tiling(1, 1, single=True)
        small = large = Tiling(1, 2 if n <= 64 else 1)
    else:
        depth = 512 // max(parts["a"].code_bits, parts["b"].code_bits)  # 64 bytes
        single, small = Tiling(8, 1, single=True), Tiling(4, max(1, min(2 * depth, 64) // k // atom.blocks))
        large = Tiling(1, max(1, depth // k), (2, 4), (max(1, 64 // m), max(1, 32 // n)))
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
def _kernel(gpu: Gpu, atom: Atom, tiling: Tiling, access: tuple[tuple[str, Access], ...]) -> Kernel:
    return Kernel(_source(atom, tiling, dict(access)), ENTRY, target=gpu.target)


def _staged_access(operand: Matrices, rows: int, depth: int) -> Access:
    along_k = operand.row_stride == 0 or 0 < abs(operand.column_stride) <= abs(operand.row_stride)
    return Access(operand.run(along_k, depth if along_k else rows), along_k)


@lru_cache(maxsize=1024)
def _choose_tiling(processors: int, atom: Atom, batch: int, m: int, n: int, k: int) -> Tiling:
    choices = _choices(atom)
    if k > atom.shape.k:
        _check_chain(atom)
    if (m, n, k) == atom.shape:
        return choices.single
    return choices.large if min(m, n) > 64 and batch * m * n >= processors * 64 * 64 else choices.small


@lru_cache(maxsize=1024)
def _prepare(gpu: Gpu, atom: Atom, tiling: Tiling, d: int, k: int, *operands: Matrices | None) -> Launch:
    given = {role: x for role, x in zip(("a", "b", "c", "scale_a", "scale_b"), operands, strict=False) if x}
    choices, (tile_m, tile_n) = _choices(atom), tiling.tile(atom)
    batch, m, n = given["a"].batch, given["a"].rows, given["b"].rows
    access = dict.fromkeys(given, Access(1))
    access["a"] = _staged_access(given["a"], tile_m, atom.shape.k)
    access["b"] = _staged_access(given["b"], tile_n, atom.shape.k)
    if "c" in given and given["c"].run(True, choices.c_run) == choices.c_run:
        access["c"] = Access(choices.c_run)
    access["d"] = Access(choices.d_run if n % choices.d_run == 0 else 1)
    tiles = -(-batch // atom.blocks) * -(-m // tile_m) * -(-n // tile_n)
    blocks = -(-tiles // tiling.teams)
    height = -(-blocks // _MAX_GRID_WIDTH)
    threads = tiling.teams * math.prod(tiling.groups) * atom.lanes
    kernel = _kernel(gpu, atom, tiling, tuple(access.items()))
    places = (value for x in given.values() for value in x[:4])
    return partial(kernel, (-(-blocks // height), height), (threads,), d, *places, batch, m, n, k)


def multiply(gpu: Gpu, job: Job, d: Array) -> None:
    a, b, c = describe(job.a), describe(job.b, transposed=True), None if job.c is None else describe(job.c)
    scales = (describe(job.scale_a), describe(job.scale_b, transposed=True)) if job.atom.scale_block else ()
    k = a.columns
    tiling = _choose_tiling(gpu.processors, job.atom, a.batch, a.rows, b.rows, k)
    copies: list[Array] = []
    if tiling.groups != (1, 1):  # large enough to repay a copy
        a, b = (x if x.run(True) * x.size == VECTOR_BYTES else repack(gpu, x, copies) for x in (a, b))
    _prepare(gpu, job.atom, tiling, d.data.ptr, k, a, b, c, *scales)()
