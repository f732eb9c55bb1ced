"""`record` what a card computes, and `replay` that against the models on any machine."""

import datetime
import re
from typing import Any

import numpy as np

from ..api import BackendLike, run
from ..errors import ArgumentError, BackendError, FileError, MMAEngineError, UnsupportedError
from ..isa import ROLES, Atom
from ..isa.sparsity import Nibble, group_words
from ..numerics import IntFormat
from ..runtime import Array, Backend, Job, Source
from ..samples.shrinking import dot_at
from ..spec import catalog
from ..support import ceil_div, check_seed, counted, resources, slices, track
from ..support.files import PathLike, check_writable
from ..support.progress import shown_on_a_terminal
from .judging import call_of, counterexample, hard_inputs, is_guess, judge, simplest
from .recording_file import MAX_BYTES, Case, Header, Recording, other_than_a_recording, read_recording, write_recording
from .report import Row, Verification
from .selection import Atoms, choose_atoms, in_parallel, representatives, usable_backends
from .verification import check_outputs, seed_of

DEFAULT_BYTES = 3_600_000  # of codes, which compress to under three quarters of that
_FLOAT_SHARE = 4  # times an integer atom's
_LARGEST_TILE = 256  # outputs: of a larger atom a corner is recorded, which leaves room for more kinds of input
_MOST_SHOWN = 5
_ELEMENTS_AT_ONCE = 1 << 20
_FUNCTION_ON_A_CARD = "function on a card"


@shown_on_a_terminal()
def record(
    path: PathLike,
    backend: BackendLike | None = None,
    atom: Atoms = None,
    *,
    arch: str | None = None,
    seed: int = 0,
    outputs: float | None = None,
) -> Verification:
    """Write hard inputs and a card's outputs to a file, and return how they compare with the models.

    Without `atom`, one atom stands for each family, arithmetic and types that the card has. The file is written
    whether or not the card agrees with its models.
    """
    total, seed = None if outputs is None else check_outputs(outputs, MAX_BYTES), check_seed(seed)
    check_writable(path, other_than_a_recording)
    card = _card(backend)
    atoms, refusals = choose_atoms(card, atom, arch)
    if atom is None:
        atoms = representatives(atoms)
    if not atoms:
        raise UnsupportedError(
            f"There is nothing to record. {refusals[0] if refusals else f'No atom of this card matches {atom!r}.'}"
        )
    if len({each.arch for each in atoms}) > 1:
        raise ArgumentError("A recording is of one architecture, and these atoms mean several. Pass arch=.")
    counts = _counts(atoms, total)

    def capture(each: Atom) -> dict[str, Array] | str:
        job = hard_inputs(each, counts[each], seed_of(each, seed), _shape(each), is_guess(each))
        try:
            return {**job.operands, "d": run(job, card)}
        except RuntimeError as error:  # ours, or the vendor runtime's
            return str(error)

    cases, codes, failed = [], [], []
    with track(len(atoms), "Recording") as advance:
        for each, result in zip(atoms, in_parallel(card, capture, atoms), strict=True):
            if isinstance(result, str):
                failed.append(Row.of(each, card.name, card.source, result))
            else:
                cases.append(Case(each.name, _types(each)))
                codes.append(result)
            advance(1)
    if not cases:
        raise BackendError(f"No atom ran, so nothing was written. {failed[0].error}")
    recording = Recording(_header(card, atoms[0].arch, seed, cases), codes)
    write_recording(path, recording)
    report = _replay(recording, None)
    report.rows += failed
    return report


def _card(backend: BackendLike | None) -> Backend:
    backends, missing = usable_backends(backend)
    cards = [each for each in backends if each.source in ("hardware", "function")]
    if not cards and backend is None:
        raise BackendError("There is no card to record." + "".join(f"\n{name}: {why}" for name, why in missing.items()))
    if not cards:
        raise UnsupportedError(
            f"Backend {backends[0].name} runs a {backends[0].source} here, and only real hardware is recorded. "
            "Choose a vendor's backend, on a machine that has the card."
        )
    # Most processors have a matrix engine too, but it is recorded unasked only where there is no card.
    cards = [each for each in cards if each.name not in ("x86", "arm")] or cards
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
    return dict.fromkeys(atoms, ceil_div(check_outputs(total, most), len(atoms)))


def _header(card: Backend, arch: str, seed: int, cases: list[Case]) -> Header:
    device, name = card.device(), _FUNCTION_ON_A_CARD if card.name == "function" and card.hardware else card.name
    texts = {"backend": name, "device": device.name, "arch": arch, "driver": device.driver, "toolkit": device.toolkit}
    texts |= {"mmaengine": resources.VERSION, "date": datetime.date.today().isoformat()}
    printable: dict[str, Any] = {name: re.sub(r"[^ -~]", "?", text)[:200] for name, text in texts.items()}
    return Header(**printable, seed=seed, cases=cases)


@shown_on_a_terminal()
def replay(path: PathLike, atom: str | None = None) -> Verification:
    """Compare a recording with `reference`, as `verify` compares a card. `atom` is a pattern that picks cases."""
    return _replay(read_recording(path), atom)


def _replay(recording: Recording, pattern: str | None) -> Verification:
    header = recording.header
    origin = ", ".join(filter(None, (header.device, header.driver, header.toolkit, f"recorded on {header.date}")))
    report = Verification(devices={header.backend: origin}, seed=header.seed)
    source: Source = "function" if header.backend == "function" else "recording"
    wanted = None if pattern is None else {entry.name for entry in catalog.entries(pattern=pattern)}
    with track(len(header.cases), "Replaying") as advance:
        for case, codes in zip(header.cases, recording.codes, strict=True):
            if wanted is None or re.sub(r"_SEL\d+$", "", case.atom) in wanted or case.atom == pattern:
                row = Row(case.atom, header.arch, header.backend, source, None)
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
    row.evidence, row.assumes = atom.evidence, atom.assumes
    if case.types != _types(atom):
        raise FileError(f"It was recorded with types {case.types}, but has {_types(atom)} in the specs here.")
    batch, tile = len(codes["a"]), atom.shape._replace(m=codes["a"].shape[1], n=codes["b"].shape[2])
    for role, array in codes.items():
        fmt, shape = atom.operands[role].format, (batch, *ROLES[role].shape(atom, *tile))
        if array.dtype != fmt.code_dtype or array.shape != shape or int(array.max()) >> fmt.bits:
            raise FileError(f"The recording is damaged: its {role} is not {shape} codes of {fmt.name}.")
    if (group := atom.sparse_group) and Nibble(group)(group_words(codes["index"], group))[1].any():
        raise FileError("The recording is damaged: its index has places that no instruction takes.")
    whole = Job(atom, **{role: array for role, array in codes.items() if role != "d"})
    at_once = max(1, _ELEMENTS_AT_ONCE // sum(array[0].size for array in codes.values()))
    for entries in slices(batch, at_once):
        job, observed = whole.take(entries), codes["d"][entries]
        expected = run(job, "reference")
        judgement = judge(job, observed, expected, from_model=False)
        judgement.add_to(row)
        if show and row.mismatches and not row.counterexample:  # without the card it cannot be shrunk
            (at,) = simplest(job, judgement.wrong)
            results = {"reference": expected, row.backend: observed}  # first the call that needs no card
            sides = {name: (call_of(atom, name), np.reshape(d[at], (1, 1, 1))) for name, d in results.items()}
            row.counterexample = counterexample(dot_at(job, *at), sides, minimal=False)
    row.on_reference = row.outputs
