"""For the same types: which architectures give the same bits, how far the rest differ, and what tells them apart."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ..api import run
from ..errors import ArgumentError, UnsupportedError
from ..isa import Atom, Evidence, Part, standing
from ..numerics import FloatFormat, decode
from ..runtime import Array, Job
from ..samples import sample
from ..samples.shrinking import dot_at, shrink
from ..spec import catalog
from ..support import ceil_div, check_seed, table, track
from ..support.progress import shown_on_a_terminal
from .judging import call_of, counterexample, real_values, simplest
from .report import Counterexample
from .selection import firsts, preference
from .verification import check_outputs

_MOST_OUTPUTS = 10**7
_SIDE = 8  # of each sampled tile


@dataclass(frozen=True)
class Member:
    arch: str
    atom: str
    model: str
    evidence: Evidence
    assumes: tuple[Part, ...] = ()


@dataclass(frozen=True)
class Difference:
    """Between two groups, numbered from 1."""

    groups: tuple[int, int]
    ordinary: float  # the share of outputs that differ, on ordinary inputs
    hard: float  # and on hard ones
    gap: float  # the largest on ordinary inputs, in units of D's last place at the size of |A| @ |B| + |C|
    witness: Counterexample


@dataclass(frozen=True)
class Comparison:
    types: tuple[str, ...]  # of D, A, B and C
    k: int
    outputs: int  # of each kind, ordinary and hard
    seed: int
    groups: list[list[Member]]  # each gave the same bits for every input
    differences: list[Difference]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        d, a, b, _ = self.types
        title = (
            f"{a} x {b} -> {d}, K = {self.k}: the models on {self.outputs:,} ordinary and {self.outputs:,} hard "
            f"outputs (seed {self.seed}). Within a group, every bit was the same."
        )
        members = [
            (number, each.arch, each.atom, each.model, standing(each.evidence, each.assumes))
            for number, group in enumerate(self.groups, 1)
            for each in group
        ]
        parts = [title, table(("group", "arch", "atom", "model", "evidence"), members)]
        if self.differences:
            rows = [
                (
                    " and ".join(self._label(number) for number in each.groups),
                    *(f"{share:7.2%}" for share in (each.ordinary, each.hard)),
                    f"{each.gap:.3g}",
                    f"{each.witness.formula}: {' against '.join(each.witness.results.values())}",
                )
                for each in self.differences
            ]
            parts.append(table(("groups", "ordinary", "hard", "gap", "told apart by"), rows))
            parts.append(
                "ordinary, hard: the share of outputs that differ. gap: the largest difference on ordinary inputs, "
                f"in last places of |A| @ |B| + |C| in {d}."
            )
        return "\n\n".join(parts)

    __repr__ = __str__

    def _label(self, number: int) -> str:
        return f"{number} ({self.groups[number - 1][0].arch})"


@shown_on_a_terminal()
def compare_architectures(
    types: str | Sequence[str], archs: str | Sequence[str] | None = None, *, seed: int = 0, outputs: float = 1 << 15
) -> Comparison:
    """Run every architecture's models on the same inputs.

    `types` names those of A, B and D, as in "bf16" or "e4m3,e5m2,f16": B's is A's, and D's the widest, unless given.
    """
    atoms, seed = _atoms(_names(types), _names(archs) if archs else None), check_seed(seed)
    tiles = ceil_div(check_outputs(outputs, _MOST_OUTPUTS), _SIDE**2)
    k = math.lcm(16, *(atom.shape.k for atom in atoms))
    jobs = [sample(atoms[0], tiles, kind, seed, (_SIDE, _SIDE, k)) for kind in ("normal", "mixed")]
    results: dict[object, list[Array]] = {}
    groups: dict[bytes, list[Atom]] = {}
    for atom in atoms:
        if atom.arithmetic not in results:
            results[atom.arithmetic] = [run(job.replace(atom=atom), "reference") for job in jobs]
        groups.setdefault(b"".join(d.tobytes() for d in results[atom.arithmetic]), []).append(atom)
    pairs = list(combinations(enumerate((group[0] for group in groups.values()), 1), 2))
    differences = []
    with track(len(pairs), "Comparing") as advance:
        for (first, x), (second, y) in pairs:
            sides = list(zip(results[x.arithmetic], results[y.arithmetic], strict=True))
            ordinary, hard = (float(np.mean(left != right)) for left, right in sides)
            differences.append(
                Difference((first, second), ordinary, hard, _gap(jobs[0], *sides[0]), _witness(x, y, jobs, sides))
            )
            advance(1)
    members = [
        [Member(atom.arch, atom.name, atom.implementation.model_name, atom.evidence, atom.assumes) for atom in group]
        for group in groups.values()
    ]
    return Comparison(atoms[0].types, k, tiles * _SIDE**2, seed, members, differences)


def _names(given: str | Sequence[str]) -> list[str]:
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)


def _atoms(names: list[str], archs: list[str] | None) -> list[Atom]:
    """For each architecture and each model that it has for these types, the atom with the longest K."""
    if not 1 <= len(names) <= 3:
        raise ArgumentError(f"Types are {names}; expected those of A, of A and B, or of A, B and D.")
    a, b, *d = (catalog.get_format(name).name for name in (names if len(names) > 1 else names * 2))
    entries = [entry for entry in catalog.entries(type=a) if entry.types[1:3] == (a, b) and not entry.scale_block]
    widest = max((entry.types[0] for entry in entries), key=lambda name: catalog.get_format(name).bits, default="")
    result = d[0] if d else widest
    entries = [entry for entry in entries if entry.types[0] == entry.types[3] == result and not entry.sparse_group]
    entries.sort(key=preference)
    atoms = []
    for arch in (
        dict.fromkeys(catalog.get_arch(name).name for name in archs)
        if archs
        else (each.name for each in catalog.architectures() if not each.like)
    ):
        own = [(entry.implementations[arch].model, entry) for entry in entries if arch in entry.archs]
        if archs and not own:
            raise UnsupportedError(
                f"{arch} has no atom for {a} x {b}{f' -> {result}' if result else ''}. Leave it out."
            )
        atoms += [entry.on(arch) for _, entry in firsts(own, lambda pair: pair[0])]
    if len(atoms) < 2:
        having = f"only {atoms[0].arch}" if atoms else "no architecture"
        raise UnsupportedError(f"There is nothing to compare: {having} has an unscaled atom for {', '.join(names)}.")
    return atoms


def _gap(job: Job, left: Array, right: Array) -> float:
    d, (a, b, c) = job.atom.arithmetic.d, real_values(job)
    with np.errstate(all="ignore"):
        gaps = abs(decode(d, left).astype(np.float64) - decode(d, right))
        if isinstance(d, FloatFormat):
            gaps /= np.ldexp(d.eps, np.frexp(abs(a) @ abs(b) + abs(c))[1] - 1)
    return float(gaps[np.isfinite(gaps)].max(initial=0))


def _witness(x: Atom, y: Atom, jobs: list[Job], sides: list[tuple[Array, Array]]) -> Counterexample:
    """A finite difference, if there is one, says more than a NaN's bits do."""

    def differ(left: Array, right: Array, finite: bool) -> Array:
        values = [decode(x.arithmetic.d, codes) for codes in (left, right)]
        return (values[0] != values[1]) & np.isfinite(values).all(0) if finite else left != right

    def both(dots: Job) -> list[Array]:
        return [run(dots.replace(atom=atom), "reference") for atom in (x, y)]

    finite = any(differ(*pair, True).any() for pair in sides)
    job, wrong = next(
        (job, wrong) for job, pair in zip(jobs, sides, strict=True) if (wrong := differ(*pair, finite)).any()
    )
    dot = shrink(dot_at(job.replace(atom=x), *simplest(job, wrong)[0]), lambda dots: differ(*both(dots), finite))  # type: ignore[call-arg]
    labels = (x.arch, y.arch) if x.arch != y.arch else (x.name, y.name)
    return counterexample(
        dot, {label: (call_of(atom, "reference"), d) for label, atom, d in zip(labels, (x, y), both(dot), strict=True)}
    )
