"""What a stream decodes to, from OpenAI and from servers that bend its format."""

import json

import pytest

import midturn
from midturn import Opaque, Reasoning, Text, ToolCall, Usage
from tests.providers.responses.streams import (
    ORIGIN,
    Server,
    added,
    call,
    decoded,
    delta,
    done,
    end,
    event,
    message,
    open_reasoning,
    reasoning,
    respond,
    search,
    streamed,
)

ITEMS = [reasoning(), message("Hello."), call("a", '{"x": 1}'), call("b", '{"x": 2}')]
SHOWN = [
    Reasoning("Hm."),
    Text("Hello."),
    ToolCall("a", "add", {"x": 1}),
    ToolCall("b", "add", {"x": 2}),
]


def shown(response):
    return [part for part in response.parts if type(part) is not Opaque]


def kept(response):
    return [part.data for part in response.parts if type(part) is Opaque]


async def test_each_item_is_kept_in_its_place_even_if_its_kind_is_unknown():
    cited = message("Yes.", annotations=[{"type": "url_citation", "url": "u"}], phase="commentary")
    unknown = {"type": "oracle_call", "id": "or_1", "content": {"a": 1}, "arguments": []}
    response = await decoded(*streamed(reasoning(), search(), cited, unknown), end())
    assert response.parts == (
        Reasoning("Hm."),
        Opaque(ORIGIN, reasoning()),
        Opaque(ORIGIN, search()),
        Text("Yes."),
        Opaque(ORIGIN, cited),
        Opaque(ORIGIN, unknown),
    )


@pytest.mark.parametrize(
    "stream",
    [
        pytest.param([*streamed(*ITEMS), end(output=ITEMS)], id="everything"),
        pytest.param([*streamed(*ITEMS), end(output=[])], id="no final output"),
        pytest.param([end(output=ITEMS)], id="only the final output"),
        pytest.param([*map(done, ITEMS, range(4)), end(output=ITEMS)], id="only done items"),
        pytest.param([*map(done, ITEMS), end()], id="one index for all"),
        pytest.param([*streamed(*ITEMS)[:-2], end(output=ITEMS)], id="no last delta or end"),
        pytest.param([*streamed(*ITEMS), end(output=ITEMS[1:])], id="no reasoning at the end"),
        pytest.param(
            [*streamed(*ITEMS), added(ITEMS[3], 3), done(ITEMS[3], 3), end(), end(output=ITEMS)],
            id="repeats",
        ),
        pytest.param(
            [*streamed(*ITEMS), end(output=[item | {"id": "changed"} for item in ITEMS])],
            id="changing ids",
        ),
    ],
)
async def test_each_item_comes_out_once_whichever_events_the_server_sends(stream):
    response = await decoded(*stream)
    assert shown(response) == SHOWN
    assert [item["id"] for item in kept(response)] == ["rs_1", "msg_1", "fc_a", "fc_b"]


async def test_a_call_that_only_the_final_output_lists_is_not_taken_for_a_later_one():
    response = await decoded(*streamed(ITEMS[3]), end(output=ITEMS[2:]))
    assert response.calls == [SHOWN[3], SHOWN[2]]


async def test_llama_cpp_gives_no_index_and_ends_every_item_last():
    thought, said, first, second = open_reasoning(), *ITEMS[1:]
    response = await decoded(
        added(thought, None),
        delta("reasoning_text", "Hm.", None, item_id="rs_1"),
        added(said, None),
        delta("output_text", "Hello.", None, item_id="msg_1"),
        added(first, None),
        delta("function_call_arguments", '{"x": 1}', None, item_id="fc_a"),
        added(second, None),
        delta("function_call_arguments", '{"x": 2}', None, item_id="fc_b"),
        *[done(item, None) for item in (thought, said, first, second)],
        end(output=[thought, said, first, second]),
    )
    assert shown(response) == SHOWN
    assert len(kept(response)) == 4


async def test_interleaved_arguments_follow_their_index_when_ids_change():
    pieces = [('{"x"', 0), ('{"x"', 1), (":1}", 0), (":2}", 1)]
    deltas = [delta("function_call_arguments", *p, item_id=str(p)) for p in pieces]
    response = await decoded(added(call("a"), 0), added(call("b"), 1), *deltas, end())
    assert response.calls == SHOWN[2:]


async def test_items_that_end_out_of_order_are_kept_in_order():
    said = message("Hi")
    response = await decoded(
        added(reasoning()), added(said, 1), done(said, 1), done(reasoning()), end()
    )
    assert kept(response) == [reasoning(), said]


async def test_an_item_is_not_kept_until_it_is_whole():
    reply, _ = await respond(streamed(reasoning())[:-1])
    assert reply.message().parts == (Reasoning("Hm."),)


@pytest.mark.parametrize(("piece", "text"), [("Hel", "Hello."), ("Bye", "Bye")])
async def test_a_done_item_completes_its_deltas_but_never_contradicts_them(piece, text):
    assert (await decoded(delta("output_text", piece), done(message("Hello.")), end())).text == text


async def test_text_and_arguments_may_come_only_in_their_own_done_events():
    response = await decoded(
        added(message("")),
        event("output_text.done", output_index=0, text="Hello."),
        added(call("a"), 1),
        event("function_call_arguments.done", output_index=1, arguments='{"x": 1}'),
        end(),
    )
    assert shown(response) == SHOWN[1:3]


async def test_a_call_that_is_named_only_at_its_end_keeps_its_arguments():
    response = await decoded(
        added(call(name="")),
        delta("function_call_arguments", '{"x"'),
        done(call("a", {"x": 1})),
        end(),
    )
    assert response.calls == [SHOWN[2]]


