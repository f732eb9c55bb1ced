"""Hooks that hold for the whole process, from the start of the first open block to the end of the last."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map

from .attention import flex_attention
from .dispatch import current_emulation, emulations, is_tracing
from .engine import Engine, NotCoveredError
from .kernels import Kernels

# Their functions may close over tensors, whose gradients only the compiler or plain eager autograd would find.
_TAKE_CLOSURES = ("cond", "while_loop", "scan", "associative_scan", "map_impl", "flex_attention")

_lock, _undo = threading.RLock(), ExitStack()
_users: list[Engine | None] = []
_kernels = Kernels(_users)
_uninstall = torch.compiler.disable(_undo.close)


@contextmanager
def process_hooks(engine: Engine | None) -> Iterator[None]:
    """`engine` is told of products on threads that no block reaches."""
    with _lock:
        if not _users:
            with ExitStack() as undo:
                _install(undo)
                _undo.push(undo.pop_all())
        _users.append(engine)
    try:
        yield
    finally:
        with _lock:
            _users.remove(engine)
            if not _users:
                _uninstall()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _install(undo: ExitStack) -> None:
    _kernels.install()
    undo.callback(_kernels.remove)
    undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
    torch.backends.mha.set_fastpath_enabled(False)
    # Compiled code hides its products, and the compiler gives up for good on a function that it meets under a mode.
    undo.push(torch.compiler.set_stance("force_eager"))
    _wrap(undo, threading.Thread, "start", _start_thread)
    _wrap(undo, HigherOrderOperator, "__call__", _call_higher_order)


def _wrap(undo: ExitStack, owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    method = getattr(owner, name)
    undo.callback(setattr, owner, name, method)
    setattr(owner, name, lambda *args, **kwargs: wrapper(method, *args, **kwargs))


def _start_thread(start: Callable[..., None], thread: Any) -> None:
    if modes := emulations():
        thread.run = modes[-1].pushed()(thread.run)
    start(thread)


def _call_higher_order(call: Callable[..., Any], operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """torch.cond and its like refuse to run under a mode, so their products are caught before their kernels."""
    if is_tracing():
        return call(operator, *args, **kwargs)
    if (
        operator.name() == "cond"
        and isinstance(args[0], torch.Tensor)
        and torch._C._functorch.is_batchedtensor(args[0])
    ):
        condition, if_true, if_false, operands = args  # under vmap, PyTorch too runs both branches
        return tree_map(partial(torch.where, condition.reshape(())), if_true(*operands), if_false(*operands))
    mode, kernel = current_emulation(), partial(call, operator)
    if operator.name() in _TAKE_CLOSURES:
        kernel = operator.py_kernels[torch._C.DispatchKey.CompositeExplicitAutograd]
    if mode and mode.engine.changes_results and operator.name() == "flex_attention":
        try:
            return flex_attention(mode.engine, *args, **kwargs)
        except NotCoveredError:
            pass
    with _disable_current_modes():
        if mode is None:
            return kernel(*args, **kwargs)
        result = mode.watch(kernel, args, kwargs)
    mode.results.add(result)
    return result
