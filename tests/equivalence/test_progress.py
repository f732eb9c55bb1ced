"""Long work shows one bar, and only on a terminal."""

import sys
from contextlib import contextmanager

import pytest

from mmaengine import verify
from mmaengine.support import progress


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_the_outermost_work_is_shown(monkeypatch, is_terminal):
    shown = []

    @contextmanager
    def bar(total, label):
        amounts = []
        yield amounts.append
        shown.append((label, sum(amounts) == total))

    def work():
        verify("cpu", "SM80_16x8x16_F32F16F16F32", arch="H100", outputs=1000)

    monkeypatch.setattr(progress, "_bar", bar)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    work()
    assert [is_complete for _, is_complete in shown] == ([True] if is_terminal else [])
    shown.clear()
    with progress.shown_on_a_terminal(), progress.track(0, "Outer"):
        work()
    assert shown == ([("Outer", True)] if is_terminal else [])
