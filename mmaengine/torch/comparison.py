"""`compare`: where a model's results on two chips part, and whether it matters."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map

from ..analysis.differences.comparison import explain
from ..analysis.differences.report import Explanation
from ..analysis.problem import Side
from ..analysis.sides import keywords_of
from ..errors import ArgumentError
from ..runtime import Schedule
from ..support import ceil_div, slices, spell_keywords, track
from ..support.progress import shown_on_a_terminal
from .block import Block
from .comparison_report import Comparison, Layer, Outcome
from .engine import Engine, Result
from .product import Product
from .report import Tensor

_ANOTHER_ORDER = Schedule(split_k=2)
_AT_ONCE = 1 << 17  # elements


def compare(model: Any, inputs: Any, *, between: Sequence[Any], tf32: bool | None = None) -> Comparison:
    """Run a module as two chips would, and as the first would with another order of K. Print what this returns.

    `inputs` is one argument, a tuple of them, or a dict of keywords. A side is an architecture, with any schedule, as
    in "H100,split_k=4". Only the matrix engines differ between the sides. The model runs in eval mode, unchanged.
    """
    if not isinstance(model, torch.nn.Module):
        raise ArgumentError(f"model is a {type(model).__name__}; expected a torch.nn.Module.")
    if not isinstance(between, list | tuple) or len(between) != 2:
        raise ArgumentError(f"between is {between!r}; expected two sides, such as ('H100', 'MI300X').")
    first, second = (_settings(side, tf32) for side in between)
    reordered = first | {
        "schedule": first["schedule"].under(_ANOTHER_ORDER if not first["schedule"].has_parts else Schedule(split_k=3))
    }
    engines = [_Tracked(**settings) for settings in (first, second, reordered)]
    engines[0].rival = _Tracked(**second)
    with shown_on_a_terminal(), track(4 * sum(1 for _ in model.modules()), "Comparing") as advance:
        own = _Outputs(model, inputs, engines[0], lambda: advance(2))  # with its rival, it does twice the work
        other, noise = (_Outputs(model, inputs, engine, lambda: advance(1), own) for engine in engines[1:])
    layers = [
        Layer(name, errors.relative, errors.differing, other.error_of(name), noise.error_of(name))
        for name, errors in engines[0].own_errors.items()
        if name in own.calls
    ]
    labels = [side if isinstance(side, str) else spell_keywords(keywords_of(side)) for side in between]
    outcomes = [_outcome(own.result, run.result) for run in (other, noise)]
    reports = engines[0].report, engines[1].report
    return Comparison(
        (labels[0], labels[1]), tuple(layers), outcomes[0], outcomes[1], reports, engines[0].explain_first
    )


def _settings(side: Any, tf32: bool | None) -> dict[str, Any]:
    keywords = keywords_of(side)
    if "arch" not in keywords or "atom" in keywords:
        raise ArgumentError(f"A side is {side!r}; expected an architecture, such as 'H100'.")
    arch, schedule = keywords.pop("arch"), keywords.pop("schedule", None)
    return {"arch": arch, "tf32": tf32, "schedule": Schedule.of(schedule, keywords)}


class Errors(NamedTuple):
    """Sums over the outputs where both results are finite."""

    squared: float = 0
    size: float = 0
    differing: int = 0

    @classmethod
    def between(cls, first: Tensor, second: Tensor) -> "Errors":
        if first.shape != second.shape:  # the runs took different paths, as experts may
            return _INCOMPARABLE
        total = cls()
        for x, y in _in_pieces(first.flatten(), second.flatten()):
            differing = int((x.view(torch.int64) != y.view(torch.int64)).count_nonzero())
            squared, size = float((x - y).square_().sum()), float(x.square().sum())
            if not math.isfinite(squared + size):
                finite = x.isfinite() & y.isfinite()
                squared, size = float((x - y)[finite].square().sum()), float(x[finite].square().sum())
            total = total.plus(cls(squared, size, differing))
        return total

    def plus(self, other: "Errors") -> "Errors":
        return Errors._make(map(sum, zip(self, other, strict=True)))

    @property
    def relative(self) -> float:
        return math.sqrt(self.squared / self.size) if self.size else math.inf if self.squared else 0.0


_INCOMPARABLE = Errors(math.nan, 1)


def _in_pieces(first: Tensor, second: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Along the first axis, as float64."""
    for piece in slices(len(first), ceil_div(_AT_ONCE if first.is_cpu else 64 * _AT_ONCE, first.shape[1:].numel())):
        yield first[piece].double(), second[piece].double()


