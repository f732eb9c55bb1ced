"""Each kind of hard input, built straight from exponents and fractions in a few passes over integer codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..numerics import FloatFormat, IntFormat, decode
from ..support import round_up
from .atom import Atom, Shape
from .roles import FACTORS, ROLES, SCALE_OF
from .sparsity import expanded, random_index

Array = Any
Codes = dict[str, Array]
FLOAT_KINDS = (
    *("normal", "wide", "cancellation", "ties", "edges", "underflow"),
    *("subnormals", "overflow", "specials", "zeros", "bits"),
)
INTEGER_KINDS = ("normal", "cancellation", "overflow", "bits")


def kinds(atom: Atom) -> tuple[str, ...]:
    """The kinds of input that `mixed` takes in turn."""
    if isinstance(atom.operands["d"].format, IntFormat):
        return INTEGER_KINDS
    return (*FLOAT_KINDS, "brink") if atom.arithmetic.traits.flushes_sums else FLOAT_KINDS


def hard_codes(atom: Atom, names: Sequence[str], batch: int, extents: Shape, rng: np.random.Generator) -> Codes:
    """`batch` tiles, shared evenly among these kinds."""
    if group := atom.sparse_group:
        return _sparse_codes(atom, group, names, batch, extents, rng)
    each, extra = divmod(batch, len(names))
    maker = IntegerMaker if kinds(atom) == INTEGER_KINDS else FloatMaker
    parts = [getattr(maker(atom, rng, each + (at < extra), extents), name)() for at, name in enumerate(names[:batch])]
    return {role: np.concatenate([part[role] for part in parts]) for role in parts[0]}


def _sparse_codes(
    atom: Atom, group: int, names: Sequence[str], batch: int, extents: Shape, rng: np.random.Generator
) -> Codes:
    """The dense atom's inputs, with B spread out so that half the rows of a tile meet just those products.

    The other rows have indices of their own, and so also meet the rest of B, which is drawn in the same way.
    """
    halved = extents._replace(k=round_up(extents.k, group) // 2)
    codes, others = (hard_codes(atom.dense, names, batch, halved, rng) for _ in range(2))
    shared, own = (random_index(group, (batch, rows, halved.k), rng) for rows in (1, extents.m))
    is_kept = expanded(np.ones(shared.shape, bool), shared, group)[:, 0]
    b = np.empty((batch, 2 * halved.k, extents.n), codes["b"].dtype)
    b[is_kept], b[~is_kept] = (each["b"].reshape(-1, extents.n) for each in (codes, others))
    return codes | {"b": b, "index": np.where(rng.integers(2, size=(batch, extents.m, 1)), shared, own)}


def exact_precision(atom: Atom) -> int:
    """The bits of a float atom's narrowest adder or accumulator: sums of fewer grid units are exact."""
    arithmetic = atom.arithmetic
    return (
        min(
            23,
            *arithmetic.traits.widths,
            *(fmt.fraction_bits for fmt in (arithmetic.c, arithmetic.d) if isinstance(fmt, FloatFormat)),
        )
        + 1
    )


