"""Models: the protocol that the engine speaks, and the providers that come with it."""

from midturn.core.schema import ToolSpec
from midturn.providers.chat import ChatCompletions
from midturn.providers.protocol import Provider, Request
from midturn.providers.reply import Reply

__all__ = ["ChatCompletions", "Provider", "Reply", "Request", "ToolSpec"]
