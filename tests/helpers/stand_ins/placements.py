"""Where the vendors say each element is, as formulas. They use an atom's shape, types and lanes, never its layouts.

Each gives (lanes, bits), indexed [copy, block, row, column]. Bits count from the start of a lane's first register.
"""

import numpy as np


def _grid(atom, role):
    m, n, k = atom.shape
    kept = k // 2 if atom.sparse_group else k
    shapes = {"a": (m, kept), "index": (m, kept), "b": (k, n), "scale_a": (m, k // 32), "scale_b": (k // 32, n)}
    return np.indices((atom.blocks, *shapes.get(role, (m, n))))


def _table(lanes, bits, copies=(0,)):
    return np.broadcast_arrays(np.add.outer(copies, lanes), bits)


def khronos(atom, role):
    """SPV_INTEL_subgroup_matrix_multiply_accumulate."""
    _, row, column = _grid(atom, role)
    width, (_, n, k) = atom.operands[role].format.bits, atom.shape
    if role != "a":
        return _table(column, row * width)
    if k < n:  # tf32: the lanes cover two rows
        return _table(row % 2 * k + column, row // 2 * width)
    share = k // n
    return _table(column // share, (row * share + column % share) * width)


def _halves(index, extent, share):
    """RDNA4: (group of 16 lanes, slot). Groups 0 and 1 take a half each, and wave64 moves its end to 2 and 3."""
    half, within = np.divmod(index, extent // 2)
    return half + 2 * (within // share), within % share


def amd(atom, role):
    """AMD's instruction set manuals."""
    if role == "index":  # two bits for each of the lane's values of A, in one of up to four sets
        lanes, bits = amd(atom, "a")
        slots = bits // atom.operands["a"].format.bits
        return lanes, 2 * slots + atom.selector * 2 * (slots.max() + 1)
    block, row, column = _grid(atom, role)
    width, (m, n, k), wave = atom.operands[role].format.bits, atom.shape, atom.lanes
    arch = atom.implementation.architecture.like or atom.arch
    if role in ("scale_a", "scale_b"):  # rocKE
        line, group = (row, column) if role == "scale_a" else (column, row)
        return _table(line + m * group, 0 * line)
    if role in "ab":
        line, depth = (row, column) if role == "a" else (column, row)
        k = depth.max() + 1
        share, run = atom.blocks * m * k // wave, 8 if atom.sparse_group and role == "b" else 4
        if arch == "gfx1100":
            return _table(line, depth * width, copies=range(0, wave, 16))
        if share * width == 256 and arch == "gfx950":  # eight registers hold two runs
            half, within = np.divmod(depth, k // 2)
            group, slot = within // (share // 2), share // 2 * half + within % (share // 2)
        elif arch != "gfx1201":
            group, slot = block + atom.blocks * (depth // share), depth % share
        elif width == 16:
            group, slot = depth // run % (wave // 16), depth % run + depth // (wave // 16 * run) * run
        else:
            group, slot = _halves(depth, k, max(share, 32 // width))
        return _table(line + m * group, slot * width)
    if arch == "gfx1100":
        return _table(column + 16 * (row % (wave // 16)), row // (wave // 16) * 32)
    if arch == "gfx1201":
        group, slot = _halves(row, m, m * n // wave)
    elif width == 64:
        group, slot = block + atom.blocks * (row % 4), row // 4
    else:  # runs of four rows are dealt round the groups of lanes
        turn, group = np.divmod((block * m + row) // 4, wave // n)
        slot = 4 * turn + row % 4
    return _table(column + n * group, slot * width)
