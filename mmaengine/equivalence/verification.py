"""`verify`: each backend against the reference, on hard inputs."""

import zlib
from collections.abc import Iterator
from operator import index
from typing import Literal, NamedTuple

import numpy as np

from ..atom import Atom
from ..backends import Backend, Job
from ..errors import ArgumentError
from ..progress import track
from ..samples import kinds, run
from ..schedule import whole_number
from ..shrinking import operands_of
from .judging import Mismatch, hard_inputs, is_guess, judge, shrink_mismatch, some_mismatches
from .report import Report, Row, counted
from .selection import Atoms, Backends, choose_atoms, describe, in_parallel, representatives, source_of, usable_backends

Against = Literal["reference", "cpu"]

DEFAULT_OUTPUTS = 1 << 15  # for each atom
MAX_OUTPUTS = 10**11
_AT_ONCE = 1 << 21
_REFERENCE_WORK = 1 << 28  # multiply-adds that `reference` does in a few seconds
_REFERENCE_SHARE = 1 << 13  # outputs of each task
_MOST_SHRUNK = 5
_MODEL_SIDE = 32  # a model does not depend on M or N, and smaller tiles vary more


class _Task(NamedTuple):
    atom: Atom
    number: int
    outputs: int
    shape: tuple[int, int, int]


def check_seed(seed: int) -> int:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 1 << 63:
        raise ArgumentError(f"seed is {seed!r}; expected a whole number from 0 to 2^63 - 1.")
    return index(seed)


def check_outputs(outputs: float, most: int) -> int:
    count = whole_number(int(outputs) if isinstance(outputs, float) and outputs.is_integer() else outputs, "outputs")
    if count > most:
        raise ArgumentError(f"outputs is {count:,}; the limit is {most:,}. Run again with another seed for more.")
    return count


def seed_of(atom: Atom, seed: int, number: int = 0) -> tuple[int, ...]:
    """An atom's inputs do not depend on which others are run."""
    return seed, zlib.crc32(atom.name.encode()), number


def verify(
    backend: Backends = None,
    atom: Atoms = None,
    *,
    arch: str | None = None,
    seed: int = 0,
    outputs: float | None = None,
    against: Against | None = None,
) -> Report:
    """Run hard seeded inputs on the backends named, or on all that are here, and compare every bit with the model.

    `atom` is a name, a pattern, an Atom or a list of them. `outputs` is the least number to compute on each backend,
    shared among its atoms. With `against="cpu"`, which is the default for long runs, `reference` sees only a share.
    """
    if against not in (None, "reference", "cpu"):
        raise ArgumentError(f"against is {against!r}; expected 'reference' or 'cpu'.")
    total = None if outputs is None else check_outputs(outputs, MAX_OUTPUTS)
    report = Report(seed=check_seed(seed))
    backends, missing = usable_backends(backend)
    for each in backends:
        atoms, refusals = choose_atoms(each, atom, arch, seed)
        if each.name == "reference":
            atoms, refusals = [], ["It is what the others are compared with."]
        if atoms:
            report.devices[each.name] = describe(each)
            _verify_on(each, atoms, total, against, report)
        elif backend is not None:
            report.complete = False
        if refusals or not atoms:
            why = (
                refusals[0] if refusals else "No atom" + f" matches {atom!r}" * (atom is not None) + _where(each, arch)
            )
            report.notes.append(
                f"{each.name} left out {counted(len(refusals), 'atom') if atoms else 'everything'}: {why}"
            )
        if atoms and atom is None and not each.hardware:
            report.notes.append(
                f"{each.name} ran one atom for each model. Another seed picks other types; --atom '*' runs every atom."
            )
    if missing:
        report.notes.append(f"Not usable here: {', '.join(missing)}. `mmaengine backends` says why.")
    return report


def _where(backend: Backend, arch: str | None) -> str:
    place = arch or (backend.hardware and backend.device().arch)
    return f" on {place}." if place else "."


