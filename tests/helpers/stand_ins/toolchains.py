"""The vendor tools that `.ci/toolchains` installs. A test skips without its tool, except in CI, where it fails."""

import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from mmaengine.codegen.device_code import ENTRY


def require(present, tool):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {tool}: source .ci/toolchains")


def run(*command, folder):
    done = subprocess.run([str(part) for part in command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


def zig(*arguments, folder):
    """Runs clang or ld.lld."""
    package = find_spec("ziglang")
    require(package, "ziglang")
    return run(Path(package.origin).with_name("zig"), *arguments, folder=folder)


def ocloc(*arguments, folder):
    require(shutil.which("ocloc"), "ocloc")
    return run("ocloc", *arguments, folder=folder)


def hiprtc():
    """The path of the library."""
    path = os.environ.get("MMAENGINE_HIPRTC", "")
    require(os.path.isfile(path), "hiprtc")
    return path


def sycl_cpu():
    """Intel's OpenCL CPU device."""
    require(find_spec("dpctl") and find_spec("dpnp"), "dpctl and dpnp")
    import dpctl

    devices = dpctl.get_devices(backend="opencl", device_type="cpu")
    require(devices, "intel-opencl-rt")
    return devices[0]


def joined(sources):
    """Many kernels as one text, which compiles far sooner. They are renamed kernel_0, kernel_1 and so on."""
    renamed = []
    for index, source in enumerate(sources):
        own = r"\bmma_(?=(?:[abcd]|scale_[ab]|index|[MNK]|BLOCKS|mma)(?:\b|_))|(?<=MMA_HAS_)"
        renamed.append(re.sub(own, f"atom{index}_", source).replace(ENTRY, f"kernel_{index}"))
    return "#undef DEPTH\n#undef NEXT_STAGE\n".join(renamed)
