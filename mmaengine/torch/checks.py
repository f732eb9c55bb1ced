"""An audit's comparisons. Samples wait on the device to be recomputed in batches, so the host seldom waits for it."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import UnsupportedError
from .product import Product
from .report import Tensor
from .sampling import INTEGERS, Sampler

_BATCH = 128  # samples
_MOST_BYTES = 1 << 28  # in all queues
_LEAST_BYTES = 1 << 16  # that any queue counts for, which limits their number too
_MOST_UNREAD = 1024  # counts


def differing(actual: Tensor, expected: Tensor) -> Tensor:
    integer = INTEGERS[actual.itemsize]
    return (actual.view(integer) != expected.view(integer)).count_nonzero()


class _Queue(NamedTuple):
    """Of one operator on one stream."""

    key: str
    stream: Any
    sampler: Sampler
    recompute: Callable[[Product], Tensor]


class Checks:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self._checked: Counter[str] = Counter()
        self._differing: Counter[str] = Counter()
        self._queues: dict[str, _Queue] = {}
        self._on_device: dict[Any, list[tuple[str, Tensor]]] = {}  # by stream, counts that the host has not read
        self._bytes, self._lock = 0, threading.RLock()

    def compare(self, key: str, actual: Tensor, expected: Tensor) -> None:
        with self._lock:
            self._checked[key] += actual.numel()
            self._on_device.setdefault(_stream_of(actual), []).append((key, differing(actual, expected)))
            if sum(map(len, self._on_device.values())) > _MOST_UNREAD:
                self._read()

    def sample(
        self, key: str, product: Product, result: Tensor, lines: int, recompute: Callable[[Product], Tensor]
    ) -> str:
        """`recompute` is later given a batch of samples. Returns the name of their queue."""
        stream = _stream_of(result)
        name = repr((key, stream, product.signature, product.options, result.stride()))  # text tells -0.0 from 0.0
        with self._lock:
            if name not in self._queues:
                if self._bytes > _MOST_BYTES:
                    self._free_queues()
                sampler = Sampler(product, result, lines, _BATCH, self.rng)
                self._queues[name] = _Queue(key, stream, sampler, recompute)
                self._bytes += max(sampler.bytes, _LEAST_BYTES)
            self.sample_again(name, [*product.operands.values(), result])
        return name

    def sample_again(self, name: str, arrays: Sequence[Tensor]) -> bool:
        """Of the operands and the result. False if that queue has been freed."""
        with self._lock:
            queue = self._queues.get(name)
            if queue and queue.sampler.take(arrays):
                self._recompute(queue)
        return queue is not None

    def close(self) -> None:
        """At the block's end: finish every check, and free the queues. This waits for the device."""
        with self._lock:
            self._free_queues()
            self._read()

    def settled(self) -> tuple[Counter[str], Counter[str]]:
        """By operator, the outputs that were checked and those that differ. This waits for the device."""
        with self._lock:
            for queue in self._queues.values():
                self._recompute(queue)
            self._read()
            return self._checked, self._differing

    def _free_queues(self) -> None:
        queues, self._queues, self._bytes = self._queues, {}, 0
        for queue in queues.values():
            self._recompute(queue)

    def _recompute(self, queue: _Queue) -> None:
        if queue.sampler.has_waiting:
            with _selected(queue.stream), torch._C._DisableTorchDispatch():
                samples, actual = queue.sampler.waiting()
                self.compare(queue.key, actual, queue.recompute(samples))

    def _read(self) -> None:
        while self._on_device:
            stream, pairs = self._on_device.popitem()
            keys, counts = zip(*pairs, strict=True)
            with _selected(stream):
                for key, count in zip(keys, torch.stack(counts).tolist(), strict=True):
                    if count:
                        self._differing[key] += count


def stream_number(x: Tensor) -> Any:
    """What tells the current stream from others, found as quickly as can be."""
    if not x.is_cuda:
        return None if x.is_cpu else torch.accelerator.current_stream(x.get_device())
    if torch._C._cuda_isCurrentStreamCapturing():
        raise UnsupportedError("A CUDA graph is being captured, so its products do not run and cannot be checked.")
    return torch._C._cuda_getCurrentRawStream(x.get_device())


def _stream_of(x: Tensor) -> Any:
    return None if stream_number(x) is None else torch.accelerator.current_stream(x.get_device())


def _selected(stream: Any) -> Any:
    return torch.get_device_module("cpu" if stream is None else stream.device).stream(stream)
