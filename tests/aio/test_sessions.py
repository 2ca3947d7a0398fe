import asyncio
import socket
from contextlib import asynccontextmanager

import fastapi
import httpx
import pytest
import uvicorn

import midturn
from midturn import aio
from midturn.server import create_app, serve
from midturn.testing import Pause, Script, call
from tests.aio.support import Slow, on_asyncio
from tests.support import until


@asynccontextmanager
async def uvicorn_serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


def mounted(config, path, **options):
    async def authenticate(request):
        await asyncio.sleep(0)
        return request.headers.get("authorization", "").removeprefix("Bearer ") or None

    @asynccontextmanager
    async def lifespan(app):
        async with aio.open_sessions(config, path) as sessions:
            app.mount("/agent", create_app(sessions, authenticate=authenticate, **options))
            yield

    return fastapi.FastAPI(lifespan=lifespan)


@asynccontextmanager
async def embedded(config, path):
    async with aio.open_sessions(config, path) as sessions:
        session = await sessions.create()
        yield await sessions.get(session.id)
        assert [each.id for each in await sessions.list()] == [session.id]
        await sessions.delete(session.id)
        await sessions.suspend()


@asynccontextmanager
async def on_uvicorn(config, path):
    async with (
        uvicorn_serving(mounted(config, path)) as url,
        aio.open_client(f"{url}/agent", token="ada") as client,
    ):
        session = await client.create_session()
        yield session
        assert len((await client.list_sessions()).sessions) == 1
        await client.delete_session(session.id)


@pytest.mark.parametrize("open_session", [embedded, on_uvicorn])
@on_asyncio
async def test_every_call_on_a_session_works(open_session, tmp_path):
    slow = Slow()

    async def configure(id, owner, metadata):
        await asyncio.sleep(0)
        script = Script(call("slow"), ["Hel", "lo"], [Pause()])
        tools, compaction = [midturn.tool(slow, approval=True)], midturn.Compaction(list)
        return midturn.AgentConfig(script, tools=tools, compaction=compaction)

    async with open_session(configure, tmp_path / "chat.db") as session:
        first = await session.send("One")
        [waiting] = await until(first, "tool:waiting")
        assert await session.approve(waiting.call_id, turn_id=first.turn_id)
        await slow.began.wait()
        assert not await session.deny(waiting.call_id, turn_id=first.turn_id)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(first.result(), 0.01)
        with pytest.raises(midturn.AbortError):
            await first.result(signal=midturn.Signal.timeout(0.01))
        assert await asyncio.gather(first.cancel(), first.cancel()) == ["accepted"] * 2
        assert (await first.result()).status == "cancelled"
        assert slow.cleaned
        assert not await session.cancel_call(waiting.call_id, turn_id=first.turn_id)

        second = await session.steer("Two")
        assert "".join([text async for text in second.text_stream()]) == "Hello"
        assert await second.value() == "Hello"
        assert (await (await session.compact()).result()).status == "completed"
        assert [await session.stop(), await session.cancel()] == ["no_active_turn"] * 2
        assert await session.clear() == []

        cursor, events = (await session.snapshot()).cursor, session.events(0)
        assert [(await anext(events)).seq for _ in range(cursor)] == [*range(1, cursor + 1)]
        await events.aclose()


@pytest.mark.parametrize("error", [None, KeyError, asyncio.CancelledError])
@on_asyncio
async def test_any_way_out_of_open_sessions_suspends_the_turn(error, tmp_path):
    slow, path = Slow(), tmp_path / "chat.db"
    config = midturn.AgentConfig(Script(call("slow"), "Resumed."), tools=[slow])
    raised = None
    try:
        async with aio.open_sessions(config, path) as sessions:
            session = await sessions.create()
            await session.send("Go", turn_id="one")
            await slow.began.wait()
            if error:
                raise error
    except (KeyError, asyncio.CancelledError) as caught:  # noqa: ASYNC103
        raised = type(caught)
    assert raised is error
    assert slow.cleaned
    async with aio.open_sessions(config, path) as sessions:
        response = await (await sessions.get(session.id)).send("Go", turn_id="one")
        assert await response.value() == "Resumed."


@on_asyncio
async def test_a_mounted_app_authorizes_on_asyncio_and_a_closed_stream_only_detaches(tmp_path):
    async def authorize(request, session, action):
        await asyncio.sleep(0)
        return action == "send" and (await session.snapshot()).cursor == 0

    pause = Pause()
    config = midturn.AgentConfig(Script(["Hel", pause, "lo"]))
    async with (
        uvicorn_serving(mounted(config, tmp_path / "chat.db", authorize=authorize)) as url,
        httpx.AsyncClient(base_url=f"{url}/agent", headers={"authorization": "Bearer ada"}) as http,
    ):
        assert (await http.get("/")).status_code == 200
        assert (await http.get("/v1/sessions", headers={"authorization": ""})).status_code == 401
        path = "/v1/sessions/" + (await http.post("/v1/sessions")).json()["session_id"]
        sent = await http.post(f"{path}/send", json={"text": "Go", "turn_id": "one"})
        assert sent.status_code == 202
        assert (await http.post(f"{path}/cancel", json={})).status_code == 403
        async with http.stream("GET", f"{path}/events") as stream:
            async for line in stream.aiter_lines():
                if "text:delta" in line:
                    break
        pause.release()
        assert "turn:completed" in (await http.get(f"{path}/events?until=one")).text


@on_asyncio
async def test_a_browser_that_leaves_a_streaming_endpoint_cancels_its_turn():
    app, slow = fastapi.FastAPI(), Slow()
    config = midturn.AgentConfig(Script(["Hel", call("slow")]), tools=[slow])

    @app.get("/ask")
    async def ask():
        async def texts():
            async with aio.stream(config, "Go") as handle:
                async for text in handle.text_stream():
                    yield text  # noqa: ASYNC119

        return fastapi.responses.StreamingResponse(texts())

    async with uvicorn_serving(app) as url, httpx.AsyncClient() as http:
        async with http.stream("GET", f"{url}/ask") as stream:
            pieces = stream.aiter_text()
            assert await anext(pieces) == "Hel"
            await slow.began.wait()
        await pieces.aclose()
        await slow.cancelled.wait()


@on_asyncio
async def test_serve_says_that_it_needs_trio_and_what_to_use(tmp_path):
    async with aio.open_sessions(midturn.AgentConfig(Script()), tmp_path / "chat.db") as sessions:
        app = create_app(sessions, authenticate=lambda _: "ada")
        with pytest.raises(midturn.MisuseError, match=r"needs trio.*uvicorn"):
            await serve(app, sessions, port=0)
