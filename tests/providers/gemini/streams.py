"""Writing Gemini streams, and a model that plays them with no network."""

import json

from midturn import UserMessage
from midturn.providers import Gemini, Request
from tests.providers import streams

URL = "http://127.0.0.1:1"
ORIGIN = "gemini:127.0.0.1"
MODEL = "gemini-3-flash"


def event(**fields):
    return b"data: %s\r\n\r\n" % json.dumps(fields).encode()


def chunk(*parts, usage=None, **candidate):
    """A part that is a string stands for that text."""
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    counts = {f"{name}TokenCount": count for name, count in (usage or {}).items()}
    content = {"role": "model", "parts": parts}
    return event(candidates=[{"content": content, **candidate}], usageMetadata=counts)


def stop(*parts, reason="STOP", **more):
    return chunk(*parts, finishReason=reason, **more)


def thought(text):
    return {"text": text, "thought": True}


def call(name, id=None, **args):
    return {"functionCall": ({"id": id} if id else {}) | {"name": name, "args": args}}


def signed(part, signature="c2ln"):
    return ({"text": part} if isinstance(part, str) else part) | {"thoughtSignature": signature}


class Mock(streams.OtherMock):
    def model(self, model=MODEL, **options):
        return Gemini(model, **{"base_url": URL, "client": self.client} | options)


async def decode(*pieces, **options):
    return await Mock(list(pieces)).decode(**options)


def encode(*messages, model=MODEL, base_url=URL, **request):
    """The body of a request, which is not sent."""
    provider = Mock().model(model, base_url=base_url, api_key="unused")
    return json.loads(provider.encode(Request(messages or [UserMessage("Hi")], **request)))
