"""The GPU's kernel for products with few outputs: a traced fold, cut where the accumulator first comes in."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Arithmetic, NarrowLanes, Term
from ..arithmetic.lanes import CHECK_EVERY, NARROW_ALIGNMENT_BITS
from ..numerics import Rounding, Values
from ..numerics.primitives import bits_of, two_sum
from ..support import ceil_div, round_up
from .cuda import Expression, Statements, register_type, source, stored_type
from .gpu_kernels import lanes_for, shared_parts, statements, stored_terms, whole_steps
from .templates import render
from .trace import Value

LANES = 32
_HELPERS = 6  # of eight warps
_STATIC_BYTES = 48 * 1024  # more shared memory is given only at launch
_SPARE_BYTES = 64  # for the verdict


class Strip(NamedTuple):
    """A thread block's outputs: LANES of them in a line, each with its own line of the `wide` factor."""

    wide: str
    run: int  # that factor can be loaded in aligned runs of so many k
    sparse_group: int | None = None
    shared_bytes: int = _STATIC_BYTES  # at most

    @property
    def rows(self) -> int:
        return LANES if self.wide == "a" else 1

    @property
    def columns(self) -> int:
        return LANES if self.wide == "b" else 1

    @property
    def threads(self) -> int:
        return 8 * LANES


class _Stage(NamedTuple):
    """So many warps each prepare `span` k, while the first takes those of the stage before."""

    helpers: int
    span: int
    bytes: int


class _Cut(NamedTuple):
    """One period's statements: those that need no accumulator, what they hand over, and the rest."""

    parallel: str
    handed: list[np.dtype[Any]]
    serial: str


class _Inputs:
    """Which of a kernel's inputs traced values depend on."""

    def __init__(self) -> None:
        self.known: dict[int, tuple[Value, frozenset[str]]] = {}

    def of(self, root: Value) -> frozenset[str]:
        pending = [root]
        while pending:
            value = pending[-1]
            if missing := [argument for argument in value.arguments if id(argument) not in self.known]:
                pending += missing
            elif id(pending.pop()) not in self.known:
                own = frozenset([value.detail.text] if value.op == "source" else [])
                self.known[id(value)] = value, own.union(*(self.known[id(each)][1] for each in value.arguments))
        return self.known[id(root)][1]

    def is_serial(self, value: Value) -> bool:
        return "accumulator" in self.of(value)


class _SerialLanes(NarrowLanes):
    """With a shorter way from one accumulator to the next, at the cost of more work beside it."""

    def __init__(self) -> None:
        super().__init__()
        self._inputs, self._finest = _Inputs(), dict[int, tuple[Values, Values]]()

    def top_exponent(self, terms: Iterable[Term]) -> Values:
        top = super().top_exponent(terms := list(terms))
        finest = top - NARROW_ALIGNMENT_BITS[-1]  # a product is below 2^(top + 4), so its count fits
        self._finest = {id(term.value): (term.value, finest) for term in terms}
        return top

    def align(self, values: Sequence[Values], unit: Values, rounding: Rounding) -> list[Values]:
        """Converting a float is slow, so products become counts beforehand, of a finer unit than any step takes.

        A shift then truncates them again. It rounds down, so a negative count goes in one less, and the sum gets one
        more. Only that sum is right.
        """
        products = [value for value in values if id(value) in self._finest]
        if rounding != "toward_zero" or not products or not self._inputs.is_serial(unit):
            return super().align(values, unit, rounding)
        finest = self._finest[id(products[0])][1]
        fine, shift = super().align(products, finest, rounding), np.minimum(unit - finest, 31)
        counts = [(count + (count >> 31)) >> shift for count in fine]
        counts[0] = counts[0] - sum(count >> 31 for count in fine)
        others = [value for value in values if id(value) not in self._finest]
        return counts + (super().align(others, unit, rounding) if others else [])

    def add_for_rounding(self, total: Values, c: Values) -> Values:
        """The next step need not wait for what was lost, which matters only if the sum fell on a float32 or a tie."""
        total, lost = two_sum(total, c.astype(np.float64))
        is_in_doubt = (lost != 0) & (bits_of(total).astype(np.int32) & (1 << 28) - 1 == 0)
        self.margins.append(np.where(is_in_doubt, np.int32(-1), np.int32(0)))
        return total


