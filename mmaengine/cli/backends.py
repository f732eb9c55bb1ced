"""mmaengine backends"""

from dataclasses import asdict
from typing import Any

from ..backends import BACKENDS, get_backend
from ..errors import MMAEngineError
from ..tables import table
from .common import Json, print_json


def _status(name: str) -> dict[str, Any]:
    backend = get_backend(name)
    try:
        device, reason = asdict(backend.device()), None
    except MMAEngineError as error:
        device, reason = None, str(error)
    return {"name": name, "hardware": backend.hardware, "usable": reason is None, "device": device, "reason": reason}


def _row(status: dict[str, Any]) -> list[str]:
    device = status["device"]
    if device is None:
        detail = " ".join(status["reason"].split())
    else:
        detail = ", ".join(device[field] for field in ("name", "arch", "driver", "toolkit") if device[field])
    return [status["name"], "instruction" if status["hardware"] else "model", "yes" if device else "no", detail]


def backends(json: Json = False) -> None:
    """Say which backends are usable here, and why the others are not."""
    statuses = [_status(name) for name in BACKENDS]
    if json:
        print_json(statuses)
    else:
        print(table(["backend", "runs", "usable", "device, or what is missing"], map(_row, statuses)))
