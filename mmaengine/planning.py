"""Choosing what a call runs: the atom, its architecture and the backend."""

from functools import lru_cache
from typing import NamedTuple

from . import catalog
from .arithmetic import Integer
from .atom import Atom
from .backends import Backend, get_backend
from .backends.base import Memory
from .backends.cupy_runtime import current_gpu
from .errors import ArgumentError, BackendError, MMAEngineError, UnsupportedError
from .spec.entry import Entry


class Wanted(NamedTuple):
    """What gemm's operands ask of an atom. Each type is a list of names, the best first."""

    a: tuple[str, ...]
    b: tuple[str, ...]
    scale: str | None = None  # a type's name, or "" for any
    scale_counts: tuple[int, int] = (0, 0)  # K, and the scales along it


def _device_arch(backend: Backend | None, memory: Memory) -> str | None:
    """The architecture of the device that would run the instruction itself, if there is one."""
    if backend is not None:
        return backend.device().arch if backend.hardware else None
    if memory == "numpy":
        return None
    try:
        return get_backend("intel" if memory == "dpnp" else current_gpu().vendor).device().arch
    except MMAEngineError:  # an unknown chip can still run models
        return None


def plan(
    atom: str | Atom | Wanted, arch: str | None, backend: str | Backend | None, memory: Memory
) -> tuple[Atom, Backend]:
    """The atom, bound to its architecture, and a backend that has agreed to run it."""
    runner = None if backend is None else get_backend(backend)
    own = _device_arch(runner, memory) if arch is None or memory == "dpnp" else None
    if isinstance(atom, Wanted):
        if (arch or own) is None:
            raise ArgumentError("Say whose arithmetic to use: pass arch=, such as 'H100' or 'MI300X', or atom=.")
        bound = _choose(atom, catalog.get_arch(arch or own or "").name, catalog.generation())
    else:
        bound = _bind(atom, arch, own)
    if runner is None and memory == "dpnp" and bound.arch == own and "opencl" in bound.bindings:
        runner = get_backend("intel")
    runner = runner or get_backend("gpu" if memory == "cupy" else "cpu")
    runner.check(bound)
    return bound, runner


def _bind(atom: str | Atom, arch: str | None, own: str | None) -> Atom:
    if arch is None and own is not None and not (isinstance(atom, Atom) and atom.chosen_arch):
        try:
            return catalog.get_atom(atom, own)
        except (UnsupportedError, BackendError):
            pass  # the device lacks it, so the name's prefix decides
    return catalog.get_atom(atom, arch)


@lru_cache(1024)
def _choose(wanted: Wanted, arch: str, generation: int) -> Atom:
    """The atom that a library would use: a wide accumulator, one block, and the largest tile."""
    entries = [entry for entry in catalog.entries(arch) if _takes_scales(entry, wanted)]
    for a, b in ((a, b) for a in wanted.a for b in wanted.b):
        if fitting := [entry for entry in entries if entry.types[1:3] == (a, b)]:
            if len({(entry.scale_type, entry.scale_block) for entry in fitting}) > 1:
                kinds = sorted({f"{entry.scale_type} for each {entry.scale_block}" for entry in fitting})
                raise ArgumentError(f"The scales could be {' or '.join(kinds)}. Convert them to one type, or pass atom=.")
            return min(fitting, key=lambda entry: _rank(entry, arch)).on(arch)
    known = ", ".join(dict.fromkeys(entry.types[1] for entry in entries))
    scaled = "" if wanted.scale is None else f" with {wanted.scale_counts[1]} scales along K = {wanted.scale_counts[0]}"
    advice = f"It has atoms for {known}: convert the operands, or pass type= or atom=." if known else ""
    raise UnsupportedError(f"{arch} has no atom for {wanted.a[0]} times {wanted.b[0]}{scaled}. {advice}".strip())


def _takes_scales(entry: Entry, wanted: Wanted) -> bool:
    if wanted.scale is None or entry.scale_block is None:
        return wanted.scale is None and entry.scale_block is None
    k, count = wanted.scale_counts
    return wanted.scale in ("", entry.scale_type) and -(-k // entry.scale_block) == count


def _rank(entry: Entry, arch: str) -> tuple[int, ...]:
    model, (m, n, k) = entry.implementations[arch].model, entry.shape
    widths = [-catalog.get_format(entry.types[role]).bits for role in (0, 3)]
    saturates = isinstance(model, Integer) and model.saturate
    return (*widths, saturates, entry.blocks, entry.family == "wmma", -k, -m * n, entry.lanes)
