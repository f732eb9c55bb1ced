"""The CPU's kernels: a GEMM, cut into blocks that threads share, and an elementwise function."""

from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Arithmetic
from ..numerics import Values
from .cpu_product import BlockProduct, Strided, Tile, pieces_of
from .llvm import quotient
from .llvm_function import Buffer, Function, Variable
from .trace import as_value


class Matrix(NamedTuple):
    codes: Buffer
    batch_stride: Values
    row_stride: Values
    column_stride: Values

    def at(self, entry: Values, row: Values, column: Values) -> Values:
        return entry * self.batch_stride + row * self.row_stride + column * self.column_stride

    def vector(self, entry: Values, row: Values, column: Values, count: Any, width: int, fill: int = 0) -> Values:
        return self.codes.gather(self.at(entry, row, column), self.column_stride, count, width, fill)

    def from_corner(self, entry: Values, row: Any, column: Any) -> Strided:
        corner = self.codes.function.now(self.at(entry, row, column))
        return Strided(self.codes, corner, self.row_stride, self.column_stride)


class BlockKernel:
    """Computes blocks `first` to `last` of some job. Its first arguments are a thread's scratch and the blocks' flags.

    It sets the flag of each block that it cannot do, and returns how many. Its fallback does only the flagged.
    """

    def __init__(self, is_fallback: bool) -> None:
        self.is_fallback = is_fallback
        self.f = f = Function()
        self.scratch, self.flags = f.argument(), f.array(np.uint8)[0]

    def matrix(self, dtype: Any) -> Matrix:
        """The next argument, which is the `id` of an array of three dimensions."""
        codes, strides = self.f.array(dtype, 3)
        return Matrix(codes, *strides)

    def block(self, number: Values) -> Values:
        """Print the work on one block, and give whether it was done."""
        raise NotImplementedError

    def build(self) -> tuple[Function, Values]:
        f = self.f
        failures = Variable(f, as_value(0, np.int64))
        with f.loop(f.first, f.last) as number, f.when(self.flags.load(number) == int(self.is_fallback)):
            fine = self.block(number)
            self.flags.store(number, ~fine)
            failures.set(failures.get() + (~fine).astype(np.int64))
        return f, failures.get()


class GridKernel(BlockKernel):
    """Cuts a batch of results into blocks. Its next arguments are m, n, and a block's rows and columns."""

    def __init__(self, arithmetic: Arithmetic, narrow: bool, tile: Tile, sparse_group: int = 0) -> None:
        super().__init__(is_fallback=arithmetic.has_narrow_lanes and not narrow)
        self.arithmetic = arithmetic
        self.m, self.n, self.block_rows, self.block_columns = (self.f.argument() for _ in range(4))
        self.product = BlockProduct(self.f, arithmetic, narrow, tile, self.scratch, sparse_group)

    def compute(self, entry: Values, top: Values, left: Values) -> None:
        """Print the work on the block with this corner. `product` has begun it."""
        raise NotImplementedError

    def block(self, number: Values) -> Values:
        f = self.f
        across, down = f.now(pieces_of(self.n, self.block_columns)), f.now(pieces_of(self.m, self.block_rows))
        band = f.now(quotient(number, across))
        entry = f.now(quotient(band, down))
        top, left = f.now((band - entry * down) * self.block_rows), f.now((number - band * across) * self.block_columns)
        self.product.begin(np.minimum(self.m - top, self.block_rows), np.minimum(self.n - left, self.block_columns))
        self.compute(entry, top, left)
        return self.product.fine.get()


class GemmKernel(GridKernel):
    """Its next arguments are k, D, and an array for each of ROLES."""

    ROLES = ("a", "b", "c", "scale_a", "scale_b", "index")

    def __init__(self, arithmetic: Arithmetic, narrow: bool, tile: Tile, sparse_group: int = 0) -> None:
        super().__init__(arithmetic, narrow, tile, sparse_group)
        self.k, self.d = self.f.argument(), self.f.array(arithmetic.d.code_dtype)[0]
        self.a, self.b, self.c = (self.matrix(fmt.code_dtype) for fmt in (arithmetic.a, arithmetic.b, arithmetic.c))
        self.scales = [self.matrix(arithmetic.scale.code_dtype if arithmetic.scale else np.uint8) for _ in range(2)]
        self.index = self.matrix(np.uint8)

    def compute(self, entry: Values, top: Values, left: Values) -> None:
        arithmetic, product, width = self.arithmetic, self.product, self.product.tile.width
        c = self.c.from_corner(entry, top, left)
        product.set_sums(lambda row, column, count: arithmetic.start(c.vector(row, column, count, width)))
        product.add(
            self.k,
            self.a.from_corner(entry, top, 0),
            self.b.from_corner(entry, 0, left),
            scale_a=self.scales[0].from_corner(entry, top, 0),
            scale_b=self.scales[1].from_corner(entry, 0, left),
            index=self.index.from_corner(entry, *((0, left) if product.tile.picked == "a" else (top, 0))),
        )
        with product.each_vector() as (row, column, count):
            at = (entry * self.m + top + row) * self.n + left + column
            self.d.store_first(at, arithmetic.finish(product.sums(row, column)), count, width)
