"""What a backend is offered to do inside its GEMM kernel."""

from typing import NamedTuple

from ..numerics import Cast, Format
from .memory import Array


class Scales(NamedTuple):
    """A kernel's scales, as codes of the total's format. The part that starts at k has those of k // `block`."""

    a: Array  # (batch, m, blocks)
    b: Array  # (batch, blocks, n), or with a column for each SCALE_TILE of those
    block: int
    first: str  # both: total = fma(part, a * b, total); a: fma(part * a, b, total); b: fma(part * b, a, total)


class Fusion(NamedTuple):
    """Parts of K, an epilogue, or both. A NaN in the total is the model's own."""

    every: int | None  # K is cut from its start into parts of this length, a multiple of the atom's K
    total: Format  # parts start from zero, and are added in order in this format, to C or +0
    scales: Scales | None
    epilogue: Cast | None
    operands: tuple[Array, ...]  # the epilogue's: None for the total, NumPy scalars, and (batch, m, n) once broadcast
    result: Format
