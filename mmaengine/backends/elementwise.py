"""Runs a function of recoding.py over arrays, where they are."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .base import Array, Memory

Recoding = Callable[..., tuple[Any, Any]]


def apply(function: Recoding, memory: Memory, *arrays: Array, checked: bool = True) -> tuple[Array, bool]:
    with np.errstate(all="ignore"):
        codes, bad = function(*(np.atleast_1d(x) for x in arrays))
    return codes.reshape(arrays[0].shape), bool(bad.any())
