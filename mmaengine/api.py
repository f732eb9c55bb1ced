"""mma and gemm."""

import math
from typing import Any

import numpy as np

from .arrays import Held, Home, hold, home_of, move, namespace, selected
from .atom import Atom
from .backends import Backend, Job
from .backends.base import Array
from .catalog import get_format
from .conversion import deliver, format_of, recode, rounding_named
from .errors import ArgumentError, OperandTypeError
from .formats import Format
from .operands import as_codes
from .planning import Wanted, plan
from .schedule import multiply_in_parts, parts_of


def mma(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    atom: str | Atom,
    arch: str | None = None,
    backend: str | Backend | None = None,
    rounding: str | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
) -> Any:
    """D = A @ B + C by one instruction, for a tile or a batch of tiles.

    `a` is (..., M, K), `b` is (..., K, N) and `c` broadcasts to (..., M, N). The result is the same kind of array,
    on the same device. `rounding` rounds A and B straight to the atom's operand types.
    """
    given = {"a": a, "b": b, "c": c, "scale_a": scale_a, "scale_b": scale_b}
    home = home_of(given)
    with selected(home):
        held = _hold(given)
        bound, runner = plan(atom, arch, backend, home.memory)
        m, n, k = bound.shape
        if held["a"].codes.shape[-2:] != (m, k) or held["b"].codes.shape[-2:] != (k, n):
            raise ArgumentError(
                f"a has shape {held['a'].codes.shape} and b {held['b'].codes.shape}, but {bound.name} takes "
                f"(..., {m}, {k}) and (..., {k}, {n}). For other sizes use gemm."
            )
        return _multiply(bound, runner, held, home, rounding, None)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    atom: str | Atom | None = None,
    arch: str | None = None,
    type: str | Format | None = None,
    backend: str | Backend | None = None,
    rounding: str | None = None,
    promote_every: int | None = None,
    split_k: int | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
) -> Any:
    """D = A @ B + C at any size: start from C and apply an atom in rising k, padding the tail with +0.

    Without `atom`, it follows from `arch` and from `type`, or else the operands' dtypes. With `promote_every=n` or
    `split_k=s`, each n of K or each of s parts starts from zero, and is added in f32 to a total that starts as C.
    """
    given = {"a": a, "b": b, "c": c, "scale_a": scale_a, "scale_b": scale_b}
    home = home_of(given)
    with selected(home):
        held = _hold(given)
        bound, runner = plan(_request(held, given, atom, type), arch, backend, home.memory)
        parts = parts_of(bound, held["a"].codes.shape[-1], promote_every, split_k)
        return _multiply(bound, runner, held, home, rounding, parts)


def plan_gemm(
    a: Any,
    b: Any,
    *,
    atom: str | Atom | None = None,
    arch: str | None = None,
    type: str | Format | None = None,
    backend: str | Backend | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
) -> Atom:
    """The atom that `gemm` uses for these arguments, bound to its architecture."""
    given = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b}
    home = home_of(given)
    with selected(home):
        return plan(_request(_hold(given), given, atom, type), arch, backend, home.memory)[0]


def _hold(given: dict[str, Any]) -> dict[str, Held]:
    held = {name: hold(value, name) for name, value in given.items() if value is not None or name in "ab"}
    for name in "ab":
        if held[name].codes.ndim < 2:
            raise ArgumentError(
                f"{name} has shape {held[name].codes.shape}; expected a matrix or a batch of them. "
                "Write a vector as a row, a[None, :], or a column, b[:, None]."
            )
    return held


def _request(held: dict[str, Held], given: dict[str, Any], atom: Any, type: str | Format | None) -> Any:
    if atom is not None:
        if type is not None:
            raise ArgumentError("Both atom= and type= are given; the atom already fixes the types. Drop one.")
        return atom
    # A list has no dtype of its own, so it follows the other operand.
    a, b = (other if isinstance(given[name], list | tuple) else name for name, other in ("ab", "ba"))
    types = [_types_for(held[name]) if type is None else (get_format(type).name,) for name in (a, b)]
    scale = held.get("scale_a") or held.get("scale_b")
    if scale is None:
        return Wanted(*types)
    scale_type = {"float8_e8m0fnu": "ue8m0", "float8_e4m3fn": "ue4m3"}.get(scale.dtype.name, "")
    count = scale.codes.shape[-1 if "scale_a" in held else -2] if scale.codes.ndim >= 2 else 0
    return Wanted(types[0], types[1], scale_type, (held["a"].codes.shape[-1], count))


