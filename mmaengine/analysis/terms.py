"""What sparse and XOR atoms add up, as ordinary matrix products of float values."""

import numpy as np

from ..isa import expanded
from ..runtime import Array


def without_unselected(a: Array, b: Array, index: Array, group: int) -> tuple[Array, Array, Array]:
    """A whole A, a finite B, and the sum of the infinite or NaN products that are selected, or 0.

    A zero that is not kept must not meet an infinity, so B's infinities and NaNs act through that sum alone.
    """
    whole, is_special = expanded(a, index, group), ~np.isfinite(b)
    if not is_special.any():
        return whole, b, 0.0
    with np.errstate(invalid="ignore"):
        signs = np.where(np.isinf(b), np.sign(b), 0)
        count, balance = expanded(np.ones(a.shape), index, group) @ is_special, np.sign(whole) @ signs
        special = np.where(count == 0, 0, np.where(abs(balance) == count, balance * np.inf, np.nan))
    return whole, np.where(is_special, signs, b), special


def xor_as_products(a: Array, b: Array) -> tuple[Array, Array]:
    """Of twice the K: two bits differ where one is 1 and the other is not."""
    return np.concatenate([a, 1 - a], -1), np.concatenate([1 - b, b], -2)
