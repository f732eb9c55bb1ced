"""The dot products that a black box is asked. Most have so few terms that each shows one parameter at a time."""

from typing import Any, NamedTuple

import numpy as np

from ..atom import Atom
from ..backends import Job
from ..backends.base import Array
from ..codec import encode
from ..formats import F64, FloatFormat, IntFormat
from ..rounding import round_to_precision
from ..samples import sample

_TERMS = 5  # the lead, its partner, and three small ones
_DEEPEST = 50  # bits below the lead: further than any model aligns


class Dots(NamedTuple):
    """Codes of dot products, shaped as a Job's with m = n = 1."""

    a: Array
    b: Array
    c: Array
    scale_a: Array = None
    scale_b: Array = None

    def take(self, which: Array) -> "Dots":
        return Dots(*(None if codes is None else codes[which] for codes in self))

    def joined(self, other: "Dots") -> "Dots":
        return Dots(*(None if x is None else np.concatenate([x, y]) for x, y in zip(self, other, strict=True)))


def draw(atom: Atom, count: int, rng: np.random.Generator) -> Dots:
    """Hard dot products in random order. Only the atom's formats and K are looked at."""
    d = atom.operands["d"].format
    sparse = 0 if isinstance(d, IntFormat) or d == F64 else count * 3 // 4
    seed = int(rng.integers(1 << 62))
    dots = Dots(*sample(atom, count - sparse, seed=seed, shape=(1, 1, atom.shape.k))[1:])
    if sparse:
        dots = dots.joined(_Sparse(atom, sparse, rng).dots())
    return dots.take(rng.permutation(count))


