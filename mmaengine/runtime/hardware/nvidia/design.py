"""How the wgmma pipeline cuts a job into tiles, and lays their operands out in shared memory."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ....isa import Atom
from ....support import ceil_div, round_up
from .epilogue import Epilogue

SHARED_BYTES = 227 * 1024
BLOCK_ROWS = 64  # of one instruction
LINE_BYTES = 128  # the widest that is swizzled
WORD_BYTES = 4 * 128  # a register of every lane of a warpgroup
BOX_ROWS = 16  # one warp's, of D
_MOST_STAGES = 24


class Plan(NamedTuple):
    """A thread block computes tiles of `height` by `width`. Its consumer warpgroups share out their rows."""

    height: int
    width: int
    consumers: int = 1
    cluster: tuple[int, int] = (1, 1)  # thread blocks, down and across, that load each operand once between them
    depth: int = 1  # the k of a stage, in lines of a K-major B
    boxes: int = 2  # in which each warp's share of D waits to be stored
    band: int = 16  # clusters take their tiles down bands of this height

    @property
    def blocks(self) -> int:
        return ceil_div(self.height, BLOCK_ROWS)

    @property
    def members(self) -> int:
        return math.prod(self.cluster)

    def tiles(self, batch: int, m: int, n: int) -> int:
        """With those that fill up a cluster."""
        down, across = self.cluster
        return batch * round_up(ceil_div(m, self.height), down) * round_up(ceil_div(n, self.width), across)


class Variant(NamedTuple):
    """What a kernel assumes about the job."""

    a_k_major: bool = True
    b_k_major: bool = True
    c_run: int = 0  # no C
    d_run: int = 2
    boxed: bool = True  # D's rows are aligned, so the copy engine can store it
    flipped: bool = False  # A and B have changed places, and C and D are transposed
    # Parts of K lie "apart", as entries of D. Or they are added to the total after each "stage", or after "several".
    parts: str | None = None
    scale_first: str | None = None  # if the parts have scales: "a", "b" or "both"
    epilogue: Epilogue | None = None
    shares_scale: bool = False  # all the columns of a tile have the same


class Staged(NamedTuple):
    """A factor's share of a stage: panels, side by side along its dense axis, of swizzled lines."""

    k_major: bool
    panels: int
    lines: int
    line_bytes: int
    sharers: int  # each thread block that needs a panel loads this fraction of its lines for all

    @classmethod
    def of(cls, k_major: bool, extent: int, k: int, size: int, sharers: int) -> "Staged":
        lines, dense_bytes = (extent, k * size) if k_major else (k, extent * size)
        line_bytes = math.gcd(dense_bytes, LINE_BYTES)
        return cls(k_major, dense_bytes // line_bytes, lines, line_bytes, sharers)

    @property
    def bytes(self) -> int:
        return self.panels * self.lines * self.line_bytes

    def lines_to_load(self, extent: int) -> int:
        """Those past a small factor's end are left as they are: they reach only results that are not stored."""
        return min(self.lines, extent) if self.k_major and self.sharers == 1 else self.lines


@dataclass(frozen=True)
class Design:
    """All that one kernel depends on."""

    atom: Atom
    plan: Plan
    variant: Variant

    @property
    def size(self) -> int:
        return self.atom.operands["b"].format.code_dtype.itemsize

    @property
    def result_size(self) -> int:
        epilogue = self.variant.epilogue
        return (epilogue.result if epilogue else self.atom.operands["d"].format).code_dtype.itemsize

    @property
    def stage_k(self) -> int:
        return self.plan.depth * LINE_BYTES // self.size

    @property
    def steps(self) -> int:
        """The instructions that an accumulator takes from a stage."""
        return self.stage_k // self.atom.shape.k

    @property
    def sparse(self) -> bool:
        return self.atom.sparse_group is not None

    @property
    def selectors(self) -> int:
        """How many sparse instructions one register of indices serves."""
        return 1 if self.size == 1 else 2

    @property
    def index_words(self) -> int:
        return self.steps // self.selectors if self.sparse else 0

    @cached_property
    def a(self) -> Staged:
        k = self.stage_k // 2 if self.sparse else self.stage_k
        return Staged.of(self.variant.a_k_major, self.plan.height, k, self.size, self.plan.cluster[1])

    @cached_property
    def b(self) -> Staged:
        return Staged.of(self.variant.b_k_major, self.plan.width, self.stage_k, self.size, self.plan.cluster[0])

    @property
    def extra_bytes(self) -> int:
        """Of a stage's indices and scales."""
        scales = 4 * (self.plan.blocks * BLOCK_ROWS + self.plan.width) if self.variant.scale_first else 0
        return self.index_words * self.plan.blocks * WORD_BYTES + scales

    @property
    def box_bytes(self) -> int:
        return 4 * self.plan.consumers * self.plan.boxes * BOX_ROWS * LINE_BYTES if self.variant.boxed else 0

    @property
    def stage_bytes(self) -> int:
        """With its two barriers."""
        return self.a.bytes + self.b.bytes + self.extra_bytes + 16

    @property
    def stages(self) -> int:
        return min((SHARED_BYTES - self.box_bytes) // self.stage_bytes, _MOST_STAGES)

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.stage_bytes + self.box_bytes
