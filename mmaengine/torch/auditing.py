"""`capture` and `audit`: a model runs on a real GPU, and each of its products is recomputed beside it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ..api import home_of
from ..errors import BackendError, FileError
from ..spec.catalog import PathLike, get_arch
from ..support import whole_number
from ..support.files import check_writable
from .audit_report import Audit
from .auditor import Auditor
from .block import Block
from .budget import Budget
from .profile import Profile
from .report import NotEmulatedWarning

_LINES = 16  # rows and columns of each product that are recomputed by default


def _present_gpu(arch: str | None) -> Profile:
    """With no kernels yet."""
    libraries = f"torch {torch.__version__}"
    for module in (torch.cuda, torch.xpu):
        if module.is_available():
            own = home_of({"x": torch.empty(1, device=module.__name__.removeprefix("torch."))}).memory.device()
            versions = {"CUDA": torch.version.cuda, "HIP": torch.version.hip, "DNN": torch.backends.cudnn.version()}
            libraries += "".join(f", {name} {version}" for name, version in versions.items() if version)
            return Profile(get_arch(arch or own.arch or "").name, own.name, libraries)
    if arch is None:
        raise BackendError("PyTorch finds no GPU here. To examine a processor's own products, name it with arch=.")
    return Profile(get_arch(arch).name, "CPU", libraries)


@contextmanager
def capture(path: PathLike, *, arch: str | None = None) -> Iterator[Audit]:
    """Find how this GPU's libraries compute each distinct operator in the block, and write that as a profile.

    The model runs as usual. A profile of the same GPU and libraries that is already at `path` is added to.
    """
    profile, file = _present_gpu(arch), Path(path).expanduser()
    check_writable(file)
    if file.is_file() and file.stat().st_size:
        earlier = Profile.load(file)
        if (earlier.arch, earlier.device, earlier.libraries) != (profile.arch, profile.device, profile.libraries):
            raise FileError(f"{path} is a profile of {earlier.device} with {earlier.libraries}. Name another file.")
        profile = earlier
    engine = Auditor(profile, _LINES, None, 0)
    with Block(engine).open():  # as in `emulate`, since a mode can change which products an operator comes down to
        yield (found := engine.audit)
    engine.checks.close()
    profile.save(file)
    unknown = [key for key, kernel in profile.kernels.items() if kernel is None]
    if inexact := dict.fromkeys([*found.wrong, *found.unexplained, *unknown]):
        warnings.warn(
            "\n  ".join(["The profile may not give this GPU's bits for:", *inexact]), NotEmulatedWarning, stacklevel=3
        )


@contextmanager
def audit(
    *,
    profile: PathLike | None = None,
    lines: int = _LINES,
    every_output: bool = False,
    seed: int | None = None,
    arch: str | None = None,
) -> Iterator[Audit]:
    """Recompute a sample, or `every_output`, of what the GPU multiplies in the block. Print what this gives.

    The sample is where `lines` random rows and columns of each product meet, and random parts of some convolutions and
    attention. The model runs as usual. A kernel that `profile` lacks is identified first, so only a profile from a
    sound GPU shows a fault that every call has.
    """
    known = _present_gpu(arch) if profile is None else Profile.load(profile)
    if every_output:
        engine = Auditor(known, None, None, seed)
    else:
        engine = Auditor(known, whole_number(lines, "lines"), Budget(), seed)
    with Block(engine).watch():
        yield engine.audit
    engine.checks.close()
