"""Choosing what a call runs: the atom, its architecture and the backend."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Integer
from ..errors import ArgumentError, MMAEngineError, OperandTypeError, UnsupportedError
from ..isa import FACTORS, ROLES, SCALE_OF, Architecture, Atom, Implementation, Operand, Shape
from ..numerics import F32, F64, IntFormat
from ..runtime import HOST, PIECES, Backend, Memory, Schedule, adds_c_last
from ..spec import catalog
from ..spec.entry import Entry
from ..support import ceil_div
from .arrays import Held, Home
from .backends import BackendLike, get_backend
from .conversion import format_of
from .libraries import is_under_a_byte
from .shapes import Dimensions, check_matrices, check_tile, extents_of

_LISTS = (list, tuple)


class Request(NamedTuple):
    """All of a call but its data, so that the next call like it is not planned again."""

    operands: tuple[tuple[str, np.dtype[Any], Dimensions, bool], ...]  # name, dtype, shape, and whether it is a list
    home: Home
    atom: str | Atom | None
    arch: str | None
    type: Any  # one for A and B, or a pair
    backend: BackendLike | None
    one_instruction: bool
    schedule: Schedule
    kernel_scale_block: int | None  # where the scales are the kernel's to apply
    is_by_value: bool = False  # whether scales of other values would have gone to the instruction

    @classmethod
    def of(cls, given: dict[str, Any], held: dict[str, Held], *rest: Any) -> "Request":
        described = [(name, x.dtype, x.codes.shape, isinstance(given[name], _LISTS)) for name, x in held.items()]
        return cls(tuple(described), *rest)


class Plan(NamedTuple):
    atom: Atom  # bound to its architecture
    backend: Backend  # which has agreed to run it
    batch: Dimensions
    extents: dict[str, tuple[int, int]]
    to_convert: tuple[str, ...]  # the operands that are not of their storage type, and any index, which needs a check
    is_direct: bool  # whether the operands make one job as they are, whatever their values, once any index is checked


class Wanted(NamedTuple):
    """What gemm's operands ask of an atom. Each type is a list of names, the best first."""

    a: tuple[str, ...]
    b: tuple[str, ...]
    accumulator: str | None = None
    scale: str | None = None  # a type's name, or "" for any
    scale_counts: tuple[int, int] = (0, 0)  # K, and the scales along it
    is_sparse: bool = False

    @property
    def is_scalar(self) -> bool:
        """Whether ordinary float32 multiply-adds will do."""
        return (
            self.a == self.b == ("f32",)
            and self.accumulator in (None, "f32")
            and self.scale is None
            and not self.is_sparse
        )


def plan_call(request: Request) -> Plan:
    return _decided(_plan, request)


def scaling_atom(request: Request) -> Atom | None:
    """The atom whose instruction would take the request's scales, if there is one."""
    return _decided(_scaling_atom, request)


def _decided(decide: Callable[[Request], Any], request: Request) -> Any:
    # With host arrays, which device a named backend means can change from call to call.
    if request.backend in (None, "cpu", "reference") or (
        request.home.memory is not HOST and not callable(request.backend)
    ):
        try:
            return _remembered(decide, request, catalog.generation())
        except TypeError as error:
            if isinstance(error, MMAEngineError):
                raise
    return decide(request)  # also says what is wrong with an argument that cannot be hashed


@lru_cache(4096)
def _remembered(decide: Callable[[Request], Any], request: Request, generation: int) -> Any:
    return decide(request)


def _scaling_atom(request: Request) -> Atom | None:
    try:
        atom = _plan(request).atom if request.atom is None else choose(request)[0]
    except (ArgumentError, UnsupportedError):
        return None
    return atom if atom.scale_block else None


def _plan(request: Request) -> Plan:
    atom, backend = choose(request)
    shapes = {name: shape for name, _, shape, _ in request.operands}
    if request.one_instruction:
        check_tile(atom, shapes)
    stored = {name: x.format.dtype for name, x in atom.operands.items() if x.format.dtype_name and name != "index"}
    to_convert = tuple(name for name, dtype, _, _ in request.operands if name not in stored or dtype != stored[name])
    batch, extents = extents_of(atom, shapes)
    is_one_job = len(batch) <= 1 or all(shape[:-2] == batch for shape in shapes.values())
    is_empty = any(0 in shape for shape in shapes.values())
    has_spare_bits = any(is_under_a_byte(dtype) for _, dtype, _, _ in request.operands)  # which need a check
    is_direct = is_one_job and not (is_empty or has_spare_bits or {*to_convert} - {"index"} or request.is_by_value)
    return Plan(atom, backend, batch, extents, to_convert, is_direct)


