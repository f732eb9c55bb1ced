"""The launches of one call on an NVIDIA GPU, noted so that they can be made again for arrays at other addresses.

That is right only if the call did nothing else on the device. Any of CuPy's own operations needs memory for its result,
so an allocation that no one claims gives it away. Code that waits for the device, or reads from it, says so itself.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ...errors import BackendError
from ...support import round_up
from .cupy import RECORDER, Kernel, TensorMap, cuda_driver, import_cupy

ALIGNMENT = 128  # bytes: a choice of kernel may depend on an address only modulo this
_LOWEST_ADDRESS = 1 << 40  # no extent or stride is this large, so an integer that is must be an address
# Beyond these, Python's time is nothing beside the device's.
_MOST_STEPS = 256
_MOST_WORKSPACE = 1 << 28
_LARGEST_CONSTANT = 1 << 18
_WORD = 8

Span = tuple[int, int]  # an array's lowest address, and the one past its highest


class _Region(NamedTuple):
    """Memory that moves with an operand's address, or with that of an allocation, or else stays where it is."""

    span: Span
    origin: int
    owner: int | Span | None


class _Place(NamedTuple):
    owner: int | Span
    offset: int


class _Launch(NamedTuple):
    kernel: Kernel
    sizes: tuple[int, ...]  # the grid's three, then the block's
    arguments: list[tuple[bytes, _Place | None]]


class _Zeroing(NamedTuple):
    span: Span


class Recorder:
    """Listens to the driver while `recording`."""

    def __init__(self, addresses: Sequence[int], spans: Sequence[Span]) -> None:
        self.regions = [_Region(spans[number], address, number) for number, address in enumerate(addresses)]
        # Where two operands overlap, an address may be of either, so they must keep their distance.
        self.ties = [
            (x, y, addresses[y] - addresses[x])
            for x, y in combinations(range(len(spans)), 2)
            if spans[x][0] < spans[y][1] and spans[y][0] < spans[x][1]
        ]
        self.steps: list[_Launch | _Zeroing] = []
        self.constants: list[Any] = []
        self.unclaimed: list[int] = []  # addresses
        self.is_whole = all(low >= _LOWEST_ADDRESS for low, _ in spans)

    @contextmanager
    def recording(self) -> Iterator[None]:
        cuda = import_cupy().cuda
        allocate = cuda.get_allocator()

        def counted(size: int) -> Any:
            memory = allocate(size)
            self.unclaimed.append(memory.ptr)
            return memory

        token = RECORDER.set(self)
        try:
            with cuda.using_allocator(counted):
                yield
        finally:
            RECORDER.reset(token)

    def give_up(self) -> None:
        self.is_whole = False

    def allocated(self, array: Any, zeroed: bool) -> None:
        span = self._claim(array)
        self.regions.append(_Region(span, span[0], span))
        if zeroed:
            self.steps.append(_Zeroing(span))

    def uploaded(self, array: Any) -> None:
        if array.nbytes <= _LARGEST_CONSTANT:
            self.regions.append(_Region(self._claim(array), 0, None))
            self.constants.append(array)

    def _claim(self, array: Any) -> Span:
        self.is_whole &= self.unclaimed == [array.data.ptr] and array.data.ptr >= _LOWEST_ADDRESS
        self.unclaimed.clear()
        return array.data.ptr, array.data.ptr + array.nbytes

    def launched(self, kernel: Kernel, grid: tuple[int, ...], block: tuple[int, ...], arguments: Sequence[Any]) -> None:
        self.is_whole &= len(self.steps) < _MOST_STEPS
        if self.is_whole:
            sizes = (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
            self.steps.append(_Launch(kernel, sizes, list(map(self._argument, arguments))))

    def _argument(self, given: Any) -> tuple[bytes, _Place | None]:
        if isinstance(given, TensorMap):
            return given.data, self._place(given.address)
        if isinstance(given, np.generic) and given.itemsize <= _WORD:
            return given.tobytes(), None
        if isinstance(given, import_cupy().ndarray):
            if self._region(given.data.ptr) is None:  # an earlier call made it
                self.constants.append(given)
                return np.int64(given.data.ptr).tobytes(), None
            given = given.data.ptr
        if given is None or type(given) is int:
            number = given or 0
            return np.int64(number).tobytes(), self._place(number) if number >= _LOWEST_ADDRESS else None
        self.give_up()
        return b"", None

    def _region(self, address: int) -> _Region | None:
        """The latest, since memory that was freed is given out again."""
        return next((each for each in reversed(self.regions) if each.span[0] <= address < each.span[1]), None)

    def _place(self, address: int) -> _Place | None:
        region = self._region(address)
        if region is None:
            self.give_up()
        return None if region is None or region.owner is None else _Place(region.owner, address - region.origin)

    def replay(self, operands: int, result: Span) -> "Replay | None":
        """If nothing went unseen, and `result` is all of one allocation."""
        region = self._region(result[0])
        if not self.is_whole or self.unclaimed or region is None or region.owner != result:
            return None
        places: dict[int | Span, tuple[int, int]] = {number: (number, 0) for number in range(operands)}
        places[result], workspace = (operands, 0), 0
        for span, _, owner in self.regions:
            if owner is not None and owner not in places:
                places[owner] = operands + 1, workspace
                workspace += round_up(span[1] - span[0], 2 * ALIGNMENT)
        return Replay(self, places, workspace) if workspace <= _MOST_WORKSPACE else None


@cache
def _replace_address() -> Any:
    return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
        ("cuTensorMapReplaceAddress", cuda_driver())
    )