def _types_for(held: Held) -> tuple[str, ...]:
    fmt = format_of(held.dtype)
    if fmt is None or fmt.name == "s32":
        if held.dtype.kind == "u":
            raise OperandTypeError(f"No atom takes {held.dtype}. If these are raw bits, use from_bits(codes, type).")
        return ("s8",)
    return ("f32", "tf32") if fmt.name == "f32" else (fmt.name,)


def _multiply(
    atom: Atom, backend: Backend, held: dict[str, Held], home: Home, rounding: str | None, parts: list[slice] | None
) -> Any:
    batch, extents = _shapes(atom, held)
    rounding = None if rounding is None else rounding_named(rounding)
    for name, array in held.items():
        held[name] = as_codes(array, atom.operands[name].format, name, rounding if name in "ab" else None)
    fmt, (m, k), (_, n) = atom.operands["d"].format, extents["a"], extents["b"]
    if not (m and n and k and all(batch)):
        return deliver(_copy_of_c(atom, held.get("c"), (*batch, m, n)), fmt, home)
    codes = {name: _stack(move(array.codes, array.memory, backend), batch, extents[name]) for name, array in held.items()}
    job = Job(atom, **codes)
    d = backend.multiply(job) if parts is None else multiply_in_parts(backend, job, parts)
    return deliver(Held(d.reshape((*batch, m, n)), fmt.dtype, backend.memory), fmt, home)


def _shapes(atom: Atom, held: dict[str, Held]) -> tuple[tuple[int, ...], dict[str, tuple[int, int]]]:
    """The batch's shape, and each operand's rows and columns."""
    shapes = {name: array.codes.shape for name, array in held.items()}
    (m, k), (inner, n) = shapes["a"][-2:], shapes["b"][-2:]
    if k != inner:
        raise ArgumentError(f"a has shape {shapes['a']} and b {shapes['b']}: a's columns must be as many as b's rows.")
    extents = {"a": (m, k), "b": (k, n), "c": (m, n)}
    if atom.scale_block:
        blocks = -(-k // atom.scale_block)
        extents |= {"scale_a": (m, blocks), "scale_b": (blocks, n)}
    if {"c", *shapes} != set(extents):
        takes = "is block-scaled: pass both" if atom.scale_block else "is not block-scaled: choose one that is, or drop"
        raise ArgumentError(f"{atom.name} {takes} scale_a and scale_b.")
    for name, shape in shapes.items():
        tail, wanted = shape[-2:], extents[name]
        if tail != wanted and (name != "c" or any(x not in (1, y) for x, y in zip(tail[::-1], wanted[::-1], strict=False))):
            raise ArgumentError(f"{name} has shape {shape}; expected (..., {wanted[0]}, {wanted[1]}).")
    batches = {shape[:-2] for shape in shapes.values()}
    try:
        return (batches.pop() if len(batches) == 1 else np.broadcast_shapes(*batches)), extents
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ArgumentError(f"The batches of these shapes do not broadcast: {listed}.") from None


def _stack(codes: Array, batch: tuple[int, ...], extents: tuple[int, int]) -> Array:
    """As (batch, rows, columns), without a copy where strides allow."""
    if codes.shape != batch + extents:
        codes = namespace(codes.__class__.__module__.partition(".")[0]).broadcast_to(codes, batch + extents)
    return codes.reshape((math.prod(batch), *extents))


def _copy_of_c(atom: Atom, c: Held | None, shape: tuple[int, ...]) -> Held:
    """With nothing to multiply, no instruction runs."""
    fmt = atom.operands["d"].format
    if c is None:
        return Held(np.zeros(shape, fmt.code_dtype), fmt.dtype, "numpy")
    if atom.operands["c"].format != fmt:
        c = recode(c, fmt, "nearest_even", "ieee", "c")
    return c._replace(codes=namespace(c.memory).broadcast_to(c.codes, shape).copy())
