"""Backend `nvidia`: the real instructions, in kernels generated from the specs and launched through CuPy."""

from collections.abc import Mapping
from functools import cache

from ... import catalog
from ...atom import Atom
from ...codegen.wave import check_kernel_name
from ...errors import BackendError, UnsupportedError
from ..base import Array, Backend, Device, Job
from ..cupy_runtime import Gpu, Kernel, current_gpu, import_cupy
from . import pipeline, tiles
from .instruction import ENTRY, fragments, kernel_source


@cache
def _identify(gpu: Gpu, generation: int) -> tuple[Gpu, Device]:
    """The GPU with the target to compile for (sm_90a rather than sm_90, for wgmma), and its description."""
    for architecture in catalog.architectures():
        for target in (f"{gpu.target}a", gpu.target):
            if target in architecture.targets:
                return gpu._replace(target=target), Device(gpu.name, architecture.name, gpu.driver, gpu.toolkit)
    raise BackendError(
        f"{gpu.name} is an {gpu.target} chip, which no spec describes. Declare an architecture with that target in a "
        "spec of your own, or run a known architecture's model with backend gpu."
    )


@cache
def _check(atom: Atom, arch: str | None, device_name: str) -> None:
    fragments(atom)
    if atom.arch != arch:
        native = f"Leave out arch= to run it as {arch}, or use" if arch in atom.archs else "Use"
        raise UnsupportedError(
            f"{device_name} is {arch}, so it cannot run {atom.name} as {atom.arch} does. "
            f"{native} backend gpu or cpu for the model."
        )


def _registers_source(atom: Atom) -> str:
    atom.layout("d")  # explains that WMMA's registers have no known meaning
    return kernel_source("registers", atom)


@cache
def _registers_kernel(gpu: Gpu, atom: Atom) -> Kernel:
    return Kernel(_registers_source(atom), ENTRY, target=gpu.target)


def _current() -> tuple[Gpu, Device]:
    return _identify(current_gpu("nvidia"), catalog.generation())


class NvidiaBackend(Backend):
    name = "nvidia"
    memory = "cupy"
    hardware = True

    def device(self) -> Device:
        return _current()[1]

    def check(self, atom: Atom) -> None:
        device = self.device()
        _check(atom, device.arch, device.name)

    def multiply(self, job: Job) -> Array:
        gpu, (batch, m, k), n = _current()[0], job.a.shape, job.b.shape[2]
        d = import_cupy("nvidia").ndarray((batch, m, n), job.atom.operands["d"].format.code_dtype)
        if atom := pipeline.route(job.atom, batch, m, n, k):
            tiles.multiply(gpu, job if atom is job.atom else job._replace(atom=atom), d)
        else:
            pipeline.multiply(gpu, job, d)
        return d

    def multiply_promoted(self, job: Job, every: int) -> Array | None:
        atom, (batch, m, k), n = job.atom, job.a.shape, job.b.shape[2]
        if atom.types[0] != "f32" or every % (4 * atom.shape.k) or pipeline.route(atom, batch, m, n, k):
            return None
        d = import_cupy("nvidia").ndarray((batch, m, n), "uint32")
        pipeline.multiply(_current()[0], job, d, every)
        return d

    def run_registers(self, atom: Atom, registers: Mapping[str, Array]) -> Array:
        """An operand in shared memory, as wgmma's B is, is given as (batch, rows, columns) codes."""
        cupy, kernel = import_cupy("nvidia"), _registers_kernel(_current()[0], atom)
        inputs = [cupy.array(registers[role], order="C") for role in fragments(atom) if role != "d"]
        batch = len(inputs[0])
        d = cupy.empty((batch, atom.lanes, atom.layout("d").registers), "uint32")
        if batch:
            kernel((batch,), (atom.lanes,), d, *inputs)
        return d

    def emit(self, atom: Atom, kernel: str = "mma") -> str:
        check_kernel_name(kernel)
        if kernel == "registers":
            return _registers_source(atom)
        if kernel == "gemm" and pipeline.serves(atom):
            return pipeline.source(atom, pipeline.PLANS[0], pipeline.Variant(c_run=1, d_run=1, boxed=False))
        return tiles.source(atom, single=kernel == "mma")
