"""The app inside another."""

import contextlib
import functools

import fastapi
import httpx
import hypercorn
import hypercorn.trio
import pytest
import trio

import midturn
from midturn.client import open_client
from midturn.server import create_app
from midturn.sessions import open_sessions
from midturn.testing import Script
from midturn.transport.client import Transport
from tests.server.speak import connected, head, read_answer, refusal
from tests.server.support import by_name, listening

pytestmark = pytest.mark.usefixtures("no_errors_logged")

CONFIG = midturn.AgentConfig(Script(lambda _: "Yes."))


async def check_mounted_at(url):
    async with open_client(f"{url}/agent", token="ada") as client:
        response = await (await client.create_session()).send("Go.")
        assert (await response.result()).text == "Yes."
    http = httpx.AsyncClient(base_url=url, transport=Transport())
    assert refusal(await http.get("/agent/v1/sessions"))[0] == 401
    assert (await http.get("/agent/openapi.json")).json()["servers"] == [{"url": "/agent"}]
    assert (await http.get("/agent/")).headers["content-type"].startswith("text/html")


# In older Starlette, the middleware leaves a generator of its own for trio to close.
@pytest.mark.filterwarnings("ignore:Async generator 'starlette.requests:ResourceWarning")
async def test_it_mounts_in_fastapi_behind_that_apps_middleware(store):
    site = fastapi.FastAPI()

    @site.middleware("http")
    async def sign_in(request, call_next):
        request.state.user = by_name(request)
        return await call_next(request)

    async with open_sessions(CONFIG, store) as sessions:
        site.mount("/agent", create_app(sessions, authenticate=lambda request: request.state.user))
        async with listening(site, sessions) as url:
            await check_mounted_at(url)


async def test_the_outer_apps_early_answers_keep_their_connection_too(store):
    async with (
        open_sessions(CONFIG, store) as sessions,
        listening(fastapi.FastAPI(), sessions) as url,
        connected(url) as stream,
    ):
        for _ in range(2):
            await stream.send_all(head("POST", "/nowhere", "content-length: 2000000"))
            await stream.send_all(b" " * 2_000_000)
            assert (await read_answer(stream))[0] == 404


async def test_it_runs_on_hypercorn_itself_with_sessions_opened_in_a_lifespan(store):
    @contextlib.asynccontextmanager
    async def lifespan(site):
        async with open_sessions(CONFIG, store) as sessions:
            site.mount("/agent", create_app(sessions, authenticate=by_name))
            yield

    config, done = hypercorn.Config(), trio.Event()
    config.bind, config.errorlog, config.graceful_timeout = "127.0.0.1:0", None, 0
    serve = functools.partial(hypercorn.trio.serve, shutdown_trigger=done.wait)
    async with trio.open_nursery() as nursery:
        [url] = await nursery.start(serve, fastapi.FastAPI(lifespan=lifespan), config)
        await check_mounted_at(url)
        done.set()
