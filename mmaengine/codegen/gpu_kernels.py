"""The GPU's kernels for models: traced arithmetic, set in the templates of backends/gpu."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Arithmetic, Lanes, NarrowLanes, Term
from ..arithmetic.lanes import CHECK_EVERY, exponent_range, ranges_fit
from ..codec import NO_EXPONENT
from ..recoding import Recoding
from .cuda import Statements, register_type, source, stored_type
from .templates import render
from .trace import Value

_SHARED_BYTES = 40 * 1024
_DEPTH = 16


class Block(NamedTuple):
    """The part of D that a thread block computes, and the part of that which each thread does."""

    rows: int
    columns: int
    thread_rows: int
    thread_columns: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)


def depth_of(unit: Arithmetic, block: Block, narrow: bool) -> int:
    """How many k are decoded into shared memory at once; 0 if not even one period fits."""
    per_k = (block.rows + block.columns + 8) * (np.dtype(unit.model.value_dtype(unit, narrow)).itemsize + 4)
    wanted = math.ceil((_DEPTH if block.threads > 64 else unit.k) / unit.period)
    return min(wanted, _SHARED_BYTES // (per_k * unit.period)) * unit.period


def _statements(*assignments: tuple[str, Value] | tuple[str, Value, str]) -> str:
    printer = Statements()
    for assignment in assignments:
        printer.assign(*assignment)
    return "\n".join(printer.lines)


def gemm_source(unit: Arithmetic, block: Block, narrow: bool) -> str:
    lanes = NarrowLanes() if narrow else Lanes()
    values, depth = unit.model.value_dtype(unit, narrow), depth_of(unit, block, narrow)
    accumulator = source("accumulator[i][j]", unit.accumulator_dtype, "ij")

    def decoding(role: str) -> str:
        fmt = getattr(unit, role)
        scale = source("scale", unit.scale.code_dtype) if unit.scale else None
        term = unit.load(lanes, fmt, source("code", fmt.code_dtype), scale)
        low, high = exponent_range(term, bool(unit.scale))
        return _statements(("value", term.value), ("exponent", term.exponent), ("low", low), ("high", high))

    def terms(role: str, index: str) -> list[Term]:
        place = f"[k + {{}}][{role}_first + {index}]"
        return [
            Term(*(source(f"{role}_{part}{place.format(k)}", dtype, index) for part, dtype in parts))
            for k, parts in enumerate([(("values", values), ("exponents", np.int16))] * unit.period)
        ]

    folded = unit.fold(lanes, terms("a", "i"), terms("b", "j"), accumulator)
    margins = [("faults", margin, "|=") for margin in getattr(lanes, "margins", ())]
    ranges: Any = [tuple(source(f"{role}_{end}", np.int32) for end in ("low", "high")) for role in "ab"]
    return render(
        "gpu/gemm.cu.j2",
        unit=unit,
        block=block,
        narrow=narrow,
        depth=depth,
        check_every=max(CHECK_EVERY // 2 // depth, 1),
        no_exponent=NO_EXPONENT,
        code_types={role: stored_type((getattr(unit, role) or unit.a).code_dtype) for role in (*"abcd", "scale")},
        value_type=register_type(values),
        accumulator_type=register_type(unit.accumulator_dtype),
        decode={role: decoding(role) for role in "ab"},
        start=_statements(("accumulator[i][j]", unit.start(source("code", unit.c.code_dtype)))),
        fold=_statements(*margins, ("accumulator[i][j]", folded)),
        check=_statements(("faults", unit.margin(accumulator), "|=")),
        fit=_statements(("fits", ranges_fit(*ranges))),
        finish=_statements(("code", unit.finish(source("accumulator[i][j]", unit.accumulator_dtype)))),
    )


def elementwise_source(function: Recoding, dtypes: Sequence[np.dtype[Any]]) -> str:
    codes, bad = function(*(source(f"in{number}.items[at]", dtype) for number, dtype in enumerate(dtypes)))
    return render(
        "gpu/elementwise.cu.j2",
        inputs=[stored_type(dtype) for dtype in dtypes],
        output=stored_type(codes.dtype),
        body=_statements(("out.items[at]", codes), ("bad", bad, "|=")),
    )
