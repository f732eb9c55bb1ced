"""How the tiled GEMM shares out its work, within a chip's limits."""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import msgspec

from ..isa import FACTORS, ROLES, Atom
from ..support import data_folder
from .fragments import fragments
from .staging import VECTOR_BYTES, Access, Staged, span_of

_STATIC_SHARED_BYTES = 48 * 1024  # CUDA gives a group more only when it is launched


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A row of backends/limits.yaml."""

    shared_bytes: int
    sum_registers: int
    waves: tuple[int, int]
    features: tuple[str, ...]


@cache
def _table() -> dict[str, dict[str, Limits]]:
    text = (data_folder("backends") / "limits.yaml").read_bytes()
    return msgspec.yaml.decode(text, type=dict[str, dict[str, Limits]])


def limits_of(atom: Atom, vendor: str) -> Limits:
    """Its architecture's row. Without one, `vendor`'s, with the features of any architecture that it is like."""
    rows, default = _table()["architectures"], _table()["vendors"][vendor]
    parent = rows.get(atom.implementation.architecture.like or "", default)
    return rows.get(atom.arch) or msgspec.structs.replace(default, features=parent.features)


class Tiling(NamedTuple):
    """A group has `teams`. Each is `waves` that share A and B, and each wave holds `repeats` of the atom."""

    teams: int
    steps: int  # instructions along k in a stage of shared memory
    waves: tuple[int, int] = (1, 1)
    repeats: tuple[int, int] = (1, 1)
    stages: int = 1
    reads_ahead: bool = False  # the next step's fragments are read before this one's are multiplied
    resident: int = 0  # the groups for which a processor must have registers
    band: int = 1  # tiles down D before the next column of them
    single: bool = False  # the job has exactly the atom's shape
    reads_late: bool = False  # fragments are read only as they are needed, since a whole step's would spill

    def tile(self, atom: Atom) -> tuple[int, int]:
        return self.waves[0] * self.repeats[0] * atom.shape.m, self.waves[1] * self.repeats[1] * atom.shape.n


@dataclass(frozen=True)
class Plan:
    """One variant of the kernel. `accesses` has D and the operands that are given."""

    atom: Atom
    vendor: str
    tiling: Tiling
    accesses: tuple[tuple[str, Access], ...]
    is_whole: bool = False  # every tile and stage lies wholly inside the operands
    has_whole_vectors: bool = False  # each row of D is a whole number of vectors
    is_short: bool = False  # one stage holds all of k, so there is no main loop to take registers

    @property
    def access(self) -> dict[str, Access]:
        return dict(self.accesses)

    @property
    def inputs(self) -> list[str]:
        return [role for role, _ in self.accesses if role != "d"]

    @property
    def tile(self) -> tuple[int, int]:
        return self.tiling.tile(self.atom)

    @property
    def team_threads(self) -> int:
        return math.prod(self.tiling.waves) * self.atom.lanes

    @property
    def threads(self) -> int:
        return self.tiling.teams * self.team_threads

    @property
    def _features(self) -> tuple[str, ...]:
        return limits_of(self.atom, self.vendor).features

    @cached_property
    def staged(self) -> dict[str, Staged]:
        parts, start, depth = {}, 0, self.tiling.steps * self.atom.shape.k
        for role in staged_roles(self.atom):
            side, span = ROLES[role].axis("n") // 2, span_of(self.atom, role)
            access = Access(1) if span == 8 else self.access.get(role, Access(1))
            rows, repeats = self.tile[side], self.tiling.repeats[side]
            parts[role] = Staged(
                self.atom, role, rows, depth // span, repeats, self.team_threads, access, self._features, start
            )
            start = parts[role].end
        return parts

    @property
    def copies_async(self) -> bool:
        whole_vectors = all(s.access.run * s.size == VECTOR_BYTES and not s.transposes for s in self.staged.values())
        return whole_vectors and self.tiling.stages > 1 and "cp.async" in self._features

    @property
    def stage_bytes(self) -> int:
        return max(part.end for part in self.staged.values())

    @property
    def strip_pitch(self) -> int:
        """If results leave through shared memory, the elements from row to row there. The padding spreads the banks."""
        (m, n, _), code_bits = self.atom.shape, fragments(self.atom)["d"].code_bits
        width, waves = self.tiling.repeats[1] * n, math.prod(self.tiling.waves)
        pitch = width + 8
        is_shared_evenly = m * width * code_bits % (8 * VECTOR_BYTES * self.atom.lanes) == 0
        fits = waves * m * pitch * code_bits // 8 <= self.tiling.stages * self.stage_bytes
        return pitch if self.has_whole_vectors and is_shared_evenly and fits else 0

    @property
    def scratch_bytes(self) -> int:
        """For each wave, where opaque fragments are put in order."""
        c, d = (fragments(self.atom)[role] for role in "cd")
        return max(c.words, d.words) * d.word_bits // 8 * self.atom.lanes if d.residence == "opaque" else 0

    @property
    def shared_bytes(self) -> int:
        stages = self.tiling.teams * self.tiling.stages
        return stages * self.stage_bytes + self.threads // self.atom.lanes * self.scratch_bytes

    @property
    def dynamic_bytes(self) -> int:
        return self.shared_bytes if self.vendor == "nvidia" and self.shared_bytes > _STATIC_SHARED_BYTES else 0


def staged_roles(atom: Atom) -> tuple[str, ...]:
    """The operands that pass through shared memory."""
    return (*FACTORS, "index") if atom.sparse_group else FACTORS


def aligned_plan(atom: Atom, vendor: str, tiling: Tiling) -> Plan:
    """For operands that are dense along k, in whole vectors."""
    parts = fragments(atom)
    runs = {role: 8 * VECTOR_BYTES // parts[role].code_bits for role in staged_roles(atom)}
    runs |= {role: parts[role].run for role in "cd"}
    if atom.sparse_group:
        runs["index"] = math.gcd(VECTOR_BYTES, tiling.steps * atom.shape.k // 2)
    return Plan(
        atom,
        vendor,
        tiling,
        tuple((role, Access(runs.get(role, 1))) for role in parts),
        has_whole_vectors=tiling.band > 1,
    )


class Tilings(NamedTuple):
    single: Tiling
    small: Tiling
    large: Tiling
    widest: Tiling  # a little faster where it fills the device evenly; on most chips, the same as `large`


@lru_cache(maxsize=4096)
def tilings(atom: Atom, vendor: str) -> Tilings:
    if fragments(atom)["b"].residence == "shared":
        general = Tiling(1, 2 if atom.shape.n <= 64 else 1)
        return Tilings(Tiling(1, 1, single=True), general, general, general)
    teams = 4 if atom.lanes > 32 else 8
    depth = 64 if atom.lanes >= 32 else 16  # a narrow wave has too few registers for more in flight
    small = Tiling(4, max(1, min(_steps(atom, 128), depth // atom.shape.k) // atom.blocks))
    large = small if atom.blocks > 1 else _large(atom, vendor)
    return Tilings(Tiling(teams, 1, single=True), small, large, _widest(atom, vendor, large))


def _steps(atom: Atom, line_bytes: int) -> int:
    return max(1, 8 * line_bytes // max(fragments(atom)[role].code_bits for role in FACTORS) // atom.shape.k)


def _large(atom: Atom, vendor: str) -> Tiling:
    """A wave's tile is the squarest that its registers hold. Then come the longest lines that shared memory does."""
    limits, parts = limits_of(atom, vendor), fragments(atom)
    is_async = "cp.async" in limits.features
    is_plain = all(parts[role].format.bits >= 8 for role in FACTORS) and not atom.scale_block
    budget = limits.sum_registers if is_plain else limits.sum_registers // 2
    registers = max(parts["d"].words * parts["d"].word_bits // 32, atom.shape.m * atom.shape.n // atom.lanes)
    repeats = [1, 1]
    while 2 * math.prod(repeats) * registers <= budget:
        repeats[repeats[1] * atom.shape.n < repeats[0] * atom.shape.m] *= 2
    tiling = Tiling(1, 1, limits.waves, (repeats[0], repeats[1]), band=8)
    options = [(128, 3), (64, 4), (64, 3)] if is_async else [(64, 2)]
    if is_async and is_plain:
        reads_ahead = "reads_ahead" in limits.features and parts["d"].word_bits == 32
        step_bits = sum(count * parts[x].words * parts[x].word_bits for x, count in zip(FACTORS, repeats, strict=True))
        is_long = not reads_ahead and step_bits // 32 > limits.sum_registers // 2
        tiling = tiling._replace(reads_ahead=reads_ahead, reads_late=is_long)
    elif is_async:  # these spend longer on reading fragments, which more waves hide
        waves, resident = (limits.waves[0], 2 * limits.waves[1]), 0 if atom.scale_block else 2  # scales would spill
        tiling, options = tiling._replace(waves=waves, resident=resident), [(64, 3)]
    for line_bytes, stages in [*options, (64, 1)]:
        tiling = tiling._replace(steps=_steps(atom, line_bytes), stages=stages)
        if 2 * aligned_plan(atom, vendor, tiling).shared_bytes <= limits.shared_bytes:  # two groups overlap their waits
            break
    return tiling


def _widest(atom: Atom, vendor: str, large: Tiling) -> Tiling:
    """One group in place of two, which loads less for the same work."""
    for stages in (4, 3) if large.reads_ahead or large.reads_late else ():
        waves = (large.waves[0], 2 * large.waves[1])
        tiling = large._replace(waves=waves, steps=_steps(atom, 128), stages=stages)
        across = Plan(atom, vendor, tiling, tuple((role, Access(1, False)) for role in staged_roles(atom)))
        needed = max(aligned_plan(atom, vendor, tiling).shared_bytes, across.shared_bytes)
        if needed <= limits_of(atom, vendor).shared_bytes:
            return tiling
    return large
