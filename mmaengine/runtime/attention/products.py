"""An attention kernel's two matrix products."""

from typing import NamedTuple

import numpy as np

from ...isa import Atom
from ...numerics import F32, Convert, Format, Values, decode, encode
from ...support import round_up
from ..backend import Backend
from ..job import Job
from ..memory import Array
from ..schedule import Schedule
from .softmax import narrowing

_TF32_BITS = 0xFFFFE000
_TILE = 32  # the k that CUTLASS loads at a time


def _big(word: Values) -> tuple[Values, Values]:
    return word & _TF32_BITS, word != word


def _small(word: Values) -> tuple[Values, Values]:
    """What cutting a float32 to tf32 loses, with half a unit added, since the hardware cuts it too."""
    rest = decode(F32, word) - decode(F32, _big(word)[0])
    return np.where(abs(rest) < np.inf, encode(F32, rest) + 0x1000, encode(F32, rest)), word != word


# The pieces that each of the three instructions takes.
PIECES_OF = {"a": (_small, _big, _big), "b": (_big, _small, _big)}


class Products(NamedTuple):
    backend: Backend
    atom: Atom
    schedule: Schedule
    thrice: bool  # float32 as CUTLASS builds it of tf32: for each instruction, small x big, big x small, big x big

    @property
    def input_format(self) -> Format:
        return F32 if self.thrice else self.atom.operands["a"].format

    def __call__(self, a: Array, b: Array, c: Array = None, leftover_first: bool = False) -> Array:
        """A @ B + C as float32, from codes of A and B and float32s of C. All are in the backend's workplace."""
        memory, operands, schedule = self.backend.memory, self.atom.operands, self.schedule
        if self.thrice:
            a = self._in_turn(a, "a", leftover_first)
            b = self._in_turn(b.swapaxes(1, 2), "b", leftover_first).swapaxes(1, 2)
            schedule = Schedule.of(None, {"promote_every": 3 * _TILE}).under(schedule)
        if c is not None:
            c = (
                c.view(np.uint32)
                if operands["c"].format == F32
                else memory.workplace.apply(narrowing(operands["c"].format), c)[0]
            )
        job = Job(self.atom, a, b, c).map(lambda codes: memory.take(codes, memory.workplace))
        d = memory.workplace.take(self.backend.compute(job, schedule), memory)
        if (fmt := operands["d"].format) != F32:
            d, _ = memory.workplace.apply(Convert(fmt, F32, "nearest_even", "ieee"), d)
        return d.view(np.float32)

    @property
    def promotion(self) -> tuple[int, int] | None:
        """The k that a product's first accumulator takes, and each later one, of factors from `in_pieces`."""
        if self.thrice:
            return 3 * self.atom.shape.k, 3 * _TILE
        every = self.schedule.promote_every
        return (every, every) if every else None

    def in_pieces(self, q: Array, k: Array, v: Array) -> tuple[Array, Array, Array]:
        """For a kernel that multiplies thrice, and needs no zeros in front."""
        own = np.s_[..., 3 * (_TILE - self.atom.shape.k) :]
        values = self._in_turn(v.swapaxes(-1, -2), "b", False)[own].swapaxes(-1, -2).copy()
        return self._in_turn(q, "a", True)[own], self._in_turn(k, "b", True)[own], values

    def _in_turn(self, codes: Array, role: str, leftover_first: bool) -> Array:
        """Along the last axis, each instruction's k as the role's three pieces.

        CUTLASS empties its accumulator after the first instruction of each tile, so zeros in front move those places to
        the ends of tiles.
        """
        workplace, (*lines, k), step = self.backend.memory.workplace, codes.shape, self.atom.shape.k
        first = k % _TILE if leftover_first else 0
        start, gap = _TILE - step, -first % _TILE
        padded = workplace.xp.zeros((*lines, round_up(start + gap + k, step)), np.uint32)
        padded[..., start : start + first] = codes[..., :first]
        padded[..., start + first + gap : start + gap + k] = codes[..., first:]
        padded = padded.reshape(*lines, -1, step)
        pieces = {cast: workplace.apply(cast, padded)[0] for cast in (_big, _small)}
        return workplace.xp.concatenate([pieces[cast] for cast in PIECES_OF[role]], -1).reshape(*lines, -1)
