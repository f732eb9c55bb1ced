"""When a GPU's own matrix instructions give exactly another architecture's bits, judged by the models' parameters."""

import dataclasses
import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...arithmetic import Arithmetic, Fused, Integer, Kind
from ...isa import ROLES, Atom, Shape, first_places, hard_codes, kinds
from ...numerics import F64, FloatFormat
from ...spec import catalog
from ...support import ceil_div
from ..evaluation import evaluate
from ..job import Job
from ..memory import Array, Memory

_TRIAL_TILES = 256


class Shortcut(NamedTuple):
    atom: Atom  # the device's own
    group: int | None = None  # if set, each so many products are followed by zeros up to a whole step of `atom`


def _essence(arithmetic: Arithmetic) -> Kind:
    """The model less its group, and less a floor that no exponent can go below."""
    model = arithmetic.model
    if not isinstance(model, Fused) or model.period(model.group * 4) != model.group or model.exact_block:
        return model
    lowest = min(
        sum(x.min_exponent for x in (arithmetic.a, arithmetic.b) if isinstance(x, FloatFormat)),
        arithmetic.result.min_exponent,
    )
    floor = model.min_exponent if arithmetic.scale or (model.min_exponent or 0) > lowest else None
    return replace(model, group=1, min_exponent=floor)


def _match(wanted: Arithmetic, native: Atom) -> Shortcut | None:
    offered, model = native.arithmetic, wanted.model
    if wanted == offered or (isinstance(model, Integer) and model == offered.model and not model.saturate):
        return Shortcut(native)
    essence = _essence(wanted)
    if not isinstance(essence, Fused) or essence is model or essence != _essence(offered) or wanted.scale:
        return None
    # The two pad K differently, so a step of zeros must leave a result as it is.
    kept_bits = essence.result_bits or wanted.result.fraction_bits
    finest = (essence.min_exponent or -300) - essence.alignment_bits
    if essence.alignment_bits < kept_bits or finest > wanted.result.min_exponent - kept_bits or wanted.c != wanted.d:
        return None
    if offered.period == wanted.period:
        return Shortcut(native)
    return Shortcut(native, wanted.period) if offered.period > wanted.period else None


@cache
def shortcuts(wanted: Arithmetic, arch: str, sparse_group: int | None) -> tuple[Shortcut, ...]:
    """The shipped atoms of `arch` that give these bits."""
    types = tuple(fmt.name for fmt in (wanted.d, wanted.a, wanted.b, wanted.c))
    natives = (
        entry.on(arch)
        for entry in catalog.builtin_entries(arch)
        if (entry.types, entry.sparse_group, entry.blocks) == (types, sparse_group, 1)
        and bool(entry.scale_block) == bool(wanted.scale_block)
    )
    found = (_match(wanted, atom) for atom in natives if atom.bindings and atom.evidence != "assumed")
    return tuple(match for match in found if match)


@lru_cache(4096)
def best_shortcut(
    wanted: Arithmetic, arch: str, tile: tuple[int, int, int] | None, sparse_group: int | None = None
) -> Shortcut | None:
    """For a job of one small `tile` in each batch entry, or else a large one."""

    def cost(shortcut: Shortcut) -> tuple[int, ...]:
        atom, (m, n, k) = shortcut.atom, shortcut.atom.shape
        waste = atom.arithmetic.period // (shortcut.group or atom.arithmetic.period)
        return (waste, atom.shape != tile, atom.family == "wmma", m * n if tile else -m * n, -k)

    return min(shortcuts(wanted, arch, sparse_group), key=cost, default=None)


def in_quickest_steps(wanted: Arithmetic, k: int) -> Arithmetic:
    """A chain of f64 multiply-adds is the same for any instruction's K, if none pads. The shortest runs fastest."""
    is_chain = wanted.d == F64 and wanted.period == 1
    return dataclasses.replace(wanted, k=math.gcd(wanted.k, 4)) if is_chain and k % wanted.k == 0 else wanted


def passes_trial(atom: Atom, native: Atom, multiply: Callable[[Job], Array]) -> bool:
    """That the models agree is not enough: this device, with this compiler, must show it on hard inputs."""
    m, n, k = native.shape
    extents = Shape(min(m, 16), min(n, 8), max(k, atom.shape.k) * (2 if atom.chains(in_registers=False) else 1))
    job = Job(atom, **hard_codes(atom, kinds(atom), _TRIAL_TILES, extents, np.random.default_rng(0)))
    return np.array_equal(multiply(job), evaluate(job))


def native_job(job: Job, shortcut: Shortcut, memory: Memory) -> Job:
    if shortcut.group is None:
        return job if job.atom is shortcut.atom else job.replace(atom=shortcut.atom)
    group, step, per_kept = shortcut.group, shortcut.atom.arithmetic.period, ROLES["a"].k_per_element(job.atom)
    kept, ks = _spread(job.a.shape[2], group, step), _spread(job.b.shape[1], per_kept * group, per_kept * step)
    spread = {"a": memory.gather(job.a, kept, 2), "b": memory.gather(job.b, ks, 1)}
    if job.atom.sparse_group:  # zeros may have any legal index, so they take that of their row's first group
        places = np.where(kept < 0, first_places(job.atom.sparse_group, len(kept)), kept)
        spread["index"] = memory.gather(job.index, places, 2)
    return job.replace(atom=shortcut.atom, **spread)


def _spread(count: int, group: int, step: int) -> Array:
    """The places up to `count`, with each `group` of them followed by -1 up to `step`."""
    steps, within = np.divmod(np.arange(ceil_div(count, group) * step), step)
    places = steps * group + within
    return np.where((within < group) & (places < count), places, -1)
