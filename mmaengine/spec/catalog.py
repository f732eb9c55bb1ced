"""The catalogue: the built-in specs, those in MMAENGINE_SPECS and those loaded since, looked up by name."""

import fnmatch
import itertools
import numbers
import os
import re
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from ..errors import ArgumentError, FileError, UnknownNameError, UnsupportedError, suggest
from ..isa import Architecture, Atom, Layout
from ..numerics import Format
from ..support import data_folder
from .definitions import distinct, fold
from .entry import Entry
from .faults import FaultLog, quote
from .library import Library, name_key
from .lint import check_languages
from .pasted import bare_name, find_pasted
from .records import CardRecord, ModelRecord
from .sections import GRADED
from .source import read, spec_files
from .typed import unknown
from .unmodelled import refuse_unmodelled

PathLike = str | os.PathLike[str]
ArchLike = str | tuple[int, int] | Architecture

_CARDS = "cards.yaml"

_generations = itertools.count(1)


@dataclass(frozen=True)
class _State:
    """Loading replaces the whole state, so readers need no lock and a failed load changes nothing."""

    library: Library
    files: dict[Path, bytes]  # the users'
    generation: int = field(default_factory=_generations.__next__)


_state: _State | None = None
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _read_all(paths: Iterable[PathLike]) -> dict[Path, bytes]:
    return {file: read(file) for path in paths for file in spec_files(Path(os.path.expanduser(path)))}


@cache
def _builtin() -> Library:
    files = (file for file in spec_files(data_folder("specs")) if file.name != _CARDS)
    return Library().extended(_read_all(files), trusted=True)


@cache
def shipped_cards() -> tuple[CardRecord, ...]:
    return _builtin().extended(_read_all([data_folder("specs") / _CARDS]), trusted=True).definitions.cards


def _current() -> _State:
    global _state
    if _state is None:
        with _lock:
            paths = [path.strip() for path in os.environ.get("MMAENGINE_SPECS", "").split(os.pathsep) if path.strip()]
            try:
                _state = _state or _with_files(_State(_builtin(), {}), _read_all(paths))
            except FileError as error:
                raise FileError(f"{error} It is named in MMAENGINE_SPECS.") from None
    return _state


def _with_files(state: _State, files: dict[Path, bytes]) -> _State:
    """A file that is already loaded is passed over or, if it has been edited, replaces its old self."""
    paths = {path.resolve(): path for path in files}
    kept = {
        path: content for path, content in state.files.items() if path not in paths or files[paths[path]] == content
    }
    known, new = set(kept.values()), {}
    for resolved, path in paths.items():
        if files[path] not in known:
            known.add(files[path])
            new[resolved] = files[path]
    as_given = {paths[resolved]: content for resolved, content in new.items()}
    if len(kept) < len(state.files):
        return _State(_builtin().extended(kept | as_given), kept | new)
    return _State(state.library.extended(as_given), kept | new) if new else state


def _loaded(state: _State, files: dict[Path, bytes]) -> tuple[_State, list[Entry]]:
    state = _with_files(state, files)
    return state, [entry for content in dict.fromkeys(files.values()) for entry in state.library.defined_by(content)]


def load_specs(*paths: PathLike) -> list[Atom]:
    """Add YAML files, or folders of them, to the catalogue, and return their atoms.

    A SpecError lists every fault, and leaves the catalogue as it was. Loading a file again takes up any edits.
    """
    global _state
    if not paths or not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in paths):
        raise ArgumentError("load_specs takes the paths of YAML files or of folders, each as an argument.")
    with _lock:
        _state, added = _loaded(_current(), _read_all(paths))
    return [entry.atom for entry in added]


def check_specs(*paths: PathLike, languages: Collection[str] | None = None) -> list[Atom]:
    """What `load_specs` would return or raise, with the catalogue left as it is. It also takes the built-in files.

    With `languages`, a binding in any other is a fault.
    """
    folder, report = data_folder("specs").resolve(), FaultLog()
    if all(Path(os.path.realpath(path)).is_relative_to(folder) for path in paths):
        library = Library().extended(_read_all([folder]))
        found = [entry for content in _read_all(paths).values() for entry in library.defined_by(content)]
    else:
        found = _loaded(_current(), _read_all(paths))[1]
    if languages is not None:
        for entry in found:
            check_languages(entry, languages, report)
    report.raise_faults()
    return [entry.atom for entry in found]


def spec_paths() -> list[Path]:
    """The users' files that are loaded."""
    return list(_current().files)


def generation() -> int:
    """A number that changes whenever the catalogue does, for callers' caches."""
    return _current().generation


@contextmanager
def isolated() -> Iterator[None]:
    """Undo, on leaving, whatever was loaded meanwhile, by any thread."""
    global _state
    before = _state
    try:
        yield
    finally:
        with _lock:
            _state = before


