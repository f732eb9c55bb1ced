"""Traced values as LLVM IR on explicit vectors, with the loops, loads and stores that make a whole function."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .trace import Printer, Value, as_value

# For float, signed and unsigned operands.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "floor_divide": ("", "sdiv", "udiv"),  # only for what is exact or not negative
    "remainder": ("", "srem", "urem"),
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


class Registers(NamedTuple):
    """A printed value: one name, or one for each row of a register tile. Without lanes it is a scalar."""

    names: tuple[str, ...]
    lanes: int = 0


def type_of(dtype: np.dtype[Any], lanes: int = 0) -> str:
    scalar = {"float32": "float", "float64": "double", "bool": "i1"}.get(dtype.name, f"i{8 * dtype.itemsize}")
    return f"<{lanes} x {scalar}>" if lanes else scalar


def _literal(number: Any) -> str:
    if number.dtype.kind != "f":
        return str(int(number))
    return "0x" + struct.pack(">d", float(number)).hex()


def rows_of(values: Sequence[int]) -> Value:
    """An index with one value for each row of a register tile. All that is computed from it is, too."""
    return Value("rows", np.int64, detail=tuple(map(str, values)))


class Function(Printer[Registers]):
    """`i64 run(ptr arguments, i64 first, i64 last)`, where `arguments` points to 64-bit integers."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count()
        self._stack: list[str] = []
        self._declarations: set[str] = set()
        self._arguments = itertools.count()
        self.first, self.last = (Value("named", np.int64, detail=Registers((f"%{x}",))) for x in ("first", "last"))

    def text(self, result: Value, controls_x86_modes: bool) -> str:
        (name,) = self.printed(result).names
        before, after = [], []
        if controls_x86_modes:  # other libraries switch on flushing for the whole thread
            self._declarations |= {f"declare void @llvm.x86.sse.{verb}mxcsr(ptr)" for verb in ("st", "ld")}
            before = ["%theirs = alloca i32", "%ours = alloca i32", "store i32 8064, ptr %ours"]
            before += ["call void @llvm.x86.sse.stmxcsr(ptr %theirs)", "call void @llvm.x86.sse.ldmxcsr(ptr %ours)"]
            after = ["call void @llvm.x86.sse.ldmxcsr(ptr %theirs)"]
        head = 'define i64 @run(ptr %arguments, i64 %first, i64 %last) nounwind "min-legal-vector-width"="512" {'
        body = [*self._stack, *before, *self.lines, *after, f"ret i64 {name}"]
        return "\n".join([head, *body, "}", *sorted(self._declarations)])

    def emit(self, expression: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def now(self, value: Value) -> Value:
        """Print a value here: before a loop that uses it, or before a store changes what it loads."""
        return Value("named", value.dtype, detail=self.printed(value))

    def each_row(self, value: Value) -> list[Value]:
        names, lanes = self.printed(value)
        return [Value("named", value.dtype, detail=Registers((name,), lanes)) for name in names]

    def argument(self) -> Value:
        """The next of the arguments."""
        return self.now(Buffer(self, "%arguments", np.int64).load(next(self._arguments)))

    def array(self, dtype: Any, dimensions: int = 0) -> tuple["Buffer", list[Value]]:
        """The data and strides of the NumPy array whose `id` is the next argument.

        NumPy's ABI fixes where they are, and asking for them in Python would take longer than a small job.
        """
        fields = self.buffer(self.argument() + object.__basicsize__, np.int64)
        strides, size = self.buffer(fields.load(3), np.int64), np.dtype(dtype).itemsize
        return self.buffer(fields.load(0), dtype), [self.now(strides.load(axis) // size) for axis in range(dimensions)]

    def buffer(self, address: Value, dtype: Any) -> "Buffer":
        return Buffer(self, self.emit(f"inttoptr i64 {self.printed(address).names[0]} to ptr"), dtype)

    def local(self, dtype: Any, size: int) -> "Buffer":
        name = f"%s{next(self._numbers)}"
        self._stack.append(f"{name} = alloca [{size} x {type_of(np.dtype(dtype))}], align 64")
        return Buffer(self, name, dtype)

    @contextmanager
    def when(self, condition: Value, loops_to: str | None = None) -> Iterator[None]:
        label = f"b{next(self._numbers)}"
        self.lines += [f"br i1 {self.printed(condition).names[0]}, label %{label}, label %{label}.end", f"{label}:"]
        outside = dict(self.known)
        yield
        self.known = outside
        self.lines += [f"br label %{loops_to or label + '.end'}", f"{label}.end:"]

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        counter, label = Variable(self, as_value(start, np.int64)), f"b{next(self._numbers)}"
        stop = self.now(as_value(stop, np.int64))
        self.lines += [f"br label %{label}", f"{label}:"]
        index = counter.get()
        with self.when(index < stop, loops_to=label):
            yield index
            counter.set(index + step)

    def spread(self, printed: Registers, dtype: np.dtype[Any], lanes: int) -> tuple[str, ...]:
        """A value's names, with a scalar repeated in every lane."""
        if printed.lanes == lanes:
            return printed.names
        scalar, vector = type_of(dtype), type_of(dtype, lanes)
        return tuple(
            self.emit(
                f"shufflevector {vector} {self.emit(f'insertelement {vector} poison, {scalar} {name}, i32 0')}, "
                f"{vector} poison, <{lanes} x i32> zeroinitializer"
            )
            if name.startswith("%")
            else f"splat ({scalar} {name})"
            for name in printed.names
        )

    def call(self, intrinsic: str, result: str, arguments: Sequence[tuple[str, str]]) -> str:
        first = arguments[0][0]
        suffix = first.strip("<>").replace(" x ", "").replace("float", "f32").replace("double", "f64")
        callee = f"{result} @llvm.{intrinsic}.{'v' * first.startswith('<')}{suffix}"
        self._declarations.add(f"declare {callee}({', '.join(kind for kind, _ in arguments)})")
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
                buffer, lanes = value.detail
                kind = type_of(value.dtype, lanes)
                return Registers(tuple(self.emit(f"load {kind}, {at}") for at in buffer.places(arguments[0])), lanes)
            case "splat":  # repeats a scalar's bits across lanes, which may be narrower than it is
                source = value.arguments[0].dtype
                count = value.detail * value.dtype.itemsize // source.itemsize
                cast = f"bitcast {type_of(source, count)} {{}} to {type_of(value.dtype, value.detail)}"
                names = self.spread(arguments[0], source, count)
                return Registers(tuple(self.emit(cast.format(name)) for name in names), value.detail)
            case "reduce":
                (names, lanes), scalar = arguments[0], type_of(value.dtype)
                vector = type_of(value.dtype, lanes)
                return Registers(tuple(self.call(f"vector.reduce.{value.detail}", scalar, [(vector, x)]) for x in names))
            case "primitive" if value.dtype.kind != "f" or value.detail.__name__ not in _INTRINSICS:
                return self.expanded(value)
        lanes = max(argument.lanes for argument in arguments)
        columns = [self.spread(printed, x.dtype, lanes) for printed, x in zip(arguments, value.arguments, strict=True)]
        rows = max(map(len, columns))
        operands = zip(*(column * (rows // len(column)) for column in columns), strict=True)
        return Registers(tuple(self._instruction(value, lanes, *names) for names in operands), lanes)

    def _instruction(self, value: Value, lanes: int, *names: str) -> str:
        op = value.detail.__name__ if value.op == "primitive" else value.op
        source = value.arguments[-1].dtype
        kind, result, mask = (type_of(dtype, lanes) for dtype in (source, value.dtype, np.dtype(bool)))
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
                return self.emit(f"select {mask} {self.emit(f'{test} {kind} {x}, {names[1]}')}, {kind} {x}, {kind} {names[1]}")
            case "absolute":
                return self.call("abs", kind, [(kind, x), ("i1", "0")])
            case "negative":
                return self.emit(f"fneg {kind} {x}" if source.kind == "f" else f"sub {kind} zeroinitializer, {x}")
            case "invert":
                return self.emit(f"xor {kind} {x}, {self.spread(Registers(('-1',)), source, lanes)[0]}")
            case "view":
                return self.emit(f"bitcast {kind} {x} to {result}")
            case "astype":
                cast = _cast(source, value.dtype)
                name = self.emit(f"{cast} {kind} {x} to {result}")
                return self.emit(f"freeze {result} {name}") if cast == "fptosi" else name  # else undefined out of range
        raise NotImplementedError(op)


def _cast(source: np.dtype[Any], target: np.dtype[Any]) -> str:
    grows = target.itemsize > source.itemsize or source.kind == "b"
    if source.kind == "f":
        return "fptosi" if target.kind != "f" else "fpext" if grows else "fptrunc"
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if grows:
        return "sext" if source.kind == "i" else "zext"
    return "bitcast" if source.itemsize == target.itemsize else "trunc"


def splat(scalar: Value, lanes: int, dtype: Any = None) -> Value:
    return Value("splat", dtype or scalar.dtype, (scalar,), lanes)


def across_lanes(vector: Value, how: str) -> Value:
    """A vector's `and`, `or`, `smin` or `smax`."""
    return Value("reduce", vector.dtype, (vector,), how)


class Variable:
    """A value that changes in a loop. It keeps the rows and lanes of its first."""

    def __init__(self, function: Function, first: Value) -> None:
        names, self.lanes = function.printed(first)
        self.function, self.dtype = function, first.dtype
        self.cells = [function.local(first.dtype, max(self.lanes, 1)) for _ in names]
        self.set(first)

    def get(self) -> Value:
        names = (self.function.printed(cell.load(0, self.lanes)).names[0] for cell in self.cells)
        return Value("named", self.dtype, detail=Registers(tuple(names), self.lanes))

    def set(self, value: Any) -> None:
        names = self.function.spread(self.function.printed(as_value(value, self.dtype)), self.dtype, self.lanes)
        for cell, name in zip(self.cells, itertools.cycle(names)):
            cell.store(0, Value("named", self.dtype, detail=Registers((name,), self.lanes)))


class Buffer:
    """Memory, indexed by element. A load happens where its value is first used."""

    def __init__(self, function: Function, pointer: str, dtype: Any) -> None:
        self.function, self.pointer, self.dtype = function, pointer, np.dtype(dtype)

    def places(self, index: Registers) -> list[str]:
        step = f"getelementptr {type_of(self.dtype)}, ptr {self.pointer}, i64"
        return [f"ptr {self.function.emit(f'{step} {name}')}, align {self.dtype.itemsize}" for name in index.names]

    def load(self, index: Any, lanes: int = 0) -> Value:
        return Value("load", self.dtype, (as_value(index, np.int64),), (self, lanes))

    def store(self, index: Any, value: Value) -> None:
        names, lanes = self.function.printed(value.astype(self.dtype))
        for name, at in zip(names, self.places(self.function.printed(as_value(index, np.int64))), strict=True):
            self.function.lines.append(f"store {type_of(self.dtype, lanes)} {name}, {at}")

    def gather(self, start: Value, stride: Value, count: Value, lanes: int, fill: Any = 0) -> Value:
        """A vector of the `count` elements that lie `stride` apart, and then `fill`."""
        f = self.function
        start, count = f.now(start), f.now(count)
        vector = Variable(f, splat(as_value(fill, self.dtype), lanes))
        with f.when((count >= lanes) & (stride == 1)):
            vector.set(self.load(start, lanes))
        with f.when((count >= lanes) & (stride != 1)):
            kind, built = type_of(self.dtype, lanes), "poison"
            for lane in range(lanes):
                (element,) = f.printed(self.load(start + lane * stride)).names
                built = f.emit(f"insertelement {kind} {built}, {type_of(self.dtype)} {element}, i32 {lane}")
            vector.set(Value("named", self.dtype, detail=Registers((built,), lanes)))
        with f.when((count < lanes) & (count > 0)):
            staging = f.local(self.dtype, lanes)
            staging.store(0, vector.get())
            with f.loop(0, count) as lane:
                staging.store(lane, self.load(start + lane * stride))
            vector.set(staging.load(0, lanes))
        return vector.get()

    def store_first(self, start: Value, vector: Value, count: Value, lanes: int) -> None:
        """Store at most `count` of a vector's lanes."""
        f = self.function
        vector = f.now(vector)
        with f.when(count >= lanes):
            self.store(start, vector)
        with f.when(count < lanes):
            staging = f.local(self.dtype, lanes)
            staging.store(0, vector)
            with f.loop(0, count) as lane:
                self.store(start + lane, staging.load(lane))
