"""Catching products in PyTorch's dispatcher, whose modes follow a backward pass onto autograd's threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack, _pop_mode, _push_mode
from torch.utils.flop_counter import flop_registry

from .attention import attention
from .convolution import CONVOLUTIONS
from .cuda_operators import FUSED_ON_CUDA, KnownOperator, as_on_the_gpu, known_operator
from .engine import Engine, NotCoveredError
from .operators import COMPOSITE, hides_products, is_composite, is_product
from .products import PRODUCTS
from .report import Tensor
from .results import Results, may_join_a_graph

ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


class _Running(threading.local):
    """PyTorch takes a mode off its stack while the mode runs a kernel, so this remembers it."""

    mode: "Emulation | None" = None
    is_passed_over = False
    has_called = False  # one of our kernels


running = _Running()
watchers: list["Emulation"] = []  # at most one, which is on no stack, and takes the products that no mode does


class Emulation(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, engine: Engine, results: Results) -> None:
        super().__init__()
        self.engine, self.results = engine, results
        self.is_open = True  # a thread that outlives its block still has the mode

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.is_open or (types and is_tracing()):
            return operator(*args, **kwargs)
        for kind in types:
            if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                with self.pushed():  # a tensor subclass goes first, and comes back here with plain tensors
                    result = kind.__torch_dispatch__(operator, types, args, kwargs)
                break
        else:
            result = _way_of(operator)(self, args, kwargs)
        if may_join_a_graph(args):
            self.results.add(result)
        return result

    @contextmanager
    def pushed(self) -> Iterator[None]:
        """Like `with self`, which also sets flags of the process and so is not for several threads."""
        _push_mode(self)
        try:
            yield
        finally:
            _pop_mode()

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return _way_of(operator)(self, args, kwargs)

    def watch(self, kernel: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Run a kernel as usual, but for any product that it hands back to PyTorch's dispatcher."""
        inner = running.mode
        running.mode = inner or self
        try:
            return kernel(*args, **kwargs)
        finally:
            running.mode = inner


Way = Callable[[Emulation, Any, dict[str, Any]], Any]  # takes an operator's arguments and keywords


@cache
def _way_of(operator: Any) -> Way:
    """A small model's time is mostly Python's, so all that the operator alone decides is decided once."""
    kernel = getattr(operator, "_op", operator)
    if is_composite(operator):
        return partial(_take_apart, operator)
    if is_product(operator) or hides_products(operator):
        return partial(_multiply, operator)
    if known := known_operator(operator):
        return partial(_run_known, known, kernel)
    if operator.namespace == "aten" and (operator.is_view or torch.Tag.pointwise in operator.tags):
        return lambda mode, args, kwargs: kernel(*args, **kwargs)
    return lambda mode, args, kwargs: mode.watch(kernel, args, kwargs)


def _run_known(known: KnownOperator, kernel: Any, mode: Emulation, args: Any, kwargs: dict[str, Any]) -> Any:
    if running.mode in (None, mode) and not running.is_passed_over and known.may_differ(mode.engine, args, kwargs):
        return known.as_on_the_gpu(mode.engine, partial(mode.watch, kernel, args, kwargs), args, kwargs)
    return mode.watch(kernel, args, kwargs)


