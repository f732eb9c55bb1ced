"""`compare`: where a model's results on two chips part, and whether it matters."""

import math
from collections.abc import Callable, Mapping, Sequence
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
from ..support import spell_keywords
from .block import Block
from .comparison_report import Comparison, Layer, Outcome
from .engine import Engine, Result
from .product import Product
from .report import Tensor

_ANOTHER_ORDER = Schedule(split_k=2)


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
    own, other, noise = (engine.run_model(model, inputs) for engine in engines)
    layers = [
        Layer(
            name,
            errors.relative,
            errors.differing,
            *(Errors.between(own[name], run.get(name)).relative for run in (other, noise)),
        )
        for name, errors in engines[0].own_errors.items()
        if name in own
    ]
    labels = [side if isinstance(side, str) else spell_keywords(keywords_of(side)) for side in between]
    outcomes = [_outcome(own[""], run[""]) for run in (other, noise)]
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
        if second is None or first.shape != second.shape:  # the runs took different paths, as experts may
            return cls(math.nan, 1)
        x, y = first.double(), second.double()
        finite, unlike = x.isfinite() & y.isfinite(), x.view(torch.int64) != y.view(torch.int64)
        return cls(float((x - y)[finite].square().sum()), float(x[finite].square().sum()), int(unlike.sum()))

    @property
    def relative(self) -> float:
        return math.sqrt(self.squared / self.size) if self.size else math.inf if self.squared else 0.0


def _outcome(first: Tensor, second: Tensor) -> Outcome:
    errors, x, y = Errors.between(first, second), first.double(), second.double()
    apart = torch.where((x == y) | (x.isnan() & y.isnan()), 0, (x - y).abs().nan_to_num(math.inf, math.inf))
    tops = [torch.atleast_1d(each).argmax(-1) for each in (x, y)]
    flips = int((tops[0] != tops[1]).sum())
    return Outcome(first.numel(), errors.differing, errors.relative, float(apart.max()), tops[0].numel(), flips)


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
        self._running: list[str] = []
        self._last: tuple[str, Product] | None = None

    def run_model(self, model: Any, inputs: Any) -> dict[str, Tensor]:
        """The outputs of the modules that multiply, and under "" the model's."""
        outputs: dict[str, list[Tensor]] = {}

        def leave(name: str, module: Any, args: Any, result: Any) -> None:
            self._running.pop()
            if name in self.own_errors and (chief := _chief(result)) is not None:
                outputs.setdefault(name, []).append(chief.flatten().clone())

        args, keywords = (
            ((), inputs) if isinstance(inputs, Mapping) else (inputs if isinstance(inputs, tuple) else (inputs,), {})
        )
        block = Block(self)
        with ExitStack() as stack, torch.no_grad(), torch.random.fork_rng():
            for name, module in model.named_modules():
                stack.callback(setattr, module, "training", module.training)
                stack.enter_context(module.register_forward_pre_hook(lambda *_, name=name: self._running.append(name)))
                stack.enter_context(module.register_forward_hook(partial(leave, name)))
                module.training = False
            # A model may write into its inputs, as into a cache.
            args, keywords = tree_map(
                lambda x: x.clone() if isinstance(x, torch.Tensor) else deepcopy(x), (args, dict(keywords))
            )
            with block.open():
                result = _chief(model(*args, **keywords))
        block.tell_gaps(stacklevel=4)
        if result is None:
            raise ArgumentError("The model returned no float tensor, so there is nothing to compare.")
        return {name: torch.cat(each) for name, each in outputs.items()} | {"": result}

    def multiply(self, operator: str, product: Product) -> Tensor:
        self._last = operator, product
        return super().multiply(operator, product)

    def run(self, operator: str, compute: Callable[[Engine], Result], real: Callable[[], Result]) -> Result:
        self._last, name = None, self._running[-1] if self._running else ""
        result = compute(self)
        errors = Errors() if self.rival is None else Errors.between(result, compute(self.rival))
        self.own_errors[name] = Errors._make(map(sum, zip(self.own_errors.get(name, Errors()), errors, strict=True)))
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
