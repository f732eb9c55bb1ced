"""An attention job."""

from typing import NamedTuple

from ...numerics import FloatFormat
from ..memory import Array
from .launch import Extents


class AttentionJob(NamedTuple):
    """Codes in the backend's workplace, as (batch, heads, length, columns). Only the result's rows must be dense."""

    extents: Extents
    q: Array
    k: Array
    v: Array
    mask: Array  # or None
    result: Array  # to be filled
    result_format: FloatFormat
    scale: float
    diagonal: int | None  # if causal, query i sees keys up to i + diagonal
    mask_format: FloatFormat | None  # of a mask that is added
    hidden_score: float | None  # of a boolean one: what it adds where it is False
