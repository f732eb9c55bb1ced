"""The checks that span an atom's fields. Users' atoms get them on loading, and the built-in ones in the tests."""

import re
from collections.abc import Collection

from ..arithmetic import Arithmetic
from ..errors import suggest
from ..isa import Layout
from ..numerics import FloatFormat
from .definitions import distinct
from .entry import Entry
from .family import names_in
from .faults import FaultLog, quote
from .records import AtomRecord
from .typed import INVALID, unknown

OPTIONS = {"transpose"}  # placeholders that a kernel fills in, beside the operands


def lint(entry: Entry, report: FaultLog) -> None:
    sound = {name for name in AtomRecord.__struct_fields__ if entry.field(name) is not INVALID}
    implementations, operands = entry.implementations, entry.operands
    formats = {
        role: entry.definitions.format(record.type, report)
        for role in ("d", "a", "b", "c", "scale")
        if (record := entry.field(role) or (role == "d" and entry.field("c"))) and record is not INVALID
    }
    typed = sound >= {*"abcd", "scale"} and INVALID not in formats.values()
    if "name" in sound:
        _check_name(entry, sound, typed, report)
    if "binding" in sound:
        _check_bindings(entry, set(operands), report)
    if not (typed and sound >= {"shape", "sparse"}) or (entry.sparse_group and not _check_sparsity(entry, report)):
        return
    share = 2 if entry.sparse_group else 1
    scale = formats.get("scale")
    if scale is not None and not isinstance(scale, FloatFormat):
        report.add(entry.node("scale"), f"Scales need a float type, such as ue8m0, not {scale.name}.")
        return
    for name, model in {found.model_name: found.model for found in implementations.values()}.items():
        with report.catching(entry.node("arithmetic"), f"The model {name} does not fit this atom: ", f"fit {name}"):
            k, block = entry.shape.k // share, entry.scale_block and entry.scale_block // share
            Arithmetic(model, formats["a"], formats["b"], formats["c"], formats["d"], k, scale, block)


def _check_sparsity(entry: Entry, report: FaultLog) -> bool:
    group, layout = entry.sparse_group or 1, getattr(entry.operands["index"], "layout", None)
    if entry.shape.k % group or (entry.scale_block or group) % group:
        report.add(entry.node("sparse"), f"K and any scale block must be whole groups of {group}. K counts the zeros.")
        return False
    if isinstance(layout, Layout):
        size, axis, stride = (*layout.slot, (1, "k", 1))[0]
        is_packed = (layout.slot_bits, layout.offset_bits) == (8 // group, 0)
        if not is_packed or (group > 2 and (size % (group // 2) or (axis, stride) != ("k", 1))):
            report.add(
                entry.node("sparse"),
                f"A group's four bits of index lie together, so start `slot` with a multiple of {group // 2}:k, "
                "and leave out slot_bits and offset_bits.",
            )
    return True


def check_languages(entry: Entry, languages: Collection[str], report: FaultLog) -> None:
    """Only `check` asks this. Loading does not, since a spec may be meant for a backend that is not installed."""
    for language in entry.field("binding"):
        if language not in languages:
            report.add(
                language,
                f"No backend here reads a binding in {quote(language)}.{suggest(language, languages)} "
                f"Use {', '.join(languages)}, install the package whose backend reads it, or remove the binding.",
            )


def _check_bindings(entry: Entry, roles: set[str], report: FaultLog) -> None:
    for statement in entry.field("binding").values():
        used = names_in(statement) - ({"selector"} if "index" in roles else set())
        for name in sorted(used - roles - OPTIONS):
            report.add(
                statement, f"In the binding: {unknown('$ name', name, sorted(roles))} Write $$ for a dollar sign."
            )
        if (
            statement
            and not used - roles - OPTIONS
            and (unused := sorted(({"a", "b", "d"} | roles & {"index"}) - used))
        ):
            report.add(
                statement, f"The binding never uses ${' or $'.join(unused)}. Write $d, $a, $b and $c for the operands."
            )


def _check_name(entry: Entry, sound: set[str], typed: bool, report: FaultLog) -> None:
    """A name is free, but what it says in the form PREFIX_MxNxK_DABC_2B_W64 must be true."""

    def contradiction(what: str, said: str, actual: str) -> None:
        message = f"The name {entry.name} says {said}, but its {what} {actual}. Mend one or the other."
        report.add(entry.name, message, f"name {what}")

    type_name = "|".join(sorted(distinct(entry.definitions.formats), key=len, reverse=True))
    for word in entry.name.lower().split("_"):
        if (
            "shape" in sound
            and re.fullmatch(r"\d+x\d+x\d+", word)
            and word != (shape := "x".join(map(str, entry.shape)))
        ):
            contradiction("shape (MxNxK) is", word, shape)
        if "shape" in sound and re.fullmatch(r"\d+b", word) and int(word[:-1]) != entry.blocks:
            contradiction("number of blocks is", f"{word[:-1]} blocks", str(entry.blocks))
        if "lanes" in sound and word in ("w32", "w64") and int(word[1:]) != entry.lanes:
            contradiction("number of lanes is", f"{word[1:]} lanes", str(entry.lanes))
        if typed and re.fullmatch(f"(?:{type_name}){{4}}", word) and word != (types := "".join(entry.types)):
            contradiction("types (D, A, B, C) are", word.upper(), types.upper())