def _text(name: Any, what: str) -> str:
    if not isinstance(name, str):
        raise ArgumentError(f"The {what} must be given by name, as a string, not as {type(name).__name__}.")
    return name


def _look_up(table: dict[str, Any], name: Any, what: str) -> Any:
    found = table.get(fold(_text(name, what)))
    if found is None:
        raise UnknownNameError(
            unknown(what, name, dict.fromkeys(getattr(each, "name", each) for each in table.values()))
        )
    return found


def architectures() -> list[Architecture]:
    """Every architecture, those with `no_model` included."""
    return list(distinct(_current().library.definitions.architectures).values())


def _spelled(arch: Any) -> str:
    """A pair is a compute capability."""
    if isinstance(arch, tuple | list) and len(arch) == 2 and all(isinstance(x, numbers.Integral) for x in arch):
        return f"({arch[0]}, {arch[1]})"
    return arch.name if isinstance(arch, Architecture) else _text(arch, "architecture")


@lru_cache(256)
def _card(library: Library, name: str) -> Architecture:
    if _named_or_aliased(library, name):
        raise UnknownNameError(f"Unknown architecture {quote(name)}. That is the name of an atom.")
    return library.cards(shipped_cards).find(name)


def get_arch(name: ArchLike) -> Architecture:
    """The architecture of a name, a compiler's target, a compute capability such as (9, 0), or a card.

    A card without a matrix engine, or without a model, is an UnsupportedError.
    """
    library = _current().library
    if isinstance(name, Architecture):
        arch = name
    else:
        arch = library.definitions.architectures.get(fold(_spelled(name))) or _card(library, _spelled(name))
    if arch.no_model:
        called = arch.name if name in (arch, arch.name) else f"{name} ({arch.name})"
        raise UnsupportedError(f"{called} has no model. {arch.no_model}")
    return arch


def get_format(name: str | Format) -> Format:
    """The number format with that name, or with that NumPy name, such as `bfloat16`."""
    return name if isinstance(name, Format) else _look_up(_current().library.definitions.formats, name, "type")


def graded(section: str) -> list[Any]:
    """The records of a section such as `attention`, the built-in ones first."""
    return list(distinct(_current().library.definitions.graded[section]).values())


def get_graded(section: str, name: str) -> Any:
    return _look_up(_current().library.definitions.graded[section], name, GRADED[section][1])


def _named_or_aliased(library: Library, name: str) -> list[Entry]:
    """The atoms that a name or alias fits. CuTe's endings for operand order change nothing here."""
    for key in (name_key(name), re.sub("_t[tn]$", "", name_key(name))):
        if holders := [named] if (named := library.named(key)) else library.aliased(key):
            return holders
    return []


def _holders(library: Library, name: str) -> list[Entry]:
    """Those, or else the atoms that pasted code may mean, the plainest first."""
    return _named_or_aliased(library, name) or find_pasted(name, library.entries, partial(_named_or_aliased, library))


def get_atom(name: str | Atom, arch: ArchLike | None = None) -> Atom:
    """The atom with that name or alias. Without `arch`, a device or else the name's prefix chooses the architecture."""
    if isinstance(name, Atom):
        return name if arch is None else name.on(_arch_of(name, arch))
    return _resolve(_current().library, _text(name, "atom"), None if arch is None else _spelled(arch))


@lru_cache(1024)
def _resolve(library: Library, name: str, arch: str | None) -> Atom:
    """CuTe's `_SS` in an alias says that A, like B, is in shared memory. `_SEL1` picks a sparsity selector."""
    key = name_key(name)
    if (selected := re.fullmatch(r"(.+?)(?<!_sel[0-9])_sel([0-9])", key)) and not _named_or_aliased(library, name):
        return _resolve(library, selected[1], arch).with_selector(int(selected[2]))
    atom = _find(library, name, arch)
    a, b = (atom.operands[role].layout for role in "ab")
    if "ss" in re.split(r"\W|_", key.removeprefix(atom.name.lower())) and isinstance(a, Layout) and b == "shared":
        return replace(atom, a_in_shared=True)
    return atom


