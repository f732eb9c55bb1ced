"""AMD's and Intel's atoms against the vendors' own tables and formulas."""

import gzip
import json
import re
from itertools import product

import numpy as np
import pytest
from stand_ins import placements

from mmaengine.api.backends import get_backend
from mmaengine.errors import ArgumentError
from mmaengine.spec.catalog import atoms, get_atom

AMD_TYPES = {"xf32": "tf32", "i32": "s32", "i8": "s8", "iu8": "s8 u8", "iu4": "s4 u4", "e4m3fn": "e4m3"}


def assert_located(atom, role, lanes, bits):
    """Every element is exactly where `lanes` and `bits`, indexed [copy, block, row, column], say."""
    layout = atom.layout(role)
    slots, offsets = np.divmod(bits, layout.slot_bits)
    expected = np.full_like(layout.elements, -1)
    expected[lanes, slots] = np.stack(np.indices(lanes.shape)[1:], axis=-1)
    assert (offsets == layout.offset_bits).all()
    assert (layout.elements == expected).all(), (atom.name, role)
    block, row, column = last = tuple(extent - 1 for extent in layout.extents)
    places = [(lane[last], *divmod(bit[last], 32)) for lane, bit in zip(lanes, bits, strict=True)]
    assert atom.locate(role, row, column, block) == places


@pytest.mark.parametrize(("vendor", "formula"), [("amd", placements.amd), ("intel", placements.khronos)])
def test_layouts_follow_the_vendors_formulas(vendor, formula):
    for atom, role in product(atoms(vendor=vendor), "abcd"):
        assert_located(atom, role, *formula(atom, role))
        for each in map(atom.with_selector, range(atom.selectors)) if atom.sparse_group and role == "a" else ():
            assert_located(each, "index", *formula(each, "index"))


def test_every_dense_record_of_amds_calculator_is_an_atom(vectors):
    table = json.loads(gzip.decompress((vectors / "amd-public/amd_layouts.json.gz").read_bytes()))
    seen = set()
    for record in (record for record in table["instructions"] if not record["sparse"]):
        arch, shape = record["arch"].upper(), "{m}x{n}x{k}".format(**record)
        a_types, b_types, (c,) = (AMD_TYPES.get(t := record[f"{x}_type"], t).upper().split() for x in ("a", "b", "cd"))
        blocks = f"_{record['blocks']}B" * (record["blocks"] > 1)
        wave = "_W64" * ("RDNA" in arch and record["wave"] == 64)
        forms = product(a_types, b_types, ["", "_SATURATE"][: len(a_types)])
        found = [get_atom(f"{arch}_{shape}_{c}{a}{b}{c}{blocks}{clamp}{wave}", arch) for a, b, clamp in forms]
        seen.update(atom.name for atom in found)
        assert wave or get_atom(record["name"], arch) == found[0]
        for atom, role in product(found, "abcd"):
            known = table["layouts"][record["layouts"][role.upper()]]
            lanes, registers, bits = (np.reshape(known[key], known["shape"]) for key in ("lane", "reg", "bit"))
            lanes = np.add.outer(known["lane_copies"], lanes)
            assert_located(atom, role, *np.broadcast_arrays(lanes, 32 * registers + bits))
            assert atom.layout(role).registers == record["regs"][role.upper()]
            assert atom.lanes == record["wave"]
            assert f"{record['builtin']}(" in atom.bindings["hip"]
        for atom in found:  # clang silently takes a vector of the wrong element type
            declared = re.findall(
                r"mma_\w fragment; (\w+)(?: __attribute__\(\(vector_size\((\d+) )?", get_backend("amd").emit(atom)
            )
            a, b, c, d = (element + f"x{length}" * bool(length) for element, length in declared)
            assert record["builtin_signature"].replace("bool, ", "").startswith(f"{d} ({a}, {b}, {c}")
    assert seen == {
        atom.name for atom in atoms(vendor="amd") if atom.arch != "gfx950" and not atom.sparse_group
    }  # it has no CDNA4


