"""Running a schedule inside the CPU's kernel."""

import itertools
import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ...codegen.cpu_product import Tile
from ...codegen.cpu_schedule import ARRAYS, Factor, ScheduleKernel, packed_width
from ...isa import ROLES, Atom
from ...support import round_up
from ..drivers import native
from ..drivers.host import HOST
from ..job import Job
from ..memory import Array
from ..parts import cast_alike
from ..program import Program, program_of
from ..schedule import Schedule
from .cpu_commands import Commands
from .cpu_grid import is_better_transposed, largest_block, run_grid, swapped, tile_for

_WORTH_COMPILING = 1 << 21  # multiply-adds
_CALLS_IN_STEPS = 2  # of a smaller job. A search tries most schedules only once.
_MOST_BYTES = 1 << 22  # of slots and window
_THIN_BYTES = 1 << 19  # a thin block reads its window only once, so that must stay in the second-level cache
_LEAST_ROWS, _LEAST_COLUMNS = 36, 32
_commands = lru_cache(256)(Commands)


def run_scheduled(job: Job, schedule: Schedule) -> Array | None:
    """D's codes, or None if the job is better run step by step."""
    by_columns = HOST.is_turned(job.a), HOST.is_turned(job.b)
    plan = _plan(job.atom, schedule, job.extents, tuple(job.operands), by_columns)
    return plan.run(job) if plan and plan.is_due() else None


@lru_cache(1024)
def _plan(
    kernel: Atom, schedule: Schedule, extents: tuple[int, ...], roles: tuple[str, ...], by_columns: tuple[bool, bool]
) -> "_Plan | None":
    program, block = program_of(kernel, schedule, extents[3], roles, 2), (kernel.instruction or kernel).scale_block
    if block and any(ks[0] % block for ks in program.runs.values()):
        return None
    if kernel.sparse_group and schedule.pieces:
        return None
    # The smallest pieces' products need wide lanes, and here the others would then get those too.
    if len(program.runs) == 1 and schedule.pieces == "bf16x9":
        return None
    return _Plan(program, extents, by_columns)


class _Blocks(NamedTuple):
    largest: tuple[int, int]
    window: int  # bytes
    scratch: int  # of the window and the slots


class _Plan:
    """For one program, size and layout. Nothing is compiled until it is due."""

    def __init__(self, program: Program, extents: tuple[int, ...], by_columns: tuple[bool, bool]) -> None:
        batch, m, n, _ = extents
        self.program, self.atom = program, program.kernel.instruction or program.kernel
        self.is_transposed, self.arithmetic = is_better_transposed(self.atom, m, n), self.atom.arithmetic
        self.by_columns = by_columns[1]
        if self.is_transposed:
            m, n, self.arithmetic, self.by_columns = n, m, swapped(self.arithmetic), not by_columns[0]
        self.picked = ("a" if self.is_transposed else "b") if self.atom.sparse_group else ""
        self.extents = batch, m, n, sum(len(step.ks) for step in program.products.values())
        self.calls = itertools.count(0 if math.prod(self.extents) >= _WORTH_COMPILING else -_CALLS_IN_STEPS)

    def is_due(self) -> bool:
        return next(self.calls) >= 0 and self.blocks.scratch <= _MOST_BYTES

    def _tiles(self, columns: int) -> list[Tile]:
        _, m, n, _ = self.extents
        sorts = {False, self.arithmetic.has_narrow_lanes}
        return [tile_for(self.arithmetic, narrow, m, min(n, columns), self.picked, self.by_columns) for narrow in sorts]

    @cached_property
    def commands(self) -> Commands:
        tiles = self._tiles(_LEAST_COLUMNS) + self._tiles(self.extents[2])
        lanes = min(native.vector_bytes() // 4, *(tile.width for tile in tiles))
        return _commands(self.program, self.is_transposed, self.by_columns, lanes)

    @cached_property
    def options(self) -> tuple[int, tuple[Factor, ...]]:
        factors = (
            Factor(self.commands.role(role), operand.format.code_dtype, ROLES[role].k_per_element(self.atom))
            for role, operand in self.atom.operands.items()
            if ROLES[role].axis("k")
        )
        return self.atom.sparse_group or 0, tuple(sorted(factors))

    @cached_property
    def zeros(self) -> dict[str, Array]:
        rows = {"a_zeros": (self.commands.padding, self.arithmetic.a), "b_zeros": (self.extents[2], self.arithmetic.b)}
        return {
            role: np.broadcast_to(np.zeros(length, fmt.code_dtype), (2, 2, length))
            for role, (length, fmt) in rows.items()
            if self.commands.padding
        }

    @cached_property
    def blocks(self) -> _Blocks:
        (_, m, n, _), commands, b = self.extents, self.commands, self.arithmetic.b.code_dtype
        (rows, columns), is_thin, least_columns = largest_block(m), self._tiles(n)[0].thin, packed_width(b)
        if is_thin and self.by_columns and commands.window_rows:  # so that each column is read from end to end
            columns = 64
        while True:
            sums = max(
                round_up(min(rows, m), x.rows) * round_up(min(columns, n), x.width) for x in self._tiles(columns)
            )
            slots = commands.slots * sums * self.arithmetic.accumulator_dtype.itemsize
            window = commands.window_rows * round_up(min(columns, n), least_columns) * b.itemsize
            is_least = rows <= _LEAST_ROWS and columns <= least_columns
            if is_least or window + slots <= (_THIN_BYTES if is_thin else _MOST_BYTES):
                return _Blocks((rows, columns), window, window + slots)
            if columns > least_columns and (columns > rows or window > slots or rows <= _LEAST_ROWS):
                columns //= 2
            else:
                rows //= 2

    def run(self, job: Job) -> Array:
        commands, arrays, (most, window, scratch) = self.commands, job.operands, self.blocks
        if self.is_transposed:
            arrays = {commands.role(role): codes.swapaxes(1, 2) for role, codes in arrays.items()}
        d = np.empty(self.extents[:3], self.program.result.code_dtype)
        arrays = {**arrays, **self.zeros, "d": d}
        if commands.places is not None:
            arrays["a"] = HOST.gather(arrays["a"], commands.places, 2)
        if self.program.schedule.pieces:
            pieces = [cast_alike(HOST, cast, arrays["a"]) for cast in self.program.pieces(commands.role("a"))]
            arrays |= zip(ARRAYS[ARRAYS.index("a") :], pieces, strict=False)
        arguments = id(commands.table), len(commands.table), window, *map(id, map(arrays.get, ARRAYS))
        run_grid(
            ScheduleKernel,
            self.options,
            self.arithmetic,
            self.extents,
            arguments,
            scratch,
            self.picked,
            most,
            self.by_columns,
        )
        return np.ascontiguousarray(d.swapaxes(1, 2)) if self.is_transposed else d
