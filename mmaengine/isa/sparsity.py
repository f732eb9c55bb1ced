"""Structured sparsity: A keeps half of each group of k, and an index gives each kept value's place in its group.

A group of 4 keeps any two. A group of 2 keeps one. A group of 8 keeps two of its four pairs. In registers, each group
has four bits, which hold the numbers of the two quarters that it keeps.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..numerics import Values

Group = Literal[2, 4, 8]
PATTERN_WORDS = {2: "1:2", 4: "2:4", 8: "4:8 in pairs"}


def first_places(group: int, count: int) -> Any:
    """The index of `count` values that take the start of each group."""
    return (np.arange(count) % (group // 2)).astype(np.uint8)


def kept_k(index: Any, group: int) -> Any:
    """The k of each kept value, for an index on the host."""
    return np.arange(index.shape[-1]) // (group // 2) * group + index


def expanded(kept: Any, index: Any, group: int, fill: Any = 0) -> Any:
    """Kept values on the host, at their k."""
    whole = np.full((*kept.shape[:-1], 2 * kept.shape[-1]), fill, kept.dtype)
    np.put_along_axis(whole, kept_k(index, group), kept, axis=-1)
    return whole


def legal_places(group: int) -> Any:
    """Every index that a group may have, as rows."""
    if group == 2:
        return np.array([[0], [1]], np.uint8)
    quarters, run = np.transpose(np.triu_indices(4, 1)), group // 4
    return (quarters[:, :, None] * run + np.arange(run)).reshape(6, -1).astype(np.uint8)


def random_index(group: int, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    legal = legal_places(group)
    return legal[rng.integers(len(legal), size=(*shape[:-1], shape[-1] // (group // 2)), dtype=np.uint8)].reshape(shape)


@dataclass(frozen=True)
class Nibble:
    """A cast from a group's places, as one word, to its four bits. It is bad where no instruction takes them."""

    group: int

    def __call__(self, words: Values) -> tuple[Values, Values]:
        if self.group == 2:
            return (words * 10 + 4).astype(np.uint8), words > 1
        if self.group == 4:
            first, second, is_split = words & 0xFF, words >> 8, words != words
        else:
            first, second = (words & 0xFF) >> 1, (words >> 16 & 0xFF) >> 1
            is_split = words != (first + (second << 16)) * 0x202 + 0x01000100
        return (first | second << 2).astype(np.uint8), is_split | (first >= second) | (second > 3)


def group_words(index: Any, group: int, xp: Any = np) -> Any:
    """What `Nibble` takes."""
    return xp.ascontiguousarray(index).view(f"u{group // 2}")


def to_fields(index: Any, group: int) -> Any:
    """Each kept value's share of its group's four bits."""
    return {2: index * 10 + 4, 4: index, 8: index >> 1 + index % 2 & 1}[group]


def from_fields(fields: Any, group: int) -> Any:
    """The index. Bits that stand for no place give 255."""
    if group == 2:
        return np.select([fields == 4, fields == 14], [np.uint8(0), np.uint8(1)], np.uint8(255))
    if group == 4:
        return fields
    pairs = 2 * fields[..., ::2] + 4 * fields[..., 1::2]
    return np.stack([pairs, pairs + 1], axis=-1).reshape(fields.shape)
