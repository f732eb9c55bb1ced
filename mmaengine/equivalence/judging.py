"""Whether outputs are what a model allows, and the simplest input on which they are not."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..analysis.bounds.proven import bound_of
from ..analysis.exact import truth_of
from ..analysis.problem import Problem, Side, values_of
from ..api import FunctionBackend, get_backend, run
from ..errors import ArgumentError
from ..isa import Atom, exact_precision, expanded, kinds
from ..numerics import FloatFormat, decode
from ..runtime import Array, Backend, Job
from ..samples import Seed, sample
from ..samples.printing import formula, snippet, spell
from ..samples.shrinking import dot_at, shrink
from ..support import ceil_div
from .assumed_parts import rests_on_assumed_parts
from .report import Counterexample, Row

_PLACES_TRIED = 8


def is_guess(atom: Atom) -> bool:
    """Whether hardware may rightly differ from the model in its last bits."""
    return atom.evidence == "assumed" and isinstance(atom.arithmetic.d, FloatFormat)


def hard_inputs(atom: Atom, outputs: int, seed: Seed, shape: tuple[int, int, int], lenient: bool) -> Job:
    """At least that many outputs and a tile of each kind. Where equal bits need it, a third ignore order."""
    tiles = max(len(kinds(atom)), ceil_div(outputs, shape[0] * shape[1]))
    if not lenient:
        return sample(atom, tiles, seed=seed, shape=shape)
    plain = ceil_div(tiles, 3)
    hard = sample(atom, max(len(kinds(atom)), tiles - plain), seed=seed, shape=shape)
    return hard.joined(sample(atom, plain, "order_independent", seed, shape))


def real_values(job: Job) -> tuple[Array, Array, Array]:
    """A, B and C as float64, with scales multiplied in and tf32's spare bits still there."""
    return Problem.of_job(job).inputs(Side(job.atom))


def _lowest_bit(values: Array) -> Array:
    """The largest power of two that divides each value; infinite for zero."""
    fractions, exponents = np.frexp(values)
    significands = (fractions * 2.0**53).astype(np.int64)
    return np.where(values == 0, np.inf, np.ldexp((significands & -significands).astype(np.float64), exponents - 53))


def is_order_independent(job: Job) -> Array:
    """For each output of a float atom: whether its terms are normal numbers whose every partial sum is exact."""
    arithmetic, (a, b, c) = job.atom.arithmetic, real_values(job)
    plain = np.ones(c.shape, bool)
    with np.errstate(all="ignore"):
        for role, axis in (("a", 2), ("b", 1), ("c", ())):
            fmt, codes = getattr(arithmetic, role), getattr(job, role)
            values = decode(fmt, codes)
            fine = ((values == 0) | (abs(values) >= fmt.smallest_normal)) & (codes & ((1 << fmt.padding_bits) - 1) == 0)
            if not arithmetic.traits.exact_with_signs:
                fine &= ~np.signbit(values)
            plain &= fine.all(axis, keepdims=True)
        grid = np.minimum(_lowest_bit(a).min(2, keepdims=True) * _lowest_bit(b).min(1, keepdims=True), _lowest_bit(c))
        size = abs(a) @ abs(b) + abs(c)
        fits = (size < grid * 2.0 ** exact_precision(job.atom)) & (size <= arithmetic.result.max)
        return plain & fits & (grid >= arithmetic.result.smallest_normal) & (a @ b + c != 0)


class Judgement(NamedTuple):
    """Each field has a bool for each output, or one for all."""

    wrong: Array
    judged: Array = True  # an assumed model says nothing about sums that may overflow
    bounded: Array = False
    inexact: Array = False
    excused: Array = False  # it differs, but only in a part of the model that is assumed

    def count(self, field: str) -> int:
        flags = getattr(self, field)
        return flags * self.wrong.size if isinstance(flags, bool) else int(np.count_nonzero(flags))

    def add_to(self, row: Row) -> None:
        row.outputs += self.count("judged")
        row.bounded += self.count("bounded")
        row.inexact += self.count("inexact")
        row.excused += self.count("excused")
        row.mismatches += self.count("wrong")


def judge(job: Job, observed: Array, expected: Array, from_model: bool) -> Judgement:
    """Every bit must be equal. But what does not come `from_model` is not held to a guess: the assumed parts of a
    model are not judged, and if all of it is assumed, sums that depend on order need only lie within the bound."""
    differs = observed != expected
    if from_model or not (is_guess(job.atom) or job.atom.assumes):
        return Judgement(differs)
    if not is_guess(job.atom):
        unjudged = rests_on_assumed_parts(job, observed, expected)
        return Judgement(differs & ~unjudged, ~unjudged, excused=differs & unjudged)
    d, problem, strict = job.atom.arithmetic.d, Problem.of_job(job), is_order_independent(job)
    truth, bound, value = (
        truth_of(problem, Side(job.atom)),
        bound_of(problem, Side(job.atom), "any"),
        values_of(d, observed),
    )
    invalid = np.isnan(truth.high) & np.isnan(decode(d, expected))
    within = np.where(invalid, np.isnan(value), abs(truth.error_of(value)) <= bound)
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


def call_of(atom: Atom, backend: str | Backend) -> dict[str, object]:
    spelled = backend if isinstance(backend, str | FunctionBackend) else backend.name
    return {"atom": atom.name, "arch": atom.arch, "backend": spelled}


def simplest(job: Job, wrong: Array, count: int = 1) -> list[tuple[int, int, int]]:
    """The wrong outputs with the fewest terms, as (entry, row, column)."""
    entries, rows, columns = (index[:: max(1, len(index) >> 12)] for index in np.nonzero(wrong))
    a, group = job.a[entries, rows], job.atom.sparse_group
    a = expanded(a, job.index[entries, rows], group) if group else a
    terms = ((a != 0) & (job.b[entries, :, columns] != 0)).sum(1)
    return [(int(entries[at]), int(rows[at]), int(columns[at])) for at in np.argsort(terms, kind="stable")[:count]]


def shrink_mismatch(job: Job, observed: Array, wrong: Array, backend: Backend) -> Counterexample:
    """The dot product stays at its place in the tile, since a fault of layout shows only in some places."""
    atom, places = job.atom, simplest(job, wrong, _PLACES_TRIED)

    def reported(job: Job, observed: Array, at: tuple[int, int], minimal: bool) -> Counterexample:
        results = {backend: observed, get_backend("reference"): run(job, "reference")}
        return counterexample(job, {each.name: (call_of(atom, each), d) for each, d in results.items()}, at, minimal)

    for entry, row, column in places:
        i, j = row % atom.shape.m, column % atom.shape.n

        def fails(dots: Job, i: int = i, j: int = j) -> Array:
            observed = run(dots.padded(*atom.shape[:2], top=i, left=j), backend)[:, i : i + 1, j : j + 1]
            return judge(dots, observed, run(dots, "reference"), backend.source == "model").wrong

        with suppress(ArgumentError, RuntimeError):  # it is right when alone, or the device has since failed
            tile = shrink(dot_at(job, entry, row, column), fails).padded(*atom.shape[:2], top=i, left=j)
            return reported(tile, run(tile, backend), (i, j), True)
    entry, row, column = places[0]
    return reported(job.take([entry]), observed[[entry]], (row, column), False)
