import json

import numpy as np
import pytest
from mock_card import MockCard, faithful, with_model
from typer.testing import CliRunner

from mmaengine import MMAEngineError, atoms, compare_architectures, get_backend, verify
from mmaengine.cli import app
from mmaengine.equivalence.selection import choose_atoms
from mmaengine.errors import BackendError
from mmaengine.runtime.models.cpu import CpuBackend
from mmaengine.spec import catalog

BF16 = "SM80_16x8x16_F32BF16BF16F32"
FP8 = "SM89_16x8x32_F32E4M3E4M3F32"
XE = "XE_8x16x16_F32F16F16F32"


def command(*arguments):
    return CliRunner().invoke(app, ["verify", *arguments])


def two_lanes_swapped(job):
    a = job.a.copy()
    if a.shape[1:] == job.atom.operand_shape("a"):
        first, second = (tuple(np.array([held[-2:] for held in job.atom.held_by("a", lane)]).T) for lane in (5, 6))
        a[:, *first], a[:, *second] = a[:, *second], a[:, *first]
    return faithful(job.replace(a=a))


def k_reordered(job):
    order = np.arange(job.a.shape[2])
    order[1:3] = 2, 1
    return faithful(job.replace(a=job.a[..., order], b=job.b[:, order]))


@pytest.mark.parametrize(
    ("atom", "fault"),
    [
        (BF16, two_lanes_swapped),
        (FP8, k_reordered),
        (BF16, with_model(alignment_bits=24)),
        (BF16, with_model(input_subnormals="flush")),
        (BF16, with_model(nan=0x7FC00000)),
        ("SM80_16x8x32_S32S8S8S32_SATURATE", with_model(group=16)),
    ],
    ids=["lanes", "k order", "alignment", "flush", "nan", "clamp"],
)
def test_a_planted_fault_is_caught_and_shrunk_to_a_program(atom, fault, monkeypatch, capsys):
    report = verify(MockCard(fault).install(monkeypatch), atom, outputs=10_000)
    (row,) = report.rows
    assert not report
    assert row.mismatches > 0
    assert row.counterexample.minimal
    assert row.counterexample.formula.count("[k=") <= 3
    assert row.counterexample.snippet in str(report)
    exec(row.counterexample.snippet, {})
    card, reference = capsys.readouterr().out.splitlines()
    assert card != reference


def test_a_fault_that_needs_neighbours_is_shown_with_its_whole_tile(monkeypatch, capsys):
    def crosstalk(job):
        return faithful(job) ^ (job.a[:, :2].any(2).all(1)[:, None, None] & (job.a.shape[1] > 1))

    (row,) = verify(MockCard(crosstalk).install(monkeypatch), BF16, outputs=1).rows
    assert not row.counterexample.minimal
    exec(row.counterexample.snippet, {})
    assert len(set(capsys.readouterr().out.splitlines())) == 2


def test_a_fault_only_in_the_tail_of_a_gemm_is_caught():
    def drops_the_tail(job):
        k = job.a.shape[2] // 16 * 16 or 16
        return faithful(job.replace(a=job.a[..., :k], b=job.b[:, :k]))

    assert verify(MockCard(drops_the_tail), BF16, outputs=1).mismatches


def test_a_faithful_card_passes_and_the_report_says_what_ran():
    report = verify(MockCard(), "SM80_16x8x*_F32BF16BF16F32", outputs=20_000)
    assert report
    assert [(row.arch, row.source, row.evidence) for row in report.rows] == [("sm90", "hardware", "measured")] * 2
    assert report.outputs >= 20_000
    assert "Mock card, driver 1, toolkit 2" in str(report)
    assert "No hardware" not in str(report)


def test_hardware_runs_all_its_atoms_and_models_one_for_each_model(pytestconfig):
    everything = [atom.with_selector(n) for atom in atoms(arch="sm90") for n in range(atom.selectors)]
    assert choose_atoms(MockCard())[0] == everything
    with catalog.isolated():
        users = catalog.load_specs(pytestconfig.rootpath / "examples/my_mma.yaml")
        chosen = choose_atoms(get_backend("cpu"))[0]
        models = {each.model for entry in catalog.entries() for each in entry.implementations.values()}
    assert {atom.arithmetic.model for atom in chosen} == models
    assert sum(not atom.sparse_group for atom in chosen) < len(models) + 10
    assert {atom.sparse_group for atom in chosen} == {None, 2, 4, 8}
    assert users[0].name in {atom.name for atom in chosen}


def test_a_stand_in_is_never_hardware():
    report = verify(MockCard(stand_in=True), BF16, outputs=1)
    assert report.rows[0].source == "stand-in"
    assert "No hardware was tested" in str(report)


def test_nothing_to_compare_is_not_a_pass():
    for report in (
        verify("reference", BF16),
        verify("cpu", "no such atom*"),
        verify(MockCard(), XE),
        verify(MockCard(), BF16, arch="A100"),
        verify([]),
    ):
        assert not report
        assert "nothing to compare" in str(report)
    assert not verify([MockCard(), MockCard(arch="pvc", name="intel")], BF16, outputs=1)


