"""Kernels in PyTorch's dispatcher, which every thread passes through, for what a dispatch mode cannot see."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

import torch

from .dispatch import ATTENTION, WHOLE, attend, current_emulation, passing_over, running, watchers
from .engine import Engine
from .operators import multiplying_operators

_KEYS = torch._C.DispatchKey
_LATER_KEYS = torch._C._dispatch_keyset_full_after(_KEYS.BackendSelect)


class Kernels:
    def __init__(self, engines: list[Engine | None]) -> None:
        self._engines = engines  # of the open blocks
        self._library: Any = None
        self._callers: WeakSet[threading.Thread] = WeakSet()

    def install(self) -> None:
        if self._library is not None:
            return
        # torch.library.Library would take several times as long to make and to remove these.
        self._library = torch._C._dispatch_library("IMPL", "aten", "")
        for operator, kernel in WHOLE.items():
            for key in (_KEYS.AutogradCPU, _KEYS.AutogradCUDA, _KEYS.AutogradXPU):
                self._library.impl(operator.name(), key, partial(self._call, kernel), False)
        # Inference mode skips autograd's keys.
        self._library.impl(ATTENTION.name(), _KEYS.BackendSelect, partial(self._call, attend), False)
        for name, operator in multiplying_operators().items():
            self._library.impl(name, _KEYS.BackendSelect, partial(self._call, self._before_kernel, operator), True)

    def remove(self) -> None:
        """PyTorch frees a kernel even if a thread is entering it. So they stay, idle, while another caller lives."""
        if threading.active_count() > 1:
            time.sleep(0)  # lets in a thread that is waiting at its first call
        this = threading.current_thread()
        if not any(thread is not this and thread in self._callers for thread in threading.enumerate()):
            self._library.reset()
            self._library = None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _call(self, kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # Autograd's threads only run while another waits for them.
        if not running.has_called and torch._C._current_graph_task_id() == -1:
            self._callers.add(threading.current_thread())
            running.has_called = True
        return kernel(*args, **kwargs)

    def _before_kernel(self, operator: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A product that no mode took: it is inside another operator, or on a thread without one."""
        real = partial(passing_over, operator.redispatch, keys & _LATER_KEYS, *args, **kwargs)
        if running.is_passed_over or keys.has(_KEYS.Meta):
            return real()
        if mode := current_emulation():
            return mode.run(operator, args, kwargs)
        watcher = next(iter(watchers), None)
        for engine in list(self._engines):
            if engine and not (watcher and engine is watcher.engine):
                engine.note_gap(operator.overloadpacket.__name__, "its thread was not started within the block")
        if watcher is None:
            return real()
        return watcher.engine.watch(operator, args, kwargs, real, partial(watcher.run, operator, args, kwargs))
