import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from mmaengine import atoms, gemm, get_arch, get_atom, get_format, load_specs, mma
from mmaengine.errors import ArgumentError, SpecError, UnknownNameError, UnsupportedError
from mmaengine.spec import catalog

EXAMPLES = Path(__file__).parents[2] / "examples"
ACME_ATOM = "ACME1_8x8x16_F32E3M4E3M4F32"
BF16 = "SM80_16x8x16_F32BF16BF16F32"


@pytest.fixture(autouse=True)
def _isolated():
    with catalog.isolated():
        yield


def python(code, stdin=b"", **environment):
    command = [sys.executable, "-c", code]
    options = {"cwd": EXAMPLES.parent, "env": os.environ | environment, "stdout": subprocess.PIPE}
    return subprocess.run(command, input=stdin, check=True, **options).stdout.decode().strip()


@pytest.mark.parametrize("name", ["sm90", "SM_90", "sm_90a", " hopper ", "h100", "H 100"])
def test_architectures_in_any_spelling(name):
    assert get_arch(name).name == get_atom(BF16, name).arch == "sm90"


def test_atoms_and_types_in_any_spelling():
    for name in (BF16.lower(), f" {BF16}\n", f"{BF16}_TN", f"{BF16}_tt"):
        assert get_atom(name) is get_atom(BF16)
    assert get_atom("V_MFMA_F32_16x16x16_F16", "MI300X").name == "CDNA3_16x16x16_F32F16F16F32"
    assert get_atom("SM70_8x8x4_F32F16F16F32_TT").layout("b") != get_atom("SM70_8x8x4_F32F16F16F32_TN").layout("b")
    assert get_format(" BF16") is get_format("bfloat16") is get_format("bf16")


def test_every_alias_is_found_without_expanding_everything():
    for entry in catalog.entries()[::5]:
        assert all(get_atom(alias, entry.archs[-1]).name == entry.name for alias in entry.aliases)


def test_without_arch_the_prefix_decides_but_a_device_still_may():
    assert (get_atom(BF16).arch, get_atom(BF16).chosen_arch) == ("sm80", None)
    assert get_atom("XE_8x16x8_F32TF32TF32F32").arch == "pvc"
    assert get_atom("SM80_16x8x8_F32F16F16F32").arch == "sm80"  # an alias of an SM75 atom


@pytest.mark.parametrize(
    "alias",
    ["v_mfma_f32_16x16x16f16", "v_wmma_i32_16x16x16_iu8", "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"],
)
def test_an_alias_with_several_meanings_asks_for_arch(alias):
    with pytest.raises(ArgumentError, match="arch="):
        get_atom(alias)