def test_every_sparse_record_of_amds_calculator_is_an_atom(vectors):
    table = json.loads(gzip.decompress((vectors / "amd-public/amd_layouts.json.gz").read_bytes()))
    seen = 0
    for record in (record for record in table["instructions"] if record["sparse"]):
        for atom in atoms(arch=record["arch"], pattern=record["builtin"]):
            assert (atom.lanes, atom.selectors) == (record["wave"], record["index_sets"])
            for role in ("a", "b", "d", "index"):
                key = role if role == "index" else role.upper()
                known = table["layouts"][record["layouts"][key]]
                lanes, registers, bits = (np.reshape(known[x], known["shape"])[None] for x in ("lane", "reg", "bit"))
                bits = 32 * registers + bits
                if role in ("a", "index"):  # the calculator gives each k the place of its group's two values
                    lanes, bits = (
                        lanes[..., ::2],
                        bits[..., ::2] + np.arange(atom.shape.k // 2) % 2 * known["width"] // 2,
                    )
                assert_located(atom, role, lanes, bits)
                assert atom.layout(role).registers == record["regs"][key]
            seen += 1
    assert seen == sum(atom.arch != "gfx950" for atom in atoms(vendor="amd", pattern="*_SPARSE*"))


def khronos_signatures(n):
    """(D and C, the builtin's types, K, A, B) for sub-groups of n, from Khronos's two extensions."""
    word = {16: "short", 8: "int"}[n]
    for m, half_m in [("", ""), ("2", ""), ("4", "2"), ("8", "4")]:
        for bits, a, b in product((8, 4), "iu", "iu"):
            yield f"int{m}", f"{a}{bits}_{b}{bits}", 256 // bits, "u" * (a == "u") + word + m, "u" * (b == "u") + "int8"
        for name, narrow in [("f16_f16", "half"), ("bf16_bf16", "short")]:
            for c in ["float", narrow][: n // 8]:
                yield c + m, name, 16, word + m, "int8"
        if n == 16:
            yield f"float{m}", "tf32_tf32", 8, f"float{half_m}", "float8"


@pytest.mark.parametrize(("arch", "n", "count"), [("pvc", 16, 52), ("bmg", 16, 52), ("dg2", 8, 40)])
def test_intel_atoms_are_the_khronos_signatures(arch, n, count):
    expected = {f"{c} intel_sub_group_{t}_matrix_mad_k{k}({a}, {b}, {c});" for c, t, k, a, b in khronos_signatures(n)}
    declared = [re.search(r"overloadable\)\) (.*)", get_backend("intel").emit(atom))[1] for atom in atoms(arch=arch)]
    assert len(declared) == count
    assert set(declared) == expected


@pytest.mark.parametrize("m", [1, 2, 4, 8])
@pytest.mark.parametrize(
    "rest", ["16_F32BF16BF16F32", "16_F32F16F16F32", "32_S32S8S8S32", "32_S32U8U8S32", "8_F32TF32TF32F32"]
)
def test_sycl_tla_names(m, rest):
    atom = get_atom(f"XE_{m}x16x{rest}_TT")
    assert (atom.name, atom.arch, atom.shape.m) == (f"XE_{m}x16x{rest}", "pvc", m)
    assert atom.evidence == ("documented" if "S32" in rest else "assumed")


def test_mnemonics():
    assert get_atom("V_MFMA_F32_16X16X16_F16").name == "CDNA3_16x16x16_F32F16F16F32"
    assert get_atom("v_mfma_f32_32x32x4bf16_1k", "MI250").name == "CDNA2_32x32x4_F32BF16BF16F32_2B"
    assert get_atom("v_wmma_i32_16x16x16_iu8", "RDNA4").name == "RDNA4_16x16x16_S32S8S8S32"
    assert get_atom("v_mfma_f32_16x16x16f16", "gfx942").name == "CDNA3_16x16x16_F32F16F16F32"
    with pytest.raises(ArgumentError, match="gfx908, gfx90a, gfx942"):
        get_atom("v_mfma_f32_16x16x16f16")
