"""The roles that an operand can have. All that depends on an operand's geometry reads it from this table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..support import ceil_div
from .layout import Axis

ALL = slice(None)


@dataclass(frozen=True)
class Role:
    """Arrays of a role are shaped (batch, rows, columns). `atom` is an Atom, or the Entry that will make one."""

    axes: tuple[Axis, Axis]  # of its rows and columns
    mirror: str  # its role in the transposed product, if there is one
    k_per_element: Callable[[Any], int] = lambda atom: 1
    pads_with_one: bool = False  # else with +0
    of_kernel: bool = False  # no instruction takes it

    def axis(self, name: str) -> int:
        """Where m, n or k is among an array's axes, or 0 if it is not."""
        return 1 + self.axes.index(name) if name in self.axes else 0

    def shape(self, atom: Any, m: int, n: int, k: int) -> tuple[int, int]:
        extents = {"m": m, "n": n, "k": ceil_div(k, self.k_per_element(atom))}
        return extents[self.axes[0]], extents[self.axes[1]]

    def cut(self, array: Any, atom: Any, entries: Any = ALL, m: Any = ALL, n: Any = ALL, k: Any = ALL) -> Any:
        """The elements behind some of the products. Each index is a slice or a list."""
        if k is not ALL and (span := self.k_per_element(atom)) > 1:
            k = slice(k.start // span, ceil_div(k.stop, span)) if isinstance(k, slice) else np.unique(np.r_[k] // span)
        picks = {"m": m, "n": n, "k": k}
        return array[entries][:, picks[self.axes[0]]][:, :, picks[self.axes[1]]]


def _scale_block(atom: Any) -> int:
    return atom.scale_block


def _k_per_kept(atom: Any) -> int:
    return 2 if atom.sparse_group else 1


ROLES = {
    "a": Role(("m", "k"), mirror="b", k_per_element=_k_per_kept),
    "b": Role(("k", "n"), mirror="a"),
    "c": Role(("m", "n"), mirror="c"),
    "d": Role(("m", "n"), mirror="d"),
    "bias": Role(("m", "n"), mirror="bias", of_kernel=True),
    "scale_a": Role(("m", "k"), mirror="scale_b", k_per_element=_scale_block, pads_with_one=True),
    "scale_b": Role(("k", "n"), mirror="scale_a", k_per_element=_scale_block, pads_with_one=True),
    "index": Role(("m", "k"), mirror="", k_per_element=_k_per_kept),
}
FACTORS = ("a", "b")
SCALE_OF = {"a": "scale_a", "b": "scale_b"}


INSTRUCTION_ROLES = tuple(role for role, each in ROLES.items() if not each.of_kernel)
