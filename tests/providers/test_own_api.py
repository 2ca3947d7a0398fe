"""A user's own API, on the driver that ours share."""

import httpx
import pytest

import midturn
from midturn.providers import HttpProvider
from tests.providers.streams import URL, refusal


class Echoes:
    """Each event's data is text, and an event named "end" closes the response."""

    finished = done = False

    def __init__(self, reply):
        self._reply = reply

    def feed(self, events):
        for name, data in events:
            if name == b"end":
                self.finished = self.done = True
            else:
                self._reply.text(data.decode())

    def close(self):
        pass


class Echo(HttpProvider):
    api = "echo"

    def url(self):
        return self.endpoint.url("/echo")

    def encode(self, request):
        return request.last_message.text.encode()

    def decoder(self, reply):
        return Echoes(reply)


async def ask(*responses):
    sent = []

    def handle(request):
        sent.append((str(request.url), request.headers["authorization"], request.content))
        return responses[len(sent) - 1]

    async with httpx.AsyncClient(transport=httpx.MockTransport(handle)) as client:
        model = Echo("m", base_url=URL, api_key="key", client=client)
        return await midturn.generate(midturn.AgentConfig(model), "Hi"), sent


async def test_a_url_an_encoder_and_a_decoder_make_a_provider_that_retries(autojump_clock):
    stream = b"data: H\n\ndata: i\n\nevent: end\ndata: .\n\n"
    result, sent = await ask(refusal(503), httpx.Response(200, content=stream))
    assert isinstance(result, midturn.Result)
    assert result.text == "Hi"
    assert sent == [(f"{URL}/echo", "Bearer key", b"Hi")] * 2


async def test_a_stream_that_its_decoder_does_not_finish_is_broken():
    result, _ = await ask(httpx.Response(200, content=b"data: H\n\n"))
    assert (result.error.kind, result.partial.text) == ("broken_stream", "H")


def test_an_api_with_no_known_host_needs_a_base_url(monkeypatch):
    monkeypatch.delenv("ECHO_BASE_URL", raising=False)
    with pytest.raises(midturn.ConfigError, match="ECHO_BASE_URL"):
        Echo("m")
