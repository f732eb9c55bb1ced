import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from mock_card import MockCard, faithful, with_model
from typer.testing import CliRunner

from mmaengine import MMAEngineError, atoms, get_atom, record, replay
from mmaengine.cli import app
from mmaengine.equivalence import recording_file
from mmaengine.equivalence.recording_file import read_recording
from mmaengine.errors import BackendError, FileError

BF16 = "SM80_16x8x16_F32BF16BF16F32"
ROUNDS = 250  # of fuzzing
H100 = Path(__file__).parents[1] / "recordings" / "h100.npz"
SHIPPED = sorted(H100.parent.glob("*.npz"))


def kinds_of(some_atoms):
    return {(atom.family, atom.arithmetic, atom.sparse_group) for atom in some_atoms}


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_recordings_equal_the_models(path):
    report = replay(path)
    assert report, str(report)
    assert path.stat().st_size < 3_000_000


def test_the_h100_recording_covers_all_that_is_called_measured():
    headers = [read_recording(path).header for path in SHIPPED if path.name.startswith("h100")]
    recorded = kinds_of(get_atom(case.atom, header.arch) for header in headers for case in header.cases)
    assert all("H100" in header.device for header in headers)
    assert kinds_of(atom for atom in atoms(arch="sm90") if atom.evidence == "measured") <= recorded


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("recordings") / "small.npz"
    record(path, MockCard(), BF16, outputs=1, seed=5)
    return path


def rewritten(path, target, header=None, **arrays):
    with np.load(path) as old:
        members = dict(old)
    members["header"] = np.frombuffer(
        json.dumps(json.loads(members["header"].tobytes()) | (header or {})).encode(), np.uint8
    )
    np.savez(target, **{name: array for name, array in (members | arrays).items() if array is not None})
    return target


def test_a_default_recording_covers_an_h100_in_under_3_mb(tmp_path):
    report = record(tmp_path / "card.npz", MockCard())
    assert report
    assert (tmp_path / "card.npz").stat().st_size < 3_000_000
    assert kinds_of(get_atom(row.atom, row.arch) for row in report.rows) == kinds_of(atoms(arch="sm90"))


def test_a_recording_names_its_origin_and_needs_only_numpy(small):
    report = replay(small)
    assert report
    assert (report.seed, report.rows[0].source, report.rows[0].arch) == (5, "recording", "sm90")
    assert "Mock card, driver 1, toolkit 2" in str(report)
    with np.load(small, allow_pickle=False) as arrays:
        assert arrays["0.d"].size == report.outputs
    assert not replay(small, "SM70*")


def test_a_card_that_differs_is_recorded_and_fails_on_replay(tmp_path, monkeypatch, capsys):
    MockCard(with_model(alignment_bits=24)).install(monkeypatch)
    path = str(tmp_path / "odd.npz")
    written = CliRunner().invoke(
        app, ["record", "-o", path, "--backend", "nvidia", "--atom", BF16, "--outputs", "5000"]
    )
    assert (written.exit_code, "Wrote" in written.stdout) == (1, True)
    replayed = CliRunner().invoke(app, ["verify", "--replay", path, "--json"])
    (row,) = json.loads(replayed.stdout)["rows"]
    assert replayed.exit_code == 1
    exec(row["counterexample"]["snippet"], {})
    assert len(set(capsys.readouterr().out.splitlines())) == 2


def test_one_changed_bit_is_one_mismatch(small, tmp_path):
    d = read_recording(small).codes[0]["d"].copy()
    d[3, 2, 1] ^= 1
    assert replay(rewritten(small, tmp_path / "bit.npz", **{"0.d": d})).mismatches == 1


def test_an_assumed_model_is_replayed_within_its_bound(tmp_path):
    report = record(
        tmp_path / "arc.npz", MockCard(with_model(group=2), "bmg", "intel"), "XE_8x16x16_F32BF16BF16F32", outputs=3000
    )
    assert report
    assert report.rows[0].inexact


@pytest.mark.parametrize("backend", ["cpu", "reference", MockCard(stand_in=True)])
def test_only_hardware_is_recorded(backend, tmp_path):
    with pytest.raises(MMAEngineError, match="only real hardware"):
        record(tmp_path / "no.npz", backend, BF16)
    assert not list(tmp_path.iterdir())


