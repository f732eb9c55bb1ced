"""The 13 numerical checks of Fasi, Higham, Mikaitis and Pranesh (PeerJ Computer Science 7:e330), for any float atom.

They were made for tf32 with an f32 result. Here each is a few sums in units of D's last place, which are scaled and
split into factors that the atom's formats hold. A check that they cannot hold does not apply.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ..api import BackendLike, convert, get_backend, plan, run, to_bits
from ..errors import UnsupportedError
from ..isa import Atom, first_places
from ..numerics import FloatFormat, decode, floor_log2
from ..runtime import Backend, Job
from .report import Finding, Findings

ONE, TWO = Fraction(1), Fraction(2)
Number = Fraction | int


class Sum(NamedTuple):
    """Products, C, and the result that passes. A pair of factors is taken as it is, and a number is split."""

    products: Sequence[Number | tuple[Fraction, Fraction]]
    c: Number
    result: Number


class Check(NamedTuple):
    name: str
    sums: Sequence[Sum]
    scalable: bool = True  # whether a power of two may multiply everything
    passes: Callable[[list[Fraction]], bool] | None = None  # in place of the sums' own results


def _checks(a: FloatFormat, b: FloatFormat, c: FloatFormat, d: FloatFormat) -> list[Check]:
    u = Fraction(d.eps)  # a unit in the last place of 1
    tiny_a, tiny_c, normal = Fraction(a.smallest_subnormal), Fraction(c.smallest_subnormal), Fraction(d.smallest_normal)
    lift = TWO ** min(a.fraction_bits, b.max_exponent)
    x, y = 1 - Fraction(a.eps) / 2, 1 - Fraction(b.eps) / 2
    exact = [Sum([(x, y)] * count, 0, count * x * y) for count in (1, 4)]
    if a.fraction_bits + b.fraction_bits + 1 > d.fraction_bits:  # D cannot hold the product, so C takes its high part
        exact = [Sum([(x, y)], 1 - x - y, (1 - x) * (1 - y))]

    def moved(odd: Number, rest: Number) -> list[list[Number]]:
        return [[odd if k == at else rest for k in range(4)] for at in range(4)]

    eighths = [Fraction(count, 8) for count in (8, 12, 14, 15)]
    carries = [Sum(terms, 1 + 3 * u, 4 + 4 * u) for terms in moved(u, 1)]
    carries += [Sum(eighths, eighths[-1], 8), *(Sum([sign] * 4, sign * (1 + 3 * u), sign * 5) for sign in (1, -1))]
    small = [u / 4, u / 4, u / 4, 3 * u / 4]
    return [
        Check("Subnormal operands are kept", [Sum([(tiny_a, lift)], 0, tiny_a * lift)], scalable=False),
        Check("A subnormal C is kept", [Sum([], tiny_c, tiny_c)], scalable=False),
        Check(
            "Subnormal results are kept",
            [Sum([normal / 2], 0, normal / 2), Sum([normal], -normal / 2, normal / 2)],
            scalable=False,
        ),
        Check("Products are exact", exact),
        Check(f"Products are accumulated in {d.name}", [Sum([u / 4] * 4, 1, 1)]),
        Check("The sum starts from the largest element", [Sum(terms, u / 2, 1) for terms in moved(1, u / 4)]),
        Check("Positive sums are rounded down", [Sum([2, 3 * u / 2], 0, 2)]),
        Check("Negative sums are rounded up", [Sum([-2, -3 * u / 2], 0, -2)]),
        Check("Alignment keeps an extra bit", [Sum([1], u / 2 - 1, u / 2)]),
        Check("Additions are normalised only at the end", [Sum([u / 2] * 4, 1 - u / 2, 1 + u)]),
        Check("Subtractions are normalised only at the end", [Sum([1, -u / 2], u / 2 - 1, 0)]),
        Check("Carries have extra bits", carries),
        Check(
            "Monotonicity: a larger C can give a smaller result",
            [Sum(small, 1 - u / 2, 1), Sum(small, 1, 1)],
            passes=lambda results: results[1] < results[0],
        ),
    ]


def numerical_checks(atom: str | Atom, arch: str | None = None, backend: BackendLike = "cpu") -> Findings:
    """Which of the 13 hold. They describe the A100, so a failure is a trait; differing from `reference` is a fault.

    On `reference` itself, and on a card whose model is assumed, they describe and judge nothing.
    """
    bound, runner = plan(atom, arch, backend)
    formats = [bound.operands[role].format for role in "abcd"]
    floats = [fmt for fmt in formats if isinstance(fmt, FloatFormat)]
    if floats != formats:
        raise UnsupportedError(
            f"{bound.name} is an integer atom, and the numerical checks are about rounding. Try the laws."
        )
    items = []
    for check in _checks(*floats):
        found = next(_encodings(bound, floats, check), None)
        if found is None:
            items.append(Finding(check.name, None, None, "The formats cannot hold these numbers."))
            continue
        holds, expected = (_passes(check, *found, each) for each in (runner, get_backend("reference")))
        unknown = runner.source != "model" and bound.evidence == "assumed"
        remark = "The assumed model says otherwise." if unknown and holds != expected else ""
        items.append(Finding(check.name, holds, None if unknown or runner.name == "reference" else expected, remark))
    return Findings.of(bound, runner, items)


def _passes(check: Check, job: Job, scale: Fraction, backend: Backend) -> bool:
    values = decode(job.atom.arithmetic.d, run(job, backend))[:, 0, 0].tolist()
    if not all(map(math.isfinite, values)):
        return False
    results = [Fraction(value) / scale for value in values]
    return check.passes(results) if check.passes else results == [each.result for each in check.sums]


def _encodings(atom: Atom, formats: list[FloatFormat], check: Check) -> Iterator[tuple[Job, Fraction]]:
    """The check's sums as the first outputs of tiles, at each scale that the formats allow, the nearest to 1 first."""
    (m, n, k), (a, b, c, d), batch = atom.dense.shape, formats, len(check.sums)
    for power in sorted(range(-32, 33), key=abs) if check.scalable else [0]:
        scale, subnormal = TWO**power, not check.scalable
        codes = {
            "a": np.zeros((batch, m, max(k, 4)), a.code_dtype),
            "b": np.zeros((batch, max(k, 4), n), b.code_dtype),
            "c": np.zeros((batch, m, n), c.code_dtype),
        }
        for at, each in enumerate(check.sums):
            pairs = [_factors(a, b, term, scale, check.scalable) for term in each.products]
            addend = _code(c, each.c * scale, subnormal)
            if None in (*pairs, addend, _code(d, each.result * scale, subnormal)):
                break
            codes["c"][at, 0, 0] = addend
            for index, pair in enumerate(filter(None, pairs)):
                codes["a"][at, 0, index], codes["b"][at, index, 0] = pair
        else:
            job, group = Job(atom.dense, **codes).padded(), atom.sparse_group
            yield job.sparsified(atom, first_places(group, job.extents[3])) if group else job, scale