@cache
def _cut_fold(arithmetic: Arithmetic, narrow: bool) -> _Cut:
    lanes, inputs = _SerialLanes() if narrow else lanes_for(arithmetic, narrow), _Inputs()
    a, b = (stored_terms(arithmetic, narrow, role, "[step * PERIOD + {}]") for role in "ab")
    folded = arithmetic.fold(lanes, a, b, source("accumulator", arithmetic.accumulator_dtype))
    late: list[Any] = [("faults", x, "|=") for x in getattr(lanes, "margins", ()) if inputs.is_serial(x)]
    early: list[Any] = [("faults", x, "|=") for x in getattr(lanes, "margins", ()) if not inputs.is_serial(x)]
    inputs.of(folded)
    needed = (x for value, _ in list(inputs.known.values()) if inputs.is_serial(value) for x in value.arguments)
    crossing = {id(x): x for x in needed if inputs.of(x) and not inputs.is_serial(x)}
    handed = sorted(crossing.values(), key=lambda value: -value.dtype.itemsize)
    named = [(f"handed.part{number}[step]", value) for number, value in enumerate(handed)]
    printer = Statements()
    printer.known |= {id(value): (value, Expression(name)) for name, value in named}
    serial = statements(*late, ("accumulator", folded), printer=printer)
    return _Cut(statements(*named, *early), [value.dtype for value in handed], serial)


@cache
def stages_of(arithmetic: Arithmetic, strip: Strip) -> dict[bool, _Stage] | None:
    """For narrow lanes, if it has them, and wide ones: the deepest of which shared memory holds two."""
    unit, stages = whole_steps(arithmetic, strip.sparse_group), {}
    for narrow in (True, False) if arithmetic.has_narrow_lanes else (False,):
        each = sum(max(dtype.itemsize, 4) for dtype in _cut_fold(arithmetic, narrow).handed)
        spans = [round_up(span, unit) for span in (16, 8, 4)]
        for helpers, span in [*((_HELPERS, span) for span in spans), *((n, spans[-1]) for n in range(_HELPERS, 0, -1))]:
            vectors = ceil_div(each * span // arithmetic.period, 16) | 1
            size = round_up(helpers * (LANES * vectors * 16 + span * (24 if strip.sparse_group else 12)), 16) + 32
            if 2 * size + _SPARE_BYTES <= strip.shared_bytes and helpers * span <= CHECK_EVERY:
                stages[narrow] = _Stage(helpers, span, size)
                break
        else:
            return None
    return stages


def _loading(size: int, run: int) -> dict[str, Any]:
    """How a run of codes lies in words. A single code gets a whole register."""
    word_bytes = min(size * run, max(size, 4))
    return {
        "size": size,
        "word_bytes": word_bytes,
        "word_type": stored_type(f"u{word_bytes if run > 1 else max(size, 4)}"),
    }


def thin_source(arithmetic: Arithmetic, strip: Strip) -> tuple[str, int]:
    """With the dynamic shared memory to launch it with."""
    sizes = {"a": arithmetic.a.code_dtype.itemsize, "b": arithmetic.b.code_dtype.itemsize, "index": 1}
    stages, passes = stages_of(arithmetic, strip), list[str]()
    assert stages
    for narrow, stage in stages.items():
        (parallel, handed, serial), run = _cut_fold(arithmetic, narrow), math.gcd(strip.run, stage.span)
        parts = shared_parts(arithmetic, narrow, "accumulator", sparse_group=strip.sparse_group) | {"strip": strip}
        text = render(
            "gpu/strip.j2",
            **parts,
            stage=stage,
            run=run,
            is_first=not passes,
            loads={role: _loading(size, run) for role, size in sizes.items()},
            parallel=parallel,
            handed=list(map(register_type, handed)),
            serial=serial,
        )
        passes.append(text)
    size = 2 * max(stage.bytes for stage in stages.values())
    dynamic_bytes = max(size, _STATIC_BYTES + 16) if size + _SPARE_BYTES > _STATIC_BYTES else 0
    text = render("gpu/thin.cu.j2", **parts, passes=passes, lanes=LANES, size=size, is_dynamic=dynamic_bytes > 0)
    return text, dynamic_bytes
