"""What the GPU backends share: choosing a variant of the tiled kernel for a job, and launching it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from ...codegen.device_code import ENTRY, Dialect, gemm_source, header_source, registers_source
from ...codegen.fragments import fragments
from ...codegen.staging import VECTOR_BYTES, Access
from ...codegen.tiling import Plan, Tiling, aligned_plan, staged_roles, tilings
from ...errors import known_name
from ...isa import ROLES, Atom
from ...spec.catalog import get_atom
from ...support import ceil_div
from ..job import Job
from ..memory import Array, Memory
from .base import KERNELS, HardwareBackend
from .matrices import Matrices, cupy_matrices

# Launches (groups, threads in a group, arguments). An array goes as a pointer, and a Python int in 64 bits.
Launch = Callable[[int, int, tuple[Any, ...]], None]


def _staged_access(factor: Matrices, rows: int, k: int) -> Access:
    along_k = factor.row_stride == 0 or 0 < abs(factor.column_stride) <= abs(factor.row_stride)
    return Access(factor.run(along_k, k if along_k else rows), along_k)


class TiledBackend(HardwareBackend):
    vendor: str  # its default row in backends/limits.yaml
    takes_addresses = False  # whether an operand may go as an integer, which is sooner and serves for copies too
    # Limits on one launch. HIP and SYCL count its threads in 32 bits, and Ctrl-C has to wait for its end.
    most_groups = 1 << 22
    most_products: int | None = 1 << 37

    def __init__(self) -> None:
        super().__init__()
        self._kernels: dict[tuple[Memory, Plan | Atom], Launch] = {}
        self._choose = lru_cache(1024)(self._choose_tiling)
        self._prepared = lru_cache(1024)(self._prepare)

    @abstractmethod
    def dialect(self, atom: Atom) -> Dialect: ...

    @abstractmethod
    def build(self, memory: Any, source: str, entry: str, atom: Atom, dynamic_bytes: int = 0) -> Launch: ...

    @abstractmethod
    def processors(self, memory: Any) -> int:
        """How many groups it takes to occupy the device."""

    def describe(self, array: Array, transposed: bool) -> Matrices:
        """By default, of a CuPy array."""
        return cupy_matrices(array, transposed)

    def densified(self, memory: Any, factor: Matrices, across: bool, keep: list[Array]) -> Matrices:
        """A large job's factor, or a copy (held by `keep`) in whole vectors: along k or, if allowed, `across` it."""
        return factor

    def header(self, atom: Atom, prefix: str) -> str:
        self._check_binding(atom)
        return header_source(atom, self.dialect(atom), prefix)

    def emit(self, atom: str | Atom, kernel: str = "mma") -> str:
        if (kernel := known_name("kernel", kernel, (*KERNELS, "tiled", "header"))) in KERNELS:
            return super().emit(atom, kernel)
        atom = get_atom(atom)
        if kernel == "header":
            return self.header(atom, "mma")
        self._check_binding(atom)
        atom.check_chains(in_registers=True)
        return gemm_source(aligned_plan(atom, self.vendor, tilings(atom, self.vendor).large), self.dialect(atom))

    def kernel_source(self, atom: Atom, kernel: str) -> str:
        """The variant that takes any strides and alignment."""
        choices = tilings(atom, self.vendor)
        accesses = tuple((role, Access(1, along_columns=role != "b")) for role in fragments(atom))
        plan = Plan(atom, self.vendor, choices.small if kernel == "gemm" else choices.single, accesses)
        return (registers_source if kernel == "registers" else gemm_source)(plan, self.dialect(atom))

    def launch(self, memory: Any, job: Job) -> Array:
        d = memory.for_kernels(job.extents[:3], job.atom.operands["d"].format.code_dtype)
        self.multiply_into(memory, job, d)
        return d

    def multiply_into(self, memory: Any, job: Job, d: Array) -> None:
        operands, extents = job.operands, job.extents
        given = {role: self.describe(codes, ROLES[role].axes[0] == "k") for role, codes in operands.items()}
        tiling, readable_across = self._choose(memory, job.atom, *extents)
        copies: list[Array] = []
        for role, across in readable_across:
            given[role] = self.densified(memory, given[role], across, copies)
        kernel, threads, launches = self._prepared(memory, job.atom, tiling, extents, *given.items())
        pointers = () if self.takes_addresses else operands.values()
        for groups, integers in launches:
            kernel(groups, threads, (d, *pointers, *integers))

    def _choose_tiling(
        self, memory: Memory, atom: Atom, batch: int, m: int, n: int, k: int
    ) -> tuple[Tiling, list[tuple[str, bool]]]:
        """With the factors that are large enough to repay a copy, and whether the kernel can read each across k."""
        choices = tilings(atom, self.vendor)
        if (m, n, k) == atom.shape:
            return choices.single, []
        if min(m, n) <= 64 or batch * m * n < self.processors(memory) * 64 * 64 or choices.large == choices.small:
            return choices.small, []

        def duration(tiling: Tiling) -> int:
            rows, columns = tiling.tile(atom)
            return ceil_div(batch * ceil_div(m, rows) * ceil_div(n, columns), self.processors(memory)) * rows * columns

        is_long = k >= 16 * choices.widest.steps * atom.shape.k  # one group alone cannot hide its start and end
        tiling = min((choices.widest, choices.large), key=duration) if is_long else choices.large
        across = Plan(atom, self.vendor, tiling, tuple((role, Access(1, False)) for role in staged_roles(atom)))
        return tiling, [(role, not part.transposes) for role, part in across.staged.items()]

    def _prepare(
        self, memory: Memory, atom: Atom, tiling: Tiling, extents: tuple[int, ...], *operands: tuple[str, Matrices]
    ) -> tuple[Launch, int, list[tuple[int, tuple[int, ...]]]]:
        """The kernel, its threads in a group, and for each launch its groups and the arguments after the arrays."""
        given, parts, (batch, m, n, k), tile = dict(operands), fragments(atom), extents, tiling.tile(atom)
        access = dict.fromkeys(given, Access(1))
        for role in staged_roles(atom):
            depth = tiling.steps * atom.shape.k // ROLES[role].k_per_element(atom)
            access[role] = _staged_access(given[role], tile[ROLES[role].axis("n") // 2], depth)
        if "c" in given and given["c"].run(True, parts["c"].run) == parts["c"].run:
            access["c"] = Access(parts["c"].run)
        access["d"] = Access(parts["d"].run if n % parts["d"].run == 0 else 1)
        is_large = tiling.waves != (1, 1)  # smaller jobs do not repay more variants
        is_whole = is_large and not (m % tile[0] or n % tile[1] or k % (tiling.steps * atom.shape.k))
        has_whole_vectors = is_large and n * parts["d"].code_bits % (8 * VECTOR_BYTES) == 0
        is_short = not is_large and k <= tiling.steps * atom.shape.k
        plan = Plan(atom, self.vendor, tiling, tuple(access.items()), is_whole, has_whole_vectors, is_short)
        if (memory, plan) not in self._kernels:
            source = gemm_source(plan, self.dialect(atom))
            self._kernels[memory, plan] = self.build(memory, source, ENTRY, atom, plan.dynamic_bytes)
        tiles = ceil_div(batch, atom.blocks) * ceil_div(m, tile[0]) * ceil_div(n, tile[1])
        strides = [stride for each in given.values() for stride in each[1:4]]
        addresses = [each.address for each in given.values()] if self.takes_addresses else []
        spans = self._spans(ceil_div(tiles, tiling.teams), tiling.teams * atom.blocks * math.prod(tile) * k)
        return (
            self._kernels[memory, plan],
            plan.threads,
            [(count, (*addresses, at, *extents, *strides)) for at, count in spans],
        )

    def _spans(self, groups: int, products: int) -> list[tuple[int, int]]:
        """The first group of each launch, and how many it has, if each takes that many `products`."""
        most = min(self.most_groups, ceil_div(self.most_products, products) if self.most_products else groups)
        return [(first, min(most, groups - first)) for first in range(0, groups, max(most, 1))]

    def launch_registers(self, memory: Any, atom: Atom, registers: Mapping[str, Array]) -> Array:
        if (memory, atom) not in self._kernels:
            self._kernels[memory, atom] = self.build(memory, self.emit(atom, "registers"), ENTRY, atom)
        inputs = [registers[role].flatten() for role in fragments(atom) if role != "d"]
        d = memory.empty((len(registers["a"]), atom.lanes, atom.layout("d").registers), np.dtype(np.uint32))
        for first, count in self._spans(len(d), atom.blocks * math.prod(atom.shape)):
            self._kernels[memory, atom](count, atom.lanes, (d, *inputs, first))
        return d
