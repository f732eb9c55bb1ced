"""Where a CPU kernel's operands come from, and how B is brought into rows of vectors."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..numerics import Values
from ..support import round_up
from .llvm import quotient, shuffled, splat
from .llvm_function import Buffer
from .trace import as_value

LINE_BYTES = 64
_BYTES_AHEAD = 256
_LONGEST_RUN = 1 << 19  # bytes, that stay in the second-level cache while the run before is read
_LANE_BYTES = 16  # within which a processor's shuffles are cheapest


class Source(Protocol):
    """An operand's codes, counted from the block's corner and from the first k that is to be added."""

    def vector(self, row: Values, column: Values, count: Any, width: int, fill: int = 0) -> Values:
        """`count` codes along a row, and then `fill`. A count may pass `width`. At 0 or less, nothing is read."""


class Strided(NamedTuple):
    """The fastest source."""

    codes: Buffer
    corner: Values
    row_stride: Values
    column_stride: Values

    def at(self, row: Any, column: Any) -> Values:
        return self.corner + row * self.row_stride + column * self.column_stride

    def vector(self, row: Values, column: Values, count: Any, width: int, fill: int = 0) -> Values:
        return self.codes.gather(self.at(row, column), self.column_stride, count, width, fill)

    def address(self, row: Any, column: Any) -> Values:
        return self.codes.address() + self.at(row, column) * self.codes.dtype.itemsize

    def lies_by_columns(self) -> Values:
        return (self.row_stride == 1) & (self.column_stride != 1)


class Panel:
    """Part of B as `depth` rows of whole vectors, which past B's edges are zero. It is a copy only if it must be."""

    def __init__(self, copy: Buffer, width: int, b: Source, corner: Any, extents: Any, depth: Values) -> None:
        """`corner` is its row and column in B, and `extents` are B's."""
        self.f = f = copy.function
        self.copy, self.width, self.b, self.corner, self.extents = copy, width, b, corner, extents
        top, left = corner
        rows = f.now(np.minimum(np.maximum(extents[0] - top, 0), depth))
        columns = f.now(np.minimum(extents[1] - left, width))
        is_whole = f.now((rows == depth) & (columns == width))
        self.codes, self.stride, by_rows = copy, as_value(width, np.int64), as_value(True, bool)
        if isinstance(b, Strided):
            is_run = f.now(b.column_stride == 1)
            in_place = f.now(is_whole & is_run)
            self.codes = f.buffer(np.where(in_place, b.address(top, left), copy.address()), copy.dtype)
            self.stride, by_rows = f.now(np.where(in_place, b.row_stride, width)), ~in_place & is_run
            with f.when(~is_run):
                with f.when(~is_whole), f.loop(0, depth) as k:
                    copy.store(k * width, splat(as_value(0, copy.dtype), width))
                self._copy_columns(b._replace(corner=f.now(b.at(top, left))), rows, columns)
        with f.when(by_rows), f.loop(0, depth) as k:
            copy.store(k * width, b.vector(top + k, left, np.where(k < rows, columns, 0), width))

    def row(self, k: Values) -> Values:
        return self.codes.load(k * self.stride, self.width)

    def prefetcher(self, depth: int, step: Any, thin: bool) -> Callable[[Values, int], None]:
        """What asks memory for a share of a later panel, given a k and how many rows it stands for.

        Panels have this `depth` and go down B if it lies by columns and the product is `thin`. Else they go along
        `step` rows.
        """
        f, b, width, (top, left), (rows, columns) = self.f, self.b, self.width, self.corner, self.extents
        if not isinstance(b, Strided):
            return lambda k, count: None
        size, by_columns = b.codes.dtype.itemsize, f.now(b.lies_by_columns())
        down, across = top + round_up(_BYTES_AHEAD // size, depth), left + round_up(_BYTES_AHEAD // size, width)
        target: Values = np.where(
            by_columns & thin,
            np.where(down < rows, b.address(down, left), b.address(down - rows, left + width)),
            np.where(across < columns, b.address(top, across), b.address(top + step, across - columns)),
        )
        stride: Values = np.where(by_columns, b.column_stride, b.row_stride)
        if thin:  # where the next columns are one run, it is fetched from end to end
            is_one_run = f.now(by_columns & (b.column_stride == rows) & (rows * (width * size) < _LONGEST_RUN))
            target = np.where(is_one_run, b.address(top * width, left + width), target)
            stride, by_columns = np.where(is_one_run, width, stride), f.now(by_columns & ~is_one_run)
        target = f.now(target + (LINE_BYTES - 1))  # the line in which a run starts came with the run before
        stride, parts = f.now(stride * size), max(depth // width, 1)

        def offset(k: Values) -> Values:
            column = quotient(k, parts)
            return np.where(by_columns, column * stride + (k - column * parts) * (width * size), k * stride)

        def prefetch(k: Values, count: int) -> None:
            start = target + offset(k)
            for row in range(count):
                for line in range(0, width * size, LINE_BYTES):
                    f.prefetch(start + (offset(as_value(row, np.int64)) + line))

        return prefetch

    def _copy_columns(self, b: Strided, rows: Values, columns: Values) -> None:
        """Whole cache lines at a time, since those of one panel may all compete for one set of the cache."""
        f, size = self.f, self.copy.dtype.itemsize
        length, together = LINE_BYTES // size, _LANE_BYTES // size
        if together > self.width:
            whole_rows = whole_columns = f.now(as_value(0, np.int64))
        else:
            whole_rows, whole_columns = f.now(np.where(b.row_stride == 1, rows & -length, 0)), columns & -together
            with f.loop(0, whole_columns, together) as left, f.loop(0, whole_rows, length) as top:
                first = b.corner + top + left * b.column_stride
                lines = [b.codes.load(first + lane * b.column_stride, length) for lane in range(together)]
                for k, row in transposed(lines, length):
                    self.copy.store(top * self.width + left + k * self.width, row)
        with f.loop(0, columns) as lane, f.loop(np.where(lane < whole_columns, whole_rows, 0), rows) as k:
            self.copy.store(k * self.width + lane, b.codes.load(b.at(k, lane)))


def transposed(vectors: list[Values], length: int) -> list[tuple[int, Values]]:
    """Each k with the vector of every given one's element k. There are one or two lanes' worth of vectors."""
    dtype, count = vectors[0].dtype, len(vectors)
    places = [np.arange(length) for _ in vectors]  # the k of each element
    for step in range(count.bit_length() - 1):
        run = 1 << step
        span = _LANE_BYTES // dtype.itemsize if run * dtype.itemsize < _LANE_BYTES else length
        halves = np.arange(2 * length).reshape(2, -1, 2, span // run // 2, run).transpose(2, 1, 3, 0, 4).reshape(2, -1)
        pairs = [(at, half) for at in range(count) if not at & run for half in (0, 1)]
        new = {at + half * run: (at, halves[half]) for at, half in pairs}
        vectors = [shuffled(vectors[at], vectors[at + run], order) for _, (at, order) in sorted(new.items())]
        places = [np.concatenate([places[at], places[at + run]])[order] for _, (at, order) in sorted(new.items())]
    return [
        (int(ks[at]), shuffled(vector, vector, range(at, at + count)))
        for vector, ks in zip(vectors, places, strict=True)
        for at in range(0, length, count)
    ]
