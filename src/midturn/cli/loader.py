"""Finding the user's own code from `MODULE:NAME`."""

import importlib
import re
import sys
import traceback
from pathlib import Path
from typing import Any

from midturn.core.errors import ConfigError, describe

REFERENCE = re.compile(r"([\w./-]+):([^\W\d]\w*)")


def load(reference: str) -> Any:
    """Import `MODULE:NAME`, looking in the current directory too."""
    module, _, name = reference.partition(":")
    if not module or not name:
        raise ConfigError(f"Write {reference!r} as MODULE:NAME, such as my_agent:setup.")
    path = Path(module.removesuffix(".py"))
    # Python has no dotted name for a file outside the current directory.
    folder = path.parent if path.is_absolute() or ".." in path.parts else Path()
    sys.path.insert(0, str(folder.resolve()))
    try:
        return getattr(importlib.import_module(".".join(path.relative_to(folder).parts)), name)
    except Exception as error:  # noqa: BLE001 - importing runs the user's code
        raise ConfigError(f"Cannot load {reference}: {describe(error)}{_line_of(error)}") from None


def _line_of(error: Exception) -> str:
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.name == "<module>":
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""


def looks_like_code(module: str, name: str) -> bool:
    """Tell my_agent:bot from note:hello without importing anything."""
    return (
        any(mark in module for mark in "._/")
        or "config" in name.lower()
        or Path(f"{module}.py").is_file()
        or Path(module, "__init__.py").is_file()
    )
