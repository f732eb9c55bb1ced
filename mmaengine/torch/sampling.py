"""Samples of a product: copies of the outputs where random rows and columns meet, and of the operands behind them."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from ..api import block_length
from ..codegen.templates import render
from ..isa import ROLES
from ..runtime.drivers.cupy import Kernel, RecordLauncher
from ..support import ceil_div
from .product import Product
from .report import Tensor

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_MOST_BYTES = 1 << 23  # of the samples of one product, unless one alone is larger
_THREADS, _MOST_BLOCKS = 256, 128


class _Axis(NamedTuple):
    """Of an array. The sample has all of it if `first` is 0, and else the lines that are drawn from that place on."""

    length: int  # in the sample
    stride: int
    first: int = 0
    block: int = 1  # lines that share an element


class _Part(NamedTuple):
    """Of the samples, from one array. Any k is its fast axis."""

    samples: Tensor  # (slot, slow, fast)
    entry_stride: int
    slow: _Axis
    fast: _Axis
    is_turned: bool
    shape: tuple[int, ...]  # of the array, as a batch of matrices


class Sampler:
    """For products of one geometry, on one stream. Each sample has a random line from each of `lines` equal bands."""

    def __init__(self, product: Product, result: Tensor, lines: int, most: int, rng: np.random.Generator) -> None:
        a, b = product.operands["a"], product.operands["b"]
        self._roles, self._rng = list(product.operands), rng
        self._product = product._replace(operands={}, again=None)
        self._batch, self._extents = a.shape[:-2].numel(), {"m": a.shape[-2], "n": b.shape[-1]}
        self._counts = {name: min(extent, lines) for name, extent in self._extents.items()}
        arrays = product.operands | {"d": result.view(self._batch, *self._extents.values())}
        arrays = {role: x[(None,) * (3 - x.dim())] for role, x in arrays.items()}
        axes = {role: self._axes(role, x) for role, x in arrays.items()}
        size = sum(math.prod(axis.length for axis in axes[role]) * x.itemsize for role, x in arrays.items())
        self._slots = min(ceil_div(_MOST_BYTES, size), most)
        self._parts = [self._part(role, x, axes[role]) for role, x in arrays.items()]
        self._copy = (_KernelCopy if a.is_cuda and not torch.version.hip else _TorchCopy)(self._parts)
        self._next = self._given = self._slots
        self.bytes = self._slots * size

    def _axes(self, role: str, x: Tensor) -> list[_Axis]:
        axes = []
        for name, length, stride in zip(ROLES[role].axes, x.shape[1:], x.stride()[1:], strict=True):
            if name == "k" or length == 1:
                axes.append(_Axis(length, stride))
            else:
                first = 1 if name == "m" else 1 + self._counts["m"]
                block = block_length(self._extents[name], length, role, name)
                axes.append(_Axis(self._counts[name], stride, first, block))
        return axes

    def _part(self, role: str, x: Tensor, axes: list[_Axis]) -> _Part:
        is_turned = ROLES[role].axes[0] == "k"
        slow, fast = axes[::-1] if is_turned else axes
        samples = x.new_empty(self._slots, slow.length, fast.length)
        return _Part(samples, x.stride(0) if len(x) > 1 else 0, slow, fast, is_turned, x.shape)

    def _draw(self) -> np.ndarray:
        """For each slot: an entry of the batch, then the rows, then the columns."""
        drawn = [self._rng.integers(self._batch, size=(self._slots, 1))]
        for name, count in self._counts.items():
            edges = np.arange(count + 1) * self._extents[name] // count
            drawn.append(self._rng.integers(edges[:-1], edges[1:], (self._slots, count)))
        return np.hstack(drawn)

    def take(self, arrays: Sequence[Tensor]) -> bool:
        """From the operands, then the result. If it says that all slots are full, call `waiting` before the next."""
        if self._next == self._slots:
            self._next = self._given = 0
            self._copy.follow(self._draw())
        self._copy(arrays, self._next)
        self._next += 1
        return self._next == self._slots

    @property
    def has_waiting(self) -> bool:
        return self._given < self._next

    def waiting(self) -> tuple[Product, Tensor]:
        """The new samples as one batch, and its real result. Later samples overwrite them."""
        new, self._given = slice(self._given, self._next), self._next
        *operands, result = (part.samples[new].mT if part.is_turned else part.samples[new] for part in self._parts)
        return self._product._replace(operands=dict(zip(self._roles, operands, strict=True))), result


def one_sample(product: Product, result: Tensor, lines: int, rng: np.random.Generator) -> tuple[Product, Tensor]:
    sampler = Sampler(product, result, lines, 1, rng)
    sampler.take([*product.operands.values(), result])
    batch, actual = sampler.waiting()
    return batch._replace(operands={role: x[0] for role, x in batch.operands.items()}), actual[0]


class _TorchCopy:
    """For any device."""

    def __init__(self, parts: list[_Part]) -> None:
        self._parts = parts

    def follow(self, drawn: np.ndarray) -> None:
        self._entries = drawn[:, 0].tolist()
        self._drawn = torch.from_numpy(drawn).to(self._parts[0].samples.device, non_blocking=True)

    def __call__(self, arrays: Sequence[Tensor], slot: int) -> None:
        for x, part in zip(arrays, self._parts, strict=True):
            integer = INTEGERS[x.itemsize]  # not every build can index fp8
            codes = x.view(integer).view(part.shape)[self._entries[slot] % part.shape[0]]
            codes = codes.T if part.is_turned else codes
            for length, _, first, block in (part.slow, part.fast):
                codes = (codes[self._drawn[slot, first : first + length] // block] if first else codes).T
            part.samples.view(integer)[slot] = codes


def kernel_source(parts: int) -> str:
    return render("gpu/sample.cu.j2", parts=parts)


@cache
def _kernel(ordinal: int, parts: int) -> Kernel:
    with torch.cuda.device(ordinal):
        return Kernel(kernel_source(parts), "sample")


class _KernelCopy:
    """On an NVIDIA GPU, one launch does it all, since a small model's time is the host's."""

    def __init__(self, parts: list[_Part]) -> None:
        words, self._sources, self._device = [0, 0], [], parts[0].samples.device
        for samples, entry_stride, slow, fast, *_ in parts:
            self._sources.append(len(words))
            words += [0, samples.data_ptr(), samples.itemsize, entry_stride, *slow, *fast]
        largest = max(math.prod(part.samples.shape[1:]) for part in parts)
        grid = min(ceil_div(largest, _THREADS), _MOST_BLOCKS), len(parts)
        self._launcher = RecordLauncher(_kernel(self._device.index, len(parts)), grid, _THREADS, words)
        self._stream = torch.cuda.current_stream(self._device).cuda_stream

    def follow(self, drawn: np.ndarray) -> None:
        self._drawn = torch.from_numpy(drawn).to(self._device, non_blocking=True)
        self._address, self._pitch = self._drawn.data_ptr(), drawn.strides[0]

    def __call__(self, arrays: Sequence[Tensor], slot: int) -> None:
        words = self._launcher.words
        words[0], words[1] = self._address + slot * self._pitch, slot
        for at, x in zip(self._sources, arrays, strict=True):
            words[at] = x.data_ptr()
        self._launcher(self._stream)
