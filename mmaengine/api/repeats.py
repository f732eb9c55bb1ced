"""A call that is like an earlier one in all but its data does again only what that one did with the data."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..runtime import HOST, Job, Schedule
from ..runtime.drivers.cupy import import_cupy
from ..runtime.drivers.cupy_memory import CupyMemory
from ..runtime.drivers.replay import Recorder
from ..spec.catalog import generation
from .arrays import Home, hold, selected
from .libraries import library_of
from .planning import Plan
from .scales import spread_scales
from .shapes import stack
from .sparsity import as_index

OPERANDS = ("a", "b", "c", "scale_a", "scale_b", "bias", "index")
_MOST_REMEMBERED = 4096

# Given the operands, their addresses and the stream. None if it does not suit them after all.
Again = Callable[[Sequence[Any], list[int], int], Any]


class Outcome(NamedTuple):
    """A call's result, and how it came about."""

    result: Any
    plan: Plan
    home: Home
    schedule: Schedule


class _Known(threading.local):
    def __init__(self) -> None:
        self.calls: dict[Any, Again | Home | None] = {}  # a Home where the next call is to be recorded


_known = _Known()


def remembered(call: Callable[..., Outcome], operands: Sequence[Any], settings: tuple[Any, ...]) -> Any:
    """The result of `call`, which takes the OPERANDS by name and then the settings, the backend first."""
    calls, key = _known.calls, None
    try:
        traits, addresses, stream = library_of(operands[0]).survey(operands)
        key = (call, settings, generation(), stream, *traits)
        again = calls.get(key)
    except (TypeError, RuntimeError):  # these are no plain arrays of one library, or a setting is at fault
        again = key = None
    if callable(again) and (result := again(operands, addresses, stream)) is not None:
        return result
    given = dict(zip(OPERANDS, operands, strict=True))
    if isinstance(again, Home):
        recorder = Recorder(addresses, [again.library.span(x) for x in operands if x is not None])
        with selected(again), recorder.recording():
            result = call(given, *settings).result
        calls[key] = _on_gpu(recorder, again, len(addresses), result)
        return result
    outcome = call(given, *settings)
    if key and isinstance(settings[0], str | None) and (again or key not in calls):
        if len(calls) >= _MOST_REMEMBERED:
            calls.clear()
        calls[key] = _next_time(outcome, operands, backend=settings[0])
    return outcome.result


def _next_time(outcome: Outcome, operands: Sequence[Any], backend: Any) -> Again | Home | None:
    """A first call on a GPU is not recorded: it may compile and try kernels, and many shapes never come again."""
    memory = outcome.home.memory
    if isinstance(memory, CupyMemory):
        return outcome.home if memory.gpu.vendor == "nvidia" and backend in (None, "gpu", "nvidia") else None
    # With host arrays, which device another backend means can change from call to call.
    return _on_host(outcome, operands) if memory is HOST and backend in (None, "cpu", "reference") else None


def _on_host(outcome: Outcome, operands: Sequence[Any]) -> Again | None:
    _, (atom, backend, batch, extents, _, is_direct), (library, _, device), schedule = outcome
    fmt, shape = schedule.result_format(atom), batch + extents["c"]
    if not (is_direct and fmt.dtype_name and library.has(dtype := fmt.dtype)) or schedule.rounding:
        return None
    roles = [(at, role, extents[role]) for at, role in enumerate(OPERANDS) if operands[at] is not None]

    def again(operands: Sequence[Any], addresses: list[int], stream: int) -> Any:
        if atom.scales_in_kernel or atom.sparse_group:
            held = {role: hold(operands[at], role) for at, role, _ in roles}
            if atom.sparse_group:
                held["index"] = as_index(held["index"], atom.sparse_group)
            if atom.scales_in_kernel:
                spread_scales(held)
            codes = {role: stack(x.codes, HOST, batch, extents[role]) for role, x in held.items()}
        else:
            codes = {role: stack(library.codes(operands[at], role)[0], HOST, batch, size) for at, role, size in roles}
        return library.array(backend.compute(Job(atom, **codes), schedule).reshape(shape), dtype, HOST, device)

    return again


def _on_gpu(recorder: Recorder, home: Home, operands: int, result: Any) -> Again | None:
    replay = recorder.replay(operands, home.library.span(result))
    if replay is None:
        return None
    new_result, new_workspace = home.library.maker(result), home.library.workspace(home.device)
    ordinal, current = home.memory.gpu.ordinal, import_cupy().cuda.runtime.getDevice  # type: ignore[attr-defined]

    def again(operands: Sequence[Any], addresses: list[int], stream: int) -> Any:
        if current() != ordinal:
            with selected(home):
                return again(operands, addresses, stream)
        for first, second, distance in replay.ties:
            if addresses[second] - addresses[first] != distance:
                return None
        result, address = new_result()
        if not replay.workspace:
            return result if replay((*addresses, address), stream) else None
        _held, start = new_workspace(replay.workspace)  # once freed, it goes only to later work on this stream
        return result if replay((*addresses, address, start), stream) else None

    return again
