"""`record` what a card computes, and `replay` that against the models on any machine."""

import datetime
import re
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__, catalog
from ..atom import Atom
from ..backends import HARDWARE_BACKENDS, Backend, Job
from ..backends.base import Array
from ..errors import ArgumentError, BackendError, FileError, MMAEngineError, UnsupportedError
from ..files import PathLike
from ..formats import IntFormat
from ..progress import track
from ..samples import run
from ..shrinking import dot_at, operands_of
from .judging import call_of, counterexample, hard_inputs, is_guess, judge, simplest
from .recording_file import MAX_BYTES, Case, Header, Recording, read_recording, write_recording
from .report import Report, Row, counted
from .selection import Atoms, choose_atoms, in_parallel, representatives, source_of, usable_backends
from .verification import check_outputs, check_seed, seed_of

DEFAULT_BYTES = 3_600_000  # of codes, which compress to under three quarters of that
_FLOAT_SHARE = 4  # times an integer atom's
_LARGEST_TILE = 256  # outputs: of a larger atom a corner is recorded, which leaves room for more kinds of input
_MOST_SHOWN = 5


def record(
    path: PathLike,
    backend: str | Backend | None = None,
    atom: Atoms = None,
    *,
    seed: int = 0,
    outputs: float | None = None,
) -> Report:
    """Write hard inputs and a card's outputs to a file, and return how they compare with the models.

    Without `atom`, one atom stands for each family, arithmetic and types that the card has. The file is written
    whether or not the card agrees with its models.
    """
    total, seed = None if outputs is None else check_outputs(outputs, MAX_BYTES), check_seed(seed)
    if not Path(path).resolve().parent.is_dir():
        raise FileError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
    if Path(path).is_dir():
        raise FileError(f"Cannot write {path}: it is a folder. Name a file, such as my-card.npz.")
    card = _card(backend)
    atoms, refusals = choose_atoms(card, atom)
    if atom is None:
        atoms = representatives(atoms)
    if not atoms:
        raise UnsupportedError(
            f"There is nothing to record. {refusals[0] if refusals else f'No atom of this card matches {atom!r}.'}"
        )
    counts = _counts(atoms, total)

    def capture(each: Atom) -> dict[str, Array] | str:
        job = hard_inputs(each, counts[each], seed_of(each, seed), _shape(each), is_guess(each))
        try:
            return {**operands_of(job), "d": run(job, card)}
        except RuntimeError as error:  # ours, or the vendor runtime's
            return str(error)

    cases, codes, failed = [], [], []
    with track(len(atoms), "Recording") as advance:
        for each, result in zip(atoms, in_parallel(card, capture, atoms), strict=True):
            if isinstance(result, str):
                failed.append(Row(each.name, each.arch, card.name, "hardware", each.evidence, error=result))
            else:
                cases.append(Case(each.name, _types(each)))  # type: ignore[arg-type]
                codes.append(result)
            advance(1)
    if not cases:
        raise BackendError(f"No atom ran, so nothing was written. {failed[0].error}")
    recording = Recording(_header(card, seed, cases), codes)
    write_recording(path, recording)
    report = _replay(recording, None)
    report.rows += failed
    return report


def _card(backend: str | Backend | None) -> Backend:
    backends, missing = usable_backends(backend)
    cards = [each for each in backends if source_of(each) == "hardware"]
    if not cards and backend is None:
        raise BackendError(
            "There is no card to record."
            + "".join(f"\n{name}: {missing[name]}" for name in HARDWARE_BACKENDS if name in missing)
        )
    if not cards:
        raise UnsupportedError(
            f"Backend {backends[0].name} runs a {source_of(backends[0])} here, and only real hardware is recorded. "
            f"Choose one of {', '.join(HARDWARE_BACKENDS)} on a machine that has the card."
        )
    if len(cards) > 1:
        raise ArgumentError(
            f"There are cards for {' and '.join(card.name for card in cards)}. Name one as the backend."
        )
    return cards[0]


def _shape(atom: Atom) -> tuple[int, int, int]:
    m, n, k = atom.shape
    return (m, n, k) if m * n <= _LARGEST_TILE else (min(m, 16), min(n, 8), k)