def test_a_failure_loses_neither_the_other_atoms_nor_an_old_file(tmp_path):
    def compute(job):
        if job.atom.shape.k == 8:
            raise BackendError("It did not compile")
        return faithful(job)

    path = tmp_path / "card.npz"
    assert not record(path, MockCard(compute), "SM80_16x8x*_F32BF16BF16F32", outputs=1)
    with pytest.raises(BackendError, match="nothing was written"):
        record(path, MockCard(compute), "SM80_16x8x8_F32BF16BF16F32", outputs=1)
    assert [row.atom for row in replay(path).rows] == [BF16]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": 2, "novelty": 1}}, "version 2.*Upgrade"),
        ({"header": {"format": "other"}}, "not an mmaengine recording"),
        ({"header": {"device": "\x1b[2J"}}, "damaged"),
        ({"0.d": None}, "damaged"),
        ({"1.d": np.zeros(1)}, "damaged"),
        ({"0.d": np.array([print], object)}, "damaged"),
        ({"0.d": np.zeros((1, 1, 1), np.uint32)}, "damaged"),
    ],
)
def test_faulty_files_are_refused(changes, message, small, tmp_path):
    with pytest.raises(FileError, match=message):
        replay(rewritten(small, tmp_path / "faulty.npz", **changes))


def test_cases_that_do_not_fit_the_specs_fail(small, tmp_path):
    types = read_recording(small).header.cases[0].types
    for changes, message in [
        ({"header": {"cases": [{"atom": "MINE_1x1x1", "types": types}]}}, "MINE_1x1x1"),
        ({"header": {"cases": [{"atom": BF16, "types": types | {"a": "f16"}}]}}, "recorded with types"),
        ({"0.a": read_recording(small).codes[0]["a"].astype(np.uint32)}, "damaged"),
    ]:
        report = replay(rewritten(small, tmp_path / "other.npz", **changes))
        assert not report
        assert message in report.rows[0].error


def test_a_long_case_is_replayed_in_pieces(tmp_path, monkeypatch):
    card = MockCard(with_model(alignment_bits=24))
    whole = record(tmp_path / "card.npz", card, "SM80_16x8x16_F32BF16BF16F32", outputs=4000)
    monkeypatch.setattr("mmaengine.equivalence.recording._ELEMENTS_AT_ONCE", 2000)
    pieces = replay(tmp_path / "card.npz")
    assert (pieces.outputs, pieces.mismatches) == (whole.outputs, whole.mismatches)
    assert pieces.rows[0].counterexample


def test_foreign_and_oversized_files_are_refused(small, tmp_path, monkeypatch):
    (tmp_path / "text.npz").write_text("hello")
    (tmp_path / "empty.npz").touch()
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    np.savez(tmp_path / "header.npz", header=np.ones(3))
    for path in list(tmp_path.iterdir()):
        with pytest.raises(FileError, match="not an mmaengine recording"):
            replay(path)
    with pytest.raises(FileError, match="Cannot read"):
        replay(tmp_path)
    monkeypatch.setattr(recording_file, "MAX_BYTES", 1 << 20)
    np.savez_compressed(tmp_path / "bomb.npz", header=np.zeros(1), zeros=np.zeros(1 << 20))
    with pytest.raises(FileError, match="too large"):
        replay(tmp_path / "bomb.npz")


def damaged(content, rng):
    at = rng.choice(
        [rng.randrange(len(content)), rng.randrange(min(200, len(content))), -rng.randrange(2, min(400, len(content)))]
    )
    filler = rng.choice([rng.randbytes(1), b"9", b"\xff\xff\xff\xff", b""])
    return content[:at] + (filler + content[at + max(1, len(filler)) :] if rng.random() < 0.9 else b"")


def test_damage_is_refused_or_harmless(small, tmp_path):
    rng, path, whole = random.Random(0), tmp_path / "fuzzed.npz", replay(small).to_dict()
    for _ in range(ROUNDS):
        path.write_bytes(damaged(small.read_bytes(), rng))
        try:
            assert replay(path).to_dict() == whole
        except FileError:
            continue


def test_damage_under_right_checksums_never_crashes(small, tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "fuzzed.npz", 0
    with zipfile.ZipFile(io.BytesIO(small.read_bytes())) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for _ in range(ROUNDS):
        victim = rng.choice(["header.npy", rng.choice(list(members))])
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, damaged(content, rng) if name == victim else content)
        try:
            read_recording(path)
        except FileError:
            refused += 1
        else:
            assert replay(path).rows
    assert ROUNDS / 2 < refused < ROUNDS
