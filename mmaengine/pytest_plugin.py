"""A pytest plugin: a test that takes `mma_atom` or `mma_backend` runs over atoms and the backends that are here.

pytest imports this in every project, so the rest of mmaengine is imported only for a test that asks for it.
"""

from typing import Any

import pytest

_FIXTURES = ("mma_atom", "mma_backend")
_FILTERS = ("vendor", "family", "type")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("mmaengine")
    group.addoption("--mma-backend", action="append", metavar="NAME", help="run mma tests on this backend (repeatable)")
    group.addoption("--mma-atom", metavar="PATTERN", help="run mma tests only on atoms that match")


def pytest_configure(config: pytest.Config) -> None:
    keywords = ", ".join(f"{name}=None" for name in ("arch", *_FILTERS, "backend"))
    config.addinivalue_line("markers", f"mma(*atoms, {keywords}): the atoms and backends for mma_atom and mma_backend")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    explicit = {
        name.strip() for mark in metafunc.definition.iter_markers("parametrize") for name in _argument_names(mark)
    }
    names = [name for name in _FIXTURES if name in metafunc.fixturenames and name not in explicit]
    if not names:
        return
    from .errors import MMAEngineError

    mark = metafunc.definition.get_closest_marker("mma") or pytest.mark.mma.mark
    try:
        cases = _cases(metafunc.config, names, mark)
    except MMAEngineError as error:
        problem = f"{metafunc.definition.nodeid}: {error}"
    else:
        nothing = pytest.param(
            *[None] * len(names), id="nothing", marks=pytest.mark.skip("no backend here runs these atoms")
        )
        metafunc.parametrize(names, [pytest.param(*values, id=label) for label, values in cases.items()] or [nothing])
        return
    pytest.fail(problem, pytrace=False)


def _argument_names(mark: pytest.Mark) -> list[str]:
    names = mark.args[0] if mark.args else mark.kwargs["argnames"]
    return names.split(",") if isinstance(names, str) else list(names)


def _cases(config: pytest.Config, names: list[str], mark: pytest.Mark) -> dict[str, list[Any]]:
    """The values of `names` for each test, by its id."""
    from .equivalence.selection import choose_atoms, usable_backends
    from .errors import ArgumentError, BackendError
    from .spec import catalog

    settings = dict(mark.kwargs)
    arch, allowed = settings.pop("arch", None), settings.pop("backend", None)
    if unknown := sorted(settings.keys() - _FILTERS):
        raise ArgumentError(
            f"The mma marker has no {unknown[0]}=. It takes atoms, arch=, backend=, {'=, '.join(_FILTERS)}=."
        )
    for pattern in mark.args:
        if isinstance(pattern, str) and not catalog.entries(arch, pattern=pattern, **settings):
            raise ArgumentError(f"No atom matches {pattern!r} and the marker's filters. `mmaengine list` shows them.")
    chosen, only = config.getoption("--mma-backend"), config.getoption("--mma-atom")
    backends = usable_backends(chosen if "mma_backend" in names else "reference")[0]
    if allowed is not None and "mma_backend" in names:
        marked = []
        for name in [allowed] if not isinstance(allowed, list | tuple) else allowed:
            try:
                marked += usable_backends(name)[0]
            except BackendError:
                continue  # the test is for another machine
        backends = [backend for backend in marked if not chosen or backend in backends]
    if "mma_atom" not in names and not mark.args:
        return {backend.name: [backend] for backend in backends}
    kept = {entry.name for entry in catalog.entries(pattern=only)} if only else None
    cases = {}
    for backend in backends:
        for atom in _unsurprising(choose_atoms(backend, mark.args or only, arch, **settings)[0], mark.args):
            if kept is None or atom.with_selector(0).name in kept:
                parts = {"mma_atom": (f"{atom.name}-{atom.arch}", atom), "mma_backend": (backend.name, backend)}
                cases["-".join(parts[name][0] for name in names)] = [parts[name][1] for name in names]
    return cases


def _unsurprising(atoms: list[Any], patterns: tuple[Any, ...]) -> list[Any]:
    """A test of A @ B cannot call a sparse atom or expect XOR, so those come only if they are asked for."""
    asked = " ".join(map(str, patterns)).upper()
    unasked = {
        atom
        for atom in atoms
        if (atom.sparse_group and "SPARSE" not in asked) or (atom.arithmetic.traits.xors and "POPC" not in asked)
    }
    return [atom for atom in atoms if atom not in unasked or (patterns and len(unasked) == len(atoms))]
