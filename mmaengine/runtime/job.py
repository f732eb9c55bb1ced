"""A job: bit patterns for an atom to multiply."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..isa import ALL, ROLES, SCALE_OF, Atom, first_places, kept_k
from .memory import Array, Memory

SCALE_TILE = 128  # columns


class Job:
    """A batch of GEMMs: start from C, apply the atom in rising k, and pad the tail with +0.

    Each operand is an attribute named for its role: `a`, `b`, `c` (None is +0), and any others that the atom takes.
    It holds codes (unsigned integers), is shaped (batch, rows, columns) and may have any strides, 0 included. No
    extent is 0. The blocks of a multi-block atom are batch entries. A sparse atom's `a` and `index` have half of K,
    which is whole groups, and the index has been checked.
    """

    __slots__ = ("a", "atom", "b", "c", "operands")

    def __init__(self, atom: Atom, a: Array, b: Array, c: Array = None, **others: Array) -> None:
        self.atom, self.a, self.b, self.c = atom, a, b, c
        self.operands = {"a": a, "b": b, **others} if c is None else {"a": a, "b": b, "c": c, **others}

    def __getattr__(self, role: str) -> Array:
        if role not in ROLES:
            raise AttributeError(role)
        return self.operands.get(role)

    @property
    def extents(self) -> tuple[int, int, int, int]:
        """The batch, m, n and k."""
        (batch, k, n), m = self.b.shape, self.a.shape[1]
        return batch, m, n, k

    def replace(self, **changes: Any) -> "Job":
        """With another atom, or other operands."""
        return Job(**{"atom": self.atom, **self.operands, **changes})

    def map(self, function: Callable[[Array], Array]) -> "Job":
        return Job(self.atom, **{role: function(codes) for role, codes in self.operands.items()})

    def products(self) -> "Job":
        """What the instruction itself takes of a kernel's operands, without C."""
        atom = self.atom.instruction or self.atom
        if atom is self.atom and self.c is None:
            return self
        return Job(atom, **{role: x for role, x in self.operands.items() if role in atom.operands and role != "c"})

    def take(self, entries: Any = ALL, m: Any = ALL, n: Any = ALL, k: Any = ALL) -> "Job":
        """Some of the outputs, from some of K. Each index is a slice or a list; of a sparse K, whole groups."""
        block = self.atom.scale_block
        if block and isinstance(k, slice) and k.start and k.start % block:
            return self.with_scale_block(math.gcd(k.start, block)).take(entries, m, n, k)
        cut = {role: ROLES[role].cut(codes, self.atom, entries, m, n, k) for role, codes in self.operands.items()}
        return Job(self.atom, **cut)

    def joined(self, *others: "Job") -> "Job":
        """With the batches of other jobs on the host after this one's."""
        jobs = (self, *others)
        return Job(self.atom, **{role: np.concatenate([x.operands[role] for x in jobs]) for role in self.operands})

    def padded(self, m: int = 0, n: int = 0, k: int = 0, top: int = 0, left: int = 0) -> "Job":
        """A copy on the host with at least these extents, and with every operand that the atom takes."""
        m, n, k = map(max, (m, n, k), self.extents[1:])
        operands, starts = {}, {"m": top, "n": left, "k": 0}
        for name, operand in self.atom.operands.items():
            if name != "d":
                shape = (len(self.a), *ROLES[name].shape(self.atom, m, n, k))
                operands[name] = np.full(shape, self.atom.padding(name), operand.format.code_dtype)
        if self.atom.sparse_group:
            operands["index"][:] = first_places(self.atom.sparse_group, k // 2)
        for name, codes in self.operands.items():
            row, column = (starts[axis] for axis in ROLES[name].axes)
            operands[name][:, row : row + codes.shape[1], column : column + codes.shape[2]] = codes
        return Job(self.atom, **operands)

    def densified(self) -> "Job":
        """On the host, a sparse job as a dense one with the same results. Each row is a batch entry with its own B."""
        if not self.atom.sparse_group:
            return self
        (batch, m, n, _), ks = self.extents, kept_k(self.index, self.atom.sparse_group)
        operands = {"b": self.b[np.arange(batch)[:, None, None], ks].reshape(batch * m, -1, n)}
        for role in self.operands.keys() - {"b", "index"}:
            codes = self.operands[role]
            operands[role] = codes.reshape(batch * m, 1, -1) if ROLES[role].axis("m") else codes.repeat(m, axis=0)
        return Job(self.atom.dense, **{role: operands[role] for role in self.operands if role != "index"})

    def sparsified(self, atom: Atom, index: Array, unselected: Array = 0) -> "Job":
        """On the host, a dense job as one of a sparse atom, with the same results. All rows get this one index."""
        (batch, m, n, kept), group = self.extents, atom.sparse_group or 0
        b = np.array(np.broadcast_to(unselected, (batch, 2 * kept, n)), self.b.dtype)
        b[:, kept_k(index, group)] = self.b
        return self.replace(atom=atom, b=b, index=np.broadcast_to(index, (batch, m, kept)))

    def with_scale_block(self, block: int) -> "Job":
        """The same products, with each scale repeated for blocks of this size, which divides the present one."""
        blocks = np.arange(0, self.extents[3], block) // ROLES["scale_a"].k_per_element(self.atom)
        scales = {role: self.operands[role][(ALL,) * ROLES[role].axis("k") + (blocks,)] for role in SCALE_OF.values()}
        return self.replace(atom=replace(self.atom, scale_block=block), **scales)

    def with_column_scales(self, memory: Memory) -> "Job":
        """For `Backend.compute`, which alone takes a `scale_b` with a column for each SCALE_TILE of B's."""
        if "scale_b" not in self.operands or self.scale_b.shape[2] >= self.b.shape[2]:
            return self
        return self.replace(scale_b=memory.gather(self.scale_b, np.arange(self.b.shape[2]) // SCALE_TILE, 2))

    def scales_by_k(self, factor: str) -> Array:
        """The code of the scale of each element of A or B, or None."""
        role = SCALE_OF[factor]
        if role not in self.operands:
            return None
        ks = np.arange(0, self.extents[3], ROLES[factor].k_per_element(self.atom))
        blocks = ks // ROLES[role].k_per_element(self.atom)
        return self.operands[role].take(blocks, ROLES[role].axis("k"))
