"""The CPU's kernel for any schedule. It takes one block of D through a table of commands, within the cache.

A command is the kernel's own, or else calls a small function, so a new schedule compiles only those that it lacks.
Earlier sums wait in *slots*, which are laid out as the product's own sums are. Where B must be reordered or cut into
pieces, a *window* of it is packed first. Both are in the thread's scratch.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Arithmetic
from ..isa import ROLES
from ..numerics import Cast, Format, Values, decode, encode, result_dtype
from .cpu_elementwise import lanes_at
from .cpu_kernels import GridKernel
from .cpu_product import Tile, pieces_of, scratch_bytes
from .cpu_sources import LINE_BYTES, Panel, Strided
from .llvm import quotient, splat
from .llvm_function import Buffer, Function, Variable
from .trace import as_value

# The arrays that are arguments, in order. A may come in three pieces.
ARRAYS = ("d", "c", "bias", "scale_a", "scale_b", "index", "a", "a1", "a2", "b", "a_zeros", "b_zeros")
WINDOW = -1  # in the place of an array's number
_BYTES_AHEAD, _ROWS_AHEAD = 576, 4


def packed_width(dtype: np.dtype[Any]) -> int:
    """The columns that are packed at once, for an instruction's B of this type."""
    return 64 if dtype.itemsize <= 2 else 32


class Command(IntEnum):
    """The first word of a command, unless that is a function's address. The second is its length."""

    CLEAR = 0
    START_FROM_C = 1
    ADD = 2  # the number of k, and the step between them; which of ARRAYS is A, and its first k; the same for B


class Block(NamedTuple):
    """What the kernel tells a function that it calls."""

    arrays: Any  # the address of their `id`s
    entry: Any
    top: Any
    left: Any
    rows: Any
    columns: Any
    tiled_rows: Any
    width: Any  # of a tile
    sums: Any  # addresses
    slots: Any
    window: Any
    pitch: Any  # of the window's rows

    def view(self, f: Function, number: Any, role: str, dtype: Any, k: Any = 0) -> Strided:
        """One of ARRAYS, from the block's corner."""
        codes, (batch_stride, *strides) = f.array_at(f.buffer(self.arrays, np.int64).load(number), dtype, 3)
        row, column = ({"m": self.top, "n": self.left, "k": k}[axis] for axis in ROLES[role].axes)
        return Strided(codes, f.now(self.entry * batch_stride + row * strides[0] + column * strides[1]), *strides)


class Factor(NamedTuple):
    """An operand of the instruction that lies along K."""

    role: str
    dtype: np.dtype[Any]
    k_per_element: int


