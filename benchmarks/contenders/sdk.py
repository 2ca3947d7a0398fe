"""What the peers that sit on asyncio and the openai SDK share.

The SDK's aiohttp transport, on uvloop, takes up to half the CPU of its default one. It also takes
longer to import and more memory, so a `lean` trial keeps the default.
"""

import asyncio
from collections.abc import Iterable
from typing import Any

import openai

from benchmarks.contenders import Job


class SdkContender:
    def __init__(self, url: str, *, lean: bool) -> None:
        self._lean = lean
        self.client = openai.AsyncOpenAI(
            base_url=url,
            api_key="none",
            timeout=None,  # With hundreds of streams busy, 5 s to connect would cause retries.
            http_client=None if lean else openai.DefaultAioHttpClient(),
        )

    def run(self, main: Job) -> Any:
        if self._lean:
            return asyncio.run(main())
        import uvloop

        return uvloop.run(main())

    async def gather(self, jobs: Iterable[Job]) -> None:
        await asyncio.gather(*[job() for job in jobs])
