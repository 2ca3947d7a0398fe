"""OpenAI's Chat Completions API, and the many servers that speak it."""

import httpx

from midturn.core.errors import ConfigError
from midturn.providers.chat.decoder import ChatDecoder
from midturn.providers.chat.encoder import ChatEncoder
from midturn.providers.driver import HttpProvider
from midturn.providers.endpoint import find_endpoint
from midturn.providers.protocol import Request
from midturn.providers.reply import Reply
from midturn.providers.vendors import VENDORS, Dialect


class ChatCompletions(HttpProvider):
    """A model behind a Chat Completions server: OpenAI's, unless `base_url` names another.

    A known host's key variable and dialect are found from its URL. For one behind a gateway,
    name it as `vendor`, such as "mistral".
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: httpx.AsyncClient | None = None,
        retries: int = 2,
        stall_timeout: float = 300,
        vendor: str = "chat",
    ) -> None:
        if vendor not in VENDORS:
            raise ConfigError(f"There is no vendor {vendor!r}. Use one of {', '.join(VENDORS)}.")
        endpoint = find_endpoint(VENDORS[vendor], base_url, api_key)
        super().__init__(
            model,
            endpoint,
            "/chat/completions",
            client=client,
            retries=retries,
            stall_timeout=stall_timeout,
        )
        host = endpoint.base_url.host
        if vendor != "chat" or host.endswith(".openai.azure.com"):
            dialect = VENDORS[vendor].dialect
        else:
            dialect = endpoint.vendor.dialect if endpoint.vendor else Dialect()
        self._encoder = ChatEncoder(model, f"chat:{host}", dialect)

    def encode(self, request: Request) -> bytes:
        return self._encoder.request(request)

    def decoder(self, reply: Reply) -> ChatDecoder:
        return ChatDecoder(reply, self._encoder.origin)
