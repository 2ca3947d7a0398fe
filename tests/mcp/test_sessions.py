"""An HTTP server that forgets the session, as one does after a restart or a long silence."""

import pytest

import midturn
from midturn.mcp import http
from midturn.testing import Script, call
from tests.mcp.servers import PLAIN, agent_with, ask, first, listening, send, use
from tests.support import abort_of


@pytest.fixture
def server():
    with listening(PLAIN) as server:
        yield server


async def test_a_server_that_restarted_runs_the_next_call(server):
    async with agent_with(http(server.url)) as agent:
        await use(agent, "echo")
        server.kill()
        server.wait()
        with listening(PLAIN, PORT=server.port) as new:
            assert (await ask(agent, "about"))["pid"] == new.pid


@pytest.mark.parametrize("status", [404, 400])
async def test_calls_that_find_the_session_expired_share_one_new_session(server, status):
    script = Script(
        call("about"), call("expire", status=status), [call("about") for _ in range(5)], "Done."
    )
    result = await midturn.generate(midturn.AgentConfig(script, toolsets=[http(server.url)]), "Go")
    (before,), after = result.messages[1].results, result.messages[5].results
    assert [each.status for each in after] == ["ok"] * 5
    assert len({each.text for each in after} - {before.text}) == 1


async def test_a_cancel_reaches_the_server_in_the_new_session(server):
    async with agent_with(http(server.url)) as agent:
        await use(agent, "expire")
        turn = send(agent, "wait", label="renewed")
        await first(turn, "tool:progress")
        turn.cancel()
        await abort_of(turn)
        assert await ask(agent, "cancellations", at_least=1) == ["renewed"]


@pytest.mark.parametrize("says", ["Bad arguments", "The session_id argument is too long"])
async def test_a_400_about_something_else_is_not_taken_for_an_expiry(server, says):
    async with agent_with(http(server.url)) as agent:
        await use(agent, "expire", status=400, says=says)
        assert (await use(agent, "echo")).status == "error"


@pytest.mark.parametrize(
    ("refusal", "words"), [("new_sessions", "HTTP 503"), ("always", "keeps no session")]
)
async def test_with_no_session_to_be_had_the_call_says_that_it_did_not_run(server, refusal, words):
    async with agent_with(http(server.url)) as agent:
        await use(agent, "expire", **{refusal: True})
        result = await use(agent, "echo")
    assert result.status == "error"
    assert "did not run" in result.text
    assert words in result.text
