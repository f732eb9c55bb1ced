"""Catching products in PyTorch's dispatcher, whose modes follow a backward pass onto autograd's threads."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from .attention import attention
from .engine import Engine, NotCoveredError, Tensor
from .products import PRODUCTS

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# Words in the names of operators that multiply matrices inside, and of those that only sound like it.
_PRODUCT_WORDS = re.compile(
    r"q?conv|convolution|\w*(add|sp|b|pack|int\d)mm|mm|matmul|q?linear|trilinear|attention|transformer|rnn|lstm|gru|euclidean"
)
_OTHER_WORDS = re.compile(r"upsample|cell|prepack|unpack|reorder|flatten|search")


@cache
def _hides_products(operator: Any) -> bool:
    words = re.split(r"_|\dd", operator.overloadpacket.__name__)
    return any(map(_PRODUCT_WORDS.fullmatch, words)) and not any(map(_OTHER_WORDS.fullmatch, words))


@cache
def _is_composite(operator: Any) -> bool:
    """Whether it is only a name for other operators. Autograd takes those apart, but inference mode skips autograd."""
    name, has_kernel = operator.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    kernels = torch._C._dispatch_has_kernel(name) and [has_kernel(name, key) for key in (_COMPOSITE, "CPU", "CUDA")]
    return kernels == [True, False, False]


class Emulation(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.engine = engine

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # a tensor subclass goes first, and comes back here with plain tensors
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            return operator(*args, **kwargs)
        if operator.namespace == "aten" and name.removesuffix("_") in PRODUCTS:
            try:
                return self._product(name, tensors, args, dict(kwargs))
            except NotCoveredError as error:
                reason = str(error)
        elif _is_composite(operator) and not any(tensor.is_nested for tensor in tensors):
            with self:
                return (
                    _attend(*args, **kwargs) if operator is _ATTENTION else operator._op_dk(_COMPOSITE, *args, **kwargs)
                )
        elif _hides_products(operator):
            reason = "it multiplies inside a kernel of its own"
        else:
            return operator(*args, **kwargs)
        with torch._C._DisableTorchDispatch() if _emulation() else ExitStack():  # an outer block must not take it
            result = operator(*args, **kwargs)
        self.engine.pass_over(name, reason)
        return result

    def _product(self, name: str, tensors: list[Tensor], args: Any, kwargs: dict[str, Any]) -> Tensor:
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors):
            raise NotCoveredError("only dense tensors are emulated")
        out = args[0] if name.endswith("_") else kwargs.pop("out", None)
        result = PRODUCTS[name.removesuffix("_")](partial(self.engine.multiply, name), *args, **kwargs)
        if out is None:
            return result
        if out.dtype != result.dtype or (name.endswith("_") and out.shape != result.shape):
            raise NotCoveredError("the output's type or shape does not match")
        return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def _emulation() -> Emulation | None:
    """This thread's innermost."""
    return next((mode for mode in reversed(_get_current_dispatch_mode_stack()) if isinstance(mode, Emulation)), None)


def _attend(*args: Any, **kwargs: Any) -> Tensor:
    """What is not covered goes PyTorch's way, and is reported as the operators that it turns into."""
    if mode := _emulation():
        try:
            return attention(mode.engine, *args, **kwargs)
        except NotCoveredError:
            pass
    return _ATTENTION._op_dk(_COMPOSITE, *args, **kwargs)


_lock, _users, _undo = threading.Lock(), 0, ExitStack()


@contextmanager
def unfused_attention() -> Iterator[None]:
    """Take attention before PyTorch picks a fused kernel for it. That holds for the process, so users are counted."""
    global _users
    with _lock:
        if not _users:
            library = _undo.enter_context(torch.library._scoped_library("aten", "IMPL"))
            for key in ("AutogradCPU", "AutogradCUDA", "AutogradXPU"):
                library.impl(_ATTENTION, _attend, key)
            _undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()
