"""The search for the arithmetic, input rounding and schedule that give a result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from ...errors import ArgumentError, UnsupportedError
from ...isa import FACTORS
from ...numerics import FloatFormat
from ...runtime import ORDERING, PIECES
from ...support import track
from ..observed import Observed
from ..problem import Problem, Side
from . import candidates
from .candidates import Options
from .families import Family, may_give, roundings_of
from .judge import Judge
from .report import Candidate, Identification

_MOST_FITTING = 4  # schedules that are confirmed for one arithmetic
_MOST_VARIED = 6  # of the nearest candidates

Trials = Iterator[tuple[Side, Family]]


def search(
    problem: Problem,
    observed: Observed,
    families: Sequence[Family],
    known: Side,
    hints: Sequence[Options] = (),
    plain_only: bool = False,
) -> Identification:
    """Whatever `known` says, apart from the atom, the rounding and the order of K, holds for every candidate.

    `hints` are the orders to try first.
    """
    if not observed.codes.size:
        raise ArgumentError(f"The result has shape {problem.shape}: with no outputs there is nothing to identify.")
    state = _Search(problem, observed, families, known)
    plain: list[Callable[[], Trials]] = [
        lambda: state.each_way(lambda side: candidates.usual(problem)),
        lambda: state.each_way(lambda side: candidates.part_lengths(side, problem.k)),
    ]
    stages = [*plain, lambda: state.each_way(candidates.other_orders), state.near_the_best]
    stages += [state.within_parts, state.near_the_best, state.near_the_best]
    stages = plain if plain_only else stages
    with track(len(stages), "Identifying") as advance:
        hinted = (trial for hint in hints for side, atoms in state.ways for trial in _changed(side, atoms, [hint]))
        state.take(hinted, until_found=True)
        state.take(() if state.found or not hints else state.near_the_best(), until_found=True)
        is_hinted = bool(state.found)
        for stage in stages:
            # Once a schedule fits, the other plain ones are tried only to learn whether they fit as well.
            if not state.found or (stage in plain and not is_hinted):
                state.take(stage(), until_found=stage not in plain)
            advance(1)
        state.take(state.near([(sides[0], atoms) for atoms, sides in state.found.items()]))
    found = state.found
    matches = [Candidate(first, atoms, 0, 0.0, tuple(others)) for atoms, (first, *others) in found.items()]
    nearest = () if matches else tuple(state.judge.nearest())
    stored_as, tried = (matches or nearest)[0].side.schedule.out_type, len(state.judge.tried)
    return Identification(
        tuple(matches), nearest, observed.codes.size, problem.k, tried, stored_as, observed.printed is not None
    )


class _Search:
    def __init__(self, problem: Problem, observed: Observed, families: Sequence[Family], known: Side) -> None:
        self.problem, self.judge = problem, Judge(problem, observed)
        self.ways: list[tuple[Side, Family]] = []  # each way to take the operands
        self.found: dict[Family, list[Side]] = {}
        families = [atoms for atoms in families if problem.k <= atoms[0].shape.k or atoms[0].chains(in_registers=False)]
        bases = [(replace(known.uncut, atom=atoms[0], label=""), atoms) for atoms in families]
        bases = [
            (observed.storing(side), atoms)
            for base, atoms in bases
            for side in self._takings(base)
            if may_give(side, observed)
        ]
        for side, atoms in bases:
            self.ways += [(side.having(rounding=each), atoms) for each in roundings_of(problem, side)]
        if not self.ways:
            for side, _ in bases:
                problem.job(side.having(rounding="nearest_even"))  # says why gemm refuses the operands
            raise UnsupportedError(f"No atom for these operands gives a result of type {observed.format.name}.")

    def _takings(self, base: Side) -> Iterator[Side]:
        """With the operands whole and, if they need it, in pieces."""
        base = base.having(pieces=None, accumulator=None)
        is_float32 = all(self.problem.held[role].dtype.name == "float32" for role in FACTORS)
        if base.atom.types[1] != "bf16" or not is_float32 or self.problem.loses_nothing(base):
            yield base
        for name, pieces in PIECES.items() if is_float32 else ():
            if base.atom.types[:3] == ("f32", pieces.type, pieces.type) and not self.problem.loses_nothing(base):
                yield base.having(pieces=name)

    def take(self, trials: Iterable[tuple[Side, Family]], until_found: bool = False) -> None:
        for side, atoms in trials:
            if len(self.found.get(atoms, ())) < _MOST_FITTING and self.judge.passes(side, atoms):
                self.found.setdefault(atoms, []).append(side)
                if until_found:
                    return

    def each_way(self, schedules: Callable[[Side], Iterable[Options]]) -> Trials:
        for side, atoms in [(sides[0].uncut, atoms) for atoms, sides in self.found.items()] or self._hopeful():
            yield from _changed(side, atoms, schedules(side))

    def _hopeful(self) -> list[tuple[Side, Family]]:
        far_off = self.judge.far_off()
        return [way for way in self.ways if way[0] not in far_off]

    def within_parts(self) -> Trials:
        """Parts that are narrow, or ordered otherwise. There are many, so only the nearest arithmetic is tried."""
        for side, atoms in self.judge.best(1):
            if isinstance(side.unrounded.result, FloatFormat):
                pairs = product(candidates.within_parts(side), candidates.part_lengths(side, self.problem.k, few=True))
                yield from _changed(side.uncut, atoms, (within | length for within, length in pairs))

    def near_the_best(self) -> Trials:
        return self.near(self.judge.best(_MOST_VARIED))

    def near(self, starts: list[tuple[Side, Family]]) -> Trials:
        ways = self._hopeful()
        for side, atoms in starts:
            yield from _changed(side, atoms, candidates.variations(side, self.problem))
            cuts = {name: value for name, value in side.schedule.options.items() if name in ORDERING}
            for other, family in ways:
                yield from _changed(other, family, [cuts])


def _changed(side: Side, atoms: Family, changes: Iterable[Options]) -> Trials:
    for options in changes:
        try:
            changed = side.having(**options)
        except ArgumentError:  # such as a join with no parts
            continue
        yield changed, atoms
