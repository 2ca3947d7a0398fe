"""Mock hosts that play streams and judge each request. No socket is opened."""

import functools
import itertools
import json
import re

import attrs
import httpx
import msgspec

from midturn import providers
from tests.providers.acceptance.rules.anthropic import unanswered_server_calls
from tests.providers.acceptance.rules.book import Sent
from tests.providers.acceptance.sdk_types import HISTORY
from tests.providers.acceptance.validate import faults
from tests.providers.acceptance.writers import WRITERS

PROVIDERS = {
    "chat": providers.ChatCompletions,
    "responses": providers.Responses,
    "anthropic": providers.Anthropic,
    "gemini": providers.Gemini,
}


@attrs.frozen
class Host:
    api: str
    vendor: str
    model: str
    address: str


# Each API's first has its strictest rules. Two models at one address share their signatures.
# Only its name gets OpenAI's dialect of Chat Completions; the transport is a mock all the same.
HOSTS = {
    "chat": Host("chat", "openai", "gpt-5", "api.openai.com"),
    "responses": Host("responses", "openai", "gpt-5", "127.0.0.2"),
    "anthropic": Host("anthropic", "anthropic", "claude-haiku-4-5", "127.0.0.3"),
    "gemini": Host("gemini", "gemini", "gemini-3.6-flash", "127.0.0.4"),
    "chat-mistral": Host("chat", "mistral", "mistral-large-latest", "127.0.0.5"),
    "chat-deepseek": Host("chat", "deepseek", "deepseek-reasoner", "127.0.0.6"),
    "responses-deepseek": Host("responses", "deepseek", "deepseek-v4-flash", "127.0.0.7"),
    "anthropic-adaptive": Host("anthropic", "anthropic", "claude-opus-5", "127.0.0.3"),
    "gemini-2.5": Host("gemini", "gemini", "gemini-2.5-flash", "127.0.0.4"),
}


@attrs.frozen(eq=False)
class Stream:
    """A response's body, one event to a frame."""

    frames: list[bytes]

    @classmethod
    def split(cls, body):
        return cls(re.findall(rb".+?(?:\r?\n\r?\n|\Z)", body, re.DOTALL))

    @functools.cached_property
    def events(self):
        lines = re.findall(rb"^data: ?(\{.*)", b"".join(self.frames), re.MULTILINE)
        return [json.loads(line) for line in lines]


ANSWERS = {api: Stream(write(["All done."], "stop")) for api, write in WRITERS.items()}


@attrs.frozen
class Play:
    """The first `count` frames of a stream. `await then()` comes before the body ends."""

    stream: Stream
    count: int | None = None
    then: object = None

    async def body(self):
        yield b"".join(self.stream.frames[: self.count])
        if self.then:
            await self.then()


@attrs.frozen
class Received:
    host: Host
    content: bytes
    issued: tuple[Stream, ...]

    @classmethod
    def after(cls, served, host, content):
        """`served` holds the address and the stream of each earlier response."""
        return cls(host, content, tuple(each for where, each in served if where == host.address))

    @functools.cached_property
    def sent(self):
        issued = tuple(stream.events for stream in self.issued)
        return Sent(json.loads(self.content), self.host.model, self.host.vendor, issued)

    def faults(self):
        return faults(self.host.api, self.sent)

    def rewritten_by(self, later):
        """The pieces that a later request does not repeat in their place.

        A server's call that never gets its result must be taken out, so from there on all may go.
        """
        before, after = self._cached_prefix(), later._cached_prefix()
        if self.host.api == "anthropic":
            for call in unanswered_server_calls(self.sent):
                if (id := f'"{call["id"]}"'.encode()) not in later.content:
                    before = list(itertools.takewhile(lambda piece, id=id: id not in piece, before))
        return [piece for index, piece in enumerate(before) if after[index : index + 1] != [piece]]

    def _cached_prefix(self):
        """The exact bytes of what a prompt cache or a signature is bound to, piece by piece."""
        fields = msgspec.json.decode(self.content, type=dict[str, msgspec.Raw])
        preamble = ("system", "instructions", "systemInstruction", "tools")
        history = msgspec.json.decode(fields[HISTORY[self.host.api]], type=list[msgspec.Raw])
        return [bytes(raw) for raw in (*(fields.get(key, b"") for key in preamble), *history)]


class Network:
    """Answers each request with the next of `plays`, and then with a short text."""

    def __init__(self):
        self._client = httpx.AsyncClient(transport=httpx.MockTransport(self._handle))
        self._hosts = {}
        self.reset()

    def reset(self, plays=()):
        self.plays, self.served, self.received = list(plays), [], []

    def provider(self, host):
        url = f"https://{host.address}/{host.model}"
        self._hosts[host.address, host.model] = host
        return PROVIDERS[host.api](
            host.model, base_url=url, api_key="", client=self._client, retries=0, vendor=host.vendor
        )

    def _handle(self, request):
        host = self._hosts[request.url.host, request.url.path.split("/")[1]]
        self.received.append(Received.after(self.served, host, request.content))
        play = self.plays.pop(0) if self.plays else Play(ANSWERS[host.api])
        self.served.append((host.address, play.stream))
        return httpx.Response(200, content=play.body())