class Replay:
    """For one thread. The driver copies a kernel's arguments as it is launched, so they are changed in place."""

    def __init__(self, recorder: Recorder, places: dict[int | Span, tuple[int, int]], workspace: int) -> None:
        self.ties, self.workspace = recorder.ties, workspace
        self._alive: list[Any] = [recorder.constants, recorder.steps]
        self._pointers: list[tuple[memoryview, int, int, int]] = []  # where it is stored, its base, and its offset
        self._maps: list[list[int]] = []  # likewise, and the address that it has now
        self._steps: list[tuple[Any, tuple[int, ...]]] = []
        cuda = import_cupy().cuda
        for step in recorder.steps:
            if isinstance(step, _Zeroing):
                self._steps.append((None, (*places[step.span], step.span[1] - step.span[0])))
                continue
            table = self._stored(step.arguments, places)
            self._steps.append((table, (step.kernel.function.ptr, *step.sizes, step.kernel.shared_bytes)))
        self._launch, self._zero = cuda.driver.launchKernel, cuda.runtime.memsetAsync

    def _stored(self, arguments: list[tuple[bytes, _Place | None]], places: dict[int | Span, tuple[int, int]]) -> int:
        """The address of a table of the arguments' addresses."""
        memory = np.zeros(sum(len(data) + _WORD + _room(data) for data, _ in arguments), np.uint8)
        words, start, at = (
            memory[: len(memory) // _WORD * _WORD].data.cast("Q"),
            memory.ctypes.data,
            _WORD * len(arguments),
        )
        self._alive.append(memory)
        for number, (data, place) in enumerate(arguments):
            at = round_up(start + at, _room(data)) - start
            memory.data[at : at + len(data)], words[number] = data, start + at
            if place:
                base, offset = places[place.owner]
                if len(data) == _WORD:
                    self._pointers.append((words, at // _WORD, base, offset + place.offset))
                else:
                    self._maps.append([start + at, base, offset + place.offset, 0])
            at += len(data)
        return start

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        """`addresses` are the operands', the result's and any workspace's."""
        for words, at, base, offset in self._pointers:
            words[at] = addresses[base] + offset
        for each in self._maps:
            at, base, offset, present = each
            if (address := addresses[base] + offset) != present:
                if status := _replace_address()(at, address):
                    raise BackendError(f"The CUDA driver refused an array's address (error {status}).")
                each[3] = address
        for table, numbers in self._steps:
            if table:
                self._launch(*numbers, stream, table, 0)
            else:
                base, offset, size = numbers
                self._zero(addresses[base] + offset, 0, size, stream)


def _room(data: bytes) -> int:
    """An argument's alignment."""
    return _WORD if len(data) <= _WORD else ALIGNMENT
