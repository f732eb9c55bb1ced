"""Layer norm, RMS norm, and batch norm with running statistics."""

import math
from typing import Any

import numpy as np
import torch
from torch._prims_common import suggest_memory_format

from ...numerics import Values, fused_multiply_add, libdevice
from ..report import Tensor
from .threads import across_block, steps_of
from .values import Array, UnknownKernelError, computed, evaluate, fused, multiply_add, widened

_THREADS, _RUN = 128, 4


def _rows(x: Tensor, shape: list[int], *parameters: Tensor) -> Array:
    offsets = [each.storage_offset() for each in (x, *parameters) if each is not None and each.is_contiguous()]
    if math.gcd(_RUN, math.prod(shape), *offsets) != _RUN:
        raise UnknownKernelError(f"its rows are not whole, aligned runs of {_RUN}")
    return widened(x).reshape(-1, math.prod(shape))


def _inverse_root(variance: Array, eps: float) -> Array:
    return evaluate(libdevice.rsqrt, variance + np.float32(eps))


def _joined(own: Array, other: Array) -> Array:
    """Chan's formula, on stacks of a mean, a sum of squared deviations and a count."""
    (own_mean, own_squares, own_count), (mean, squares, count) = own, other
    total = count + own_count
    inverse, gap = 1 / np.maximum(total, 1), own_mean - mean
    own_share = own_count * inverse
    joint_mean = fused(count * inverse, mean, own_share * own_mean)
    return np.stack([joint_mean, fused(gap * gap * count, own_share, squares + own_squares), total])


def _moments(rows: Array) -> tuple[Array, Array]:
    """Each row's mean and variance. A thread keeps its own by Welford's method."""
    state = np.zeros((3, len(rows), _THREADS), np.float32)
    for done, values in enumerate(steps_of(rows, _THREADS, _RUN)):
        busy = slice(rows.shape[1] // _RUN - done // _RUN * _THREADS)
        (mean, squares, count), values = state[:, :, busy], values[:, busy]
        gap = values - mean
        mean[:] = fused(gap, 1 / np.float32(done + 1), mean)
        squares[:] = fused(gap, values - mean, squares)
        count += 1
    mean, squares, _ = across_block(state, join=_joined)[..., None]
    return mean, squares / np.float32(rows.shape[1])


def layer_norm(dtype: Any, x: Tensor, shape: list[int], weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    if weight is None and bias is not None:  # the compiler fuses some of those additions, and not others
        raise UnknownKernelError("it has a bias but no weight")
    rows = _rows(x, shape, weight, bias)
    mean, variance = _moments(rows)
    scale = np.float32(1) if weight is None else weight.reshape(-1)
    operands = rows, mean, _inverse_root(variance, eps), scale
    return (
        computed(_scaled, dtype, *operands) if bias is None else computed(_shifted, dtype, *operands, bias.reshape(-1))
    )


def _scaled(unit: Any, x: Values, centre: Values, first: Values, second: Values) -> Values:
    return (x - centre) * first * second


def _shifted(unit: Any, x: Values, centre: Values, first: Values, second: Values, shift: Values) -> Values:
    return fused_multiply_add((x - centre) * first, second, shift)


def rms_norm(dtype: Any, x: Tensor, shape: list[int], weight: Tensor = None, eps: float | None = None) -> Tensor:
    if weight is not None and weight.dtype != x.dtype:
        raise UnknownKernelError("its weight has another type than its input")
    rows = _rows(x, shape, weight)
    squares = np.zeros((len(rows), _THREADS), np.float32)
    for values in steps_of(rows, _THREADS, _RUN):
        squares = fused(values, values, squares)
    mean_square = across_block(squares)[:, None] / np.float32(rows.shape[1])
    inverse = _inverse_root(mean_square, 2.0**-23 if eps is None else eps)
    return computed(
        _scaled, dtype, rows, np.float32(0), inverse, np.float32(1) if weight is None else weight.reshape(-1)
    )


def batch_norm(
    dtype: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if training:
        raise UnknownKernelError("it takes the statistics of its batch")

    def by_channel(parameter: Tensor, absent: float = 0) -> Any:
        return np.float32(absent) if parameter is None else widened(parameter).reshape(-1, *[1] * (x.dim() - 2))

    scale, centre, shift = by_channel(weight, 1), by_channel(mean), by_channel(bias)
    inverse = _inverse_root(by_channel(variance), eps)
    is_cudnns = weight is not None and bias is not None and weight.dtype == torch.float32 and dtype != torch.bfloat16
    if is_cudnns and suggest_memory_format(x) != torch.contiguous_format:
        return computed(multiply_add, dtype, x, scale * inverse, fused(-centre * scale, inverse, shift))
    return computed(_shifted, dtype, x, centre, scale, inverse, shift)
