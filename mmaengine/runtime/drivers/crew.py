"""Running a kernel on all cores. Waking Python's threads takes about a millisecond, which only a long job can afford.

So for brief jobs, helpers take their turns in machine code, and spin there for a few milliseconds in case more follow.
"""

import ctypes
import os
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from ...codegen.llvm_function import MACHINE
from ...codegen.templates import render
from ...support import ceil_div
from . import native

_SCRATCH_BYTES = 1 << 23
_SPINS = 1 << 16
_WORDS = 64  # the most arguments that a kernel may have
_LONG_TURNS = 128  # that one of Python's threads takes in the time for which Ctrl-C can wait
_POSTING = struct.Struct(f"6q{8 * _WORDS}s")


class _Crew:
    def __init__(self) -> None:
        self.busy = threading.Lock()
        self.size = os.cpu_count() or 1
        self.asleep = set(range(1, self.size))
        self.board = np.zeros(32 + _WORDS, np.int64)  # crew.ll.j2 lays it out
        self.address = self.board.ctypes.data
        self.serve = native.compile_source(render("cpu/crew.ll.j2", machine=MACHINE, spins=_SPINS, words=_WORDS))

    def wake(self, ranks: list[int]) -> None:
        with suppress(RuntimeError):  # once the main thread has ended, the pool takes no more work
            if ranks:
                native.pool().submit(self.help, *ranks)

    def help(self, rank: int, *others: int) -> None:
        """Each helper wakes two more, so that the caller need wake only one."""
        try:
            self.wake([*others[::2]])
            self.wake([*others[1::2]])
            self.serve(struct.pack("2q", self.address, native.scratch(_SCRATCH_BYTES)), rank, 0)
        finally:
            self.asleep.add(rank)

    def run(self, kernel: Any, arguments: bytes, total: int, at_once: int, threads: int) -> None:
        waking = [rank for rank in self.asleep.copy() if rank < threads]
        self.asleep.difference_update(waking)
        self.wake(waking)
        job = ctypes.c_void_p.from_buffer(kernel).value, total, at_once, threads, arguments
        self.serve(_POSTING.pack(self.address, native.scratch(_SCRATCH_BYTES), *job), 0, ceil_div(total, at_once))


@cache
def _crew() -> _Crew:
    return _Crew()


def run(kernel: native.Native, arguments: Sequence[int], scratch: int, total: int, at_once: int, brief: int) -> None:
    """Call the kernel for ranges that cover `total`, with a thread's scratch memory before the other arguments.

    A turn of `at_once` is worth another thread. Ctrl-C can wait while each does `brief`.
    """

    def packed(address: int) -> bytes:
        return struct.pack(f"{len(arguments) + 1}q", address, *arguments)

    threads = 1 if total <= at_once else min(native.thread_count(), ceil_div(total, at_once))
    if threads > 1 and total <= brief * threads and scratch <= _SCRATCH_BYTES and len(arguments) < _WORDS:
        crew = _crew()
        if not crew.busy.locked():
            with crew.busy:
                return crew.run(kernel, packed(0), total, at_once, threads)
    turn = max(brief, at_once) if threads == 1 else max(min(brief // _LONG_TURNS, total // threads), 1)
    native.share_out(
        lambda first, last: kernel(packed(native.scratch(scratch)), first, last), total, turn, "Multiplying"
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.cache_clear)
