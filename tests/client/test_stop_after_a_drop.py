"""The whole way, on real sockets: from one client's Stop to the model's server."""

import trio

from midturn.client import open_client
from midturn.server import create_app
from midturn.sessions import open_sessions
from tests.providers.streams import delta
from tests.server.support import by_name, listening
from tests.sessions.support import seen
from tests.support import types, until
from tests.transport.servers import CHUNKED, Server, chunk, config


async def test_a_drop_changes_nothing_and_a_new_clients_stop_closes_the_models_stream(
    store, nursery
):
    has_left, was_hung_up_on = trio.Event(), trio.Event()

    async def talk(peer):
        await peer.request()
        await peer.send(CHUNKED + chunk(delta(content="Once")))
        await has_left.wait()
        await peer.send(chunk(delta(content=" more")))
        if not await peer.stream.receive_some():
            was_hung_up_on.set()

    await (model := Server(talk, None)).start(nursery)
    async with (
        open_sessions(config(model.url), store) as sessions,
        listening(create_app(sessions, authenticate=by_name), sessions) as url,
        open_client(url, token="ada") as stopper,
        open_client(url, token="ada") as onlooker,
    ):
        async with open_client(url, token="ada") as sender:
            session = await sender.create_session()
            await until(response := await session.send("a"), "text:delta")
            watching = onlooker.session(session.id).events(0)
            watched = [await anext(watching)]
        has_left.set()

        again = stopper.session(session.id)
        await seen(again, "text:delta", 2)
        assert not was_hung_up_on.is_set()
        assert await again.cancel(response.turn_id) == "accepted"
        log = await seen(again, "session:waiting")
        with trio.fail_after(60):
            await was_hung_up_on.wait()
            watched += [await anext(watching) for _ in log[1:]]
        await watching.aclose()
    assert watched == log
    assert types(log)[-3:] == ["turn:cancelling", "turn:cancelled", "session:waiting"]
    assert (log[-2].partial.text, model.connections) == ("Once more", 1)