def test_an_alias_with_one_meaning_needs_no_arch():
    assert get_atom("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32").name == "SM80_16x8x32_S32S8S8S32"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: get_atom("SM80_16x8x16_F32BF16F32"), UnknownNameError, f"Did you mean .*{BF16}"),
        (lambda: get_atom("x" * 100_000), UnknownNameError, "mmaengine list"),
        (lambda: get_arch("H1000"), UnknownNameError, "Did you mean H100"),
        (lambda: get_arch("sm_91"), UnknownNameError, "Unknown architecture"),
        (lambda: get_arch("gfx1159"), UnknownNameError, "Unknown architecture"),
        (lambda: get_format("bf61"), UnknownNameError, "Did you mean bf16"),
        (lambda: atoms(family="wgma"), UnknownNameError, "Did you mean wgmma"),
        (lambda: atoms(vendor="nvida"), UnknownNameError, "Did you mean nvidia"),
        (lambda: atoms(arch="gfx1250"), UnsupportedError, "has no model"),
        (lambda: get_atom(BF16, "MI455X"), UnsupportedError, "has no model"),
        (lambda: get_atom(BF16, "V100"), UnsupportedError, "sm70 has no .* sm80"),
        (lambda: get_atom(None), ArgumentError, "string"),
        (lambda: load_specs(["a.yaml"]), ArgumentError, "each as an argument"),
    ],
)
def test_bad_names(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_filters():
    everything = catalog.entries()
    for arch in ("sm75", "sm90", "gfx1201", "dg2"):
        assert catalog.entries(arch) == [entry for entry in everything if arch in entry.archs]
    found = atoms(arch="H100", family="MMA.sync", type="BF16", vendor="NVIDIA")
    names = ["SM80_16x8x8_F32BF16BF16F32", BF16, f"{BF16}_SPARSE", "SM80_16x8x32_F32BF16BF16F32_SPARSE"]
    assert [(atom.name, atom.arch) for atom in found] == [(name, "sm90") for name in names]
    assert atoms(arch="H100", vendor="amd") == atoms(arch="H100", family="mfma") == []
    assert {atom.shape.m for atom in atoms(pattern="xe_?x16x8_*")} == {1, 2, 4, 8}
    assert [atom.name for atom in atoms(pattern="SM80_16x8x32_S32S8S8S32")] == ["SM80_16x8x32_S32S8S8S32"]
    assert {atom.family for atom in atoms(pattern="v_wmma")} == {"rdna_wmma"}


def test_built_in_entries_leave_out_users_atoms():
    load_specs(EXAMPLES / "my_mma.yaml")
    assert catalog.builtin_entries("sm90") == catalog.entries("sm90")[:-1]


def test_an_invented_vendor_computes_by_its_own_rules():
    load_specs(EXAMPLES / "acme.yaml")
    a, b = np.zeros((8, 16)), np.zeros((16, 8))
    a[0, 0], b[0, 0] = 1.0625, 2
    a[1, 0] = 2.0**-3  # subnormal in e3m4, so flushed
    c = np.full((8, 8), 2.0**-21)  # below the 20 alignment bits, beside a product of 2
    for d in (mma(a, b, c, atom=ACME_ATOM, backend="reference"), gemm(a, b, c, arch="roadrunner", type="e3m4")):
        assert d[:2, 0].tolist() == [2.125, 2.0**-21]


def test_loading_twice_is_harmless_and_edits_are_taken_up(tmp_path):
    text, path = (EXAMPLES / "acme.yaml").read_text(), tmp_path / "acme.yaml"
    path.write_text(text)
    first, generation = load_specs(path), catalog.generation()
    assert load_specs(tmp_path) == load_specs(EXAMPLES / "acme.yaml") == first
    assert (catalog.generation(), catalog.spec_paths()) == (generation, [path.resolve()])
    path.write_text(text.replace("group: 4", "group: 8"))
    load_specs(path)
    assert get_atom(ACME_ATOM).arithmetic.model.group == 8
    assert catalog.generation() != generation


def test_a_failed_load_leaves_the_catalogue_as_it_was(tmp_path):
    (tmp_path / "acme.yaml").write_text((EXAMPLES / "acme.yaml").read_text().replace("4:n", "3:n"))
    (tmp_path / "sound.yaml").write_text((EXAMPLES / "my_mma.yaml").read_text())
    before = (catalog.generation(), catalog.architectures(), dict(catalog._current().library.definitions.formats))
    with pytest.raises(SpecError):
        load_specs(tmp_path)
    assert (
        catalog.generation(),
        catalog.architectures(),
        dict(catalog._current().library.definitions.formats),
    ) == before
    assert atoms(pattern="MY_*") == []


def test_threads_that_load_at_once_lose_nothing(tmp_path):
    def load(number):
        path = tmp_path / f"{number}.yaml"
        path.write_text((EXAMPLES / "my_mma.yaml").read_text().replace("MY_", f"MY{number}_"))
        return get_atom(load_specs(path)[0].name)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(load, range(16))) == set(atoms(pattern="MY*"))


def test_the_environment_variable_is_a_path_list():
    paths = os.pathsep.join([str(EXAMPLES / "acme.yaml"), "", str(EXAMPLES / "my_mma.yaml")])
    code = "from mmaengine import atoms; print(len(atoms('acme1')), len(atoms('sm90', pattern='MY_')))"
    assert python(code, MMAENGINE_SPECS=paths) == "2 1"


def test_a_pickled_user_atom_is_small_and_needs_no_spec():
    atom = load_specs(EXAMPLES / "acme.yaml")[0]
    fresh = pickle.dumps(atom)
    assert atom.arithmetic
    assert atom.locate("a", 5, 3)
    assert pickle.dumps(atom) == fresh
    assert len(fresh) < 3000
    code = (
        "import pickle, sys, numpy as np, mmaengine; atom = pickle.load(sys.stdin.buffer);"
        "a = np.ones((8, 16)); print(mmaengine.mma(a, a.T, atom=atom, arch='Roadrunner', backend='reference')[0, 0])"
    )
    assert python(code, fresh) == "16.0"


def test_loading_a_spec_never_changes_what_an_architecture_computes(tmp_path):
    (path := tmp_path / "longer.yaml").write_text(
        """
        version: 1
        models:
        - {name: guess, arithmetic: {kind: fma, input_subnormals: keep, nan: 0x7fc00000}, evidence: {sm90: assumed}}
        atoms:
        - {name: LONGER, family: mine, shape: {m: 64, n: 256, k: 64}, lanes: 128, arithmetic: {sm90: guess},
           a: {type: f16, layout: opaque}, b: {type: f16, layout: opaque}, c: {type: f32, layout: opaque}}
        """
    )
    a = np.random.default_rng(0).normal(size=(8, 128)).astype(np.float16)
    before = gemm(a, a.T, arch="H100")
    load_specs(path)
    assert gemm(a, a.T, arch="H100").tobytes() == before.tobytes() != gemm(a, a.T, atom="LONGER").tobytes()
