"""What is probed: a backend or a function, of which only the outputs are seen."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import hold, move, to_host
from ..atom import Atom
from ..backends import Backend, Job
from ..backends.base import Array
from ..conversion import from_bits, to_bits
from ..errors import ArgumentError, OperandTypeError
from .cases import Dots

_ELEMENTS_AT_ONCE = 1 << 22


class BlackBox:
    """`multiply` gives D's codes for a Job of NumPy codes, which holds whole tiles unless `any_shape`."""

    def __init__(self, atom: Atom, multiply: Callable[[Job], Array], any_shape: bool = False) -> None:
        self.atom, self.multiply, self.any_shape = atom, multiply, any_shape

    def ask(self, dots: Dots) -> Array:
        """The results of dot products, which go on the diagonals of tiles."""
        m, n, k = (1, 1, self.atom.shape.k) if self.any_shape else self.atom.shape
        step = min(m, n) * max(1, _ELEMENTS_AT_ONCE // ((m + k) * (n + k)))
        parts = (dots.take(slice(at, at + step)) for at in range(0, len(dots.a), step))
        return np.concatenate([self._on_diagonals(part, m, n) for part in parts])

    def _on_diagonals(self, dots: Dots, m: int, n: int) -> Array:
        tile, at = np.divmod(np.arange(len(dots.a)), min(m, n))
        codes = {}
        for role, given in dots._asdict().items():
            if given is not None:
                rows, columns = (m if role[-1] in "ac" else given.shape[1]), (n if role[-1] in "bc" else given.shape[2])
                codes[role] = np.zeros((tile[-1] + 1, rows, columns), given.dtype)
                place = {"a": (tile, at), "b": (tile, slice(None), at), "c": (tile, at, at, None)}[role[-1]]
                codes[role][place] = given.reshape(len(given), -1)
        return self.multiply(Job(self.atom, **codes))[tile, at, at]


def of_backend(backend: Backend, atom: Atom) -> BlackBox:
    def multiply(job: Job) -> Array:
        moved = (None if codes is None else move(codes, "numpy", backend) for codes in job[1:])
        return to_host(backend.multiply(Job(atom, *moved)), backend.memory)

    return BlackBox(atom, multiply, any_shape=not backend.hardware)


def of_function(function: Callable[..., Any], atom: Atom, batched: bool) -> BlackBox:
    d = atom.operands["d"].format

    def call(*codes: Array) -> Array:
        given = zip(Dots._fields, codes, strict=False)
        result = function(*(from_bits(each.copy(), atom.operands[role].format) for role, each in given))
        if result is None:
            raise ArgumentError("The probed function returned None; expected D.")
        held = hold(result, "The probed function's result")
        if held.codes.shape != codes[2].shape:
            hint = " If it takes one tile at a time, pass batched=False." * batched
            raise ArgumentError(f"The probed function returned shape {held.codes.shape}, not {codes[2].shape}.{hint}")
        if held.dtype != d.dtype:
            raise OperandTypeError(
                f"The probed function returned {held.dtype}, but D of {atom.name} is {d.dtype}. "
                "Cast the result, or choose an atom with the function's types."
            )
        return to_bits(to_host(held.codes, held.memory).view(d.dtype), d)

    def multiply(job: Job) -> Array:
        codes = [each for each in job[1:] if each is not None]
        return call(*codes) if batched else np.stack([call(*tile) for tile in zip(*codes, strict=True)])

    return BlackBox(atom, multiply)
