"""A job as its kernels take it, whichever processor runs them."""

from collections.abc import Iterator
from typing import NamedTuple

from ...support import ceil_div, track
from ..memory import Array
from .job import AttentionJob
from .launch import Launch
from .softmax import factors_of
from .stages import ROW_TAIL, Form, Sizes

_BYTES_AT_ONCE = 1 << 26


class Call(NamedTuple):
    job: AttentionJob
    launch: Launch
    form: Form

    def tiles(self, rows: int) -> int:
        extents = self.job.extents
        return extents.batch * extents.key_heads * ceil_div(extents.queries * extents.group, rows)

    def work(self, rows: int) -> int:
        """The most multiply-adds for one tile and one part."""
        extents, launch = self.job.extents, self.launch
        return rows * len(launch.parts[0]) * launch.tile.keys * (extents.width + extents.value_width)

    def numbers(self, rows: int) -> tuple[int, ...]:
        """A kernel's arguments before the first tile."""
        job, parts, extents = self.job, self.launch.parts, self.job.extents
        sizes = Sizes(
            *(extents.batch * extents.key_heads, extents.key_heads, extents.group, extents.queries * extents.group),
            *(rows, extents.keys, extents.width, extents.value_width),
            extents.keys if job.diagonal is None else job.diagonal,
            *(len(parts), parts[1].start if len(parts) > 1 else 0, parts[0].step, len(parts[0])),
        )
        has_mask = job.mask is not None
        return *sizes, *factors_of(self.form.softmax, job.scale, has_mask).words()

    def inputs(self) -> tuple[Array, ...]:
        job = self.job
        return (job.q, job.k, job.v) if job.mask is None else (job.q, job.k, job.v, job.mask)

    def part_size(self, rows: int) -> int:
        """The float32s that a tile's parts take."""
        return len(self.launch.parts) * rows * (self.form.line + ROW_TAIL) if len(self.launch.parts) > 1 else 0

    def tiles_at_once(self, rows: int, scratch_bytes: int = 0) -> int:
        """So that the memory for parts, and for each one's scratch, stays bounded."""
        each = 4 * self.part_size(rows) + len(self.launch.parts) * scratch_bytes
        return max(_BYTES_AT_ONCE // each, 1) if each else self.tiles(rows)


def turns(tiles: int, at_once: int) -> Iterator[tuple[int, int]]:
    """The first tile and the count."""
    if tiles <= at_once:  # so that the kernel's own progress shows
        yield 0, tiles
        return
    with track(tiles, "Attending") as advance:
        for first in range(0, tiles, at_once):
            yield first, min(at_once, tiles - first)
            advance(min(at_once, tiles - first))
