"""Running a test on asyncio, and an agent for it."""

import asyncio
import functools
import gc
from contextlib import asynccontextmanager

import trio

import midturn
from midturn import aio
from midturn.testing import Script
from tests.invariants import Observer

PATIENCE = 60


def on_asyncio(test):
    """Run it in `asyncio.run`. It fails if the loop reports an error, or trio is left running."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        reports = []

        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda _, what: reports.append(what))
            async with asyncio.timeout(PATIENCE):
                await test(*args, **kwargs)

        asyncio.run(main())
        gc.collect(1)
        assert not reports
        assert not trio.lowlevel.in_trio_run()

    return run


@asynccontextmanager
async def scripted(*replies, **config):
    """Yield an agent with `.script`. Leaving checks the invariants."""
    script = Script(*replies)
    async with aio.open_agent(midturn.AgentConfig(script, **config)) as agent:
        observer, agent.script = Observer(agent), script
        yield agent
    observer.check()


class Slow:
    """A tool that waits for ever, and whose clean-up waits for `may_end`."""

    __name__ = "slow"

    def __init__(self, *, holds=False):
        self.began, self.cancelled, self.may_end = (asyncio.Event() for _ in range(3))
        self.cleaned = False
        if not holds:
            self.may_end.set()

    async def __call__(self) -> str:
        self.began.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()
            await asyncio.sleep(0)  # noqa: ASYNC102
            await self.may_end.wait()  # noqa: ASYNC102
            self.cleaned = True


async def spin(iterations=20):
    for _ in range(iterations):
        await asyncio.sleep(0)


def results(messages):
    return [result for message in messages for result in getattr(message, "results", ())]


@asynccontextmanager
async def model_server(body):
    """Yield a URL and its connections' tasks. Each request gets the bytes of `body` as chunks."""
    connections = []

    async def serve(reader, writer):
        connections.append(asyncio.current_task())
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                size = head.lower().partition(b"content-length: ")[2].split()[0]
                await reader.readexactly(int(size))
                writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
                writer.writelines(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in body)
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):  # noqa: ASYNC103
            pass  # Python 3.11 reports a handler that ends cancelled.
        finally:
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", connections
    finally:
        server.close()
