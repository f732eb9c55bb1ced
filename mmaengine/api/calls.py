"""mma and gemm."""

import math
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..isa import ROLES, SCALE_OF, Atom
from ..numerics import Format
from ..runtime import PIECES, PLAIN, Job, Schedule
from ..runtime.schedule import ORDERING
from .arrays import Held, Home, held_values, hold, home_of, selected
from .backends import BackendLike
from .conversion import deliver, recode
from .operands import as_operand
from .planning import Plan, Request, choose, plan_call, scaling_atom
from .quantization import Quantized
from .repeats import Outcome, remembered
from .scales import are_by_line, fits_exactly, spread_scales
from .shapes import batch_pieces, check_matrices, flatten


def mma(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    atom: str | Atom,
    arch: str | None = None,
    backend: BackendLike | None = None,
    rounding: str | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    index: Any = None,
) -> Any:
    """D = A @ B + C by one instruction, for a tile or a batch of tiles.

    `a` is (..., M, K), `b` is (..., K, N) and `c` broadcasts to (..., M, N). The result is the same kind of array,
    on the same device. `rounding` rounds A and B straight to the atom's operand types. A sparse atom takes `a` and
    `index` as `compress` gives them.
    """
    return remembered(_mma, (a, b, c, scale_a, scale_b, None, index), (backend, atom, arch, rounding))


def _mma(given: dict[str, Any], backend: Any, atom: Any, arch: Any, rounding: Any) -> Outcome:
    home = home_of(given)
    with selected(home):
        held, schedule = hold_operands(given), PLAIN if rounding is None else Schedule.of(None, {"rounding": rounding})
        planned = plan_call(Request.of(given, held, home, atom, arch, None, backend, True, PLAIN, None))
        return Outcome(_multiply(planned, held, home, schedule), planned, home, schedule)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    atom: str | Atom | None = None,
    arch: str | None = None,
    type: str | Format | None = None,
    backend: BackendLike | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    bias: Any = None,
    index: Any = None,
    schedule: Schedule | None = None,
    **options: Any,
) -> Any:
    """D = A @ B + C at any size: start from C and apply an atom in rising k, padding the tail with +0.

    Without `atom`, it follows from `arch` and from `type`, or else the operands' dtypes. `schedule` says what else a
    kernel does. Its fields, such as `split_k` and `out_type`, may also be given as keywords.
    """
    schedule = PLAIN if schedule is None and not options else Schedule.of(schedule, options)
    if isinstance(a, Quantized) or isinstance(b, Quantized):  # as plain arrays, they can be remembered
        given = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b}
        type, schedule = _unwrap_types(given, type, schedule)
        a, b, scale_a, scale_b = given.values()
    return remembered(_gemm, (a, b, c, scale_a, scale_b, bias, index), (backend, atom, arch, type, schedule))


def _gemm(given: dict[str, Any], backend: Any, atom: Any, arch: Any, type: Any, schedule: Schedule) -> Outcome:
    type, schedule = unwrap(given, type, schedule)
    home = home_of(given)
    with selected(home):
        held = hold_operands(given)
        planned = plan_call(request_of(given, held, home, atom, arch, type, backend, schedule))
        return Outcome(_multiply(planned, held, home, schedule), planned, home, schedule)


def gather(a: Any, b: Any, c: Any, keywords: dict[str, Any]) -> tuple[dict[str, Any], Any, Schedule]:
    """`gemm`'s operands, type and schedule. Only `atom`, `arch` and `backend` are left in `keywords`."""
    given = {
        "a": a,
        "b": b,
        "c": c,
        **{role: keywords.pop(role, None) for role in ("bias", "index", *SCALE_OF.values())},
    }
    type, schedule = keywords.pop("type", None), keywords.pop("schedule", None)
    options = {name: keywords.pop(name) for name in list(keywords) if name not in ("atom", "arch", "backend")}
    return given, *unwrap(given, type, Schedule.of(schedule, options))


def plan_kernel(
    given: dict[str, Any], type: Any, schedule: Schedule, atom: Any = None, arch: Any = None, backend: Any = None
) -> Atom:
    """The atom that `gemm` uses, with any kernel round it."""
    home = home_of(given)
    with selected(home):
        return choose(request_of(given, hold_operands(given), home, atom, arch, type, backend, schedule))[0]


def plan_gemm(a: Any, b: Any, c: Any = None, **arguments: Any) -> Atom:
    """The atom that `gemm` uses for these arguments, bound to its architecture."""
    given, type, schedule = gather(a, b, c, arguments)
    atom = plan_kernel(given, type, schedule, **arguments)
    return atom.instruction or atom


def unwrap(given: dict[str, Any], type: Any, schedule: Schedule) -> tuple[Any, Schedule]:
    """Take apart what `quantize` gave, and a type such as tf32x3. Returns the type and the schedule."""
    type, schedule = _unwrap_types(given, type, schedule)
    if not (given.get("scale_a") is None or given.get("scale_b") is None or schedule.scale_first) and are_by_line(
        given
    ):
        schedule = Schedule.of(schedule, {"scale_first": "b"})  # as cuBLAS applies them
    return type, schedule


def _unwrap_types(given: dict[str, Any], type: Any, schedule: Schedule) -> tuple[Any, Schedule]:
    if isinstance(type, str) and type.strip().lower() in PIECES:
        type, schedule = None, Schedule.of(schedule, {"pieces": type})
    if isinstance(given["a"], Quantized) or isinstance(given["b"], Quantized):
        return _unwrap_quantized(given, type, schedule)
    return type, schedule


