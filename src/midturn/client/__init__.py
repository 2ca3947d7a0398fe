"""Sessions on a midturn server, with the same calls as those in process."""

from midturn.client.client import Client, ClientSession, open_client
from midturn.protocol.response import MessageResponse
from midturn.protocol.wire import Snapshot

__all__ = ["Client", "ClientSession", "MessageResponse", "Snapshot", "open_client"]
