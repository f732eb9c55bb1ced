"""Backend `cpu`: the models compiled to vector code, on all cores."""

from collections.abc import Mapping

import numpy as np

from ...arithmetic import Arithmetic, Integer
from ...codegen.cpu_kernels import GemmKernel
from ...isa import Atom
from ..backend import Backend
from ..drivers import native
from ..drivers.host import HOST
from ..job import Job
from ..memory import Array, Device
from ..parts import run_in_steps
from ..schedule import PLAIN, Schedule
from .cpu_grid import is_better_transposed, run_grid, swapped
from .cpu_schedules import run_scheduled

_WORTH_A_SHORTCUT = 1 << 21  # in one matrix
_FEW_ROWS = 4  # for which the model is faster, since it need not pack B
_OPPOSITE = {"a": "b", "b": "a", "c": "c", "scale_a": "scale_b", "scale_b": "scale_a", "index": "index"}


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, takes_shortcuts: bool = True) -> None:
        self.takes_shortcuts = takes_shortcuts  # not where it is to judge this processor's own instructions

    def device(self) -> Device:
        import llvmlite

        return Device(
            f"{native.processor()[0]}, {native.thread_count()} threads", toolkit=f"llvmlite {llvmlite.__version__}"
        )

    def check(self, atom: Atom) -> None:
        """Any processor runs any model."""

    def multiply(self, job: Job) -> Array:
        _, m, n, k = job.extents
        if self._tries_shortcut(job.atom, m, n, k):
            from .cpu_shortcuts import multiply_natively  # which other jobs need not wait for

            if (d := multiply_natively(job)) is not None:
                return d
        if is_better_transposed(job.atom, m, n):
            return np.ascontiguousarray(_multiply(*transposed(job), job.atom.sparse_group or 0, "a").swapaxes(1, 2))
        return _multiply(job.atom.arithmetic, job.operands, job.atom.sparse_group or 0, "b")

    def compute(self, job: Job, schedule: Schedule) -> Array:
        if schedule is PLAIN and job.atom.instruction is None:
            return self.multiply(job)
        job, (_, m, n, k) = job.with_column_scales(self.memory), job.extents
        may_be_native = self._tries_shortcut(job.atom.instruction or job.atom, m, n, k)
        d = None if may_be_native else run_scheduled(job, schedule)
        return run_in_steps(self, job, schedule) if d is None else d

    def _tries_shortcut(self, atom: Atom, m: int, n: int, k: int) -> bool:
        if m * n * k < _WORTH_A_SHORTCUT or not self.takes_shortcuts or not _may_be_native(atom):
            return False
        return (n if is_better_transposed(atom, m, n) else m) > _FEW_ROWS


def _multiply(arithmetic: Arithmetic, operands: Mapping[str, Array], sparse_group: int, whole: str) -> Array:
    (batch, m, a_k), (_, b_k, n) = operands["a"].shape, operands["b"].shape
    k, picked = max(a_k, b_k), whole if sparse_group else ""
    d = np.empty((batch, m, n), arithmetic.d.code_dtype)
    arrays = [id(operands.get(role, native.ZEROS)) for role in GemmKernel.ROLES]
    arguments, by_columns = (k, id(d), *arrays), HOST.is_turned(operands["b"])
    run_grid(GemmKernel, (sparse_group,), arithmetic, (batch, m, n, k), arguments, picked=picked, by_columns=by_columns)
    return d


def transposed(job: Job) -> tuple[Arithmetic, dict[str, Array]]:
    """The arithmetic and operands that give the transpose of D."""
    return swapped(job.atom.arithmetic), {_OPPOSITE[role]: x.swapaxes(1, 2) for role, x in job.operands.items()}


def _may_be_native(atom: Atom) -> bool:
    is_plain = atom.operands.keys() - {"index"} == set("abcd")
    return is_plain and (atom.vendor in ("x86", "arm") or isinstance(atom.arithmetic.model, Integer))
