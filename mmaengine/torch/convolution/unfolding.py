"""Convolutions of any rank, and their gradients, as products over an input that is unfolded a little at a time."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import torch
from torch._prims_common import suggest_memory_format
from torch.nn.functional import pad

from ...runtime.drivers.native import thread_count
from ...support import ceil_div, slices
from ..boxes import boxes
from ..report import Tensor

# Elements of the unfolded input: what a core's cache holds, and what fills a GPU.
_AT_ONCE_FOR_A_THREAD, _AT_ONCE = 1 << 19, 1 << 25
_FEWEST_ROWS = 256  # that repay decoding the filters again


class Geometry(NamedTuple):
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int


class Blocks(NamedTuple):
    """Zeros fill the channels, and each row of the filter, to multiples of these."""

    channels: int
    taps: int = 1


class Unfolded:
    """A (groups, places, K) matrix that is never whole in memory, and the (groups, K, outputs) one of the filters.

    K runs through blocks of channels, within a block through the filter's taps, and within a tap through the block.
    """

    def __init__(self, x: Tensor, weight: Tensor, geometry: Geometry, blocks: Blocks) -> None:
        rank, block = x.dim() - 2, blocks.channels
        before, after = geometry.padding, list(geometry.padding)
        if more_taps := -weight.shape[-1] % blocks.taps:
            weight = pad(weight, (0, more_taps))
            after[-1] += more_taps * geometry.dilation[-1]
        x = _in_blocks(x.unflatten(1, (geometry.groups, -1)).transpose(0, 1), 2, block)
        if any(after) or weight.shape[2:].numel() > 1:  # so that each row of a window is one run in memory
            inside = [slice(side, side + extent) for side, extent in zip(before, x.shape[3:-1], strict=True)]
            padded = x.new_zeros(*x.shape[:3], *(at.stop + side for at, side in zip(inside, after, strict=True)), block)
            padded[(..., *inside, slice(None))] = x
            x = padded
        for axis, taps in enumerate(weight.shape[2:]):
            spacing = geometry.dilation[axis]
            x = x.unfold(3 + axis, (taps - 1) * spacing + 1, geometry.stride[axis])[..., ::spacing]
        # The groups, the places, the blocks, the taps, and a block's channels.
        self.windows = x.movedim(3 + rank, -1).movedim(2, 2 + rank)
        self._weight = weight
        self.places = self.windows.shape[1 : 2 + rank]  # the batch, then the output's extents

    @cached_property
    def filters(self) -> Tensor:
        groups = len(self.windows)
        return _in_blocks(self._weight, 1, self.windows.shape[-1]).reshape(groups, len(self._weight) // groups, -1).mT

    def rows(self, places: Tensor) -> Tensor:
        """For places numbered as in a flattened array."""
        indices: list[Tensor] = []
        for extent in reversed(self.places):
            indices.insert(0, places % extent)
            places = places // extent
        return self.windows[(slice(None), *indices)].flatten(2)


def _in_blocks(x: Tensor, axis: int, block: int) -> Tensor:
    """The axis counts blocks, and a new last one runs through each."""
    if missing := -x.shape[axis] % block:
        x = pad(x, (0, 0) * (x.dim() - 1 - axis) + (0, missing))
    return x.unflatten(axis, (-1, block)).movedim(axis + 1, -1)


Multiply = Callable[[Tensor, Tensor], Tensor]
Correlate = Callable[[Tensor, Tensor, Geometry], Tensor]


def correlate(multiply: Multiply, blocks: Blocks, x: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """What PyTorch calls a convolution, laid out as it would be."""
    at_once = min(_AT_ONCE_FOR_A_THREAD * thread_count(), _AT_ONCE) if x.is_cpu else _AT_ONCE
    batches = slices(len(x), ceil_div(4 * at_once, x.shape[1:].numel()))  # whose images are padded together
    first = Unfolded(x[batches[0]], weight, geometry, blocks)
    groups, k, outputs = first.filters.shape
    shape = (len(x), len(weight), *first.places[1:])
    result = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout_of(x, weight))
    row = groups * max(k, outputs)
    most_rows = max(min(max(at_once, _FEWEST_ROWS * row), _AT_ONCE) // row, 1)
    for batch in batches:
        unfolded = Unfolded(x[batch], weight, geometry, blocks) if batch.start else first
        by_group = result[batch].unflatten(1, (groups, -1)).transpose(0, 1).movedim(2, -1)
        for box in boxes(unfolded.places, most_rows):
            rows, part = unfolded.windows[(slice(None), *box)], by_group[(slice(None), *box)]
            part.copy_(multiply(rows.reshape(groups, -1, k), first.filters).view(part.shape))
    return result


def band_of(x: Tensor, taps: int, geometry: Geometry, rows: slice) -> tuple[Tensor, Geometry]:
    """The input and the geometry that give only those rows of the result. A filter has `taps` along them."""
    step, side, spacing = (each[0] for each in geometry[:3])
    x = pad(x, (0, 0) * (x.dim() - 3) + (side, side))
    band = x[:, :, rows.start * step : (rows.stop - 1) * step + (taps - 1) * spacing + 1]
    return band, geometry._replace(padding=[0, *geometry.padding[1:]])


def layout_of(x: Tensor, weight: Tensor) -> Any:
    """Channels come last if the input or the filter has them so."""
    return _layout(x.shape, x.stride()) or _layout(weight.shape, weight.stride()) or torch.contiguous_format


@lru_cache(1024)
def _layout(shape: Sequence[int], strides: Sequence[int]) -> Any:
    layout = suggest_memory_format(torch.empty_strided(shape, strides, device="meta"))
    return None if layout == torch.contiguous_format else layout


def transposed(correlate: Correlate, x: Tensor, weight: Tensor, geometry: Geometry, extents: Sequence[int]) -> Tensor:
    """A transposed convolution, or the gradient of a plain one's input, with a result of those extents.

    Each tap reaches only one place in `stride`, so the taps that share their places make a convolution of their own.
    """
    stride, padding, dilation, groups = geometry
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    periods = [step // math.gcd(step, spacing) for step, spacing in zip(stride, dilation, strict=True)]
    spacings = [spacing // math.gcd(step, spacing) for step, spacing in zip(stride, dilation, strict=True)]
    result = x.new_zeros(len(x), len(weight), *(n + 2 * side for n, side in zip(extents, padding, strict=True)))
    for firsts in itertools.product(*map(range, map(min, periods, weight.shape[2:]))):
        taps = weight[_spaced(firsts, periods)].flip(list(range(2, x.dim())))
        reach = [(count - 1) * spacing for count, spacing in zip(taps.shape[2:], spacings, strict=True)]
        part = correlate(x, taps, Geometry([1] * len(stride), reach, spacings, groups))
        starts = [first * spacing for first, spacing in zip(firsts, dilation, strict=True)]
        _corner(result[_spaced(starts, stride)], part.shape[2:]).copy_(part)
    return _corner(result[_spaced(padding, [1] * len(stride))], extents)


def filter_gradient(correlate: Correlate, x: Tensor, gradient: Tensor, geometry: Geometry, taps: Any) -> Tensor:
    """A convolution too: of the input by the result's gradient, with the batch as its channels."""
    stride, padding, dilation, groups = geometry
    x = x.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    result = correlate(x, gradient.transpose(0, 1), Geometry(dilation, padding, stride, groups))
    return _corner(result.transpose(0, 1), taps)


def _spaced(starts: Sequence[int], steps: Sequence[int]) -> tuple[Any, ...]:
    return (..., *(slice(start, None, step) for start, step in zip(starts, steps, strict=True)))


def _corner(x: Tensor, extents: Sequence[int]) -> Tensor:
    return x[(..., *map(slice, extents))]
