"""Every instruction of MMA-Sim, used as a black box, against the atom of ours with the same shape and types."""

import re
from functools import cache

import numpy as np
import pytest

from mmaengine.discovery.cases import draw
from mmaengine.numerics.codec import decode
from mmaengine.runtime.evaluation import evaluate
from mmaengine.spec import catalog

torch = pytest.importorskip("torch")
pytest.importorskip("mmasim")
from mmasim import amd, nv_ptx  # noqa: E402

# Each of its classes, with our family for it and its own lists of instructions by architecture.
OFFERED = {
    "mma": (nv_ptx.MMA, "mma.sync", nv_ptx.isa_mma.mma_shape_and_type),
    "scaled mma": (nv_ptx.MMABlockScale, "mma.sync", nv_ptx.isa_mma.mma_block_scale_shape_and_type),
    "wgmma": (nv_ptx.WGMMA, "wgmma", nv_ptx.isa_wgmma.wgmma_shape_and_type),
    "tcgen05": (nv_ptx.TCGen05MMA, "tcgen05", nv_ptx.isa_tcgen05mma.tcgen05mma_shape_and_type),
    "scaled tcgen05": (
        nv_ptx.TCGen05MMABlockScale,
        "tcgen05",
        nv_ptx.isa_tcgen05mma.tcgen05mma_block_scale_shape_and_type,
    ),
    "mfma": (amd.MFMA, "mfma", amd.isa_mfma.arch_mfma_suffix),
}
ARCHS = {
    **{"Volta": ["sm70"], "Turing": ["sm75"], "Ampere": ["sm80", "sm86"], "Ada Lovelace": ["sm89"]},
    **{"Hopper": ["sm90"], "Blackwell": ["sm100"], "RTX Blackwell": ["sm120"]},
    **{"CDNA1": ["gfx908"], "CDNA2": ["gfx90a"], "CDNA3": ["gfx942"]},
}


@cache
def ours(arch, family):
    dense = (e for e in catalog.entries(arch, family=family) if not e.sparse_group)
    return {(e.shape, e.types, e.scale_type, e.scale_block): e for e in dense}


def atom_for(arch, family, name):
    if family == "mfma":
        return catalog.get_atom(f"v_mfma_{name}", arch)
    shape, *words = name.split(".")
    block = next((int(word[5:]) for word in words if word.startswith("block")), None)
    types = [word for word in words if not word.startswith(("kind", "block"))]
    scale = types.pop() if block else None
    key = (tuple(map(int, re.findall(r"\d+", shape))), (*types, types[0])[:4], scale, block)
    return ours(arch, family)[key].on(arch)


def their_result(operation, atom, dots):
    def tensor(codes, role, dtype):
        codes = codes.reshape(len(codes), -1).copy()
        if getattr(operation, "packing", 1) == 2 and role in "ab":
            codes = codes[:, 0::2] | codes[:, 1::2] << 4
        elif atom.operands[role].format.bits == 4:
            codes <<= 2  # as PTX places four bits in a byte
        return torch.from_numpy(codes.view(f"i{codes.itemsize}")).view(dtype)

    arguments = [tensor(dots.a, "a", operation.a_type), tensor(dots.b, "b", operation.b_type)]
    arguments.append(tensor(dots.c, "c", operation.c_type)[:, 0])
    if atom.scale_block:
        arguments += [tensor(getattr(dots, role), role, operation.s_type) for role in ("scale_a", "scale_b")]
    return operation.dpa(*arguments).view(torch.uint8).numpy().view(atom.arithmetic.d.code_dtype)


def excused(atom, dots, got, theirs):
    """Where MMA-Sim is known to be wrong, or has no model of the bits."""
    unit = atom.arithmetic
    got, theirs, c = decode(unit.d, got), decode(unit.d, theirs), decode(unit.c, dots.c.ravel())
    both_nan = np.isnan(got) & np.isnan(theirs)
    nan_operand = np.isnan(decode(unit.a, dots.a)).any((1, 2)) | np.isnan(decode(unit.b, dots.b)).any((1, 2))
    if atom.arch in ("gfx908", "gfx90a"):  # it passes on the payload that its host's additions happen to leave
        return both_nan & (nan_operand | np.isnan(c))
    if atom.arch == "gfx942":  # an MI300X has other NaN bits, and in fp8 does not lose an infinite C
        loses_c = (unit.a.bits == 8) & np.isinf(c) & (got == c)
        loses_nan = (unit.a.name == unit.b.name == "e5m2fnuz") & nan_operand & np.isnan(got)  # it gives a number
        return both_nan | loses_c | loses_nan
    return both_nan & (unit.d.bits == 64)  # an H100 has other NaN bits


def differences(operation, atom, count):
    dots = draw(atom, count, np.random.default_rng(0))
    got, theirs = evaluate(dots).ravel(), their_result(operation, atom, dots)
    wrong = np.flatnonzero((got != theirs) & ~excused(atom, dots, got, theirs))
    return [
        f"{atom!r}: {[codes[at].ravel().tolist() for codes in dots.operands.values()]} is {theirs[at]:#x} there, "
        f"and {got[at]:#x} here"
        for at in wrong
    ]


def distinct_instructions(offer):
    """It raises if any instruction has no atom. Only those that differ in more than M and N are returned."""
    make, family, by_arch = OFFERED[offer]
    for their_arch, names in by_arch.items():
        distinct = {}
        for name in names:
            for arch in ARCHS[their_arch]:
                atom = atom_for(arch, family, name)
                distinct[re.sub(r"^m\d+n\d+|\d+x\d+x", "", name), atom.arithmetic] = name, atom
        for name, atom in distinct.values():
            operation = make(their_arch, name)
            assert (operation.m, operation.n, operation.k) == atom.shape
            yield operation, atom


@pytest.mark.parametrize("offer", OFFERED)
def test_each_instruction_has_an_atom_with_equal_bits(offer):
    instructions = list(distinct_instructions(offer))
    assert len(instructions) >= 12
    for operation, atom in instructions:
        assert not differences(operation, atom, 6000 // max(atom.shape.k, 8))[:3]
