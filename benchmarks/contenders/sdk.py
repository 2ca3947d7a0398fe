"""What the peers that sit on asyncio and the openai SDK share.

The SDK's aiohttp transport, on uvloop, takes up to half the CPU of its default one. It also takes
longer to import and more memory, so a `lean` trial keeps the default.
"""

import asyncio
from collections.abc import Iterable
from typing import Any, Self

import openai

from benchmarks.contenders import Job


class TaskScope:
    """A block that `cancel()` ends with one `Task.cancel()`, as asyncio's own time-outs do."""

    def __enter__(self) -> Self:
        self._task, self._cancelled = asyncio.current_task(), False
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        task, self._task = self._task, None
        return self._cancelled and task.uncancel() == 0 and kind is asyncio.CancelledError

    def cancel(self) -> None:
        if self._task is not None and not self._cancelled:
            self._cancelled = self._task.cancel()


class SdkContender:
    task_scope = TaskScope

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
