import pytest

from midturn import (
    AssistantMessage,
    File,
    Reasoning,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from midturn.core.log import Log
from midturn.core.messages import Opaque
from midturn.providers import Request
from midturn.providers.anthropic import encoder
from tests.providers.anthropic.messages import (
    FOUND,
    ORIGIN,
    SEARCH,
    THOUGHT,
    Mock,
    block,
    body,
    contents,
    message_of,
    said,
    text,
    thinking,
    use,
)

HI = UserMessage("Hi")
DONE = ToolMessage([ToolResult("toolu_1", "ok", "Done.")])
CITATION = {"type": "web_search_result_location", "url": "u"}
CODE = {"type": "server_tool_use", "id": "srv_code", "name": "code_execution", "input": {}}
BY_CODE = {"caller": {"type": "code_execution_20250825", "tool_id": "srv_code"}}
PNG, PDF = File(b"png", "image/png"), File(b"pdf", "application/pdf", "a.pdf")
NOTES = File(b"Notes", "text/markdown", "a.md")


def batch(*ids, name="look"):
    calls = AssistantMessage([ToolCall(id, name, {}) for id in ids])
    return calls, ToolMessage([ToolResult(id, "ok", "Done.") for id in ids])


def roles(*history):
    return [message["role"] for message in body(*history)["messages"]]


def test_files_are_sent_alike_in_prompts_and_results():
    files = [PNG, PDF, NOTES, File(b"\xff", "image/tiff")]
    results = ToolMessage([ToolResult("a", "ok", "See.", files)])
    prompt, _, (result,) = contents(UserMessage("See.", files), batch("a")[0], results)
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "cGRm"}
    assert prompt[:4] == [
        said("See."),
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}},
        {"type": "document", "source": pdf, "title": "a.pdf"},
        said("[a.md (text/markdown)]\nNotes"),
    ]
    assert "cannot read it" in prompt[4]["text"]
    assert result["content"] == prompt


def test_citations_make_every_readable_file_a_citable_document():
    prompt = UserMessage("", [PDF, NOTES, File(b"\xff", "application/zip")])
    pdf, notes, archive = body(prompt, citations=True)["messages"][0]["content"]
    assert pdf["citations"] == notes["citations"] == {"enabled": True}
    assert notes["source"] == {"type": "text", "media_type": "text/plain", "data": "Notes"}
    assert archive["type"] == "text"


@pytest.mark.parametrize(
    "status", ["ok", "error", "denied", "not_started", "interrupted", "abandoned"]
)
def test_every_result_but_a_good_one_is_marked_as_an_error(status):
    (result,) = contents(HI, batch("a")[0], ToolMessage([ToolResult("a", status, "So.")]))[-1]
    assert result.get("is_error", False) == (status != "ok")


def test_blank_text_is_never_sent():
    calls = AssistantMessage([Text("\n"), ToolCall("a", "look", {})])
    results = ToolMessage([ToolResult("a", "error", "")])
    prompt, asked, (result,) = contents(UserMessage(" "), calls, results)
    assert (prompt, asked, result["content"]) == ([said("(empty)")], [use("a")], [said("(empty)")])


def test_what_another_host_wrote_is_cut_down_to_text_and_then_calls():
    foreign = [
        Reasoning("Hm."),
        Opaque("anthropic:elsewhere", THOUGHT),
        ToolCall("toolu_1", "look", {}),
        Text("So."),
    ]
    assert contents(HI, AssistantMessage(foreign), DONE)[1] == [said("So."), use()]


def test_foreign_ids_and_names_are_made_acceptable():
    _, (call,), (result,) = contents(HI, *batch("functions.add:0", name="math.add"))
    assert call["id"].isalnum()
    assert (call["id"], call["name"]) == (result["tool_use_id"], "math_add")


def test_an_id_used_again_is_renamed_without_changing_what_came_before():
    history = [HI, *batch("a"), *batch("a", "b"), *batch("a")]
    sent = contents(*history)
    ids = [call["id"] for calls in sent[1::2] for call in calls]
    assert len(set(ids)) == 4
    assert ids == [result["tool_use_id"] for results in sent[2::2] for result in results]
    assert sent[:5] == contents(*history[:5])


