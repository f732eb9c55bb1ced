"""The life of an emulation: its block, and backward passes through its results after the block has closed."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakValueDictionary, finalize

import torch
from torch.utils._python_dispatch import _push_mode

from .dispatch import Emulation, current_emulation, watchers
from .engine import Engine
from .process import process_hooks
from .report import NotEmulatedWarning
from .results import Results

_MARK = "mmaengine"  # in the metadata of a node whose tensor outlived its block


class Block:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.results = engine, Results()
        self._passes: WeakValueDictionary[int, _LatePass] = WeakValueDictionary()
        self._gaps_told = 0

    @contextmanager
    def open(self) -> Iterator[None]:
        mode = Emulation(self.engine, self.results)
        try:
            with process_hooks(self.engine), mode:
                yield
        finally:
            mode.is_open = False
            self.mark_results()

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Like `open`, but for products alone, on every thread. Other operators then cost no Python at all.

        It would lie beneath any mode that is already open, and miss what that does, so there it is a mode too.
        """
        mode = Emulation(self.engine, self.results)
        with ExitStack() as stack:
            watchers.append(mode)
            stack.callback(watchers.remove, mode)
            if watchers[0] is mode and not torch._C._len_torch_dispatch_stack():
                stack.enter_context(process_hooks(self.engine))
            else:
                stack.close()
                stack.enter_context(self.open())
            yield

    def mark_results(self) -> None:
        for node in self.results.take_nodes():
            if _MARK not in node.metadata and node._sequence_nr() >= self.results.first_node:
                node.metadata[_MARK] = True
                node.register_prehook(self._resume)

    def tell_gaps(self, stacklevel: int) -> None:
        report = self.engine.report
        told, self._gaps_told = self._gaps_told, report.not_covered.total()
        if self._gaps_told > told:
            if self.engine.strict:  # they were met on other threads, whose errors may have gone unseen
                self.engine.refuse(*next(iter(report.not_covered)))
            warnings.warn("\n".join(report.gaps()), NotEmulatedWarning, stacklevel=stacklevel + 1)

    def _resume(self, gradients: Any) -> None:
        if current_emulation():
            return  # the pass was started within a block, and follows that one
        task = torch._C._current_graph_task_id()
        late = self._passes.get(task) or self._passes.setdefault(task, _LatePass(self))
        late.follow(torch._C._current_autograd_node())


class _LatePass:
    """One backward pass. Only autograd holds it, so its hooks also go when the pass fails."""

    def __init__(self, block: Block) -> None:
        self.block, self.mode = block, Emulation(block.engine, block.results)
        self.seen: set[Any] = set()
        self.hooks = ExitStack()
        self.hooks.enter_context(process_hooks(None))
        self.remove_hooks = finalize(self, self.hooks.close)
        torch.autograd.Variable._execution_engine.queue_callback(self.finish)

    def follow(self, root: Any) -> None:
        """Emulate this node, and the block's nodes beneath it. Autograd puts the stack of modes back after each."""
        mode, waiting = self.mode, [root]
        _push_mode(mode)
        while waiting:
            for node, _ in waiting.pop().next_functions:
                if node is None or node in self.seen or not node.next_functions or _MARK in node.metadata:
                    continue
                self.seen.add(node)
                if node._sequence_nr() >= self.block.results.first_node:
                    self.hooks.enter_context(node.register_prehook(lambda _: _push_mode(mode)))
                    waiting.append(node)

    def finish(self) -> None:
        self.remove_hooks()
        self.block.mark_results()  # with create_graph=True, the gradients have nodes too
        self.block.tell_gaps(stacklevel=1)
