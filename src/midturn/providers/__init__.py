"""Models: the protocol that the engine speaks, and the providers that come with it."""

from midturn.core.schema import ToolSpec
from midturn.providers.anthropic import Anthropic
from midturn.providers.chat import ChatCompletions
from midturn.providers.driver import HttpProvider
from midturn.providers.gemini import Gemini
from midturn.providers.protocol import Provider, Request
from midturn.providers.reply import Reply
from midturn.providers.responses import Responses

__all__ = [
    "Anthropic",
    "ChatCompletions",
    "Gemini",
    "HttpProvider",
    "Provider",
    "Reply",
    "Request",
    "Responses",
    "ToolSpec",
]
