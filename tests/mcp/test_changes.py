"""Servers whose tools change while an agent holds them."""

import pytest
import trio

from midturn.mcp import stdio
from tests.mcp.servers import PLAIN, agent_with, ask, use

PATIENCE = 60


def offered(agent):
    return [spec.name for spec in agent.script.requests[-1].tools]


async def test_the_next_turn_has_the_new_tools_of_the_same_server(toolset):
    async with agent_with(toolset()) as agent:
        before = await ask(agent, "about")
        await use(agent, "learn", name="juggle", forget="reply")
        assert (await ask(agent, "juggle"))["tool"] == "juggle"
        assert "reply" not in offered(agent)
        assert await ask(agent, "about") == before


@pytest.mark.parametrize("toolset", ["stdio-sdk", "http-sdk"], indirect=True)
async def test_a_server_of_the_2026_protocol_is_asked_to_tell_of_changes(toolset):
    async with agent_with(toolset()) as agent:
        for name in "juggle", "whistle", "yodel":
            await use(agent, "learn", name=name)
            with trio.fail_after(PATIENCE):  # The news has a stream of its own, so may come late.
                while (await use(agent, name)).text != "Learnt.":
                    pass


@pytest.mark.parametrize(("approval", "status"), [(True, "denied"), (["reply"], "ok")])
async def test_approval_covers_a_new_tool_and_outlasts_one_that_it_names(approval, status):
    def decide(event):
        if event.type == "tool:waiting":
            (agent.deny if "juggle" in offered(agent) else agent.approve)(event.call_id)

    async with agent_with(stdio(PLAIN, approval=approval)) as agent:
        agent.on(decide)
        await use(agent, "learn", name="juggle", forget="reply")
        assert (await use(agent, "juggle")).status == status


async def test_if_listing_fails_the_turn_has_the_old_tools(caplog):
    async with agent_with(stdio(PLAIN)) as agent:
        await use(agent, "learn", name="unlistable")
        assert (await use(agent, "echo")).status == "ok"
    assert "did not list its tools again: No list" in caplog.text


async def test_a_server_that_dies_as_it_lists_is_started_again_for_that_turn():
    async with agent_with(stdio(PLAIN)) as agent:
        before = await ask(agent, "about")
        await use(agent, "learn", name="deadly")
        assert (await ask(agent, "about"))["pid"] != before["pid"]