def _find(library: Library, name: str, arch: str | None) -> Atom:
    holders = _holders(library, name)
    if not holders:
        refuse_unmodelled(name)
        raise UnknownNameError(f"Unknown atom {quote(name)}.{_near_atoms(library, name)} `mmaengine list` shows all.")
    holders = sorted(holders, key=lambda entry: entry.yields)
    if arch is not None:
        chosen = get_arch(arch).name
        if entry := next((entry for entry in holders if chosen in entry.archs), None):
            return entry.on(chosen)
        raise UnsupportedError(f"{chosen} has no {name.strip()}. Choose one of {_archs(holders)}.")
    if _named_or_aliased(library, name):  # an alias keeps the meaning that it had before later atoms shared it
        holders = [entry for entry in holders if entry.yields == holders[0].yields]
    owners = {arch: entry for entry in reversed(holders) for arch in entry.archs}
    holders = [entry for entry in holders if entry in owners.values()]
    first = holders[0]
    bare = bare_name(name)
    if len(holders) == 1 and (name_key(bare).startswith(first.name.lower()) or first.arch_by_prefix(bare)):
        meant = first.arch_by_prefix(bare)
        return first.on(None if meant in (None, first.default_arch) else meant)
    meanings = {(entry.on(arch).arithmetic, *entry.operands.values()) for arch, entry in owners.items()}
    if len(meanings) > 1:
        raise ArgumentError(
            f"{name.strip()} differs in its bits or registers between {_archs(holders)}. Say which with arch= (--arch)."
        )
    return first.atom


def _archs(holders: list[Entry]) -> str:
    return ", ".join(dict.fromkeys(arch for entry in holders for arch in entry.archs))


def _arch_of(atom: Atom, arch: ArchLike) -> str:
    """An atom carries its own architectures, so it also works in a process that never loaded its spec."""
    wanted = fold(_spelled(arch))
    for own in (implementation.architecture for implementation in atom.implementations.values()):
        if wanted == own.name or wanted in map(fold, (own.name, *own.aliases)):
            return own.name
    return get_arch(arch).name


def _near_atoms(library: Library, name: str) -> str:
    """Comparing with thousands of names is slow, so those that share most three-letter runs go first."""
    key = name_key(name)[:100]
    runs = {key[start : start + 3] for start in range(len(key) - 2)}
    spellings = [spelling for entry in library.entries() for spelling in (entry.name, *entry.aliases)]
    spellings.sort(key=lambda spelling: len(spelling) / 4 - sum(map(spelling.lower().__contains__, runs)))
    return suggest(key, spellings[:50])


def entries(
    arch: ArchLike | None = None,
    vendor: str | None = None,
    family: str | None = None,
    type: str | Format | None = None,
    pattern: str | None = None,
) -> list[Entry]:
    """What `atoms` would return, not yet built: cheap to search by shape and types. `entry.on(arch)` builds one."""
    library = _current().library
    found = library.entries(None if arch is None else get_arch(arch).name)
    if pattern is not None:
        found = _matching(library, found, _text(pattern, "pattern"))
    if family is not None:
        wanted = fold(_text(family, "family"))
        found = [entry for entry in found if fold(entry.family) == wanted]
        if not found:
            _look_up({fold(entry.family): entry.family for entry in library.entries()}, family, "family")
    if vendor is not None:
        vendor = _look_up({fold(known.vendor): known.vendor for known in architectures()}, vendor, "vendor")
        made = {known.name for known in ([get_arch(arch)] if arch else architectures()) if known.vendor == vendor}
        found = [entry for entry in found if not made.isdisjoint(entry.implementations)]
    if type is not None:
        wanted = get_format(type).name
        found = [entry for entry in found if wanted in entry.types[1:3] or wanted == entry.scale_type]
    return found


def builtin_model(name: str) -> ModelRecord | None:
    return _builtin().definitions.models.get(fold(name))


def builtin_entries(arch: str) -> list[Entry]:
    """The shipped atoms of the architecture with that canonical name, without those that users have loaded."""
    return [entry for entry in _current().library.entries(arch) if entry.shipped]


def _matching(library: Library, found: list[Entry], pattern: str) -> list[Entry]:
    key = name_key(pattern)
    if holders := set(_named_or_aliased(library, key)):
        return [entry for entry in found if entry in holders]
    matches = re.compile(fnmatch.translate(key if re.search(r"[*?[]", key) else f"*{key}*")).match
    named = [entry for entry in found if matches(entry.name.lower())]
    if fitting := named or [entry for entry in found if any(map(matches, map(name_key, entry.aliases)))]:
        return fitting
    holders = set(_holders(library, pattern))
    return [entry for entry in found if entry in holders]


def atoms(
    arch: ArchLike | None = None,
    vendor: str | None = None,
    family: str | None = None,
    type: str | Format | None = None,
    pattern: str | None = None,
) -> list[Atom]:
    """The atoms that pass every filter; with `arch`, each is bound to it.

    `type` is that of A, B or the scales. `pattern` is a name or alias, a part of one, or a glob such as `SM90_64x8x*`.
    """
    chosen = None if arch is None else get_arch(arch).name
    return [entry.on(chosen) for entry in entries(arch, vendor, family, type, pattern)]
