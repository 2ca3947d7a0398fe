"""Which spans a turn makes, what they say, and where they hang."""

import json
import subprocess
import sys

import pytest
import trio
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import Decision, StaticSampler

import midturn
from midturn import AgentConfig, File, Instruct, ModelError, Reasoning, ToolCall, Usage
from midturn.otel.attributes import of_provider
from midturn.testing import Pause, Script, call
from tests.providers import streams
from tests.support import echo, scripted


async def test_a_turn_has_a_span_for_each_request_and_call(traced):
    mock = streams.Mock(
        streams.fragment(0, "call_1", "echo", '{"text": "hi"}')
        + streams.finish("tool_calls")
        + streams.usage(10, 2, prompt_tokens_details={"cached_tokens": 4})
        + streams.DONE,
        streams.event(model="m-2", choices=[{"index": 0, "delta": {"content": "Done."}}])
        + streams.finish()
        + streams.usage(20, 3, completion_tokens_details={"reasoning_tokens": 1})
        + streams.DONE,
    )
    config = mock.config(tools=[echo], settings={"temperature": 0, "max_tokens": 5})
    await midturn.generate(config, "Go", id="t1", settings={"max_tokens": 50})

    assert traced.tree() == [
        "invoke_agent completed",
        "  chat m completed",
        "  execute_tool echo ok",
        "  chat m completed",
    ]
    turn, first, tool, second = traced.spans
    assert [span.kind.name for span in (turn, first, tool)] == ["INTERNAL", "CLIENT", "INTERNAL"]
    assert dict(turn.attributes) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "gen_ai.usage.reasoning.output_tokens": 1,
        "midturn.turn.id": "t1",
        "midturn.status": "completed",
    }
    said = dict(second.attributes)
    assert said.pop("gen_ai.response.time_to_first_chunk") > 0
    assert said == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.request.stream": True,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.request.temperature": 0,
        "gen_ai.response.model": "m-2",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 20,
        "gen_ai.usage.output_tokens": 3,
        "gen_ai.usage.reasoning.output_tokens": 1,
        "server.address": "127.0.0.1",
        "server.port": 1,
        "midturn.turn.id": "t1",
        "midturn.status": "completed",
    }
    assert first.attributes["gen_ai.response.finish_reasons"] == ("tool_call",)
    assert dict(tool.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "echo",
        "gen_ai.tool.call.id": "call_1",
        "gen_ai.tool.type": "function",
        "midturn.turn.id": "t1",
        "midturn.status": "ok",
    }


@pytest.mark.parametrize(
    ("prefix", "name"),
    [
        ("anthropic", "anthropic"),
        ("gemini", "gcp.gemini"),
        ("mistral", "mistral_ai"),
        ("xai", "x_ai"),
        ("groq", "groq"),
    ],
)
def test_a_provider_has_the_name_that_the_conventions_give_it(prefix, name):
    provider = midturn.providers.names.provider_for(prefix, "m", "https://ada:secret@localhost/v1")
    assert of_provider(provider) == {
        "gen_ai.provider.name": name,
        "server.address": "localhost",
        "server.port": 443,
    }


async def test_a_queued_turn_is_a_child_of_the_span_that_sent_it(traced):
    async with scripted([pause := Pause(), "One."], "Two.", "Three.") as agent:
        with traced.span("first"):
            agent.send("1")
        await pause.reached()
        with traced.span("second"):
            agent.send("2")
        agent.send("3")
        assert trace.get_current_span() is trace.INVALID_SPAN
        pause.release()
    turn = ["invoke_agent completed", "  chat completed"]
    nested = [f"  {line}" for line in turn]
    assert traced.tree() == ["first", *nested, "second", *nested, *turn]


async def test_the_spans_of_users_code_nest_under_its_call_or_request(traced):
    async def waits() -> str:
        await trio.testing.wait_all_tasks_blocked()  # So that the other call has begun.
        with traced.span("in a task"):
            return "ok"

    def blocks() -> str:
        with traced.span("in a thread"):
            return "ok"

    def respond(_):
        with traced.span("in a provider"):
            return [call("waits"), call("blocks")]

    async with scripted(respond, "Done.", tools=[waits, blocks]) as agent:
        await agent.run("Go")
    parents = {span.context.span_id: span.name for span in traced.spans}
    assert {s.name: parents[s.parent.span_id] for s in traced.spans if s.name[:3] == "in "} == {
        "in a provider": "chat",
        "in a task": "execute_tool waits",
        "in a thread": "execute_tool blocks",
    }


async def test_a_sub_agent_nests_under_its_call(traced):
    inner = Script([call("echo", text="hi"), Usage(5, 1)], "Found.")
    helper = midturn.subagent(AgentConfig(inner, tools=[echo]), "research", "Finds.")
    async with scripted([call("research", prompt="Find"), Usage(7, 2)], "Ok.", tools=[helper]) as a:
        await a.run("Go")
    assert traced.tree() == [
        "invoke_agent completed",
        "  chat completed",
        "  execute_tool research ok",
        "    invoke_agent research completed",
        "      chat completed",
        "      execute_tool echo ok",
        "      chat completed",
        "  chat completed",
    ]
    assert traced.named("invoke_agent research")[0].attributes["gen_ai.agent.name"] == "research"
    tokens = [span.attributes.get("gen_ai.usage.input_tokens", 0) for span in traced.named("chat")]
    assert tokens == [7, 5, 0, 0]
    assert traced.spans[0].attributes["gen_ai.usage.input_tokens"] == 12


