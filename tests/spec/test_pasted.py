"""Atoms by the code that programmers paste."""

import random
import re
from contextlib import suppress

import pytest
from typer.testing import CliRunner

from mmaengine import atoms, get_atom
from mmaengine.cli import app
from mmaengine.errors import ArgumentError, MMAEngineError, UnknownNameError, UnsupportedError
from mmaengine.spec import catalog

# The SASS is nvdisasm's, for kernels of these atoms.
FOUND = """
sm90 SM80_16x8x16_F32BF16BF16F32 /*0a10*/ @!P0 HMMA.16816.F32.BF16 R4, R8.reuse, R12, R4 ;
sm75 SM75_16x8x8_F16F16F16F16 HMMA.1688.F16
sm70 SM70_8x8x4_F32F16F16F16 HMMA.884.F32.F16.STEP2
sm80 SM80_16x8x4_F32TF32TF32F32 HMMA.1684.F32.TF32
sm80 SM80_16x8x64_S32S4U4S32_SATURATE IMMA.16864.S4.U4.SAT
sm80 SM80_8x8x4_F64F64F64F64 DMMA.884
sm90 SM90_16x8x16_F64F64F64F64 DMMA.16x8x16
sm89 SM89_16x8x32_F16E4M3E5M2F16 QMMA.16832.F16.E4M3.E5M2
- SM120_16x8x32_F32E3M2E2M3F32_MX QMMA.SF.16832.F32.E3M2.E2M3.E8
- SM120_16x8x64_F32E2M1E2M1F32_NV OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X
- SM90_64x128x16_F32F16F16F32 HGMMA.64x128x16.F32 R24, gdesc[UR4], R24
- SM90_64x16x32_S32S8U8S32_SATURATE IGMMA.64x16x32.S8.U8.SAT
- SM100_128x256x16_F32F16F16F32 UTCHMMA gdesc[UR4], gdesc[UR6], tmem[UR8]
sm80 SM80_16x8x32_S32S8S8S32_SATURATE "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32.satfinite {%0, %1}"
- SM120_16x8x64_F32E2M1E2M1F32_MX16 mma.sync.aligned.kind::mxf4nvf4.block_scale.scale_vec::4X.m16n8k64.row.col.f32.e2m1.e2m1.f32.ue8m0
sm70 SM70_8x8x4_F32F16F16F32_NT llvm.nvvm.mma.m8n8k4.col.row.f32.f32
sm80 SM80_16x8x8_F32TF32TF32F32 %d = call {float, float} @llvm.nvvm.mma.m16n8k8.row.col.tf32(i32 %a)
sm80 SM70_WMMA_32x8x16_F32F16F16F32 wmma.mma.sync.aligned.row.row.m32n8k16.f32.f32
sm80 SM80_WMMA_16x16x16_F32BF16BF16F32 __mma_bf16_m16n16k16_mma_f32
- SM100_128x256x8_F32TF32TF32F32 tcgen05.mma.cta_group::1.kind::tf32 [%0], %1, %2, %3, p;
sm103 SM100_128x256x64_F32E2M1E2M1F32_MX tcgen05.mma.cta_group::1.kind::mxf4.block_scale.scale_vec::2X
- SM100_128x256x64_F32E2M1E2M1F32_NV tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block16
- SM80_16x8x16_F32F16F16F32 cute::SM80_16x8x16_F32F16F16F32_TN
- SM80_16x8x32_S32S8S8S32_SATURATE using A = cute::MMA_Atom<cute::SM80_16x8x32_S32S8S8S32_TN_SATURATE>;
- SM90_64x64x16_F32BF16BF16F32 cute::SM90::GMMA::MMA_64x64x16_F32BF16BF16_SS<GMMA::Major::K, GMMA::Major::MN>
- SM90_64x8x32_F32E4M3E5M2F32 MMA_64x8x32_F32E4M3E5M2_RS_TN<>{}
- SM100_64x24x16_F32BF16BF16F32 SM100_MMA_F16BF16_SS<cutlass::bfloat16_t, cutlass::bfloat16_t, float, 64, 24, UMMA::Major::K>
- SM100_128x64x64_F32E2M1E2M1F32_MX16 SM100_MMA_MXF4_SS<float_e2m1_t, float_e2m1_t, float, float_ue8m0_t, 128, 64, 16>
- SM100_128x8x32_F32E4M3E2M1F32 MMA_Traits<SM100_MMA_F8F6F4_SS, float_e4m3_t, float_e2m1_t, float, cute::C<128>, cute::C<8>>
- SM120_16x8x32_F16E2M1E4M3F16 cute::SM120_16x8x32_TN<float_e2m1_t, float_e4m3_t, half_t>
- SM120_16x8x64_F32E2M1E2M1F32_NV SM120::BLOCKSCALED::SM120_16x8x64_TN_VS<float_e2m1_t, float_e2m1_t, float, float_ue4m3_t, 16>
- XE_8x16x16_F32BF16BF16F32 cute::MMA_Atom<cute::XE_8x16x16_F32BF16BF16F32_TT>
bmg XE_4x16x16_F32BF16BF16F32 cute::XE_DPAS_TT<4, float, cute::bfloat16_t>
lnl XE_8x16x32_S32U8S8S32 XE_DPAS_TT<8, int32_t, uint8_t, int8_t>
pvc XE_8x16x16_F32F16F16F32 intel_sub_group_f16_f16_matrix_mad_k16
dg2 XE_8x8x32_S32S8U8S32 intel_sub_group_i8_u8_matrix_mad_k32(a, b, acc)
pvc XE_2x16x16_F16F16F16F16 half2 intel_sub_group_f16_f16_matrix_mad_k16(short2 a, int8 b, half2 acc);
- XE_1x8x16_F32BF16BF16F32 float intel_sub_group_bf16_bf16_matrix_mad_k16(int a, int8 b, float acc);
pvc XE_4x16x32_S32U8S8S32 dpas.8x4 (16|M0) r5:d r5:d r20:b r9.0:ub
gfx90a CDNA2_32x32x4_F32BF16BF16F32_2B llvm.amdgcn.mfma.f32.32x32x4bf16.1k
gfx908 CDNA1_16x16x16_F32F16F16F32 d = __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, d, 0, 0, 0);
- SM90_16x8x4_F64F64F64F64 cute::SM90::MMA_16x8x4_F64F64F64F64_TN
- SM100_128x256x64_F32E2M1E2M1F32_NV UTCOMMA.4X
gfx942 CDNA3_16x16x16_F32F16F16F32 v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], a[0:3]
- RDNA3_16x16x16_F32F16F16F32 @llvm.amdgcn.wmma.f32.16x16x16.f16.v8f32.v16f16(<16 x half> %a)
- RDNA4_16x16x16_F32F16F16F32_W64 llvm.amdgcn.wmma.f32.16x16x16.f16.v4f32.v4f16
gfx1201 RDNA4_16x16x16_S32S8S8S32 llvm.amdgcn.wmma.i32.16x16x16.iu8
- RDNA3_16x16x16_S32U8S8S32_SATURATE __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(false, a, true, f(b, 1), c, true)
gfx1201 RDNA4_16x16x16_S32S8U8S32_SATURATE v_wmma_i32_16x16x16_iu8 v[0:7], v[8:9], v[10:11], v[0:7] neg_lo:[1,0,0] clamp
sm90 SM80_16x8x16_F32F16F16F32_SPARSE mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
sm80 SM80_16x8x32_F16F16F16F16_SPARSE llvm.nvvm.mma.sp.ordered.metadata.m16n8k32.row.col.f16.f16
sm80 SM80_16x8x128_S32S4U4S32_SATURATE_SPARSE IMMA.SP.168128.S4.U4.SAT
- SM90_64x24x32_F32BF16BF16F32_SPARSE HGMMA.SP.64x24x32.F32.BF16
- SM120_16x8x128_F32E2M1E2M1F32_NV_SPARSE OMMA.SF.SP.168128.F32.E2M1.E2M1.UE4M3.4X
- SM90_64x8x32_F32F16F16F32_SPARSE cute::SM90::GMMA::SPARSE::GMMA_64x8x32_F32F16F16_SS<>
- SM90_64x16x64_S32S8U8S32_SATURATE_SPARSE SM90::GMMA::SPARSE::GMMA_64x16x64_S32S8U8_RS_TN_SATURATE<>
- SM120_16x8x64_F32E4M3E2M1F32_SPARSE SM120::SPARSE::SM120_SPARSE_16x8x64_TN<float_e4m3_t, float_e2m1_t, float>
- SM120_16x8x128_F32E2M1E2M1F32_MX_SPARSE SM120_SPARSE_16x8x128_TN_VS<float_e2m1_t, float_e2m1_t, float, float_ue8m0_t, 64>
gfx942 CDNA3_16x16x32_F32F16F16F32_SPARSE __builtin_amdgcn_smfmac_f32_16x16x32_f16
gfx950 CDNA4_32x32x64_S32S8S8S32_SPARSE v_smfmac_i32_32x32x64_i8 v[0:15], v[16:19], v[20:27], v28
- RDNA4_16x16x32_F32F16F16F32_SPARSE_W64 llvm.amdgcn.swmmac.f32.16x16x32.f16.v4f32.v4f16.v8f16.i8
sm90 SM80_16x8x256_S32U1U1S32_ANDPOPC mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc
sm80 SM80_16x8x256_S32U1U1S32_XORPOPC BMMA.168256.XOR.POPC
- SM80_16x8x128_S32U1U1S32_XORPOPC cute::SM80_16x8x128_S32U1U1S32_TN_XORPOPC
sm75 SM75_WMMA_8x8x128_S32U1U1S32_XORPOPC __bmma_m8n8k128_mma_xor_popc_b1
- SM90_64x16x256_S32U1U1S32_ANDPOPC BGMMA.64x16x256.AND.POPC
sm80 SM70_WMMA_16x16x16_F16F16F16F32 __hmma_m16n16k16_mma_f16f32
"""  # noqa: E501
UNMODELLED = {
    "__builtin_amdgcn_wmma_f32_16x16x32_f16": "gfx1250",
    "v_wmma_scale_f32_16x16x128_f8f6f4": "gfx1250",
    "llvm.amdgcn.swmmac.f32.16x16x64.bf16": "gfx1250",
    "intel_sub_group_e2m1_e2m1_scaled_matrix_mad_k64": "block-scaled",
    "cute::XE_BDPAS_TT<8, float, float_e2m1_t>": "block-scaled",
    "intel_sub_group_e4m3_e5m2_matrix_mad_k32": "outside Khronos",
    "XE_DPAS_TT<8, int32_t, int8_t, int4_t>": "outside Khronos",
    "tcgen05.mma.cta_group::2.kind::f16": "two multiprocessors",
    "cute::SM100_MMA_F16BF16_2x1SM_SS<half_t, half_t, float, 256, 256>": "two multiprocessors",
    "tcgen05.mma.sp.cta_group::1.kind::f16": "sparse",
    "mma.sync.aligned.m8n8k4.row.col.rz.f64.f64.f64.f64": "directed rounding",
}


