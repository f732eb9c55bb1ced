"""Values to number formats, and to and from raw bits."""

import operator
from contextlib import suppress
from functools import cache
from typing import Any, get_args

import numpy as np

from ..errors import ArgumentError, OperandTypeError, known_name
from ..numerics.casts import ROUNDINGS, Cast, CkRounding, CkToBf16, Convert, Overflow
from ..numerics.formats import BUILTIN_FORMATS, F32, F64, FloatFormat, Format, IntFormat
from ..runtime import Array
from ..spec.catalog import get_format
from .arrays import Held, Home, held_values, hold, home_of, present, selected


@cache
def format_of(dtype: np.dtype[Any]) -> Format | None:
    """The format whose values fill this dtype. None for bool, and for NumPy's integers that no atom takes."""
    own = next((fmt for fmt in BUILTIN_FORMATS.values() if fmt.dtype == dtype), None)
    if own or dtype.kind in "biu":
        return own
    if dtype.name in ("int2", "uint2"):
        return IntFormat(dtype.name, 2, signed=dtype.name == "int2")
    advice = "Raw bits go through from_bits(codes, type)." if dtype.name.startswith("void") else "Cast it to float32."
    raise OperandTypeError(f"Arrays of dtype {dtype} are not a known number format. {advice}")


def source_of(dtype: np.dtype[Any]) -> Format | np.dtype[Any]:
    """What `Convert` calls this dtype."""
    return format_of(dtype) or np.dtype("u1" if dtype.kind == "b" else dtype)


def recode(held: Held, target: Format, rounding: Any, overflow: Overflow, name: str) -> Held:
    """An array's values as codes of `target`, rounded once."""
    held = held.to(held.memory.workplace)
    source = source_of(held.dtype)
    cast: Cast = Convert(source, target, rounding, overflow)
    codes = held.codes
    if rounding in get_args(CkRounding):
        if target.name != "bf16" or overflow == "saturate":
            raise ArgumentError(f"Rounding {rounding} gives bf16 and never saturates. Choose another for this.")
        if source != F32:  # Composable Kernel narrows to float first too
            codes = recode(held, F32, "nearest_even", overflow, name).codes
        cast = CkToBf16(rounding, overflow == "refuse")
    turned = codes.ndim > 1 and not codes.flags.c_contiguous and codes.swapaxes(-1, -2).flags.c_contiguous
    widens = isinstance(source, FloatFormat) and target in (F32, F64) and source.bits < target.bits
    checked = not widens and (overflow == "refuse" or not (isinstance(target, FloatFormat) and target.has_nan))
    result, bad = held.memory.apply(cast, codes.swapaxes(-1, -2) if turned else codes, checked=checked)
    if bad:
        with np.errstate(all="ignore"):
            at = np.argmax(cast(held.memory.download(codes).ravel())[1])
        value = held.memory.download(held.codes).ravel().view(held.dtype)[at]
        index = ", ".join(map(str, np.unravel_index(at, codes.shape)))
        raise ArgumentError(f"{name}[{index}] is {value}, {_why_not(float(value), target)}")
    return Held(result.swapaxes(-1, -2) if turned else result, target.dtype, held.memory)


def _why_not(value: float, fmt: Format) -> str:
    if value != value:
        return f"and {fmt.name} has no NaN. Replace it first."
    if fmt.min <= value <= fmt.max and isinstance(fmt, IntFormat):
        return f"but {fmt.name} holds whole numbers. Round first, or pass rounding=."
    return (
        f"outside the range of {fmt.name}, {fmt.min:g} to {fmt.max:g}. "
        f"Scale the data, or clamp it with convert(x, {fmt.name!r}, saturate=True)."
    )


def deliver(held: Held, fmt: Format, home: Home) -> Any:
    """Codes of `fmt` as the user's kind of array. Where that has no such type, float32 or int8 holds the values."""
    if fmt.dtype_name and home.library.has(fmt.dtype):
        return present(Held(held.codes, fmt.dtype, held.memory), home)
    carrier, held = F32 if isinstance(fmt, FloatFormat) else BUILTIN_FORMATS["s8"], held.to(held.memory.workplace)
    codes, _ = held.memory.apply(Convert(fmt, carrier, "nearest_even", "ieee"), held.codes)
    return present(Held(codes, carrier.dtype, held.memory), home)


def convert(values: Any, type: str | Format, rounding: str = "nearest_even", saturate: bool = False) -> Any:
    """`values` rounded once to a number format, as an array of its storage type.

    With `saturate`, whatever is too large, infinity included, becomes the largest value. Without it, overflow follows
    IEEE 754; a format without infinities gives NaN instead, and one without NaN either raises. A NaN keeps its sign.
    """
    fmt, home = get_format(type), home_of({"values": values})
    with selected(home):
        held = hold(values, "values")
        return deliver(
            recode(
                held, fmt, known_name("rounding", rounding, ROUNDINGS), "saturate" if saturate else "ieee", "values"
            ),
            fmt,
            home,
        )


def to_bits(values: Any, type: str | Format | None = None) -> Any:
    """The bit patterns of an array of a format's storage type, as unsigned integers."""
    home = home_of({"values": values})
    with selected(home):
        held = hold(values, "values")
        fmt = format_of(held.dtype) if type is None else get_format(type)
        if fmt is None or held.dtype != fmt.dtype:
            raise OperandTypeError(
                f"values has dtype {held.dtype}, not the storage type. Use convert(values, type) first."
            )
        if fmt.dtype_name is None:
            held = recode(held, fmt, "nearest_even", "refuse", "values")
        codes: Array = held.codes & ((1 << fmt.bits) - 1)
        return present(Held(codes, fmt.code_dtype, held.memory), home)


def from_bits(codes: Any, type: str | Format) -> Any:
    """The array of a format's storage type that has these bit patterns."""
    fmt, home = get_format(type), home_of({"codes": codes})
    with selected(home):
        held = hold(codes, "codes")
        if isinstance(codes, list | tuple) and held.dtype.kind == "f":  # as NumPy reads 2^63 beside smaller integers
            with suppress(TypeError, OverflowError):
                held = held_values(np.vectorize(operator.index, [np.uint64])(np.array(codes, object)))
        if held.dtype.kind not in "iu" and held.codes.size:
            raise OperandTypeError(f"codes has dtype {held.dtype}; bit patterns are integers.")
        width = 8 * held.dtype.itemsize
        if width > fmt.bits and held.codes.size and int(held.codes.max()) >> fmt.bits:
            raise ArgumentError(
                f"codes holds {int(held.codes.max()):#x}, but those of {fmt.name} have {fmt.bits} bits."
            )
        return deliver(held._replace(codes=held.codes.astype(fmt.code_dtype)), fmt, home)
