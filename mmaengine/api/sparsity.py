"""Sparse matrices as kept values and an index, and the check on an index that a user gives."""

from functools import cache
from typing import Any, get_args

import numpy as np

from ..errors import ArgumentError, OperandTypeError
from ..isa import PATTERN_WORDS, Atom
from ..isa.sparsity import Group, Nibble, group_words, legal_places
from ..numerics import FloatFormat
from ..runtime import Array
from ..spec.catalog import get_atom
from .arrays import Held, hold, home_of, present, selected
from .conversion import format_of

_BYTES = np.dtype(np.uint8)
_RULES = {
    2: "A group of 2 keeps place 0 or 1",
    4: "A group of 4 keeps two places from 0 to 3, in rising order",
    8: "A group of 8 keeps two of the pairs (0, 1), (2, 3), (4, 5) and (6, 7), in rising order",
}


def compress(a: Any, atom: str | Atom | None = None, *, group: int | None = None) -> tuple[Any, Any]:
    """(kept, index) for a matrix, or a batch of them, that is half zeros in each group along its rows.

    Both are (..., M, K / 2). The index is uint8, and gives each kept value's place in its group. A group is `atom`'s,
    or `group`, or else 4. One with more zeros keeps some of those too.
    """
    home = home_of({"a": a})
    with selected(home):
        held = hold(a, "a")
        group, held = _group_for(held, atom, group), held.to(held.memory.workplace)
        xp, shape = held.memory.xp, held.codes.shape
        if not shape or shape[-1] % group:
            raise ArgumentError(f"a has shape {shape}, but its rows must be whole groups of {group}. Pad with zeros.")
        groups = held.codes.reshape(*shape[:-1], shape[-1] // group, group)
        present_bits = (groups & _significant_bits(held.dtype) != 0).view(_BYTES)
        patterns: Array = sum(present_bits[..., place] << place for place in range(group))
        places = (
            held.memory.upload(group_words(_places_by_pattern(group), group)).take(patterns[..., None]).view(_BYTES)
        )
        if places.size and places.max() >= group:
            bad = np.unravel_index(int(places[..., 0].argmax()), patterns.shape)
            values = held.memory.download(groups[bad]).view(held.dtype)
            hint = " For another pattern, pass the atom." if atom is None else ""
            raise ArgumentError(
                f"a is not {PATTERN_WORDS[group]} sparse: {_place('a', bad, group)} is {_spelled(values)}. "
                f"{_RULES[group]}, and the rest must be zeros.{hint}"
            )
        halved = (*shape[:-1], shape[-1] // 2)
        kept = xp.zeros(places.shape, groups.dtype)
        for at, place in _moves(group):
            kept[..., at] |= groups[..., place] * (places[..., at] == place)
        return present(held._replace(codes=kept.reshape(halved)), home), present(
            Held(places.reshape(halved), _BYTES, held.memory), home
        )


def decompress(kept: Any, index: Any, atom: str | Atom | None = None, *, group: int | None = None) -> Any:
    """The matrix that `compress` took, with +0 wherever nothing is kept."""
    home = home_of({"kept": kept, "index": index})
    with selected(home):
        held, places = hold(kept, "kept"), hold(index, "index")
        group, memory, shape = _group_for(held, atom, group), home.memory.workplace, held.codes.shape
        if not shape or places.codes.shape != shape:
            raise ArgumentError(f"kept has shape {shape} and index {places.codes.shape}; expected matrices alike.")
        grouped = (*shape[:-1], 2 * shape[-1] // group)
        places_in = as_index(places, group).to(memory).codes.reshape(*grouped, group // 2)
        values = held.to(memory).codes.reshape(places_in.shape)
        whole = memory.xp.zeros((*grouped, group), values.dtype)
        for at, place in _moves(group):
            whole[..., place] |= values[..., at] * (places_in[..., at] == place)
        return present(Held(whole.reshape(*shape[:-1], 2 * shape[-1]), held.dtype, memory), home)


def as_index(held: Held, group: int) -> Held:
    """As bytes, or an error that names the first group that no instruction takes. This waits for a GPU."""
    if held.dtype.kind not in "iub" and held.codes.size:
        raise OperandTypeError(f"index has dtype {held.dtype}; expected integers, such as compress gives.")
    shape, held = held.codes.shape, held.to(held.memory.workplace)
    memory, xp = held.memory, held.memory.xp
    if not shape or shape[-1] % (group // 2):
        raise ArgumentError(f"index has shape {shape}, but each group of {group} keeps {group // 2}. Pad K with zeros.")
    given = memory.compact(held.codes) if shape[-1] and held.codes.strides[-1] else held.codes
    places = given if given.itemsize == 1 else xp.minimum(given, 255).astype(_BYTES)  # a negative one's code is large
    if places.size and memory.apply(Nibble(group), group_words(places, group, xp), checked=True)[1]:
        if group == 2 and _keeps_one_of_each_pair(places):
            places = places & 1
        else:
            at = np.argwhere(Nibble(group)(group_words(memory.download(places), group))[1])[0]
            values = memory.download(given).view(held.dtype)[tuple(at[:-1])].reshape(-1, group // 2)[at[-1]]
            hint = " For such an atom, use compress(a, atom)." if group != 4 else ""
            raise ArgumentError(f"{_place('index', at, group // 2)} is {_spelled(values)}. {_RULES[group]}.{hint}")
    return Held(places if places.shape == shape else xp.broadcast_to(places, shape), _BYTES, memory)


def _keeps_one_of_each_pair(places: Array) -> bool:
    """Whether it is what `compress` makes of a 1:2 matrix in groups of 4."""
    return places.shape[-1] % 2 == 0 and bool((places[..., ::2] < 2).all() and (places[..., 1::2] >> 1 == 1).all())


def _group_for(held: Held, atom: str | Atom | None, group: int | None) -> int:
    if atom is not None:
        if not (own := (atom := get_atom(atom)).sparse_group):
            raise ArgumentError(f"{atom.name} is not sparse. `mmaengine list '*_SPARSE*'` shows those that are.")
        if group not in (None, own):
            raise ArgumentError(f"group is {group!r}, but {atom.name} has groups of {own}. Drop one.")
        return own
    if group is None and getattr(format_of(held.dtype), "bits", None) == 4:
        raise ArgumentError("Of 4-bit values, some atoms keep pairs in groups of 8. Pass the atom, or group=4 or 8.")
    if group not in (None, *get_args(Group)):
        raise ArgumentError(f"group is {group!r}; expected 2, 4 or 8.")
    return int(group or 4)


def _significant_bits(dtype: np.dtype[Any]) -> int:
    """Those of which a zero has none."""
    fmt = format_of(dtype)
    if isinstance(fmt, FloatFormat) and not fmt.has_zero:
        raise OperandTypeError(f"a has dtype {dtype}, which has no zero.")
    has_minus_zero = isinstance(fmt, FloatFormat) and fmt.signed and fmt.specials != "fnuz"
    return (1 << (fmt.bits if fmt else 8 * dtype.itemsize) - has_minus_zero) - 1


@cache
def _places_by_pattern(group: int) -> Array:
    """For each set of nonzeros, as bits, the places to keep, or 255. Where it can, it keeps from both halves."""
    table = np.full((1 << group, group // 2), 255, np.uint8)
    for places in sorted(legal_places(group), key=lambda places: not places[0] < group // 2 <= places[-1]):
        fits = np.arange(len(table)) & ~sum(1 << int(place) for place in places) == 0
        table[fits & (table[:, 0] == 255)] = places
    return table


def _moves(group: int) -> set[tuple[int, int]]:
    """Each kept value's number in its group, with each place that it may have. Masks are quicker than gathers."""
    return {move for places in legal_places(group).tolist() for move in enumerate(places)}


def _place(name: str, at: Any, width: int) -> str:
    *outer, number = map(int, at)
    last = f"{number * width}:{(number + 1) * width}" if width > 1 else number
    return f"{name}[{', '.join(map(str, (*outer, last)))}]"


def _spelled(values: Array) -> str:
    return str(values[0]) if len(values) == 1 else f"({', '.join(map(str, values))})"
