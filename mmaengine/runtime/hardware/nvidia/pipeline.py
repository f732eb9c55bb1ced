"""GEMM at Hopper's full rate. A wgmma of any width has the same arithmetic, so this uses the one that suits the job."""

import math
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from ....codegen.device_code import with_header
from ....codegen.fragments import fragments
from ....codegen.staging import VECTOR_BYTES
from ....codegen.templates import render
from ....errors import ArgumentError
from ....isa import Atom
from ....spec import catalog
from ....spec.entry import Entry
from ....support import ceil_div, round_up
from ...drivers.cupy import Gpu, Kernel, exact_options
from ...drivers.cupy_memory import CupyMemory
from ...fusion import Fusion, Scales
from ...job import SCALE_TILE, Job
from ...memory import Array
from ..matrices import Matrices, cupy_matrices
from .design import BLOCK_ROWS, BOX_ROWS, LINE_BYTES, Design, Variant
from .epilogue import epilogue_of
from .indices import pack_indices
from .instruction import assembly, load_kernel, ptx_dialect
from .matrices import repack
from .plans import PLANS, Choice, Work, choose, reads_in_place
from .tensor_map import tensor_map

_INDEX_LIMIT = 2**31 - 1024  # the copy engine's coordinates have 32 bits
_MIRRORED = {"a": "b", "b": "a", "both": "both"}


@lru_cache(maxsize=4096)
def _widths(atom: Atom, flipped: bool = False) -> dict[int, Entry]:
    """By N, the shipped wgmmas that are this one but for their width, and perhaps with A's and B's types exchanged."""
    d, a, b, c = atom.types
    wanted = ("wgmma", (d, b, a, c) if flipped else atom.types, atom.sparse_group)
    return {
        entry.shape.n: entry
        for entry in (catalog.builtin_entries(atom.arch) if atom.family == "wgmma" and a != "u1" else ())
        if (entry.family, entry.types, entry.sparse_group) == wanted
        and entry.implementations[atom.arch] == atom.implementation
    }


def _widened(atom: Atom, width: int, flipped: bool = False) -> Atom:
    return _widths(atom, flipped)[width].on(atom.arch)


def serves(atom: Atom) -> bool:
    """Whether `atom` is a shipped wgmma. Any other, or an altered one, must run by its own binding and layouts."""
    return atom.shape.n in _widths(atom) and _widened(atom, atom.shape.n) == atom.on(atom.arch)


@lru_cache(maxsize=1024)
def route(atom: Atom, batch: int, m: int, n: int, k: int) -> Atom | None:
    """None if the pipeline suits the job. Otherwise the atom for the general kernel, narrowed to fit a small job."""
    most_tiles = batch * ceil_div(m, 8) * ceil_div(n, 8)
    if (m, n, k) == atom.shape or not serves(atom) or max(m, n, k, most_tiles) >= _INDEX_LIMIT:
        return atom
    is_small = m <= 64 and n <= 32 and k <= 4 * atom.shape.k
    return _widened(atom, round_up(n, 8)) if is_small else None


def source(design: Design) -> str:
    plan, variant, epilogue = design.plan, design.variant, design.variant.epilogue
    wide = _widened(design.atom, plan.width, variant.flipped)
    parts = fragments(wide)
    a_in_registers = not variant.a_k_major and design.size != 2
    operands: Any = {"d": parts["d"], "a": parts["a"] if a_in_registers else ("l", "a"), "b": ("l", "b")}
    operands |= {"adds": ("n", "ADDS"), "index": ("r", "index"), "selector": ("n", "SELECTOR")}
    majors = (variant.b_k_major,) if a_in_registers else (variant.a_k_major, variant.b_k_major)
    binding = re.sub(r", 1\b", ", $adds", wide.bindings["ptx"], count=1)  # the first flag says: add to D
    statement = assembly(binding, operands, "d", "+", transpose=", ".join(str(int(not each)) for each in majors))
    return with_header(
        "nvidia/pipeline.cu.j2",
        wide,
        ptx_dialect(wide),
        **variant._asdict(),
        plan=plan,
        design=design,
        a_in_registers=a_in_registers,
        asynchronous=statement,
        inputs=epilogue.parameters if epilogue else (),
        finishing=epilogue.body if epilogue else "return total;",
    )


def general_source(atom: Atom) -> str:
    """The variant that assumes least about alignment."""
    return source(Design(atom, PLANS[0], Variant(c_run=1, d_run=1, boxed=False)))


@cache
def _kernel(gpu: Gpu, design: Design) -> Kernel:
    return load_kernel(gpu, design.atom, source(design), design.shared_bytes, options=exact_options(gpu))


@cache
def _join_kernel(gpu: Gpu) -> Kernel:
    return Kernel(render("nvidia/join.cu.j2"), "mmaengine_join")


def _factors(job: Job) -> tuple[Matrices, Matrices]:
    return cupy_matrices(job.a), cupy_matrices(job.b, transposed=True)


