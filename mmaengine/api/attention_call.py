"""attention."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from ..errors import ArgumentError, OperandTypeError, UnsupportedError
from ..isa import Atom, Evidence
from ..numerics import F64, FloatFormat, Format
from ..runtime import Array, Backend, Schedule
from ..runtime.attention.blocks import AttentionJob, attend
from ..runtime.attention.launch import MOST_SPLITS, Launch, launch_of
from ..runtime.attention.products import Products
from ..spec import catalog
from ..spec.attention_records import AttentionRecord
from ..support import whole_number
from .arrays import Held, selected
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
    record, extents = catalog.get_graded("attention", kernel), problem.extents
    splits = None if splits is None else whole_number(splits, "splits", 1, MOST_SPLITS)
    for option in schedule.options.keys() & {"alpha", "beta"}:
        raise ArgumentError(f"attention has no {option}. The scores' factor is scale=.")
    if type is None and len({problem.held[name].dtype for name in "qkv"}) > 1:
        dtypes = ", ".join(f"{name} is {problem.held[name].dtype}" for name in "qkv")
        raise OperandTypeError(f"The types differ: {dtypes}. Convert them to one, or pass type=.")
    type, schedule = unwrap({"a": None, "b": None}, type, schedule)
    with selected(problem.home):
        products = _products(problem, record, arch, backend, schedule, type)
    fmt = products.input_format
    if fmt.name not in record.types:  # its other forms are built for its own types alone
        record = structs.replace(record, evidence={}, split=None, instead=())
    launch = launch_of(record, extents, products.atom.arch, splits)
    is_usual = problem.mask_format in (None, fmt) and max(extents.width, extents.value_width) <= launch.tile.width
    evidence = launch.kernel.evidence.get(products.atom.arch, "assumed") if is_usual else "assumed"
    result: Any = catalog.get_format(
        schedule.out_type or ("bf16" if fmt.bits < 16 else fmt if fmt.bits == 16 else "f32")
    )
    return AttentionPlan(launch, products, schedule, result, evidence)


def _products(
    problem: Attention,
    kernel: AttentionRecord,
    arch: str | None,
    backend: BackendLike | None,
    schedule: Schedule,
    type: Any,
) -> Products:
    own = Schedule.of(None, replace(schedule, out_type=None, rounding=None).options)

    def chosen(atom: Atom | None, type: Any) -> tuple[Atom, Backend]:
        factors = dict.fromkeys("ab", problem.held["q"])
        return choose(request_of(dict.fromkeys("ab"), factors, problem.home, atom, arch, type, backend, own))

    is_f32 = type is None and problem.held["q"].dtype == np.float32 and not own.pieces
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


def run_attention(problem: Attention, plan: AttentionPlan) -> Any:
    fmt, shape = plan.result, problem.shape
    with selected(problem.home):
        if 0 in shape or problem.extents.keys == 0:
            return deliver(Held(np.zeros(shape, fmt.code_dtype), fmt.dtype), fmt, problem.home)
        codes = attend(_job(problem, plan), plan.launch, plan.products).swapaxes(1, 2).reshape(shape)
        memory = plan.products.backend.memory.workplace
        return deliver(Held(memory.xp.ascontiguousarray(codes), fmt.dtype, memory), fmt, problem.home)


def _job(problem: Attention, plan: AttentionPlan) -> AttentionJob:
    memory, extents, fmt = plan.products.backend.memory.workplace, problem.extents, plan.products.input_format

    def by_entry(name: str, role: str, heads: int) -> Array:
        codes = as_codes(problem.held[name], fmt, name, plan.schedule.rounding_of(role)).to(memory).codes
        spread = memory.xp.broadcast_to(codes, (*problem.batch, heads, *codes.shape[-2:]))
        return spread.reshape(-1, heads // extents.key_heads, *codes.shape[-2:])

    q = memory.xp.ascontiguousarray(by_entry("q", "a", extents.heads).swapaxes(1, 2))
    k, v = (by_entry(name, "b", extents.key_heads)[:, 0] for name in "kv")
    job = AttentionJob(extents, q, k, v, problem.scale, problem.diagonal, plan.result)
    if (mask := problem.held.get("mask")) is None:
        return job
    codes = memory.take(mask.memory.compact(mask.codes), mask.memory)
    places = np.arange(math.prod(codes.shape[:-2])).reshape(codes.shape[:-2])
    masks = codes.reshape(places.size, *(1, 1, *codes.shape)[-2:])
    of_heads = np.broadcast_to(places, (*problem.batch, extents.heads)).reshape(-1, extents.group)
    return job._replace(
        mask=memory.xp.broadcast_to(masks, (places.size, extents.queries, extents.keys)),
        mask_of_head=memory.upload(of_heads.copy()),
        mask_format=problem.mask_format,
        hidden_score=None if problem.mask_format else _hidden_score(plan.launch.kernel, fmt),
    )


def _hidden_score(kernel: AttentionRecord, fmt: Format) -> float:
    """As PyTorch turns a boolean mask into an added one of the inputs' type."""
    if kernel.hidden_score is None or fmt.bits < 16:
        return -math.inf
    return float(np.array(float(kernel.hidden_score)).astype(fmt.dtype))
