"""Finding the arithmetic of an instruction from its outputs alone."""

import numpy as np

from ..api import BackendLike, FunctionBackend, plan, run
from ..errors import ArgumentError, UnsupportedError
from ..isa import Atom
from ..isa.sparsity import random_index
from ..runtime import Array, Backend, Device, Job, Source
from ..support import check_seed, track
from ..support.progress import shown_on_a_terminal
from .cases import ask, draw, tiles
from .result import Discovery
from .search import Search

_DOTS = 1 << 16  # in each round, and as many outputs of whole tiles
_MAX_K = 128  # the longest group that a model has
_ROUNDS = 6  # a model that fails on fresh inputs is fitted again, with those too


@shown_on_a_terminal()
def probe(
    black_box: BackendLike,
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
    storage types, any scales and index last: batches of tiles, or single tiles unless `batched`. If it runs a real
    instruction, name the hardware in `device`, and the evidence is `measured`. With `any_nan`, any NaN will do.
    """
    if callable(black_box):
        black_box = FunctionBackend(black_box, batched=batched, device=device)
    elif device is not None:
        raise ArgumentError("device= is for functions; a backend knows its own. Drop it.")
    elif not isinstance(black_box, str | Backend):
        raise ArgumentError(f"Cannot probe a {type(black_box).__name__}; expected a backend or a function of a, b, c.")
    bound, backend = plan(atom, arch, black_box)
    m, n, k = bound.dense.shape
    if k > _MAX_K or m * n > _DOTS:
        raise UnsupportedError(
            f"{bound.name} is {m}x{n}x{k}, past probe's limit of {_DOTS:,} outputs in a tile and a K of {_MAX_K}. "
            "Declare a smaller atom, and probe a function that pads its tiles with zeros."
        )
    return _discover(backend, bound, any_nan, np.random.default_rng(check_seed(seed)))


class _OfKeptProducts(Backend):
    """A sparse instruction, asked as the dense one of half its K. Each call has another index."""

    def __init__(self, backend: Backend, atom: Atom, rng: np.random.Generator) -> None:
        self.name, self._backend, self._atom, self._rng = backend.name, backend, atom, rng

    @property
    def source(self) -> Source:
        return self._backend.source

    def device(self) -> Device:
        return self._backend.device()

    def multiply(self, job: Job) -> Array:
        index = random_index(self._atom.sparse_group or 0, job.a.shape[2:], self._rng)
        return run(job.sparsified(self._atom, index, self._atom.operands["b"].format.one), self._backend)


def _described(backend: Backend, atom: Atom) -> str:
    if isinstance(backend, FunctionBackend):
        return backend.device().name
    details = backend.device() if backend.hardware else f"the {atom.evidence} model of {atom.arch}"
    return f"backend {backend.name} ({details})"


def _observe(backend: Backend, atom: Atom, rng: np.random.Generator) -> tuple[Job, Array]:
    """Whole tiles show whether every place in a tile computes alike."""
    with track(2, "Asking") as advance:
        dots = draw(atom, _DOTS, rng)
        results = ask(backend, dots)
        advance(1)
        job, more = tiles(atom, _DOTS, rng)
        return dots.joined(more), np.concatenate([results, run(job, backend).ravel()])


def _discover(backend: Backend, atom: Atom, any_nan: bool, rng: np.random.Generator) -> Discovery:
    source, evidence = _described(backend, atom), "measured" if backend.source == "hardware" else "assumed"
    backend = _OfKeptProducts(backend, atom, rng) if atom.sparse_group else backend
    search = Search(*_observe(backend, atom.dense, rng), any_nan, rng)
    for _ in range(_ROUNDS):
        model = search.fit()
        if not search.fits(model):
            dots, observed = search.dots, search.results
            break
        model = search.simplified(model)
        dots, observed = _observe(backend, atom.dense, rng)
        if not search.differ(search.predict(model, dots), observed).any():
            break
        search.observe(dots, observed)
    predicted = search.predict(model, dots)
    wrong = search.differ(predicted, observed)
    note = f"Found by mmaengine probe from {atom.name} on {source}, and confirmed on {len(observed):,} outputs"
    note += ", but for NaNs' bits." if any_nan else "."
    assumes = ("nan_bits",) if any_nan and evidence == "measured" else ()
    closest = atom.with_model(model, model_name="found", evidence=evidence, note=note, assumes=assumes)
    return Discovery(closest, source, len(observed), any_nan, dots.take(wrong), observed[wrong], predicted[wrong])
