"""Where the shipped specs and kernel templates are."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parent


def data_folder(name: Literal["specs", "backends"]) -> Path:
    """A wheel holds the folder inside the package, and a checkout beside it."""
    installed = _PACKAGE / "_data" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name
