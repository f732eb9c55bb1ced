"""A whole LLVM function around traced values: its arguments, loops, variables and memory."""

import itertools
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..numerics import Values
from .llvm import Instructions, Registers, lane_numbers, quotient, splat, type_of
from .trace import Value, as_value

MACHINE = {"amd64": "x86_64", "arm64": "aarch64"}.get(platform.machine().lower(), platform.machine().lower())
_DEFAULT_MXCSR, _TOWARD_ZERO = 0x1F80, 0x6000
_FENCE = 'call void asm sideeffect "", "~{sp}"()'  # LLVM's schedulers move nothing past what may change the stack
_FENCES = 2


def _set_modes(mxcsr: int) -> list[str]:
    return [f"store i32 {mxcsr}, ptr %ours", "call void @llvm.x86.sse.ldmxcsr(ptr %ours)"]


class Function(Instructions):
    """`i64 run(ptr arguments, i64 first, i64 last)`, where `arguments` points to 64-bit integers."""

    def __init__(self, machine: str = MACHINE) -> None:
        super().__init__()
        self.machine = machine
        self.has_masks = False  # whether loading or storing some of a vector's lanes is one instruction
        self._stack: list[str] = []
        self._arguments = itertools.count()
        self.first, self.last = (Value("named", np.int64, detail=Registers((f"%{x}",))) for x in ("first", "last"))

    def text(self, result: Values) -> str:
        (name,) = self.printed(result).names
        before, after = [], []
        # The modes are set anew, since other libraries switch on flushing for the whole thread.
        if self.machine == "aarch64":
            write = 'call void asm sideeffect "msr {}, $0", "r,~{{memory}}"(i64 {})'.format
            before = [f'%{name} = call i64 asm sideeffect "mrs $0, {name}", "=r"()' for name in ("fpcr", "fpsr")]
            before.append(write("fpcr", 0))
            after = [write(name, f"%{name}") for name in ("fpcr", "fpsr")]
        elif self.machine == "x86_64":
            self.declarations |= {f"declare void @llvm.x86.sse.{verb}mxcsr(ptr)" for verb in ("st", "ld")}
            before = ["%theirs = alloca i32", "%ours = alloca i32", "call void @llvm.x86.sse.stmxcsr(ptr %theirs)"]
            before += _set_modes(_DEFAULT_MXCSR)
            after = ["call void @llvm.x86.sse.ldmxcsr(ptr %theirs)"]
        head = 'define i64 @run(ptr %arguments, i64 %first, i64 %last) nounwind "min-legal-vector-width"="512" {'
        body = [*self._stack, *before, *self.lines, *after, f"ret i64 {name}"]
        return "\n".join([head, *body, "}", *sorted(self.declarations)])

    def now(self, value: Values) -> Values:
        """Print a value here: before a loop that uses it, or before a store changes what it loads."""
        return Value("named", value.dtype, detail=self.printed(value))

    def assembly(self, lines: Sequence[str], inputs: Sequence[Values], clobbered: Sequence[str]) -> None:
        """Inline assembly, on x86 in Intel's syntax, in which $0, $1 and so on are 64-bit inputs."""
        text = "".join(
            f"\\{byte:02X}" if byte in b'"\\' or not 32 <= byte < 127 else chr(byte)
            for byte in "\n".join(lines).encode()
        )
        constraints = ",".join(["r"] * len(inputs) + [f"~{{{name}}}" for name in (*clobbered, "memory")])
        arguments = ", ".join(f"i64 {self.printed(as_value(each, np.int64)).names[0]}" for each in inputs)
        dialect = " inteldialect" if self.machine == "x86_64" else ""
        self.lines.append(f'call void asm sideeffect{dialect} "{text}", "{constraints}"({arguments})')

    def assume(self, value: Values, equal: Values) -> None:
        """Wherever `value` is needed from here on, use this."""
        self.known[id(value)] = value, self.printed(equal)

    def side_by_side(self, *streams: Sequence[Values]) -> None:
        """Print values that share no work with their instructions mixed evenly, so that all units are kept busy."""
        placed = []
        for values in streams:
            start = len(self.lines)
            for value in values:
                self.printed(value)
            placed += [(at / (len(self.lines) - start), line) for at, line in enumerate(self.lines[start:])]
            del self.lines[start:]
        placed += [(at / _FENCES, _FENCE) for at in range(1, _FENCES + 1)]
        self.lines += [line for _, line in sorted(placed, key=lambda pair: pair[0])]

    def prefetch(self, address: Values) -> None:
        """Any address will do."""
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.lines.append(
            f"call void @llvm.prefetch.p0(ptr {self.buffer(address, np.uint8).pointer}, i32 0, i32 2, i32 1)"
        )

    def each_row(self, value: Values) -> list[Values]:
        names, width = self.printed(value)
        return [Value("named", value.dtype, detail=Registers((name,), width)) for name in names]

    def argument(self) -> Values:
        """The next of the arguments."""
        return self.now(Buffer(self, "%arguments", np.int64).load(next(self._arguments)))

    def array(self, dtype: Any, dimensions: int = 0) -> tuple["Buffer", list[Values]]:
        """The data and strides of the NumPy array whose `id` is the next argument.

        NumPy's ABI fixes where they are, and asking for them in Python would take longer than a small job.
        """
        return self.array_at(self.argument(), dtype, dimensions)

    def array_at(self, array_id: Values, dtype: Any, dimensions: int) -> tuple["Buffer", list[Values]]:
        fields = self.buffer(array_id + object.__basicsize__, np.int64)
        strides, size = self.buffer(fields.load(3), np.int64), np.dtype(dtype).itemsize
        return self.buffer(fields.load(0), dtype), [
            self.now(quotient(strides.load(axis), size)) for axis in range(dimensions)
        ]

    def call_function(self, address: Values, arguments: Values, first: Values) -> None:
        """Run the machine code of another Function."""
        callee, pointer = (self.buffer(each, np.int64).pointer for each in (address, arguments))
        self.emit(f"call i64 {callee}(ptr {pointer}, i64 {self.printed(first).names[0]}, i64 0)")

    def buffer(self, address: Values, dtype: Any) -> "Buffer":
        return Buffer(self, self.emit(f"inttoptr i64 {self.printed(address).names[0]} to ptr"), dtype)

    def local(self, dtype: Any, size: int) -> "Buffer":
        name = f"%s{next(self.numbers)}"
        self._stack.append(f"{name} = alloca [{size} x {type_of(np.dtype(dtype))}], align 64")
        return Buffer(self, name, dtype)

    @contextmanager
    def rounding_toward_zero(self, wanted: bool) -> Iterator[None]:
        """For code that is right either way, but faster so. It must load its floats from memory, and store them."""
        self.rounds_toward_zero = wanted and self.machine == "x86_64"
        if self.rounds_toward_zero:
            self.lines += _set_modes(_DEFAULT_MXCSR | _TOWARD_ZERO)
        yield
        if self.rounds_toward_zero:
            self.lines += _set_modes(_DEFAULT_MXCSR)
        self.rounds_toward_zero = False

    @contextmanager
    def when(self, condition: Values, loops_to: str | None = None) -> Iterator[None]:
        label = f"b{next(self.numbers)}"
        self.lines += [f"br i1 {self.printed(condition).names[0]}, label %{label}, label %{label}.end", f"{label}:"]
        outside = dict(self.known)
        yield
        self.known = outside
        self.lines += [f"br label %{loops_to or label + '.end'}", f"{label}.end:"]

    @contextmanager
    def repeat(self, condition: Callable[[], Values]) -> Iterator[None]:
        label = f"b{next(self.numbers)}"
        self.lines += [f"br label %{label}", f"{label}:"]
        with self.when(condition(), loops_to=label):
            yield

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Values]:
        counter, label = Variable(self, as_value(start, np.int64)), f"b{next(self.numbers)}"
        stop = self.now(as_value(stop, np.int64))
        self.lines += [f"br label %{label}", f"{label}:"]
        index = counter.get()
        with self.when(index < stop, loops_to=label):
            yield index
            counter.set(index + step)