def _as_stored(x: Matrices, k_major: bool) -> Matrices | None:
    """With its dense axis last, if the copy engine can read it so."""
    x, run = x if k_major else x.transposed(), VECTOR_BYTES // x.size
    pitch = x.row_stride if x.rows > 1 else round_up(x.columns, run)
    is_aligned = math.gcd(x.address // x.size, pitch, x.batch_stride) % run == 0
    fits = is_aligned and x.column_stride == 1 and pitch >= x.columns and x.batch_stride >= 0
    return x._replace(row_stride=pitch) if fits else None


def _is_k_major(x: Matrices) -> bool | None:
    return next((k_major for k_major in (True, False) if _as_stored(x, k_major)), None)


def multiply(memory: CupyMemory, job: Job, fusion: Fusion) -> Array | None:
    """None if no kernel takes the fusion."""
    work = Work(job.atom, *job.extents, tuple(map(_is_k_major, _factors(job))), fusion.every, bool(fusion.scales))
    choice = choose(work, memory.gpu.processors)
    if choice is None or (choice.parts == "apart" and fusion.epilogue):
        return None
    if choice.parts != "apart":
        return launch(memory, job, fusion, work, choice)
    parts, (batch, m, n, _) = launch(memory, job.replace(c=None), fusion, work, choice), job.extents
    d, c = memory.for_kernels((batch, m, n), parts.dtype), (0, 0, 0, 0) if job.c is None else cupy_matrices(job.c)[:4]
    _join_kernel(memory.gpu)((ceil_div(d.size, 128),), (128,), d, parts, work.parts, batch, m, n, *c)
    return d


def _readable(memory: CupyMemory, job: Job, flipped: bool, copies: list[Array]) -> Iterator[tuple[Matrices, bool]]:
    """The kernel's factors, or copies of them, each with its dense axis last and whether that is k."""
    for place, x in enumerate(_factors(job)[::-1] if flipped else _factors(job)):
        k_major = _is_k_major(x)
        stored = _as_stored(x, bool(k_major)) if reads_in_place(job.atom, k_major, place) else None
        yield (stored, bool(k_major)) if stored else (repack(memory, x, copies), True)


def _last_start(extent: int, tile: int, k_major: bool, size: int) -> int:
    """Where the last tile starts if it may overlap the one before, which then stores some of the same bits."""
    return extent - tile if extent >= tile and (k_major or extent * size % VECTOR_BYTES == 0) else _INDEX_LIMIT


class _ScaleLines(NamedTuple):
    """Where the scales of A's rows, or of B's columns, lie. Line i has those of i >> `shift`."""

    address: int
    batch_stride: int
    stride: int
    block_stride: int
    shift: int


def _scale_lines(scales: Scales, n: int) -> list[_ScaleLines]:
    a, b = cupy_matrices(scales.a), cupy_matrices(scales.b, transposed=True)
    return [_ScaleLines(*a[:4], 0), _ScaleLines(*b[:4], SCALE_TILE.bit_length() - 1 if b.rows < n else 0)]


def launch(memory: CupyMemory, job: Job, fusion: Fusion, work: Work, choice: Choice) -> Array:
    gpu, (batch, m, n, k), (plan, flipped, parts), scales = memory.gpu, job.extents, choice, fusion.scales
    if parts == "apart":
        batch *= work.parts
    d = memory.for_kernels((batch, m, n), fusion.result.code_dtype)
    copies: list[Array] = []
    (a, a_k_major), (b, b_k_major) = _readable(memory, job, flipped, copies)
    c = None if job.c is None else cupy_matrices(job.c)
    if c and c.column_stride != 1 and c.columns > 1:
        c = repack(memory, c, copies)

    is_aligned = n * d.itemsize % VECTOR_BYTES == 0 and plan.width * d.itemsize % LINE_BYTES == 0
    boxed, d_run = is_aligned and not flipped and plan.height >= BLOCK_ROWS, 1 if flipped or n % 2 else 2
    epilogue, inputs = epilogue_of(fusion, flipped)
    first = None if scales is None else _MIRRORED[scales.first] if flipped else scales.first
    c_run = c.run(True, d_run) if c else 0
    lines = _scale_lines(scales, n)[:: -1 if flipped else 1] if scales else []
    shares_scale = bool(lines) and (lines[1].shift > 0 or lines[1].stride == 0)
    variant = Variant(a_k_major, b_k_major, c_run, d_run, boxed, flipped, parts, first, epilogue, shares_scale)
    design = Design(job.atom, plan, variant)

    rows, columns = (n, m) if flipped else (m, n)
    a_lines, b_lines = design.a.lines_to_load(rows), design.b.lines_to_load(columns)
    arguments: list[Any] = [
        tensor_map(gpu, a, a_lines // design.a.sharers, design.a.line_bytes),
        tensor_map(gpu, b, b_lines // design.b.sharers, design.b.line_bytes),
        *(int(x.batch_stride > 0) for x in (a, b)),
        tensor_map(gpu, cupy_matrices(d)._replace(row_stride=n), BOX_ROWS, LINE_BYTES) if boxed else d,
    ]
    if c:
        arguments += c[:3]
    is_index_bad = None
    if design.sparse:
        packed, is_index_bad = pack_indices(memory, design, job.index)
        arguments += packed
    if fusion.every:
        arguments += fusion.every // job.atom.shape.k, work.parts
    arguments += inputs
    if scales:
        arguments += *lines[0], *lines[1], scales.block
    last_row = _INDEX_LIMIT if design.sparse else _last_start(rows, plan.height, a_k_major, a.size)
    last_column = _INDEX_LIMIT if shares_scale else _last_start(columns, plan.width, b_k_major, b.size)
    arguments += batch, rows, columns, k, last_row, last_column
    arguments.append(design.a._replace(lines=a_lines).bytes + design.b._replace(lines=b_lines).bytes)
    blocks = min(plan.tiles(batch, rows, columns), gpu.processors // plan.members * plan.members)
    _kernel(gpu, design)((blocks,), (128 * (plan.consumers + 1),), *arguments)
    if is_index_bad and is_index_bad():
        raise ArgumentError("The index has a group that no instruction takes.")
    return d
