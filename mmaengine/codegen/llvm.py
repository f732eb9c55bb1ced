"""Traced values as LLVM instructions on explicit vectors."""

import hashlib
import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..numerics import Values
from .trace import Printer, Value, as_value

# For float, signed and unsigned operands.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "bitwise_and": ("", "and", "and"),
    "bitwise_or": ("", "or", "or"),
    "bitwise_xor": ("", "xor", "xor"),
    "left_shift": ("", "shl", "shl"),
    "right_shift": ("", "ashr", "lshr"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "greater": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    "greater_equal": ("fcmp oge", "icmp sge", "icmp uge"),
}
_INTRINSICS = {
    "trunc": "trunc",
    "floor": "floor",
    "ceil": "ceil",
    "rint": "roundeven",
    "copysign": "copysign",
    "absolute": "fabs",
    "fused_multiply_add": "fma",
    "multiply_add": "fmuladd",
}
_PERMUTED = 16  # words in a register of AVX-512


class Registers(NamedTuple):
    """A printed value: one name, or one for each row of a register tile. Without lanes it is a scalar."""

    names: tuple[str, ...]
    width: int = 0


def type_of(dtype: np.dtype[Any], width: int = 0) -> str:
    scalar = {"float16": "half", "float32": "float", "float64": "double", "bool": "i1"}.get(
        dtype.name, f"i{8 * dtype.itemsize}"
    )
    return f"<{width} x {scalar}>" if width else scalar


def _literal(number: Any) -> str:
    if number.dtype.kind != "f":
        return str(int(number))
    return "0x" + struct.pack(">d", float(number)).hex()


def _integers(numbers: Iterable[int]) -> str:
    return f"<{', '.join(f'i32 {number}' for number in numbers)}>"


def rows_of(values: Sequence[int]) -> Value:
    """An index with one value for each row of a register tile. All that is computed from it is, too."""
    return Value("rows", np.int64, detail=tuple(map(str, values)))