def _types(atom: Atom) -> dict[str, str]:
    return {role: operand.format.name for role, operand in atom.operands.items()}


def _counts(atoms: list[Atom], total: int | None) -> dict[Atom, int]:
    """The outputs to record of each atom."""
    costs = {}
    for atom in atoms:
        m, n, k = _shape(atom)
        sizes = {"a": k / n, "b": k / m, "c": 1, "d": 1}
        costs[atom] = sum(atom.operands[role].format.code_dtype.itemsize * size for role, size in sizes.items())
    if total is None:
        shares = {atom: 1 if isinstance(atom.arithmetic.d, IntFormat) else _FLOAT_SHARE for atom in atoms}
        return {atom: int(DEFAULT_BYTES * share / sum(shares.values()) / costs[atom]) for atom, share in shares.items()}
    most = int(0.9 * MAX_BYTES / sum(costs.values())) * len(atoms)
    return dict.fromkeys(atoms, -(-check_outputs(total, most) // len(atoms)))


def _header(card: Backend, seed: int, cases: list[Case]) -> Header:
    device = card.device()
    texts = {
        "backend": card.name,
        "device": device.name,
        "arch": device.arch,
        "driver": device.driver,
        "toolkit": device.toolkit,
    }
    printable: dict[str, Any] = {name: re.sub(r"[^ -~]", "?", str(text))[:200] for name, text in texts.items()}
    return Header(**printable, mmaengine=__version__, date=datetime.date.today().isoformat(), seed=seed, cases=cases)


def replay(path: PathLike, atom: str | None = None) -> Report:
    """Compare a recording with `reference`, as `verify` compares a card. `atom` is a pattern that picks cases."""
    return _replay(read_recording(path), atom)


def _replay(recording: Recording, pattern: str | None) -> Report:
    header = recording.header
    origin = ", ".join(filter(None, (header.device, header.driver, header.toolkit, f"recorded on {header.date}")))
    report = Report(devices={header.backend: origin}, seed=header.seed)
    wanted = None if pattern is None else {entry.name for entry in catalog.entries(pattern=pattern)}
    with track(len(header.cases), "Replaying") as advance:
        for case, codes in zip(header.cases, recording.codes, strict=True):
            if wanted is None or case.atom in wanted:
                row = Row(case.atom, header.arch, header.backend, "recording", None)
                try:
                    _replay_case(row, case, codes, sum(each.mismatches > 0 for each in report.rows) < _MOST_SHOWN)
                except MMAEngineError as error:
                    row.error = str(error)
                report.rows.append(row)
            advance(1)
    if left_out := len(header.cases) - len(report.rows):
        report.notes.append(f"The pattern left out {counted(left_out, 'case')}.")
    return report


def _replay_case(row: Row, case: Case, codes: dict[str, Array], show: bool) -> None:
    atom = catalog.get_atom(case.atom, row.arch)
    row.evidence = atom.evidence
    if case.types != _types(atom):
        raise FileError(f"It was recorded with types {case.types}, but has {_types(atom)} in the specs here.")
    batch, tile = len(codes["a"]), atom.shape._replace(m=codes["a"].shape[1], n=codes["b"].shape[2])
    for role, array in codes.items():
        fmt, shape = atom.operands[role].format, (batch, *tile.of(role, atom.scale_block))
        if array.dtype != fmt.code_dtype or array.shape != shape or int(array.max()) >> fmt.bits:
            raise FileError(f"The recording is damaged: its {role} is not {shape} codes of {fmt.name}.")
    job = Job(atom, **{role: array for role, array in codes.items() if role != "d"})
    expected = run(job, "reference")
    judgement = judge(job, codes["d"], expected, is_guess(atom))
    judgement.add_to(row)
    row.on_reference = row.outputs
    if row.mismatches and show:  # without the card it cannot be shrunk
        (at,) = simplest(job, judgement.wrong)
        results = {"reference": expected, row.backend: codes["d"]}  # first the call that needs no card
        sides = {name: (call_of(atom, name), np.reshape(d[at], (1, 1, 1))) for name, d in results.items()}
        row.counterexample = counterexample(dot_at(job, *at), sides, minimal=False)