def choose(request: Request) -> tuple[Atom, Backend]:
    atom, backend = plan(_atom_or_wanted(request), request.arch, request.backend, request.home.memory)
    has_bias = any(name == "bias" for name, *_ in request.operands)
    return in_kernel(atom, request.schedule, request.kernel_scale_block, has_bias), backend


@lru_cache(1024)
def in_kernel(atom: Atom, schedule: Schedule, block: int | None, has_bias: bool) -> Atom:
    """With the operands that the kernel round the instruction takes. `block` is the k that share one of its scales."""
    d = atom.operands["d"].format
    if schedule.accumulator not in (None, d.name):
        raise ArgumentError(f"accumulator is {schedule.accumulator}, but {atom.name} accumulates in {d.name}.")
    if schedule.pieces and atom.types[:3] != ("f32", *[PIECES[schedule.pieces].type] * 2):
        raise ArgumentError(f"{schedule.pieces} needs an atom of {PIECES[schedule.pieces].type} with an f32 result.")
    if isinstance(d, IntFormat) and (schedule.part_type or schedule.total_type):
        raise ArgumentError(f"{atom.name} sums integers, so its parts have no float type.")
    if not (block or has_bias or schedule.pieces or adds_c_last(atom, schedule)):
        return atom
    wide = F64 if d == F64 else F32
    formats = {"c": wide, "d": wide} | dict.fromkeys(FACTORS if schedule.pieces else (), F32)
    formats |= dict.fromkeys([*(SCALE_OF.values() if block else ()), *(["bias"] if has_bias else [])], wide)
    return atom.in_kernel(block, **formats)


def _atom_or_wanted(request: Request) -> str | Atom | Wanted:
    check_matrices({name: shape for name, _, shape, _ in request.operands})
    if request.atom is None and not request.one_instruction:
        return _wanted(request)
    if not isinstance(request.type, tuple | None):  # a pair is what quantized operands say of themselves
        raise ArgumentError("Both atom= and type= are given; the atom already fixes the types. Drop one.")
    return request.atom or ""


def plan(
    atom: str | Atom | Wanted, arch: str | None, backend: BackendLike | None, memory: Memory = HOST
) -> tuple[Atom, Backend]:
    """The atom, and a backend that has agreed to run it.

    Its architecture is the one asked for, else that of a device that would run it, else that of the name's prefix.
    """
    runner = None if backend is None else get_backend(backend)
    own = memory.arch() if runner is None else runner.device().arch if runner.hardware else None
    if isinstance(atom, Wanted):
        if arch is None and own is None and atom.is_scalar:
            bound = scalar_atom(None)
        elif arch is None and own is None:
            raise ArgumentError("Say whose arithmetic to use: pass arch=, such as 'H100' or 'MI300X', or atom=.")
        else:
            bound = _choose(atom, catalog.get_arch(arch or own or "").name, catalog.generation())
    else:
        bound = _bind(atom, arch, own)
    runner = runner or next(
        each
        for each in map(get_backend, memory.backends)
        if not each.hardware or (bound.arch == own and each.language in bound.bindings)
    )
    runner.check(bound)
    return bound, runner


def _bind(atom: str | Atom, arch: str | None, own: str | None) -> Atom:
    if arch is None and own is not None and not (isinstance(atom, Atom) and atom.chosen_arch):
        with suppress(UnsupportedError):
            return catalog.get_atom(atom, own)
    return catalog.get_atom(atom, arch)


def _wanted(request: Request) -> Wanted:
    dtypes = {name: dtype for name, dtype, _, _ in request.operands}
    shapes = {name: shape for name, _, shape, _ in request.operands}
    lists = {name for name, _, _, is_list in request.operands if is_list}
    schedule, named = request.schedule, request.type
    if schedule.pieces and named is None:
        named = PIECES[schedule.pieces].type
    a, b = (
        # A list has no dtype of its own, so it follows the other operand.
        types_for(dtypes[other if name in lists and other not in lists else name])
        if type is None
        else (catalog.get_format(type).name,)
        for (name, other), type in zip(
            (FACTORS, FACTORS[::-1]), named if isinstance(named, tuple) else (named, named), strict=True
        )
    )
    for name in SCALE_OF.values():
        if name in dtypes and not request.kernel_scale_block:
            scale_type = {"float8_e8m0fnu": "ue8m0", "float8_e4m3fn": "ue4m3"}.get(dtypes[name].name, "")
            if scale_type == "ue4m3" and named is None:  # NVFP4, whose elements torch holds as float32
                a, b = (("e2m1",) if "tf32" in types else types for types in (a, b))
            count = (0, 0, *shapes[name])[ROLES[name].axes.index("k") - 2]
            return Wanted(a, b, schedule.accumulator, scale_type, (shapes["b"][-2], count), "index" in shapes)
    return Wanted(a, b, schedule.accumulator, is_sparse="index" in shapes)