class _Maker:
    """Choices are made for each tile, each row of A and each column of B, and only random bits for each element."""

    def __init__(self, atom: Atom, rng: np.random.Generator, batch: int, extents: Shape) -> None:
        self.atom, self.rng, self.batch, self.k = atom, rng, batch, extents.k
        self.formats: dict[str, Any] = {role: each.format for role, each in atom.operands.items()}
        self.shapes = {role: (batch, *ROLES[role].shape(atom, *extents)) for role in atom.operands if role != "d"}

    def random(self, shape: tuple[int, ...], dtype: Any) -> Array:
        size = int(np.prod(shape))
        words = self.rng.bit_generator.random_raw(size * np.dtype(dtype).itemsize // 8 + 1)
        return words.view(dtype)[:size].reshape(shape)

    def lines(self, role: str) -> tuple[int, ...]:
        """The shape of a choice for each row of A or C, or each column of B."""
        batch, rows, columns = self.shapes[role]
        return (batch, 1, columns) if "m" not in ROLES[role].axes else (batch, rows, 1)

    def pick(self, shape: tuple[int, ...], options: Sequence[int], dtype: Any = np.int16) -> Array:
        return np.array(options, dtype)[self.rng.integers(len(options), size=shape, dtype=np.uint8)]

    def between(self, shape: tuple[int, ...], low: Any, high: Any) -> Array:
        """Integers from `low` to `high`, which may be arrays."""
        return (low + (self.random(shape, np.uint16).astype(np.int32) * (high - low + 1) >> 16)).astype(np.int16)

    def raw(self, role: str) -> Array:
        fmt = self.formats[role]
        return self.random(self.shapes[role], fmt.code_dtype) & ((1 << fmt.bits) - 1)

    def bits(self) -> Codes:
        return {role: self.raw(role) for role in self.shapes}


class IntegerMaker(_Maker):
    def normal(self) -> Codes:
        c = self.raw("c").view(np.int32) >> self.between(self.lines("c"), 8, 31)
        return {**self.bits(), "c": c.view(np.uint32)}

    def order_independent(self) -> Codes:
        """Nothing saturates, so it does not matter when the clamp comes."""
        a, b = self.formats["a"], self.formats["b"]
        spare = min(a.bits - 1, max(0, a.bits + b.bits + self.k.bit_length() - 30))
        codes = self.normal()
        return {**codes, "a": codes["a"] >> spare, "b": codes["b"] >> max(0, spare - a.bits + b.bits)}

    def cancellation(self) -> Codes:
        """C starts near a limit, and the running sum may cross it and come back."""
        reach = self.formats["a"].bits + self.formats["b"].bits + self.k.bit_length()
        distance = self.raw("c") >> self.between(self.shapes["c"], max(1, 32 - reach), max(8, 42 - reach)).astype(
            np.uint32
        )
        return {**self.bits(), "c": distance ^ self.pick(self.shapes["c"], (0x7FFFFFFF, 0x80000000), np.uint32)}

    def overflow(self) -> Codes:
        codes = self.cancellation()
        for role in "ab":
            fmt = self.formats[role]
            limits = [value & ((1 << fmt.bits) - 1) for value in (fmt.min, fmt.max, fmt.max, -1)]
            extreme = self.random(self.shapes[role], np.uint8) <= self.pick(self.lines(role), (128, 255), np.uint8)
            codes[role] = np.where(extreme, self.pick(self.lines(role), limits, fmt.code_dtype), codes[role])
        return codes


class FloatMaker(_Maker):
    def compose(self, role: str, exponents: Array, fractions: Array, negative: Array, present: Array = True) -> Array:
        """Codes from their parts. What is too small or large for the format becomes its smallest or largest."""
        fmt: FloatFormat = self.formats[role]
        dtype, width = fmt.code_dtype, fmt.fraction_bits
        field = np.clip(exponents - fmt.min_exponent, -width * fmt.has_zero, fmt.max_exponent - fmt.min_exponent)
        codes = (fractions | (fmt.has_zero << width)) >> np.maximum(-field, 0).astype(dtype)
        codes = np.minimum(codes + (np.maximum(field, 0).astype(dtype) << width), fmt.max_magnitude) * present
        if fmt.signed:
            negative = negative & (codes != 0) if fmt.specials == "fnuz" else negative
            codes |= negative.astype(dtype) << fmt.magnitude_bits
        return codes << fmt.padding_bits

    def draw(
        self, role: str, top: Array, spreads: Sequence[int], plain: int, absent: Sequence[int], keep: Array = False
    ) -> Array:
        """Codes with exponents up to a spread below `top`. `plain` lines in 8 have short fractions, and `absent`
        elements in 256 are zero, except where `keep` says."""
        fmt, shape, lines = self.formats[role], self.shapes[role], self.lines(role)
        dtype, full = fmt.code_dtype, (1 << fmt.fraction_bits) - 1
        short = [full & ~(full >> kept) for kept in (0, 0, 1, 0, 2, 0, 3, 0)][:plain]
        masks = self.pick(lines, short + [full] * (8 - plain), dtype)
        fills = self.pick(lines, [0] * 14 + [1 & full, full & ~1], dtype)
        fractions = self.random(shape, dtype) & masks | fills
        exponents = top - (self.random(shape, np.uint8) * self.pick(lines, spreads) >> 7 >> 1)
        negative = self.random(shape, np.uint8) < self.pick(lines, (0, 128, 128, 128, 128, 255), np.uint8)
        present = (self.random(shape, np.uint8) >= self.pick(lines, absent, np.uint8)) | keep
        codes = self.compose(role, exponents, fractions, negative, present)
        if fmt.padding_bits:
            codes |= self.random(shape, dtype) & self.pick(lines, (0, (1 << fmt.padding_bits) - 1), dtype)
        return codes

    def tops(self, low: Any, high: Any, subnormal: bool = False) -> Codes:
        """For each factor, its lines' top exponents, such that each tile's products lie at one from `low` to `high`.

        That is shared out evenly where the formats allow. With scales, it is they that vary.
        """
        tiles, tops = (self.batch, 1, 1), {}
        left = self.between(tiles, low, high)
        formats = {role: self.formats[role] for role in self.shapes if role != "c"}
        ranges = [(fmt.min_exponent - subnormal * fmt.fraction_bits, fmt.max_exponent) for fmt in formats.values()]
        for at, (role, (least, most)) in enumerate(zip(formats, ranges, strict=True)):
            later = np.array([(0, 0), *ranges[at + 1 :]]).sum(0).tolist()
            even = left // (len(ranges) - at) if role not in FACTORS or len(ranges) == 2 else most - 1
            top = np.clip(np.clip(even + self.between(tiles, -2, 2), left - later[1], left - later[0]), least, most)
            left = left - top
            tops[role] = top + self.pick(self.lines(role), (0, 0, 0, 0, 0, 0, -1, 1))
        return tops

    def build(
        self,
        tops: Codes,
        c_offsets: tuple[int, int],
        spreads: Sequence[int],
        plain: int = 2,
        absent: Sequence[int] = (0, 0, 0, 64, 192),
        leads: Array = None,
    ) -> Codes:
        """With `leads`, a mask along k, all other products lie well below those."""
        codes = {}
        for role, top in tops.items():
            if role not in FACTORS:
                codes[role] = self.draw(role, top, (1, 2, *spreads), plain, (0, 0, 0, 16 * self.formats[role].has_zero))
            elif leads is None:
                codes[role] = self.draw(role, top, spreads, plain, absent)
            else:
                lead = leads if role == "a" else leads.swapaxes(1, 2)
                gaps = self.between(self.lines(role), 0, self.formats["d"].fraction_bits // 2 + 9)
                codes[role] = self.draw(role, top - gaps * ~lead, spreads, plain, absent, lead)
        c_top = sum(tops.values()) + self.between(self.shapes["c"], *c_offsets)
        return {**codes, "c": self.draw("c", c_top, (1,), min(plain, 4), (0, 0, 32, 255))}

    def one_k(self) -> Array:
        return np.arange(self.k) == self.rng.integers(self.k, size=(self.batch, 1, 1))

    def normal(self) -> Codes:
        return self.build(self.tops(0, 4), (-4, 4), (1, 3, 6), plain=0, absent=(0,))

    def wide(self) -> Codes:
        d = self.formats["d"]
        reach = d.fraction_bits + 12
        return self.build(self.tops(d.min_exponent // 2, d.max_exponent * 3 // 4), (-reach, reach), (8, 16, 30))

    def cancellation(self) -> Codes:
        """The largest product is undone by another or by C, which bares what the small ones lost."""
        lead, twin = self.one_k(), self.one_k()
        codes = self.build(self.tops(-2, 12), (-self.formats["d"].fraction_bits - 12, 0), (1, 4), leads=lead)
        tiles, at, to = np.arange(self.batch), lead.argmax(2)[:, 0], twin.argmax(2)[:, 0]
        a, b = codes["a"][tiles, :, at], codes["b"][tiles, at]
        half = slice(self.rng.integers(2), None, 2)
        codes["a"][tiles[half], :, to[half]] = a[half] ^ (self.formats["a"].signed << (self.formats["a"].bits - 1))
        codes["b"][tiles[half], to[half]] = b[half]
        factors = [decode(self.formats["a"], a)[:, :, None], decode(self.formats["b"], b)[:, None, :]]
        for role in [role for role in SCALE_OF.values() if role in codes]:
            along_k = np.moveaxis(codes[role], ROLES[role].axis("k"), 1)  # the twins share a scale
            along_k[tiles, to * along_k.shape[1] // self.k] = scales = along_k[tiles, at * along_k.shape[1] // self.k]
            factors.append(np.expand_dims(decode(self.formats[role], scales), ROLES[role].axis("k")))
        other = slice(1 - half.start, None, 2)
        with np.errstate(all="ignore"):
            product = np.prod(np.broadcast_arrays(*(factor[other].astype(np.float64) for factor in factors)), axis=0)
            codes["c"][other] = self.nearly(-product)
        return codes

    def nearly(self, values: Array) -> Array:
        """C's codes for float64 values, cut toward zero."""
        fmt, bits = self.formats["c"], values.view(np.uint64)
        fractions = (bits >> (52 - fmt.fraction_bits) & ((1 << fmt.fraction_bits) - 1)).astype(fmt.code_dtype)
        return self.compose("c", (bits >> 52 & 0x7FF).astype(np.int16) - 1023, fractions, values < 0, values != 0)

    def ties(self) -> Codes:
        """One product is about half a unit in C's last place, and a few far smaller ones tip the balance."""
        width = self.formats["d"].fraction_bits
        tops = self.tops(-width - 2, 2)
        return self.build(tops, (width - 2, width + 4), (1, 1, 2), 7, (0, 128, 192, 224), self.one_k())

    def edges(self) -> Codes:
        """As ties, but the small products lie where the model drops bits: below C, the largest product or the floor."""
        d, traits, tiles = self.formats["d"], self.atom.arithmetic.traits, (self.batch, 1, 1)
        width, case = d.fraction_bits, self.between(tiles, 0, 3)
        floor, lowest = traits.floor or d.min_exponent, d.min_exponent - width
        ranges = [(-width - 2, 2), (4, 14), (lowest - 1, lowest - 1), (lowest - 1, max(floor, lowest))]
        lead = self.between(tiles, *np.moveaxis(np.array(ranges)[case], -1, 0))
        c_offset = (width + self.between(tiles, 1, 2)) * (case == 0)
        widths = list(traits.widths) * 3 + [width + 2, 24]
        tail = np.maximum(lead + c_offset, floor) - self.pick(tiles, widths) - self.between(tiles, 0, 1)
        leads, tails = self.tops(lead, lead), self.tops(tail, tail, subnormal=True)
        if self.atom.scale_block:  # within the largest product's block, only the elements can make up the gap
            near, gap = self.between(tiles, 0, 1) == 0, lead - tail
            gaps = {"a": gap // 2, "b": gap - gap // 2}
            tails = {role: np.where(near, leads[role] - gaps.get(role, 0), tails[role]) for role in leads}
        first, others = self.one_k(), self.one_k() | self.one_k() & (self.between(tiles, 0, 1) == 0)
        codes = {"c": self.draw("c", sum(leads.values()) + c_offset, (1,), 6, (0,)) * (case == 0)}
        for role in leads:
            mask, kept = first, first | others
            if role not in FACTORS:
                mask = kept = np.logical_or.reduceat(first, range(0, self.k, self.atom.scale_block or 1), axis=2)
            if ROLES[role].axis("k") == 1:
                mask, kept = mask.swapaxes(1, 2), kept.swapaxes(1, 2)
            absent = (255 * (role in FACTORS),)
            codes[role] = self.draw(role, np.where(mask, leads[role], tails[role]), (1,), 8, absent, kept)
        return codes

    def underflow(self) -> Codes:
        """Results among D's subnormals."""
        d = self.formats["d"]
        tops = self.tops(d.min_exponent - d.fraction_bits - 2, d.min_exponent + 2)
        codes = self.build(tops, (-8, 2), (1, 4, 16), 4, (0, 0, 128, 224))
        codes["c"] *= self.random(self.shapes["c"], np.uint8) < 128
        return codes

    def brink(self) -> Codes:
        """C or one product is D's least normal number, and another is about the last place below it. That shows
        whether a sum is found to be subnormal before or after it is rounded."""
        d, tiles = self.formats["d"], (self.batch, 1, 1)
        last_place = d.min_exponent - d.fraction_bits - 1
        leads, tails = self.tops(d.min_exponent, d.min_exponent), self.tops(last_place - 1, last_place)
        c_leads, at = self.between(tiles, 0, 2) == 0, self.between(tiles, 0, self.k - 1)
        later = (at + self.pick(tiles, (-1, 1, 2, 2, 4, 4, 8))) % self.k  # often in the same sum, if there are several
        first, second = (np.arange(self.k) == at) & ~c_leads, np.arange(self.k) == later
        codes = {"c": self.draw("c", np.full(tiles, d.min_exponent), (1,), 8, (0,)) * c_leads}
        for role in leads:
            if role in FACTORS:
                lead, kept = (mask if role == "a" else mask.swapaxes(1, 2) for mask in (first, first | second))
                codes[role] = self.draw(role, np.where(lead, leads[role], tails[role]), (1,), 8, (255,), kept)
            else:
                codes[role] = self.draw(role, leads[role], (1,), 8, (0,))
        return codes

    def subnormals(self) -> Codes:
        """A, B or both are about subnormal. In a quarter of the tiles C is, and hardly anything is added to it."""
        tops, tiles = self.tops(-8, 0), (self.batch, 1, 1)
        case = self.between(tiles, 0, 3)
        for spared, role in enumerate("ab"):
            fmt = self.formats[role]
            sunk = self.between(self.lines(role), fmt.min_exponent - fmt.fraction_bits // 2, fmt.min_exponent + 1)
            tops[role] = np.where(case == spared, tops[role], sunk)
        codes, c = self.build(tops, (-12, 4), (1, 4, 8)), self.formats["c"]
        codes["c"] = np.where(case == 3, self.draw("c", c.min_exponent, (2, c.fraction_bits + 1), 2, (0,)), codes["c"])
        codes["a"] *= (case < 3) | (self.between(self.lines("a"), 0, 1) == 0)
        return codes

    def overflow(self) -> Codes:
        top = self.formats["d"].max_exponent
        return self.build(self.tops(top - 5, top + 2), (-2, 12), (1, 4, 16), absent=(0, 128, 224))

    def specials(self) -> Codes:
        """Infinities, and NaNs with payloads, sparse enough that one seldom hides another."""
        codes = self.build(self.tops(-2, 4), (-4, 4), (4,), absent=(0, 64, 128))
        for role, values in codes.items():
            fmt = self.formats[role]
            count = values.size // (4 if role == "c" else 8 if role in SCALE_OF.values() else 2 * self.k) + 1
            lowest = {"fnuz": 0, "none": fmt.max_magnitude}.get(fmt.specials, fmt.max_magnitude + 1)
            payloads = self.pick(
                (count,), (0, 0, 0, (1 << fmt.fraction_bits) - 1 if fmt.has_infinity else 0), fmt.code_dtype
            )
            sign = fmt.signed << fmt.magnitude_bits
            special = (
                self.random((count,), fmt.code_dtype) & (payloads | sign) | lowest | sign * (not lowest)
            ) << fmt.padding_bits
            where = self.rng.integers(values.size, size=count)
            values.reshape(-1)[where] = special | values.reshape(-1)[where] & ((1 << fmt.padding_bits) - 1)
        return codes

    def zeros(self) -> Codes:
        codes = self.build(self.tops(-2, 2), (-2, 2), (1,), 8, (0, 224, 255, 255))
        fmt = self.formats["c"]
        codes["c"][:, :, ::2] &= (fmt.specials != "fnuz") << (fmt.bits - 1)
        return codes

    def order_independent(self) -> Codes:
        """Normal numbers on one grid, whose sizes add up to less than the narrowest adder holds. Products are even
        multiples of the grid and C an odd one, so that no sum is a zero of doubtful sign."""
        precision = exact_precision(self.atom)
        terms = min(self.k, 1 << max(0, precision - 4))
        spare = max(2, precision - 2 - (terms - 1).bit_length())
        signed = self.atom.arithmetic.traits.exact_with_signs

        def whole(role: str, width: int, present: Array = True) -> tuple[Array, int]:
            """Whole multiples of a power of two, below 2^width times it, and that power."""
            fmt, shape = self.formats[role], self.shapes[role]
            width = max(1, min(width, fmt.max_exponent - fmt.min_exponent + 1))
            unit = min(max(-(width // 2), fmt.min_exponent), fmt.max_exponent - width + 1)
            powers = self.between(shape, 0, width - 1)
            dropped = np.maximum(fmt.fraction_bits - powers, 0).astype(fmt.code_dtype)
            fractions = (self.random(shape, fmt.code_dtype) & ((1 << fmt.fraction_bits) - 1)) >> dropped << dropped
            return self.compose(
                role, powers + unit, fractions, self.random(shape, np.uint8) < 128 * signed, present
            ), unit

        used = self.rng.permuted(np.broadcast_to(np.arange(self.k) < terms, (self.batch, 1, self.k)), axis=2)
        (a, a_unit), (b, b_unit) = whole("a", spare // 2, used), whole("b", spare - spare // 2)
        half = 1 << (precision - 2)
        counts = self.rng.integers(-half // 2 * signed, half // 2 or 1, size=self.shapes["c"]) * 2 + 1
        return {"a": a, "b": b, "c": self.nearly(counts * 2.0 ** (a_unit + b_unit - 1))}
