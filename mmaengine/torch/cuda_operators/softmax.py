"""`softmax` and `log_softmax`, for which PyTorch has a CUDA kernel for each range of lengths."""

import math
from typing import Any

import numpy as np

from ...numerics import SpecialUnit, Values, libdevice
from ..report import Tensor
from .threads import WARP, across_block, by_halves, in_order, misalignments, power_of_two_below, steps_of
from .values import Array, computed, evaluate, over, widened

_BLOCK = 1024
_LONGEST_IN_REGISTERS = 9 * _BLOCK
_SHARED_BYTES = 48 * 1024 - 4 * WARP  # what a row may fill


def _sums_of_long_rows(rows: Array, run: int, shift: int) -> Array:
    """Single terms as far as the first aligned run, then whole turns of runs, then single terms again."""
    head = _BLOCK - shift if shift else 0
    end = head + (rows.shape[1] - head) // (_BLOCK * run) * (_BLOCK * run)
    first = steps_of(np.pad(rows[:, :head], ((0, 0), (shift, 0))), _BLOCK)
    return in_order(first + steps_of(rows[:, head:end], _BLOCK, run) + steps_of(rows[:, end:], _BLOCK))


def _along_rows(rows: Array, x: Tensor, widens: bool) -> Array:
    length, run = rows.shape[1], 16 // x.itemsize
    if length <= (1024 if widens else 2048):
        return by_halves(in_order(steps_of(rows, WARP)))
    if length <= _LONGEST_IN_REGISTERS and not widens:
        return across_block(in_order(steps_of(rows, _BLOCK)))
    shifts = misalignments(x.storage_offset() if x.is_contiguous() else 0, [len(rows)], [length], run)
    if length * x.itemsize < _SHARED_BYTES and length % run == 0 and shifts[0] == 0:
        return across_block(in_order(steps_of(rows, _BLOCK, run)))
    sums = np.empty((len(rows), _BLOCK), np.float32)
    for shift in set(shifts.tolist()):
        sums[shifts == shift] = _sums_of_long_rows(rows[shifts == shift], run, shift)
    return across_block(sums)


def _along_columns(rows: Array, columns: int) -> Array:
    is_shared = columns <= 64 <= rows.shape[1]
    threads = power_of_two_below(min(_BLOCK // columns, rows.shape[1])) if is_shared else 1
    return by_halves(in_order(steps_of(rows, threads)))


def _term(unit: SpecialUnit, x: Values, peak: Values) -> Values:
    return libdevice.exp(unit, x - peak)


def _logarithm(unit: SpecialUnit, x: Values, peak: Values, of_sum: Values) -> Values:
    return x - peak - of_sum


def softmax(is_log: bool, result_type: Any, x: Tensor, dim: int, widens: bool = False) -> Tensor:
    """With `widens`, the kernel reads f16 and writes float32."""
    x = x.reshape(1) if x.dim() == 0 else x
    values = np.moveaxis(widened(x), dim, -1)
    rows = values.reshape(-1, values.shape[-1])
    peaks = rows.max(1, keepdims=True)
    terms, columns = evaluate(_term, rows, peaks), math.prod(x.shape[dim % x.dim() + 1 :])
    sums = (_along_rows(terms, x, widens) if columns == 1 else _along_columns(terms, columns))[:, None]
    if is_log:
        result = computed(_logarithm, result_type, rows, peaks, evaluate(libdevice.log, sums))
    else:
        result = computed(over, result_type, terms, sums)
    return result.reshape(values.shape).movedim(-1, dim)


def safe_softmax(result_type: Any, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """That of PyTorch's unfused attention, which gives zeros for a row that is wholly masked."""
    return softmax(False, result_type, x.to(result_type), dim).masked_fill(x.isneginf().all(dim, keepdim=True), 0)


def widening(is_log: bool, result_type: Any, x: Tensor, dim: int, dtype: Any) -> Tensor:
    return softmax(is_log, result_type, x, dim, widens=True)
