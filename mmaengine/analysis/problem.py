"""A user's GEMM on the host, and the ways of computing it that analyses compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..api.arrays import Held, held_values, home_of, selected
from ..api.backends import run
from ..api.calls import gemm, hold_operands
from ..api.conversion import format_of, from_bits, recode
from ..api.operands import as_codes
from ..api.planning import in_kernel, scalar_atom
from ..api.scales import spread_scales
from ..api.shapes import extents_of
from ..api.sparsity import as_index
from ..arithmetic import Lanes, NarrowLanes, Term
from ..arithmetic.traits import Traits
from ..errors import ArgumentError, OperandTypeError
from ..isa import ALL, FACTORS, ROLES, SCALE_OF, Atom, kept_k
from ..numerics import F64, FloatFormat, Format, IntFormat, decode
from ..runtime import HOST, ORDERING, PLAIN, Array, Job, Schedule, loaded, total_format
from .folding import Folding
from .terms import without_unselected, xor_as_products

INPUT_ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero")  # those that kernels use


@dataclass(frozen=True)
class Side:
    """One way to compute a GEMM: an atom on an architecture, and a schedule."""

    atom: Atom
    schedule: Schedule = PLAIN
    label: str = field(default="", compare=False)
    type_is_implied: bool = field(default=False, compare=False)  # by the operands' dtypes alone
    kernel_scale_block: int | None = None  # where the kernel applies the scales
    has_bias: bool = False
    is_exact: bool = False  # then it stands for the exact result, rounded once to its type

    @classmethod
    def of(cls, kernel: Atom, schedule: Schedule = PLAIN, label: str = "", type_is_implied: bool = False) -> "Side":
        block = kernel.scale_block if kernel.scales_in_kernel else None
        return cls(kernel.instruction or kernel, schedule, label, type_is_implied, block, "bias" in kernel.operands)

    def __str__(self) -> str:
        return self.label or self.atom.arch

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments with which `gemm` computes this."""
        arch = {} if self.atom == scalar_atom(None) else {"arch": self.atom.arch}
        choice = {"type": "f32"} if self.atom.family == "scalar" else {"atom": self.atom.name}
        return choice | arch | self.schedule.options

    @property
    def kernel(self) -> Atom:
        """The atom, with all the operands that this takes."""
        return in_kernel(self.atom, self.schedule, self.kernel_scale_block, self.has_bias)

    @property
    def is_simple(self) -> bool:
        """Whether the instruction takes the operands as they are, and K in rising order."""
        reorders = self.schedule.options.keys() & {"k_order", "leftover_first", "stripes", "each"}
        return not reorders and not self.kernel.instruction and not (self.schedule.split_every or 0) % self.atom.shape.k

    @property
    def result(self) -> Format:
        return self.schedule.result_format(self.kernel)

    @property
    def unrounded(self) -> "Side":
        """The same, but giving the total as it is before it is rounded to the result's type."""
        return self.having(out_type=None)

    @property
    def uncut(self) -> "Side":
        """The same, but with one accumulator for all of K."""
        return self.having(**dict.fromkeys(ORDERING))

    @property
    def dense(self) -> "Side":
        """For the kept products alone. A schedule's lengths are not changed."""
        return replace(self, atom=self.atom.dense) if self.atom.sparse_group else self

    @property
    def traits(self) -> Traits:
        return self.atom.arithmetic.traits

    def parts(self, k: int) -> list[slice]:
        return self.schedule.parts(self.atom, k)

    def having(self, **options: Any) -> "Side":
        return replace(self, schedule=replace(self.schedule, **options))

    def run(self, job: Job) -> Array:
        return run(job, "cpu", self.schedule)


def as_float64(held: Held) -> Array:
    with np.errstate(invalid="ignore"):
        return held.codes.view(held.dtype).astype(np.float64)


def values_of(fmt: Format, codes: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return decode(fmt, codes).astype(np.float64)


def stored_values(values: Array, fmt: Format) -> Array:
    """float64 values as a kernel would store them."""
    if not isinstance(fmt, FloatFormat):
        return values
    overflow: Any = "ieee" if fmt.has_nan else "saturate"
    held = held_values(np.ascontiguousarray(values if fmt.has_nan else np.nan_to_num(values)))
    return values_of(fmt, recode(held, fmt, "nearest_even", overflow, "d").codes)


def spread_evenly(indices: Array, most: int) -> Array:
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), most), dtype=int)]


