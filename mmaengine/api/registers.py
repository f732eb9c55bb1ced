"""Matrices to and from per-lane registers, and the instruction run on those registers.

Registers are uint32 arrays of shape (..., lanes, registers).
A multi-block atom's matrices are (..., blocks, rows, columns).
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import ArgumentError, OperandTypeError
from ..isa import Atom, Layout
from ..isa.sparsity import Nibble, from_fields, group_words, to_fields
from ..runtime import Job
from ..spec.catalog import get_atom
from .arrays import Held, hold, home_of, present, selected
from .backends import BackendLike
from .conversion import deliver
from .function_backend import FunctionBackend
from .operands import as_operand
from .planning import plan

_UINT32 = np.dtype(np.uint32)


class _Wiring(NamedTuple):
    """A layout as flat indices. Places count every slot of every lane's registers; elements count row by row."""

    sources: NDArray[np.intp]  # for each place, its element, or 0 if it is idle
    idle: NDArray[np.intp]
    holders: NDArray[np.intp]  # (copies, elements): the places of each element


@lru_cache(256)
def _wiring(layout: Layout) -> _Wiring:
    _, rows, columns = layout.extents
    table = np.full((layout.lanes, layout.registers * 32 // layout.slot_bits), -1, np.intp)
    table[:, : layout.slots] = np.maximum(layout.elements @ (rows * columns, columns, 1), -1)
    sources = table.ravel()
    idle = np.flatnonzero(sources < 0)
    holders = np.argsort(sources, kind="stable")[len(idle) :].reshape(math.prod(layout.extents), -1)
    return _Wiring(np.maximum(sources, 0), idle, holders.T.copy())


def _slot_dtype(layout: Layout) -> np.dtype[Any]:
    return np.dtype(f"<u{max(1, layout.slot_bits // 8)}")


def _regrouped(pieces: NDArray[np.uint8], old_bits: int, new_bits: int) -> NDArray[np.uint8]:
    """Each row's stream of bits, cut into pieces of another size."""
    bits = np.unpackbits(pieces[..., None], axis=-1, count=old_bits, bitorder="little")
    bits = bits.reshape(len(pieces), pieces.shape[1] * old_bits // new_bits, new_bits)
    return np.packbits(bits, axis=-1, bitorder="little")[..., 0]


def _pack_codes(codes: NDArray[Any], atom: Atom, role: str) -> NDArray[np.uint32]:
    """(tiles, lanes, registers) from the codes of whole tiles."""
    layout, bits = atom.layout(role), atom.operands[role].format.bits
    wiring = _wiring(layout)
    if role == "index" and atom.sparse_group:
        codes, bits = to_fields(codes, atom.sparse_group), layout.slot_bits
    slots = codes.reshape(-1, wiring.holders.shape[1]).take(wiring.sources, axis=1)
    if bits < 8 * slots.itemsize:
        slots &= (1 << bits) - 1
    slots = slots.astype(_slot_dtype(layout), copy=False)
    slots[:, wiring.idle] = 0
    if layout.offset_bits:
        slots <<= layout.offset_bits
    width = layout.slot_bits
    if width == 6:
        slots, width = _regrouped(slots, 6, 8), 8
    while width < 8:  # join neighbours
        pairs = np.ascontiguousarray(slots).view("<u2")
        pairs |= pairs >> 8 - width
        slots, width = pairs.astype(np.uint8), 2 * width
    return np.ascontiguousarray(slots).view("<u4").reshape(-1, layout.lanes, layout.registers)


def _unpack_codes(registers: NDArray[np.uint32], atom: Atom, role: str) -> NDArray[Any]:
    """(..., blocks, rows, columns) codes. Bits that hold no element are ignored."""
    layout, fmt, batch = atom.layout(role), atom.operands[role].format, registers.shape[:-2]
    slots = np.ascontiguousarray(registers).reshape(-1, layout.lanes * layout.registers).view(_slot_dtype(layout))
    width = 8
    if layout.slot_bits == 6:
        slots, width = _regrouped(slots, 8, 6), 6
    while width > layout.slot_bits:  # split each in two: what lies above an element is masked off below
        width //= 2
        pairs = slots.astype("<u2")
        pairs |= pairs >> width << 8
        slots = pairs.view(np.uint8)
    holders = _wiring(layout).holders

    def read(places: NDArray[np.intp]) -> NDArray[Any]:
        codes = slots.take(places, axis=1)
        if (bits := min(fmt.bits, layout.slot_bits)) < 8 * codes.itemsize:
            codes = codes >> layout.offset_bits & (1 << bits) - 1
        return codes.astype(fmt.code_dtype, copy=False)

    codes = read(holders[0])
    for copy, places in enumerate(holders[1:], 1):
        if not np.array_equal(repeated := read(places), codes):
            tile, at = np.argwhere(repeated != codes)[0]
            block, row, column = map(int, np.unravel_index(at, layout.extents))
            lanes = layout.locate(row, column, block)
            which = f" of tile {list(map(int, np.unravel_index(tile, batch)))}" if batch else ""
            raise ArgumentError(
                f"The copies of {role.upper()}[{row},{column}]{which} disagree: lane {lanes[0].lane} holds "
                f"{codes[tile, at]:#x} and lane {lanes[copy].lane} holds {repeated[tile, at]:#x}, in register "
                f"{lanes[0].register}. {atom.name} needs the same bits in both."
            )
    codes = codes.reshape(*batch, *layout.extents)
    return _places(codes, atom) if role == "index" and atom.sparse_group else codes


def _places(fields: NDArray[Any], atom: Atom) -> NDArray[Any]:
    """The index that these fields of its registers give, if an instruction takes it."""
    group = atom.sparse_group or 0
    index = from_fields(fields, group)
    for *_, block, row, number in np.argwhere(Nibble(group)(group_words(index, group))[1])[:1].tolist():
        lane, register, bit = atom.locate("index", row, number * group // 2, block)[0]
        legal = "0x4 and 0xE" if group == 2 else "0x4, 0x8, 0x9, 0xC, 0xD and 0xE"
        raise ArgumentError(
            f"The index of row {row}, group {number} is out of range or order: see bits {bit} to {bit + 3} of register "
            f"{register} in lane {lane}. {atom.name} takes only {legal} there."
        )
    return index


def _matrix_codes(matrix: Any, atom: Atom, role: str) -> NDArray[Any]:
    """(..., blocks, rows, columns) codes on the host, by the operand rules of `mma`."""
    held = hold(matrix, role)
    extents = (atom.blocks, *atom.operand_shape(role))
    wanted = extents[atom.blocks == 1 :]
    if held.codes.shape[-len(wanted) :] != wanted:
        raise ArgumentError(
            f"The matrix {role.upper()} has shape {held.codes.shape}, but {atom.name} takes "
            f"(..., {', '.join(map(str, wanted))})."
        )
    held = as_operand(held, atom, role)
    return held.memory.download(held.codes).reshape(held.codes.shape[: -len(wanted)] + extents)


def _register_words(registers: Any, atom: Atom, role: str) -> NDArray[np.uint32]:
    layout, held = atom.layout(role), hold(registers, role)
    words = held.memory.download(held.codes)
    if words.shape[-2:] != (layout.lanes, layout.registers):
        raise ArgumentError(
            f"The registers of {role.upper()} have shape {words.shape}, but {atom.name} takes "
            f"(..., {layout.lanes}, {layout.registers}): lanes, then registers. pack() makes them from a matrix."
        )
    holds_floats = held.dtype.name == atom.operands[role].format.dtype_name == "float32" and layout.slot_bits == 32
    if not holds_floats and (held.dtype.kind not in "iu" or held.dtype.itemsize < 4):
        raise OperandTypeError(
            f"The registers of {role.upper()} have dtype {held.dtype}; expected 32-bit words. "
            "Use pack(), or view each lane's elements as uint32."
        )
    values = words.view(held.dtype)
    if words.itemsize > 4 and words.size and not -(1 << 31) <= int(values.min()) <= int(values.max()) < 1 << 32:
        raise ArgumentError(f"The registers of {role.upper()} hold a number that does not fit in 32 bits.")
    return words.astype(_UINT32, copy=False)


def _role(atom: Atom, operand: str) -> str:
    atom.layout(role := str(operand).strip().lower())
    return role


def pack(matrix: Any, atom: str | Atom, operand: str, *, arch: str | None = None) -> Any:
    """The registers that hold `matrix` as operand a, b, c, d, scale_a, scale_b or index. Unused bits are zero."""
    atom, home = get_atom(atom, arch), home_of({"matrix": matrix})
    role = _role(atom, operand)
    with selected(home):
        codes = _matrix_codes(matrix, atom, role)
        registers = _pack_codes(codes, atom, role)
        return present(Held(registers.reshape(codes.shape[:-3] + registers.shape[1:]), _UINT32), home)


def unpack(registers: Any, atom: str | Atom, operand: str, *, arch: str | None = None) -> Any:
    """The matrix that `registers` hold, in the operand's storage type. Copies that disagree are an error."""
    atom, home = get_atom(atom, arch), home_of({"registers": registers})
    role = _role(atom, operand)
    with selected(home):
        codes, fmt = _unpack_codes(_register_words(registers, atom, role), atom, role), atom.operands[role].format
        return deliver(Held(codes if atom.blocks > 1 else codes[..., 0, :, :], fmt.dtype), fmt, home)


def run_registers(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    atom: str | Atom,
    arch: str | None = None,
    backend: BackendLike | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    index: Any = None,
) -> Any:
    """D's registers after one instruction on these. An operand in shared memory, as wgmma's B is, is given as a matrix.

    A hardware backend hands the registers to the real instruction as they are. Batches broadcast.
    """
    given = {"a": a, "b": b, "c": c, "scale_a": scale_a, "scale_b": scale_b, "index": index}
    home = home_of(given)
    with selected(home):
        bound, runner = plan(atom, arch, backend, home.memory)
        result, as_they_are = bound.layout("d"), runner.hardware and not isinstance(runner, FunctionBackend)
        if any((given[role] is None) == (role in bound.operands) for role in given.keys() - {"c"}):
            needed = ", ".join(role for role in bound.operands if role not in ("c", "d"))
            raise ArgumentError(f"{bound.name} takes {needed} and, if you like, c.")
        if c is None and as_they_are:
            given["c"] = np.zeros((bound.lanes, bound.layout("c").registers), _UINT32)
        inputs = {role: _input(value, bound, role, as_they_are) for role, value in given.items() if value is not None}
        batch = _common_batch(inputs)
        stacks = {
            role: runner.memory.upload(np.broadcast_to(array, batch + tile).reshape(-1, *tile[-2:]))
            for role, (array, tile) in inputs.items()
        }
        if not all(batch):
            d = np.zeros(0, _UINT32)
        elif as_they_are:
            d = runner.memory.download(runner.run_registers(bound, stacks))
        else:
            d = _pack_codes(runner.memory.download(runner.multiply(Job(bound, **stacks))), bound, "d")
        return present(Held(d.reshape(*batch, result.lanes, result.registers), _UINT32), home)


def _input(value: Any, atom: Atom, role: str, hardware: bool) -> tuple[NDArray[Any], tuple[int, ...]]:
    """What the backend takes, registers or codes, and the shape of one tile of it."""
    if atom.operands[role].layout in ("shared", "tensor_memory"):
        codes = _matrix_codes(value, atom, role)
        return codes, codes.shape[-3:]
    words = _register_words(value, atom, role)
    if hardware and role != "index" and len(_wiring(atom.layout(role)).holders) == 1:
        return words, words.shape[-2:]
    codes = _unpack_codes(words, atom, role)  # which also finds copies that disagree, and a bad index
    return (words, words.shape[-2:]) if hardware else (codes, codes.shape[-3:])


def _common_batch(inputs: dict[str, tuple[NDArray[Any], tuple[int, ...]]]) -> tuple[int, ...]:
    batches = {role: array.shape[: -len(tile)] for role, (array, tile) in inputs.items()}
    try:
        return np.broadcast_shapes(*batches.values())
    except ValueError:
        listed = ", ".join(f"{role} {batch}" for role, batch in batches.items())
        raise ArgumentError(f"The operands' batches do not broadcast: {listed}.") from None