class ScheduleKernel(GridKernel):
    """Its next arguments are the table, its length, the window's size in bytes, and ARRAYS."""

    def __init__(
        self, arithmetic: Arithmetic, narrow: bool, tile: Tile, sparse_group: int, factors: Sequence[Factor]
    ) -> None:
        super().__init__(arithmetic, narrow, tile, sparse_group)
        f, self.factors = self.f, factors
        self.table, self.length, self.window_bytes = f.array(np.int64)[0], f.argument(), f.argument()
        self.arrays = f.local(np.int64, len(ARRAYS))
        for at in range(len(ARRAYS)):
            self.arrays.store(at, f.argument())

    def compute(self, entry: Values, top: Values, left: Values) -> None:
        f, arithmetic, product, width = self.f, self.arithmetic, self.product, self.product.tile.width
        window, packed = self.scratch + scratch_bytes(arithmetic), packed_width(arithmetic.b.code_dtype)
        block = Block(
            *(self.arrays.address(), entry, top, left, product.rows, product.columns),
            *(product.tiled_rows, as_value(width, np.int64), product.accumulators.address()),
            *(window + self.window_bytes, window, f.now(pieces_of(product.columns, packed) * packed)),
        )
        told, done = f.local(np.int64, len(block)), Variable(f, as_value(0, np.int64))
        for place, value in enumerate(block):
            told.store(place, value)
        with f.repeat(lambda: (done.get() < self.length) & product.fine.get()):
            at = done.get()
            command = f.now(self.table.load(at))
            with f.when(command == int(Command.CLEAR)):
                product.set_sums()
            with f.when(command == int(Command.START_FROM_C)):
                c = block.view(f, ARRAYS.index("c"), "c", arithmetic.c.code_dtype)
                product.set_sums(lambda row, column, count: arithmetic.start(c.vector(row, column, count, width)))
            with f.when(command == int(Command.ADD)):
                self._add(block, *(f.now(self.table.load(at + word)) for word in range(2, 8)))
            with f.when(command > int(max(Command))):
                f.call_function(command, told.address(), self.table.address() + 8 * (at + 2))
            done.set(at + self.table.load(at + 1))

    def _add(self, block: Block, *words: Values) -> None:
        k, step, a, a_first, b, b_first = words
        f, sources, is_packed = self.f, {}, b == WINDOW
        starts = {"a": (a, a_first), "b": (np.where(is_packed, ARRAYS.index("b"), b), b_first)}
        for role, dtype, k_per_element in self.factors:
            number, first = starts.get(role, (ARRAYS.index(role), a_first))
            shaped_like = "b" if role == "index" and self.product.tile.picked == "a" else role
            sources[role] = block.view(f, number, shaped_like, dtype, quotient(first, k_per_element))
        sources["a"], own = sources["a"]._replace(column_stride=f.now(sources["a"].column_stride * step)), sources["b"]
        packed = block.window + b_first * block.pitch * own.codes.dtype.itemsize
        sources["b"] = Strided(
            f.buffer(np.where(is_packed, packed, own.address(0, 0)), own.codes.dtype),
            as_value(0, np.int64),
            f.now(np.where(is_packed, block.pitch, own.row_stride * step)),
            f.now(np.where(is_packed, 1, own.column_stride)),
        )
        self.product.add(k, **sources)


def _called(vector_bytes: int) -> tuple[Function, Block, Buffer]:
    """A function for the kernel to call, with the words of its command."""
    f = Function()
    f.has_masks = vector_bytes == 64
    return f, Block(*(f.argument() for _ in Block._fields)), f.buffer(f.first, np.int64)


class Place(NamedTuple):
    """Where a cast has an input or its result. A word of the command gives the slot, the code, or the scale's block."""

    kind: str  # sums, slot, constant, or one of ARRAYS
    format: Format


def cast_function(
    cast: Cast, target: Place, sources: Sequence[Place], size: int, lanes: int, vector_bytes: int
) -> tuple[Function, Values]:
    """A sum takes `size` bytes. Sums that go into a slot are left +0, for the next part."""
    f, block, words = _called(vector_bytes)
    slot_bytes = block.tiled_rows * ((block.columns + block.width - 1) & -block.width) * size

    def found(place: Place, word: Values) -> Any:
        if place.kind == "sums":
            return f.buffer(block.sums, decode(place.format, np.zeros(1, place.format.code_dtype)).dtype)
        if place.kind == "slot":
            return f.buffer(block.slots + word * slot_bytes, f"u{size}")
        if place.kind == "constant":
            return f.now(word.astype(place.format.code_dtype))
        return block.view(f, ARRAYS.index(place.kind), place.kind, place.format.code_dtype, word)

    def loaded(place: Place, source: Any) -> Values:
        if place.kind == "sums":
            sums = f.now(source.load(at, lanes))
            if target.kind == "slot":
                source.store(at, splat(as_value(0, source.dtype), lanes))
            return encode(place.format, sums)
        if place.kind == "slot":
            return source.load(at, lanes).astype(place.format.code_dtype)
        if place.kind == "constant":
            return source
        axes = ROLES[place.kind].axes
        if "n" not in axes:
            return source.codes.load(source.at(row, 0))
        start = source.at(row if "m" in axes else 0, column)
        return lanes_at(source.codes, start, source.column_stride, block.columns - column, lanes)

    output, *inputs = (found(place, words.load(word)) for word, place in enumerate((target, *sources)))
    with _each_vector(f, block, lanes, by_rows=target.kind == "d") as (row, column, at):
        codes, _ = cast(*map(loaded, sources, inputs))
        if target.kind == "d":
            output.codes.store_first(output.at(row, column), codes, block.columns - column, lanes)
        else:
            output.store(at, decode(target.format, codes) if target.kind == "sums" else codes)
    return f, as_value(0, np.int64)