def test_a_request_begins_and_ends_with_the_user_and_keeps_the_cue_that_it_ended_with():
    answer = AssistantMessage([Text("So.")])
    assert roles(answer) == ["user", "assistant", "user"]
    assert contents(HI, answer, answer, HI)[:3] == contents(HI, answer)


async def test_cited_passages_go_back_as_blocks_of_their_own_with_no_space_lost():
    message = await message_of(
        text("Well, "), text("one", CITATION), text(" "), text("two", CITATION), text(".")
    )
    cited = {"citations": [CITATION]}
    assert contents(HI, message, HI)[1] == [
        said("Well, "),
        said("one") | cited,
        said(" two") | cited,
        said("."),
    ]


def test_a_citation_does_not_bring_back_text_that_a_rewrite_removed():
    cited = Opaque(ORIGIN, said("Heard and unheard") | {"citations": [CITATION]})
    assert contents(HI, AssistantMessage([Text("Heard"), cited]), HI)[1] == [said("Heard")]


async def test_text_after_the_last_call_goes_before_it():
    message = await message_of(thinking(), block(use()), text("So."))
    assert contents(HI, message, DONE)[1] == [THOUGHT, said("So."), use()]


async def test_thinking_keeps_its_place_between_calls_even_with_no_text():
    message = await message_of(thinking(), block(use("a")), thinking(""), block(use("b")))
    sent = contents(HI, message, batch("a", "b")[1])
    assert sent[1] == [THOUGHT, use("a"), THOUGHT | {"thinking": ""}, use("b")]


@pytest.mark.parametrize("kind", ["server_tool_use", "mcp_tool_use", "not_yet_invented"])
async def test_a_provider_side_call_waits_through_results_but_not_through_a_prompt(kind):
    search = SEARCH | {"type": kind}
    message = await message_of(block(search), block(use()))
    assert contents(HI, message, DONE)[1] == [search, use()]
    assert contents(HI, message, DONE, HI)[1] == [use()]


async def test_a_provider_side_call_stays_once_a_later_message_has_its_result():
    asked, answered = await message_of(block(SEARCH), block(use())), await message_of(block(FOUND))
    assert contents(HI, asked, DONE, answered, HI)[1::2] == [[SEARCH, use()], [FOUND]]


async def test_a_provider_side_call_is_left_out_once_another_provider_has_gone_on():
    message = await message_of(block(SEARCH), block(use()))
    assert contents(HI, message, DONE, *batch("b"))[1] == [use()]


async def test_a_provider_side_result_is_left_out_if_a_compaction_took_its_call():
    assert contents(HI, await message_of(block(FOUND), text("So.")), HI)[1] == [said("So.")]


async def test_calls_made_by_the_models_code_keep_their_caller_and_container_while_it_runs():
    first = await message_of(block(CODE), block(use(**BY_CODE)), container={"id": "box"})
    second = await message_of(block(use("b", **BY_CODE)))
    history = [HI, first, DONE, second, batch("b")[1]]
    assert contents(*history)[1::2] == [[CODE, use(**BY_CODE)], [use("b", **BY_CODE)]]
    assert body(*history)["container"] == "box"

    assert contents(*history, HI)[1:4:2] == [[use()], [use("b")]]
    assert "container" not in body(*history, HI)


async def test_searches_made_by_unfinished_code_are_left_out_with_it():
    message = await message_of(text("So."), block(CODE), block(SEARCH | BY_CODE), block(FOUND))
    assert contents(HI, message, HI)[1] == [said("So.")]


async def test_a_paused_message_ends_the_request_without_white_space():
    message = await message_of(block(SEARCH), block(FOUND), text("So:\n"), reason="pause_turn")
    assert contents(HI, message)[1:] == [[SEARCH, FOUND, said("So:")]]


def test_each_message_is_encoded_once(monkeypatch):
    encoded = []
    monkeypatch.setattr(encoder, "prompt_text", lambda _, message: encoded.append(message) or "Hi")
    log, model = Log([HI]), Mock().model()
    model.encode(Request(log.snapshot()))
    log.extend((*batch("a"), UserMessage("More")))
    model.encode(Request(log.snapshot()))
    assert encoded == [HI, UserMessage("More")]
