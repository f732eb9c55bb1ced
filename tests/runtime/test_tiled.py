"""The tiled GEMM without a GPU: NVIDIA's hooks on the CPU, and every tiling against its chip's limits."""

import itertools
import os
import re
import shutil

import numpy as np
import pytest
from stand_ins.amd import AmdStandIn
from stand_ins.cases import assert_like_reference, large_shape, some, with_digits
from stand_ins.nvidia import NvidiaStandIn

from mmaengine.codegen.staging import Access
from mmaengine.codegen.tiling import Plan, aligned_plan, limits_of, tilings
from mmaengine.isa.hard_inputs import kinds
from mmaengine.samples import sample
from mmaengine.spec import catalog

BF16, TF32 = "SM80_16x8x16_F32BF16BF16F32", "SM80_16x8x8_F32TF32TF32F32"
only_in_ci = pytest.mark.skipif(os.environ.get("CI") != "true", reason="slow: runs with CI=true")
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")


@needs_compiler
@pytest.mark.parametrize(
    ("name", "arch"),
    some(
        [
            (BF16, "sm90"),
            (TF32, "sm86"),
            ("SM75_16x8x8_F32F16F16F32", "sm75"),
            ("SM120_16x8x64_F32E2M1E2M1F32_NV", "sm120"),
            ("SM80_16x8x32_S32S8S8S32", "sm80"),
            ("SM90_16x8x4_F64F64F64F64", "sm90"),
            ("SM90_16x8x16_F64F64F64F64", "sm90"),
            ("SM80_16x8x32_F32F16F16F32_SPARSE_SEL1", "sm90"),
            ("SM80_16x8x16_F32TF32TF32F32_SPARSE", "sm86"),
            ("SM80_16x8x64_S32S4U4S32_SPARSE", "sm80"),
            ("SM80_16x8x128_S32U1U1S32_XORPOPC", "sm80"),
        ],
        6,
    ),
)
def test_nvidias_large_tiling_in_both_orders(name, arch):
    atom = catalog.get_atom(name, arch)
    backend, job = NvidiaStandIn(atom.target), sample(atom, 1, kinds(atom)[0], shape=large_shape(atom))
    assert_like_reference(backend, job)
    assert_like_reference(backend, job.replace(a=job.a.mT.copy().mT, b=job.b.mT.copy().mT))


@needs_compiler
@only_in_ci
def test_the_widest_tiling():
    atom = catalog.get_atom(BF16, "sm90")
    backend = NvidiaStandIn(atom.target)
    assert_like_reference(backend, sample(atom, 1, "normal", shape=(72, 136, 1048)))
    assert tilings(atom, "nvidia").widest in [plan.tiling for _, plan in backend._kernels]


@needs_compiler
@only_in_ci
def test_bands_cover_every_tile():
    atom = catalog.get_atom(BF16, "sm90")
    assert_like_reference(NvidiaStandIn(atom.target), sample(atom, 2, "normal", shape=(1160, 136, 8)))


@pytest.mark.parametrize("arch", ["sm70", "sm75", "sm86", "sm90", "sm120", "gfx942", "gfx1100", "pvc", "dg2"])
def test_every_tiling_fits_its_chip(arch):
    found = [entry for entry in catalog.entries(arch) if entry.has_binding and entry.lanes > 1]
    for atom in (entry.on(arch) for entry in some(found, 7)):
        for tiling, order in itertools.product(tilings(atom, atom.vendor), (True, False)):
            plan = Plan(atom, atom.vendor, tiling, (("a", Access(1, order)), ("b", Access(1, order))))
            assert plan.shared_bytes <= limits_of(atom, atom.vendor).shared_bytes, (atom, tiling)
            assert plan.threads <= 256


def evaluate(expression, **values):
    return eval(re.sub(r"\(mma_u32\)", "", expression).replace("/", "//"), values)


@pytest.mark.parametrize("along_k", [True, False])
@pytest.mark.parametrize("arch", ["sm86", "sm90"])
def test_shared_memory_has_no_bank_conflicts(arch, along_k):
    """Each 8 lanes, which move 128 bytes together, must cover all the banks."""
    atom = catalog.get_atom(BF16, arch)
    plan = aligned_plan(atom, "nvidia", tilings(atom, "nvidia").large)
    plan = Plan(atom, "nvidia", plan.tiling, (("a", Access(8, along_k)), ("b", Access(8, along_k))))
    for staged in plan.staged.values():
        (row, more_rows), (k, more_k) = (staged.run_coordinates[axis] for axis in (staged.axis, "k"))
        copy = staged.offset(row, k, more_rows, more_k)
        offsets = [evaluate(copy, thread=np.arange(plan.threads), i=i) for i in range(staged.share)]
        assert sorted(np.concatenate(offsets)) == list(range(staged.start, staged.end, 16))
        for load, step in itertools.product(staged.matrix_loads, range(plan.tiling.steps)):
            offsets.append(evaluate(staged.matrix_offset(load, 16 * step), lane=np.arange(32), own_m=64, own_n=0))
        assert (np.sort(np.concatenate(offsets).reshape(-1, 8) % 128) == np.arange(0, 128, 16)).all()


@needs_compiler
def test_the_large_tiling_of_an_atom_whose_d_cannot_be_its_c():
    atom = catalog.get_atom(BF16, "sm90")
    turned = with_digits(atom, "d", slot=atom.layout("d").slot[::-1])
    assert_like_reference(NvidiaStandIn(atom.target), sample(turned, 1, "normal", shape=(72, 80, 16)))


def scattered(codes, rng):
    """The same array in a random order in memory, with gaps, from a random address."""
    order, gaps = rng.permutation(3), rng.choice([0, 0, 8, 16, 3], 3)
    shape = np.array(codes.shape)[order]
    room = np.full(np.prod(shape + gaps) + 16, 0xFF, codes.dtype)[rng.choice([0, 0, 1, 4]) :]
    view = room[: np.prod(shape + gaps)].reshape(shape + gaps)[tuple(map(slice, shape))].transpose(np.argsort(order))
    view[:] = codes
    return view


@needs_compiler
@pytest.mark.parametrize("seed", some(range(36), 36))
def test_random_atoms_shapes_and_strides(seed):
    rng = np.random.default_rng(seed)
    arch = ["sm75", "sm86", "sm90", "sm120", "gfx942", "gfx1201"][seed % 6]
    found = [entry for entry in catalog.entries(arch) if entry.family in ("mma.sync", "mfma", "rdna_wmma")]
    atom = rng.choice([entry for entry in found if entry.types[0] == entry.types[3]]).on(arch)
    backend = NvidiaStandIn(atom.target) if atom.vendor == "nvidia" else AmdStandIn(atom.target)
    shape = rng.choice([1, 8, 33, 72, 80, 128, 144], 3).tolist()
    job = sample(atom, 2, kinds(atom)[0], seed, tuple(shape))
    assert_like_reference(backend, job.map(lambda codes: scattered(codes, rng)))
