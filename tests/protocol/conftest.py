from contextlib import asynccontextmanager

import pytest

from tests.server.support import served
from tests.sessions.support import running


@pytest.fixture(params=["embedded", "client"])
def opened(request, store):
    """Opens a new session with `.script`, and `.again()` for another object on the same one."""

    @asynccontextmanager
    async def embedded(*replies, **config):
        async with running(store, *replies, **config) as sessions:
            session = await sessions.create()
            session.script, session.again = sessions.script, lambda: sessions.get(session.id)
            yield session

    @asynccontextmanager
    async def client(*replies, **config):
        async with served(store, *replies, **config) as server:

            async def again():
                return server.client.session(session.id)

            session = await server.client.create_session()
            session.script, session.again = server.script, again
            yield session

    return embedded if request.param == "embedded" else client
