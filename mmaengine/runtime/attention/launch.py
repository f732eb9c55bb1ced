"""How a library runs its attention kernel on one shape: the form, the tile, and the parts of the keys."""

import math
from typing import NamedTuple

import numpy as np

from ...spec import catalog
from ...spec.attention_records import AttentionRecord, TileRecord, Tiles
from ...support import ceil_div, slices

MOST_SPLITS = 128


class Extents(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    value_width: int

    @property
    def group(self) -> int:
        """The heads of queries that share one of keys."""
        return self.heads // self.key_heads

    @property
    def multiply_adds(self) -> int:
        """Of both products, with no key masked."""
        return self.batch * self.heads * self.queries * self.keys * (self.width + self.value_width)


class Launch(NamedTuple):
    kernel: AttentionRecord
    tile: TileRecord
    parts: list[range]  # each has a softmax of its own, and takes the blocks that start at these keys

    @property
    def merge(self) -> str:
        return self.kernel.split.merge if self.kernel.split else "logarithms"


def launch_of(kernel: AttentionRecord, extents: Extents, arch: str, splits: int | None) -> Launch:
    for other in kernel.instead:
        if (
            extents.queries <= (other.most_queries or extents.queries)
            and extents.keys >= other.least_keys
            and extents.batch * extents.heads >= other.least_heads
        ):
            kernel = catalog.get_graded("attention", other.kernel)
            break
    split = kernel.split
    tile = _tile(split.tiles if split and split.tiles else kernel.tiles, extents)
    if splits is None and split and extents.multiply_adds:
        processors = split.processors.get(arch, next(iter(split.processors.values())))
        splits = _RULES[split.rule](extents, tile, processors)
    if splits in (None, 1):
        tile, splits = _tile(kernel.tiles, extents), 1
    blocks = range(0, extents.keys, tile.keys)
    if split and split.parts == "interleaved":
        parts = [blocks[first::splits] for first in range(min(splits, len(blocks)))]
    else:
        parts = [blocks[run] for run in slices(len(blocks), ceil_div(len(blocks), splits) or 1)]
    return Launch(kernel, tile, parts)


def _tile(tiles: Tiles, extents: Extents) -> TileRecord:
    """The narrowest that fits, or else the widest."""
    by_width = sorted(tiles, key=lambda tile: tile.width)
    return next((tile for tile in by_width if max(extents.width, extents.value_width) <= tile.width), by_width[-1])


def _tiles(extents: Extents, tile: TileRecord) -> int:
    """With one query, the heads of a group are the rows of a tile."""
    heads, rows = (extents.key_heads, extents.group) if extents.queries == 1 else (extents.heads, extents.queries)
    return extents.batch * heads * ceil_div(rows, tile.queries)


def _power_of_two(extents: Extents, tile: TileRecord, processors: int) -> int:
    """cuDNN's rule: double them while some processors are idle and each part would still have a block of keys."""
    tiles, splits = _tiles(extents, tile), 1
    if 2 * tiles > processors or extents.keys <= 4 * tile.keys:
        return 1
    while tiles * splits < processors and ceil_div(extents.keys, 2 * splits) >= tile.keys and splits < 64:
        splits *= 2
    return splits


def _fullest_waves(extents: Extents, tile: TileRecord, processors: int) -> int:
    """FlashAttention's rule: the fewest splits whose waves of tiles are nearly as full as any."""
    tiles, blocks, slots = _tiles(extents, tile), ceil_div(extents.keys, tile.keys), 2 * processors
    if tiles >= np.float32(0.8) * slots:
        return 1
    fullness = {}
    for splits in range(1, min(MOST_SPLITS, slots, blocks) + 1):
        if splits == 1 or ceil_div(blocks, splits) != ceil_div(blocks, splits - 1):
            waves = np.float32(tiles * splits) / slots
            fullness[splits] = float(waves / math.ceil(waves))
    return next(splits for splits, full in fullness.items() if full >= 0.85 * max(fullness.values()))


_RULES = {"fullest_waves": _fullest_waves, "power_of_two": _power_of_two}
