"""How NVIDIA's operands lie in shared memory: for ldmatrix, which loads them, and for wgmma, which reads them there."""

import numpy as np

from ..codegen.fragments import fragments
from ..codegen.staging import VECTOR_BYTES, matrix_corners
from ..errors import ArgumentError, UnsupportedError
from ..isa import FACTORS, ROLES, Atom
from ..spec.catalog import get_atom
from ..support import table

_SWIZZLE_MODES = {0: 0, 32: 3, 64: 2, 128: 1}  # by bytes in a line: bits 62 and 63 of a descriptor


def wgmma_offsets(atom: str | Atom, operand: str = "b", swizzle: int = 0) -> np.ndarray:
    """The byte at which each element of a K-major tile lies, shaped as the operand is.

    Without a swizzle, each 16 bytes of k are a panel of all the rows. With one, rows are lines of that many bytes.
    """
    found = get_atom(atom)
    if found.family != "wgmma" or operand not in FACTORS:
        raise UnsupportedError(f"Only A and B of a wgmma atom are read this way, not {operand} of {found.name}.")
    if swizzle not in _SWIZZLE_MODES:
        raise ArgumentError(f"swizzle is {swizzle!r}; expected 0, 32, 64 or 128.")
    rows = found.shape.m if operand == "a" else found.shape.n
    row, k = np.indices((rows, found.shape.k // ROLES[operand].k_per_element(found)))
    byte = k * found.operands[operand].format.bits // 8
    if 0 < swizzle <= byte.max():
        raise ArgumentError(
            f"A row of {operand.upper()} has {byte.max() // 16 * 16 + 16} bytes, so it needs a wider swizzle."
        )
    if swizzle:
        plain = row * swizzle + byte
        offsets = plain ^ (plain // 128 * VECTOR_BYTES % swizzle)
    else:
        offsets = (byte // VECTOR_BYTES * rows + row) * VECTOR_BYTES + byte % VECTOR_BYTES
    return offsets if operand == "a" else offsets.T


def _wgmma_lines(atom: Atom, role: str, swizzle: int) -> list[str]:
    offsets = wgmma_offsets(atom, role, swizzle)
    offsets, axis = (offsets, "m") if role == "a" else (offsets.T, "n")
    run, stride = 8 * VECTOR_BYTES // atom.operands[role].format.bits, 8 * (swizzle or VECTOR_BYTES)
    leading = VECTOR_BYTES * (1 if swizzle else len(offsets))
    mode, alignment = (f"with the {swizzle}-byte", stride) if swizzle else ("without a", VECTOR_BYTES)
    rows = [(row, *offsets[row, ::run]) for row in range(8)]
    return [
        f"{role.upper()} in shared memory, {mode} swizzle. Bytes at which runs of k start:",
        table([axis, *(f"k {k}-{k + run - 1}" for k in range(0, offsets.shape[1], run))], rows),
        f"Each further 8 of {axis} are {stride} bytes on. The tile starts at a multiple of {alignment} bytes.",
        f"Descriptor: address >> 4 | {leading >> 4} << 16 | {stride >> 4} << 32 | {_SWIZZLE_MODES[swizzle]} << 62",
    ]


def _ldmatrix_lines(atom: Atom, role: str) -> list[str]:
    fragment = fragments(atom)[role]
    if not (corners := matrix_corners(fragment)):
        return [f"{role.upper()} is not in the layout that ldmatrix gives."]
    axis, run = "m" if role == "a" else "n", 8 * VECTOR_BYTES // fragment.code_bits
    rows = [
        (f"{8 * at}-{8 * at + 7}", f"{axis} {row}-{row + 7}", f"k {k}-{k + run - 1}", f"r{at}")
        for at, (row, k) in enumerate(corners)
    ]
    lines = [
        f"{role.upper()} by ldmatrix.sync.aligned.m8n8.x{len(corners)}.shared.b16. Lanes point at 16 bytes of k:",
        table(["Lanes", "Take in turn", "Of", "To fill"], rows),
    ]
    if fragment.code_bits == 16:
        lines.append(f"With .trans, they take the k in turn instead, and point at 16 bytes along {axis}.")
    return lines


def describe_shared(atom: Atom, roles: list[str], swizzle: int = 0) -> str:
    if atom.family not in ("mma.sync", "wgmma"):
        raise UnsupportedError(
            f"Layouts in shared memory are shown for mma.sync and wgmma, and {atom.name} is neither."
        )
    if (wrong := set(roles) - set(FACTORS)) or (swizzle and atom.family != "wgmma"):
        raise ArgumentError("Only A and B are read from shared memory." if wrong else "Only wgmma takes a swizzle.")
    parts = [
        _wgmma_lines(atom, role, swizzle) if atom.family == "wgmma" else _ldmatrix_lines(atom, role) for role in roles
    ]
    return "\n\n".join("\n".join(lines) for lines in parts)