@contextmanager
def _each_vector(f: Function, block: Block, lanes: int, by_rows: bool) -> Iterator[tuple[Values, Values, Values]]:
    """Its row, its column and its place among the sums, in D's order or else in theirs."""
    if by_rows:
        with f.loop(0, block.rows) as row, f.loop(0, block.columns, lanes) as column:
            left = column & -block.width
            yield row, column, f.now(left * block.tiled_rows + row * block.width + (column - left))
        return
    with f.loop(0, block.columns, block.width) as left:
        first, stop = f.now(left * block.tiled_rows - left), f.now(np.minimum(left + block.width, block.columns))
        with f.loop(0, block.rows) as row, f.loop(left, stop, lanes) as column:
            yield row, column, f.now(first + row * block.width + column)


class _Packer:
    """Copies rows of B to the window, each as all its pieces if it has any. The first word is the rows of a piece."""

    def __init__(self, dtype: np.dtype[Any], pieces: Sequence[Cast], vector_bytes: int) -> None:
        self.f, self.block, self.words = f, block, words = _called(vector_bytes)
        self.pieces, self.rows_apart = pieces, f.now(words.load(0))
        self.b = block.view(f, ARRAYS.index("b"), "b", dtype)
        self.window = f.buffer(block.window, result_dtype(pieces[0], dtype) if pieces else dtype)
        self.width = packed_width(self.window.dtype)

    def prefetch(self, k: Values, column: Values) -> None:
        for line in range(0, self.width * self.b.codes.dtype.itemsize, LINE_BYTES):
            self.f.prefetch(self.b.address(k, column) + line)

    def store(self, row: Values, column: Values, codes: Values) -> None:
        for number, piece in enumerate([cast(codes)[0] for cast in self.pieces] or [codes]):
            self.window.store((row + number * self.rows_apart) * self.block.pitch + column, piece)


def pack_by_rows(dtype: np.dtype[Any], pieces: Sequence[Cast], vector_bytes: int) -> tuple[Function, Values]:
    """The other words are the window's rows, and the k of each, which is negative for zeros."""
    packer = _Packer(dtype, pieces, vector_bytes)
    f, words, columns, width = packer.f, packer.words, packer.block.columns, packer.width
    with f.loop(0, words.load(1)) as row:
        k, later = (f.now(words.load(2 + at)) for at in (row, np.minimum(row + _ROWS_AHEAD, words.load(1) - 1)))
        with f.loop(0, columns, width) as column:
            packer.prefetch(later, column)
            packer.store(row, column, packer.b.vector(k, column, np.where(k < 0, 0, columns - column), width))
    return f, as_value(0, np.int64)


def pack_by_columns(dtype: np.dtype[Any], pieces: Sequence[Cast], vector_bytes: int) -> tuple[Function, Values]:
    """The other words are the first k, the number of k and of rows of zeros, and the window's row for each of both."""
    packer = _Packer(dtype, pieces, vector_bytes)
    f, words, columns, width = packer.f, packer.words, packer.block.columns, packer.width
    first, count, zeros = (f.now(words.load(word)) for word in (1, 2, 3))
    deepest = 128 if dtype.itemsize <= 2 else 64
    copy = f.local(dtype, deepest * width)
    with f.loop(0, columns, width) as column:
        with f.loop(0, count, deepest) as top:
            depth = f.now(np.minimum(count - top, deepest))
            panel = Panel(copy, width, packer.b, (first + top, column), (first + count, columns), depth)
            with f.loop(0, depth) as k:
                lane = quotient(k, deepest // width)
                ahead = first + top + _BYTES_AHEAD // dtype.itemsize + (k * width - lane * deepest)
                packer.prefetch(ahead, column + lane)
                packer.store(words.load(4 + top + k), column, f.now(panel.row(k)))
        with f.loop(count, count + zeros) as at:
            packer.store(words.load(4 + at), column, splat(as_value(0, dtype), width))
    return f, as_value(0, np.int64)
