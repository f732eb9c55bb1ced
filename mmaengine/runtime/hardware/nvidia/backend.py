"""Backend `nvidia`: the real instructions, in kernels generated from the specs and launched through CuPy."""

from ....codegen.device_code import Dialect
from ....codegen.staging import VECTOR_BYTES
from ....errors import UnsupportedError
from ....isa import Atom
from ...drivers.cupy import exact_options, nvrtc_version
from ...drivers.cupy_memory import CupyMemory, current_memory
from ...fusion import Fusion
from ...job import Job
from ...memory import Array
from ..matrices import Matrices
from ..tiled import Launch, TiledBackend
from . import pipeline
from .instruction import load_kernel, ptx_dialect
from .matrices import repack


class NvidiaBackend(TiledBackend):
    name = "nvidia"
    language = "ptx"
    vendor = "nvidia"
    takes_addresses = True
    most_groups = 1 << 30
    most_products = None

    @property
    def memory(self) -> CupyMemory:
        return current_memory("nvidia")

    def check(self, atom: Atom) -> None:
        super().check(atom)
        if atom.arithmetic.traits.interleave and nvrtc_version() < (12, 8):
            raise UnsupportedError(
                f"Before 12.8, NVRTC compiles {atom.name} to other steps, with other bits than its model's. "
                "Upgrade NVRTC, or use backend gpu."
            )

    def dialect(self, atom: Atom) -> Dialect:
        return ptx_dialect(atom)

    def kernel_source(self, atom: Atom, kernel: str) -> str:
        if kernel == "gemm" and pipeline.serves(atom):
            return pipeline.general_source(atom)
        return super().kernel_source(atom, kernel)

    def build(self, memory: CupyMemory, source: str, entry: str, atom: Atom, dynamic_bytes: int = 0) -> Launch:
        return load_kernel(memory.gpu, atom, source, dynamic_bytes, entry, exact_options(memory.gpu)).launch

    def processors(self, memory: CupyMemory) -> int:
        return memory.gpu.processors

    def densified(self, memory: CupyMemory, factor: Matrices, across: bool, keep: list[Array]) -> Matrices:
        run = max(factor.run(True), factor.run(False)) if across else factor.run(True)
        return factor if run * factor.size == VECTOR_BYTES else repack(memory, factor, keep)

    def launch(self, memory: CupyMemory, job: Job) -> Array:
        if atom := pipeline.route(job.atom, *job.extents):
            return super().launch(memory, job if atom is job.atom else job.replace(atom=atom))
        total = job.atom.operands["d"].format
        return pipeline.multiply(memory, job, Fusion(None, total, None, None, (), total))

    def multiply_fused(self, job: Job, fusion: Fusion) -> Array | None:
        if pipeline.route(job.atom, *job.extents):
            return None
        self.admit(job.atom)
        return pipeline.multiply(self.memory, job, fusion)

    def checks_index(self, atom: Atom, batch: int, m: int, n: int, k: int) -> bool:
        return pipeline.route(atom, batch, m, n, k) is None
