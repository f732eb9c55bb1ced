"""compress, the index's rules, and sparse atoms through mma, gemm and registers."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fnuz, int4

import mmaengine
from mmaengine import compress, decompress, from_bits, gemm, get_atom, mma, pack, run_registers, to_bits, unpack
from mmaengine.errors import ArgumentError, OperandTypeError, UnsupportedError
from mmaengine.isa.sparsity import Nibble, expanded, group_words, legal_places, random_index
from mmaengine.samples import sample

F16, TF32, PAIRED = (
    "SM80_16x8x32_F32F16F16F32_SPARSE",
    "SM80_16x8x16_F32TF32TF32F32_SPARSE",
    "SM80_16x8x64_S32S4S4S32_SPARSE",
)
MODELS = pytest.mark.parametrize("backend", ["reference", "cpu"])


def arrays(job):
    return {role: from_bits(codes, job.atom.operands[role].format) for role, codes in job.operands.items()}


def pruned(shape, group=4, dtype=np.float16, seed=0):
    rng, kept = np.random.default_rng(seed), (*shape[:-1], shape[-1] // 2)
    return expanded(rng.integers(-3, 4, kept).astype(dtype), random_index(group, kept, rng), group)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, float8_e4m3fnuz, np.float32, np.int8, np.int64, int4])
@pytest.mark.parametrize("group", [2, 4, 8])
def test_compress_and_decompress_undo_each_other(dtype, group):
    a = pruned((3, 5, 32), group, dtype)
    kept, index = compress(a, group=group)
    assert (kept.shape, kept.dtype, index.shape, index.dtype) == ((3, 5, 16), a.dtype, (3, 5, 16), np.uint8)
    assert decompress(kept, index, group=group).tobytes() == a.tobytes()


@MODELS
@pytest.mark.parametrize("atom", [F16, TF32, "CDNA3_16x16x32_F32F16F16F32_SPARSE"])
def test_a_group_with_fewer_than_two_nonzeros(atom, backend):
    """composable_kernel's pull request 3759."""
    kept, index = compress(np.float32([[0, 0, 3, 0]]))
    assert gemm(kept, np.float32([[1], [2], [5], [7]]), index=index, atom=atom, backend=backend).item() == 15


def test_minus_zero_is_a_zero_and_nan_is_not():
    assert compress(np.float16([[-0.0, 1, -0.0, np.nan]]))[1].tolist() == [[1, 3]]
    assert compress(np.uint8([[0, 0x80, 0, 1]]).view(float8_e4m3fnuz))[1].tolist() == [[1, 3]]


def test_what_is_not_sparse_is_refused_with_its_place():
    a = pruned((2, 4, 16))
    a[1, 2, 8:11] = 1
    with pytest.raises(ArgumentError, match=r"not 2:4 sparse: a\[1, 2, 8:12\] is \(1.0, 1.0, 1.0"):
        compress(a)
    with pytest.raises(ArgumentError, match=r"not 1:2 sparse: a\[0, 2:4\]"):
        compress(np.float32([[0, 1, 1, 1]]), TF32)
    with pytest.raises(ArgumentError, match=r"4:8 in pairs"):
        compress([[1, 0, 1, 0, 1, 0, 0, 0]], PAIRED)
    with pytest.raises(ArgumentError, match="whole groups of 4"):
        compress(np.zeros((2, 6)))
    with pytest.raises(ArgumentError, match="Pass the atom"):
        compress(np.zeros((2, 8), int4))
    with pytest.raises(ArgumentError, match="not sparse"):
        compress(a, "SM80_16x8x16_F32F16F16F32")