class Variable:
    """A value that changes in a loop. It keeps the rows and lanes of its first."""

    def __init__(self, function: Function, first: Values) -> None:
        names, self.width = function.printed(first)
        self.function, self.dtype = function, first.dtype
        self.cells = [function.local(first.dtype, max(self.width, 1)) for _ in names]
        self.set(first)

    def get(self) -> Values:
        names = (self.function.printed(cell.load(0, self.width)).names[0] for cell in self.cells)
        return Value("named", self.dtype, detail=Registers(tuple(names), self.width))

    def set(self, value: Any) -> None:
        names = self.function.spread(self.function.printed(as_value(value, self.dtype)), self.dtype, self.width)
        for cell, name in zip(self.cells, itertools.cycle(names)):
            cell.store(0, Value("named", self.dtype, detail=Registers((name,), self.width)))


def _first_lanes(count: Values, width: int) -> Values:
    return lane_numbers(width) < np.minimum(count, width).astype(np.int32)


class Buffer:
    """Memory, indexed by element. A load happens where its value is first used."""

    def __init__(self, function: Function, pointer: str, dtype: Any) -> None:
        self.function, self.pointer, self.dtype = function, pointer, np.dtype(dtype)

    def address(self) -> Values:
        return Value("named", np.int64, detail=Registers((self.function.emit(f"ptrtoint ptr {self.pointer} to i64"),)))

    def places(self, index: Registers) -> list[str]:
        step = f"getelementptr {type_of(self.dtype)}, ptr {self.pointer}, i64"
        return [f"ptr {self.function.emit(f'{step} {name}')}, align {self.dtype.itemsize}" for name in index.names]

    def load(self, index: Any, width: int = 0) -> Values:
        return Value("load", self.dtype, (as_value(index, np.int64),), (self, width))

    def store(self, index: Any, value: Values) -> None:
        names, width = self.function.printed(value.astype(self.dtype))
        for name, at in zip(names, self.places(self.function.printed(as_value(index, np.int64))), strict=True):
            self.function.lines.append(f"store {type_of(self.dtype, width)} {name}, {at}")

    def count_up(self, index: Values) -> Values:
        """Add one to an element that threads share, and give what it was."""
        (place,) = self.places(self.function.printed(index))
        pointer, alignment = place.split(", ")
        name = self.function.emit(f"atomicrmw add {pointer}, {type_of(self.dtype)} 1 monotonic, {alignment}")
        return Value("named", self.dtype, detail=Registers((name,)))

    def gather(self, start: Values, stride: Values, count: Values, width: int, fill: Any = 0) -> Values:
        """A vector of the `count` elements that lie `stride` apart, and then `fill`."""
        f = self.function
        start, count = f.now(start), f.now(count)
        vector = Variable(f, splat(as_value(fill, self.dtype), width))
        whole = f.now((count >= width) & (stride == 1))
        with f.when(whole):
            vector.set(self.load(start, width))
        with f.when(~whole & (count > 0)):
            self._gather_part(vector, start, f.now(as_value(stride, np.int64)), count, width)
        return vector.get()

    def _gather_part(self, vector: Variable, start: Values, stride: Values, count: Values, width: int) -> None:
        f = self.function
        wanted, is_masked = _first_lanes(count, width), (stride == 1) & f.has_masks
        with f.when(stride == 0):
            vector.set(np.where(wanted, self.load(start), vector.get()))
        if f.has_masks:
            with f.when(is_masked):
                vector.set(self._masked("load", start, wanted, vector.get()))
        with f.when((stride != 0) & ~is_masked):
            staging = f.local(self.dtype, width)
            staging.store(0, vector.get())
            with f.loop(0, np.minimum(count, width)) as lane:
                staging.store(lane, self.load(start + lane * stride))
            vector.set(staging.load(0, width))

    def _masked(self, verb: str, start: Values, wanted: Values, vector: Values) -> Values:
        f = self.function
        (name,), width = f.printed(vector)
        kind, pointer = type_of(self.dtype, width), self.places(f.printed(start))[0].split(", ")[0]
        arguments = [pointer, f"i32 {self.dtype.itemsize}", f"<{width} x i1> {f.printed(wanted).names[0]}"]
        arguments.insert(len(arguments) if verb == "load" else 0, f"{kind} {name}")
        suffix = f"v{width}{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}.p0"
        callee = f"{kind if verb == 'load' else 'void'} @llvm.masked.{verb}.{suffix}"
        f.declarations.add(f"declare {callee}({', '.join(each.rsplit(' ', 1)[0] for each in arguments)})")
        call = f"call {callee}({', '.join(arguments)})"
        if verb == "load":
            return Value("named", self.dtype, detail=Registers((f.emit(call),), width))
        return f.lines.append(call)

    def store_first(self, start: Values, vector: Values, count: Values, width: int) -> None:
        """Store at most `count` of a vector's lanes."""
        f = self.function
        vector = f.now(vector)
        with f.when(count >= width):
            self.store(start, vector)
        with f.when(count < width):
            if f.has_masks:
                self._masked("store", start, _first_lanes(count, width), vector.astype(self.dtype))
                return
            staging = f.local(self.dtype, width)
            staging.store(0, vector)
            with f.loop(0, count) as lane:
                self.store(start + lane, staging.load(lane))
