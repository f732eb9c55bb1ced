"""A user's function in the place of an instruction."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from ..errors import ArgumentError, OperandTypeError, UnsupportedError
from ..isa import ROLES, Atom
from ..runtime import Array, Backend, Device, Job, Source
from ..support import ceil_div, round_up, slices
from .arrays import on_host
from .conversion import from_bits, to_bits


class FunctionBackend(Backend):
    """Calls `function(a, b, c)`, with any scales and index after those, on NumPy arrays of the atom's storage types.

    They are batches of whole tiles, or single tiles unless `batched`. If the function runs a real instruction, name
    the hardware in `device`, and its results count as that hardware's.
    """

    name = "function"

    def __init__(self, function: Callable[..., Any], *, batched: bool = True, device: str | None = None) -> None:
        self.function, self.batched, self.hardware = function, batched, bool(device)
        self._device = Device(" ".join((device or "a Python function").split()))

    def __repr__(self) -> str:
        """As a program that has the function would pass it."""
        name = getattr(self.function, "__name__", "")
        name = name if name.isidentifier() else "function"
        return name if self.batched else f"FunctionBackend({name}, batched=False)"

    @property
    def source(self) -> Source:
        return "hardware" if self.hardware else "function"

    def device(self) -> Device:
        return self._device

    def multiply(self, job: Job) -> Array:
        (batch, m, n, k), tile = job.extents, job.atom.shape
        if k > tile.k and tile.k % (job.atom.scale_block or 1):
            raise UnsupportedError(f"{job.atom.name} shares a scale between instructions, so give it single tiles.")
        job = job.padded(*map(round_up, (m, n, k), tile))
        places = list(product(slices(job.extents[1], tile.m), slices(job.extents[2], tile.n)))
        tiles = Job.joined(*(job.take(m=rows, n=columns) for rows, columns in places))
        d = tiles.c
        for ks in slices(job.extents[3], tile.k):
            d = self._call(tiles.take(k=ks).replace(c=d))
        d = d.reshape(ceil_div(m, tile.m), -1, batch, tile.m, tile.n).transpose(2, 0, 3, 1, 4)
        return d.reshape(job.c.shape)[:, :m, :n].copy()

    def _call(self, job: Job) -> Array:
        operands = job.atom.operands
        arrays = [from_bits(job.operands[role].copy(), operands[role].format) for role in ROLES if role in job.operands]
        calls = [arrays] if self.batched else zip(*arrays, strict=True)
        results = [self._codes(self.function(*given), given[2].shape, job.atom) for given in calls]
        return np.reshape(results, job.c.shape)

    def _codes(self, result: Any, shape: tuple[int, ...], atom: Atom) -> Array:
        if result is None:
            raise ArgumentError("The function returned None; expected D.")
        held, d = on_host(result, "The function's result"), atom.operands["d"].format
        if held.codes.shape != shape:
            hint = " If it takes one tile at a time, pass batched=False." if self.batched else ""
            raise ArgumentError(f"The function returned shape {held.codes.shape}, not {shape}.{hint}")
        if held.dtype != d.dtype:
            raise OperandTypeError(
                f"The function returned {held.dtype}, but D of {atom.name} is {d.dtype}. "
                "Cast the result, or choose an atom with the function's types."
            )
        return to_bits(held.codes.view(d.dtype), d)