def test_an_atom_that_cannot_run_fails_without_hiding_the_rest():
    def compute(job):
        if job.atom.shape.k == 8:
            raise BackendError("The kernel did not compile")
        return faithful(job)

    report = verify(MockCard(compute), "SM80_16x8x*_F32BF16BF16F32", outputs=1)
    assert [row.passed for row in report.rows] == [False, True]
    assert not report
    assert "did not compile" in str(report)


def intel(compute):
    return verify(MockCard(compute, "pvc", "intel"), XE, outputs=8000)


@pytest.mark.parametrize("parameters", [{"group": 2}, {"group": 1}, {"alignment_bits": 25}, {"nan": 0xFFC00001}])
def test_an_assumed_model_allows_another_order(parameters):
    report = intel(with_model(**parameters))
    (row,) = report.rows
    assert report
    assert 0 < row.inexact < row.bounded < 0.7 * row.outputs
    assert "only to the bound" in str(report)


@pytest.mark.parametrize(
    "fault",
    [
        lambda job: faithful(job) ^ 1,
        with_model(alignment_bits=12),
        with_model(input_subnormals="flush"),
        two_lanes_swapped,
    ],
)
def test_an_assumed_model_does_not_allow_everything(fault):
    assert intel(fault).rows[0].counterexample.minimal


def test_a_backend_that_runs_an_assumed_model_must_match_every_bit():
    model = MockCard(with_model(group=2), "pvc", "gpu")
    model.hardware = False
    assert verify(model, XE, arch="pvc", outputs=1).mismatches


def test_against_cpu_a_share_still_meets_the_reference(monkeypatch):
    (row,) = verify(MockCard(), BF16, outputs=50_000, against="cpu").rows
    assert row.passed
    assert 4000 < row.on_reference < row.outputs / 2
    wrong = with_model(alignment_bits=24)
    monkeypatch.setattr(CpuBackend, "multiply", lambda self, job: wrong(job))
    report = verify(MockCard(wrong), BF16, outputs=50_000, against="cpu")
    assert report.mismatches
    assert "cpu differs from reference" in str(report)


def test_the_command_line(monkeypatch):
    result = command("--backend", "cpu", "--atom", BF16, "--arch", "H100", "--outputs", "1e4", "--seed", "3", "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["passed"], found["seed"], found["rows"][0]["evidence"]) == (0, True, 3, "measured")
    assert found["outputs"] >= 10_000
    MockCard(with_model(alignment_bits=24)).install(monkeypatch)
    result = command("--atom", BF16, "--arch", "H100", "--outputs", "1e4")
    assert result.exit_code == 1
    assert "FAILED" in result.stdout
    assert 'backend="nvidia"' in result.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "--seed -1", "--outputs 0", "--outputs 0.5", "--outputs nan", "--outputs 1e30", "--backend cuda9",
        "--arch H9000", "--atom SM80_16x8x16_F32BF17",
        "--against me", "--checks --laws", "--replay x.npz --backend cpu", "--replay missing.npz", "--across e9m9",
        "--across bf16 --arch V100,H100", "--across bf16 --arch H100", "--across f16,f16,f32,f32",
        "--checks --atom SM80_16x8x32_S32S8S8S32",
    ],
)  # fmt: skip
def test_bad_options_get_a_message(arguments):
    result = command(*arguments.split())
    assert result.exit_code == 2
    assert result.stderr.startswith("error: ")


def test_architectures_are_grouped_and_told_apart(capsys):
    found = compare_architectures("bf16", "A100, sm89, H100, sm100, MI300X", outputs=4000)
    assert [[member.arch for member in group] for group in found.groups] == [
        ["sm80", "sm89"],
        ["sm90", "sm100"],
        ["gfx942"],
    ]
    assert [each.groups for each in found.differences] == [(1, 2), (1, 3), (2, 3)]
    for each in found.differences:
        assert 0 < each.ordinary < 1
        assert 0 < each.gap < 20
        exec(each.witness.snippet, {})
        assert len(set(capsys.readouterr().out.splitlines())) == 2
    assert "measured" in str(found)
    assert json.loads(json.dumps(found.to_dict()))["types"] == ["f32", "bf16", "bf16", "f32"]


def test_models_that_differ_only_in_nans_are_told_apart_by_one():
    found = compare_architectures("f64", ["sm90", "gfx942"], outputs=2000)
    (difference,) = found.differences
    assert difference.ordinary == 0 < difference.hard
    assert all("nan" in result for result in difference.witness.results.values())


def test_wrapping_integers_agree_across_vendors():
    result = command("--across", "s8", "--outputs", "1000", "--json")
    assert {"sm90", "gfx942", "gfx1100", "pvc"} <= {member["arch"] for member in json.loads(result.stdout)["groups"][0]}


def test_a_backend_that_is_named_must_work(monkeypatch):
    card = MockCard().install(monkeypatch)
    monkeypatch.setattr(card, "device", lambda: (_ for _ in ()).throw(BackendError("No card")))
    with pytest.raises(MMAEngineError, match="No card"):
        verify("nvidia")
    assert "nvidia" in verify(atom=BF16, arch="sm90", outputs=1).notes[-1]
