"""`capture` and `audit`: a model runs on a real GPU, and each of its products is recomputed beside it."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

from ..analysis.matching.identification import identify
from ..api import home_of
from ..errors import BackendError, FileError
from ..isa import Atom
from ..runtime import Schedule
from ..spec.catalog import PathLike, get_arch
from ..support import share, whole_number
from ..support.files import check_writable
from .block import Block
from .checks import Checks, differing, samples_of
from .engine import Choice, Engine, Result
from .product import Product, describe
from .profile import Kernel, Profile
from .report import NotEmulatedWarning, Report, Tensor

_LINES = 16  # rows and columns of each product that are recomputed by default
_MOST_LINES = 128  # of a product that can be identified only by its result
_OWN_OPTIONS = ("alpha", "beta", "out_type")  # each call gives these


class Audit:
    """True if every output that was recomputed has the bits that it should. Counts are by operator and shapes."""

    def __init__(self, emulation: Report, checks: Checks, kernels: dict[str, Kernel | None]) -> None:
        self.emulation, self._checks, self._kernels = emulation, checks, kernels

    @property
    def checked(self) -> Counter[str]:
        return self._checks.settled()[0]

    @property
    def wrong(self) -> Counter[str]:
        """Outputs of a kernel that is known."""
        return self._differing(is_known=True)

    @property
    def unexplained(self) -> Counter[str]:
        """Outputs of one that follows no known order."""
        return self._differing(is_known=False)

    def _differing(self, is_known: bool) -> Counter[str]:
        counts = self._checks.settled()[1]
        return Counter({key: n for key, n in counts.items() if (self._kernels.get(key) is not None) == is_known})

    def __bool__(self) -> bool:
        return bool(self.checked) and not (self.wrong or self.unexplained)

    def __repr__(self) -> str:
        lines = [
            f"Recomputed as {self.emulation.arch}: {self.checked.total():,} outputs of {len(self.checked):,} operators."
        ]
        headings = "Wrong bits:", "No known order gives these bits, so the kernel is wrong or of a new kind:"
        for heading, counts in zip(headings, (self.wrong, self.unexplained), strict=True):
            lines += [heading] if counts else []
            lines += [f"  {key}: {share(count, self.checked[key], 'output')}" for key, count in counts.items()]
        return "\n".join([*lines, *(["No bit differs."] if self else []), *self.emulation.gaps()])


class Auditor(Engine):
    """Each operator gives its real result. One that the profile lacks is identified first."""

    def __init__(self, profile: Profile, lines: int, seed: int | None) -> None:
        super().__init__(profile.arch, profile=profile)
        self.kernels, self.checks, self.other_operators = profile.kernels, Checks(lines, seed), False
        self.audit = Audit(self.report, self.checks, self.kernels)
        self._call = threading.local()  # of the operator that is running: its real result, and its key

    def run(self, operator: str, compute: Callable[[Engine], Result], real: Callable[[], Result]) -> Result:
        call = self._call
        if getattr(call, "result", None) is not None:  # the products within attention's math backend
            return real()
        call.result, call.key, call.is_checked = real(), None, False
        try:
            with torch.set_grad_enabled(False):
                expected = compute(self)
                if not call.is_checked:
                    shapes = " ".join(describe(x) for x in getattr(real, "args", ()) if isinstance(x, torch.Tensor))
                    for x, y in zip(tree_leaves(call.result), tree_leaves(expected), strict=True):
                        if x is not None and y is not None:
                            self.checks.compare(call.key or f"{operator} {shapes}", x, y)
            return call.result
        finally:
            call.result = None

    def will_run(self, key: str) -> None:
        self._call.key = key

    def kernel_for(self, key: str, find: Callable[[], Kernel | None]) -> Kernel | None:
        if key not in self.kernels:
            self.kernels[key] = find()
        return self.kernels[key]

    def multiply(self, operator: str, product: Product) -> Tensor:
        choice, call = self.kernel_of(operator, product), self._call
        call.key = choice.key
        if not product.is_result or not product.multiply_adds:
            return self.apply_kernel(operator, product, choice)
        self.checks.sample(choice.key, product, call.result, partial(self._recompute, operator, choice))
        call.is_checked = True
        return call.result

    def _recompute(self, operator: str, choice: Choice, samples: Product) -> Tensor:
        d = self.apply_kernel(operator, samples, choice)
        self.note(operator, choice.atom, 0, choice.origin, products=len(d) - 1)  # the batch was noted as one
        return d

    def find_kernel(self, product: Product, atom: Atom, schedule: Schedule) -> Kernel | None:
        if not product.is_result or not product.multiply_adds:
            return None
        known = {"among": self.arch.name, **product.options}
        if product.again:
            found = identify(**product.operands, observed=product.again, **known)
        else:
            sample, actual = next(samples_of(product, _MOST_LINES, self.checks.rng)).of(product, self._call.result)
            if not differing(actual, self.apply_kernel("", sample, Choice(atom, schedule, "assumed", ""))):
                return {"atom": atom.name, **schedule.texts}
            found = identify(**sample.operands, observed=actual, **known)
        if not found:
            return None
        side = found.best.side.having(**dict.fromkeys(_OWN_OPTIONS))
        return {name: side.options[name] for name in side.options.keys() & {"atom", "type"}} | side.schedule.texts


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
def _auditing(profile: Profile, lines: int, seed: int | None) -> Iterator[Audit]:
    engine = Auditor(profile, whole_number(lines, "lines"), seed)
    with Block(engine).open():
        yield engine.audit
    engine.checks.settled()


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
    with _auditing(profile, _LINES, 0) as found:
        yield found
    profile.save(file)
    unknown = [key for key, kernel in profile.kernels.items() if kernel is None]
    if inexact := dict.fromkeys([*found.wrong, *found.unexplained, *unknown]):
        warnings.warn(
            "\n  ".join(["The profile may not give this GPU's bits for:", *inexact]), NotEmulatedWarning, stacklevel=3
        )


@contextmanager
def audit(
    *, profile: PathLike | None = None, lines: int = _LINES, seed: int | None = None, arch: str | None = None
) -> Iterator[Audit]:
    """Recompute where `lines` random rows and columns of each product meet, and all of other operators' outputs.

    The model runs as usual. A kernel that `profile` lacks is identified first, so only a profile from a sound GPU
    shows a fault that every call has. Print what this gives.
    """
    with _auditing(_present_gpu(arch) if profile is None else Profile.load(profile), lines, seed) as found:
        yield found
