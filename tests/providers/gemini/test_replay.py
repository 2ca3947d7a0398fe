"""What goes back to the API after a response, whole or cut."""

import attrs
import pytest
import trio

import midturn
from midturn import AssistantMessage, Reasoning, Text, ToolMessage, ToolResult, UserMessage
from midturn.core.messages import Opaque, ToolCall
from midturn.providers.gemini.replay import DUMMY_SIGNATURE, Replayer
from midturn.providers.notes import INTERRUPTED
from tests.providers.gemini.streams import (
    Mock,
    call,
    chunk,
    decode,
    encode,
    signed,
    stop,
    thought,
)

CODE = {"executableCode": {"language": "PYTHON", "code": "print(1)"}}
OUTPUT = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}}
NOVEL = {"hologram": {"depth": 3}}


def search(kind, id):
    return signed({kind: {"toolType": "GOOGLE_SEARCH_WEB", "id": id}})


def texts(*parts):
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def model_parts(body):
    return [turn["parts"] for turn in body["contents"] if turn["role"] == "model"]


def sent_after(message, **options):
    results = [ToolResult(one.id, "ok", "Done") for one in message.calls]
    after = ToolMessage(results) if results else UserMessage("Go on")
    return encode(UserMessage("Hi"), message, after, **options)


async def message_of(*parts):
    return (await decode(*map(chunk, parts), stop()))[0].message()


async def sent_after_a_cancel(*parts):
    """Cancel once the parts have been read, and send again. Return that body and the partial."""
    read = trio.Event()

    async def hang():
        read.set()
        await trio.sleep_forever()

    mock = Mock([*map(chunk, parts), hang], stop("Fine"))
    async with midturn.open_agent(mock.config()) as agent:
        handle = agent.send("Hi")
        await read.wait()
        handle.cancel()
        with pytest.raises(midturn.AbortError) as aborted:
            await handle.result()
        assert (await agent.run("Go on")).text == "Fine"
    return mock.bodies[1], aborted.value.partial


@pytest.mark.parametrize("parts", [[], [thought("Hmm")], [" \n"], [signed(call("f"))]])
async def test_a_cancel_before_any_text_sends_no_empty_model_turn(parts):
    body, _ = await sent_after_a_cancel(*parts)
    assert [turn["parts"] for turn in body["contents"]] == [texts("Hi"), texts("Go on")]


async def test_a_thought_cut_before_its_signature_is_shown_but_not_sent():
    body, partial = await sent_after_a_cancel("Well", thought("Hmm"))
    assert Reasoning("Hmm") in partial.parts
    assert model_parts(body) == [texts("Well")]


@pytest.mark.parametrize(("before", "sent"), [([], []), (["Well"], [texts("Well")])])
async def test_a_signed_thought_with_nothing_after_it_is_not_sent(before, sent):
    body, _ = await sent_after_a_cancel(*before, signed(thought("Hmm")))
    assert model_parts(body) == sent


@pytest.mark.parametrize(
    "unfinished", [signed(call("f")), signed(CODE), search("toolCall", "b"), NOVEL]
)
async def test_a_cancel_keeps_finished_tools_and_drops_a_call_with_no_result(unfinished):
    finished = ["Well", CODE, OUTPUT, search("toolCall", "a"), search("toolResponse", "a")]
    body, _ = await sent_after_a_cancel(*finished, unfinished)
    assert model_parts(body) == [texts(*finished)]
    assert body["contents"][-1]["parts"] == texts(f"{INTERRUPTED}\n\nGo on")


async def test_provider_side_calls_are_paired_with_their_results_by_id():
    first, *rest = search("toolCall", "a"), search("toolCall", "b"), search("toolResponse", "b")
    assert model_parts(sent_after(await message_of(first, *rest))) == [rest]


@pytest.mark.parametrize(
    "parts",
    [
        [signed("Hel"), "lo"],
        ["Hel", signed("lo"), signed("!", "b3RoZXI=")],
        ["Hello", signed("")],
        [signed(thought("Hmm")), "Hello"],
        [signed(CODE), OUTPUT, "One", signed(NOVEL)],
        [{"inlineData": {"mimeType": "image/png", "data": "AAAA"}}],
        ["Look", signed(call("f", "a", n=1)), call("f", "b", n=2)],
        [signed(call("f")), call("g")],
    ],
)
async def test_parts_and_their_signatures_go_back_as_they_came(parts):
    assert model_parts(sent_after(await message_of(*parts))) == [texts(*parts)]


