"""The sides of a comparison, from the ways in which users name them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..api import format_of, gather, on_host, plan_kernel, unwrap
from ..errors import ArgumentError, UnknownNameError, UnsupportedError, suggest
from ..isa import Atom
from ..runtime import OPTIONS, Schedule
from ..spec.catalog import get_arch, get_atom, get_format
from ..spec.definitions import fold
from .problem import Problem, Side

SideLike = str | Atom | Mapping[str, Any] | Side

# Vendors' fp8 formats differ, so a comparison across them converts by value.
SIBLINGS = {"e4m3": "e4m3fnuz", "e5m2": "e5m2fnuz", "e4m3fnuz": "e4m3", "e5m2fnuz": "e5m2"}
_PLAIN_FLOAT32 = ("float32", "f32", "fp32", "cpu")
_KEYS = ("arch", "atom", "type", "schedule", *OPTIONS)


def posed(a: Any, b: Any, c: Any = None, **keywords: Any) -> tuple[Problem, Side]:
    """What `gemm` would compute from these arguments, and how."""
    given, type, schedule = gather(a, b, c, keywords)
    kernel = plan_kernel(given | {"c": None}, type, schedule, **keywords)
    implied = keywords.get("atom") is None and type is None and schedule.rounding_of("a") is None
    return Problem.of(kernel, given), Side.of(kernel, schedule, str(keywords.get("arch") or kernel.arch), implied)


def sides_of(between: Any, given: dict[str, Any], shared: dict[str, Any]) -> tuple[Side, Side]:
    """Two sides with labels that tell them apart. `shared` holds the keywords that a side does not set itself."""
    if not isinstance(between, list | tuple) or len(between) != 2:
        raise ArgumentError(f"between is {between!r}; expected two sides, such as ('H100', 'MI300X').")
    others = [each for each in between if not _is_exact(each)]
    if not others:
        raise ArgumentError("Both sides are the exact result. Name an architecture for one.")
    sides = [each if isinstance(each, Side) else _side(keywords_of(each), given, shared) for each in others]
    if len(sides) == 1:
        sides.insert(int(_is_exact(between[1])), replace(sides[0], label="exact", is_exact=True))
    first, second = sides
    labels = [[side.label] for side in (first, second)]
    if first.label == second.label:
        for label, own, other in zip(labels, (first, second), (second, first), strict=True):
            traits = [
                (side.atom.family, side.atom.types[1], side.atom.types[0], side.atom.name) for side in (own, other)
            ]
            label += [mine for mine, theirs in zip(*traits, strict=True) if mine != theirs][:1]
            label += [
                f"{key}={value}" for key, value in own.schedule.options.items() if getattr(other.schedule, key) != value
            ]
    return replace(first, label=" ".join(labels[0])), replace(second, label=" ".join(labels[1]))


def _is_exact(side: Any) -> bool:
    return isinstance(side, str) and fold(side) == "exact"


def keywords_of(side: Any) -> dict[str, Any]:
    """From a mapping, an atom, or text such as `H100`, `SM80_16x8x8_F32TF32TF32F32@H100` or `H100,split_k=4`."""
    if isinstance(side, Atom):
        return {"atom": side}
    if isinstance(side, Mapping):
        return dict(side)
    if isinstance(side, tuple):  # a compute capability
        return {"arch": side}
    if not isinstance(side, str):
        raise ArgumentError(
            f"A side is a {type(side).__name__}; expected a name, an Atom or a dict of gemm's keywords."
        )
    name, *settings = (part.strip() for part in side.split(","))
    keywords: dict[str, Any] = {}
    for setting in settings:
        key, _, value = (part.strip() for part in setting.partition("="))
        keywords[key.replace("-", "_")] = _setting(value)
    if _is_exact(side):
        return {}
    if fold(name) in _PLAIN_FLOAT32:
        return {"type": "f32", **keywords}
    atom, at, arch = (part.strip() for part in name.partition("@"))
    if at:
        return {"atom": atom, "arch": arch, **keywords}
    try:
        get_arch(name)
    except UnknownNameError:
        if "_" not in name[3:] and "." not in name:
            raise
        return {"atom": name, **keywords}
    return {"arch": name, **keywords}


def _setting(text: str) -> Any:
    if text.isdecimal() and len(text) < 20:
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?", text) else text


def _side(own: dict[str, Any], given: dict[str, Any], shared: dict[str, Any]) -> Side:
    for key in own.keys() - set(_KEYS):
        raise ArgumentError(f"A side has no setting {key!r}.{suggest(str(key), _KEYS)} Known: {', '.join(_KEYS)}.")
    keywords = shared | ({"type": None} if "atom" in own else {}) | own
    schedule = Schedule.of(keywords["schedule"], {name: own[name] for name in own.keys() & OPTIONS})
    if given.get("index") is not None and not own.keys() & {"arch", "atom"}:
        raise ArgumentError('Only GPUs have sparse instructions. Name an architecture or an atom, or "exact".')
    type, schedule = unwrap(given, keywords["type"], schedule)
    atom = get_atom(own["atom"], own.get("arch")) if "atom" in own else None
    kernel = _plan(given | {"c": None}, type, schedule, atom and atom.on(atom.arch), None if atom else own.get("arch"))
    return Side.of(kernel, schedule, str(own.get("arch") or kernel.arch))


def _plan(given: dict[str, Any], type: Any, schedule: Schedule, atom: Atom | None, arch: str | None) -> Atom:
    backend = "cpu"  # so that the arrays' device has no say
    try:
        return plan_kernel(given, type, schedule, atom, arch, backend)
    except UnsupportedError:
        types = type if isinstance(type, tuple) else (type, type)
        formats = [
            get_format(each) if each else format_of(on_host(given[x], x).dtype)
            for x, each in zip("ab", types, strict=True)
        ]
        siblings = tuple(SIBLINGS.get(fmt.name, "") if fmt else "" for fmt in formats)
        if atom or not all(siblings):
            raise
        return plan_kernel(given, siblings, schedule, None, arch, backend)
