"""The GPU's kernel for products with few outputs: a traced fold, cut where the accumulator first comes in."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Arithmetic, Lanes, NarrowLanes, Term
from ..arithmetic.lanes import CHECK_EVERY
from ..numerics import Rounding, Values
from ..numerics.primitives import bits_of
from ..support import round_up
from .cuda import Expression, Statements, register_type, source, stored_type
from .gpu_kernels import shared_parts, statements, stored_terms, whole_steps
from .templates import render
from .trace import Value

LANES = 32


class Strip(NamedTuple):
    helpers: int
    span: int
    run: int
    apart: bool = False
    ahead: int = 0
    shifts: bool = False
    skip: str = ""
    wide: str = "b"
    sparse_group: int | None = None

    @property
    def rows(self) -> int:
        return LANES if self.wide == "a" else 1

    @property
    def columns(self) -> int:
        return LANES if self.wide == "b" else 1

    @property
    def threads(self) -> int:
        return LANES * (1 + self.helpers + ((self.helpers - 1) // 3 if self.apart else 0))


def _sources(roots: Iterable[Value]) -> dict[int, tuple[Value, set[str]]]:
    """Every value that the roots need, by id, with the inputs that it depends on."""
    found: dict[int, tuple[Value, set[str]]] = {}
    pending = list(roots)
    while pending:
        value = pending[-1]
        if missing := [argument for argument in value.arguments if id(argument) not in found]:
            pending += missing
            continue
        inputs = {value.detail.text} if value.op == "source" else set()
        found[id(pending.pop())] = value, inputs.union(*(found[id(argument)][1] for argument in value.arguments))
    return found


def _is_serial(value: Value) -> bool:
    return "accumulator" in _sources([value])[id(value)][1]


class _ShiftingLanes(NarrowLanes):
    def top_exponent(self, terms: Iterable[Term]) -> Values:
        self.top = super().top_exponent(terms)
        return self.top

    def align(self, values: Sequence[Values], unit: Values, rounding: Rounding) -> list[Values]:
        counts = super().align(values, unit, rounding)
        if rounding != "toward_zero" or not _is_serial(unit):
            return counts
        finest = self.top - 27
        shift = np.minimum(unit - finest, 31)
        sizes = super().align([abs(value) for value in values], finest, rounding)
        return [
            count if _is_serial(value) else (size >> shift) * (bits_of(value) >> 31 | 1)
            for value, count, size in zip(values, counts, sizes, strict=True)
        ]


class Cut(NamedTuple):
    parallel: str
    handed: list[np.dtype]
    serial: str


@cache
def cut_fold(arithmetic: Arithmetic, narrow: bool, shifts: bool) -> Cut:
    lanes = (_ShiftingLanes() if shifts else NarrowLanes()) if narrow else Lanes()
    a, b = (stored_terms(arithmetic, narrow, role, "[step * PERIOD + {}]") for role in "ab")
    folded = arithmetic.fold(lanes, a, b, source("accumulator", arithmetic.accumulator_dtype))
    margins = getattr(lanes, "margins", [])
    graph = _sources([folded, *margins])
    serial = {key: value for key, (value, inputs) in graph.items() if "accumulator" in inputs}
    crossing = {
        id(x): x for value in serial.values() for x in value.arguments if id(x) not in serial and graph[id(x)][1]
    }
    handed = sorted(crossing.values(), key=lambda value: -value.dtype.itemsize)
    named = [(f"handed.part{number}[step]", value) for number, value in enumerate(handed)]
    printer = Statements()
    printer.known |= {id(value): (value, Expression(name)) for name, value in named}
    return Cut(
        statements(*named, *(("faults", x, "|=") for x in margins if id(x) not in serial)),
        [value.dtype for value in handed],
        statements(
            *(("faults", x, "|=") for x in margins if id(x) in serial), ("accumulator", folded), printer=printer
        ),
    )


def shared_bytes(arithmetic: Arithmetic, strip: Strip, narrow: bool) -> int:
    each = sum(max(x.itemsize, 4) for x in cut_fold(arithmetic, narrow, strip.shifts).handed)
    vectors = (each * strip.span // arithmetic.period + 15) // 16 | 1
    return 2 * strip.helpers * (LANES * vectors * 16 + strip.span * (24 if strip.sparse_group else 12)) + 16


@cache
def strip_for(arithmetic: Arithmetic, wide: str, sparse_group: int | None) -> Strip | None:
    """The deepest that shared memory holds."""
    unit = whole_steps(arithmetic, sparse_group)
    for helpers, span in ((8, 16), (8, 8), (4, 8), (2, 8)):
        strip = Strip(helpers, round_up(span, unit), 1, wide=wide, sparse_group=sparse_group)
        needed = max(shared_bytes(arithmetic, strip, narrow) for narrow in {False, arithmetic.has_narrow_lanes})
        if needed <= 48 * 1024 and strip.helpers * strip.span <= CHECK_EVERY:
            return strip
    return None


def _loading(size: int, run: int) -> dict[str, Any]:
    word_bytes = min(size * run, max(size, 4))
    return {"size": size, "word_bytes": word_bytes, "word_type": stored_type(f"u{word_bytes}")}


def thin_source(arithmetic: Arithmetic, strip: Strip, narrow: bool) -> str:
    parallel, handed, serial = cut_fold(arithmetic, narrow, strip.shifts)
    sizes = {"a": arithmetic.a.code_dtype.itemsize, "b": arithmetic.b.code_dtype.itemsize, "index": 1}
    return render(
        "gpu/thin.cu.j2",
        **shared_parts(arithmetic, narrow, "accumulator", sparse_group=strip.sparse_group),
        wide=strip.wide,
        strip=strip,
        lanes=LANES,
        unrolled=128 if narrow else 32,
        loads={role: _loading(size, strip.run) for role, size in sizes.items()},
        parallel=parallel,
        handed=list(map(register_type, handed)),
        serial=serial,
    )