def _tasks(atoms: list[Atom], outputs: int, hardware: bool) -> Iterator[_Task]:
    """Single tiles, and for each family and arithmetic a GEMM that chains tiles and ends in ragged edges."""

    def tile(atom: Atom) -> tuple[int, int, int]:
        m, n, k = atom.shape
        return (m, n, k) if hardware else (min(m, _MODEL_SIDE), min(n, _MODEL_SIDE), k)

    for atom in representatives(atoms):
        (m, n, k), c, d = tile(atom), atom.operands["c"], atom.operands["d"]
        if (c.format, c.layout) == (d.format, d.layout):
            yield _Task(atom, 0, 1, (m + 3, max(1, n - 1), 2 * k + 3))
    pieces = -(-outputs // _AT_ONCE)
    for number in range(1, pieces + 1):
        for atom in atoms:
            yield _Task(atom, number, -(-outputs // pieces), tile(atom))


def _verify_on(backend: Backend, atoms: list[Atom], total: int | None, against: Against | None, report: Report) -> None:
    source = source_of(backend)
    rows = {atom: Row(atom.name, atom.arch, backend.name, source, atom.evidence) for atom in atoms}
    tasks = list(_tasks(atoms, DEFAULT_OUTPUTS if total is None else -(-total // len(atoms)), backend.hardware))
    work = sum(max(outputs, len(kinds(atom)) * m * n) * k for atom, _, outputs, (m, n, k) in tasks)
    oracle = "reference" if backend.name == "cpu" else against or ("cpu" if work > _REFERENCE_WORK else "reference")
    failures: dict[Atom, list[Mismatch]] = {}

    def compare(task: _Task) -> tuple[Row, list[Mismatch]]:
        atom, lenient = task.atom, backend.hardware and is_guess(task.atom)
        tally = Row(atom.name, atom.arch, backend.name, source, atom.evidence)
        job = hard_inputs(atom, task.outputs, seed_of(atom, report.seed, task.number), task.shape, lenient)
        try:
            observed = run(job, backend)
        except RuntimeError as error:  # ours, or the vendor runtime's
            tally.error = str(error)
            return tally, []
        expected, direct = run(job, oracle), np.s_[:, :]
        if oracle != "reference":
            direct, share = _share(job)
            from_reference = run(share, "reference")
            if not np.array_equal(expected[direct], from_reference):
                tally.error = "Backend cpu differs from reference here, so it cannot judge. Verify cpu on this atom."
            expected[direct] = from_reference
        judgement = judge(job, observed, expected, lenient)
        judgement.add_to(tally)
        tally.on_reference = int(np.broadcast_to(judgement.judged, observed.shape)[direct].sum())
        return tally, some_mismatches(job, observed, judgement.wrong) if tally.mismatches else []

    with track(len(tasks), f"Verifying {backend.name}") as advance:
        for task, (tally, failure) in zip(tasks, in_parallel(backend, compare, tasks), strict=True):
            rows[task.atom].add(tally)
            if failure and (task.number == 1 if task.atom in failures else len(failures) < _MOST_SHRUNK):
                failures[task.atom] = failure  # a single tile is preferred to the GEMM
            advance(1)
        for atom, found in failures.items():
            rows[atom].counterexample = shrink_mismatch(found, backend, backend.hardware and is_guess(atom))
    report.rows += rows.values()
    if sum(row.mismatches > 0 for row in rows.values()) > len(failures):
        report.notes.append(
            f"Only {len(failures)} atoms' mismatches on {backend.name} are shown. Name an atom to see its own."
        )


def _share(job: Job) -> tuple[tuple[slice, slice], Job]:
    """Some tiles of every kind, cut to a few rows if they are large."""
    (batch, m, _), n = job.a.shape, job.b.shape[2]
    tiles = min(batch, max(2 * len(kinds(job.atom)), _REFERENCE_SHARE // (m * n)))
    entries, rows = slice(None, None, batch // tiles), slice(None, None, -(-tiles * m * n // _REFERENCE_SHARE))
    parts = {
        role: codes[entries] if role[-1] == "b" else codes[entries, rows] for role, codes in operands_of(job).items()
    }
    return (entries, rows), Job(job.atom, **parts)
