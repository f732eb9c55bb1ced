"""Scales that a kernel applies itself: one for a tensor, for each row or column, or for each block."""

import math
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..isa import ROLES, SCALE_OF
from ..numerics import F64, Convert, Format
from ..runtime import SCALE_TILE, Array, Memory
from ..support import ceil_div
from .arrays import Held, held_values, hold
from .conversion import recode
from .shapes import flatten

_ONE = held_values(np.ones((), np.float32))


def fits_exactly(held: Held, fmt: Format) -> bool:
    """Whether a format holds these values. A NaN counts as held."""
    given = recode(held, F64, None, "ieee", "scale")
    codes = recode(
        given, fmt, "nearest_even", "saturate" if not getattr(fmt, "has_nan", False) else "ieee", "scale"
    ).codes
    back = given.memory.apply(Convert(fmt, F64, None, "ieee"), codes)[0].view(np.float64)
    values = given.codes.view(np.float64)
    return bool(((back == values) | (values != values)).all())


def are_by_line(given: dict[str, Any]) -> bool:
    """Whether the scales are wide, for rows of A and columns of B, and each for all of K."""
    scales = {role: hold(given[role], role) for role in SCALE_OF.values()}
    shapes = [(x.codes.shape, ROLES[role].axes.index("k") - 2) for role, x in scales.items() if x.dtype.itemsize > 1]
    return any(math.prod(shape[-2:]) > 1 for shape, _ in shapes) and all(
        len(shape) < 2 or shape[k] == 1 for shape, k in shapes
    )


def block_length(extent: int, count: int, name: str, axis: str) -> int:
    """How many of `extent` share each of `count` scales: a power of two if one fits, and else an equal share."""
    if count == 1:
        return max(extent, 1)
    for length in (1 << (ceil_div(extent, count or 1) - 1).bit_length(), extent // (count or 1)):
        if length and ceil_div(extent, length) == count:
            return length
    raise ArgumentError(
        f"{name} has {count} scales along {axis} = {extent}; expected one for each block of equal size."
    )


def _repeated(memory: Memory, codes: Array, axis: int, times: int, extent: int) -> Array:
    """Each row (axis -2) or column so many times over, up to `extent`."""
    shape = list(codes.shape)
    shape[axis] = extent
    if codes.shape[axis] == 1:
        return memory.xp.broadcast_to(codes, tuple(shape))
    if not codes.size:
        return memory.empty(tuple(shape), codes.dtype)
    return memory.gather(flatten(codes), np.arange(extent) // times, 3 + axis).reshape(shape)


def spread_scales(held: dict[str, Held], keeps_tiles: bool = False) -> int:
    """Give `held` both scales, with one for each row of A or column of B and each block. Returns the k in a block.

    With `keeps_tiles`, B's may be left with one for each SCALE_TILE columns, which a GPU's kernel takes as they are.
    """
    extents = dict(zip("kn", held["b"].codes.shape[-2:], strict=True), m=held["a"].codes.shape[-2])
    counts = {}
    for role in SCALE_OF.values():
        scale, k_axis = held.get(role) or _ONE, ROLES[role].axes.index("k") - 2
        codes, axis, line = scale.codes, -3 - k_axis, ROLES[role].axes[-3 - k_axis]
        if codes.ndim < 2:  # a vector has a scale for each row of A, or each column of B
            codes = codes.reshape((-1, 1) if k_axis == -1 else (1, -1))
        length = block_length(extents[line], codes.shape[axis], role, line.upper())
        is_kept = keeps_tiles and (line, length) == ("n", SCALE_TILE) and min(codes.shape[-2:]) > 1
        if (length > 1 or codes.shape[axis] == 1) and not is_kept:
            codes = _repeated(scale.memory, codes, axis, length, extents[line])
        held[role], counts[role] = scale._replace(codes=codes), codes.shape[k_axis]
    if len(set(counts.values()) - {1}) > 1:
        raise ArgumentError(
            f"scale_a has {counts['scale_a']} scales along K and scale_b {counts['scale_b']}; expected as many."
        )
    role = max(counts, key=counts.__getitem__)
    return block_length(extents["k"], counts[role], role, "K")
