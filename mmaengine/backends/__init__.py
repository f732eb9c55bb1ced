"""The backends, each imported when it is first asked for."""

from functools import cache
from importlib import import_module

from ..errors import UnknownNameError, suggest
from .base import Backend, Device, Job

MODEL_BACKENDS = ("reference", "cpu", "gpu")
HARDWARE_BACKENDS = ("nvidia", "amd", "intel")
BACKENDS = MODEL_BACKENDS + HARDWARE_BACKENDS

__all__ = ["BACKENDS", "HARDWARE_BACKENDS", "MODEL_BACKENDS", "Backend", "Device", "Job", "get_backend"]


@cache
def _load(name: str) -> Backend:
    return getattr(import_module(f".{name}", __name__), f"{name.capitalize()}Backend")()


def get_backend(backend: str | Backend) -> Backend:
    """The backend of that name, whether or not its device is here."""
    if isinstance(backend, Backend):
        return backend
    name = str(backend).strip().lower()
    if name not in BACKENDS:
        raise UnknownNameError(f"Unknown backend {backend!r}.{suggest(name, BACKENDS)} Known: {', '.join(BACKENDS)}.")
    return _load(name)