async def test_a_signature_that_came_alone_goes_back_on_empty_text():
    message = await message_of("Hi", {"thoughtSignature": "c2ln"})
    assert model_parts(sent_after(message)) == [texts("Hi", signed(""))]


async def test_sources_are_not_sent_and_do_not_split_the_text():
    cited = chunk("Hel", citationMetadata={"citationSources": [{"uri": "u"}]})
    reply, _ = await decode(cited, stop("lo"))
    assert model_parts(sent_after(reply.message())) == [texts("Hello")]


@pytest.mark.parametrize("left", [[Text("He")], [Reasoning("Hmm, so"), Text("He")]])
async def test_text_that_was_shortened_or_removed_loses_its_signature(left):
    mark, _ = (await message_of(signed("Hello"))).parts
    assert model_parts(sent_after(AssistantMessage([mark, *left]))) == [texts("He")]


@pytest.mark.parametrize("last", [signed(""), signed(call("f"))])
async def test_a_response_that_hit_the_limit_with_only_a_signature_is_not_sent(last):
    result = await Mock(stop(thought("Hmm"), last, reason="MAX_TOKENS")).generate()
    assert model_parts(sent_after(result.messages[0])) == []


async def test_an_unsigned_first_call_gets_the_dummy_signature():
    parts = model_parts(sent_after(await message_of(call("f"), call("g"))))
    assert parts == [[signed(call("f"), DUMMY_SIGNATURE), call("g")]]


async def test_a_result_has_an_id_only_if_its_call_came_with_one():
    body = sent_after(await message_of(call("f", "a"), call("g")))
    assert [part["functionResponse"] for part in body["contents"][-1]["parts"]] == [
        {"id": "a", "name": "f", "response": {"output": "Done"}},
        {"name": "g", "response": {"output": "Done"}},
    ]


async def test_another_host_gets_no_signature_thought_or_provider_side_tool():
    message = await message_of(signed(thought("Hmm")), CODE, OUTPUT, "So", signed(call("f", "a")))
    body = sent_after(message, base_url="http://localhost:1")
    assert model_parts(body) == [texts("So", signed(call("f", "a"), DUMMY_SIGNATURE))]


def test_another_providers_message_is_reduced_to_text_and_calls_with_valid_names():
    foreign = Opaque("anthropic:host", {"part": NOVEL, "signs": 1})
    parts = [Reasoning("Hmm"), Text("A"), foreign, Text(" B"), ToolCall("x:0", "2 f", {}, "{")]
    body = sent_after(AssistantMessage(parts))
    assert model_parts(body) == [texts("A B", signed(call("_2_f", "x:0"), DUMMY_SIGNATURE))]
    assert body["contents"][-1]["parts"][0]["functionResponse"]["name"] == "_2_f"


def test_a_host_that_refuses_ids_gets_none_for_another_providers_calls():
    message = AssistantMessage([ToolCall("a", "f", {})])
    assert Replayer("here", takes_foreign_ids=False).labels(message) == {"a": {"name": "f"}}


async def test_what_was_sent_is_sent_again_byte_for_byte_also_after_a_reload():
    def add(b: float, a: float) -> float:
        """Add."""
        return a + b

    step = stop(signed(thought("Hm")), signed(CODE), OUTPUT, signed(call("add", b=1.0, a=2)))
    mock = Mock(step, stop(signed("Thrée"), signed("")), stop("Bye"), stop("Bye"))
    config = mock.config(tools=[add])
    async with midturn.open_agent(config) as agent:
        await agent.run("Hi")
        saved = midturn.dumps(agent.messages)
        await agent.run("Thanks")
    reopened = attrs.evolve(config, model=mock.model())
    async with midturn.open_agent(reopened, messages=midturn.loads(saved)) as agent:
        await agent.run("Thanks")

    first, second, third, reloaded = (request.content for request in mock.requests)
    assert second.startswith(first.removesuffix(b"]}"))
    assert third.startswith(second.removesuffix(b"]}"))
    assert reloaded == third