def types_for(dtype: np.dtype[Any]) -> tuple[str, ...]:
    fmt = format_of(dtype)
    if fmt is None or fmt.name == "s32":
        if dtype.kind == "u":
            raise OperandTypeError(f"No atom takes {dtype}. If these are raw bits, use from_bits(codes, type).")
        return ("s8",)
    return ("f32", "tf32") if fmt.name == "f32" else (fmt.name,)


@lru_cache(1024)
def _choose(wanted: Wanted, arch: str, generation: int) -> Atom:
    """The atom that a library would use: a wide accumulator, one block, and the largest tile."""
    # The shipped atoms come first, so that loading a spec never changes what a call computes.
    for offered in (catalog.builtin_entries(arch), catalog.entries(arch)):
        alike = (x for x in offered if bool(x.sparse_group) == wanted.is_sparse and _takes_scales(x, wanted))
        entries = [x for x in alike if wanted.accumulator in (None, x.types[0])]
        for types in product(wanted.a, wanted.b):
            fitting = [entry for entry in entries if entry.types[1:3] == types]
            if len(kinds := {f"{entry.scale_type} for each {entry.scale_block}" for entry in fitting}) > 1:
                raise ArgumentError(
                    f"The scales could be {' or '.join(sorted(kinds))}. Convert them to one type, or pass atom=."
                )
            if fitting:
                return min(fitting, key=lambda entry: rank(entry, arch)).on(arch)
        if wanted.is_scalar and offered:
            return scalar_atom(arch)
    known = ", ".join(dict.fromkeys(entry.types[1] for entry in entries))
    summed = f" into {wanted.accumulator}" if wanted.accumulator else ""
    scaled = "" if wanted.scale is None else f" with {wanted.scale_counts[1]} scales along K = {wanted.scale_counts[0]}"
    kind = "sparse atom" if wanted.is_sparse else "atom"
    advice = f"It has {kind}s for {known}: convert the operands, or pass type= or atom=." if known else ""
    raise UnsupportedError(
        f"{arch} has no {kind} for {wanted.a[0]} times {wanted.b[0]}{summed}{scaled}. {advice}".strip()
    )


def _takes_scales(entry: Entry, wanted: Wanted) -> bool:
    if wanted.scale is None or entry.scale_block is None:
        return wanted.scale is None and entry.scale_block is None
    k, count = wanted.scale_counts
    return wanted.scale in ("", entry.scale_type) and ceil_div(k, entry.scale_block) == count


def rank(entry: Entry, arch: str) -> tuple[int, ...]:
    model, (m, n, k) = entry.implementations[arch].model, entry.shape
    d, c = (catalog.get_format(entry.types[role]) for role in (0, 3))
    is_unusual = isinstance(model, Integer) and (model.saturate or model.product == "xor")
    return (-d.bits, c != d, -c.bits, is_unusual, entry.blocks, entry.family == "wmma", -k, -m * n, entry.lanes)


@cache
def scalar_atom(arch: str | None) -> Atom:
    """A chip's ordinary float32 multiply-add as an atom, or IEEE 754's for no chip. It is in no listing."""
    architecture = Architecture("float32", "any") if arch is None else catalog.get_arch(arch)
    own = catalog.builtin_model(f"{architecture.vendor}_scalar") or catalog.builtin_model("ieee_scalar")
    assert own is not None
    found = Implementation(
        architecture,
        own.name,
        own.arithmetic,
        own.evidence.get(architecture.name, "assumed" if arch else "documented"),
        own.note,
    )
    operands = dict.fromkeys("abcd", Operand(F32, "opaque"))
    return Atom(
        "FMA_F32",
        "scalar",
        Shape(1, 1, 1),
        1,
        operands,
        {architecture.name: found},
        architecture.name,
        {},
        chosen_arch=architecture.name,
    )