def _unwrap_quantized(given: dict[str, Any], type: Any, schedule: Schedule) -> tuple[Any, Schedule]:
    types, alpha = [type, type], schedule.alpha
    for at, (factor, role) in enumerate(SCALE_OF.items()):
        if isinstance(quantized := given[factor], Quantized):
            if given[role] is not None or quantized.axis != ROLES[factor].axes.index("k") - 2:
                raise ArgumentError(
                    f"A quantized {factor} takes no {role}, and must have its blocks along K: axis={-1 - at}."
                )
            given[factor], given[role], types[at] = quantized.elements, quantized.block_scales, type or quantized.type
            if quantized.tensor_scale is not None:
                alpha = float(np.float32(1 if alpha is None else alpha) * np.float32(quantized.tensor_scale))
    return tuple(types), Schedule.of(schedule, {"alpha": alpha})


def hold_operands(given: dict[str, Any]) -> dict[str, Held]:
    return {name: hold(value, name) for name, value in given.items() if value is not None}


def request_of(
    given: dict[str, Any],
    held: dict[str, Held],
    home: Home,
    atom: Any,
    arch: Any,
    type: Any,
    backend: Any,
    schedule: Schedule,
) -> Request:
    """Scales go to the instruction where it can take them exactly. Wide ones are otherwise the kernel's."""
    request = Request.of(given, held, home, atom, arch, type, backend, False, schedule, None)
    if "scale_a" not in held and "scale_b" not in held:
        return request
    scales = {role: held[role] for role in SCALE_OF.values() if role in held}
    if any(scale.dtype.itemsize == 1 for scale in scales.values()):
        return request
    bound = scaling_atom(request)
    if bound and (atom is not None or all(fits_exactly(x, bound.operands[role].format) for role, x in scales.items())):
        return request
    check_matrices({name: x.codes.shape for name, x in held.items()})
    block, scale_b = spread_scales(held, keeps_tiles=True), held["scale_b"]
    planned = held | {"scale_b": scale_b._replace(codes=scale_b.codes[..., :1])}  # which fits B, as tiles would not
    return Request.of(given, planned, home, atom, arch, type, backend, False, schedule, block, bound is not None)


def _multiply(planned: Plan, held: dict[str, Held], home: Home, schedule: Schedule) -> Any:
    atom, defers = planned.atom, _backend_checks_index(planned, held, schedule)
    for name in held if schedule.rounding else planned.to_convert:
        if not (defers and name == "index"):
            held[name] = as_operand(held[name], atom, name, schedule.rounding_of(name))
    try:
        return _multiply_codes(planned, held, home, schedule)
    except ArgumentError:
        if defers:
            as_operand(held["index"], atom, "index")  # says where the fault is
        raise


def _backend_checks_index(planned: Plan, held: dict[str, Held], schedule: Schedule) -> bool:
    """Whether the index is of the usual kind, and goes whole to a kernel that checks it at no cost."""
    atom, backend, batch, extents, *_ = planned
    if atom.sparse_group != 4 or atom.scale_block or not ORDERING.isdisjoint(schedule.options):
        return False
    index, sizes = held["index"], (math.prod(batch), *extents["c"], extents["b"][0])
    is_usual = index.dtype == np.uint8 and index.memory is backend.memory and sizes[-1] % 4 == 0 and 0 not in sizes
    return is_usual and backend.checks_index(atom.instruction or atom, *sizes)


def _multiply_codes(planned: Plan, held: dict[str, Held], home: Home, schedule: Schedule) -> Any:
    atom, backend, batch, extents, *_ = planned
    fmt, shape, memory = schedule.result_format(atom), batch + extents["c"], backend.memory
    if 0 in shape or (0 in extents["a"] and not atom.instruction):
        return deliver(copy_of_c(atom, held.get("c"), shape, fmt), fmt, home)
    if 0 in extents["a"] and atom.sparse_group:
        atom, held = atom.dense, {name: x for name, x in held.items() if name != "index"}
    if "scale_b" in held and held["scale_b"].codes.shape[-1] > 1:  # it may have a column for each tile
        extents = extents | {"scale_b": (extents["scale_b"][0], held["scale_b"].codes.shape[-1])}
    codes = {}
    for name, x in held.items():
        if 0 in extents[name]:  # with K = 0, the kernel's own arithmetic still applies, to a sum of zero
            extents, x = (
                extents | {name: (max(extents[name][0], 1), max(extents[name][1], 1))},
                held_values(np.zeros((), atom.operands[name].format.code_dtype) + atom.padding(name)),
            )
        array, wanted = x.codes if x.memory is memory else memory.take(x.codes, x.memory), batch + extents[name]
        codes[name] = array if array.shape == wanted else memory.xp.broadcast_to(array, wanted)
    pieces = batch_pieces(list(codes.values()), batch) if len(batch) > 1 else [()]
    if len(pieces) == 1:
        d = backend.compute(Job(atom, **{name: flatten(x) for name, x in codes.items()}), schedule).reshape(shape)
    else:
        d = memory.empty(shape, fmt.code_dtype)
        for piece in pieces:
            job = Job(atom, **{name: flatten(x[piece]) for name, x in codes.items()})
            d[piece] = backend.compute(job, schedule).reshape(d[piece].shape)
    return deliver(Held(d, fmt.dtype, memory), fmt, home)


def copy_of_c(atom: Atom, c: Held | None, shape: tuple[int, ...], fmt: Format) -> Held:
    """With nothing to multiply, no instruction runs."""
    if c is None:
        return Held(np.zeros(shape, fmt.code_dtype), fmt.dtype)
    if atom.operands["c"].format != fmt:
        c = recode(c, fmt, "nearest_even", "ieee", "c")
    return c._replace(codes=c.memory.xp.broadcast_to(c.codes, shape).copy())
