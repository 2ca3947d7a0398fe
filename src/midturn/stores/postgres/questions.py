"""Commands that this node has left for others, and the wait for their answers."""

import contextlib
import secrets

import attrs
import trio

from midturn.core.errors import StoreError
from midturn.stores.postgres import statements as sql
from midturn.stores.postgres.pool import Pool


@attrs.define
class _Question:
    session: str
    news: trio.Event = attrs.Factory(trio.Event)


class Questions:
    """A wake-up says only that it is worth looking. The answer comes from the table."""

    def __init__(self, pool: Pool, channel: str) -> None:
        self._pool = pool
        self._channel = channel
        self._open: dict[str, _Question] = {}

    @property
    def tickets(self) -> list[str]:
        return list(self._open)

    async def ask(self, id: str, command: bytes) -> bytes | None:
        ticket = secrets.token_hex(16)
        question = self._open[ticket] = _Question(id)
        try:
            if await self._pool.run(sql.POST, id, ticket, command, self._channel):
                return await self._answer(ticket, question)
            return None
        finally:
            del self._open[ticket]

    def wake(self, ticket: str) -> None:
        if question := self._open.get(ticket):
            question.news.set()

    def wake_session(self, id: str) -> None:
        for question in self._open.values():
            if question.session == id:
                question.news.set()

    async def _answer(self, ticket: str, question: _Question) -> bytes | None:
        while True:
            await question.news.wait()
            question.news = trio.Event()
            with contextlib.suppress(StoreError):  # The next sweep that works wakes us again.
                match await self._pool.run(sql.ANSWER, question.session, ticket):
                    case []:
                        return None
                    case [(bytes(answer), _)]:
                        return answer
                    case [(None, False)]:
                        break
        raise StoreError("This node did not get the answer of the session's owner.")
