"""A model that runs on this machine. Only its child process imports the `local` extra."""

from midturn.local.model import LocalModel

__all__ = ["LocalModel"]
