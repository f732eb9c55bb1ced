"""The dot products that a black box is asked. Most have so few terms that each shows one parameter at a time."""

from typing import Any

import numpy as np

from ..api import run
from ..isa import ROLES, SCALE_OF, Atom, Shape, hard_codes
from ..numerics import F64, FloatFormat, IntFormat, encode, round_to_precision
from ..runtime import Array, Backend, Job
from ..samples import sample
from ..support import ceil_div, slices

_ELEMENTS_AT_ONCE = 1 << 22
_TERMS = 5  # the lead, its partner, and three small ones
_DEEPEST = 50  # bits below the lead: further than any model aligns


def draw(atom: Atom, count: int, rng: np.random.Generator) -> Job:
    """Hard dot products in random order. Only the atom's formats and K are looked at."""
    d = atom.operands["d"].format
    few = 0 if isinstance(d, IntFormat) or d == F64 else count * 3 // 4
    seed = int(rng.integers(1 << 62))
    dots = sample(atom, count - few, seed=seed, shape=(1, 1, atom.shape.k))
    if few:
        brink = few // 24
        dots = dots.joined(_FewTerms(atom, few - brink, rng).dots())
        if brink:
            dots = dots.joined(Job(atom, **hard_codes(atom, ["brink"], brink, Shape(1, 1, atom.shape.k), rng)))
    return dots.take(rng.permutation(count))


def tiles(atom: Atom, outputs: int, rng: np.random.Generator) -> tuple[Job, Job]:
    """Whole tiles of hard inputs with about so many outputs, and each output's dot product."""
    m, n, _ = atom.shape
    job = sample(atom, ceil_div(outputs, m * n), seed=int(rng.integers(1 << 62)))
    tile, row, column = np.indices((len(job.a), m, n)).reshape(3, -1)
    return job, Job(atom, **{role: x[_lines(role, tile, row, column, x)] for role, x in job.operands.items()})


def _lines(role: str, tile: Array, row: Array, column: Array, codes: Array) -> tuple[Array, ...]:
    """An index into an operand's tiles that gives its part in the dot products of these outputs."""
    picks = {"m": row[:, None, None], "n": column[:, None, None]}
    along_k = np.indices((1, *codes.shape[1:]), sparse=True)[1:]
    return tile[:, None, None], *(picks.get(axis, ks) for axis, ks in zip(ROLES[role].axes, along_k, strict=True))


def ask(backend: Backend, dots: Job) -> Array:
    """The results of dot products. For anything but a model, they go on the diagonals of whole tiles."""
    m, n, k = (1, 1, dots.extents[3]) if backend.source == "model" else dots.atom.shape
    results = []
    for some in slices(len(dots.a), min(m, n) * max(1, _ELEMENTS_AT_ONCE // ((m + k) * (n + k)))):
        tile, at = np.divmod(np.arange(some.stop - some.start), min(m, n))
        whole = dots.take(slice(tile[-1] + 1)).map(np.zeros_like).padded(m, n)
        for role, codes in dots.take(some).operands.items():
            whole.operands[role][_lines(role, tile, at, at, codes)] = codes
        results.append(run(whole, backend)[tile, at, at])
    return np.concatenate(results)


def _codes(fmt: FloatFormat, values: Array) -> Array:
    cut = round_to_precision(np.clip(values, fmt.min, fmt.max), fmt.fraction_bits, fmt.min_exponent, "toward_zero")
    with np.errstate(all="ignore"):
        return encode(fmt, cut.astype(np.float32))


class _FewTerms:
    """A lead term, a partner that cancels it or makes a tie, and small terms that tip the result if they survive."""

    def __init__(self, atom: Atom, count: int, rng: np.random.Generator) -> None:
        self.atom = atom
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
            for role, each in zip(SCALE_OF.values(), pairs, strict=True)
        }
        return values, wanted[:, block_at]

    def dots(self) -> Job:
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
        return Job(self.atom, **{role: np.expand_dims(x, ROLES[role].axis("m") or 2) for role, x in codes.items()})
