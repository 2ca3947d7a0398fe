"""A scripted model, for testing agents with no network."""

from midturn.testing.script import Pause, Script, ScriptError, call

__all__ = ["Pause", "Script", "ScriptError", "call"]
