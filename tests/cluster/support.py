"""Several real `midturn serve` processes on one store."""

import contextlib

import trio

from midturn.client import open_client
from midturn.runtime.nursery import open_nursery
from tests.crashes.nodes import PATIENCE, TOKEN, Node


@contextlib.asynccontextmanager
async def fleet(folder, url, size=3, agent="tests.cluster.agent:config"):
    """Yield nodes that have started all at once, each with a `client`."""
    nodes = [Node(folder / f"node-{number}.log", agent, "--store", url) for number in range(size)]
    try:
        async with open_nursery() as nursery:
            for node in nodes:
                nursery.start_soon(node.start)
        async with contextlib.AsyncExitStack() as stack:
            for node in nodes:
                node.client = await stack.enter_async_context(open_client(node.url, token=TOKEN))
            yield nodes
    finally:
        with trio.move_on_after(PATIENCE, shield=True):
            for node in nodes:
                if node.process is not None:
                    await node.end()
    assert not [text for node in nodes if "Traceback" in (text := node.log.read_text())]
