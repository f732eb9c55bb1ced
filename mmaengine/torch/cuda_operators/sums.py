"""`sum` and `mean`. PyTorch's CUDA kernel shares out the terms by the tensor's shape and strides."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ...support import ceil_div, slices
from ..report import Tensor
from .threads import WARP, across_block, by_halves, in_order, misalignments, power_of_two_below, steps_of
from .values import TYPES, Array, computed, narrowed, times, widened

_BLOCK = 512  # the most threads in one
_LONGEST_RUN = 8
_SUMS = 4  # that each thread keeps
_FEW, _MANY = 16, 256  # terms for one thread
_PROCESSORS, _THREADS_OF_EACH = 132, 2048  # of an H100 SXM; they matter only where several blocks share one sum


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int  # past a whole run
    itemsize: int


class _Axis(NamedTuple):
    extent: int
    stride: int


class _Plan(NamedTuple):
    """The threads that share one sum are `width` by `height` in each of `blocks`."""

    width: int
    height: int
    blocks: int
    run: int  # the adjacent terms that a thread reads at once
    is_along_x: bool


def _merged(x: _Layout, dims: list[int]) -> list[_Axis]:
    """The dimensions, fastest first, with neighbours in memory made one."""
    axes: list[_Axis] = []
    for dim in dims:
        if axes and axes[-1].extent * axes[-1].stride == x.strides[dim]:
            axes[-1] = _Axis(axes[-1].extent * x.shape[dim], axes[-1].stride)
        elif x.shape[dim] > 1:
            axes.append(_Axis(x.shape[dim], x.strides[dim]))
    return axes


def _plan(x: _Layout, summed: list[_Axis], kept: list[_Axis]) -> _Plan:
    terms, outputs = (math.prod(axis.extent for axis in axes) for axes in (summed, kept))
    is_along_x = not (kept and summed) or summed[0].stride < kept[0].stride
    run = outputs_at_once = 1
    if is_along_x and terms >= 128 and summed == [(terms, 1)]:
        run = 16 // x.itemsize
    elif not is_along_x and kept[0].stride == 1:
        outputs_at_once = math.gcd(4, x.offset, kept[0].extent, *(axis.stride for axis in summed + kept[1:]))
    groups, most = outputs // outputs_at_once, _BLOCK // outputs_at_once
    along_x, along_y = (terms // run, outputs) if is_along_x else (groups, terms)
    height = min(power_of_two_below(along_y), most // min(power_of_two_below(along_x), WARP))
    width = min(power_of_two_below(along_x), most // height)
    sharing = width if is_along_x else 1
    if ceil_div(terms, sharing) < min(height * _FEW, _MANY):
        return _Plan(sharing, 1, 1, run, is_along_x)
    each, blocks = ceil_div(terms, sharing * height), 1
    grid = groups if is_along_x else ceil_div(groups, width)
    enough = _PROCESSORS * (_THREADS_OF_EACH // (width * height))
    if each >= _MANY and grid <= enough:
        blocks = max(min(ceil_div(enough, grid), ceil_div(each, _FEW)), ceil_div(each, _MANY))
    return _Plan(sharing, height, blocks, run, is_along_x)


def _sums_of_runs(rows: Array, threads: int, run: int, shift: int) -> Array:
    """A thread has a sum for each place in a run. The first sum also takes what lies outside the aligned runs."""
    head = -shift % run
    end = head + (rows.shape[1] - head) // run * run
    sums = np.zeros((len(rows), threads, run), np.float32)
    if head:
        sums[:, shift : shift + head, 0] += rows[:, :head]
    in_turn, terms = sums.reshape(len(rows), -1), rows[:, head:end]
    for turn in slices(end - head, threads * run):
        in_turn[:, : turn.stop - turn.start] += terms[:, turn]
    if end < rows.shape[1]:
        sums[:, : rows.shape[1] - end, 0] += rows[:, end:]
    return in_order([sums[..., place] for place in range(run)])


@lru_cache(256)
def _arrangement(x: _Layout, dim: tuple[int, ...]) -> tuple[_Plan, list[int], int, dict[int, Any]]:
    """The plan, the axes in the order that makes rows, the number of rows, and those that have each misalignment."""
    backward = range(len(x.shape) - 1, -1, -1)
    dims = {each % len(x.shape) for each in dim or backward}
    summed = sorted((each for each in backward if each in dims), key=x.strides.__getitem__)
    kept = [each for each in range(len(x.shape)) if each not in dims]
    plan, shape = _plan(x, _merged(x, summed), _merged(x, kept[::-1])), [x.shape[each] for each in kept]
    shifts = misalignments(x.offset, shape, [x.strides[each] for each in kept], plan.run)
    by_shift = {shift: shifts == shift for shift in np.unique(shifts).tolist()}
    return plan, kept + summed[::-1], math.prod(shape), by_shift if len(by_shift) > 1 else dict.fromkeys(by_shift, ...)


def _total(x: Tensor, dim: Any) -> Array:
    x = x.reshape(1) if x.dim() == 0 else x
    layout = _Layout(x.shape, x.stride(), x.storage_offset() % _LONGEST_RUN, x.itemsize)
    plan, axes, count, by_shift = _arrangement(layout, tuple(dim or ()))
    rows, threads = widened(x).transpose(axes).reshape(count, -1), plan.width * plan.height * plan.blocks
    if plan.run == 1:
        sums = in_order(steps_of(in_order(steps_of(rows, threads * _SUMS)), threads))
    else:
        sums = np.empty((count, threads), np.float32)
        for shift, these in by_shift.items():
            sums[these] = _sums_of_runs(rows[these], threads, plan.run, shift)
    totals = across_block(sums.reshape(count, plan.blocks, -1), plan.width)
    if plan.blocks == 1:
        return totals[:, 0]
    last = in_order(steps_of(totals, plan.width * plan.height)).reshape(count, plan.height, plan.width)
    return by_halves(by_halves(last.swapaxes(1, 2)))


def _as_read(x: Tensor, dtype: Any) -> Tensor:
    """The kernel widens to float32 as it reads. Any other conversion is made beforehand."""
    return x if x.dtype is dtype or (dtype is torch.float32 and x.dtype in TYPES) else x.to(dtype)


def total(result_type: Any, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return narrowed(_total(_as_read(x, result_type), dim), result_type)


def mean(result_type: Any, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    totals = _total(_as_read(x, result_type), dim)
    return computed(times, result_type, totals, np.float32(totals.size) / np.float32(x.numel()))
