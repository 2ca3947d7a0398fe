"""OpenAI's Responses API, and the servers that speak it. Nothing is stored on the server."""

import httpx

from midturn.providers.driver import HttpProvider
from midturn.providers.protocol import Request
from midturn.providers.reply import Reply
from midturn.providers.responses.decoder import ResponsesDecoder
from midturn.providers.responses.encoder import ResponsesEncoder
from midturn.providers.vendors import VENDORS
from midturn.runtime.crossing import on_trio


class Responses(HttpProvider):
    """A model behind a Responses server: OpenAI's, unless `base_url` names another."""

    api = "responses"

    def url(self) -> httpx.URL:
        return self.endpoint.url("/responses")

    def encode(self, request: Request) -> bytes:
        # Items with ids keep their order, and DeepSeek refuses one in which calls are not last.
        with_ids = VENDORS["deepseek"] not in (self.vendor, self.endpoint.vendor)
        return ResponsesEncoder(self.model, self.origin, with_ids).request(request)

    def decoder(self, reply: Reply) -> ResponsesDecoder:
        return ResponsesDecoder(reply, self.origin)

    @on_trio
    async def respond(self, request: Request, reply: Reply) -> None:
        await super().respond(request, reply)
        # llama.cpp calls a response completed even when the cap cut it.
        if (
            self.endpoint.vendor is None
            and reply.usage.output_tokens == request.settings.max_tokens
        ):
            reply.truncated = True