def tiles(atom: Atom, outputs: int, rng: np.random.Generator) -> tuple[Job, Dots]:
    """Whole tiles of hard inputs with about so many outputs, and each output's dot product."""
    m, n, _ = atom.shape
    job = sample(atom, -(-outputs // (m * n)), seed=int(rng.integers(1 << 62)))
    tile, row, column = np.indices((len(job.a), m, n)).reshape(3, -1)
    row_of, column_of = (tile, row, None), (tile, slice(None), column, None)
    parts = zip(job[1:], (row_of, column_of, (tile, row, column, None, None), row_of, column_of), strict=True)
    return job, Dots(*(None if codes is None else codes[part] for codes, part in parts))


def _codes(fmt: FloatFormat, values: Array) -> Array:
    cut = round_to_precision(np.clip(values, fmt.min, fmt.max), fmt.fraction_bits, fmt.min_exponent, "toward_zero")
    with np.errstate(all="ignore"):
        return encode(fmt, cut.astype(np.float32))


class _Sparse:
    """A lead term, a partner that cancels it or makes a tie, and small terms that tip the result if they survive."""

    def __init__(self, atom: Atom, count: int, rng: np.random.Generator) -> None:
        self.formats: dict[str, Any] = {role: operand.format for role, operand in atom.operands.items()}
        self.count, self.rng, self.k, self.block = count, rng, atom.shape.k, atom.scale_block
        self.two_ties = self.chance(0.25 * (self.formats["d"].fraction_bits < 23))

    def between(self, low: Any, high: Any) -> Array:
        return self.rng.integers(low, np.maximum(low, high), self.count, endpoint=True)

    def chance(self, probability: Any) -> Array:
        return self.rng.random(self.count) < probability

    def either(self, *options: Any) -> Array:
        return np.choose(self.between(0, len(options) - 1), options)

    def span(self, *roles: str, subnormal: Any = False) -> tuple[Any, int]:
        """The least and greatest exponent of these factors' product."""
        formats = [self.formats[role] for role in roles if role in self.formats]
        low = sum(fmt.min_exponent - fmt.fraction_bits * subnormal for fmt in formats)
        return low, sum(fmt.max_exponent for fmt in formats)

    def significands(self, role: str, plain: float) -> Array:
        width = self.formats[role].fraction_bits
        full, one_bit = (1 << width) - 1, (1 << width) >> self.between(1, width)
        fractions = self.either(one_bit, (1 << width) >> 1, full & -one_bit, full, self.between(0, full))
        return 1 + np.where(self.chance(plain + (1 - plain) * 0.8 * self.two_ties), 0, fractions) * 2.0**-width

    def exponents(self) -> tuple[Array, Array]:
        """Of each term, and whether the partner cancels the lead."""
        d = self.formats["d"]
        low, high = self.span("a", "b", "scale_a", "scale_b", subnormal=True)
        smallest, top = d.min_exponent - d.fraction_bits, min(high, d.max_exponent)
        lead = self.either(
            *(self.between(max(low, d.min_exponent), top) for _ in range(3)),
            *(self.between(top - 4, top) for _ in range(2)),
            self.between(top, min(top + _DEEPEST, d.max_exponent + 1)),
            self.between(low, high),
            self.between(low, low + _DEEPEST),
            *([self.between(smallest - 2, smallest + 1)] * 2 if low < smallest else []),
            *([self.between(smallest, d.min_exponent + 2)] if low < d.min_exponent else []),
        )
        cancels = self.chance(0.35) & ~self.two_ties
        tie = 1 + self.either(d.fraction_bits, d.fraction_bits, d.fraction_bits + 1, 23, self.between(1, 23))
        partner = np.where(cancels, 0, self.either(tie, tie, tie, self.between(0, 3), self.between(0, _DEEPEST)))
        small = self.either(self.between(1, _DEEPEST), self.between(1, 36), tie + self.between(1, 14))
        others = [self.either(small + self.between(-1, 3), tie, self.between(0, _DEEPEST)) for _ in range(_TERMS - 3)]
        gaps = np.stack([0 * lead, partner, small, *others])
        # Where f32 steps are narrowed afterwards, a small term shows only by tipping two ties.
        two_ties = np.broadcast_arrays(d.fraction_bits + 1, 24 + self.between(1, 20), 24)
        gaps[1:4] = np.where(self.two_ties, two_ties, gaps[1:4])
        return lead - gaps, cancels

    def places(self, exponents: Array) -> Array:
        """Each term's k: often a neighbour of the lead's. K stands for C, and K + 1 for a term that is left out."""
        reach = 1 << self.between(1, self.k.bit_length())
        first = self.between(0, self.k - 1)
        places = np.stack([(first ^ self.between(0, reach - 1)) % self.k for _ in range(_TERMS)])
        too_large = exponents[0] > self.span("a", "b", "scale_a", "scale_b")[1]
        as_c = np.where(too_large, 0, self.either(0, 0, 1, 2, -1, -1))
        present = np.stack([self.chance(probability) for probability in (1, 0.75, 0.8, 0.25, 0.1)])
        present[:4] |= self.two_ties
        return np.where(present, np.where(np.arange(_TERMS)[:, None] == as_c, self.k, places), self.k + 1)

    def split(self, exponent: Array, first: str, second: str) -> tuple[Array, Array]:
        """Two factors' exponents with that sum. A factor is subnormal now and then, and where it has to be."""
        subnormal = self.chance(0.1) | (exponent < self.span(first, second)[0])
        (low, high), (other_low, other_high) = (self.span(role, subnormal=subnormal) for role in (first, second))
        own = self.between(np.maximum(low, exponent - other_high), np.minimum(high, exponent - other_low))
        return own, exponent - own

    def scales(self, exponents: Array, places: Array) -> tuple[dict[str, Array], Array]:
        """Scales that bring each block's first term within its elements' reach, and their exponent at each place."""
        if not self.block:
            return {}, np.zeros((self.count, self.k + 2), int)
        block_at = np.append(np.arange(self.k) // self.block, [-1, -1])
        wanted = np.zeros((self.count, block_at.max() + 2), int)
        for exponent, place in zip(exponents[::-1], places[::-1], strict=True):
            low, high = self.span("a", "b")
            wanted[np.arange(self.count), block_at[place]] = exponent - self.either(high, self.between(low, high))
        wanted = np.clip(wanted, *self.span("scale_a", "scale_b", subnormal=True))
        wanted[:, -1] = 0
        pairs = np.stack([self.split(column, "scale_a", "scale_b") for column in wanted.T[:-1]], axis=-1)
        values = {
            role: np.ldexp(self.significands(role, 0.7)[:, None], each)
            for role, each in zip(("scale_a", "scale_b"), pairs, strict=True)
        }
        return values, wanted[:, block_at]

    def dots(self) -> Dots:
        exponents, cancels = self.exponents()
        places, rows = self.places(exponents), np.arange(self.count)
        scales, scaled_by = self.scales(exponents, places)
        signs = self.rng.choice([-1.0, 1.0], (_TERMS, self.count))
        x = np.stack([self.significands("a", plain) for plain in (0.5, 0.8, 0.5, 0.5, 0.5)]) * signs
        y = np.stack([self.significands("b", 0.8) for _ in range(_TERMS)])
        x[1], y[1] = np.where(cancels, -x[0], x[1]), np.where(cancels, y[0], y[1])
        # Zero products have either sign, or in some rows all the same one.
        negative = self.rng.random((self.count, self.k + 2)) < self.either(0, 0, 0.5, 1)[:, None]
        a, b, c = np.where(negative, -0.0, 0.0), np.zeros(negative.shape), self.either(0.0, 0.0, -0.0)
        for term in reversed(range(_TERMS)):
            place, exponent = places[term], exponents[term]
            of_a, of_b = self.split(exponent - scaled_by[rows, place], "a", "b")
            a[rows, place], b[rows, place] = np.ldexp(x[term], of_a), np.ldexp(y[term], of_b)
            own = np.where(cancels & (term < 2), x[term] * y[term], self.significands("c", 0.5) * signs[term])
            c = np.where(place == self.k, np.ldexp(own, exponent), c)
        values = {"a": a[:, : self.k], "b": b[:, : self.k], "c": c[:, None], **scales}
        codes = {role: _codes(self.formats[role], each) for role, each in values.items()}
        return Dots(**{role: np.expand_dims(each, 2 if role.endswith("b") else 1) for role, each in codes.items()})
