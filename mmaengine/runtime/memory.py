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
    most_sums = 2  # of a schedule's parts, that one cast should join
    outputs_in_a_batch = 1 << 18  # of the parts that are multiplied side by side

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
        """In a `workplace`: the cast's codes and, if `checked`, whether any element was bad.

        The arrays, of which all but one may be NumPy scalars, broadcast together. The result is C-contiguous.
        """
        raise NotImplementedError

    def gather(self, codes: Array, places: Array, axis: int) -> Array:
        """A batch of matrices with these of their rows (axis 1) or columns, and zeros where a place is negative."""
        # With the axes nested as they were, the copy runs at the speed of memory.
        turned, shape = self.is_turned(codes), list(codes.shape)
        lines, along, shape[axis] = codes.swapaxes(1, 2) if turned else codes, 3 - axis if turned else axis, len(places)
        taken = self._take(self.compact(lines) if lines.strides[along] else lines, places, along)
        taken = taken.swapaxes(1, 2) if turned else taken
        return taken if taken.shape == tuple(shape) else self.xp.broadcast_to(taken, tuple(shape))

    def _take(self, codes: Array, places: Array, axis: int) -> Array:
        taken = self.xp.take(codes, self.upload(np.maximum(places, 0)), axis=axis)
        if places.min() < 0:
            taken *= self.upload(places[:, None] >= 0 if axis == 1 else places >= 0)
        return taken

    def is_turned(self, codes: Array) -> bool:
        """Whether in a batch of matrices it is the columns that lie together."""
        return abs(codes.strides[1]) < abs(codes.strides[2])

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