def _outcome(first: Tensor, second: Tensor) -> Outcome:
    errors, width = Errors.between(first, second), first.shape[-1:].numel()
    if first.shape != second.shape:
        raise ArgumentError(
            f"The model's output has shape {tuple(first.shape)} in one run, and {tuple(second.shape)} in another."
        )
    largest, flips = 0.0, 0
    for x, y in _in_pieces(first.reshape(-1, width), second.reshape(-1, width)):
        apart = torch.where((x == y) | (x.isnan() & y.isnan()), 0, (x - y).abs_().nan_to_num_(math.inf, math.inf))
        largest, flips = max(largest, float(apart.max())), flips + int((x.argmax(-1) != y.argmax(-1)).sum())
    return Outcome(first.numel(), errors.differing, errors.relative, largest, first.numel() // width, flips)


def _chief(result: Any) -> Tensor:
    """The logits, or else the first float tensor."""
    leaves = tree_leaves(getattr(result, "logits", result))
    return next((x for x in leaves if isinstance(x, torch.Tensor) and x.is_floating_point() and x.numel()), None)


class _Tracked(Engine):
    """It knows which module is running. A `rival` repeats each operator on the same inputs."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.other_operators, self.attention_kernel = False, "cudnn"
        self.rival: Engine | None = None
        self.own_errors: dict[str, Errors] = {}  # by the innermost module, of all that multiply
        self.explain_first: Callable[[], Explanation] | None = None
        self.running: list[str] = []
        self._last: tuple[str, Product] | None = None

    def multiply(self, operator: str, product: Product) -> Tensor:
        self._last = operator, product
        return super().multiply(operator, product)

    def run(self, operator: str, compute: Callable[[Engine], Result], real: Callable[[], Result]) -> Result:
        self._last, name = None, self.running[-1] if self.running else ""
        result = compute(self)
        errors = Errors() if self.rival is None else Errors.between(result, compute(self.rival))
        self.own_errors[name] = self.own_errors.get(name, Errors()).plus(errors)
        if errors.differing and self.rival and self._last and not self.explain_first:
            self.explain_first = self._explanation(self.rival, *self._last)
        return result

    def _explanation(self, rival: Engine, operator: str, product: Product) -> Callable[[], Explanation]:
        sides = []
        for engine in (self, rival):
            atom, schedule, *_ = engine.kernel_of(operator, product)
            options = schedule.options | product.options
            sides.append(options | Side(atom).options)
        return partial(explain, **{role: x.clone() for role, x in product.operands.items()}, between=sides)


class _Outputs:
    """One run. Only the first keeps the outputs of the modules that multiply; later ones are held to those."""

    def __init__(
        self, model: Any, inputs: Any, engine: _Tracked, advance: Callable[[], None], first: "_Outputs | None" = None
    ) -> None:
        self.engine, self.first, self.advance = engine, first, advance
        self.kept: dict[tuple[str, int], Tensor] = {}
        self.calls: Counter[str] = Counter()
        self.errors: dict[str, Errors] = {}
        args, keywords = (
            ((), inputs) if isinstance(inputs, Mapping) else (inputs if isinstance(inputs, tuple) else (inputs,), {})
        )
        block = Block(engine)
        with ExitStack() as stack, torch.no_grad(), torch.random.fork_rng():
            for name, module in model.named_modules():
                stack.callback(setattr, module, "training", module.training)
                stack.enter_context(module.register_forward_pre_hook(lambda *_, name=name: engine.running.append(name)))
                stack.enter_context(module.register_forward_hook(partial(self._leave, name)))
                module.training = False
            # A model may write into its inputs, as into a cache.
            args, keywords = tree_map(
                lambda x: x.clone() if isinstance(x, torch.Tensor) else deepcopy(x), (args, dict(keywords))
            )
            with block.open():
                self.result = _chief(model(*args, **keywords))
        block.tell_gaps(stacklevel=4)
        if self.result is None:
            raise ArgumentError("The model returned no float tensor, so there is nothing to compare.")

    def _leave(self, name: str, module: Any, args: Any, result: Any) -> None:
        self.engine.running.pop()
        self.advance()
        if name in self.engine.own_errors and (chief := _chief(result)) is not None:
            call = name, self.calls[name]
            self.calls[name] += 1
            if self.first is None:
                self.kept[call] = chief.clone()
            else:
                kept = self.first.kept.get(call)
                errors = _INCOMPARABLE if kept is None else Errors.between(kept, chief)
                self.errors[name] = self.errors.get(name, Errors()).plus(errors)

    def error_of(self, name: str) -> float:
        """Relative to the first run's output."""
        return self.errors[name].relative if self.first and self.calls[name] == self.first.calls[name] else math.nan
