"""Whether outputs are what a model allows, and the simplest input on which they are not."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..analysis.bound import error_bound
from ..arithmetic import OnesComplement
from ..atom import Atom
from ..backends import Backend, Job
from ..backends.base import Array
from ..codec import decode
from ..conversion import from_bits
from ..errors import ArgumentError
from ..formats import F64, FloatFormat
from ..sample_makers import exact_precision
from ..samples import Seed, kinds, run, sample
from ..shrinking import dot_at, formula, operands_of, place, shrink, snippet, spell
from .report import Counterexample, Row

_PLACES_TRIED = 8


def is_guess(atom: Atom) -> bool:
    """Whether hardware may rightly differ from the model in its last bits."""
    return atom.evidence == "assumed" and isinstance(atom.arithmetic.d, FloatFormat)


def hard_inputs(atom: Atom, outputs: int, seed: Seed, shape: tuple[int, int, int], lenient: bool) -> Job:
    """At least that many outputs and a tile of each kind. Where equal bits need it, a third ignore order."""
    tiles = max(len(kinds(atom)), -(-outputs // (shape[0] * shape[1])))
    if not lenient:
        return sample(atom, tiles, seed=seed, shape=shape)
    plain = -(-tiles // 3)
    parts = [
        sample(atom, max(len(kinds(atom)), tiles - plain), seed=seed, shape=shape),
        sample(atom, plain, "order_independent", seed, shape),
    ]
    return Job(
        atom, **{role: np.concatenate([getattr(part, role) for part in parts]) for role in operands_of(parts[0])}
    )


def real_values(job: Job) -> tuple[Array, Array, Array]:
    """A, B and C as float64, with scales multiplied in and tf32's spare bits still there."""
    with np.errstate(invalid="ignore"):
        values = {role: array.astype(np.float64) for role, array in _arrays(job).items()}
        if job.atom.scale_block:
            blocks = np.arange(job.a.shape[2]) // job.atom.scale_block
            return values["a"] * values["scale_a"][..., blocks], values["b"] * values["scale_b"][:, blocks], values["c"]
    return values["a"], values["b"], values["c"]


def _arrays(job: Job) -> dict[str, Array]:
    return {role: from_bits(codes, job.atom.operands[role].format) for role, codes in operands_of(job).items()}


def _lowest_bit(values: Array) -> Array:
    """The largest power of two that divides each value; infinite for zero."""
    fractions, exponents = np.frexp(values)
    significands = (fractions * 2.0**53).astype(np.int64)
    return np.where(values == 0, np.inf, np.ldexp((significands & -significands).astype(np.float64), exponents - 53))


def is_order_independent(job: Job) -> Array:
    """For each output of a float atom: whether its terms are normal numbers whose every partial sum is exact."""
    unit, (a, b, c) = job.atom.arithmetic, real_values(job)
    plain = np.ones(c.shape, bool)
    with np.errstate(all="ignore"):
        for role, axis in (("a", 2), ("b", 1), ("c", ())):
            fmt, codes = getattr(unit, role), getattr(job, role)
            values = decode(fmt, codes)
            fine = ((values == 0) | (abs(values) >= fmt.smallest_normal)) & (codes & ((1 << fmt.padding_bits) - 1) == 0)
            if isinstance(unit.model, OnesComplement):
                fine &= ~np.signbit(values)
            plain &= fine.all(axis, keepdims=True)
        grid = np.minimum(_lowest_bit(a).min(2, keepdims=True) * _lowest_bit(b).min(1, keepdims=True), _lowest_bit(c))
        size = abs(a) @ abs(b) + abs(c)
        fits = (size < grid * 2.0 ** exact_precision(job.atom)) & (size <= unit.result.max)
        return plain & fits & (grid >= unit.result.smallest_normal) & (a @ b + c != 0)


class Judgement(NamedTuple):
    """Each field has a bool for each output, or one for all."""

    wrong: Array
    judged: Array = True  # an assumed model says nothing about sums that may overflow
    bounded: Array = False
    inexact: Array = False

    def count(self, field: str) -> int:
        flags = getattr(self, field)
        return flags * self.wrong.size if isinstance(flags, bool) else int(np.count_nonzero(flags))

    def add_to(self, row: Row) -> None:
        row.outputs += self.count("judged")
        row.bounded += self.count("bounded")
        row.inexact += self.count("inexact")
        row.mismatches += self.count("wrong")


