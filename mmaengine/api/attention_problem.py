"""The problem that `attention`'s arguments pose, whatever computes it."""

import math
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from ..errors import ArgumentError, OperandTypeError
from ..numerics import F32, FloatFormat
from ..runtime import HOST
from ..runtime.attention.launch import Extents
from .arrays import Held, Home, home_of, selected
from .calls import hold_operands
from .conversion import format_of
from .shapes import Dimensions

Causal = bool | Literal["top_left", "bottom_right"]


class Attention(NamedTuple):
    held: dict[str, Held]
    home: Home
    batch: Dimensions
    shape: Dimensions  # the result's
    extents: Extents
    scale: float
    diagonal: int | None  # if causal, query i sees keys up to i + diagonal

    @classmethod
    def of(cls, q: Any, k: Any, v: Any, mask: Any, causal: Causal, scale: float | None) -> "Attention":
        given = {"q": q, "k": k, "v": v, "mask": mask}
        home = home_of(given)
        with selected(home):
            held = hold_operands(given)
        batch, shape, extents = _extents(*[(name, x.codes.shape) for name, x in held.items()])
        if mask is not None and held["mask"].dtype != bool and not _float_format(held["mask"]):
            raise OperandTypeError(
                f"mask has dtype {held['mask'].dtype}, which could be either kind. Pass booleans that are True where a "
                "query sees a key, or floats to add to the scores."
            )
        return cls(held, home, batch, shape, extents, _scale(scale, extents.width), _diagonal(causal, extents))

    def held_on_host(self) -> dict[str, Held]:
        """What is broadcast stays so."""
        with selected(self.home):
            return {
                name: Held(np.broadcast_to(HOST.take(x.memory.compact(x.codes), x.memory), x.codes.shape), x.dtype)
                for name, x in self.held.items()
            }

    @property
    def mask_format(self) -> FloatFormat | None:
        """Of a mask that is added."""
        return _float_format(self.held["mask"]) if "mask" in self.held else None


def _float_format(held: Held) -> FloatFormat | None:
    return fmt if isinstance(fmt := format_of(held.dtype), FloatFormat) else None


@lru_cache(1024)
def _extents(*named: tuple[str, Dimensions]) -> tuple[Dimensions, Dimensions, Extents]:
    """The batch and the result's shape, too."""
    shapes = dict(named)
    for name in "qkv":
        if len(shapes.get(name, ())) < 2:
            raise ArgumentError(f"{name} has shape {shapes.get(name)}; expected (..., heads, length, width).")
    listed = ", ".join(f"{name} {shapes[name]}" for name in "qkv") + ", as (..., heads, length, width)"
    (heads, queries, width), (of_k, keys, key_width), (of_v, values, value_width) = (
        (1, *shapes[name])[-3:] for name in "qkv"
    )
    key_heads = of_v if of_k == 1 else of_k
    heads = key_heads if heads == 1 else heads
    if width != key_width or width == 0:
        raise ArgumentError(f"q and k must have one width, of at least 1: {listed}.")
    if keys != values:
        raise ArgumentError(f"k and v must have one length: {listed}.")
    if of_v not in (1, key_heads) or (heads % key_heads if key_heads else heads):
        raise ArgumentError(f"k and v must have one number of heads, which divides q's: {listed}.")
    try:
        batch = np.broadcast_shapes(*(shapes[name][:-3] for name in "qkv"))
    except ValueError:
        raise ArgumentError(f"The batches of these shapes do not broadcast: {listed}.") from None
    scores, mask = (*batch, heads, queries, keys), shapes.get("mask", ())
    if len(mask) > len(scores) or any(x not in (1, y) for x, y in zip(mask[::-1], scores[::-1], strict=False)):
        raise ArgumentError(
            f"mask has shape {mask}, which does not broadcast to the scores' {scores}. "
            "A mask of (batch, keys) is mask[:, None, None, :]."
        )
    shape = (*batch, heads, queries, value_width)[-max(len(shapes[name]) for name in "qkv") :]
    return batch, shape, Extents(math.prod(batch), heads, key_heads, queries, keys, width, value_width)


def _scale(scale: Any, width: int) -> float:
    if scale is None:
        return 1 / math.sqrt(width)
    number = scale.item() if getattr(scale, "shape", None) == () else scale
    if isinstance(number, bool) or not isinstance(number, Real) or not abs(float(number)) <= F32.max:
        raise ArgumentError(f"scale is {scale!r}; expected a finite number.")
    return float(number)


def _diagonal(causal: Any, extents: Extents) -> int | None:
    if isinstance(causal, bool | np.bool_):
        return 0 if causal else None
    if not isinstance(causal, str) or causal not in ("top_left", "bottom_right"):
        raise ArgumentError("causal must be True, False, 'top_left' or 'bottom_right'. An array goes in mask=.")
    return extents.keys - extents.queries if causal == "bottom_right" else 0
