"""How an elementwise kernel steps through arrays that broadcast together."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

Axes = tuple[int, ...]


class Steps(NamedTuple):
    shape: Axes  # of the result
    extents: Axes  # with neighbouring axes merged wherever every array allows it
    strides: tuple[Axes, ...]  # each array's along those, in elements


@lru_cache(4096)
def steps_through(*arrays: tuple[Axes, Axes, int], at_least: int = 1) -> Steps:
    """Each array is its shape, its strides in bytes and the size of an element. There are `at_least` so many axes."""
    shape = np.broadcast_shapes(*(own for own, _, _ in arrays))
    extents: list[int] = []
    by_axis: list[list[int]] = []
    for axis, extent in enumerate(shape, -len(shape)):
        steps = [strides[axis] // size if -axis <= len(own) and own[axis] > 1 else 0 for own, strides, size in arrays]
        if extent == 1:
            continue
        if extents and by_axis[-1] == [step * extent for step in steps]:
            extent *= extents.pop()
            by_axis.pop()
        extents.append(extent)
        by_axis.append(steps)
    missing = max(at_least - len(extents), 0)
    return Steps(shape, (*[1] * missing, *extents), tuple(zip(*[[0] * len(arrays)] * missing, *by_axis, strict=True)))
