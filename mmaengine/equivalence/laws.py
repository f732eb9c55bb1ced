"""Algebraic laws, which need no model to judge them and so test models and hardware alike."""

import math
from collections.abc import Callable

import numpy as np

from .. import catalog
from ..arithmetic import FmaChain, Integer
from ..atom import Atom
from ..backends import Backend, Job
from ..backends.base import Array
from ..codec import decode
from ..conversion import convert, to_bits
from ..errors import UnsupportedError
from ..formats import FloatFormat, Format, IntFormat
from ..planning import plan
from ..sample_makers import exact_precision
from ..samples import run, sample, with_unit_scales
from ..shrinking import dot_at, formula, operands_of, shrink, spell
from .judging import simplest
from .report import Finding, Findings
from .selection import source_of
from .verification import check_seed

_OUTPUTS = 1 << 13
Outcome = tuple[bool | None, str]  # whether it holds, and a counterexample or a remark


def check_laws(
    atom: str | Atom, arch: str | None = None, backend: str | Backend = "reference", seed: int = 0
) -> Findings:
    """Transposition, distinct values in every lane, and associativity of sums and of products."""
    bound, runner = plan(atom, arch, backend, "numpy")
    model, seed = bound.arithmetic.model, check_seed(seed)
    can_fall = bound.arithmetic.a.signed or bound.arithmetic.b.signed  # a sum that only rises is clamped alike
    laws: list[tuple[str, Callable[[Atom, Backend, int], Outcome], bool]] = [
        ("(AB + C)' = B'A' + C'", _transposition, True),
        ("Distinct values in every lane reach their places", _distinct_values, True),
        (
            "(P + C) + Q = P + (C + Q)",
            _sums_associate,
            isinstance(model, Integer) and not (model.saturate and can_fall),
        ),
        ("(XY)Z = X(YZ)", _products_associate, isinstance(model, Integer)),
    ]
    items = []
    for name, law, expected in laws:
        holds, detail = law(bound, runner, seed)
        items.append(Finding(name, holds, expected, detail))
    return Findings(bound.name, bound.arch, runner.name, source_of(runner), bound.evidence, items)


