"""The text of an atom's header, and of the kernels that are built on it, in any vendor's language."""

import hashlib
import re
from collections.abc import Mapping
from string import Template
from typing import Any

from ..errors import ArgumentError, UnsupportedError
from ..isa import ROLES, Atom
from ..support import ceil_div
from .fragments import fragments, title_of
from .templates import render
from .tiling import Plan

ENTRY = "mmaengine_kernel"

# What a backend knows of its language: `hooks`, the template of its macros, and whatever those read.
Dialect = Mapping[str, Any]

_CARRIERS = {
    8: ("char", "uchar"),
    16: ("short", "ushort", "half", "_Float16", "__bf16"),
    32: ("int", "uint", "float"),
    64: ("long", "ulong", "double"),
}
_CARRIER_BITS = {name: bits for bits, names in _CARRIERS.items() for name in names}


def builtin_dialect(atom: Atom, language: str, hooks: str, **values: Any) -> Dialect:
    """For a binding that calls a builtin on vectors of each operand's `carrier`."""
    lengths = {}
    for role, operand in atom.operands.items():
        if operand.carrier not in _CARRIER_BITS:
            raise UnsupportedError(
                f"Operand {role} of {atom.name} has the carrier {operand.carrier!r}, but its kernel needs one of "
                f"{', '.join(_CARRIER_BITS)}. Set `carrier` in its spec."
            )
        length = ceil_div(atom.layout(role).slots * atom.layout(role).slot_bits, _CARRIER_BITS[operand.carrier])
        lengths[role] = 1 << (length - 1).bit_length()  # a vector's length is a power of two
    values_of = {role: f"{role}_as.value" for role in lengths}
    statement = Template(atom.bindings[language]).safe_substitute(values_of, selector=atom.selector)
    return {"language": language, "hooks": hooks, "statement": statement, "lengths": lengths, **values}


def digest_of(atom: Atom) -> str:
    """Tells headers apart: it changes with all that the host build takes from an atom."""
    text = repr((atom.name, atom.arch, atom.shape, atom.blocks, [*atom.operands.items()]))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def with_header(template: str, atom: Atom, dialect: Dialect, /, **values: Any) -> str:
    """Render a template that includes the header."""
    common = {"atom": atom, "title": title_of(atom), "digest": digest_of(atom), "fragments": fragments(atom)}
    text = render(template, **{"prefix": "mma", "for_users": False, "entry": ENTRY, **common, **dialect, **values})
    return re.sub(r"\n\s*\n(?=[ }])", "\n", text)  # macros leave blank lines within functions


def header_source(atom: Atom, dialect: Dialect, prefix: str) -> str:
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", prefix):
        raise ArgumentError(f"The prefix {prefix!r} must be a C name: a letter, then up to 63 letters, digits or _.")
    for role, part in fragments(atom).items():
        if part.residence != "registers":
            raise UnsupportedError(
                f"{atom.name} has no header, since the layout of its operand {role} is {part.residence}. "
                f"`mmaengine port {atom.name} --to {atom.arch} --family mma.sync` finds the nearest atom that has one."
            )
    return with_header("common/header.j2", atom, dialect, prefix=prefix, for_users=True)


def gemm_source(plan: Plan, dialect: Dialect) -> str:
    atom = plan.atom
    # Kernels see B and its scales transposed, with k last.
    strides = {role: sorted(ROLES[role].axes, key="mnk".index) for role in atom.operands}
    spans = {role: ROLES[role].k_per_element(atom) for role in atom.operands}
    chains = atom.chains(in_registers=True)
    return with_header("common/gemm.j2", atom, dialect, plan=plan, strides=strides, spans=spans, chains=chains)


def registers_source(plan: Plan, dialect: Dialect) -> str:
    """`plan` is for a single tile, and places any operands that are in shared memory."""
    plan.atom.layout("d")  # explains that WMMA's registers have no known meaning
    staged = {role: part for role, part in plan.staged.items() if part.fragment.residence == "shared"}
    return with_header("common/registers.j2", plan.atom, dialect, plan=plan, staged=staged)