class Inputs(NamedTuple):
    """The factors, with their scales and alpha, and all that is added to their product, as float64."""

    a: Array
    b: Array
    c: Array

    def take(self, entries: Array, rows: Array, columns: Array) -> "Inputs":
        return Inputs(self.a[entries][:, rows], self.b[entries][..., columns], self.c[entries][:, rows][..., columns])

    def cast_result(self, fmt: Format) -> Array:
        """With A and B rounded to a type."""
        return stored_values(self.a, fmt) @ stored_values(self.b, fmt) + self.c

    def equals(self, other: "Inputs") -> bool:
        return all(
            np.array_equal(x, y) or np.array_equal(x, y, equal_nan=True) for x, y in zip(self, other, strict=True)
        )


@dataclass(frozen=True)
class Problem:
    """Operands as they were given, each folded to (batch, rows, columns)."""

    atom: Atom  # one that takes these shapes
    held: Mapping[str, Held]
    shape: tuple[int, ...]  # the result's, as the user sees it
    folding: Folding
    lenient: bool = False  # whether to convert, as `convert` would, what `gemm` refuses

    @classmethod
    def of(cls, atom: Atom, given: dict[str, Any], lenient: bool = False) -> "Problem":
        with selected(home_of(given)):
            held = {name: x.to(HOST) for name, x in hold_operands(given).items()}
        if atom.scales_in_kernel:
            spread_scales(held)
        batch, extents = extents_of(atom, {name: x.codes.shape for name, x in held.items()})
        if atom.sparse_group:
            held["index"] = as_index(held["index"], atom.sparse_group)
        spread = {name: np.broadcast_to(x.codes, batch + extents[name]) for name, x in held.items()}
        folding = Folding.of(batch, spread)
        folded = {name: x._replace(codes=folding.fold(name, spread[name])) for name, x in held.items()}
        return cls(atom, folded, (*batch, *extents["c"]), folding, lenient)

    @classmethod
    def of_job(cls, job: Job) -> "Problem":
        """With its outputs in the job's own places."""
        given = {role: from_bits(x, job.atom.operands[role].format) for role, x in job.operands.items()}
        return cls(job.atom, hold_operands(given), job.extents[:3], Folding(job.extents[:1], ("",)))

    @property
    def k(self) -> int:
        return self.held["b"].codes.shape[1]

    @property
    def outputs(self) -> tuple[int, int, int]:
        return (*self.held["a"].codes.shape[:2], self.held["b"].codes.shape[2])

    def take(self, entries: Any = ALL, m: Any = ALL, n: Any = ALL, k: Any = ALL) -> "Problem":
        """Some of the outputs, from some of K. Each index is a slice or a list."""
        held = {
            role: x._replace(codes=ROLES[role].cut(x.codes, self.atom, entries, m, n, k))
            for role, x in self.held.items()
        }
        shape = (*held["a"].codes.shape[:2], held["b"].codes.shape[2])
        return replace(self, held=held, shape=shape, folding=Folding(shape[:1], ("",)))

    @property
    def ks(self) -> Array:
        """Of a dot product: the k of each element of A."""
        group = self.atom.sparse_group
        return kept_k(self.held["index"].codes.ravel(), group) if group else np.arange(self.k)

    @property
    def dense(self) -> "Problem":
        """A dot product with only the elements of B that it selects, for the sides' `dense` forms."""
        if not self.atom.sparse_group:
            return self
        b = self.held["b"]
        return replace(self.having(b=b._replace(codes=b.codes[:, self.ks]), index=None), atom=self.atom.dense)

    def matrix(self, flat: int) -> tuple[slice, slice, slice]:
        """The outputs of the one matrix of the user's batch that has this output."""
        entry, *place = map(int, np.unravel_index(flat, self.outputs))
        rows, columns = (
            slice(at - at % size, at - at % size + size) for at, size in zip(place, self.shape[-2:], strict=True)
        )
        return slice(entry, entry + 1), rows, columns

    def having(self, **held: Held | None) -> "Problem":
        """With these operands replaced or, given None, removed."""
        merged = {name: x for name, x in {**self.held, **held}.items() if x is not None}
        return replace(self, held=merged)

    def given(self, name: str) -> Array:
        """An operand's values before any conversion, as float64."""
        return as_float64(self.held[name]) if name in self.held else np.zeros(self.outputs)

    def place(self, name: str, flat: int) -> tuple[int, ...]:
        """The user's index of an element of an operand or of the result."""
        return self.folding.index(name, self.held[name].codes.shape if name in self.held else self.outputs, flat)

    def index(self, name: str, flat: int) -> str:
        return f"{name}[{', '.join(map(str, self.place(name, flat)))}]"

    def codes(self, side: Side, name: str) -> Array:
        fmt = side.kernel.operands[name].format
        rounding = side.schedule.rounding_of(name)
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

    def loses_nothing(self, side: Side) -> bool:
        """Whether the instruction's types hold A and B, as far as their first lines show."""
        corner = replace(self.take([0], slice(8), slice(8)), lenient=True)
        rounded = side.having(rounding="toward_zero")
        return not any(distance(corner.converted(rounded, x).given(x), corner.given(x)).any() for x in FACTORS)

    def job(self, side: Side) -> Job:
        return Job(side.kernel, **{name: self.codes(side, name) for name in self.held})

    def run(self, side: Side) -> Array:
        """D's codes."""
        if self.k and all(self.outputs):
            return side.run(self.job(side))
        operands = {name: from_bits(self.codes(side, name), side.kernel.operands[name].format) for name in self.held}
        return held_values(gemm(**operands, atom=side.atom, schedule=side.schedule)).codes

    def values(self, side: Side) -> Array:
        return values_of(side.result, self.run(side))

    def converted(self, side: Side, name: str) -> "Problem":
        """With an operand replaced by the values that it has in the side's format."""
        if name not in self.held:
            return self
        return self.having(**{name: held_values(values_of(side.kernel.operands[name].format, self.codes(side, name)))})

    def factor(self, job: Job, role: str, dtype: Any = np.float64) -> Array:
        """A or B as given, times its scales: a factor of the exact result. It has `dtype` if that can hold it."""
        scales, held = job.scales_by_k(role), self.held[role]
        fits = scales is None and isinstance(format_of(held.dtype), FloatFormat) and held.dtype.itemsize <= 4
        with np.errstate(invalid="ignore"):
            values = held.codes.view(held.dtype).astype(dtype if fits else np.float64, copy=False)
            return values if scales is None else values * values_of(job.atom.operands[SCALE_OF[role]].format, scales)

    def inputs(self, side: Side) -> "Inputs":
        """As given, before any conversion."""
        job = self.job(side)
        return self.with_epilogue(
            side, self.factor(job, "a"), self.factor(job, "b"), self.given("c"), self.given("bias")
        )

    @np.errstate(all="ignore")
    def seen_inputs(self, side: Side) -> "Inputs":
        """As the kernel takes them."""
        job, formats = self.job(side), {role: x.format for role, x in side.kernel.operands.items()}
        c, bias = (values_of(formats[x], job.operands[x]) if x in self.held else self.given(x) for x in ("c", "bias"))
        factors = []
        for role, scale in SCALE_OF.items():
            values = as_seen(job, role).value.astype(np.float64)
            factors.append(
                values * values_of(formats[scale], job.scales_by_k(role)) if side.kernel_scale_block else values
            )
        return self.with_epilogue(side, factors[0], factors[1], c, bias)

    @np.errstate(all="ignore")
    def with_epilogue(self, side: Side, a: Array, b: Array, c: Array, bias: Array) -> "Inputs":
        wide = total_format(side.atom.operands["d"].format) == F64
        alpha, beta = (
            x if x is None or wide else float(np.float32(x)) for x in (side.schedule.alpha, side.schedule.beta)
        )
        c = c if beta is None else c * beta if beta else np.zeros(c.shape)
        if side.atom.sparse_group:
            a, b, special = without_unselected(a, b, self.held["index"].codes, side.atom.sparse_group)
            c = c + (special if alpha is None else special * alpha)
        elif side.traits.xors:
            a, b = xor_as_products(a, b)
        return Inputs(a if alpha is None else a * alpha, b, c + bias if "bias" in self.held else c)


def as_seen(job: Job, role: str) -> Term:
    """A or B as the instruction sees it. Values are float32 where that is exact."""
    fmt = job.atom.operands[role].format
    if (job := job.products()).atom.operands[role].format != fmt:  # it is cut into pieces, which keep all of it
        values = values_of(fmt, job.operands[role])
        return Term(values, np.frexp(values)[1] - 1)
    is_wide = job.atom.scale_block or isinstance(job.atom.arithmetic.d, IntFormat)
    value, exponent = loaded(job, role, Lanes() if is_wide else NarrowLanes())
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
        if np.isfinite(apart := np.asarray(abs(x - y))).all():
            return apart
        return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))
