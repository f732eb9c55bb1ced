"""An audit's comparisons. Samples wait on the device to be recomputed in batches, so the host seldom waits for it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import UnsupportedError
from .product import Product
from .report import Tensor

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_DRAWN_AT_ONCE = 1 << 14  # outputs
_MOST_WAITING = 1 << 27  # bytes
_LEAST_BYTES = 1 << 16  # that any sample counts for, which limits their number too
_MOST_UNREAD = 1024  # counts


def differing(actual: Tensor, expected: Tensor) -> Tensor:
    integer = _INTEGERS[actual.itemsize]
    return (actual.view(integer) != expected.view(integer)).count_nonzero()


class Sample(NamedTuple):
    """Where some rows and columns of one matrix meet."""

    entry: int
    rows: Tensor
    columns: Tensor
    places: Tensor  # in the flattened result

    def of(self, product: Product, result: Tensor) -> tuple[Product, Tensor]:
        return product.sample(self.entry, self.rows, self.columns), result.take(self.places)


def samples_of(product: Product, lines: int, rng: np.random.Generator) -> Iterator[Sample]:
    """Without end, for products of this shape. Each has a random line from each of `lines` equal bands."""
    a = product.operands["a"]
    return _samples(a.shape[:-2].numel(), a.shape[-2], product.operands["b"].shape[-1], a.device, lines, rng)


def _samples(batch: int, m: int, n: int, device: Any, lines: int, rng: np.random.Generator) -> Iterator[Sample]:
    count = max(_DRAWN_AT_ONCE // lines**2, 1)
    edges = [np.arange(min(extent, lines) + 1) * extent // min(extent, lines) for extent in (m, n)]
    while True:
        entries = rng.integers(batch, size=(count, 1))
        rows, columns = (rng.integers(each[:-1], each[1:], (count, len(each) - 1)) for each in edges)
        drawn = (rows, columns, (entries * m + rows) * n)
        rows, columns, starts = (torch.from_numpy(x).to(device, non_blocking=True) for x in drawn)
        yield from map(Sample, entries[:, 0].tolist(), rows, columns, starts[:, :, None] + columns[:, None])


@dataclass
class _Queue:
    """Of one operator on one stream."""

    samples: Iterator[Sample]
    recompute: Callable[[Product], Tensor]
    size: int  # of a sample, in bytes
    waiting: list[tuple[Product, Tensor]] = field(default_factory=list)


class Checks:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self._checked: Counter[str] = Counter()
        self._differing: Counter[str] = Counter()
        self._queues: dict[tuple[Any, ...], _Queue] = {}
        self._on_device: dict[Any, list[tuple[str, Tensor]]] = {}  # by stream, counts that the host has not read
        self._bytes, self._lock = 0, threading.RLock()

    def compare(self, key: str, actual: Tensor, expected: Tensor) -> None:
        with self._lock:
            self._count(key, actual, expected)
            self._grow(0)

    def sample(
        self, key: str, product: Product, result: Tensor, lines: int, recompute: Callable[[Product], Tensor]
    ) -> None:
        """`recompute` is later given a batch of samples."""
        dtypes = (x.dtype for x in product.operands.values())
        alike = key, _stream_of(result), *dtypes, *product.options.items()
        with self._lock:
            if (queue := self._queues.get(alike)) is None:
                queue = self._queues[alike] = _Queue(
                    samples_of(product, lines, self.rng), recompute, _size(product, lines)
                )
            sample, actual = next(queue.samples).of(product, result)
            queue.waiting.append((sample, actual))
            self._grow(queue.size)

    def settled(self) -> tuple[Counter[str], Counter[str]]:
        """By operator, the outputs that were checked and those that differ. This waits for the device."""
        with self._lock:
            self._recompute()
            self._read()
            return self._checked, self._differing

    def _count(self, key: str, actual: Tensor, expected: Tensor) -> None:
        self._checked[key] += actual.numel()
        self._on_device.setdefault(_stream_of(actual), []).append((key, differing(actual, expected)))

    def _grow(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _MOST_WAITING:
            self._recompute()
        if sum(map(len, self._on_device.values())) > _MOST_UNREAD:
            self._read()

    def _recompute(self) -> None:
        queues, self._queues, self._bytes = self._queues, {}, 0
        for (key, stream, *_), queue in queues.items():
            samples, actual = zip(*queue.waiting, strict=True)
            with _selected(stream), torch._C._DisableTorchDispatch():
                operands = {role: torch.stack([x.operands[role] for x in samples]) for role in samples[0].operands}
                self._count(key, torch.stack(actual), queue.recompute(samples[0]._replace(operands=operands)))

    def _read(self) -> None:
        while self._on_device:
            stream, pairs = self._on_device.popitem()
            keys, counts = zip(*pairs, strict=True)
            with _selected(stream):
                for key, count in zip(keys, torch.stack(counts).tolist(), strict=True):
                    if count:
                        self._differing[key] += count


def _size(product: Product, lines: int) -> int:
    a, b = product.operands["a"], product.operands["b"]
    rows, columns = min(lines, a.shape[-2]), min(lines, b.shape[-1])
    return ((rows + columns) * a.shape[-1] + rows * columns) * a.itemsize + _LEAST_BYTES


def _stream_of(x: Tensor) -> Any:
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        raise UnsupportedError("A CUDA graph is being captured, so its products do not run and cannot be checked.")
    return None if x.is_cpu else torch.accelerator.current_stream(x.get_device())


def _selected(stream: Any) -> Any:
    return torch.get_device_module("cpu" if stream is None else stream.device).stream(stream)
