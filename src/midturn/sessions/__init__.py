"""Agents whose events are stored, so that they outlive connections and processes."""

from midturn.protocol.response import MessageResponse
from midturn.protocol.wire import Snapshot
from midturn.sessions.sessions import Session, Sessions, open_sessions

__all__ = ["MessageResponse", "Session", "Sessions", "Snapshot", "open_sessions"]