def _factors(
    a: FloatFormat, b: FloatFormat, term: Number | tuple[Fraction, Fraction], scale: Fraction, scalable: bool
) -> tuple[int, int] | None:
    """The codes of two normal numbers with this product, or of the very factors that an unscalable check names."""
    value, named = (math.prod(term) if isinstance(term, tuple) else term) * scale, isinstance(term, tuple)
    significands = term[:1] if isinstance(term, tuple) else (ONE, Fraction(3, 2))
    least = max(a.min_exponent, floor_log2(value) - b.max_exponent - 1)
    most = min(a.max_exponent + 1, floor_log2(value) - b.min_exponent + 1)
    powers = sorted(range(least, most + 1), key=lambda power: abs(2 * power - floor_log2(value)))[:4]
    for significand, power in product(significands, powers if scalable or not named else [0]):
        left = significand * TWO**power
        x, y = _code(a, left, named and not scalable), _code(b, value / left, False)
        if x is not None and y is not None:
            spare = named and scalable  # the bits that tf32 ignores are set, as in the original
            return x | spare * ((1 << a.padding_bits) - 1), y | spare * ((1 << b.padding_bits) - 1)
    return None


@cache
def _code(fmt: FloatFormat, value: Fraction, subnormal: bool) -> int | None:
    """None unless the format holds the value exactly."""
    if not fmt.min <= value <= fmt.max or (value and not subnormal and abs(value) < fmt.smallest_normal):
        return None
    held = convert(float(value), fmt)
    return int(to_bits(held, fmt)) if Fraction(float(held)) == value else None