async def test_two_calls_with_one_id_stay_two():
    twins = [call("a", '{"x": 1}'), call("a", '{"x": 2}')]
    first, second = (await decoded(*streamed(*twins), end(output=twins))).calls
    assert first.id != second.id
    assert (first.arguments, second.arguments) == ({"x": 1}, {"x": 2})


async def test_a_megabyte_of_arguments_in_small_pieces_comes_out_whole():
    arguments = json.dumps({"x": "a" * 2**20})
    starts = range(0, len(arguments), 64)
    deltas = b"".join(delta("function_call_arguments", arguments[i : i + 64]) for i in starts)
    response = await decoded(added(call()), deltas, done(call("a", arguments)), end())
    assert response.calls[0].arguments == json.loads(arguments)


async def test_unknown_events_keep_alives_and_an_end_marker_are_ignored():
    noise = [
        event("new_thing.delta", delta={"a": 1}, item=3, response=[], output_index="x", error="no"),
        b": ping\n\nevent: ping\ndata: {\n\ndata: [1]\n\ndata: {}\n\ndata: [DONE]\n\n",
    ]
    assert (await decoded(*noise, delta("output_text", "Hi", new=1), *noise, end())).text == "Hi"


async def test_an_event_without_a_type_goes_by_its_name():
    text = b'event: response.output_text.delta\ndata: {"delta": "Hi"}\n\n'
    assert (await decoded(text, end())).text == "Hi"


async def test_nan_and_a_character_split_between_deltas_are_read():
    halves = [delta("output_text", half, logprob=float("nan")) for half in "\ud83d\ude00"]
    assert (await decoded(*halves, done(message("😀")), end())).text == "😀"


@pytest.mark.parametrize(("output", "total"), [(50, 150), (20, 150)], ids=["inside", "beside"])
async def test_output_tokens_include_reasoning_wherever_the_server_counts_it(output, total):
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": 30},
        "total_tokens": total,
    }
    reply, _ = await respond([end(usage=usage, model="m-2")])
    assert (reply.usage, reply.model) == (Usage(100, 50, 60, 10, 30), "m-2")


@pytest.mark.parametrize(
    "stream",
    [
        [end("incomplete", incomplete_details={"reason": "max_output_tokens"})],
        [event("completed", response={"status": "incomplete"})],
        [done(call("a", '{"x"', status="incomplete")), end()],
    ],
)
async def test_an_incomplete_response_is_truncated(stream):
    reply, error = await respond(stream)
    assert (reply.truncated, error) == (True, None)


@pytest.mark.parametrize(
    ("vendors_own", "tokens", "stopped"),
    [(False, 16, "length"), (False, 15, None), (True, 16, None)],
)
async def test_reaching_the_cap_counts_as_truncated_on_an_unknown_host(
    vendors_own, tokens, stopped
):
    usage = {"input_tokens": 5, "output_tokens": tokens}
    server = Server([*streamed(message("Hi")), end(usage=usage)])
    model = server.model(base_url="http://localhost:11434/v1") if vendors_own else server.model()
    result = await midturn.generate(midturn.AgentConfig(model, settings={"max_tokens": 16}), "Hi")
    assert result.stopped == stopped


@pytest.mark.parametrize(
    ("stream", "said"),
    [
        ([delta("refusal", "N"), delta("refusal", "o."), end()], "No."),
        ([done(message("", content=[{"type": "refusal", "refusal": "No."}])), end()], "No."),
        ([end("incomplete", incomplete_details={"reason": "content_filter"})], "content filter"),
    ],
)
async def test_a_refusal_is_an_error(stream, said):
    _, error = await respond(stream)
    assert error.kind == "refusal"
    assert said in error.message


@pytest.mark.parametrize(
    ("failure", "kind", "retryable"),
    [
        (b'event: error\ndata: {"error": {"code": "insufficient_quota"}}\n\n', "quota", False),
        (b'data: {"type": "error", "code": "rate_limit_exceeded"}\n\n', "rate_limit", True),
        (b'data: {"error": {"code": 500, "message": "Oops"}}\n\n', "server", True),
        (end("failed", error={"code": "server_error", "message": "Oops"}), "server", True),
        (end("failed", error={"code": "context_length_exceeded"}), "context_too_long", False),
        (end("failed", error={"code": "invalid_prompt"}), "invalid_request", False),
        (end("failed"), "server", True),
        (event("done", response={"status": "cancelled"}), "server", True),
        (b"", "broken_stream", True),
        (b"data: [DONE]\n\n", "broken_stream", True),
        (b'data: {"type": "response.output_te\n\n' + end(), "broken_stream", True),
        (delta("output_text", 5) + end(), "broken_stream", True),
        (done(call(name=5), 1) + end(), "broken_stream", True),
        (event("output_item.done") + end(), "broken_stream", True),
    ],
)
async def test_a_failure_after_text_has_its_kind_and_keeps_the_text(failure, kind, retryable):
    reply, error = await respond([delta("output_text", "Hel"), failure])
    assert (error.kind, error.retryable, reply.message().text) == (kind, retryable, "Hel")


async def test_a_failure_before_any_output_is_retried_and_its_usage_counts(autojump_clock):
    usage = {"input_tokens": 5, "output_tokens": 1}
    server = Server(
        [added(reasoning()), end("failed", usage=usage, output=[reasoning()])],
        [*streamed(message("Hi")), end(usage=usage)],
    )
    result = await midturn.generate(midturn.AgentConfig(server.model(retries=1)), "Hi")
    assert (result.text, result.usage) == ("Hi", Usage(10, 2))
