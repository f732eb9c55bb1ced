"""The GPU's kernels for models: traced arithmetic, set in the templates of backends/gpu."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Arithmetic, Lanes, NarrowLanes, Term
from ..arithmetic.lanes import CHECK_EVERY, PRODUCT_WINDOW, exponent_range, ranges_fit
from ..isa import SCALE_OF
from ..numerics import BUILTIN_FORMATS, NO_EXPONENT, Cast, FloatFormat, Format, Rounding, Values
from ..numerics.primitives import power_of_two, primitive
from .cuda import Statements, register_type, source, stored_type
from .templates import render
from .trace import Value, as_value

_SHARED_BYTES = 40 * 1024
_DEPTH = 16
_MOST_LOOPS = 1200  # NVRTC's time grows with the cube of their number


class Block(NamedTuple):
    """The part of D that a thread block computes, and the part of that which each thread does."""

    rows: int
    columns: int
    thread_rows: int
    thread_columns: int
    sparse_group: int | None = None

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)


def shared_bytes_per_k(arithmetic: Arithmetic, block: Block, narrow: bool) -> int:
    term = np.dtype(arithmetic.model.value_dtype(arithmetic, narrow)).itemsize + 4
    a, b = (block.rows + 4) * term, (block.columns + 4) * term
    return a + 2 * b + (block.rows + 4) * 4 if block.sparse_group else a + b


def whole_steps(arithmetic: Arithmetic, sparse_group: int | None) -> int:
    """The fewest k, or kept values, that are whole periods and whole groups."""
    return math.lcm(arithmetic.period, (sparse_group or 2) // 2)


def depth_of(arithmetic: Arithmetic, block: Block, narrow: bool) -> int:
    """How many k are decoded into shared memory at once; 0 if not even one period fits."""
    per_k, unit = shared_bytes_per_k(arithmetic, block, narrow), whole_steps(arithmetic, block.sparse_group)
    wanted = math.ceil((_DEPTH if block.threads > 64 else arithmetic.k) / unit)
    return min(wanted, _SHARED_BYTES // (per_k * unit)) * unit


@primitive
def add_floor(a: Values, b: Values, c: Values) -> Values:
    """c + floor(a * b), for an exact product, and float64 sums whose last bit is the unit."""
    return np.floor(a * b) + c


class _WideLanes(Lanes):
    def add_aligned(self, values: Sequence[Values], unit: Values, rounding: Rounding, limits: Sequence[int]) -> Values:
        """A multiply-add that rounds down does three operations' work. Zeros sum to +0, as every step's do."""
        if rounding != "down" or sum(limits) >> 44:
            return super().add_aligned(values, unit, rounding, limits)
        scale, lever = power_of_two(-unit, np.float64), as_value(1.5 * 2.0**52, np.float64)
        sums = [lever, lever]  # two, so that neither waits for the other
        for at, value in enumerate(values):
            sums[at % 2] = add_floor(value.astype(np.float64), scale, sums[at % 2])
        return (sums[0] - lever) + (sums[1] - lever)


def lanes_for(arithmetic: Arithmetic, narrow: bool) -> Lanes:
    if narrow:
        return NarrowLanes()
    return Lanes() if getattr(arithmetic.model, "exact_block", None) else _WideLanes()  # such terms pass their limits


def statements(*assignments: tuple[str, Value] | tuple[str, Value, str], printer: Statements | None = None) -> str:
    printer = printer or Statements()
    for assignment in assignments:
        printer.assign(*assignment)
    return "\n".join(printer.lines)


def _is_small(fmt: FloatFormat) -> bool:
    """Like f16 or fp8: no product of two such numbers lies below the narrow lanes' window."""
    is_above = fmt.smallest_subnormal**2 >= 2.0 ** PRODUCT_WINDOW[0]
    return fmt.signed and fmt.has_zero and fmt.exponent_bits <= 5 and fmt.bias >= 0 and is_above


def _widened(fmt: FloatFormat, codes: Values) -> Values:
    """A shorter `decode`, where subnormals cost no time. An infinity gives NaN: narrow lanes take neither."""
    at_top = codes.astype(np.int32) << (32 - fmt.bits)
    fields = -(1 << 31) | ((1 << fmt.magnitude_bits) - 1) << (23 - fmt.fraction_bits)
    value = (at_top >> (8 - fmt.exponent_bits) & fields).view(np.float32) * 2.0 ** (127 - fmt.bias)
    if not fmt.has_nan:
        return value
    return np.where(at_top == -(1 << 31) if fmt.specials == "fnuz" else abs(value) > fmt.max, np.nan, value)


def _decoding(arithmetic: Arithmetic, narrow: bool, fmt: Format) -> str:
    """From `code` and any `scale`: `value` and `exponent`, and the `low` and `high` that the windows need."""
    code = source("code", fmt.code_dtype)
    if not (narrow and isinstance(fmt, FloatFormat) and _is_small(fmt)) or arithmetic.scale:
        scale = source("scale", arithmetic.scale.code_dtype) if arithmetic.scale else None
        term = arithmetic.load(lanes_for(arithmetic, narrow), fmt, code, scale)
        low, high = exponent_range(term, bool(arithmetic.scale))
        return statements(("value", term.value), ("exponent", term.exponent), ("low", low), ("high", high))
    lines = [statements(("float widened", _widened(fmt, code)))]
    if (fmt.exponent_bits, fmt.bias, fmt.specials, fmt.padding_bits) == (5, 15, "ieee", 0):
        lines.append(f"widened = WIDEN_F16(code << {16 - fmt.bits}, widened);")
    value, exponent = arithmetic.model.term(arithmetic, fmt, source("widened", np.float32))
    lines.append(f"low = {fmt.min_exponent - fmt.fraction_bits};")
    return "\n".join([*lines, "{", statements(("value", value), ("exponent", exponent), ("high", exponent)), "}"])


