"""The launches of one call on an NVIDIA GPU, noted so that they can be made again for arrays at other addresses.

That is right only if the call did nothing else on the device. Any of CuPy's own operations needs memory for its result,
so an allocation that no one claims gives it away. Code that waits for the device, or reads from it, says so itself.
A check on values is made again each time, by `watch`.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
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

_in_graphs: set["Replay"] = set()  # a CUDA graph may read their constants at any time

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


class _Action(NamedTuple):
    """Something else that is done with an allocation, given its address and the stream. If true, the replay is off."""

    span: Span
    act: Callable[[int, int], bool | None]


class _Flag:
    """A word that a kernel sets for bad values. Reading it waits for no work that came after the mark."""

    def __init__(self) -> None:
        cuda = import_cupy().cuda
        self._runtime, self._marked, self._word = cuda.runtime, cuda.Event(disable_timing=True), ctypes.c_int()
        self._idle = _idle_stream(cuda.runtime.getDevice())

    def mark(self, address: int, stream: int) -> None:
        self._runtime.eventRecord(self._marked.ptr, stream)

    def is_set(self, address: int, stream: int) -> bool:
        self._marked.synchronize()
        self._runtime.memcpyAsync(
            ctypes.addressof(self._word), address, 4, self._runtime.memcpyDeviceToHost, self._idle.ptr
        )
        self._idle.synchronize()
        return bool(self._word)


@cache
def _idle_stream(ordinal: int) -> Any:
    return import_cupy().cuda.Stream(non_blocking=True)


def watch(flag: Any) -> Callable[[], bool]:
    """For a `for_kernels` int32 that a kernel just launched may set: a function that waits to say if it did."""
    watcher, recorder, stream = _Flag(), RECORDER.get(), import_cupy().cuda.get_current_stream().ptr
    watcher.mark(flag.data.ptr, stream)
    if recorder:
        recorder.acted(flag, watcher.mark)

    def is_set() -> bool:
        answer = watcher.is_set(flag.data.ptr, stream)
        if recorder:
            recorder.acted(flag, watcher.is_set)
            recorder.is_whole &= not answer
        return answer

    return is_set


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
        self.steps: list[_Launch | _Action] = []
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
            clear, size = import_cupy().cuda.runtime.memsetAsync, array.nbytes
            self.acted(array, lambda address, stream: clear(address, 0, size, stream))

    def acted(self, array: Any, act: Callable[[int, int], bool | None]) -> None:
        self.steps.append(_Action((array.data.ptr, array.data.ptr + array.nbytes), act))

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
        self._constants = recorder.constants
        self._alive: list[Any] = [recorder.steps]
        self._pointers: list[tuple[memoryview, int, int, int]] = []  # where it is stored, its base, and its offset
        self._maps: list[list[int]] = []  # likewise, and the address that it has now
        self._steps: list[tuple[Any, tuple[int, ...]]] = []
        for step in recorder.steps:
            if isinstance(step, _Action):
                self._steps.append((step.act, places[step.span]))
            else:
                launch = (step.kernel.function.ptr, *step.sizes, step.kernel.shared_bytes)
                self._steps.append((self._stored(step.arguments, places), launch))
        self._launch = import_cupy().cuda.driver.launchKernel

    def _stored(self, arguments: list[tuple[bytes, _Place | None]], places: dict[int | Span, tuple[int, int]]) -> int:
        """The address of a table of the arguments' addresses."""
        memory = np.zeros(sum(len(data) + _WORD + _room(data) for data, _ in arguments), np.uint8)
        words = memory[: len(memory) // _WORD * _WORD].data.cast("Q")
        start, at = memory.ctypes.data, _WORD * len(arguments)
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

    def __call__(self, addresses: Sequence[int], stream: int) -> bool:
        """`addresses` are the operands', the result's and any workspace's. False if a check found bad values."""
        if self._constants and stream and import_cupy().cuda.runtime.streamIsCapturing(stream):
            _in_graphs.add(self)
        for words, at, base, offset in self._pointers:
            words[at] = addresses[base] + offset
        for each in self._maps:
            at, base, offset, present = each
            if (address := addresses[base] + offset) != present:
                if status := _replace_address()(at, address):
                    raise BackendError(f"The CUDA driver refused an array's address (error {status}).")
                each[3] = address
        for what, numbers in self._steps:
            if isinstance(what, int):
                self._launch(*numbers, stream, what, 0)
            elif what(addresses[numbers[0]] + numbers[1], stream):
                return False
        return True


def _room(data: bytes) -> int:
    """An argument's alignment."""
    return _WORD if len(data) <= _WORD else ALIGNMENT
