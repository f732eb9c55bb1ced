"""Algebraic laws, which need no model to judge them and so test models and hardware alike."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..analysis.terms import xor_as_products
from ..api import BackendLike, convert, plan, run, to_bits
from ..errors import UnsupportedError
from ..isa import ROLES, Atom, exact_precision, first_places
from ..numerics import FloatFormat, Format, IntFormat, decode
from ..runtime import Array, Backend, Job
from ..samples import sample
from ..samples.printing import formula, spell
from ..samples.shrinking import dot_at, shrink
from ..spec import catalog
from ..support import check_seed, round_up, slices
from .judging import simplest
from .report import Finding, Findings

_OUTPUTS = 1 << 13
Outcome = tuple[bool | None, str]  # whether it holds, and a counterexample or a remark


def check_laws(atom: str | Atom, arch: str | None = None, backend: BackendLike = "cpu", seed: int = 0) -> Findings:
    """Transposition, distinct values in every lane, and associativity of sums and of products."""
    bound, runner = plan(atom, arch, backend)
    is_integer, seed = isinstance(bound.arithmetic.d, IntFormat), check_seed(seed)
    can_fall = bound.arithmetic.a.signed or bound.arithmetic.b.signed  # a sum that only rises is clamped alike
    may_not_wrap = runner.source != "model" and "overflow" in bound.assumes
    laws: list[tuple[str, Callable[[Atom, Backend, int], Outcome], bool | None]] = [
        ("(AB + C)' = B'A' + C'", _transposition, True),
        ("Distinct values in every lane reach their places", _distinct_values, True),
        (
            "(P + C) + Q = P + (C + Q)",
            _sums_associate,
            None if may_not_wrap else is_integer and not (bound.arithmetic.traits.saturates and can_fall),
        ),
        ("(XY)Z = X(YZ)", _products_associate, is_integer),
    ]
    items = []
    for name, law, expected in laws:
        holds, detail = law(bound, runner, seed)
        items.append(Finding(name, holds, expected, detail))
    return Findings.of(bound, runner, items)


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
    if atom.sparse_group:
        return None, "Only A is sparse, so A and B cannot change places."
    twin = _with_types_swapped(atom, backend)
    if twin is None:
        return None, "No atom takes these types the other way round."

    def sides(job: Job) -> tuple[Array, Array]:
        mirror = Job(twin, **{ROLES[role].mirror: codes.swapaxes(1, 2).copy() for role, codes in job.operands.items()})
        return run(job, backend), run(mirror, backend).swapaxes(1, 2)

    if not atom.arithmetic.traits.nan_by_side and atom.evidence != "assumed" and "nan_bits" not in atom.assumes:
        return _refute(_hard(atom, seed), sides, lambda codes: np.False_)
    holds, detail = _refute(_hard(atom, seed), sides, lambda codes: np.isnan(decode(atom.arithmetic.d, codes)))
    return holds, f"{detail} Which NaN is passed on may depend on the side, so NaNs count as equal."


def _with_types_swapped(atom: Atom, backend: Backend) -> Atom | None:
    d, a, b, c = atom.types
    if a == b:
        return atom
    wanted = (atom.family, atom.shape, atom.lanes, atom.scale_block, None, (d, b, a, c))
    for entry in catalog.entries(atom.arch, type=a):
        if (entry.family, entry.shape, entry.lanes, entry.scale_block, entry.sparse_group, entry.types) == wanted:
            twin = entry.on(atom.arch)
            if (twin.arithmetic.model, twin.arithmetic.scale) == (atom.arithmetic.model, atom.arithmetic.scale):
                try:
                    backend.check(twin)
                except UnsupportedError:
                    continue
                return twin
    return None


def _multiply(atom: Atom, backend: Backend, a: Array, b: Array, c: Array = None, half: int = 0) -> Array:
    """Values in and out. Floats are rounded to the operands' types. A sparse atom keeps that half of each group."""
    formats = {role: operand.format for role, operand in atom.operands.items()}
    given = {"a": a, "b": b} | ({} if c is None else {"c": c})
    codes = {
        role: to_bits(convert(values, formats[role], saturate=True), formats[role]) for role, values in given.items()
    }
    job = Job(atom.dense, **codes).padded()
    if group := atom.sparse_group:
        job = job.padded(k=round_up(job.extents[3], group // 2))
        job = job.sparsified(atom, first_places(group, job.extents[3]) + half * group // 2, formats["b"].one)
    return decode(formats["d"], run(job, backend))


def _largest_count(fmt: Format) -> int:
    """The n such that the format holds 1 to n as normal numbers."""
    if isinstance(fmt, IntFormat):
        return fmt.max
    return min(int(fmt.max), 2 << fmt.fraction_bits) if fmt.smallest_normal <= 1 else 0


def _distinct_values(atom: Atom, backend: Backend, seed: int) -> Outcome:
    """Each element of one operand is its own number, in as many digits as its format needs; ones select it."""
    (m, n, k), blocks, arithmetic = atom.dense.shape, atom.blocks, atom.arithmetic
    shapes, rng = {role: (blocks, *atom.dense.operand_shape(role)) for role in "abc"}, np.random.default_rng(seed)
    ceiling = 1 << exact_precision(atom) - 1 if isinstance(arithmetic.d, FloatFormat) else arithmetic.d.max
    bases = {
        role: min(_largest_count(getattr(arithmetic, role)), _largest_count(arithmetic.d), ceiling) for role in "abc"
    }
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
    wanted = np.matmul(*xor_as_products(a, b) if arithmetic.traits.xors else (a, b)) + c
    for half in range(ROLES["a"].k_per_element(atom)):
        if not np.array_equal(found := _multiply(atom, backend, a, b, c, half), wanted):
            at = tuple(np.argwhere(found != wanted)[0])
            numbered = next(iter(tiles[at[0] // blocks])).upper()
            return False, f"With {numbered} numbered, D[{at[1]}, {at[2]}] is {found[at]:g} instead of {wanted[at]:g}."
    return True, f"All {blocks * sum(math.prod(atom.operand_shape(role)) for role in shapes):,} elements of A, B and C."


def _sums_associate(atom: Atom, backend: Backend, seed: int) -> Outcome:
    """P and Q are the products of two instructions, which meet C in either order."""
    arithmetic = atom.arithmetic
    if not atom.chains(in_registers=False):
        return None, "A result cannot be the next instruction's C."

    def sides(job: Job) -> tuple[Array, Array]:
        if job.extents[3] != 2 * atom.shape.k:  # shrinking dropped P or Q
            return job.c, job.c
        p, q = (job.take(k=ks) for ks in slices(2 * atom.shape.k, atom.shape.k))
        return run(q.replace(c=run(p, backend)), backend), run(p.replace(c=run(q, backend)), backend)

    def is_dull(codes: Array) -> Array:  # a NaN's payload or a zero's sign would make a poor counterexample
        return ~(abs(decode(arithmetic.d, codes)) > 0) & isinstance(arithmetic.d, FloatFormat)

    holds, detail = _refute(_hard(atom, seed, steps=2), sides, is_dull)
    return holds, detail + (f" P is k < {atom.shape.k}, and Q the rest." if not holds else "")


def _products_associate(atom: Atom, backend: Backend, seed: int) -> Outcome:
    a, b, rng, times = (
        atom.arithmetic.a,
        atom.arithmetic.b,
        np.random.default_rng(seed),
        partial(_multiply, atom, backend),
    )
    if atom.arithmetic.traits.xors:
        return None, "It counts differences, and so has no products."
    if isinstance(a, IntFormat) and isinstance(b, IntFormat):
        size = (8, *[min(atom.arithmetic.k, 64)] * 2)
        ranges = ((a.min, a.max), (max(a.min, b.min), min(a.max, b.max)), (b.min, b.max))
        x, y, z = (rng.integers(low, high, size, endpoint=True) for low, high in ranges)
        left = sum(times(limb, z).astype(np.int64) << at for at, limb in _limbs(times(x, y), a))
        right = sum(times(x, limb).astype(np.int64) << at for at, limb in _limbs(times(y, z), b))
        wrong = np.count_nonzero((left - right) % (1 << 32))
        return not wrong, f"{wrong:,} of {x.size:,} outputs differ modulo 2^32, with inner products split into limbs."
    x, y = convert(rng.uniform(1, 2, (2, 256, 1, 1)), a, saturate=True)
    y, z = (convert(each, b, saturate=True) for each in (y, rng.uniform(1, 2, y.shape)))
    left, right = times(times(x, y), z), times(x, times(y, z))
    if np.array_equal(left, right):
        return None, f"These formats round {x.size} triples alike, which proves nothing."
    text = "X = {}, Y = {}, Z = {} give {} against {}, as inner products are rounded to operands."
    return False, text.format(*(float(each.flat[np.argmax(left != right)]) for each in (x, y, z, left, right)))


def _limbs(values: Array, fmt: IntFormat) -> list[tuple[int, Array]]:
    """(shift, digits) that add up to the values modulo 2^32, with digits that the format holds."""
    limbs, rest = [], values.astype(np.int64)
    for shift in range(0, 32, fmt.bits):
        digits = (rest - fmt.min) % (1 << fmt.bits) + fmt.min
        limbs.append((shift, digits))
        rest = (rest - digits) >> fmt.bits
    return limbs
