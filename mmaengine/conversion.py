"""Values to number formats, and to and from raw bits."""

from functools import cache
from typing import Any, get_args

import numpy as np

from .arrays import HOST, Held, Home, can_hold, hold, home_of, move, present, selected, to_host
from .backends.base import Array
from .backends.elementwise import apply
from .catalog import get_format
from .errors import ArgumentError, OperandTypeError, UnknownNameError, suggest
from .formats import BUILTIN_FORMATS, F32, FloatFormat, Format, IntFormat, Rounding
from .recoding import CkRounding, CkToBf16, Convert, Overflow, Recoding

ROUNDINGS: tuple[str, ...] = (*get_args(Rounding), *get_args(CkRounding))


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


def rounding_named(name: str) -> Any:
    spelled = str(name).strip().lower().replace("-", "_")
    if spelled not in ROUNDINGS:
        raise UnknownNameError(
            f"Unknown rounding {name!r}.{suggest(spelled, ROUNDINGS)} Known: {', '.join(ROUNDINGS)}."
        )
    return spelled


def recode(held: Held, target: Format, rounding: Any, overflow: Overflow, name: str) -> Held:
    """An array's values as codes of `target`, rounded once. dpnp arrays are converted on the host."""
    if held.memory == "dpnp":
        held = Held(to_host(held.codes, "dpnp"), held.dtype, "numpy")
    source = format_of(held.dtype) or np.dtype("u1" if held.dtype.kind == "b" else held.dtype)
    function: Recoding = Convert(source, target, rounding, overflow)
    codes = held.codes
    if rounding in get_args(CkRounding):
        if target.name != "bf16" or overflow == "saturate":
            raise ArgumentError(f"Rounding {rounding} gives bf16 and never saturates. Choose another for this.")
        if source != F32:  # Composable Kernel narrows to float first too
            codes = recode(held, F32, "nearest_even", overflow, name).codes
        function = CkToBf16(rounding, overflow == "refuse")
    result, bad = apply(function, held.memory, codes, checked=overflow == "refuse" or not _takes_anything(target))
    if bad:
        with np.errstate(all="ignore"):
            at = np.argmax(function(to_host(codes, held.memory).ravel())[1])
        value = to_host(held.codes, held.memory).ravel().view(held.dtype)[at]
        index = ", ".join(map(str, np.unravel_index(at, codes.shape)))
        raise ArgumentError(f"{name}[{index}] is {value}, {_why_not(float(value), target)}")
    return Held(result, target.dtype, held.memory)


def _takes_anything(fmt: Format) -> bool:
    return isinstance(fmt, FloatFormat) and fmt.has_nan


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
    codes, dtype = held.codes, fmt.dtype
    if fmt.dtype_name is None or not (home is HOST or can_hold(home, dtype)):
        carrier = F32 if isinstance(fmt, FloatFormat) else BUILTIN_FORMATS["s8"]
        if held.memory == "dpnp":
            held = Held(to_host(codes, "dpnp"), dtype, "numpy")
        function = Convert(fmt, carrier, "nearest_even", "ieee")
        codes, dtype = apply(function, held.memory, held.codes, checked=False)[0], carrier.dtype
    return present(move(codes, held.memory, home), dtype, home)


def convert(values: Any, type: str | Format, rounding: str = "nearest_even", saturate: bool = False) -> Any:
    """`values` rounded once to a number format, as an array of its storage type.

    With `saturate`, whatever is too large, infinity included, becomes the largest value. Without it, overflow follows
    IEEE 754; a format without infinities gives NaN instead, and one without NaN either raises. A NaN keeps its sign.
    """
    fmt, home = get_format(type), home_of({"values": values})
    with selected(home):
        held = hold(values, "values")
        return deliver(
            recode(held, fmt, rounding_named(rounding), "saturate" if saturate else "ieee", "values"), fmt, home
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
        return present(move(codes, held.memory, home), fmt.code_dtype, home)


def from_bits(codes: Any, type: str | Format) -> Any:
    """The array of a format's storage type that has these bit patterns."""
    fmt, home = get_format(type), home_of({"codes": codes})
    with selected(home):
        held = hold(codes, "codes")
        if held.dtype.kind not in "iu" and held.codes.size:
            raise OperandTypeError(f"codes has dtype {held.dtype}; bit patterns are integers.")
        width = 8 * held.dtype.itemsize
        if width > fmt.bits and held.codes.size and int(held.codes.max()) >> fmt.bits:
            raise ArgumentError(
                f"codes holds {int(held.codes.max()):#x}, but those of {fmt.name} have {fmt.bits} bits."
            )
        return deliver(held._replace(codes=held.codes.astype(fmt.code_dtype)), fmt, home)
