"""Intel's matrix_mad builtins: OpenCL C kernels, through dpctl, on dpnp arrays."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ..atom import Atom
from ..catalog import architectures
from ..errors import BackendError
from .base import Array, Device
from .sycl_runtime import SyclRuntime, import_sycl, is_opencl
from .wave import WaveBackend

# dpctl gives neither a chip's id nor its extensions. So go by the driver's name for it (a product, or else its PCI id),
# and by its least sub-group size, which is the N of its builtins. The Max 1550VG has no matrix engine.
_CHIPS = {
    "pvc": (r"GPU Max 1\d\d0C?\b|\[0x0bd[5-9ab]\]", 16),
    "bmg": (r"Arc (B[5-7]\d0|Pro B\d\d)\b|\[0xe2[0-2]\w\]", 16),
    "dg2": (r"Arc (A\d\d0|Pro A\d0)[EM]?\b|GPU Flex 1\d0V?\b|\[0x56[9a-c]\w\]", 8),
}


def identify(name: str, sub_group_sizes: Sequence[int]) -> str:
    """The architecture of a GPU: one that has the GPU's whole name as an alias, or a built-in one."""
    for arch in architectures():
        if name in arch.aliases:
            return arch.name
    plain = re.sub(r"\((R|TM)\)", "", name)
    for chip, (pattern, lanes) in _CHIPS.items():
        if re.search(pattern, plain) and min(sub_group_sizes) == lanes:
            return chip
    raise BackendError(
        f"mmaengine knows no matrix instructions of {name!r}. It knows Data Center GPU Max (pvc), Arc B-series cards "
        "(bmg), and Arc A-series and Flex (dg2). Describe the chip in a spec file, with that name as an alias."
    )


class IntelRuntime(SyclRuntime):
    def device(self) -> Device:
        gpu = self.queue.sycl_device
        toolkit = f"dpctl {self.dpctl.__version__}, {'OpenCL' if is_opencl(gpu) else 'Level Zero'}"
        return Device(gpu.name, identify(gpu.name, gpu.sub_group_sizes), gpu.driver_version, toolkit)


class IntelBackend(WaveBackend):
    name = "intel"
    memory = "dpnp"
    language = "opencl"
    template = "intel/wave.cl.j2"
    runtime_type: type[SyclRuntime] = IntelRuntime

    @cached_property
    def queue(self) -> Any:
        """Where NumPy inputs go: the first known GPU, by OpenCL if possible, since that compiles source itself."""
        dpctl, _ = import_sycl()
        problems = []
        for gpu in sorted(dpctl.get_devices(device_type="gpu"), key=is_opencl, reverse=True):
            try:
                identify(gpu.name, gpu.sub_group_sizes)
            except BackendError as error:
                problems.append(str(error))
            else:
                return dpctl.SyclQueue(gpu)
        raise BackendError(
            problems[0]
            if problems
            else "dpctl finds no Intel GPU. Install Intel's GPU driver (intel-opencl-icd), "
            "and check that `python -m dpctl --full-list` shows the card."
        )

    def runtime(self, arrays: Sequence[Array] = ()) -> SyclRuntime:
        """The caller's queue wins over the one that `upload` chose."""
        queues = (array.sycl_queue for array in arrays)
        return self.runtime_type(next((queue for queue in queues if queue != self.queue), self.queue))

    def upload(self, codes: Array) -> Array:
        """A NumPy array as a dpnp array on this backend's device. Broadcast axes are not copied out."""
        _, dpnp = import_sycl()
        compact = codes[(*(slice(None if stride else 1) for stride in codes.strides), ...)]
        return dpnp.broadcast_to(dpnp.asarray(compact, sycl_queue=self.queue), codes.shape)

    def template_values(self, atom: Atom) -> dict[str, Any]:
        return {
            "builtins": re.findall(r"\b(intel_sub_group_\w+_matrix_mad_k\d+)\(\$a, *\$b, *\$c\)", self._binding(atom))
        }
