"""Kernels that run a CPU's own matrix instruction: operands are packed into panels of register images."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..isa import ROLES
from ..numerics import Values
from .cpu_kernels import Matrix
from .cpu_product import pieces_of
from .cpu_registers import MACHINES, TILES, Group, Instruction, image_of
from .llvm import Registers, quotient, splat, type_of
from .llvm_function import Buffer, Function, Variable
from .trace import Value, as_value

_VECTOR_BYTES = 64


class Unit:
    """What one step takes of an operand, for a whole group: a small matrix, and its place in a panel."""

    def __init__(self, instruction: Instruction, role: str, group: Group) -> None:
        atom = instruction.atom
        self.dtype, tile = atom.operands[role].format.code_dtype, atom.operand_shape(role)
        image = image_of(atom.layout(role))
        if role == "a" and instruction.repeats_a:
            image = image[: 4 // self.dtype.itemsize]
        counts = tuple({"m": group[0], "n": group[1], "k": 1}[axis] for axis in ROLES[role].axes)
        self.shape = tile[0] * counts[0], tile[1] * counts[1]
        self.elements = np.concatenate(
            [np.where(image < 0, -1, image + np.multiply(at, tile)) for at in np.ndindex(counts)]
        )
        self.size = len(self.elements)
        self.bytes = self.size * self.dtype.itemsize

    def indices(self, by_columns: bool) -> Any:
        """For each place in the panel, which of the matrix's elements it holds; negative for none."""
        rows, columns = self.elements.T
        return columns * self.shape[0] + rows if by_columns else rows * self.shape[1] + columns

    def width(self, length: int) -> int:
        """Of the vectors that a run of elements is moved in."""
        return math.gcd(length, _VECTOR_BYTES // self.dtype.itemsize)


def _shuffled(f: Function, vectors: Sequence[Values], indices: Any) -> Values:
    """A vector of the elements at these indices into all of `vectors`, and zero at a negative one."""
    dtype, width, size = vectors[0].dtype, f.printed(vectors[0]).width, len(indices)
    source, target = type_of(dtype, width), type_of(dtype, size)

    def mask(places: Any) -> str:
        return f"<{size} x i32> <{', '.join(f'i32 {at}' if at >= 0 else 'i32 poison' for at in places)}>"

    result, (which, lanes) = "zeroinitializer", np.divmod(indices, width)
    for number in np.unique(which[which >= 0]):
        name, taken = f.printed(vectors[number]).names[0], which == number
        placed = f.emit(f"shufflevector {source} {name}, {source} poison, {mask(np.where(taken, lanes, -1))}")
        result = f.emit(f"shufflevector {target} {result}, {target} {placed}, {mask(np.arange(size) + size * taken)}")
    return Value("named", dtype, detail=Registers((result,), size))


@contextmanager
def _configured(f: Function, instruction: Instruction) -> Iterator[None]:
    """AMX's tiles need a configuration in each thread. The caller's comes back afterwards."""
    if instruction.file is not TILES:
        yield
        return
    ours, theirs = f.local(np.uint8, 64), f.local(np.uint8, 64)
    palette, row_bytes, rows = [1] + [0] * 15, [64, 0] * 8 + [0] * 16, [16] * 8 + [0] * 8
    for at, byte in enumerate(palette + row_bytes + rows):
        ours.store(at, as_value(byte, np.uint8))
    f.assembly(["sttilecfg [$0]", "ldtilecfg [$1]"], [theirs.address(), ours.address()], ())
    yield
    f.assembly(["ldtilecfg [$0]"], [theirs.address()], ())


class InstructionGemm:
    """Computes a block of D in each turn. For each run of K, a block packs all its B, and its A panel by panel."""

    def __init__(self, instruction: Instruction, group: Group) -> None:
        self.instruction, self.group = instruction, group
        self.a, self.b, self.d = (Unit(instruction, role, group) for role in "abd")

    def scratch_bytes(self, rows: int, columns: int, steps: int, keeps_sums: bool) -> tuple[int, int, int]:
        """For A's panel, B's panels and the accumulators of a block of that many groups."""
        return (
            steps * self.a.bytes,
            steps * columns * self.b.bytes,
            (rows * columns if keeps_sums else 1) * self.d.bytes,
        )

    def build(self) -> tuple[Function, Values]:
        """Its arguments: the scratch, a number for the job, the batch, and a zero for each strip; m, n and k; a
        block's shape; where the scratch's three parts start; and D, A, B and C."""
        self.f = f = Function(machine=MACHINES[self.instruction.language])
        scratch, self.job, batch = (f.argument() for _ in range(3))
        self.memo, self.claims = f.buffer(scratch, np.int64), f.array(np.int64)[0]
        self.m, self.n, self.k, block_rows, block_columns, self.depth = (f.argument() for _ in range(6))
        self.a_panel, self.b_panels, self.sums = (
            f.buffer(scratch + f.argument(), x.dtype) for x in (self.a, self.b, self.d)
        )
        self.result = f.array(self.d.dtype)[0]
        arrays = (f.array(unit.dtype, 3) for unit in (self.a, self.b, self.d))
        self.matrices = dict(zip("abc", (Matrix(codes, *strides) for codes, strides in arrays), strict=True))
        rows, columns = f.now(pieces_of(self.m, self.d.shape[0])), f.now(pieces_of(self.n, self.d.shape[1]))
        down, across = f.now(pieces_of(rows, block_rows)), f.now(pieces_of(columns, block_columns))
        with _configured(f, self.instruction), f.loop(f.first, f.last) as turn:
            strip, place, is_known = self._claim(turn, f.now(batch * across), down)
            self.entry = f.now(quotient(strip, across))
            top, left = f.now(place * block_rows), f.now((strip - self.entry * across) * block_columns)
            height, width = f.now(np.minimum(rows - top, block_rows)), f.now(np.minimum(columns - left, block_columns))
            self._block(top, left, height, width, is_known)
        return f, as_value(0, np.int64)

    def _claim(self, turn: Values, strips: Values, down: Values) -> tuple[Values, Values, Values]:
        """A strip of D's columns, a block down it that no thread has taken, and whether it is this thread's last strip.

        There are as many turns as blocks, so one is always left. The scratch starts with the last job and strip.
        """
        f = self.f
        last = f.now(np.where(self.memo.load(0) == self.job, self.memo.load(1), -1))
        strip, place = Variable(f, last), Variable(f, down)
        with f.when(last >= 0):
            place.set(self.claims.count_up(last))
        tries = Variable(f, turn)
        with f.repeat(lambda: place.get() >= down):
            strip.set(tries.get() - quotient(tries.get(), strips) * strips)
            place.set(self.claims.count_up(strip.get()))
            tries.set(tries.get() + 1)
        self.memo.store(0, self.job)
        self.memo.store(1, strip.get())
        return strip.get(), place.get(), f.now(strip.get() == last)

    def _block(self, top: Values, left: Values, rows: Values, columns: Values, is_known: Values) -> None:
        f, total = self.f, self.f.now(pieces_of(self.k, self.instruction.atom.shape.k))
        code, clobbered = self.instruction.block(self.group, self.instruction.repeats_a)
        with f.loop(0, total, self.depth) as first:
            steps = f.now(np.minimum(total - first, self.depth))
            # B is read in the order in which it lies.
            turned = f.now(self.matrices["b"].row_stride == 1)
            lines = np.where(is_known & (steps == total), 0, np.where(turned, columns, steps))  # 0: it is still packed
            with f.loop(0, lines) as x, f.loop(0, np.where(turned, steps, columns)) as y:
                step, j = f.now(np.where(turned, y, x)), f.now(np.where(turned, x, y))
                self._pack("b", self.b, first + step, left + j, self.b_panels, j * steps + step)
            with f.loop(0, rows) as i:
                with f.loop(0, steps) as step:
                    self._pack("a", self.a, top + i, first + step, self.a_panel, step)
                with f.loop(0, columns) as j:
                    slot = f.now(np.where(steps == total, 0, i * columns + j))
                    with f.when(first == 0):
                        self._pack("c", self.d, top + i, left + j, self.sums, slot)
                    b = self.b_panels.address() + j * steps * self.b.bytes
                    f.assembly(
                        code, [self.a_panel.address(), b, self.sums.address() + slot * self.d.bytes, steps], clobbered
                    )
                    with f.when(first + steps == total):
                        self._unpack(top + i, left + j, slot)

    def _pack(self, role: str, unit: Unit, down: Values, across: Values, panel: Buffer, slot: Values) -> None:
        """The unit that lies so many down and across its matrix, into a panel. Past the edges it is zero."""
        f, matrix, (height, length) = self.f, self.matrices[role], unit.shape
        extents = [getattr(self, axis) for axis in ROLES[role].axes]
        rows, columns = f.now(extents[0] - down * height), f.now(extents[1] - across * length)
        corner, start = f.now(matrix.at(self.entry, down * height, across * length)), f.now(slot * unit.size)

        def copy(codes: Buffer, first: Any, stride: Any, by_columns: bool) -> None:
            lines, run = (length, height) if by_columns else (height, length)
            width, stored, indices = unit.width(run), unit.width(unit.size), unit.indices(by_columns)
            vectors = [
                codes.load(first + line * stride + at, width) for line in range(lines) for at in range(0, run, width)
            ]
            for at in range(0, unit.size, stored):
                panel.store(start + at, _shuffled(f, vectors, indices[at : at + stored]))

        def clear(buffer: Buffer, first: Any, size: int) -> None:
            for at in range(0, size, unit.width(size)):
                buffer.store(first + at, splat(as_value(0, unit.dtype), unit.width(size)))

        is_whole = (rows >= height) & (columns >= length)
        by_rows = f.now(is_whole & (matrix.column_stride == 1))
        if role == "c":  # which is often left out
            is_special = f.now(
                (matrix.row_stride == 0) & (matrix.column_stride == 0) & (matrix.codes.load(corner) == 0)
            )
            with f.when(is_special):
                clear(panel, start, unit.size)
        elif role == "b" and self.group[1] > 1:  # which, as a layer's weights, is often transposed
            is_special = f.now(is_whole & ~by_rows & (matrix.row_stride == 1))
            with f.when(is_special):
                copy(matrix.codes, corner, matrix.column_stride, by_columns=True)
        else:
            is_special = as_value(False, bool)
        with f.when(~is_special):
            staging = f.local(unit.dtype, height * length)
            with f.when(~by_rows):
                clear(staging, 0, height * length)
                with f.loop(0, np.minimum(rows, height)) as row:
                    first, width = f.now(corner + row * matrix.row_stride), unit.width(length)
                    with f.loop(0, np.minimum(columns, length), width) as at:
                        line = matrix.codes.gather(
                            first + at * matrix.column_stride, matrix.column_stride, columns - at, width
                        )
                        staging.store(row * length + at, line)
            address = np.where(by_rows, matrix.codes.address() + corner * unit.dtype.itemsize, staging.address())
            copy(
                f.buffer(address, unit.dtype), 0, f.now(np.where(by_rows, matrix.row_stride, length)), by_columns=False
            )

    def _unpack(self, down: Values, across: Values, slot: Values) -> None:
        f, unit, (height, length) = self.f, self.d, self.d.shape
        rows, columns = f.now(self.m - down * height), f.now(self.n - across * length)
        corner = f.now((self.entry * self.m + down * height) * self.n + across * length)
        loaded, width, indices = unit.width(unit.size), unit.width(length), unit.indices(by_columns=False)
        held, places = np.unique(indices, return_index=True)
        places = places[held >= 0].reshape(height, length)
        is_whole, staging = f.now((rows >= height) & (columns >= length)), f.local(unit.dtype, height * length)
        target = f.buffer(
            np.where(is_whole, self.result.address() + corner * unit.dtype.itemsize, staging.address()), unit.dtype
        )
        stride = f.now(np.where(is_whole, self.n, length))
        vectors = [self.sums.load(slot * unit.size + at, loaded) for at in range(0, unit.size, loaded)]
        for row in range(height):
            for at in range(0, length, width):
                target.store(row * stride + at, _shuffled(f, vectors, places[row, at : at + width]))
        with (
            f.when(~is_whole),
            f.loop(0, np.minimum(rows, height)) as row,
            f.loop(0, np.minimum(columns, length), width) as at,
        ):
            self.result.store_first(
                corner + row * self.n + at, staging.load(row * length + at, width), columns - at, width
            )


def registers_kernel(instruction: Instruction) -> tuple[Function, Values]:
    """Runs the instruction on images `first` to `last` of A, B and C, in place of C."""
    f = Function(machine=MACHINES[instruction.language])
    starts = {role: f.array(np.uint8)[0].address() for role in "abd"}
    code, clobbered = instruction.block((1, 1), compact=False)
    with _configured(f, instruction), f.loop(f.first, f.last) as entry:
        f.assembly(
            code, [*(start + entry * instruction.image_bytes(role) for role, start in starts.items()), 1], clobbered
        )
    return f, as_value(0, np.int64)
