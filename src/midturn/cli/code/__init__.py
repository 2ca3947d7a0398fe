"""`--tools code`: reading, editing and running commands in one directory."""

from midturn.cli.code.tools import SYSTEM, Workspace

__all__ = ["SYSTEM", "Workspace"]
