"""The shapes of a call's operands: checking them, and flattening their batches."""

import math
import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise, product

import numpy as np

from ..errors import ArgumentError
from ..isa import FACTORS, ROLES, SCALE_OF, Atom
from ..runtime import Array, Memory
from ..support import slices

Dimensions = tuple[int, ...]
_BYTES_AT_ONCE = 1 << 22


def check_matrices(shapes: Mapping[str, Dimensions]) -> None:
    for name in "ab":
        if len(shapes.get(name, ())) < 2:
            raise ArgumentError(
                f"{name} has shape {shapes.get(name)}; expected a matrix or a batch of them. "
                "Write a vector as a row, a[None, :], or a column, b[:, None]."
            )


def check_tile(atom: Atom, shapes: Mapping[str, Dimensions]) -> None:
    _check_sparsity(atom, shapes)
    (m, kept), (k, n) = map(atom.operand_shape, FACTORS)
    if shapes["a"][-2:] != (m, kept) or shapes["b"][-2:] != (k, n):
        raise ArgumentError(
            f"a has shape {shapes['a']} and b {shapes['b']}, but {atom.name} takes (..., {m}, {kept}) and "
            f"(..., {k}, {n}). For other sizes use gemm."
        )


def _check_sparsity(atom: Atom, shapes: Mapping[str, Dimensions]) -> None:
    if atom.sparse_group and "index" not in shapes:
        raise ArgumentError(
            f"{atom.name} is sparse. Take kept, index = compress(a, atom), and pass kept and index=index."
        )
    if "index" in shapes and not atom.sparse_group:
        raise ArgumentError(
            f"{atom.name} is not sparse. Choose one that is, such as `mmaengine list '*_SPARSE*'` shows, or drop index."
        )
    if atom.sparse_group and 2 * shapes["a"][-1] != shapes["b"][-2]:
        raise ArgumentError(
            f"a has shape {shapes['a']} and b {shapes['b']}: a holds the kept values, so its columns must be half as "
            "many as b's rows."
        )


def extents_of(atom: Atom, shapes: Mapping[str, Dimensions]) -> tuple[Dimensions, dict[str, tuple[int, int]]]:
    """The batch's shape, and each operand's rows and columns."""
    _check_sparsity(atom, shapes)
    (m, columns), (k, n) = shapes["a"][-2:], shapes["b"][-2:]
    if k != columns and not atom.sparse_group:
        raise ArgumentError(f"a has shape {shapes['a']} and b {shapes['b']}: a's columns must be as many as b's rows.")
    if k > atom.shape.k:
        (atom.instruction or atom).check_chains(in_registers=False)
    extents = {role: ROLES[role].shape(atom, m, n, k) for role in atom.operands if role != "d"}
    if {"c", *shapes} != set(extents):
        takes = "is block-scaled: pass both" if atom.scale_block else "is not block-scaled: choose one that is, or drop"
        raise ArgumentError(f"{atom.name} {takes} scale_a and scale_b.")
    for name, shape in shapes.items():
        may_spread = "k" not in ROLES[name].axes or (atom.scales_in_kernel and name in SCALE_OF.values())
        spreads = may_spread and all(x in (1, y) for x, y in zip(shape[::-1], extents[name][::-1], strict=False))
        if shape[-2:] != extents[name] and not spreads:
            raise ArgumentError(f"{name} has shape {shape}; expected (..., {extents[name][0]}, {extents[name][1]}).")
    try:
        batch = np.broadcast_shapes(*(shape[:-2] for shape in shapes.values()))
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ArgumentError(f"The batches of these shapes do not broadcast: {listed}.") from None
    if math.prod(batch) * m * n > sys.maxsize // 8:
        raise ArgumentError(f"The result would have shape {(*batch, m, n)}, which no memory holds.")
    return batch, extents


def stack(codes: Array, memory: Memory, batch: Dimensions, extents: tuple[int, int]) -> Array:
    """As (batch, rows, columns), without a copy where strides allow."""
    if codes.shape != batch + extents:
        codes = memory.xp.broadcast_to(codes, batch + extents)
    return flatten(codes)


def flatten(codes: Array) -> Array:
    """With one batch axis."""
    if codes.ndim == 2:
        return codes[None]
    return codes if codes.ndim == 3 else codes.reshape((math.prod(codes.shape[:-2]), *codes.shape[-2:]))


def batch_pieces(arrays: Sequence[Array], batch: Dimensions) -> list[tuple[slice, ...]]:
    """Indices that cover a batch of several axes, such that `stack` copies little of what is broadcast."""
    spread = [x for x in arrays if not _flattens(x, batch) and 0 in x.strides[: len(batch)]]
    entry_bytes = sum(math.prod(x.shape[len(batch) :]) * x.itemsize for x in spread)
    if math.prod(batch) * entry_bytes <= _BYTES_AT_ONCE:
        return [()]
    # One axis alone is never copied, so a large entry goes along the longest.
    sizes, room = [1] * len(batch), _BYTES_AT_ONCE // entry_bytes
    for axis in sorted(range(len(batch)), key=lambda axis: -batch[axis]):
        sizes[axis] = batch[axis] if max(sizes) == 1 else min(batch[axis], max(room // math.prod(sizes), 1))
    return list(product(*map(slices, batch, sizes)))


def _flattens(array: Array, batch: Dimensions) -> bool:
    steps = [(extent, stride) for extent, stride in zip(batch, array.strides, strict=False) if extent > 1]
    return all(outer == extent * stride for (_, outer), (extent, stride) in pairwise(steps))
