import json

import numpy as np
import pytest
from typer.testing import CliRunner

from mmaengine import atoms, chain, draw, gemm, get_atom, port
from mmaengine.cli import app
from mmaengine.errors import ArgumentError, UnsupportedError
from mmaengine.isa import ROLES
from mmaengine.views import wgmma_offsets, with_measured_layouts

F16, WGMMA = "SM80_16x8x16_F32F16F16F32", "SM90_64x256x16_F32F16F16F32"


@pytest.mark.parametrize(
    ("name", "to", "nearest"),
    [
        (F16, "MI300X", "CDNA3_16x16x16_F32F16F16F32"),
        (F16, "B580", "XE_8x16x16_F32F16F16F32"),
        (F16, "T4", "SM75_16x8x8_F32F16F16F32"),
        ("SM89_16x8x32_F32E4M3E5M2F32", "MI300X", "CDNA3_16x16x32_F32E4M3FNUZE5M2FNUZF32"),
        ("SM89_16x8x32_F32E4M3E4M3F32", "A100", F16),
        ("SM80_16x8x32_S32U8S8S32_SATURATE", "RDNA4", "RDNA4_16x16x16_S32U8S8S32_SATURATE"),
        ("SM80_16x8x8_F32TF32TF32F32", "MI250", "CDNA2_16x16x4_F32F32F32F32"),
        ("CDNA3_16x16x16_F32BF16BF16F32", "H100", "SM80_16x8x16_F32BF16BF16F32"),
    ],
)
def test_the_nearest_atom(name, to, nearest):
    assert port(name, to).atom.name == nearest


def test_a_port_says_what_differs():
    same, other = port(F16, "sm86"), port(F16, "H100")
    assert (same.differences, same.differing_share) == ({}, 0)
    assert set(other.differences) == {"arithmetic", "evidence"}
    assert other.differing_share > 0.5
    assert port(WGMMA, "H100", family="mma.sync").atom.name == F16
    with pytest.raises(UnsupportedError, match="no wgmma atom for f64"):
        port("SM80_8x8x4_F64F64F64F64", "H100", family="wgmma")
    answer = json.loads(CliRunner().invoke(app, ["port", F16, "--to", "MI300X", "--json"]).stdout)
    assert answer["differences"]["lanes"] == ["32", "64"]


@pytest.mark.parametrize(
    ("first", "second", "operand", "cost"),
    [
        (F16, None, "a", "free"),
        (F16, None, "b", "free if transposed"),
        (WGMMA, "SM90_64x64x16_F32F16F16F32", "a", "free"),
        ("XE_8x16x16_F32F16F16F32", None, "a", "free"),
        ("CDNA3_16x16x16_F32F16F16F32", None, "a", "free if transposed"),
        ("RDNA4_16x16x16_F32F16F16F32", None, "a", "free if transposed with another order of k"),
        (F16, "SM89_16x8x32_F32E4M3E4M3F32", "a", "free with another order of k"),
        ("RDNA3_16x16x16_F32F16F16F32", None, "a", "16 shuffles if transposed"),
        ("CDNA3_32x32x8_F32F16F16F32", "CDNA3_16x16x16_F32F16F16F32", "b", "32 shuffles"),
    ],
)
def test_the_moves_of_a_chain_put_each_element_in_its_place(first, second, operand, cost):
    found = chain(first, second, operand)
    assert found.cost == cost
    source = found.first.layout("d")
    target = found.second.layout(ROLES[operand].mirror if found.transposed else operand)
    k_axis, filled = target.axes.index("k"), {}
    for move in found.moves:
        for lane, origin in enumerate(move.source_lanes):
            if origin >= 0:
                wanted = target.elements[lane, move.slot, 1:] + np.multiply(move.tile, target.extents[1:])
                wanted[k_axis] = found.k_order[wanted[k_axis]] if found.k_order else wanted[k_axis]
                got = source.elements[origin, move.source_slot, 1:] + np.multiply(move.source_tile, source.extents[1:])
                assert (got == wanted).all()
                filled.setdefault(move.tile, []).append((lane, move.slot))
    assert all(sorted(places) == list(np.ndindex(target.lanes, target.slots)) for places in filled.values())


def test_a_chains_order_is_a_schedules():
    found = chain("RDNA4_16x16x16_F32F16F16F32")
    a, b = np.random.default_rng(0).standard_normal((2, 16, 16)).astype(np.float16)
    order = list(found.k_order)
    reordered = gemm(a[:, order], b[order], atom=found.second)
    assert reordered.tobytes() == gemm(a, b, atom=found.second, k_order=order).tobytes()
    assert "k_order=0/1/2/3/8/" in CliRunner().invoke(app, ["chain", found.first.name]).stdout
    with pytest.raises(UnsupportedError, match="through memory"):
        chain(F16, found.second)


def test_shared_memory_layouts():
    row, k = np.indices((256, 16))
    assert (row * 128 + (2 * k ^ row % 8 * 16) == wgmma_offsets(WGMMA, "b", 128).T).all()  # as the pipeline has it
    assert wgmma_offsets(WGMMA, "b", 64)[0, :9].tolist() == [0, 64, 144, 208, 288, 352, 432, 496, 512]
    assert wgmma_offsets(WGMMA, "a")[9, [0, 8]].tolist() == [144, 1168]
    with pytest.raises(ArgumentError, match="expected 0, 32"):
        wgmma_offsets(WGMMA, "b", 16)
    shown = CliRunner().invoke(app, ["show", F16, "--shared"]).stdout
    assert ["16-23", "m", "0-7", "k", "8-15", "r2"] in [line.split() for line in shown.splitlines()]


def test_large_pictures_fold():
    result, whole = draw(WGMMA, "d").panels[0], draw(WGMMA, "d", fold=False).panels[0]
    assert (result.rows, result.columns, whole.rows, whole.columns) == (32, 16, 64, 256)
    assert result.remarks == ["m repeats every 16 with lane +32", "n repeats every 8 with register +4"]
    places = {(box.row, box.column): box.place for box in result.boxes}
    for box in whole.boxes:
        lane, register, _ = places[box.row % 16, box.column % 8]
        assert box.place[:2] == (lane + box.row // 16 * 32, register + box.column // 8 * 4)


def test_wmmas_layouts_are_given_only_where_they_were_measured():
    name = "SM80_WMMA_16x16x16_F32BF16BF16F32"
    for each in atoms(arch="H100", family="wmma"):
        assert each.types[1] == "u1" or with_measured_layouts(each).archs == ("sm90",)
    assert with_measured_layouts(name, "H100").layout("a") == get_atom("SM80_16x8x16_F32BF16BF16F32").layout("a")
    shown = CliRunner().invoke(app, ["show", name, "--arch", "H100", "--measured", "--element", "D[9,11]"])
    assert "lane 5, register 7" in shown.stdout
    assert "measured on an H100" in shown.stderr
    with pytest.raises(UnsupportedError, match="not been measured on sm80"):
        with_measured_layouts(name, "A100")
