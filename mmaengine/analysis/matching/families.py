"""The kinds of arithmetic that may have given a result."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from ...api import on_host, rank, scalar_atom, types_for
from ...errors import MMAEngineError
from ...isa import FACTORS, ROLES, Atom
from ...numerics import FloatFormat, Format, decode
from ...runtime import Array
from ...spec import catalog
from ..observed import Observed
from ..problem import INPUT_ROUNDINGS, Problem, Side, as_float64
from ..sides import SIBLINGS

Family = tuple[Atom, ...]  # for one arithmetic, an atom of each architecture that has it


def types_of(value: Any, name: str) -> tuple[str, ...]:
    """The types that a kernel may have taken this array as. Wide arrays often hold narrow values."""
    held = on_host(value, name)
    own = types_for(held.dtype)
    if own[0] not in ("f32", "f64"):
        return (*own, SIBLINGS.get(own[0], own[0]))
    values = as_float64(held)
    return (*own, "f32", "tf32", "bf16", *(["f16"] if _holds(catalog.get_format("f16"), values) else []))


def _holds(fmt: Format, values: Array) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(fmt.dtype).astype(np.float64), values, equal_nan=True)


def distinct_arithmetic(
    types: Sequence[tuple[str, ...]], archs: Sequence[str] | None, scaled: bool, sparse: bool
) -> list[Family]:
    """For each arithmetic, the atom that `gemm` would prefer on each architecture that has it."""
    names = None if archs is None else {catalog.get_arch(arch).name for arch in archs}
    found: dict[Any, dict[str, Any]] = {}
    for entry in (entry for name in dict.fromkeys(types[0]) for entry in catalog.entries(type=name)):
        form = bool(entry.scale_block), bool(entry.sparse_group)
        if entry.types[1] in types[0] and entry.types[2] in types[1] and form == (scaled, sparse):
            for arch, implementation in entry.implementations.items():
                model = implementation.model
                period = model.period(ROLES["a"].shape(entry, *entry.shape)[1])
                key = (model, period, entry.types, entry.scale_type, entry.scale_block, entry.sparse_group)
                if (not implementation.inferred) if names is None else arch in names:
                    rivals = found.setdefault(key, {})
                    rivals[arch] = min(rivals.get(arch, entry), entry, key=lambda each: rank(each, arch))
    order = ("measured", "recorded", "documented", "published", "assumed")
    families = [
        tuple(sorted((entry.on(arch) for arch, entry in rivals.items()), key=lambda x: order.index(x.evidence)))
        for rivals in found.values()
    ]
    families.sort(key=lambda atoms: (order.index(atoms[0].evidence), -atoms[0].arithmetic.period))
    is_float = all(own[0] in ("f16", "bf16", "tf32", "f32", "f64") for own in types)
    scalar = _scalar_families(names) if is_float and not (scaled or sparse) else []
    # Where several fit, the likeliest is named first.
    of_cpus = [atoms for atoms in families if atoms[0].vendor in ("x86", "arm")]
    of_gpus = [atoms for atoms in families if atoms not in of_cpus]
    return [*scalar, *of_gpus, *of_cpus] if types[0][0] == "f32" else [*of_gpus, *scalar, *of_cpus]


def _scalar_families(archs: set[str] | None) -> list[Family]:
    """Ordinary multiply-adds, which libraries use for float32 and for thin products."""
    found: dict[Any, list[Atom]] = {}
    for atom in map(scalar_atom, sorted(archs) if archs else (None, "sm90")):
        found.setdefault(atom.arithmetic, []).append(atom)
    return list(map(tuple, found.values()))


def families_like(atom: Atom) -> list[Family]:
    """Every arithmetic for this atom's operands."""
    types = [
        (name, SIBLINGS.get(name, name), *(["f32", "tf32"] if name.endswith("f32") else [])) for name in atom.types[1:3]
    ]
    families = distinct_arithmetic(types, None, bool(atom.scale_block), bool(atom.sparse_group))
    return [x for x in families if _form_of(x[0]) == _form_of(atom) and x[0].types[0] == x[0].types[3]]


def _form_of(atom: Atom) -> object:
    return atom.sparse_group, atom.scale_block and (atom.scale_block, atom.operands["scale_a"].format)


def roundings_of(problem: Problem, side: Side) -> list[Any]:
    """Those that `gemm` takes for these operands, and that give different ones. Those alike for A and B come first."""
    distinct: list[dict[int, str | None]] = [{}, {}]
    for role, found in zip(FACTORS, distinct, strict=True):
        for rounding in (None,) if problem.is_exact(side.kernel, role) else (None, *INPUT_ROUNDINGS):
            with suppress(MMAEngineError):
                codes = problem.codes(side.having(rounding=rounding), role)
                found.setdefault(hash(decode(side.kernel.operands[role].format, codes).tobytes()), rounding)
    pairs = list(product(*(found.values() for found in distinct)))
    if min(map(len, distinct)) == 1:  # one mode then serves both
        pairs = [(a or b, b or a) for a, b in pairs]
    return [pair if any(pair) else None for pair in sorted(pairs, key=lambda pair: pair[0] != pair[1])]


def may_give(side: Side, observed: Observed) -> bool:
    result = side.unrounded.result
    if isinstance(result, FloatFormat) != isinstance(observed.format, FloatFormat):
        return False
    return result.bits >= min(observed.format.bits, 32) or _holds(result, observed.values)
