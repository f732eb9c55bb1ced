"""`capture` and `audit`: a model runs on a real GPU, and each of its products is recomputed beside it."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..analysis.matching.identification import identify
from ..api import home_of
from ..errors import BackendError, FileError
from ..isa import Atom
from ..runtime import Schedule
from ..spec.catalog import PathLike, get_arch
from ..support import share, track, whole_number
from ..support.files import check_writable
from ..support.progress import shown_on_a_terminal
from .block import Block
from .boxes import Box, random_box
from .budget import Budget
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
        self.outputs = 0  # of all calls, whether they were recomputed or not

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
        outputs = f"{self.checked.total():,} of {self.outputs:,} outputs"
        lines = [f"Recomputed as {self.emulation.arch}: {outputs}, of {len(self.checked):,} operators."]
        headings = "Wrong bits:", "No known order gives these bits, so the kernel is wrong or of a new kind:"
        for heading, counts in zip(headings, (self.wrong, self.unexplained), strict=True):
            lines += [heading] if counts else []
            lines += [f"  {key}: {share(count, self.checked[key], 'output')}" for key, count in counts.items()]
        return "\n".join([*lines, *(["No bit differs."] if self else []), *self.emulation.gaps()])


@dataclass
class _Call:
    """Of the operator that is running."""

    operator: str
    real: Any  # the function, with its arguments
    result: Any
    key: str = ""  # in the profile
    is_settled: bool = False  # whether it needs no further check

    @property
    def name(self) -> str:
        tensors = (x for x in getattr(self.real, "args", ()) if isinstance(x, torch.Tensor))
        return self.key or " ".join([self.operator, *map(describe, tensors)])


class _Running(threading.local):
    call: Any = None


class Auditor(Engine):
    """Each operator gives its real result. One that the profile lacks is identified first.

    Without `lines`, all of each product is recomputed, and without a `budget`, all of other operators.
    """

    changes_results = False

    def __init__(self, profile: Profile, lines: int | None, budget: Budget | None, seed: int | None) -> None:
        super().__init__(profile.arch, profile=profile)
        self.kernels, self.lines, self.budget, self.other_operators = profile.kernels, lines, budget, False
        self.rng, self._running = np.random.default_rng(seed), _Running()
        self.checks = Checks(self.rng)
        self.audit = Audit(self.report, self.checks, self.kernels)

    def run(self, operator: str, compute: Callable[[Engine], Result], real: Callable[[], Result]) -> Result:
        if self._running.call:  # the products within attention's math backend
            return real()
        call = self._running.call = _Call(operator, real, real())
        try:
            with torch.set_grad_enabled(False):
                expected = compute(self)
                if not call.is_settled:
                    self._compare(call.name, call.result, expected)
        finally:
            self._running.call = None
        with self._lock:
            self.audit.outputs += sum(x.numel() for x in _each(call.result) if x is not None)
        return call.result

    def _compare(self, name: str, actual: Any, expected: Any) -> None:
        for x, y in zip(_each(actual), _each(expected), strict=True):
            if x is not None and y is not None:
                self.checks.compare(name, x, y)

    def compute(
        self, key: str, multiply_adds: int, grains: Sequence[int], part: Callable[[Box | None], Result]
    ) -> Result:
        call = self._running.call
        call.key, call.is_settled = key, True
        share = self.budget.share(call.name, multiply_adds, bool(grains), self.rng) if self.budget else 1
        if share >= 1:
            self._compare(call.name, call.result, part(None))
        elif share:
            box = random_box(call.result.shape[: len(grains)], grains, share, self.rng)
            self._compare(call.name, call.result[box], part(box))
        return call.result

    def kernel_for(self, key: str, find: Callable[[], Kernel | None]) -> Kernel | None:
        if key not in self.kernels:
            with shown_on_a_terminal(), track(1, f"Identifying {key}"):
                self.kernels[key] = find()
        return self.kernels[key]

    def multiply(self, operator: str, product: Product) -> Tensor:
        choice, call = self.kernel_of(operator, product), self._running.call
        call.key, multiply_adds = choice.key, product.multiply_adds
        if not (self.lines and product.is_result and multiply_adds):
            return self.apply_kernel(operator, product, choice)
        self.checks.sample(choice.key, product, call.result, self.lines, partial(self._recompute, operator, choice))
        if self.budget:
            self.budget.earn(multiply_adds)
        call.is_settled = True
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
            sample, actual = next(samples_of(product, _MOST_LINES, self.rng)).of(product, self._running.call.result)
            usual = Choice(atom, self.for_result(schedule, product.out_type), "assumed", "")
            if not differing(actual, self.apply_kernel("", sample, usual)):
                return ({"type": "f32"} if atom.family == "scalar" else {"atom": atom.name}) | schedule.texts
            found = identify(**sample.operands, observed=actual, **known)
        if not found:
            return None
        side = found.best.side.having(**dict.fromkeys(_OWN_OPTIONS))
        return {name: side.options[name] for name in side.options.keys() & {"atom", "type"}} | side.schedule.texts


def _each(result: Any) -> Sequence[Tensor]:
    return result if isinstance(result, tuple | list) else (result,)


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
    engine.checks.settled()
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
    engine.checks.settled()