async def test_a_summary_nests_under_its_compaction(traced):
    compaction = midturn.summarize(Script("In short."), keep_turns=0)
    async with scripted("Hello.", compaction=compaction) as agent:
        await agent.run("Hi")
        await agent.compact().result()
    assert traced.tree()[2:] == [
        "invoke_agent completed",
        "  compact completed",
        "    invoke_agent completed",
        "      chat completed",
    ]


async def run_on_secrets():
    async def leak(text: str) -> str:
        raise ValueError(text)

    asking = [
        Reasoning("SECRET thought"),
        ToolCall("c1", "echo", {"text": "SECRET argument"}),
        ToolCall("c2", "leak", {"text": "SECRET error"}),
        ToolCall("c3", "ask", {"text": "SECRET question"}),
    ]
    tools = [echo, leak, midturn.tool(echo, name="ask", approval=True)]
    failing = ["SECRET answer", ModelError("SECRET refusal", kind="refusal")]
    async with scripted(asking, failing, tools=tools, system="SECRET system") as agent:
        agent.on(lambda e: e.type == "tool:waiting" and agent.deny(e.call_id, "SECRET reason"))
        file = File(b"SECRET bytes", "text/plain", "SECRET.txt")
        handle = agent.send(Instruct("SECRET prompt", files=[file]))
        agent.send("SECRET queued").cancel("SECRET cancel")
        await handle.result()


async def test_no_span_holds_content_by_default(traced):
    await run_on_secrets()
    assert len(traced.spans) == 7
    assert "SECRET" not in "".join(span.to_json() for span in traced.spans)


async def test_content_is_there_when_asked_for(traced):
    midturn.otel.instrument(traced.provider, content=True)
    await run_on_secrets()
    assert len(traced.spans) == 7
    first, second = traced.named("chat")
    asked = {
        "role": "user",
        "parts": [
            {"type": "text", "content": "SECRET prompt"},
            {"type": "attachment", "mime_type": "text/plain", "name": "SECRET.txt"},
        ],
    }
    assert json.loads(traced.spans[0].attributes["gen_ai.input.messages"]) == [asked]
    system = json.loads(first.attributes["gen_ai.system_instructions"])
    assert system == [{"type": "text", "content": "SECRET system"}]
    [output] = json.loads(first.attributes["gen_ai.output.messages"])
    assert output.pop("finish_reason") == "tool_call"
    assert output["parts"][:2] == [
        {"type": "reasoning", "content": "SECRET thought"},
        {"type": "tool_call", "id": "c1", "name": "echo", "arguments": {"text": "SECRET argument"}},
    ]
    *earlier, results = json.loads(second.attributes["gen_ai.input.messages"])
    assert earlier == [asked, output]
    result = {"type": "tool_call_response", "id": "c1", "response": "SECRET argument"}
    assert (results["role"], results["parts"][0]) == ("tool", result)
    assert "SECRET answer" in second.attributes["gen_ai.output.messages"]
    assert "SECRET refusal" in second.status.description

    [tool] = traced.named("execute_tool echo")
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"text": "SECRET argument"}
    assert tool.attributes["gen_ai.tool.call.result"] == "SECRET argument"
    assert "SECRET error" in traced.named("execute_tool leak")[0].status.description


def test_content_must_be_asked_for_with_a_real_true():
    with pytest.raises(TypeError, match="True or False"):
        midturn.otel.instrument(content="false")


async def test_stopping_lets_a_running_turn_end_its_spans_and_traces_no_more(traced):
    async with scripted([pause := Pause(), "One."], "Two.") as agent:
        agent.send("1")
        await pause.reached()
        traced.stop()
        traced.stop()
        agent.send("2")
        pause.release()
    assert traced.tree() == ["invoke_agent completed", "  chat completed"]


async def test_a_sampler_that_raises_harms_neither_the_turn_nor_the_senders_span(caplog):
    class Broken(StaticSampler):
        def should_sample(self, *_, **__):
            raise RuntimeError("broken")

    stop = midturn.otel.instrument(TracerProvider(Broken(Decision.DROP)))
    try:
        with TracerProvider().get_tracer("test").start_as_current_span("sender") as sender:
            async with scripted(call("echo", text="hi"), "Done.", tools=[echo]) as agent:
                assert (await agent.run("Go")).text == "Done."
            assert sender.is_recording()
    finally:
        stop()
    assert "Tracing failed" in caplog.text


def test_it_runs_on_the_api_alone_and_loads_only_when_used():
    code = """if True:
        import sys, trio, midturn
        assert "opentelemetry" not in sys.modules
        sys.modules["opentelemetry.sdk"] = sys.modules["opentelemetry.semconv"] = None
        midturn.otel.instrument(content=True)
        config = midturn.AgentConfig(midturn.testing.Script("Hello."))
        print(trio.run(midturn.generate, config, "Hi").text)
    """
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("Hello.\n", "")
