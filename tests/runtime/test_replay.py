"""What a recorder makes of a call's launches, on a mock of CuPy. tests/api/test_repeats.py has the real thing."""

import ctypes
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from mmaengine.runtime.drivers import replay

BASE = 0x7F << 40
KERNEL = SimpleNamespace(function=SimpleNamespace(ptr=1), shared_bytes=0)


class Array:
    def __init__(self, address, size=256):
        self.data, self.nbytes = SimpleNamespace(ptr=address), size


class Cuda:
    """Its launches take four words, and are listed with any clearing."""

    def __init__(self):
        self.done, self.allocate = [], lambda size: SimpleNamespace(ptr=self.next_address)
        self.driver = SimpleNamespace(launchKernel=self.launch)
        self.runtime = SimpleNamespace(
            memsetAsync=lambda *arguments: self.done.append(arguments), streamIsCapturing=lambda stream: False
        )

    def launch(self, *arguments):
        *_, stream, table, _ = arguments
        words = [ctypes.c_int64.from_address(at).value for at in (ctypes.c_int64 * 4).from_address(table)]
        self.done.append((stream, *words))

    def get_allocator(self):
        return self.allocate

    @contextmanager
    def using_allocator(self, allocator):
        before, self.allocate = self.allocate, allocator
        yield
        self.allocate = before

    def new(self, address):
        self.next_address = address
        return Array(self.allocate(256).ptr)


@pytest.fixture
def cuda(monkeypatch):
    cuda = Cuda()
    monkeypatch.setattr(replay, "import_cupy", lambda: SimpleNamespace(cuda=cuda, ndarray=Array))
    return cuda


def record(cuda, more=lambda recorder: None, second=BASE + 1000):
    """Two operands, the second read backwards; a workspace that is cleared; and then a constant in its place."""
    recorder = replay.Recorder([BASE, second + 992], [(BASE, BASE + 1000), (second, second + 1000)])
    with recorder.recording():
        recorder.allocated(work := cuda.new(BASE + 4096), zeroed=True)
        recorder.allocated(result := cuda.new(BASE + 8192), zeroed=False)
        recorder.launched(KERNEL, (1,), (32,), [work, Array(BASE + 8), second, np.int64(BASE)])
        recorder.uploaded(constant := cuda.new(BASE + 4096))
        recorder.launched(KERNEL, (1,), (32,), [result, constant, None, -5])
        more(recorder)
    return recorder.replay(2, (BASE + 8192, BASE + 8192 + 256))


def test_addresses_move_with_their_arrays_and_nothing_else_does(cuda):
    again = record(cuda)
    a, b, result, work = (number << 44 for number in range(1, 5))
    assert again((a, b, result, work), 7)
    assert (again.workspace, again.ties) == (256, [])
    assert cuda.done == [(work, 0, 256, 7), (7, work, a + 8, b - 992, BASE), (7, result, BASE + 4096, 0, -5)]


def test_operands_that_overlap_are_tied(cuda):
    assert record(cuda, second=BASE + 999).ties == [(0, 1, 999 + 992)]


@pytest.mark.parametrize(
    "unseen",
    [
        lambda cuda, recorder: cuda.new(BASE + 65536),
        lambda cuda, recorder: (cuda.new(BASE + 65536), recorder.allocated(cuda.new(BASE + 65536), False)),
        lambda cuda, recorder: recorder.launched(KERNEL, (1,), (32,), [BASE + 65536]),
        lambda cuda, recorder: recorder.launched(KERNEL, (1,), (32,), [np.zeros(1, "V64")]),
        lambda cuda, recorder: recorder.give_up(),
    ],
    ids=["foreign memory", "foreign memory, freed", "an unknown address", "a struct", "a wait"],
)
def test_a_call_that_did_anything_else_is_not_replayed(cuda, unseen):
    assert record(cuda, lambda recorder: unseen(cuda, recorder)) is None


def test_a_check_that_fails_ends_the_replay(cuda):
    def check_and_go_on(recorder):
        recorder.acted(Array(BASE + 8192), lambda address, stream: True)
        recorder.launched(KERNEL, (1,), (32,), [1, 2, 3, 4])

    assert not record(cuda, check_and_go_on)((BASE,) * 4, 0)
    assert len(cuda.done) == 3