def test_pasted_code():
    for arch, name, code in (line.split(" ", 2) for line in FOUND.strip().splitlines()):
        assert get_atom(code, None if arch == "-" else arch).name == name, code


def test_a_binding_finds_its_own_atom():
    for entry in [entry for entry in catalog.entries() if entry.has_binding][::23]:
        for language, binding in entry.atom.bindings.items():
            if language in ("ptx", "hip"):
                assert get_atom(binding, entry.archs[-1]).name == entry.name


def test_namespaces_change_neither_the_architecture_nor_where_a_is():
    assert get_atom("cute::SM80_16x8x8_F32F16F16F32_TN").arch == "sm80"
    assert get_atom("SM90::GMMA::MMA_64x8x16_F32F16F16_SS<Major::K, Major::K>").placement("a") == "shared"


def test_open_code_lists_all_that_fits_and_asks_for_arch_if_that_matters():
    assert {atom.shape.m for atom in atoms(pattern="intel_sub_group_tf32_tf32_matrix_mad_k8")} == {1, 2, 4, 8}
    assert {x.types[1] for x in catalog.entries(pattern="tcgen05.mma.cta_group::1.kind::f16")} == {"f16", "bf16"}
    with pytest.raises(ArgumentError, match="arch="):
        get_atom("HMMA.16816.F32")
    with pytest.raises(UnsupportedError, match="sm103 has no"):
        get_atom("tcgen05.mma.cta_group::1.kind::i8", "B300")


def test_a_real_instruction_without_an_atom_is_called_real():
    for code, what in UNMODELLED.items():
        with pytest.raises(UnsupportedError, match=f"{what}.*real instruction"):
            get_atom(code)
    assert "gfx1250" in str(CliRunner().invoke(app, ["list", "v_wmma_f32_16x16x4_f32"]).stderr)


@pytest.mark.parametrize("code", ["HMMA.16832.F32", "__builtin_amdgcn_mfma_f32_8x8x8f16", "tcgen05.mma.kind::f17"])
def test_invented_code_is_unknown(code):
    with pytest.raises(UnknownNameError):
        get_atom(code)


def test_damaged_code_gives_only_our_errors():
    rng, lines = random.Random(2), [line.split(" ", 2)[2] for line in FOUND.strip().splitlines()]
    found = 0
    for _ in range(150):
        pieces = re.findall(r"[^\W_]+|.", rng.choice(lines))
        pieces[rng.randrange(len(pieces))] = rng.choice(["", "(", "<", ",", "[", "\\", "*", *pieces])
        with suppress(MMAEngineError):
            found += bool(catalog._holders(catalog._current().library, "".join(pieces)))
    assert 20 < found < 140
