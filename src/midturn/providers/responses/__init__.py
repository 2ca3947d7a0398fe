"""OpenAI's Responses API, and the servers that speak it. Nothing is stored on the server."""

import httpx

from midturn.providers.driver import HttpProvider
from midturn.providers.protocol import Request
from midturn.providers.reply import Reply
from midturn.providers.responses.decoder import ResponsesDecoder
from midturn.providers.responses.encoder import ResponsesEncoder


class Responses(HttpProvider):
    """A model behind a Responses server: OpenAI's, unless `base_url` names another."""

    api = "responses"

    def url(self) -> httpx.URL:
        return self.endpoint.url("/responses")

    def encode(self, request: Request) -> bytes:
        return ResponsesEncoder(self.model, self.origin).request(request)

    def decoder(self, reply: Reply) -> ResponsesDecoder:
        return ResponsesDecoder(reply, self.origin)
