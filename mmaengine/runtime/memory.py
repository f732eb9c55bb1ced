"""Where arrays live: on one device, as one library's arrays."""

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import BackendError
from ..numerics import Cast

Array = Any  # a NumPy, CuPy or dpnp array


@dataclass(frozen=True)
class Device:
    """What a backend runs on."""

    name: str
    arch: str | None = None  # None where models run, since those can be of any architecture
    driver: str = ""
    toolkit: str = ""
    stand_in: bool = False  # software in the instruction's place: never to be reported as hardware

    def __str__(self) -> str:
        return ", ".join(filter(None, ("a stand-in" if self.stand_in else "", self.name, self.driver, self.toolkit)))


class Memory(ABC):
    """There is one object for each place, so memories are compared by identity."""

    library: str
    backends: tuple[str, ...]  # for arrays that are here, the first that can run an atom does

    @property
    def xp(self) -> Any:
        """The module with NumPy's functions for these arrays."""
        return sys.modules[self.library]

    @property
    def workplace(self) -> "Memory":
        """Where casts of these arrays run."""
        return self

    @abstractmethod
    def device(self) -> Device:
        """A BackendError says why a GPU has no known architecture."""

    @abstractmethod
    def upload(self, codes: Array) -> Array: ...

    @abstractmethod
    def download(self, codes: Array) -> Array: ...

    def apply(self, cast: Cast, *arrays: Array, checked: bool = False) -> tuple[Array, bool]:
        """In a `workplace`: the cast's codes for arrays of one shape and, if `checked`, whether any element was bad."""
        raise NotImplementedError

    def compact(self, array: Array) -> Array:
        """One element for each axis that is broadcast."""
        return (
            array[(*(slice(None if stride else 1) for stride in array.strides), ...)] if 0 in array.strides else array
        )

    def arch(self) -> str | None:
        try:
            return self.device().arch
        except BackendError:  # an unknown chip can still run models
            return None

    def take(self, codes: Array, source: "Memory") -> Array:
        return codes if source.library == self.library else self.upload(source.download(codes))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return self.xp.empty(shape, dtype)

    def for_kernels(self, shape: tuple[int, ...], dtype: np.dtype[Any], zeroed: bool = False) -> Array:
        """A new array that only this package's kernels will write, so that a call which uses it can be replayed."""
        array = self.empty(shape, dtype)
        if zeroed:
            array.fill(0)
        return array

    def view(self, array: Array, dtype: np.dtype[Any]) -> Array:
        """The same bits as another dtype of the same size."""
        return array.view(dtype)

    def strides(self, array: Array) -> tuple[int, ...]:
        """In elements."""
        return tuple(stride // array.itemsize for stride in array.strides)

    def enter_thread(self) -> None:  # noqa: B027
        """Make the device current in a new thread."""
