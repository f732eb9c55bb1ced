"""`verify`: each backend against the reference, on hard inputs."""

import zlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from ..api import run
from ..errors import ArgumentError
from ..isa import Atom, kinds
from ..runtime import Array, Backend, Job
from ..runtime.models.cpu import CpuBackend
from ..support import ceil_div, check_seed, counted, track, whole_number
from ..support.progress import shown_on_a_terminal
from .judging import hard_inputs, is_guess, judge, shrink_mismatch
from .report import Row, Verification
from .selection import Atoms, Backends, choose_atoms, in_parallel, representatives, usable_backends

Against = Literal["reference", "cpu"]

DEFAULT_OUTPUTS = 1 << 15  # for each atom
MAX_OUTPUTS = 10**11
_AT_ONCE = 1 << 21
_REFERENCE_WORK = 1 << 28  # multiply-adds that `reference` does in a few seconds
_REFERENCE_SHARE = 1 << 13  # outputs of each task
_MOST_SHRUNK = 5
_MODEL_SIDE = 32  # a model does not depend on M or N, and smaller tiles vary more
_MODELS_ONLY = CpuBackend(takes_shortcuts=False)


class _Task(NamedTuple):
    atom: Atom
    number: int
    outputs: int
    shape: tuple[int, int, int]


def check_outputs(outputs: float, most: int) -> int:
    return whole_number(
        int(outputs) if isinstance(outputs, float) and outputs.is_integer() else outputs, "outputs", most=most
    )


def seed_of(atom: Atom, seed: int, number: int = 0) -> tuple[int, ...]:
    """An atom's inputs do not depend on which others are run."""
    return seed, zlib.crc32(atom.name.encode()), number


@shown_on_a_terminal()
def verify(
    backend: Backends = None,
    atom: Atoms = None,
    *,
    arch: str | None = None,
    seed: int = 0,
    outputs: float | None = None,
    against: Against | None = None,
) -> Verification:
    """Run hard seeded inputs on the backends named, or on all that are here, and compare every bit with the model.

    `atom` is a name, a pattern, an Atom or a list of them. `outputs` is the least number to compute on each backend,
    shared among its atoms. With `against="cpu"`, which is the default for long runs, `reference` sees only a share.
    """
    if against not in (None, "reference", "cpu"):
        raise ArgumentError(f"against is {against!r}; expected 'reference' or 'cpu'.")
    total = None if outputs is None else check_outputs(outputs, MAX_OUTPUTS)
    report = Verification(seed=check_seed(seed))
    backends, missing = usable_backends(backend)
    for each in backends:
        atoms, refusals = choose_atoms(each, atom, arch, seed)
        if each.name == "reference":
            atoms, refusals = [], ["It is what the others are compared with."]
        if atoms:
            report.devices[each.name] = str(each.device())
            _verify_on(each, atoms, total, against, report)
        elif backend is not None:
            report.complete = False
        if refusals or not atoms:
            place = arch or each.device().arch
            missing_atom = f"No atom matches {atom or '*'!r}{f' on {place}' if place else ''}."
            amount = counted(len(refusals), "atom") if atoms else "everything"
            report.notes.append(f"{each.name} left out {amount}: {refusals[0] if refusals else missing_atom}")
        if atoms and atom is None and not each.hardware:
            report.notes.append(
                f"{each.name} ran one atom for each model. Another seed picks other types; --atom '*' runs every atom."
            )
    if missing:
        report.notes.append(f"Not usable here: {', '.join(missing)}. `mmaengine backends` says why.")
    return report


def _tasks(atoms: list[Atom], outputs: int, whole: bool) -> Iterator[_Task]:
    """Single tiles, and for each family and arithmetic a GEMM that chains tiles and ends in ragged edges."""

    def tile(atom: Atom) -> tuple[int, int, int]:
        m, n, k = atom.shape
        return (m, n, k) if whole else (min(m, _MODEL_SIDE), min(n, _MODEL_SIDE), k)

    for atom in representatives(atoms):
        m, n, k = tile(atom)
        if atom.chains(in_registers=True):
            yield _Task(atom, 0, 1, (m + 3, max(1, n - 1), 2 * k + 3))
    pieces = ceil_div(outputs, _AT_ONCE)
    for number in range(1, pieces + 1):
        for atom in atoms:
            yield _Task(atom, number, ceil_div(outputs, pieces), tile(atom))


def _verify_on(
    backend: Backend, atoms: list[Atom], total: int | None, against: Against | None, report: Verification
) -> None:
    source = backend.source
    rows = {atom: Row.of(atom, backend.name, source) for atom in atoms}
    tasks = list(_tasks(atoms, DEFAULT_OUTPUTS if total is None else ceil_div(total, len(atoms)), source != "model"))
    work = sum(max(outputs, len(kinds(atom)) * m * n) * k for atom, _, outputs, (m, n, k) in tasks)
    oracle = "reference" if backend.name == "cpu" else against or ("cpu" if work > _REFERENCE_WORK else "reference")
    failures: dict[Atom, tuple[Job, Array, Array]] = {}

    def compare(task: _Task) -> tuple[Row, tuple[Job, Array, Array] | None]:
        atom, lenient = task.atom, source != "model" and is_guess(task.atom)
        tally = Row.of(atom, backend.name, source)
        job = hard_inputs(atom, task.outputs, seed_of(atom, report.seed, task.number), task.shape, lenient)
        try:
            observed = run(job, backend)
        except RuntimeError as error:  # ours, or the vendor runtime's
            tally.error = str(error)
            return tally, None
        expected, direct = run(job, _MODELS_ONLY if oracle == "cpu" else oracle), np.s_[:, :]
        if oracle != "reference":
            direct, share = _share(job)
            from_reference = run(share, "reference")
            if not np.array_equal(expected[direct], from_reference):
                tally.error = "Backend cpu differs from reference here, so it cannot judge. Verify cpu on this atom."
            expected[direct] = from_reference
        judgement = judge(job, observed, expected, source == "model")
        judgement.add_to(tally)
        tally.on_reference = int(np.broadcast_to(judgement.judged, observed.shape)[direct].sum())
        return tally, (job, observed, judgement.wrong) if tally.mismatches else None

    with track(len(tasks), f"Verifying {backend.name}") as advance:
        for task, (tally, failure) in zip(tasks, in_parallel(backend, compare, tasks), strict=True):
            rows[task.atom].add(tally)
            if failure and (task.number == 1 if task.atom in failures else len(failures) < _MOST_SHRUNK):
                failures[task.atom] = failure  # a single tile is preferred to the GEMM
            advance(1)
        for atom, found in failures.items():
            rows[atom].counterexample = shrink_mismatch(*found, backend)
    report.rows += rows.values()
    if sum(row.mismatches > 0 for row in rows.values()) > len(failures):
        report.notes.append(
            f"Only {len(failures)} atoms' mismatches on {backend.name} are shown. Name an atom to see its own."
        )


def _share(job: Job) -> tuple[tuple[slice, slice], Job]:
    """Some tiles of every kind, cut to a few rows if they are large."""
    batch, m, n, _ = job.extents
    tiles = min(batch, max(2 * len(kinds(job.atom)), _REFERENCE_SHARE // (m * n)))
    entries, rows = slice(None, None, batch // tiles), slice(None, None, ceil_div(tiles * m * n, _REFERENCE_SHARE))
    return (entries, rows), job.take(entries, rows)
