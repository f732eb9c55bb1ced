"""The engine of `audit` and `capture`, which recomputes operators beside the real ones."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ..analysis.matching.identification import identify
from ..isa import Atom
from ..runtime import Schedule
from ..spec.catalog import generation
from ..support import track
from ..support.progress import shown_on_a_terminal
from .audit_report import Audit
from .boxes import Box, random_box
from .budget import Budget
from .checks import Checks, differing, stream_number
from .engine import Choice, Engine, Result
from .product import Product, describe
from .profile import Kernel, Profile
from .report import Tensor
from .sampling import one_sample

_MOST_LINES = 128  # of a product that can be identified only by its result
_MOST_SHORTCUTS = 4096
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_OWN_OPTIONS = ("alpha", "beta", "out_type")  # each call gives these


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


class _Sampled(NamedTuple):
    """A product whose operands are some of the operator's arguments, as they stand."""

    queue: str
    places: list[int]  # among the arguments
    multiply_adds: int
    outputs: int


class _Budgeted(NamedTuple):
    """What a budget asks about a convolution or attention."""

    name: str
    multiply_adds: int
    can_be_cut: bool


class _Running(threading.local):
    call: Any = None
    args: Any = ()  # of the call that `watch` sent the long way
    shortcut: _Sampled | _Budgeted | None = None  # which that call found
    share: float = 0  # of it, if the budget has already been asked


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
        self._shortcuts: dict[tuple[Any, ...], _Sampled | _Budgeted] = {}

    def watch(
        self, operator: Any, args: Any, kwargs: Any, real: Callable[[], Result], way: Callable[[], Result]
    ) -> Result:
        """A call that is like an earlier one in all but its data is only sampled, or passed over by the budget."""
        running, budget = self._running, self.budget
        if running.call or budget is None or (alike := self._traits(operator, args, kwargs)) is None:
            return way()
        known, share = self._shortcuts.get(alike), 0.0
        if isinstance(known, _Sampled):
            result = real()
            if self.checks.sample_again(known.queue, [*map(args.__getitem__, known.places), result]):
                budget.earn(known.multiply_adds)
                with self._lock:
                    self.audit.outputs += known.outputs
                return result
        elif known and not (share := budget.share(*known, self.rng)):
            return self._counted(real())
        running.args, running.shortcut, running.share = args, None, share
        try:
            result = way()
        finally:
            running.args, running.share = (), 0
        if len(self._shortcuts) >= _MOST_SHORTCUTS:
            self._shortcuts.clear()
        if running.shortcut and not operator._schema.is_mutable:
            self._shortcuts[alike] = running.shortcut
        return result

    def _traits(self, operator: Any, args: Any, kwargs: Any) -> tuple[Any, ...] | None:
        """None for a call that always goes the long way. A product's second argument is a factor."""
        if len(args) < 2 or not isinstance(factor := args[1], torch.Tensor):
            return None
        try:
            traits = [*map(_traits_of, args), *kwargs, *map(_traits_of, kwargs.values())]
            return id(operator), stream_number(factor), self.switches(factor.dtype), generation(), *traits
        except (TypeError, RuntimeError):  # a tensor of a subclass, or one without strides or a device
            return None

    def _counted(self, result: Result) -> Result:
        with self._lock:
            self.audit.outputs += sum(x.numel() for x in _each(result) if x is not None)
        return result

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
        return self._counted(call.result)

    def _compare(self, name: str, actual: Any, expected: Any) -> None:
        for x, y in zip(_each(actual), _each(expected), strict=True):
            if x is not None and y is not None:
                self.checks.compare(name, x, y)

    def compute(
        self, key: str, multiply_adds: int, grains: Sequence[int], part: Callable[[Box | None], Result]
    ) -> Result:
        running, call = self._running, self._running.call
        call.key, call.is_settled = key, True
        running.shortcut = asked = _Budgeted(call.name, multiply_adds, bool(grains))
        share = running.share or (self.budget.share(*asked, self.rng) if self.budget else 1)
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
        recompute = partial(self._recompute, operator, choice)
        queue = self.checks.sample(choice.key, product, call.result, self.lines, recompute)
        places = [[at for at, x in enumerate(self._running.args) if x is each] for each in product.operands.values()]
        if all(len(each) == 1 for each in places):
            self._running.shortcut = _Sampled(queue, [at for (at,) in places], multiply_adds, call.result.numel())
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
            sample, actual = one_sample(product, self._running.call.result, _MOST_LINES, self.rng)
            usual = Choice(atom, self.for_result(schedule, product.out_type), "assumed", "")
            if not differing(actual, self.apply_kernel("", sample, usual)):
                return ({"type": "f32"} if atom.family == "scalar" else {"atom": atom.name}) | schedule.texts
            found = identify(**sample.operands, observed=actual, **known)
        if not found:
            return None
        side = found.best.side.having(**dict.fromkeys(_OWN_OPTIONS))
        return {name: side.options[name] for name in side.options.keys() & {"atom", "type"}} | side.schedule.texts


def _traits_of(argument: Any) -> Any:
    if type(argument) in _PLAIN_TENSORS:
        return argument.shape, argument.stride(), argument.dtype, argument.layout, argument.device
    if isinstance(argument, torch.Tensor):
        raise TypeError
    return tuple(map(_traits_of, argument)) if isinstance(argument, list) else repr(argument)


def _each(result: Any) -> Sequence[Tensor]:
    return result if isinstance(result, tuple | list) else (result,)