def shared_parts(
    arithmetic: Arithmetic, narrow: bool, accumulator: str, indices: str = "", sparse_group: int | None = None
) -> dict[str, Any]:
    """What a GEMM's template needs besides the fold. `check` is for the accumulators at all of the `indices`."""
    dtype = arithmetic.accumulator_dtype
    formats = {role: getattr(arithmetic, role) for role in "abcd"} | dict.fromkeys(SCALE_OF.values(), arithmetic.scale)
    formats["index"] = sparse_group and BUILTIN_FORMATS["u8"]
    ranges: Any = [tuple(source(f"{role}_{end}", np.int32) for end in ("low", "high")) for role in "ab"]
    return {
        "arithmetic": arithmetic,
        "narrow": narrow,
        "no_exponent": NO_EXPONENT,
        "sparse_group": sparse_group,
        "per_kept": {"a": 1, "b": 2, "index": 1} if sparse_group else {"a": 1, "b": 1},
        "code_types": {role: stored_type(fmt.code_dtype) for role, fmt in formats.items() if fmt},
        "value_type": register_type(arithmetic.model.value_dtype(arithmetic, narrow)),
        "accumulator_type": register_type(dtype),
        "decode": {role: _decoding(arithmetic, narrow, getattr(arithmetic, role)) for role in "ab"},
        "start": statements((accumulator, arithmetic.start(source("code", arithmetic.c.code_dtype)))),
        "check": statements(("faults", arithmetic.margin(source(accumulator, dtype, indices)), "|=")),
        "fit": statements(("fits", ranges_fit(*ranges))),
        "finish": statements(("code", arithmetic.finish(source(accumulator, dtype)))),
    }


def stored_terms(arithmetic: Arithmetic, narrow: bool, role: str, place: str, indices: str = "") -> list[Term]:
    """A period's terms, in a kernel's arrays such as a_values and a_exponents. `place` has {} for the k."""
    parts = (("values", arithmetic.model.value_dtype(arithmetic, narrow)), ("exponents", np.int16))
    return [
        Term(*(source(f"{role}_{part}{place.format(k)}", dtype, indices) for part, dtype in parts))
        for k in range(arithmetic.period)
    ]


def gemm_source(
    arithmetic: Arithmetic, block: Block, narrow: bool, template: str = "gpu/gemm.cu.j2", **more: Any
) -> str:
    """Another `template` extends the GEMM's, and is given `more`."""

    def folding(together: bool) -> str:
        """For all of a thread's outputs together, or for the one at i and j."""
        lanes = lanes_for(arithmetic, narrow)
        a, b = (
            stored_terms(arithmetic, narrow, role, f"[k + {{}}][{role}_first + {index}]", index if together else "")
            for role, index in zip("ab", "ij", strict=True)
        )
        if block.sparse_group:
            place = "[b_rows[k + {}][a_first + i]][b_first + j]"
            b = stored_terms(arithmetic, narrow, "b", place, "ij" if together else "")
        start = source("accumulator[i][j]", arithmetic.accumulator_dtype, "ij" if together else "")
        folded = arithmetic.fold(lanes, a, b, start)
        margins = [("faults", margin, "|=") for margin in getattr(lanes, "margins", ())]
        return statements(*margins, ("accumulator[i][j]", folded))

    fold, depth = folding(together=True), depth_of(arithmetic, block, narrow)
    if fold.count("EACH(") > _MOST_LOOPS:
        loops = (f'_Pragma("unroll 1") for (int {index} = 0; {index} < SIZE_{index}; ++{index})' for index in "ij")
        fold = f"{' '.join(loops)} {{\n{folding(together=False)}\n}}"
    return render(
        template,
        **more,
        **shared_parts(arithmetic, narrow, "accumulator[i][j]", "ij", block.sparse_group),
        block=block,
        depth=depth,
        check_every=max(CHECK_EVERY // 2 // depth, 1),
        fold=fold,
    )


def elementwise_source(
    function: Cast, dtypes: Sequence[np.dtype[Any]], dimensions: int = 1, scalars: Sequence[int] = ()
) -> str:
    """The inputs with the numbers in `scalars` are passed by value."""
    names = (f"input{at}" if at in scalars else f"in{at}.items[at]" for at in range(len(dtypes)))
    codes, bad = function(*map(source, names, dtypes))
    return render(
        "gpu/elementwise.cu.j2",
        inputs=[(stored_type(dtype), at in scalars) for at, dtype in enumerate(dtypes)],
        output=stored_type(codes.dtype),
        dimensions=dimensions,
        body=statements(("out.items[at]", codes), ("bad", bad, "|=")),
    )