def _take_apart(operator: Any, mode: Emulation, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(x.is_nested or x.is_meta for x in _tensors(args)):
        return (
            _multiply(operator, mode, args, kwargs) if hides_products(operator) else mode.watch(operator, args, kwargs)
        )
    _push_mode(mode)
    try:
        return WHOLE[operator](*args, **kwargs) if operator in WHOLE else operator._op_dk(COMPOSITE, *args, **kwargs)
    finally:
        _pop_mode()


def _multiply(operator: Any, mode: Emulation, args: Any, kwargs: dict[str, Any]) -> Any:
    is_dense = True
    for x in _tensors(args):
        if x.is_meta:
            return mode.watch(operator, args, kwargs)
        if x._is_zerotensor():  # forward mode's tangent of a constant, which `dot` answers without multiplying
            return _unseen(operator, *args, **kwargs)
        is_dense = is_dense and x.layout is torch.strided and not x.is_nested
    name, reason = operator.overloadpacket.__name__, "it multiplies inside a kernel of its own"
    if is_product(operator) or operator in CONVOLUTIONS:
        try:
            if is_dense:
                return _product(mode.engine, operator, name, args, dict(kwargs))
            reason = "only dense tensors are emulated"
        except NotCoveredError as error:
            reason = str(error)
    result = _unseen(operator, *args, **kwargs)
    mode.engine.pass_over(name, reason, _multiply_adds(operator, args, kwargs, result) if is_dense else None)
    return result


def _product(engine: Engine, operator: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
    name_alone = name.removesuffix("_")
    if name_alone not in PRODUCTS:
        return _unseen(engine.run, name, lambda on: CONVOLUTIONS[operator](on, *args), partial(operator, *args))
    out = args[0] if name.endswith("_") else kwargs.pop("out", None)
    real = partial(getattr(torch.ops.aten, name_alone), *args, **kwargs)
    result = _unseen(engine.run, name, lambda on: PRODUCTS[name_alone](on, name_alone, *args, **kwargs), real)
    if out is None:
        return result
    if out.dtype != result.dtype or (name.endswith("_") and out.shape != result.shape):
        raise NotCoveredError("the output's type or shape does not match")
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def _multiply_adds(operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int | None:
    """By PyTorch's own count, where it has one."""
    if count := flop_registry.get(operator.overloadpacket):
        with suppress(AssertionError):  # its formulas refuse some valid calls, such as gradients of grouped heads
            return count(*args, **kwargs, out_val=result) // 2
    return None


def _tensors(args: Any) -> list[Tensor]:
    return [arg for arg in args if isinstance(arg, torch.Tensor)]


def passing_over(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An operator is reported once, and the products inside it are left alone."""
    before, running.is_passed_over = running.is_passed_over, True
    try:
        return function(*args, **kwargs)
    finally:
        running.is_passed_over = before


def _unseen(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """By this block, and by any outer one."""
    if not (torch._C._len_torch_dispatch_stack() and emulations()):
        return passing_over(function, *args, **kwargs)
    with torch._C._DisableTorchDispatch():
        return passing_over(function, *args, **kwargs)


def emulations() -> list[Emulation]:
    """Those on this thread's stack, the innermost last."""
    return [mode for mode in _get_current_dispatch_mode_stack() if isinstance(mode, Emulation) and mode.is_open]


def is_tracing() -> bool:
    """Whether operators are being recorded or given fake tensors, as by torch.export, and not run."""
    return any(mode.is_infra_mode() for mode in _get_current_dispatch_mode_stack())


def current_emulation() -> Emulation | None:
    return next(reversed(emulations()), running.mode) if torch._C._len_torch_dispatch_stack() else running.mode


def attend(*args: Any, **kwargs: Any) -> Tensor:
    """What is not covered goes PyTorch's way, and is reported as the operators that it turns into."""
    if (mode := current_emulation() or next(iter(watchers), None)) and not running.is_passed_over:
        try:
            real = partial(_unseen, ATTENTION._op_dk, COMPOSITE, *args, **kwargs)
            way = partial(mode.engine.run, "attention", lambda engine: attention(engine, *args, **kwargs), real)
            return mode.engine.watch(ATTENTION, args, kwargs, real, way)
        except NotCoveredError:
            pass
    return ATTENTION._op_dk(COMPOSITE, *args, **kwargs)


def _fuse(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An operator that has one kernel on CUDA, but is several on a CPU. Those give it its gradient."""
    mode, usual = current_emulation(), partial(operator._op_dk, COMPOSITE, *args, **kwargs)
    if mode and not (is_tracing() or torch._C._is_tracing()):
        return as_on_the_gpu(mode.engine, operator, usual, args, kwargs)
    return usual()


# What autograd would take apart before any mode saw it.
WHOLE: dict[Any, Callable[..., Any]] = {ATTENTION: attend, **{each: partial(_fuse, each) for each in FUSED_ON_CUDA}}
