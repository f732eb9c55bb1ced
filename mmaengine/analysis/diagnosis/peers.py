"""What correct kernels make of a GEMM: the ways in which they take its inputs, and the results of their orders."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...errors import MMAEngineError
from ...isa import ROLES
from ...numerics import F64, FloatFormat
from ...runtime import Array
from ..problem import INPUT_ROUNDINGS, Inputs, Problem, Side

_FEW_OUTPUTS = 256  # with fewer, one order says little about the error of another


def readings(problem: Problem, side: Side, role: str) -> list[Array]:
    """The values that an operand may be taken as: the side's, those given, and any rounding that is no worse."""
    seen, given = (getattr(inputs(side), role) for inputs in (problem.seen_inputs, problem.inputs))
    found = [seen, given]
    for rounding in INPUT_ROUNDINGS:
        try:
            rounded = problem.converted(side.having(rounding=rounding), role)
        except MMAEngineError:
            continue
        values = getattr(rounded.inputs(side), role)
        if not (abs(values - given) > abs(seen - given)).any():
            found.append(values)
    return [x for at, x in enumerate(found) if not any(np.array_equal(x, y, equal_nan=True) for y in found[:at])]


def other_orders(problem: Problem, side: Side) -> Iterator[Array]:
    """The totals of kernels that cut and order K otherwise. The orders that tend to err most come first."""
    chain = side.unrounded.uncut
    if chain != side.unrounded:
        yield problem.values(chain)
    yield problem.values(chain.having(split_k=2))
    blocks = np.arange(problem.k // _block(problem, side))
    rng = np.random.default_rng(0)
    shuffles = [rng.permutation(blocks) for _ in range(1 if np.prod(problem.outputs) > _FEW_OUTPUTS else 6)]
    for order in (blocks[::-1], np.r_[blocks[::2], blocks[1::2]], *shuffles):
        yield _reordered(problem, side, order).values(chain)
    if isinstance(chain.result, FloatFormat):
        yield _one_by_one(problem.seen_inputs(side), np.float64 if chain.result == F64 else np.float32)


def _block(problem: Problem, side: Side) -> int:
    """The k that share a scale, if there is more than one scale along K, and else a sparse group."""
    block = side.kernel.scale_block or 1
    return block if block < problem.k and block > 1 else side.atom.sparse_group or 1


def _reordered(problem: Problem, side: Side, order: Array) -> Problem:
    """With the whole blocks of K in this order."""
    held = dict(problem.held)
    for name, x in problem.held.items():
        if (axis := ROLES[name].axis("k")) and x.codes.shape[axis] > 1:
            size = _block(problem, side) // ROLES[name].k_per_element(side.kernel)
            moved = (order[:, None] * size + np.arange(size)).ravel()
            held[name] = x._replace(codes=x.codes.take(np.r_[moved, len(moved) : x.codes.shape[axis]], axis))
    return replace(problem, held=held)


def _one_by_one(inputs: Inputs, dtype: type) -> Array:
    a, b, total = (x.astype(dtype) for x in inputs)
    for k in range(a.shape[-1]):
        total += a[:, :, k, None] * b[:, None, k]
    return total.astype(np.float64)
