"""Progress of long work. It is shown only within a command, or a function that can take minutes, on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[int, str], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)
_SILENT: AbstractContextManager[Advance] = nullcontext(lambda amount: None)


@contextmanager
def shown_by(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def shown_on_a_terminal() -> Iterator[None]:
    """Also a decorator. Within other work that is shown, it changes nothing."""
    with shown_by(_display.get() or (_bar if sys.stderr and sys.stderr.isatty() else None)):
        yield


@contextmanager
def _bar(total: int, label: str) -> Iterator[Advance]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape(label), total=total)
        yield lambda amount: bar.advance(task, amount)


def track(total: int, label: str) -> AbstractContextManager[Advance]:
    """`with track(total, label) as advance: advance(n)`. Of nested work, only the outermost is shown."""
    display = _display.get()
    return _SILENT if display is None else _track(display, total, label)


@contextmanager
def _track(display: Display, total: int, label: str) -> Iterator[Advance]:
    with display(total, label) as advance, shown_by(lambda total, label: _SILENT):
        yield advance
