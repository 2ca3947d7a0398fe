"""Sessions on a real store that a test can slow down, break or cut off."""

from contextlib import asynccontextmanager

import pytest
import trio

import midturn
from midturn.sessions.sessions import open_on
from midturn.stores import open_store
from midturn.testing import Pause, Script


class Tapped:
    """Records the commits and the rows that are read."""

    def __init__(self, store):
        self._store = store
        self.commits, self.rows_read = [], []
        self.is_full = self.is_dead = False
        self._pause = None

    def __getattr__(self, name):
        return getattr(self._store, name)

    def hold(self):
        """Commits wait until the returned pause is released."""
        self._pause = Pause()
        return self._pause

    async def commit(self, writes):
        if self._pause:
            await self._pause.wait()
        if self.is_dead:
            return {write.id for write in writes}
        if self.is_full:
            raise midturn.StoreError("The disk is full.")
        fenced = await self._store.commit(writes)
        self.commits.append([row.type for write in writes for row in write.rows])
        return fenced

    async def read(self, *arguments, **options):
        rows = await self._store.read(*arguments, **options)
        self.rows_read += rows
        return rows


@asynccontextmanager
async def running(store, *replies, crash=False, recover=True, configure=None, **config):
    """Yield sessions with `.script` and `.tap`. With `crash`, leaving stores nothing more."""
    script = Script(*replies)
    config = configure or midturn.AgentConfig(script, **config)
    async with (
        open_store(store) as opened,
        open_on(config, tap := Tapped(opened), recover=recover) as sessions,
    ):
        sessions.script, sessions.tap = script, tap
        yield sessions
        tap.is_dead = crash


async def seen(session, event_type, count=1, after=0):
    """The session's events up to the `count`th of a type, a sub-agent's included."""
    events = []
    with trio.fail_after(60):
        async for event in session.events(after):
            events.append(event)
            count -= midturn.events.innermost(event).type == event_type
            if not count:
                break
    return events


async def refusal(awaitable):
    with pytest.raises(midturn.SessionError) as raised:
        await awaitable
    return raised.value


class counted:  # noqa: N801
    """An async tool that counts its runs, and holds at its `.pause` if it is told to."""

    def __init__(self, name="act", holds=False):
        self.__name__, self.runs, self.pause = name, 0, Pause()
        if not holds:
            self.pause.release()

    async def __call__(self) -> str:
        self.runs += 1
        await self.pause.wait()
        return f"{self.__name__} done"


class slow_toolset:  # noqa: N801
    """A toolset whose set-up holds at its `.pause`."""

    def __init__(self, *tools):
        self.tools, self.pause, self.entered, self.closed = tools, Pause(), 0, trio.Event()

    @asynccontextmanager
    async def __call__(self):
        await self.pause.wait()
        self.entered += 1
        try:
            yield self.tools
        finally:
            self.closed.set()


async def begin(sessions, prompt="a"):
    session = await sessions.create()
    return session, await session.send(prompt, turn_id="t")


async def end_of(sessions, session):
    """The first turn and the whole log, once the session is idle."""
    session = await sessions.get(session.id)
    events = await seen(session, "session:waiting")
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    return (await session.snapshot()).turns[0], events
