"""A schedule's program as the table of commands that the CPU's kernel takes."""

import ctypes
from array import array
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from ...codegen.cpu_schedule import (
    ARRAYS,
    WINDOW,
    Command,
    Place,
    cast_function,
    pack_by_columns,
    pack_by_rows,
)
from ...codegen.cpu_sources import LINE_BYTES
from ...isa import ROLES
from ...numerics import Cast, Format
from ...support import round_up
from ..drivers import native
from ..memory import Array
from ..order import PADDING, Run, in_line, is_contiguous
from ..program import Given, Input, Product, Program

_LONG_STRETCH = 16  # a run whose k are consecutive for so long on average may be read where it lies
_LEAST_WINDOW = 128


class Commands:
    """For D, or else for its transpose. `lanes` are the most that a cast may take at once."""

    def __init__(self, program: Program, is_transposed: bool, by_columns: bool, lanes: int) -> None:
        self.program, self.is_transposed, self.by_columns, self.lanes = program, is_transposed, by_columns, lanes
        self.instruction = program.kernel.instruction or program.kernel
        self._words = array("q")
        self.slots = 0
        self.places: Array | None = None  # if A must be gathered first, the k at each place
        self.window_rows = 0  # of all the pieces
        self.padding = 0  # the most k that are read from arrays of zeros
        self._held: dict[int, int | None] = {}  # the slot of each step's result; None while it is the product's sums
        self._free: list[int] = []
        self._is_clear = False
        self._packed: range | None = None
        self._plan_reading()
        last, starts = next(reversed(program.steps)), {step.start for step in program.products.values()}
        for number, step in program.steps.items():
            target = "d" if number == last else "sums" if number in starts else "slot"
            if not isinstance(step, Product):
                self._cast(number, step.cast, step.inputs, Place(target, step.result))
                continue
            self._multiply(number, step)
            if target == "d":
                self._cast(number, _unchanged, (number,), Place(target, step.result))
        self.table = np.frombuffer(self._words, np.int64)
        self._stretches.clear()  # a long K has many, and this is kept

    def role(self, role: str) -> str:
        """What the kernel calls one of the job's operands, and the reverse."""
        return (ROLES[role].mirror or role) if self.is_transposed else role

    def _format(self, role: str) -> Format:
        return self.program.kernel.operands[role].format

    def _plan_reading(self) -> None:
        runs, pieces = self.program.runs, self.program.pieces(self.role("b"))
        self._stretches = {key: _stretches(ks, self.instruction.shape.k) for key, ks in runs.items()}
        is_in_place = all(self._stretches.values()) and not pieces
        # By columns, only whole cache lines are transposed quickly.
        if is_in_place and self.by_columns and not self.instruction.sparse_group:
            line = LINE_BYTES // self._format(self.role("b")).code_dtype.itemsize
            stretches = [ks for each in self._stretches.values() for ks in each if ks.start != PADDING]
            left_over = sum(len(ks) % line if ks.step == 1 else len(ks) for ks in stretches)
            is_in_place = left_over <= line + self.program.k // 32
        if is_in_place:
            return
        self._order, lines = in_line(runs.values(), self.instruction.shape.k)
        self._lines = dict(zip(runs, lines, strict=True))
        self.places = None if all(map(is_contiguous, runs.values())) else self._order
        # Each piece goes through a whole run before the next does.
        cuts = [ks.stop for ks in lines] if pieces else range(0, len(self._order) + 1, self.instruction.shape.k)[1:]
        if self.by_columns:  # a window must have all the k of a stretch
            is_whole = np.maximum.accumulate(self._order) + 1 == np.cumsum(self._order != PADDING)
            cuts = [cut for cut in cuts if is_whole[cut - 1]]
        self._windows = deque(_windows(cuts))
        self._rows_apart = max(map(len, self._windows)) + 1  # the last takes what is read but not wanted
        self.window_rows = self._rows_apart * max(len(pieces), 1)

    def _write(self, command: int, *words: int) -> None:
        self._words.extend((command, len(words) + 2, *words))

    def _multiply(self, number: int, product: Product) -> None:
        for earlier in [each for each, slot in self._held.items() if slot is None]:
            if earlier == product.start:
                del self._held[earlier]
            else:
                self._cast(earlier, _unchanged, (earlier,), Place("slot", self.program.steps[earlier].result))
        if isinstance(product.start, Given):
            self._write(Command.START_FROM_C)
        elif product.start is None and not self._is_clear:
            self._write(Command.CLEAR)
        self._held[number], self._is_clear = None, False
        of_a, of_b = (product.pieces or (0, 0))[:: -1 if self.is_transposed else 1]
        if self.window_rows:
            self._add_from_windows(product.ks, ARRAYS.index("a") + of_a, of_b)
            return
        for ks in self._stretches[id(product.ks)]:
            if ks.start == PADDING:
                self._write(Command.ADD, len(ks), 1, ARRAYS.index("a_zeros"), 0, ARRAYS.index("b_zeros"), 0)
                self.padding = max(self.padding, len(ks))
            else:
                self._write(Command.ADD, len(ks), ks.step, ARRAYS.index("a"), ks.start, ARRAYS.index("b"), ks.start)

    def _add_from_windows(self, ks: Run, a: int, piece: int) -> None:
        line = self._lines[id(ks)]
        at, stop, a_first = line.start, line.start + len(ks), int(ks[0]) if self.places is None else line.start
        while at < stop:
            if self._packed is None or at not in self._packed:
                self._packed = self._windows.popleft()
                self._pack(self._order[self._packed.start : self._packed.stop])
            k, row = min(stop, self._packed.stop) - at, piece * self._rows_apart + at - self._packed.start
            self._write(Command.ADD, k, 1, a, a_first + at - line.start, WINDOW, row)
            at += k

    def _pack(self, ks: Array) -> None:
        factor = self._format(self.role("b")).code_dtype, self.program.pieces(self.role("b"))
        if not self.by_columns:
            self._write(_address(pack_by_rows, *factor), self._rows_apart, len(ks), *ks.tolist())
            return
        present, zeros = np.flatnonzero(ks != PADDING), np.flatnonzero(ks == PADDING)
        first = int(ks[present].min(initial=self.program.k))
        rows = np.full(
            min(round_up(len(present), LINE_BYTES // factor[0].itemsize), self.program.k - first), self._rows_apart - 1
        )
        rows[ks[present] - first] = present
        words = self._rows_apart, first, len(rows), len(zeros), *rows.tolist(), *zeros.tolist()
        self._write(_address(pack_by_columns, *factor), *words)

    def _found(self, source: Input) -> tuple[Place, int]:
        if isinstance(source, Given):
            return Place(self.role(source.role), self._format(source.role)), source.block or 0
        if not isinstance(source, int):
            return Place("constant", self.program.wide), int(source.astype(np.int64))
        if (slot := self._held.pop(source)) is not None:
            self._free.append(slot)
        return Place("sums" if slot is None else "slot", self.program.steps[source].result), slot or 0

    def _cast(self, number: int, cast: Cast, inputs: tuple[Input, ...], target: Place) -> None:
        places, words = zip(*map(self._found, inputs), strict=True)
        slot = None
        if target.kind == "slot":
            self._is_clear |= any(place.kind == "sums" for place in places)
            slot = self._free.pop() if self._free else self.slots
            self.slots = max(self.slots, slot + 1)
        self._held[number] = slot
        size = self.instruction.arithmetic.accumulator_dtype.itemsize
        self._write(_address(cast_function, cast, target, places, size, self.lanes), slot or 0, *words)


def _stretches(ks: Run, instruction: int) -> list[range]:
    """Those of zeros start at PADDING. There are none at all unless they are long and start with an instruction."""
    if isinstance(ks, range):
        return [ks]
    is_new = np.where(ks[:-1] == PADDING, ks[1:] != PADDING, ks[1:] != ks[:-1] + 1)
    starts = [0, *(np.flatnonzero(is_new) + 1).tolist()]
    if (len(starts) - 3) * _LONG_STRETCH > len(ks):
        return []
    found = []
    for start, stop in pairwise([*starts, len(ks)]):
        if ks[start] == PADDING:  # adding pads its own last instruction
            start = round_up(start, instruction)
        if start % instruction:
            return []
        if start < stop:
            found.append(range(ks[start], ks[start] + stop - start))
    return found


def _windows(cuts: Sequence[int]) -> Iterator[range]:
    start = 0
    for stop in cuts:
        if stop - start >= _LEAST_WINDOW or stop == cuts[-1]:
            yield range(start, stop)
            start = stop


def _unchanged(codes: Array) -> tuple[Array, Array]:
    return codes, codes != codes


@cache
def _address(function: Callable[..., Any], *arguments: Hashable) -> Any:
    compiled: Any = native.compile_function(*function(*arguments, native.vector_bytes()))
    return ctypes.cast(compiled, ctypes.c_void_p).value