class Instructions(Printer[Registers]):
    def __init__(self) -> None:
        super().__init__()
        self.rounds_toward_zero = False  # the processor's mode while they run
        self.numbers = itertools.count()
        self.declarations: set[str] = set()

    def emit(self, expression: str) -> str:
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def spread(self, printed: Registers, dtype: np.dtype[Any], width: int) -> tuple[str, ...]:
        """A value's names, with a scalar repeated in every lane."""
        if printed.width == width:
            return printed.names
        scalar, vector = type_of(dtype), type_of(dtype, width)
        return tuple(
            self.emit(
                f"shufflevector {vector} {self.emit(f'insertelement {vector} poison, {scalar} {name}, i32 0')}, "
                f"{vector} poison, <{width} x i32> zeroinitializer"
            )
            if name.startswith("%")
            else f"splat ({scalar} {name})"
            for name in printed.names
        )

    def call(self, intrinsic: str, result: str, arguments: Sequence[tuple[str, str]]) -> str:
        first = arguments[0][0]
        suffix = first.strip("<>").replace(" x ", "").replace("float", "f32").replace("double", "f64")
        callee = f"{result} @llvm.{intrinsic}.{'v' if first.startswith('<') else ''}{suffix}"
        self.declarations.add(f"declare {callee}({', '.join(kind for kind, _ in arguments)})")
        return self.emit(f"call {callee}({', '.join(map(' '.join, arguments))})")

    def operation(self, value: Value, arguments: list[Registers]) -> Registers:
        match value.op:
            case "named":
                return value.detail
            case "constant":
                return Registers((_literal(value.detail),))
            case "rows":
                return Registers(value.detail)
            case "load":
                buffer, width = value.detail
                kind = type_of(value.dtype, width)
                return Registers(tuple(self.emit(f"load {kind}, {at}") for at in buffer.places(arguments[0])), width)
            case "splat":  # repeats a scalar's bits across lanes, which may be narrower than it is
                source = value.arguments[0].dtype
                count = value.detail * value.dtype.itemsize // source.itemsize
                cast = f"bitcast {type_of(source, count)} {{}} to {type_of(value.dtype, value.detail)}"
                names = self.spread(arguments[0], source, count)
                return Registers(tuple(self.emit(cast.format(name)) for name in names), value.detail)
            case "regroup":
                (names, width), source = arguments[0], value.arguments[0].dtype
                count = width * (1 if source.kind == "b" else 8 * source.itemsize) // (8 * value.dtype.itemsize)
                cast = f"bitcast {type_of(source, width)} {{}} to {type_of(value.dtype, count)}"
                return Registers(tuple(self.emit(cast.format(name)) for name in names), count)
            case "shuffle":
                kind, order = type_of(value.dtype, arguments[0].width), _integers(value.detail)
                pairs = zip(arguments[0].names, arguments[1].names, strict=True)
                text = f"shufflevector {kind} {{}}, {kind} {{}}, <{len(value.detail)} x i32> {order}"
                return Registers(tuple(self.emit(text.format(*pair)) for pair in pairs), len(value.detail))
            case "reduce":
                (names, width), scalar = arguments[0], type_of(value.dtype)
                vector = type_of(value.dtype, width)
                return Registers(
                    tuple(self.call(f"vector.reduce.{value.detail}", scalar, [(vector, x)]) for x in names)
                )
            case "primitive" if not self._has_instruction(value):
                return self.expanded(value)
        width = max(argument.width for argument in arguments)
        columns = [self.spread(printed, x.dtype, width) for printed, x in zip(arguments, value.arguments, strict=True)]
        rows = max(map(len, columns))
        operands = zip(*(column * (rows // len(column)) for column in columns), strict=True)
        return Registers(tuple(self._instruction(value, width, *names) for names in operands), width)

    def _has_instruction(self, primitive: Value) -> bool:
        name = primitive.detail.__name__
        if name == "truncate_to_f32":
            return self.rounds_toward_zero
        return name == "add_exponents" or primitive.dtype.kind == "f"

    def _instruction(self, value: Value, width: int, *names: str) -> str:
        op = value.detail.__name__ if value.op == "primitive" else value.op
        source = value.arguments[-1].dtype
        kind, result, mask = (type_of(dtype, width) for dtype in (source, value.dtype, np.dtype(bool)))
        signedness, x = "fi".find(source.kind), names[0]
        if op in _BINARY:
            return self.emit(f"{_BINARY[op][signedness]} {kind} {x}, {names[1]}")
        if op in _INTRINSICS and source.kind == "f":
            return self.call(_INTRINSICS[op], kind, [(kind, name) for name in names])
        match op:
            case "where":
                return self.emit(f"select {mask} {x}, {kind} {names[1]}, {kind} {names[2]}")
            case "maximum" | "minimum":  # unlike NumPy's, these may drop a NaN
                test = _BINARY["greater" if op == "maximum" else "less"][signedness]
                return self.emit(
                    f"select {mask} {self.emit(f'{test} {kind} {x}, {names[1]}')}, {kind} {x}, {kind} {names[1]}"
                )
            case "add_exponents":
                return self.call("sadd.sat", kind, [(kind, name) for name in names])
            case "ones":
                return self.call("ctpop", kind, [(kind, x)])
            case "absolute":
                return self.call("abs", kind, [(kind, x), ("i1", "0")])
            case "negative":
                return self.emit(f"fneg {kind} {x}" if source.kind == "f" else f"sub {kind} zeroinitializer, {x}")
            case "invert":
                return self.emit(f"xor {kind} {x}, {self.spread(Registers(('-1',)), source, width)[0]}")
            case "look_up" if width == _PERMUTED and value.detail.itemsize == 4 and len(value.detail) in (32, 64):
                return self._permuted(value.detail, x, kind)
            case "look_up":
                return self._look_up(value.detail, f"{kind} {x}", width)
            case "view":
                return self.emit(f"bitcast {kind} {x} to {result}")
            case "astype" | "truncate_to_f32":
                cast = _cast(source, value.dtype)
                name = self.emit(f"{cast} {kind} {x} to {result}")
                return self.emit(f"freeze {result} {name}") if cast == "fptosi" else name  # else undefined out of range
        raise NotImplementedError(op)

    def _permuted(self, table: np.ndarray[Any, Any], index: str, kind: str) -> str:
        """A small table as registers. With AVX-512 each takes one permutation, which is far quicker than a gather."""
        lane, scalar = kind.split()[-1][:-1], type_of(table.dtype)
        vector, mask = type_of(table.dtype, _PERMUTED), type_of(np.dtype(bool), _PERMUTED)
        within, result = self.emit(f"and {kind} {index}, splat ({lane} {_PERMUTED - 1})"), ""
        for first in range(0, len(table), _PERMUTED):
            items, picked = ", ".join(f"{scalar} {item}" for item in table[first : first + _PERMUTED]), "poison"
            for at in range(_PERMUTED):
                place = self.emit(f"extractelement {kind} {within}, i32 {at}")
                item = self.emit(f"extractelement {vector} <{items}>, {lane} {place}")
                picked = self.emit(f"insertelement {vector} {picked}, {scalar} {item}, i32 {at}")
            if result:
                reaches = self.emit(f"icmp sge {kind} {index}, splat ({lane} {first})")
                picked = self.emit(f"select {mask} {reaches}, {vector} {picked}, {vector} {result}")
            result = picked
        return result

    def _look_up(self, table: np.ndarray[Any, Any], index: str, width: int) -> str:
        scalar, name = type_of(table.dtype), f"@table{hashlib.sha256(table.tobytes()).hexdigest()[:16]}"
        items = ", ".join(f"{scalar} {item}" for item in table)
        self.declarations.add(f"{name} = private constant [{len(table)} x {scalar}] [{items}]")
        places = self.emit(f"getelementptr {scalar}, ptr {name}, {index}")
        if not width:
            return self.emit(f"load {scalar}, ptr {places}")
        vector, mask = type_of(table.dtype, width), type_of(np.dtype(bool), width)
        callee = f"{vector} @llvm.masked.gather.v{width}{scalar}.v{width}p0"
        self.declarations.add(f"declare {callee}(<{width} x ptr>, i32, {mask}, {vector})")
        return self.emit(
            f"call {callee}(<{width} x ptr> {places}, i32 {table.itemsize}, {mask} splat (i1 1), {vector} poison)"
        )


def _cast(source: np.dtype[Any], target: np.dtype[Any]) -> str:
    grows = target.itemsize > source.itemsize or source.kind == "b"
    if source.kind == "f":
        return "fptosi" if target.kind != "f" else "fpext" if grows else "fptrunc"
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if grows:
        return "sext" if source.kind == "i" else "zext"
    return "bitcast" if source.itemsize == target.itemsize else "trunc"


def splat(scalar: Value, width: int, dtype: Any = None) -> Value:
    return Value("splat", dtype or scalar.dtype, (scalar,), width)


def lane_numbers(width: int) -> Value:
    return Value("named", np.int32, detail=Registers((_integers(range(width)),), width))


def regrouped(vector: Values, dtype: Any) -> Values:
    """The same bits in lanes of another size. A truth value is one bit."""
    return Value("regroup", dtype, (vector,))


def shuffled(x: Values, y: Values, order: Iterable[int]) -> Values:
    """The lanes with these numbers, where y's follow x's."""
    return Value("shuffle", x.dtype, (x, y), tuple(order))


def ones_in(bits: Values) -> Values:
    return Value("ones", bits.dtype, (bits,))


def quotient(index: Value, divisor: Any) -> Value:
    """Rounded toward zero, unlike NumPy's."""
    return Value("quotient", index.dtype, (index, as_value(divisor, index.dtype)))


def across_lanes(vector: Value, how: str) -> Value:
    """A vector's `and`, `or`, `smin`, `smax`, `umin` or `umax`."""
    return Value("reduce", vector.dtype, (vector,), how)
