"""attention."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from ..errors import ArgumentError, OperandTypeError, UnsupportedError
from ..isa import Atom, Evidence
from ..numerics import F64, FloatFormat, Format
from ..runtime import HOST, Array, Backend, Schedule
from ..runtime.attention.blocks import attend_by_steps
from ..runtime.attention.fused import attend_fused
from ..runtime.attention.job import AttentionJob
from ..runtime.attention.launch import MOST_SPLITS, Extents, Launch, launch_of
from ..runtime.attention.products import Products
from ..spec import catalog
from ..spec.attention_records import AttentionRecord
from ..support import whole_number
from .arrays import Held, Home, selected
from .attention_problem import Attention, Causal
from .backends import BackendLike
from .calls import request_of, unwrap
from .conversion import deliver
from .operands import as_codes
from .planning import choose, rank


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    arch: str | None = None,
    kernel: str = "cudnn",
    causal: Causal = False,
    mask: Any = None,
    scale: float | None = None,
    splits: int | None = None,
    type: str | Format | None = None,
    backend: BackendLike | None = None,
    schedule: Schedule | None = None,
    **options: Any,
) -> Any:
    """softmax(Q K' * scale + mask) V, as a fused kernel computes it on `arch`.

    The arrays are (..., heads, length, width), and `k` and `v` may have fewer heads than `q`. `mask` broadcasts to
    (..., heads, queries, keys): a boolean one is True where a query sees a key, and any other is added. `splits` is the
    number of parts of the keys, in place of the kernel's own choice. `schedule`, or its fields as keywords, is for both
    products, but its `out_type` is the result's.
    """
    problem = Attention.of(q, k, v, mask, causal, scale)
    return run_attention(
        problem, plan_attention(problem, arch, kernel, backend, Schedule.of(schedule, options), type, splits)
    )


class AttentionPlan(NamedTuple):
    launch: Launch
    products: Products
    schedule: Schedule  # with the inputs' rounding, which `products` lacks
    result: FloatFormat
    evidence: Evidence  # that a library runs this kernel so


def plan_attention(
    problem: Attention,
    arch: str | None,
    kernel: str,
    backend: BackendLike | None,
    schedule: Schedule,
    type: Any = None,
    splits: int | None = None,
) -> AttentionPlan:
    splits = None if splits is None else whole_number(splits, "splits", 1, MOST_SPLITS)
    dtypes = tuple([problem.held[name].dtype for name in "qkv"])
    choices = _Choices(problem.home, dtypes, problem.mask_format, arch, kernel, backend, schedule, type, splits)
    # With host arrays, which device a named backend means can change from call to call.
    name = backend.name if isinstance(backend, Backend) else backend
    if name in (None, "cpu", "reference") or (problem.home.memory is not HOST and not callable(backend)):
        with suppress(TypeError):  # planning afresh says what is wrong with an argument that cannot be hashed
            return _remembered_plan(choices, problem.extents, catalog.generation())
    return _plan(choices, problem.extents, _kernel_and_products(choices))


class _Choices(NamedTuple):
    """All that a plan depends on, besides the extents."""

    home: Home
    dtypes: tuple[np.dtype[Any], ...]
    mask_format: FloatFormat | None
    arch: str | None
    kernel: str
    backend: BackendLike | None
    schedule: Schedule
    type: Any
    splits: int | None


_Basis = tuple[AttentionRecord, Products, Schedule]


@lru_cache(1024)
def _remembered_plan(choices: _Choices, extents: Extents, generation: int) -> AttentionPlan:
    return _plan(choices, extents, _remembered_basis(choices, generation))


@lru_cache(256)
def _remembered_basis(choices: _Choices, generation: int) -> _Basis:
    """Decoding has new extents for each token."""
    return _kernel_and_products(choices)


def _plan(choices: _Choices, extents: Extents, basis: _Basis) -> AttentionPlan:
    record, products, schedule = basis
    fmt, launch = products.input_format, launch_of(record, extents, products.atom.arch, choices.splits)
    is_usual = choices.mask_format in (None, fmt) and max(extents.width, extents.value_width) <= launch.tile.width
    evidence = launch.kernel.evidence.get(products.atom.arch, "assumed") if is_usual else "assumed"
    result: Any = catalog.get_format(
        schedule.out_type or ("bf16" if fmt.bits < 16 else fmt if fmt.bits == 16 else "f32")
    )
    return AttentionPlan(launch, products, schedule, result, evidence)


def _kernel_and_products(choices: _Choices) -> _Basis:
    record = catalog.get_graded("attention", choices.kernel)
    for option in choices.schedule.options.keys() & {"alpha", "beta"}:
        raise ArgumentError(f"attention has no {option}. The scores' factor is scale=.")
    if choices.type is None and len(set(choices.dtypes)) > 1:
        dtypes = ", ".join(f"{name} is {dtype}" for name, dtype in zip("qkv", choices.dtypes, strict=True))
        raise OperandTypeError(f"The types differ: {dtypes}. Convert them to one, or pass type=.")
    type, schedule = unwrap({"a": None, "b": None}, choices.type, choices.schedule)
    with selected(choices.home):
        products = _products(choices._replace(type=type, schedule=schedule), record)
    if products.input_format.name not in record.types:  # its other forms are built for its own types alone
        record = structs.replace(record, evidence={}, split=None, instead=())
    return record, products, schedule


def _products(choices: _Choices, kernel: AttentionRecord) -> Products:
    own = Schedule.of(None, replace(choices.schedule, out_type=None, rounding=None).options)
    home, arch, backend, type, dtype = choices.home, choices.arch, choices.backend, choices.type, choices.dtypes[0]

    def chosen(atom: Atom | None, type: Any) -> tuple[Atom, Backend]:
        factors = dict.fromkeys("ab", Held(np.empty((1, 1)), dtype))
        return choose(request_of(dict.fromkeys("ab"), factors, home, atom, arch, type, backend, own))

    is_f32 = type is None and dtype == np.float32 and not own.pieces
    atom, runner = chosen(None, "f32" if is_f32 else type)
    thrice = is_f32 and atom.vendor == "nvidia" and bool(catalog.entries(atom.arch, type="tf32"))
    if thrice:
        atom, runner = chosen(None, "tf32")
    if not isinstance(fmt := atom.operands["a"].format, FloatFormat) or fmt == F64:
        raise UnsupportedError(f"No fused kernel takes {fmt.name}. Convert q, k and v, or pass type='bf16'.")
    if kernel.instruction_k and (shorter := _with_k(atom, kernel.instruction_k)):
        atom, runner = chosen(shorter, None)
    return Products(runner, atom, own, thrice)


def _with_k(atom: Atom, k: int) -> Atom | None:
    """The architecture's atom of the same types with this K, if it has one."""
    if atom.instruction or atom.shape.k == k:
        return None
    dense = (x for x in catalog.builtin_entries(atom.arch) if not x.sparse_group)
    entries = [x for x in dense if x.types == atom.types and x.shape.k == k]
    return min(entries, key=lambda entry: rank(entry, atom.arch)).on(atom.arch) if entries else None


def run_attention(problem: Attention, plan: AttentionPlan, queries_first: bool = False) -> Any:
    """With `queries_first`, each query's heads lie together in the result's memory."""
    fmt, shape, extents = plan.result, problem.shape, problem.extents
    with selected(problem.home):
        if 0 in shape or extents.keys == 0:
            return deliver(Held(np.zeros(shape, fmt.code_dtype), fmt.dtype), fmt, problem.home)
        memory = plan.products.backend.memory.workplace
        lines = (extents.queries, extents.heads) if queries_first else (extents.heads, extents.queries)
        codes = memory.for_kernels((extents.batch, *lines, extents.value_width), fmt.code_dtype)
        job = _job(problem, plan, codes.swapaxes(1, 2) if queries_first else codes)
        if not attend_fused(job, plan.launch, plan.products):
            attend_by_steps(job, plan.launch, plan.products)
        return deliver(Held(job.result.reshape(shape), fmt.dtype, memory), fmt, problem.home)


def _job(problem: Attention, plan: AttentionPlan, result: Array) -> AttentionJob:
    memory, extents, fmt = plan.products.backend.memory.workplace, problem.extents, plan.products.input_format

    def spread(codes: Array, *shape: int) -> Array:
        """Only the batch is ever copied out, if its axes cannot be joined."""
        if codes.shape == (extents.batch, *shape):
            return codes
        own = (1, 1, 1, *codes.shape)[-3:]
        batch = memory.xp.broadcast_to(codes, (*problem.batch, *own)).reshape(extents.batch, *own)
        return memory.xp.broadcast_to(batch, (extents.batch, *shape))

    def factor(name: str, role: str, heads: int) -> Array:
        held = as_codes(problem.held[name], fmt, name, plan.schedule.rounding_of(role))
        return spread(memory.take(held.codes, held.memory), heads, *held.codes.shape[-2:])

    q, k, v = factor("q", "a", extents.heads), factor("k", "b", extents.key_heads), factor("v", "b", extents.key_heads)
    mask, hidden_score = problem.held.get("mask"), None
    if mask is not None:
        codes = memory.take(mask.memory.compact(mask.codes), mask.memory)
        mask = spread(codes, extents.heads, extents.queries, extents.keys)
        hidden_score = None if problem.mask_format else _hidden_score(plan.launch.kernel, fmt)
    return AttentionJob(
        extents, q, k, v, mask, result, plan.result, problem.scale, problem.diagonal, problem.mask_format, hidden_score
    )


def _hidden_score(kernel: AttentionRecord, fmt: Format) -> float:
    """As PyTorch turns a boolean mask into an added one of the inputs' type."""
    if kernel.hidden_score is None or fmt.bits < 16:
        return -math.inf
    return float(np.array(float(kernel.hidden_score)).astype(fmt.dtype))
