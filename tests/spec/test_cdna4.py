"""CDNA4's assumed models against the little that has been reported, and its atoms by their names."""

import numpy as np
import pytest
from stand_ins import placements

from mmaengine import atoms, error_bound, explain, from_bits, gemm, get_atom, mma, summarize, verify
from mmaengine.errors import ArgumentError
from mmaengine.numerics import decode
from mmaengine.samples import sample

E4M3 = "CDNA4_16x16x128_F32E4M3E4M3F32"


def short_adder(job, group):
    """The reported rule, with a guess at what the report leaves open. For finite operands."""
    values, exponents = {}, {}
    for role, axis in (("a", 2), ("b", 1)):
        fmt = job.atom.operands[role].format
        values[role] = decode(fmt, job.operands[role]).astype(np.float64)
        exponents[role] = np.where(values[role] == 0, -999, np.maximum(np.frexp(values[role])[1] - 1, fmt.min_exponent))
        if job.atom.scale_block:
            powers = job.operands[f"scale_{role}"].astype(int).repeat(32, axis) - 127
            values[role], exponents[role] = np.ldexp(values[role], powers), exponents[role] + powers
    products = values["a"][..., None] * values["b"][:, None]
    tops = exponents["a"][..., None] + exponents["b"][:, None]
    total = job.c.view(np.float32)
    for start in range(0, products.shape[2], group):
        ks = slice(start, start + group)
        unit = 2.0 ** (np.maximum(tops[:, :, ks].max(2, keepdims=True), -500) - 13)
        total = (total + (np.trunc(products[:, :, ks] / unit) * unit).sum(2)).astype(np.float32)
    return total, products.sum(2) + job.c.view(np.float32)


def test_every_float_atom_is_assumed_and_says_so():
    found = atoms(arch="MI355X")
    assert len(found) == 164
    for atom in found:
        assert atom.evidence == ("documented" if atom.types[0] == "s32" else "assumed")
        assert "tf32" not in atom.types
    a = np.ones((2, 2), np.float16)
    for shown in (repr(get_atom(E4M3)), summarize(E4M3), explain(a, a, between=("H100", "MI355X"))):
        assert "assumed" in str(shown).lower()


def test_the_one_reported_output():
    a, b = np.zeros((16, 128)), np.zeros((128, 16))
    a[0, :2], b[:2, 0] = (16, -1.625), (8, 0.3125)
    assert a[0] @ b[:, 0] == 127.4921875
    assert mma(a, b, atom=E4M3, backend="reference")[0, 0] == 127.5
    ones = {"scale_a": np.ones((16, 4)), "scale_b": np.ones((4, 16))}
    assert mma(a, b, atom=f"{E4M3}_MX", backend="reference", **ones)[0, 0] == 127.5


@pytest.mark.parametrize("name", [E4M3, "CDNA4_32x32x64_F32E5M2E2M1F32_MX", "CDNA4_16x16x32_F32E4M3E5M2F32"])
@pytest.mark.parametrize("order", ["stated", "any"])
def test_tolerances_hold_however_the_short_adder_groups_its_products(name, order):
    atom = get_atom(name)
    with np.errstate(all="ignore"):
        for job in (sample(atom, 4, "normal", shape=(4, 4, 1024)), sample(atom, 600, shape=(2, 2, 2 * atom.shape.k))):
            arrays = {role: from_bits(codes, atom.operands[role].format) for role, codes in job.operands.items()}
            bound = error_bound(**arrays, atom=atom, order=order)
            assert np.isfinite(bound).mean() > 0.3
            for group in (2, 8, 32, atom.shape.k):
                result, exact = short_adder(job, group)
                assert (abs(result - exact) <= bound)[np.isfinite(bound)].all(), group


def test_verify_passes_a_card_with_smaller_groups_and_fails_a_wrong_one():
    atom = get_atom(E4M3)

    def card(a, b, c, k=128):
        for start in range(0, k, 32):
            c = gemm(a[..., start : start + 32], b[..., start : start + 32, :], c, atom=atom, backend="reference")
        return c

    assert verify(card, atom, outputs=1000).passed
    assert not verify(lambda a, b, c: card(a, b, c, 96), atom, outputs=1000).passed


def test_scales_are_where_amd_says():
    for atom in atoms(arch="gfx950", pattern="*E2M1E4M3F32_MX"):
        for role in ("scale_a", "scale_b"):
            lanes, _ = placements.amd(atom, role)
            for row, column in np.ndindex(*atom.operand_shape(role)):
                assert atom.locate(role, row, column) == [(lanes[0, 0, row, column], 0, 0)]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("v_mfma_f32_16x16x32_bf16", "16x16x32_F32BF16BF16F32"),
        ("llvm.amdgcn.mfma.i32.32x32x32.i8", "32x32x32_S32S8S8S32"),
        ("__builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4", "16x16x128_F32E4M3E4M3F32_MX"),
        ("__builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(a, b, c, 4, 2, 0, 0, 0, 0)", "32x32x64_F32E2M1E2M3F32"),
        ("__builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(a, b, c, 1, 3, 0, x, 0, y)", "32x32x64_F32E5M2E3M2F32_MX"),
        ("v_mfma_f32_16x16x128_f8f6f4 a[0:3], v[0:7], v[8:11], 0 blgp:4", "16x16x128_F32E4M3E2M1F32"),
        ("llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v4i32.v8i32", "16x16x128_F32E2M1E4M3F32_MX"),
    ],
)
def test_pasted_code(code, name):
    assert get_atom(code).name == f"CDNA4_{name}"


def test_a_mnemonic_that_it_shares_with_cdna3_needs_its_arch():
    with pytest.raises(ArgumentError, match="gfx942, gfx950"):
        get_atom("__builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8")
    assert get_atom("v_mfma_f32_16x16x32_fp8_fp8").types[1] == "e4m3fnuz"  # as before gfx950 had atoms
    assert get_atom("v_mfma_f32_16x16x32_fp8_fp8", "MI350X").types[1] == "e4m3"
    assert get_atom("v_mfma_f32_32x32x8bf16_1k", "MI350X").name == "CDNA4_32x32x8_F32BF16BF16F32"
