"""Finding the arithmetic of an instruction from its outputs alone."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .. import catalog
from ..arithmetic import Arithmetic, Kind
from ..atom import Atom, Evidence
from ..backends import Backend
from ..backends.base import Array
from ..errors import ArgumentError
from ..planning import plan
from ..progress import track
from .black_box import BlackBox, of_backend, of_function
from .cases import Dots, draw, tiles
from .result import Discovery
from .search import Search

__all__ = ["Discovery", "probe"]

_DOTS = 1 << 16  # in each round, and as many outputs of whole tiles
_ROUNDS = 6  # a model that fails on fresh inputs is fitted again, with those too
_COUNTEREXAMPLES = 1000


def probe(
    black_box: str | Backend | Callable[..., Any],
    atom: str | Atom,
    *,
    arch: str | None = None,
    batched: bool = True,
    device: str | None = None,
    seed: int = 0,
) -> Discovery:
    """Find the arithmetic of a backend, or of a function (a, b, c) -> d, and confirm it on fresh hard inputs.

    `atom` gives the shape and types; its own model is not looked at. A function gets NumPy arrays of the atom's
    storage types, scales last: batches of tiles, or single tiles unless `batched`. If it runs a real instruction,
    name the hardware in `device`, and the evidence is `measured`.
    """
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ArgumentError(f"seed is {seed!r}; expected a whole number from 0 up.")
    if isinstance(black_box, str | Backend):
        if device is not None:
            raise ArgumentError("device= is for functions; a backend knows its own. Drop it.")
        bound, backend = plan(atom, arch, black_box, "numpy")
        found = backend.device()
        real = backend.hardware and not found.stand_in
        details = [found.name, found.driver and f"driver {found.driver}", found.toolkit] if backend.hardware else []
        role = "" if real else "a stand-in" if backend.hardware else f"the {bound.evidence} model of {bound.arch}"
        source = f"backend {backend.name} ({', '.join(filter(None, [role, *details]))})"
        box = of_backend(backend, bound)
    elif callable(black_box):
        box = of_function(black_box, catalog.get_atom(atom, arch), batched)
        real, source = bool(device), device or "a Python function"
    else:
        raise ArgumentError(f"Cannot probe a {type(black_box).__name__}; expected a backend or a function of a, b, c.")
    return _discover(box, " ".join(source.split()), "measured" if real else "assumed", np.random.default_rng(seed))


def _with_model(atom: Atom, model: Any, **fields: Any) -> Atom:
    found = replace(atom.implementation, model=model, model_name="found", **fields)
    return replace(atom, implementations={atom.arch: found}, default_arch=atom.arch, chosen_arch=atom.arch)


def _observe(box: BlackBox, rng: np.random.Generator) -> tuple[Dots, Array]:
    """Whole tiles show whether every place in a tile computes alike."""
    with track(2, "Asking") as advance:
        dots = draw(box.atom, _DOTS, rng)
        results = box.ask(dots)
        advance(1)
        job, more = tiles(box.atom, _DOTS, rng)
        return dots.joined(more), np.concatenate([results, box.multiply(job).ravel()])


def _discover(box: BlackBox, source: str, evidence: Evidence, rng: np.random.Generator) -> Discovery:
    def bind(model: Kind) -> Arithmetic:
        return _with_model(box.atom, model).arithmetic

    search = Search(bind, box.atom.operands["d"].format, *_observe(box, rng), rng)
    for _ in range(_ROUNDS):
        model = search.fit()
        explains_all = search.fits(model)
        model = search.simplified(model) if explains_all else model
        dots, observed = _observe(box, rng)
        if not explains_all:  # what it failed on counts against it, even if nothing fresh does
            dots, observed = dots.joined(search.dots), np.concatenate([observed, search.results])
        predicted = search.predict(model, dots)
        wrong = np.flatnonzero(predicted != observed)
        if not len(wrong) or not explains_all:
            break
        search.observe(dots, observed)
    note = f"Found by mmaengine probe from {box.atom.name} on {source}, and confirmed on {len(observed):,} outputs."
    arrays = {role: codes.reshape(len(codes), -1) for role, codes in dots._asdict().items() if codes is not None}
    arrays |= {"c": dots.c.ravel(), "observed": observed, "predicted": predicted}
    terms = np.count_nonzero(arrays["a"][wrong].astype(bool) & arrays["b"][wrong].astype(bool), axis=1)
    simplest = wrong[np.argsort(terms, kind="stable")[:_COUNTEREXAMPLES]]
    closest = _with_model(box.atom, model, evidence=evidence, note=note)
    return Discovery(closest, source, len(observed), len(wrong), {name: x[simplest] for name, x in arrays.items()})