def judge(job: Job, observed: Array, expected: Array, lenient: bool) -> Judgement:
    """Every bit must be equal; but if `lenient`, sums that depend on order need only lie within the bound."""
    differs = observed != expected
    if not lenient:
        return Judgement(differs)
    d, (a, b, c), strict = job.atom.arithmetic.d, real_values(job), is_order_independent(job)
    bound = error_bound(**_arrays(job), atom=job.atom, order="any")
    with np.errstate(all="ignore"):
        exact, value = a @ b + c, decode(d, observed)
        bound += (abs(a) @ abs(b) + abs(c)) * (a.shape[2] + 2) * F64.eps  # `exact` is itself rounded
        invalid = np.isnan(exact) & np.isnan(decode(d, expected))
        within = np.where(invalid, np.isnan(value), abs(value - exact) <= bound)
    bounded = ~strict & (np.isfinite(bound) | invalid)
    return Judgement((strict & differs) | (bounded & ~within), strict | bounded, bounded, bounded & within & differs)


def counterexample(
    job: Job,
    sides: Mapping[str, tuple[Mapping[str, object], Array]],
    at: tuple[int, int] = (0, 0),
    minimal: bool = True,
) -> Counterexample:
    """For one output of a job of one entry. Each side has the keywords of its call, and its D."""
    d = job.atom.arithmetic.d
    results = {name: f"{spell(d, codes[0, *at])} ({codes[0, *at]:#x})" for name, (_, codes) in sides.items()}
    return Counterexample(
        formula(dot_at(job, 0, *at)), results, snippet(job, [call for call, _ in sides.values()], at), minimal
    )


def call_of(atom: Atom, backend: str) -> dict[str, object]:
    return {"atom": atom.name, "arch": atom.arch, "backend": backend}


def simplest(job: Job, wrong: Array, count: int = 1) -> list[tuple[int, int, int]]:
    """The wrong outputs with the fewest terms, as (entry, row, column)."""
    entries, rows, columns = (index[:: max(1, len(index) >> 12)] for index in np.nonzero(wrong))
    terms = ((job.a[entries, rows] != 0) & (job.b[entries, :, columns] != 0)).sum(1)
    return [(int(entries[at]), int(rows[at]), int(columns[at])) for at in np.argsort(terms, kind="stable")[:count]]


class Mismatch(NamedTuple):
    job: Job  # one entry of a batch
    observed: Array
    at: tuple[int, int]


def some_mismatches(job: Job, observed: Array, wrong: Array) -> list[Mismatch]:
    operands = operands_of(job).items()
    return [
        Mismatch(Job(job.atom, **{role: codes[[entry]] for role, codes in operands}), observed[[entry]], (row, column))
        for entry, row, column in simplest(job, wrong, _PLACES_TRIED)
    ]


def shrink_mismatch(mismatches: list[Mismatch], backend: Backend, lenient: bool) -> Counterexample:
    """The dot product stays at its place in the tile, since a fault of layout shows only in some places."""
    atom = mismatches[0].job.atom

    def reported(job: Job, observed: Array, at: tuple[int, int], minimal: bool) -> Counterexample:
        results = {backend.name: observed, "reference": run(job, "reference")}
        return counterexample(job, {name: (call_of(atom, name), d) for name, d in results.items()}, at, minimal)

    for job, _, (row, column) in mismatches:
        i, j = row % atom.shape.m, column % atom.shape.n

        def fails(dots: Job, i: int = i, j: int = j) -> Array:
            observed = run(place(dots, i, j), backend)[:, i : i + 1, j : j + 1]
            return judge(dots, observed, run(dots, "reference"), lenient).wrong

        with suppress(ArgumentError, RuntimeError):  # it is right when alone, or the device has since failed
            tile = place(shrink(dot_at(job, 0, row, column), fails), i, j)
            return reported(tile, run(tile, backend), (i, j), True)
    return reported(*mismatches[0], False)
