"""What the Responses API refuses."""

import itertools

from tests.providers.acceptance.rules.book import (
    Rulebook,
    is_json_object,
    misfits,
    repeats,
    unfit_for_strict_mode,
)

BOOK = Rulebook()


def kind(item):
    """A message's role, or any other item's type."""
    return item.get("role") or item["type"]


def items(sent, *kinds):
    return [item for item in sent.body["input"] if not kinds or kind(item) in kinds]


def with_followers(sent):
    return itertools.pairwise([*items(sent), {"type": "the end"}])


def is_models(item):
    return kind(item) not in ("user", "system", "developer", "function_call_output", "the end")


def functions(sent):
    return [tool for tool in sent.body.get("tools", ()) if tool["type"] == "function"]


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def outputs(sent):
    """The finished items of each response that the server gave."""
    for events in sent.issued or ():
        done = [event for event in events if event.get("type") == "response.output_item.done"]
        yield [event["item"] for event in sorted(done, key=lambda event: event["output_index"])]


def reasoning_pairs(sent):
    """The id of each reasoning item that the server gave, and of the item after it."""
    return [
        (item.get("id"), after.get("id"))
        for output in outputs(sent)
        for item, after in itertools.pairwise([*output, {}])
        if item["type"] == "reasoning"
    ]


def with_unanswered(sent):
    """Each item, and the calls that are waiting for their outputs when it comes."""
    waiting = frozenset()
    for item in [*items(sent), {"type": "the end"}]:
        yield item, waiting
        if kind(item) == "function_call":
            waiting |= {item["call_id"]}
        elif kind(item) == "function_call_output":
            waiting -= {item["call_id"]}


@BOOK.rule
def every_call_has_an_output(sent):
    for item, waiting in with_unanswered(sent):
        if kind(item) == "the end":
            yield from waiting


@BOOK.rule
def every_output_answers_one_call(sent):
    for item, waiting in with_unanswered(sent):
        if kind(item) == "function_call_output" and item["call_id"] not in waiting:
            yield item


@BOOK.rule
def deepseek_takes_nothing_between_unanswered_calls(sent):
    if sent.vendor == "deepseek":
        for item, waiting in with_unanswered(sent):
            if waiting and kind(item) in ("reasoning", "assistant", "user"):
                yield item


@BOOK.rule
def reasoning_is_followed_by_more_output(sent):
    for item, after in with_followers(sent):
        if kind(item) == "reasoning" and not is_models(after):
            yield item


@BOOK.rule
def reasoning_with_an_id_keeps_its_following_item(sent):
    for item, after in with_followers(sent):
        if kind(item) == "reasoning" and "id" in item:
            pair = item["id"], after.get("id")
            if not pair[1] or (sent.issued is not None and pair not in reasoning_pairs(sent)):
                yield pair


@BOOK.rule
def an_item_with_an_id_keeps_its_reasoning(sent):
    ids = {item["id"] for item in items(sent) if "id" in item}
    return [pair for pair in reasoning_pairs(sent) if pair[1] in ids and pair[0] not in ids]


@BOOK.rule
def unstored_reasoning_with_an_id_is_encrypted(sent):
    if sent.body.get("store") is False:
        for item in items(sent, "reasoning"):
            if "id" in item and not item.get("encrypted_content"):
                yield item


@BOOK.rule
def encrypted_reasoning_is_this_servers_finished_value(sent):
    if sent.issued is not None:
        given = {item.get("encrypted_content") for output in outputs(sent) for item in output}
        for item in items(sent, "reasoning"):
            if item.get("encrypted_content") not in {None, *given}:
                yield item


@BOOK.rule
def a_whole_message_keeps_its_phase(sent):
    phases = {
        text_of(item): item["phase"]
        for output in outputs(sent)
        for item in output
        if item.get("phase")
    }
    for item in items(sent, "assistant"):
        if text_of(item) in phases and item.get("phase") != phases[text_of(item)]:
            yield item


@BOOK.rule
def calls_are_finished(sent):
    for item in items(sent):
        unfinished = item.get("status") in ("in_progress", "incomplete", "searching")
        if kind(item).endswith("_call") and unfinished:
            yield item
        if kind(item) == "function_call" and not is_json_object(item["arguments"]):
            yield item


@BOOK.rule
def history_ends_with_the_user_or_outputs(sent):
    if is_models(last := items(sent)[-1]):
        yield last


@BOOK.rule
def call_ids_are_short_and_unique(sent):
    ids = [item["call_id"] for item in items(sent, "function_call")]
    return misfits(".{1,64}", ids) + repeats(ids)


@BOOK.rule
def tool_names_are_plain(sent):
    named = functions(sent) + items(sent, "function_call")
    return misfits("[A-Za-z0-9_-]{1,128}", [each["name"] for each in named])


@BOOK.rule
def tools_say_whether_they_are_strict(sent):
    return [tool for tool in functions(sent) if not isinstance(tool.get("strict"), bool)]


@BOOK.rule
def strict_schemas_are_closed_and_require_everything(sent):
    return unfit_for_strict_mode([*functions(sent), sent.body.get("text", {}).get("format", {})])
