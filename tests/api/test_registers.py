import numpy as np
import pytest

from mmaengine import from_bits, get_atom, mma, pack, run_registers, to_bits, unpack
from mmaengine.errors import ArgumentError, OperandTypeError, UnsupportedError
from mmaengine.isa.layout import Layout
from mmaengine.spec import catalog

AMPERE = "SM80_16x8x16_F32F16F16F32"
RDNA3 = "RDNA3_16x16x16_F32F16F16F32"
TINY = """
version: 1
formats:
- {name: s2, kind: int, bits: 2, signed: true}
- {name: e2m2, kind: float, exponent_bits: 2, fraction_bits: 2, bias: 1, specials: none}
atoms:
- name: TINY_$t
  for: [[{t: s2, tc: s32, model: nvidia_wrap}, {t: e2m2, tc: f32, model: sm90_f32}]]
  family: tiny
  shape: {m: 3, n: 3, k: 6}
  lanes: 3
  a: {type: $t, layout: {lane: 3:m, slot: 3:2k 2:k}}
  b: {type: $t, layout: {lane: 3:n, slot: 2:copy 6:k, slot_bits: 16, offset_bits: 9}}
  c: {type: $tc, layout: {lane: 3:m, slot: 3:n}}
  arithmetic: {sm90: $model}
"""


def random_matrix(rng, atom, role, batch=()):
    fmt = atom.operands[role].format
    shape = (*batch, *[atom.blocks] * (atom.blocks > 1), *atom.operand_shape(role))
    return from_bits(rng.integers(0, 1 << fmt.bits, shape, fmt.code_dtype), fmt)


def test_every_layout_puts_each_code_where_held_by_says_and_round_trips(tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY)
    atoms = [entry.atom for entry in catalog.entries() if entry.lanes > 1 and entry.shape.n <= 32]
    cases = {
        (operand.layout, operand.format.bits): (atom, role)
        for atom in atoms + catalog.check_specs(tmp_path)
        for role, operand in atom.operands.items()
        if isinstance(operand.layout, Layout) and role != "index"  # test_sparsity.py has its own encoding
    }
    rng = np.random.default_rng(0)
    for atom, role in cases.values():
        fmt, layout = atom.operands[role].format, atom.layout(role)
        codes = to_bits(matrix := random_matrix(rng, atom, role, (2,)), fmt)
        registers, tile = pack(matrix, atom, role), codes[1].reshape(layout.extents)
        assert (registers.dtype, registers.shape) == (np.uint32, (2, atom.lanes, layout.registers))
        for lane in range(atom.lanes):
            expected = sum(int(tile[held[2:]]) << 32 * held.register + held.bit for held in atom.held_by(role, lane))
            assert int.from_bytes(registers[1, lane].tobytes(), "little") == expected
        unused = ~pack(from_bits(np.full_like(codes, (1 << fmt.bits) - 1), fmt), atom, role)
        if fmt.dtype_name:  # float32 may not keep every NaN code of a user's format
            registers |= unused
        assert np.array_equal(to_bits(unpack(registers, atom, role), fmt), codes)


@pytest.mark.parametrize(
    "name",
    [
        AMPERE,
        "SM70_8x8x4_F32F16F16F16",
        "SM80_8x8x4_F64F64F64F64",
        "SM80_16x8x64_S32S4U4S32",
        "SM90_64x8x16_F32BF16BF16F32",
        "SM120_16x8x32_F32E2M1E3M2F32_MX",
        "CDNA3_4x4x4_F32F16F16F32_16B",
        "RDNA3_16x16x16_F16F16F16F16_W64",
        "XE_1x16x8_F32TF32TF32F32",
    ],
)
def test_running_registers_is_mma(name):
    atom, rng = get_atom(name), np.random.default_rng(1)
    matrices = {role: random_matrix(rng, atom, role, (3,) * (role != "b")) for role in atom.operands if role != "d"}
    registers = {
        role: matrix if atom.operands[role].layout == "shared" else pack(matrix, atom, role)
        for role, matrix in matrices.items()
    }
    d = unpack(run_registers(**registers, atom=atom, backend="reference"), atom, "d")
    assert d.tobytes() == mma(**matrices, atom=atom, backend="reference").tobytes()


def test_a_kernels_indexing_can_be_tested_without_the_gpu():
    """RDNA4 keeps D[8 * (lane // 16) + register, lane % 16]; the usual wrong guess gives the transpose."""
    atom, rng = get_atom("RDNA4_16x16x16_F32F16F16F32"), np.random.default_rng(2)
    a, b = rng.integers(-8, 8, (2, 16, 16)).astype(np.float16)
    lane, slot = np.ogrid[:32, :8]
    k = slot % 4 + 8 * (slot // 4) + 4 * (lane // 16)
    d = run_registers(a[lane % 16, k].view(np.uint32), b[k, lane % 16].view(np.uint32), atom=atom, backend="reference")
    assert np.array_equal(d.view(np.float32), (a @ b)[8 * (lane // 16) + slot, lane % 16])
    assert np.array_equal(unpack(d.view(np.float32), atom, "D"), a @ b)


def test_copies_that_disagree_are_an_error():
    registers = pack(np.ones((3, 16, 16)), RDNA3, "a")
    registers[2, 21, 1] ^= 1 << 16
    message = r"A\[5,3\] of tile \[2\] disagree: lane 5 holds 0x3c00 and lane 21 holds 0x3c01"
    with pytest.raises(ArgumentError, match=message):
        unpack(registers, RDNA3, "a")
    with pytest.raises(ArgumentError, match=message):
        run_registers(registers, registers[0], atom=RDNA3, backend="reference")


def test_strides_lists_and_empty_batches():
    a = np.arange(256.0).reshape(16, 16).astype(np.float16)
    registers = pack(a, AMPERE, "a")
    for same in (np.asfortranarray(a), a.astype(">f2"), a.tolist()):
        assert np.array_equal(pack(same, AMPERE, "a"), registers)
    for same in (np.asfortranarray(registers), registers.astype(">u4"), registers.view(np.int32), registers.tolist()):
        assert np.array_equal(unpack(same, AMPERE, "a"), a)
    none = pack(np.zeros((0, 16, 16)), AMPERE, "a")
    assert unpack(run_registers(none, registers[:, :2], atom=AMPERE, backend="reference"), AMPERE, "d").shape == (
        0,
        16,
        8,
    )


A, B = np.zeros((32, 4), np.uint32), np.zeros((32, 2), np.uint32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pack(np.zeros((8, 16)), AMPERE, "b"), ArgumentError, r"takes \(\.\.\., 16, 8\)"),
        (lambda: pack(np.zeros((4, 4)), "CDNA3_4x4x4_F32F16F16F32_16B", "a"), ArgumentError, "16, 4, 4"),
        (lambda: pack(np.zeros((16, 16)), "SM70_WMMA_16x16x16_F32F16F16F32", "a"), UnsupportedError, "unspecified"),
        (lambda: unpack(B, AMPERE, "a"), ArgumentError, r"takes \(\.\.\., 32, 4\)"),
        (lambda: unpack(A.astype(np.float32), AMPERE, "a"), OperandTypeError, "32-bit words"),
        (lambda: unpack(np.full((32, 4), 1 << 32), AMPERE, "a"), ArgumentError, "32 bits"),
        (lambda: run_registers(A, B, atom=AMPERE, scale_a=B, backend="reference"), ArgumentError, "takes a, b and"),
        (lambda: run_registers([A] * 2, [B] * 3, atom=AMPERE, backend="reference"), ArgumentError, "broadcast"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