def _hard(atom: Atom, seed: int, steps: int = 1) -> Job:
    m, n, k = atom.shape
    return sample(atom, max(20, _OUTPUTS // (m * n)), "mixed", seed, (m, n, k * steps))


def _refute(job: Job, sides: Callable[[Job], tuple[Array, Array]], ignored: Callable[[Array], Array]) -> Outcome:
    """Whether two ways of computing a job agree, apart from results of which `ignored` is true on both sides."""

    def differ(some: Job) -> Array:
        left, right = sides(some)
        return (left != right) & ~(ignored(left) & ignored(right))

    wrong = differ(job)
    if not wrong.any():
        return True, f"Equal bits in {wrong.size:,} outputs."
    (at,) = simplest(job, wrong)
    dot = dot_at(job, *at)
    if not differ(dot).any():
        return False, f"{wrong.sum():,} of {wrong.size:,} outputs differ, such as [{at[1]}, {at[2]}] of a whole tile."
    dot = shrink(dot, differ)
    left, right = (spell(job.atom.arithmetic.d, d[0, 0, 0]) for d in sides(dot))
    return False, f"{formula(dot)} gives {left} against {right}."


def _transposition(atom: Atom, backend: Backend, seed: int) -> Outcome:
    twin = _with_types_swapped(atom, backend)
    if twin is None:
        return None, "No atom takes these types the other way round."

    def sides(job: Job) -> tuple[Array, Array]:
        swapped = {"a": "b", "b": "a", "c": "c", "scale_a": "scale_b", "scale_b": "scale_a"}
        mirror = Job(twin, **{swapped[role]: codes.swapaxes(1, 2).copy() for role, codes in operands_of(job).items()})
        return run(job, backend), run(mirror, backend).swapaxes(1, 2)

    model = atom.arithmetic.model
    if not (isinstance(model, FmaChain) and model.nan_priority) and atom.evidence != "assumed":
        return _refute(_hard(atom, seed), sides, lambda codes: np.False_)
    holds, detail = _refute(_hard(atom, seed), sides, lambda codes: np.isnan(decode(atom.arithmetic.d, codes)))
    return holds, f"{detail} Which NaN is passed on may depend on the side, so NaNs count as equal."


def _with_types_swapped(atom: Atom, backend: Backend) -> Atom | None:
    d, a, b, c = atom.types
    if a == b:
        return atom
    wanted = (atom.family, atom.shape, atom.lanes, atom.scale_block, (d, b, a, c))
    for entry in catalog.entries(atom.arch, type=a):
        if (entry.family, entry.shape, entry.lanes, entry.scale_block, entry.types) == wanted:
            twin = entry.on(atom.arch)
            if (twin.arithmetic.model, twin.arithmetic.scale) == (atom.arithmetic.model, atom.arithmetic.scale):
                try:
                    backend.check(twin)
                except UnsupportedError:
                    continue
                return twin
    return None


def _multiply(atom: Atom, backend: Backend, a: Array, b: Array, c: Array = None) -> Array:
    """Values in and values out. Floats are rounded to the operands' types."""
    formats = {role: operand.format for role, operand in atom.operands.items()}
    given = {"a": a, "b": b} | ({} if c is None else {"c": c})
    codes = {
        role: to_bits(convert(values, formats[role], saturate=True), formats[role]) for role, values in given.items()
    }
    return decode(formats["d"], run(with_unit_scales(Job(atom, **codes)), backend))


def _largest_count(fmt: Format) -> int:
    """The n such that the format holds 1 to n as normal numbers."""
    if isinstance(fmt, IntFormat):
        return fmt.max
    return min(int(fmt.max), 2 << fmt.fraction_bits) if fmt.smallest_normal <= 1 else 0


def _distinct_values(atom: Atom, backend: Backend, seed: int) -> Outcome:
    """Each element of one operand is its own number, in as many digits as its format needs; ones select it."""
    (m, n, k), blocks, unit = atom.shape, atom.blocks, atom.arithmetic
    shapes, rng = {role: (blocks, *atom.operand_shape(role)) for role in "abc"}, np.random.default_rng(seed)
    ceiling = 1 << exact_precision(atom) - 1 if isinstance(unit.d, FloatFormat) else unit.d.max
    bases = {role: min(_largest_count(getattr(unit, role)), _largest_count(unit.d), ceiling) for role in "abc"}
    if min(bases.values()) < 1:
        return None, "The formats do not hold 1."
    rows, columns = np.indices((m, k)), np.indices((k, n))
    selectors: dict[str, list[dict[str, Array]]] = {
        "a": [{"b": columns[0] == (columns[1] + shift) % k} for shift in range(0, k, n)],
        "b": [{"a": rows[1] == (rows[0] + shift) % k} for shift in range(0, k, m)],
        "c": [{}],
    }
    tiles = []
    for role, shape in shapes.items():
        numbers, base = rng.permutation(math.prod(shape)).reshape(shape), max(2, bases[role])
        for place in range(max(1, math.ceil(math.log(numbers.size, base)))):
            digits = numbers // base**place % base + (bases[role] > 1)
            tiles += [{role: digits, **selector} for selector in selectors[role]]
    a, b, c = (
        np.concatenate([np.broadcast_to(tile.get(role, 0), shapes[role]) for tile in tiles]).astype(float)
        for role in "abc"
    )
    found, wanted = _multiply(atom, backend, a, b, c), a @ b + c
    if np.array_equal(found, wanted):
        return True, f"All {sum(map(math.prod, shapes.values())):,} elements of A, B and C."
    at = tuple(np.argwhere(found != wanted)[0])
    numbered = next(iter(tiles[at[0] // blocks])).upper()
    return False, f"With {numbered} numbered, D[{at[1]}, {at[2]}] is {found[at]:g} instead of {wanted[at]:g}."


def _sums_associate(atom: Atom, backend: Backend, seed: int) -> Outcome:
    """P and Q are the products of two instructions, which meet C in either order."""
    unit = atom.arithmetic
    if unit.c != unit.d:
        return None, "A result cannot be the next instruction's C."

    def sides(job: Job) -> tuple[Array, Array]:
        operands = operands_of(job).items()
        if job.a.shape[2] != 2 * unit.k:  # shrinking dropped P or Q
            return job.c, job.c
        turned = {
            role: np.roll(codes, codes.shape[axis] // 2, axis)
            for role, codes in operands
            if (axis := {"a": 2, "b": 1}.get(role[-1]))
        }
        return run(job, backend), run(job._replace(**turned), backend)

    def is_dull(codes: Array) -> Array:  # a NaN's payload or a zero's sign would make a poor counterexample
        return ~(abs(decode(unit.d, codes)) > 0) & isinstance(unit.d, FloatFormat)

    holds, detail = _refute(_hard(atom, seed, steps=2), sides, is_dull)
    return holds, detail + f" P is k < {unit.k}, and Q the rest." * (not holds)


def _products_associate(atom: Atom, backend: Backend, seed: int) -> Outcome:
    a, b, rng = atom.arithmetic.a, atom.arithmetic.b, np.random.default_rng(seed)
    if isinstance(a, IntFormat) and isinstance(b, IntFormat):
        size = (8, atom.shape.k, atom.shape.k)
        ranges = ((a.min, a.max), (max(a.min, b.min), min(a.max, b.max)), (b.min, b.max))
        x, y, z = (rng.integers(low, high, size, endpoint=True) for low, high in ranges)
        left = sum(
            _multiply(atom, backend, limb, z).astype(np.int64) << at
            for at, limb in _limbs(_multiply(atom, backend, x, y), a)
        )
        right = sum(
            _multiply(atom, backend, x, limb).astype(np.int64) << at
            for at, limb in _limbs(_multiply(atom, backend, y, z), b)
        )
        wrong = np.count_nonzero((left - right) % (1 << 32))
        return not wrong, f"{wrong:,} of {x.size:,} outputs differ modulo 2^32, with inner products split into limbs."
    x, y, z = rng.uniform(1, 2, (3, 256, 1, 1))
    x, y, z = (
        convert(x, a, saturate=True),
        convert(convert(y, a, saturate=True), b, saturate=True),
        convert(z, b, saturate=True),
    )
    left, right = (
        _multiply(atom, backend, _multiply(atom, backend, x, y), z),
        _multiply(atom, backend, x, _multiply(atom, backend, y, z)),
    )
    if np.array_equal(left, right):
        return None, f"These formats round {x.size} triples alike, which proves nothing."
    values = [float(each.flat[np.argmax(left != right)]) for each in (x, y, z, left, right)]
    return False, "X = {}, Y = {}, Z = {} give {} against {}, as inner products are rounded to operands.".format(
        *values
    )


def _limbs(values: Array, fmt: IntFormat) -> list[tuple[int, Array]]:
    """(shift, digits) that add up to the values modulo 2^32, with digits that the format holds."""
    limbs, rest = [], values.astype(np.int64)
    for shift in range(0, 32, fmt.bits):
        digits = (rest - fmt.min) % (1 << fmt.bits) + fmt.min
        limbs.append((shift, digits))
        rest = (rest - digits) >> fmt.bits
    return limbs
