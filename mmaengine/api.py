"""mma and gemm."""

from typing import Any

import numpy as np

from .arrays import Held, Home, hold, home_of, move, namespace, selected
from .atom import Atom
from .backends import Backend, Job
from .conversion import deliver, recode, rounding_named
from .formats import Format
from .operands import as_codes
from .planning import Plan, Request, choose_atom, plan_call
from .schedule import multiply_in_parts, parts_of
from .shapes import stack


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
        held = hold_operands(given)
        return _multiply(
            plan_call(Request.of(given, held, home, atom, arch, None, backend, True)), held, home, rounding
        )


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
        held = hold_operands(given)
        planned = plan_call(Request.of(given, held, home, atom, arch, type, backend, False))
        parts = parts_of(planned.atom, planned.extents["a"][1], promote_every, split_k)
        return _multiply(planned, held, home, rounding, parts)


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
        return choose_atom(Request.of(given, hold_operands(given), home, atom, arch, type, backend, False))


def hold_operands(given: dict[str, Any]) -> dict[str, Held]:
    return {name: hold(value, name) for name, value in given.items() if value is not None}


def _multiply(
    planned: Plan, held: dict[str, Held], home: Home, rounding: str | None, parts: list[slice] | None = None
) -> Any:
    atom, backend, batch, extents, to_convert = planned
    if rounding is not None:
        rounding, to_convert = rounding_named(rounding), tuple(held)
    for name in to_convert:
        held[name] = as_codes(held[name], atom.operands[name].format, name, rounding if name in "ab" else None)
    fmt, shape = atom.operands["d"].format, batch + extents["c"]
    if 0 in shape or 0 in extents["a"]:
        return deliver(copy_of_c(atom, held.get("c"), shape), fmt, home)
    memory = backend.memory
    codes = {name: stack(move(x.codes, x.memory, backend), memory, batch, extents[name]) for name, x in held.items()}
    job = Job(atom, **codes)
    d = backend.multiply(job) if parts is None else multiply_in_parts(backend, job, parts)
    return deliver(Held(d.reshape(shape), fmt.dtype, memory), fmt, home)


def copy_of_c(atom: Atom, c: Held | None, shape: tuple[int, ...]) -> Held:
    """With nothing to multiply, no instruction runs."""
    fmt = atom.operands["d"].format
    if c is None:
        return Held(np.zeros(shape, fmt.code_dtype), fmt.dtype, "numpy")
    if atom.operands["c"].format != fmt:
        c = recode(c, fmt, "nearest_even", "ieee", "c")
    return c._replace(codes=namespace(c.memory).broadcast_to(c.codes, shape).copy())
