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


def probe(
    black_box: str | Backend | Callable[..., Any],
    atom: str | Atom,
    *,
    arch: str | None = None,
    batched: bool = True,
    device: str | None = None,
    any_nan: bool = False,
    seed: int = 0,
) -> Discovery:
    """Find the arithmetic of a backend, or of a function (a, b, c) -> d, and confirm it on fresh hard inputs.

    `atom` gives the shape and types; its own model is not looked at. A function gets NumPy arrays of the atom's
    storage types, scales last: batches of tiles, or single tiles unless `batched`. If it runs a real instruction,
    name the hardware in `device`, and the evidence is `measured`. With `any_nan`, one NaN is as good as another.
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
    evidence: Evidence = "measured" if real else "assumed"
    return _discover(box, " ".join(source.split()), evidence, any_nan, np.random.default_rng(seed))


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


def _discover(box: BlackBox, source: str, evidence: Evidence, any_nan: bool, rng: np.random.Generator) -> Discovery:
    def bind(model: Kind) -> Arithmetic:
        return _with_model(box.atom, model).arithmetic

    search = Search(bind, box.atom.operands["d"].format, *_observe(box, rng), any_nan, rng)
    for _ in range(_ROUNDS):
        model = search.fit()
        if not search.fits(model):
            dots, observed = search.dots, search.results
            break
        model = search.simplified(model)
        dots, observed = _observe(box, rng)
        if not search.differ(search.predict(model, dots), observed).any():
            break
        search.observe(dots, observed)
    predicted = search.predict(model, dots)
    wrong = search.differ(predicted, observed)
    note = f"Found by mmaengine probe from {box.atom.name} on {source}, and confirmed on {len(observed):,} outputs"
    closest = _with_model(box.atom, model, evidence=evidence, note=note + (", but for NaNs' bits." if any_nan else "."))
    return Discovery(closest, source, len(observed), any_nan, dots.take(wrong), observed[wrong], predicted[wrong])
