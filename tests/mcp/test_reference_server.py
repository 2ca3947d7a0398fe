"""The protocol's own "everything" server. `nox -s npm` installs it and runs these."""

import os
from pathlib import Path

import pytest

import midturn
from tests.mcp.servers import agent_with, children, first, send, use
from tests.support import abort_of

pytestmark = pytest.mark.npm


@pytest.fixture
def everything():
    modules = Path(os.environ["MIDTURN_NODE_MODULES"])
    return midturn.mcp.stdio(["node", modules / ".bin/mcp-server-everything", "stdio"])


async def test_the_reference_server_gives_text_images_structure_and_errors(everything):
    async with agent_with(everything) as agent:
        assert (await use(agent, "get-sum", a=2, b=3)).text == "The sum of 2 and 3 is 5."
        [image] = (await use(agent, "get-tiny-image")).files
        assert (image.media_type, image.data[:4]) == ("image/png", b"\x89PNG")
        weather = await use(agent, "get-structured-content", location="Chicago")
        assert weather.text.count("temperature") == 1
        assert (await use(agent, "get-sum", a="two")).status == "error"


async def test_the_reference_server_goes_on_after_a_cancel_and_ends_with_the_agent(everything):
    before = children()
    async with agent_with(everything) as agent:
        turn = send(agent, "trigger-long-running-operation", duration=600, steps=6000)
        assert (await first(turn, "tool:progress")).text == "1 of 6000"
        [server] = children() - before
        turn.cancel()
        await abort_of(turn)
        assert (await use(agent, "echo", message="again")).text == "Echo: again"
        assert children() - before == {server}
    assert children() == before
