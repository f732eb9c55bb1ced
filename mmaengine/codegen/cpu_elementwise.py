"""The CPU's kernel for a cast."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..numerics import Cast, Values, result_dtype
from .llvm import across_lanes, quotient, splat
from .llvm_function import Buffer, Function, Variable
from .trace import as_value


def lanes_at(codes: Buffer, start: Values, stride: Values, count: Values, width: int) -> Values:
    """`count` elements that lie `stride` apart. Spare lanes repeat the first, since any other filling might be bad."""
    return codes.gather(start, stride, np.where(stride == 0, 0, count), width, fill=codes.load(start))


def elementwise_kernel(
    function: Cast, dtypes: Sequence[np.dtype[Any]], dimensions: int, width: int
) -> tuple[Function, Values]:
    """Gives elements `first` to `last` of a contiguous array, and returns whether any was bad.

    Its arguments are that array, the inputs, the extents, and each input's strides.
    """
    f = Function()
    output, inputs = f.array(result_dtype(function, *dtypes))[0], [f.array(dtype)[0] for dtype in dtypes]
    extents, *strides = ([f.argument() for _ in range(dimensions)] for _ in range(1 + len(inputs)))
    any_bad, done = Variable(f, splat(as_value(False, bool), width)), Variable(f, f.first)
    with f.repeat(lambda: done.get() < f.last):
        first = rest = done.get()
        index: list[Values] = []
        for extent in extents[:0:-1]:
            higher = quotient(rest, extent)
            index, rest = [rest - higher * extent, *index], higher
        index = [rest, *index]
        starts = [f.now(sum(at * step for at, step in zip(index, steps, strict=True))) for steps in strides]
        length = f.now(np.minimum(extents[-1] - index[-1], f.last - first))
        with f.loop(0, length, width) as at:
            vectors = (
                lanes_at(codes, start + at * steps[-1], steps[-1], length - at, width)
                for codes, start, steps in zip(inputs, starts, strides, strict=True)
            )
            result, bad = function(*vectors)
            output.store_first(first + at, result, length - at, width)
            any_bad.set(any_bad.get() | bad)
        done.set(first + length)
    return f, across_lanes(any_bad.get(), "or").astype(np.int64)
