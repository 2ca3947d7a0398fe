import attrs
import pytest

import midturn
from midturn import (
    AgentConfig,
    AssistantMessage,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from midturn.testing import Script, ScriptError, call
from tests.support import outline, scripted


async def test_a_function_answers_every_request():
    async with scripted(lambda request: request.messages[-1].text.upper()) as agent:
        assert [(await agent.run(prompt)).text for prompt in "abc"] == ["A", "B", "C"]


async def test_a_function_may_be_async_and_stand_among_other_replies():
    async def second(request):
        return f"{len(request.messages)} messages"

    async with scripted("A", second) as agent:
        assert [(await agent.run(prompt)).text for prompt in "ab"] == ["A", "3 messages"]


async def test_each_recorded_request_keeps_the_history_that_it_was_sent():
    async with scripted("A", "B") as agent:
        agent.send("a")
        agent.send("b")
    assert [request.messages for request in agent.script.requests] == [
        agent.messages[:1],
        agent.messages[:3],
    ]


async def test_a_call_may_have_an_argument_called_name():
    async def greet(name: str) -> str:
        return f"hello {name}"

    async with scripted(call("greet", name="you"), "ok", tools=[greet]) as agent:
        assert outline((await agent.run("a")).messages)[1] == "tool: hello you"


@pytest.mark.parametrize(
    ("replies", "error", "complaint"),
    [
        ([], ScriptError, "exhausted: request 1 came after its 0 replies"),
        ([42], ScriptError, "not 42"),
        ([TimeoutError], TimeoutError, None),
    ],
)
async def test_a_script_that_cannot_answer_fails_the_send(replies, error, complaint):
    with pytest.raises(error, match=complaint):
        await midturn.generate(AgentConfig(Script(*replies)), "a")


ASKING = AssistantMessage([ToolCall("1", "echo", {})])
ANSWER = ToolMessage([ToolResult("1", "ok", "x")])


@pytest.mark.parametrize(
    "messages",
    [
        [],
        [ASKING],
        [ASKING, UserMessage("a")],
        [UserMessage("a"), ANSWER],
        [AssistantMessage([Text("A")])],
    ],
)
async def test_an_invalid_history_is_refused(messages):
    class Tampering:
        async def respond(self, request, reply):
            await Script("A").respond(attrs.evolve(request, messages=messages), reply)

    with pytest.raises(ScriptError, match="history"):
        await midturn.generate(AgentConfig(Tampering()), "a")