@pytest.mark.parametrize("group", [2, 4, 8])
def test_only_the_legal_places_pass(group):
    values = [*range(10), 0x80, 0x83, 255]
    every = np.stack(np.meshgrid(*[values] * (group // 2), indexing="ij"), -1).reshape(-1, group // 2).astype(np.uint8)
    nibbles, bad = (x[:, 0] for x in Nibble(group)(group_words(every, group)))
    assert every[~bad].tolist() == legal_places(group).tolist()
    assert nibbles[~bad].tolist() == ([4, 14] if group == 2 else [4, 8, 12, 9, 13, 14])


@pytest.mark.parametrize(
    ("places", "dtype"),
    [((2, 1), "u1"), ((1, 1), "u1"), ((0, 4), "u1"), ((-1, 2), "i1"), ((-256, 2), "i8"), ((0, 257), "i4")],
)
def test_a_bad_index_is_refused_with_its_place(places, dtype):
    kept, index = compress(pruned((16, 32)))
    index = index.astype(dtype)
    index[5, 6:8] = places
    for call in (mma, gemm, mmaengine.error_bound):
        with pytest.raises(ArgumentError, match=rf"index\[5, 6:8\] is \({places[0]}, {places[1]}\)"):
            call(kept, np.ones((32, 8), "e"), index=index, atom=F16)
    with pytest.raises(ArgumentError, match=r"index\[5, 6:8\]"):
        decompress(kept, index)


def test_an_index_that_goes_bad_in_a_repeated_call_is_still_refused():
    (kept, index), b = compress(pruned((16, 32))), np.ones((32, 8), "e")
    for _ in range(4):
        gemm(kept, b, index=index, atom=F16)
    index[0, 0] = 3
    with pytest.raises(ArgumentError, match=r"index\[0, 0:2\]"):
        gemm(kept, b, index=index, atom=F16)


def test_calls_that_mix_sparse_and_dense_say_so():
    a, b = pruned((16, 32)), np.ones((32, 8), "e")
    kept, index = compress(a)
    for arguments, error, words in [
        ({"a": a, "atom": F16}, ArgumentError, "is sparse. Take kept, index"),
        ({"a": a, "index": index, "atom": F16}, ArgumentError, "half as many"),
        ({"a": kept, "index": index[:, :8], "atom": F16}, ArgumentError, "index has shape"),
        ({"a": kept, "index": index, "atom": "SM80_16x8x16_F32F16F16F32"}, ArgumentError, "is not sparse"),
        ({"a": kept, "index": index, "arch": "V100"}, UnsupportedError, "no sparse atom"),
        ({"a": kept, "index": index * 1.0, "atom": F16}, OperandTypeError, "expected integers"),
        ({"a": kept, "index": index, "atom": F16, "stripes": 2, "stripe_length": 2}, UnsupportedError, "whole groups"),
        ({"a": kept, "index": index, "atom": F16, "split_every": 6}, UnsupportedError, "whole groups"),
        ({"a": kept, "index": index, "atom": F16, "scale_a": np.ones((16, 16))}, UnsupportedError, "whole groups"),
    ]:
        with pytest.raises(error, match=words):
            gemm(b=b, **arguments)


@MODELS
@pytest.mark.parametrize(
    ("sparse", "dense"),
    [
        (F16, "SM80_16x8x16_F32F16F16F32"),
        (TF32, "SM80_16x8x8_F32TF32TF32F32"),
        ("SM80_16x8x64_S32S4U4S32_SATURATE_SPARSE", "SM80_16x8x32_S32S4U4S32_SATURATE"),
        ("SM120_16x8x128_F32E2M1E2M1F32_NV_SPARSE", "SM120_16x8x64_F32E2M1E2M1F32_NV"),
        ("CDNA3_16x16x64_F32E4M3FNUZE5M2FNUZF32_SPARSE", "CDNA3_16x16x32_F32E4M3FNUZE5M2FNUZF32"),
    ],
)
def test_each_row_is_the_dense_atom_on_what_it_selects(sparse, dense, backend):
    atom = get_atom(sparse)
    group, k = atom.sparse_group, 3 * atom.shape.k + 8
    given = arrays(sample(atom, 11, seed=3, shape=(3, 5, k)))
    for options, halved in [({}, {}), ({"split_every": atom.shape.k}, {"split_every": atom.shape.k // 2})]:
        d = to_bits(gemm(**given, atom=atom, backend=backend, **options))
        for entry, row in np.ndindex(11, 3):
            ks = [at // (group // 2) * group + int(place) for at, place in enumerate(given["index"][entry, row])]
            own = {
                role: x[entry] if role[-1] == "b" else x[entry, [row]] for role, x in given.items() if role != "index"
            }
            expected = gemm(**own | {"b": own["b"][ks]}, atom=dense, backend="cpu", **halved)
            assert d[entry, row].tolist() == to_bits(expected)[0].tolist()


@MODELS
def test_what_no_index_selects_does_not_count(backend):
    b = np.float16([[1], [np.nan], [np.inf], [2]])
    assert gemm([[3, 4]], b, index=[[0, 3]], arch="H100", backend=backend).item() == 11


def test_gemm_chooses_a_sparse_atom_and_takes_its_usual_options():
    a, b = pruned((2, 20, 72)), pruned((72, 12), seed=1)
    kept, index = compress(a)
    exact = a.astype(float) @ b
    for arch in ("A100", "H100", "RTX 5090", "MI300X", "MI355X", "RX 9070 XT"):
        assert mmaengine.plan_gemm(kept, b, index=index, arch=arch).sparse_group == 4
        assert not mmaengine.plan_gemm(a, b, arch=arch).sparse_group
        np.testing.assert_array_equal(gemm(kept, b, index=index, arch=arch), exact)
    scaled = gemm(kept, b, index=index, arch="H100", alpha=2, bias=np.ones(12), scale_a=np.full(20, 0.5), split_k=2)
    np.testing.assert_array_equal(scaled, exact + 1)
    np.testing.assert_array_equal(gemm(kept, b, index=index[1], arch="H100")[1], exact[1])
    np.testing.assert_array_equal(
        gemm(kept[..., :0], b[:0], index=index[..., :0], arch="H100", bias=b[0]), 0 * exact + b[0]
    )
    a = pruned((20, 72), 2, np.float32)
    for kept, index in (compress(a), compress(a, group=2)):
        np.testing.assert_array_equal(gemm(kept, b, index=index, arch="H100", type="tf32x3"), a @ b)


def test_torch_tensors_stay_tensors():
    torch = pytest.importorskip("torch")
    a, b = (torch.from_numpy(pruned(shape)).bfloat16() for shape in ((16, 32), (32, 8)))
    kept, index = compress(a)
    assert (kept.dtype, index.dtype) == (torch.bfloat16, torch.uint8)
    assert torch.equal(decompress(kept, index), a)
    assert torch.equal(gemm(kept, b, index=index.long(), arch="H100"), a.float() @ b.float())


@pytest.mark.parametrize(
    "name", [F16, TF32, PAIRED, "SM90_64x8x32_F32F16F16F32_SPARSE", "RDNA4_16x16x32_F32F16F16F32_SPARSE_W64"]
)
def test_registers_with_each_selector(name):
    first = get_atom(name)
    given, words = arrays(sample(first, 4, seed=1)), set()
    for selector in range(first.selectors):
        atom = get_atom(f"{name}_SEL{selector}")
        registers = {
            role: x if atom.operands[role].layout == "shared" else pack(x, atom, role) for role, x in given.items()
        }
        np.testing.assert_array_equal(unpack(registers["index"], atom, "index"), given["index"])
        d = unpack(run_registers(**registers, atom=atom), atom, "d")
        assert d.tobytes() == mma(**given, atom=first).tobytes()
        words.add(registers["index"].tobytes())
    assert len(words) == first.selectors > 1
    with pytest.raises(UnsupportedError, match="no selector"):
        get_atom(f"{name}_SEL{first.selectors}")
    with pytest.raises(ArgumentError, match="row 0, group 0 is out of range or order: see bits 0 to 3 of register 0"):
        unpack(registers["index"], first, "index")


def test_an_index_in_registers_is_the_vendors_nibbles():
    assert pack(np.tile([1, 3, 0, 2], (16, 4)), F16, "index")[:4, 0].tolist() == [0x8D8D8D8D] * 2 + [0] * 2
    assert pack(np.tile([1, 0], (16, 4)), f"{TF32}_SEL1", "index")[:4, 0].tolist() == [0] * 2 + [0x4E4E4E4E] * 2
    assert pack(np.tile([2, 3, 6, 7], (16, 8)), PAIRED, "index")[0, 0] == 0xDDDDDDDD


@MODELS
@pytest.mark.parametrize(("ending", "operation"), [("ANDPOPC", np.logical_and), ("XORPOPC", np.logical_xor)])
def test_1_bit_atoms_count(ending, operation, backend):
    rng, name = np.random.default_rng(0), f"SM80_16x8x256_S32U1U1S32_{ending}"
    a, b, c = rng.random((130, 300)) < 0.5, rng.integers(2, size=(300, 70)), rng.integers(-99, 99, (130, 70))
    expected = operation(a[:, :, None], b).sum(1) + c
    np.testing.assert_array_equal(gemm(a, b, c, atom=name, backend=backend), expected)
    with pytest.raises(ArgumentError, match="outside the range of u1"):
        gemm(a, 2 * b, atom=name)


def test_gemm_never_chooses_xor_or_an_atom_that_cannot_chain():
    ones = np.ones((8, 300), np.float16)
    assert (gemm(ones, ones.T, arch="A100", type="b1") == 300).all()
    assert mmaengine.plan_gemm(ones, ones.T, arch="V100", accumulator="f16").types == ("f16",) * 4


@MODELS
def test_wmma_with_two_types_is_the_f32_one_between_conversions(backend):
    for d, c in [("F32", "F16"), ("F16", "F32")]:
        atom = get_atom(f"SM70_WMMA_16x16x16_{d}F16F16{c}", "H100")
        given = arrays(sample(atom, 44, seed=2))
        found = mma(**given, atom=atom, backend=backend)
        with np.errstate(all="ignore"):
            wide = mma(
                given["a"], given["b"], given["c"].astype("f"), atom="SM70_WMMA_16x16x16_F32F16F16F32", arch="H100"
            )
            expected = np.where(np.isnan(wide), atom.implementation.model.nan, to_bits(wide.astype(found.dtype)))
        np.testing.assert_array_equal(to_bits(found), expected)
