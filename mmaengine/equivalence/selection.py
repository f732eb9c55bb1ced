"""Which backends are here, and which atoms stand for the rest on each."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ..api import BackendLike, FunctionBackend, get_backend, registered
from ..errors import ArgumentError, BackendError, UnsupportedError
from ..isa import Atom
from ..runtime import Backend
from ..runtime.drivers import native
from ..spec import catalog
from ..spec.entry import Entry

Backends = BackendLike | Sequence[BackendLike] | None
Atoms = str | Atom | Sequence[str | Atom] | None

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def usable_backends(wanted: Backends = None) -> tuple[list[Backend], dict[str, str]]:
    """Those named, which must work, or else all here but the reference; and why each other is missing."""
    if wanted is not None:
        several: Any = wanted if isinstance(wanted, list | tuple) else [wanted]
        named = list(dict.fromkeys(map(get_backend, several)))
        for backend in named:
            backend.device()
        return named, {}
    found, missing = [], {}
    for name in [name for name in registered() if name != "reference"]:
        try:
            found += usable_backends(name)[0]
        except BackendError as error:
            missing[name] = str(error)
    return found, missing


def choose_atoms(
    backend: Backend, atoms: Atoms = None, arch: str | None = None, seed: int = 0, **filters: str
) -> tuple[list[Atom], list[str]]:
    """The atoms to run, each bound to an architecture, and why the backend refuses the others.

    Hardware runs all that it has, with every selector.
    Models run each atom that is asked for, once for each model it has; if none is,
    they run the users' own atoms and, for each built-in model, one atom that `seed` picks.
    """
    own = backend.device().arch if backend.hardware else None
    canonical = catalog.get_arch(arch).name if arch is not None else own
    asked = [atoms] if isinstance(atoms, str | Atom) else atoms
    if isinstance(backend, FunctionBackend):
        if not asked:
            raise ArgumentError("A function stands for an instruction, so name its atom.")
        named = (catalog.get_atom(each, arch) for each in asked)
        return [atom.on(atom.arch) for atom in named], []
    if asked is None and own is None:
        candidates = _one_for_each_model(canonical, seed, filters)
    else:
        candidates = []
        for each in ["*"] if asked is None else asked:
            found = [each] if isinstance(each, Atom) else _matching(each, canonical, filters)
            candidates += [bound for atom in found for bound in _on_each_model(atom, canonical)]
    if own:
        candidates = [each for atom in candidates for each in _with_each_selector(atom)]
    runnable, refusals = [], []
    for atom in dict.fromkeys(candidates):
        try:
            backend.check(atom)
            runnable.append(atom)
        except UnsupportedError as error:
            refusals.append(str(error))
    return runnable, refusals


def _with_each_selector(atom: Atom) -> Iterable[Atom]:
    return [atom] if atom.selector else map(atom.with_selector, range(atom.selectors))


def _matching(pattern: str, arch: str | None, filters: dict[str, str]) -> list[Atom]:
    found = catalog.entries(arch, pattern=pattern, **filters)
    if not found and not set(pattern) & set("*?[") and not catalog.entries(pattern=pattern):
        return [catalog.get_atom(pattern)]  # one with a selector; or this raises, with the names that are near
    return [entry.on(None) for entry in found]


def _on_each_model(atom: Atom, arch: str | None) -> list[Atom]:
    if atom.chosen_arch:
        return [atom]
    if arch:
        return [atom.on(arch)] if arch in atom.archs else []
    return firsts(map(atom.on, (atom.default_arch, *atom.archs)), lambda bound: bound.implementation.model)


def _one_for_each_model(arch: str | None, seed: int, filters: dict[str, str]) -> list[Atom]:
    paths = catalog.spec_paths()
    users = {atom.name for atom in catalog.load_specs(*paths)} if paths else set()
    groups = defaultdict(list)
    for entry in catalog.entries(arch, **filters):
        for name, implementation in entry.implementations.items():
            if arch in (None, name):
                form = entry.scale_type, entry.sparse_group
                groups[implementation.model, form, entry.name in users and entry.name].append((entry, name))
    chosen = []
    for members in groups.values():
        by_types = firsts(sorted(members, key=lambda member: preference(member[0])), lambda member: member[0].types)
        entry, name = by_types[seed % len(by_types)]
        chosen.append(entry.on(name))
    return chosen


def preference(atom: Atom | Entry) -> tuple[float, ...]:
    """Orders atoms by how well they show a model: the widest range, the longest K, and a modest tile."""
    (m, n, k), ranges = atom.shape, [catalog.get_format(name).min for name in atom.types[1:3]]
    return *ranges, -k, atom.blocks, atom.family == "wmma", abs(m * n - 128)


def representatives(atoms: list[Atom]) -> list[Atom]:
    """One atom for each family, model, types and sparsity."""
    chosen = set(firsts(sorted(atoms, key=preference), lambda atom: (atom.family, atom.arithmetic, atom.sparse_group)))
    return [atom for atom in atoms if atom in chosen]


def firsts(items: Iterable[_Task], key: Callable[[_Task], Hashable]) -> list[_Task]:
    """The first item with each key."""
    found: dict[Hashable, _Task] = {}
    for item in items:
        found.setdefault(key(item), item)
    return list(found.values())


def in_parallel(backend: Backend, work: Callable[[_Task], _Result], tasks: Iterable[_Task]) -> Iterator[_Result]:
    """Results in order. Compilers and NumPy release the GIL, so threads are enough."""
    if isinstance(backend, FunctionBackend):  # a user's code may not be safe in threads
        yield from map(work, tasks)
        return
    pool = ThreadPoolExecutor(native.thread_count(), initializer=backend.memory.enter_thread)
    try:
        yield from pool.map(work, tasks)
    finally:
        pool.shutdown(cancel_futures=True)
