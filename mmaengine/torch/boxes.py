"""Boxes of an array's elements, as indices."""

import math
from collections.abc import Sequence

import numpy as np

from ..support import ceil_div, slices

Box = tuple[slice, ...]  # of the first axes. The rest are whole.


def boxes(extents: Sequence[int], most: int) -> list[Box]:
    """Nearly equal ones that cover the array, of at most so many elements."""
    first, *others = extents
    if (inner := math.prod(others)) > most:
        return [(at, *box) for at in slices(first, 1) for box in boxes(others, most)]
    return [(at,) for at in slices(first, ceil_div(first, ceil_div(first, most // inner)))]


def random_box(extents: Sequence[int], grains: Sequence[int], share: float, rng: np.random.Generator) -> Box:
    """About that share of the array, if the grains allow. Along each axis it starts at a multiple of the grain."""
    box = []
    for extent, grain in zip(extents, grains, strict=True):
        length = min(max(int(share * extent / grain), 1) * grain, extent)
        start = int(rng.integers(extent)) // length * length
        box.append(slice(start, min(start + length, extent)))
        share *= extent / length
    return tuple(box)
