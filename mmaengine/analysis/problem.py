"""A user's GEMM on the host, and the ways of computing it that analyses compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..api import copy_of_c, hold_operands
from ..arithmetic import Lanes, NarrowLanes, Term
from ..arrays import Held, hold, home_of, selected, to_host
from ..atom import Atom
from ..backends import Job, get_backend
from ..backends.base import Array
from ..codec import decode
from ..conversion import format_of, recode, rounding_named
from ..errors import ArgumentError, OperandTypeError
from ..formats import FloatFormat, Format, IntFormat
from ..operands import as_codes
from ..schedule import multiply_in_parts, parts_of
from ..shapes import extents_of, stack

ALL = slice(None)
SETTINGS = ("rounding", "promote_every", "split_k")


@dataclass(frozen=True)
class Side:
    """One way to compute a GEMM: an atom on an architecture, an input rounding and a schedule."""

    atom: Atom
    rounding: str | None = None
    promote_every: int | None = None
    split_k: int | None = None
    label: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.label or self.atom.arch

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of `gemm` that are not at their defaults, apart from the atom."""
        return {name: getattr(self, name) for name in SETTINGS if getattr(self, name) is not None}

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments with which `gemm` computes this."""
        return {"atom": self.atom.name, "arch": self.atom.arch, **self.settings}

    @property
    def result(self) -> Format:
        return self.atom.operands["d"].format

    def parts(self, k: int) -> list[slice] | None:
        return parts_of(self.atom, k, self.promote_every, self.split_k) or None


def on_host(value: Any, name: str) -> Held:
    with selected(home_of({name: value})):
        held = hold(value, name)
        return Held(to_host(held.codes, held.memory), held.dtype, "numpy")


def as_float64(held: Held) -> Array:
    with np.errstate(invalid="ignore"):
        return held.codes.view(held.dtype).astype(np.float64)


def values_of(fmt: Format, codes: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return decode(fmt, codes).astype(np.float64)


@dataclass(frozen=True)
class Problem:
    """Operands as they were given, each shaped (batch, rows, columns)."""

    held: Mapping[str, Held]
    shape: tuple[int, ...]  # the result's, as the user sees it
    lenient: bool = False  # whether to convert, as `convert` would, what `gemm` refuses

    @classmethod
    def of(cls, atom: Atom, given: dict[str, Any], lenient: bool = False) -> "Problem":
        with selected(home_of(given)):
            held = {
                name: Held(to_host(x.codes, x.memory), x.dtype, "numpy") for name, x in hold_operands(given).items()
            }
        batch, extents = extents_of(atom, {name: x.codes.shape for name, x in held.items()})
        stacked = {name: x._replace(codes=stack(x.codes, "numpy", batch, extents[name])) for name, x in held.items()}
        return cls(stacked, (*batch, *extents["c"]), lenient)

    @property
    def k(self) -> int:
        return self.held["a"].codes.shape[2]

    @property
    def outputs(self) -> tuple[int, int, int]:
        return (*self.held["a"].codes.shape[:2], self.held["b"].codes.shape[2])

    def take(self, entries: Any, rows: Any, columns: Any) -> "Problem":
        """The GEMM that gives some of the outputs. Each argument is a slice or a list."""
        picks = {"a": (rows, ALL), "b": (ALL, columns), "c": (rows, columns)}
        held = {
            name: x._replace(codes=x.codes[entries][:, picks[name[-1]][0]][..., picks[name[-1]][1]])
            for name, x in self.held.items()
        }
        return Problem(held, (*held["a"].codes.shape[:2], held["b"].codes.shape[2]), self.lenient)

    def along_k(self, start: int, stop: int, scale_block: int | None) -> "Problem":
        """The same outputs from only these k, which start on a scale's edge."""
        held = dict(self.held)
        for name in held.keys() - {"c"}:
            per = 1 if name in "ab" else scale_block or 1
            ks = slice(start // per, -(-stop // per))
            held[name] = held[name]._replace(codes=held[name].codes[(..., ks) if name[-1] == "a" else (ALL, ks)])
        return Problem(held, self.shape, self.lenient)

    def having(self, **held: Held | None) -> "Problem":
        """With these operands replaced or, given None, removed."""
        merged = {name: x for name, x in {**self.held, **held}.items() if x is not None}
        return Problem(merged, self.shape, self.lenient)

    def given(self, name: str) -> Array:
        """An operand's values before any conversion, as float64."""
        return as_float64(self.held[name]) if name in self.held else np.zeros(self.outputs)

    def index(self, name: str, flat: int) -> str:
        """An element of an operand or of the result, as users would index it."""
        extents = self.held[name].codes.shape[1:] if name in self.held else self.shape[-2:]
        return f"{name}[{', '.join(map(str, np.unravel_index(flat, self.shape[:-2] + extents)))}]"

    def codes(self, side: Side, name: str) -> Array:
        fmt = side.atom.operands[name].format
        rounding = rounding_named(side.rounding) if side.rounding is not None and name in "ab" else None
        try:
            return as_codes(self.held[name], fmt, name, rounding).codes
        except (ArgumentError, OperandTypeError):
            if not (self.lenient and isinstance(fmt, FloatFormat)) or self.held[name].dtype.kind == "u":
                raise
            overflow: Any = "ieee" if fmt.has_nan else "saturate"
            return recode(self.held[name], fmt, rounding or "nearest_even", overflow, name).codes

    def is_exact(self, atom: Atom, name: str) -> bool:
        """Whether an operand's dtype alone shows that converting it changes nothing."""
        fmt = atom.operands[name].format
        return name not in self.held or format_of(self.held[name].dtype) == fmt

    def job(self, side: Side) -> Job:
        return Job(side.atom, **{name: self.codes(side, name) for name in self.held})

    def run(self, side: Side) -> Array:
        """D's codes."""
        if self.k and all(self.outputs):
            return multiply(self.job(side), side.parts(self.k))
        c = Held(self.codes(side, "c"), side.atom.operands["c"].format.dtype, "numpy") if "c" in self.held else None
        return copy_of_c(side.atom, c, self.outputs).codes

    def factor(self, job: Job, role: str, dtype: Any = np.float64) -> Array:
        """A or B as given, times its scales: a factor of the exact result. It has `dtype` if that can hold it."""
        scales, held = scales_by_k(job, role), self.held[role]
        fits = scales is None and isinstance(format_of(held.dtype), FloatFormat) and held.dtype.itemsize <= 4
        with np.errstate(invalid="ignore"):
            values = held.codes.view(held.dtype).astype(dtype if fits else np.float64, copy=False)
            return values if scales is None else values * values_of(job.atom.operands["scale_a"].format, scales)


def multiply(job: Job, parts: list[slice] | None, backend: str = "cpu") -> Array:
    runner = get_backend(backend)
    return runner.multiply(job) if parts is None else multiply_in_parts(runner, job, parts)


def scales_by_k(job: Job, role: str) -> Array:
    """The codes of each element's scale, or None."""
    if not job.atom.scale_block:
        return None
    blocks = np.arange(job.a.shape[2]) // job.atom.scale_block
    return getattr(job, f"scale_{role}").take(blocks, 2 if role == "a" else 1)


def loaded(job: Job, role: str) -> Term:
    """A or B as the instruction sees it: truncated, flushed and scaled. Values are float32 where that is exact."""
    unit = job.atom.arithmetic
    lanes = Lanes() if unit.scale or isinstance(unit.d, IntFormat) else NarrowLanes()
    with np.errstate(all="ignore"):
        value, exponent = unit.load(lanes, getattr(unit, role), getattr(job, role), scales_by_k(job, role))
    return Term(value.astype(np.result_type(value, np.float32), copy=False), exponent)


def differ(first: Array, first_format: Format, second: Array, second_format: Format) -> Array:
    """Where two results' codes differ: in any bit or, across formats, in value or the sign of a zero."""
    if first_format == second_format:
        return first != second
    x, y = values_of(first_format, first), values_of(second_format, second)
    return (x.view(np.uint64) != y.view(np.uint64)) & ~(np.isnan(x) & np.isnan(y))


def distance(x: Array, y: Array) -> Array:
    """|x - y|, which is 0 between two NaNs or equal infinities, and infinite between one of those and the rest."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.nan_to_num(abs(x - y), nan=np.inf, posinf=np.inf))
