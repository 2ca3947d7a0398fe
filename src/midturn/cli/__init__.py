"""The `midturn` command."""

from midturn.cli.program import main

__all__ = ["main"]
