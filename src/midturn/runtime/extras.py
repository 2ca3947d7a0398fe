"""Telling the user which extra to install."""

import importlib.util

from midturn.core.errors import MissingExtraError


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Check, without importing them, that the modules of an extra are installed."""
    if not all(map(importlib.util.find_spec, modules)):
        raise MissingExtraError(
            f"{feature} needs the `{extra}` extra. "
            f"Run pip install '.[{extra}]' in your clone of midturn."
        )
