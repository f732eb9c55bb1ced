"""Kernels for instructions that one wave issues on its own registers: AMD's in HIP, Intel's in OpenCL C."""

import re
from string import Template
from typing import Any, NamedTuple

from ..atom import Atom
from ..errors import UnknownNameError, UnsupportedError, suggest
from ..layout import Layout
from .fragments import Coordinates, coordinates
from .templates import render

KERNELS = ("mma", "gemm", "registers")
WAVES_PER_GROUP = 4

_UNSIGNED = {8: "unsigned char", 16: "unsigned short", 32: "unsigned int", 64: "unsigned long"}
_CARRIERS = {
    8: ("char", "uchar"),
    16: ("short", "ushort", "half", "_Float16", "__bf16"),
    32: ("int", "uint", "float"),
    64: ("long", "ulong", "double"),
}
_CARRIER_BITS = {name: bits for bits, names in _CARRIERS.items() for name in names}


class _Fragment(NamedTuple):
    """One lane's share of an operand: `words` integers, which the binding sees as `length` carriers."""

    role: str
    layout: Layout
    at: Coordinates
    code: str  # the C type of an element in memory
    carrier: str
    length: int
    word: str
    words: int
    per_word: int
    shift: str  # where in its word the element of `slot` starts
    mask: str


def _fragment(atom: Atom, role: str) -> _Fragment:
    operand, layout = atom.operands[role], atom.layout(role)
    if operand.carrier not in _CARRIER_BITS:
        raise UnsupportedError(
            f"Operand {role} of {atom.name} has the carrier {operand.carrier!r}, but its kernel needs one of "
            f"{', '.join(_CARRIER_BITS)}. Set `carrier` in its spec."
        )
    word_bits = max(32, layout.slot_bits)
    per_word, straddles = divmod(word_bits, layout.slot_bits)
    if straddles:
        raise UnsupportedError(f"Slots of {layout.slot_bits} bits, as {atom.name} has, would straddle registers.")
    return _Fragment(
        role=role,
        layout=layout,
        at=coordinates(layout),
        code=_UNSIGNED[8 * operand.format.code_dtype.itemsize],
        carrier=operand.carrier,
        length=-(-layout.slots * layout.slot_bits // _CARRIER_BITS[operand.carrier]),
        word=_UNSIGNED[word_bits],
        words=-(-layout.slots // per_word),
        per_word=per_word,
        shift=f"(slot % {per_word} * {layout.slot_bits}{f' + {layout.offset_bits}' * bool(layout.offset_bits)})",
        mask=f"{(1 << operand.format.bits) - 1:#x}u",
    )


def entry_point(kernel: str) -> str:
    return f"mmaengine_{kernel}"


def target_of(atom: Atom) -> str:
    """What the vendor's compiler calls the atom's architecture."""
    return (*atom.implementation.architecture.targets, atom.arch)[0]


def tile_shape(atom: Atom, kernel: str) -> tuple[int, int]:
    """The part of D that one block of a wave computes. In gemm, small atoms go 2x2 to share their loads."""
    m, n = (extent * (2 if kernel == "gemm" and extent < 32 else 1) for extent in atom.shape[:2])
    return m, n


def check_kernel_name(kernel: str) -> None:
    if kernel not in KERNELS:
        raise UnknownNameError(f"Unknown kernel {kernel!r}.{suggest(kernel, KERNELS)} Known: {', '.join(KERNELS)}.")


def wave_source(template: str, binding: str, atom: Atom, kernel: str, **values: Any) -> str:
    """The text of a kernel. `template` extends common/wave.j2, and `values` are what else it needs."""
    check_kernel_name(kernel)
    if atom.scale_block:
        raise UnsupportedError(f"{atom.name} is block-scaled, which HIP and OpenCL kernels are not. Use backend cpu.")
    if kernel == "gemm" and atom.operands["c"] != atom.operands["d"]:
        raise UnsupportedError(f"C and D of {atom.name} differ, so a kernel cannot chain it. Give it single tiles.")
    tile = tile_shape(atom, kernel)
    return render(
        template,
        atom=atom,
        title=re.sub(r"[^\w .-]", "?", f"{atom.name} on {atom.arch}", flags=re.ASCII),
        target=target_of(atom),
        kernel=kernel,
        entry=entry_point(kernel),
        fragments=[_fragment(atom, role) for role in "abcd"],
        instruction=Template(binding).safe_substitute,
        threads=WAVES_PER_GROUP * atom.lanes,
        tile=tile,
        repeats=(tile[0] // atom.shape.m, tile[1] // atom.shape.n),
        **values,
    )
