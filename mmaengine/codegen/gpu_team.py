"""A block of a GPU's threads as a team, and the CUDA that it needs for arguments, loops and memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Arithmetic
from ..numerics import Values
from ..numerics.special import SpecialUnit
from ..support import round_up
from .cpu_product import Strided
from .cuda import Expression, Statements, source, stored_type
from .gpu_kernels import Block, gemm_source
from .teams import Cell, Product, Team
from .templates import render
from .trace import Value, as_value

_WARP = 32


class Shape(NamedTuple):
    block: Block
    resident: int  # blocks on a multiprocessor, which limits each thread's registers


class _OwnUnit(SpecialUnit):
    def ex2(self, x: Values) -> Values:
        return Value("ex2", np.float32, (x,))


class CudaFunction(Statements):
    """As `llvm_function.Function`, for one thread."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: list[str] = []

    def operation(self, value: Value, arguments: list[Expression]) -> Expression:
        if value.op == "load":
            return self._declared(value.dtype, f"{value.detail}[{arguments[0].text}]")
        if value.op == "quotient":
            return self._declared(value.dtype, f"{arguments[0].text} / {arguments[1].text}")
        if value.op == "ex2":
            name = f"v{len(self.lines)}"
            self.lines.append(
                f'float {name}; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"({name}) : "f"({arguments[0].text}));'
            )
            return Expression(name)
        return super().operation(value, arguments)

    def _declared(self, dtype: Any, text: str) -> Expression:
        name = f"v{len(self.lines)}"
        self.lines.append(f"const {stored_type(dtype)} {name} = {text};")
        return Expression(name)

    def text(self, value: Any, dtype: Any = np.int64) -> str:
        return self.printed(as_value(value, dtype)).text

    def now(self, value: Values) -> Values:
        return source(self.printed(value).text, value.dtype)

    def parameter(self, type: str) -> str:
        self.parameters.append(f"{type} argument{len(self.parameters)}")
        return self.parameters[-1].split()[-1]

    def argument(self) -> Values:
        return source(self.parameter("Index"), np.int64)

    def array(self, dtype: Any, dimensions: int = 0) -> tuple["Pointer", list[Values]]:
        """The next arguments are its address and its strides, in elements."""
        pointer = Pointer(self, self.parameter(f"{stored_type(dtype)}*"), dtype)
        return pointer, [self.argument() for _ in range(dimensions)]

    @contextmanager
    def scope(self, opening: str, closing: str = "}") -> Iterator[None]:
        self.lines.append(f"{opening} {{")
        outside = dict(self.known)
        yield
        self.known = outside
        self.lines.append(closing)

    def when(self, condition: Values) -> AbstractContextManager[None]:
        return self.scope(f"if ({self.text(condition, bool)})")

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1, dtype: Any = np.int64, unroll: int = 1) -> Iterator[Values]:
        start, stop, step = (self.text(x, dtype) for x in (start, stop, step))
        name = f"v{len(self.lines)}"
        head = f"for ({stored_type(dtype)} {name} = {start}; {name} < {stop}; {name} += {step})"
        with self.scope(f'_Pragma("unroll {unroll}") {head}'):
            yield source(name, dtype)


class Pointer:
    """As `llvm_function.Buffer`, without lanes."""

    def __init__(self, function: CudaFunction, name: str, dtype: Any) -> None:
        self.function, self.name, self.dtype = function, name, np.dtype(dtype)

    def load(self, index: Any, width: int = 0) -> Values:
        return Value("load", self.dtype, (as_value(index, getattr(index, "dtype", np.int32)),), self.name)

    def store(self, index: Values, value: Values) -> None:
        self.function.assign(f"{self.name}[{self.function.printed(index).text}]", value.astype(self.dtype))

    def gather(self, start: Values, stride: Values, count: Values, width: int, fill: int = 0) -> Values:
        return self.load(start)

    def store_first(self, start: Values, value: Values, count: Values, width: int) -> None:
        self.store(start, value)


class GpuTeam(Team):
    """Rows and columns are int32 here, which a GPU counts in faster."""

    lanes = 0

    def __init__(self, products: Arithmetic | str, shape: Shape, narrow: bool, has_ex2: bool = False) -> None:
        """`products` is a model's arithmetic, or an instruction's header. `has_ex2`: the GPU's own is as modelled."""
        self.products, (self.block, self.resident), self.narrow, self.has_ex2 = products, shape, narrow, has_ex2
        self.f, self.scratch_bytes, self.thread = CudaFunction(), 0, source("thread", np.int32)

    def kernel(self, work: Callable[[Values], None]) -> str:
        work(source("blockIdx.x", np.uint32).astype(np.int64))
        if isinstance(self.products, str):
            return render("gpu/team_native.cu.j2", header=self.products, team=self)
        return gemm_source(self.products, self.block, self.narrow, "gpu/team_model.cu.j2", team=self)

    def special_unit(self, modelled: SpecialUnit) -> SpecialUnit:
        return _OwnUnit(modelled.tables) if self.has_ex2 else modelled

    def table(self, dtype: Any, columns: int, by_row: bool = False) -> Strided:
        name, kind = f"table_{len(self.f.lines)}", stored_type(dtype)
        line = columns | 1 if by_row else columns  # so that the rows start in different banks
        if by_row:
            self.f.lines.append(f"__shared__ {kind} {name}[{self.block.rows * line}];")
        else:
            self.f.lines.append(f"{kind}* const {name} = ({kind}*)(scratch + {self.scratch_bytes});")
            self.scratch_bytes += round_up(self.block.rows * line * np.dtype(dtype).itemsize, 128)
        pointer: Any = Pointer(self.f, name, dtype)
        return Strided(pointer, *(as_value(x, np.int32) for x in (0, line, 1)))

    @contextmanager
    def each_row(self, first: Any, last: Values) -> Iterator[Values]:
        with self.f.loop(self.thread + first, last, self.block.threads, np.int32) as row:
            yield row
        self.f.lines.append("__syncthreads();")

    @contextmanager
    def each_cell(
        self, first: Any, last: Values, columns: Any, left: Any = 0, most_lanes: int = 1, together: int = 1
    ) -> Iterator[Cell]:
        with (
            self.f.loop((self.thread >> 5) + first, last, self.block.threads // _WARP, np.int32) as row,
            self.f.loop((self.thread & (_WARP - 1)) + left, columns, _WARP, np.int32, together) as column,
        ):
            yield Cell(row, column)
        self.f.lines.append("__syncthreads();")

    def multiply(self, product: Product) -> None:
        f = self.f
        with f.loop(0, product.n, self.block.columns, np.int32) as left:
            first = f.now(as_value(product.first, np.int32))
            cell = Cell(first + source("row", np.int32), left + source("column", np.int32))
            with f.scope("const auto start = [&](int row, int column)", "};"):
                f.lines.append(f"return {f.text(product.start(cell) if product.start else 0, np.float32)};")
            with f.scope("const auto finish = [&](int row, int column, float sum)", "};"):
                product.finish(cell, source("sum", np.float32))
            extents = ", ".join(map(f.text, (product.last - first, product.n - left, product.k)))
            a, b = self._matrix(product.a, first, 0), self._matrix(product.b, 0, left)
            f.lines.append(f"if (!multiply_block({extents}, {a}, {b}, start, finish)) return false;")
        f.lines.append("__syncthreads();")

    def _matrix(self, matrix: Any, row: Any, column: Any) -> str:
        corner, *strides = map(self.f.text, (matrix.at(row, column), matrix.row_stride, matrix.column_stride))
        return ", ".join([f"{matrix.codes.name} + {corner}", *strides])
