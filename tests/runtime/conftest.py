import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from mmaengine.runtime.drivers import cupy_memory
from mmaengine.runtime.drivers.cupy import Gpu
from mmaengine.runtime.drivers.cupy_memory import CupyMemory
from mmaengine.runtime.drivers.host_kernels import HostLibrary
from mmaengine.runtime.hardware.matrices import matrices_at
from mmaengine.runtime.models import gpu


@pytest.fixture
def host_as_gpu(monkeypatch, tmp_path):
    """The real host code and kernel text, with NumPy for CuPy and a C++ compiler for NVRTC."""
    if not shutil.which("g++") or os.environ.get("CI") != "true":
        pytest.skip("slow, and needs g++: runs with CI=true")
    header = Path(__file__).parents[1] / "helpers/stand_ins/cuda_host.hpp"

    def kernel(source, name, options, shared_bytes=0):
        library = HostLibrary(header.read_text() + source, [name], ["-std=c++20"])
        return lambda grid, block, *arguments: library.launch(name, 1, None, *grid, *block, arguments)

    device = Gpu(0, "nvidia", str(tmp_path), "none", 1, "", "")
    for module in (gpu, cupy_memory):
        monkeypatch.setattr(module, "Kernel", kernel)
    monkeypatch.setattr(gpu, "current_memory", lambda: CupyMemory(device))
    monkeypatch.setattr(
        gpu, "cupy_matrices", lambda x, turned: matrices_at(x.ctypes.data, x.shape, x.strides, x.itemsize, turned)
    )
    monkeypatch.setattr(cupy_memory, "watch", lambda flag: flag.any)
    monkeypatch.setattr(CupyMemory, "xp", np)
    return CupyMemory(device)
