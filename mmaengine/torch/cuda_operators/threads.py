"""The orders in which a block of CUDA threads adds up a row. Rows run along the first axis."""

from collections.abc import Callable

import numpy as np

from ...support import ceil_div
from .values import Array

WARP = 32


def _dealt(rows: Array, threads: int, run: int = 1) -> Array:
    """(rows, turns, threads, run): the threads take runs of elements in turn. Zeros fill the last turn."""
    turns = ceil_div(rows.shape[1], threads * run)
    if rows.shape[1] != turns * threads * run:
        padded = np.zeros((len(rows), turns * threads * run), rows.dtype)
        padded[:, : rows.shape[1]] = rows
        rows = padded
    return rows.reshape(len(rows), turns, threads, run)


def steps_of(rows: Array, threads: int, run: int = 1) -> list[Array]:
    """What each thread reads next, as arrays of (rows, threads)."""
    turns = _dealt(rows, threads, run)
    return [turns[:, turn, :, place] for turn in range(turns.shape[1]) for place in range(run)]


def in_order(terms: list[Array]) -> Array:
    total = terms[0] + np.float32(0)
    for term in terms[1:]:
        total += term
    return total


def by_halves(values: Array, join: Callable[[Array, Array], Array] = np.add) -> Array:
    """Along the last axis, whose length is a power of two: the lower half takes in the upper, until one is left."""
    while (half := values.shape[-1] // 2) > 0:
        values = join(values[..., :half], values[..., half:])
    return values[..., 0]


def across_block(values: Array, width: int = WARP, join: Callable[[Array, Array], Array] = np.add) -> Array:
    """Along the last axis: by halves within each `width` of threads, then by halves across those."""
    return by_halves(by_halves(values.reshape(*values.shape[:-1], -1, width), join), join)


def power_of_two_below(count: int) -> int:
    """The largest that is no larger, and at least 1."""
    return 1 << (max(count, 1).bit_length() - 1)


def misalignments(x_offset: int, shape: list[int], strides: list[int], run: int) -> Array:
    """For each row, how far its first element lies past a whole run in memory."""
    offsets = np.array(x_offset)
    for extent, stride in zip(shape, strides, strict=True):
        offsets = offsets[..., None] + np.arange(extent) * stride
    return offsets.reshape(-1) % run
