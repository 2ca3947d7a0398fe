"""Finding the user's own code from `MODULE:NAME`."""

import importlib
import os
import re
import sys
from pathlib import Path
from typing import Any

from midturn.core.errors import ConfigError, describe

REFERENCE = re.compile(r"([\w./-]+):([^\W\d]\w*)")


def load(reference: str) -> Any:
    """Import `MODULE:NAME`, looking in the current directory too."""
    module, _, name = reference.partition(":")
    if not module or not name:
        raise ConfigError(f"Write {reference!r} as MODULE:NAME, such as my_agent:setup.")
    dotted = module.removeprefix("./").removesuffix(".py").replace(os.sep, ".")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return getattr(importlib.import_module(dotted), name)
    except Exception as error:  # noqa: BLE001 - importing runs the user's code
        raise ConfigError(f"Cannot load {reference}: {describe(error)}") from None


def looks_like_code(module: str, name: str) -> bool:
    """Tell my_agent:bot from note:hello without importing anything."""
    return (
        any(mark in module for mark in "._/")
        or "config" in name.lower()
        or Path(f"{module}.py").is_file()
        or Path(module, "__init__.py").is_file()
    )
