"""Boxes of a result's elements, as indices."""

import math
from collections.abc import Sequence

import numpy as np

from ..api import Attention
from ..support import ceil_div, slices

Box = tuple[slice, ...]  # of the first axes. The rest are whole.


def boxes(extents: Sequence[int], most: int) -> list[Box]:
    """Nearly equal ones that cover the array, of at most so many elements."""
    first, *others = extents
    if (inner := math.prod(others)) > most:
        return [(at, *box) for at in slices(first, 1) for box in boxes(others, most)]
    return [(at,) for at in slices(first, ceil_div(first, ceil_div(first, most // inner)))]


def random_box(extents: Sequence[int], grains: Sequence[int], share: float, rng: np.random.Generator) -> Box:
    """About that share of the array, if the grains allow. Along each axis it starts at a multiple of the grain."""
    box = []
    for extent, grain in zip(extents, grains, strict=True):
        length = min(max(int(share * extent / grain), 1) * grain, extent)
        start = int(rng.integers(ceil_div(extent, length))) * length
        box.append(slice(start, min(start + length, extent)))
        share *= extent / length
    return tuple(box)


def attention_in(call: Attention, box: Box | None) -> Attention:
    """The problem whose result is a box of the batch, the heads and the queries. It has whole groups of heads."""
    if box is None:
        return call
    extents, held = call.extents, {}
    key_heads = slice(box[1].start // extents.group, box[1].stop // extents.group)
    for name, x in call.held.items():
        codes, cuts = x.codes[(None,) * (4 - x.codes.ndim)], (box[0], key_heads) if name in ("k", "v") else box
        index = tuple(cut if length > 1 else slice(None) for cut, length in zip(cuts, codes.shape, strict=False))
        held[name] = x._replace(codes=codes[index])
    batch, heads, queries = (cut.stop - cut.start for cut in box)
    part = extents._replace(batch=batch, heads=heads, key_heads=heads // extents.group, queries=queries)
    diagonal = None if call.diagonal is None else call.diagonal + box[2].start
    return call._replace(
        held=held, batch=(batch,), shape=(batch, heads, queries, extents.value_width), extents=part, diagonal=diagonal
    )
