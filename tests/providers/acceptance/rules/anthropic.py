"""What Anthropic's Messages API refuses."""

import itertools

from tests.providers.acceptance.rules.book import (
    Rulebook,
    misfits,
    open_objects,
    optional_properties,
    repeats,
    stray_results,
    subschemas,
    unanswered_calls,
)

BOOK = Rulebook()
THOUGHTS = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def as_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def turns(sent):
    """Each role and its blocks, with neighbours of one role merged as the API merges them."""
    return [
        (role, [block for message in run for block in as_blocks(message["content"])])
        for role, run in itertools.groupby(sent.body["messages"], lambda message: message["role"])
    ]


def blocks(sent, *types):
    every = [block for each in sent.body["messages"] for block in as_blocks(each["content"])]
    return [block for block in every if not types or block["type"] in types]


def all_blocks(sent):
    """Those of the system prompt and those inside results too."""
    inner = [as_blocks(result.get("content") or []) for result in blocks(sent, "tool_result")]
    return [*as_blocks(sent.body.get("system", [])), *blocks(sent), *itertools.chain(*inner)]


def exchanges(sent):
    """The ids that each turn asks for, and those that the next one answers."""
    for (_, before), (_, after) in itertools.pairwise([("", []), *turns(sent), ("", [])]):
        yield (
            [block["id"] for block in before if block["type"] == "tool_use"],
            [block["tool_use_id"] for block in after if block["type"] == "tool_result"],
        )


def unanswered_server_calls(sent):
    answered = {block.get("tool_use_id") for block in blocks(sent)}
    return [call for call in blocks(sent, *SERVER_CALLS) if call["id"] not in answered]


def client_tools(sent):
    return [tool for tool in sent.body.get("tools", ()) if "input_schema" in tool]


def strict_schemas(sent):
    return [tool["input_schema"] for tool in client_tools(sent) if tool.get("strict")]


def thinks_manually(sent):
    return sent.body.get("thinking", {}).get("type") == "enabled"


def essence(thought):
    return tuple(thought.get(field) or "" for field in ("thinking", "signature", "data"))


def thoughts_in(events):
    found = {}
    for event in events:
        if event.get("content_block", {}).get("type") in THOUGHTS:
            found[event["index"]] = essence(event["content_block"])
        elif event.get("type") == "content_block_delta" and event["index"] in found:
            pairs = zip(found[event["index"]], essence(event["delta"]), strict=True)
            found[event["index"]] = tuple(old + new for old, new in pairs)
    return list(found.values())


@BOOK.rule
def every_call_is_answered_in_the_next_message(sent):
    return unanswered_calls(exchanges(sent))


@BOOK.rule
def every_result_answers_one_call_of_the_previous_message(sent):
    return stray_results(exchanges(sent))


@BOOK.rule
def results_come_first_in_their_message(sent):
    for _, content in turns(sent):
        for before, after in itertools.pairwise(content):
            if after["type"] == "tool_result" and before["type"] != "tool_result":
                yield before


@BOOK.rule
def calls_come_last_in_their_message(sent):
    """After its last thinking, that is: signed thinking must go back where Claude put it."""
    for _, content in turns(sent):
        thoughts = [index for index, block in enumerate(content) if "thinking" in block["type"]]
        for before, after in itertools.pairwise(content[max(thoughts, default=0) :]):
            if before["type"] == "tool_use" and after["type"] not in ("tool_use", *SERVER_CALLS):
                yield after


@BOOK.rule
def no_text_is_blank(sent):
    return [b for b in all_blocks(sent) if b["type"] == "text" and not b["text"].strip()]


@BOOK.rule
def no_message_is_empty(sent):
    return [message for message in sent.body["messages"] if not message["content"]]


@BOOK.rule
def only_a_paused_turn_ends_with_the_assistant(sent):
    latest = sent.issued[-1] if sent.issued else ()
    paused = any(event.get("delta", {}).get("stop_reason") == "pause_turn" for event in latest)
    if (last := sent.body["messages"][-1])["role"] == "assistant" and not paused:
        yield last


@BOOK.rule
def thinking_is_signed(sent):
    return [block for block in blocks(sent, "thinking") if not block.get("signature")]


@BOOK.rule
def thinking_is_unmodified_and_this_servers_own(sent):
    if sent.issued is not None and (thoughts := blocks(sent, *THOUGHTS)):
        given = [thought for events in sent.issued for thought in thoughts_in(events)]
        yield from (block for block in thoughts if essence(block) not in given)


@BOOK.rule
def no_thinking_is_removed_before_other_thinking_of_its_response(sent):
    if kept := [essence(block) for block in blocks(sent, *THOUGHTS)]:
        for events in sent.issued or ():
            for before, after in itertools.pairwise(thoughts_in(events)):
                if after in kept and before not in kept:
                    yield before


@BOOK.rule
def results_come_with_the_thinking_that_led_to_their_calls(sent):
    latest = sent.issued[-1] if sent.issued else []
    answered = {block.get("tool_use_id") for block in turns(sent)[-1][1]} - {None}
    calls = [i for i, e in enumerate(latest) if e.get("content_block", {}).get("id") in answered]
    if calls and sent.body.get("thinking", {}).get("type") != "disabled":
        kept = [essence(block) for block in blocks(sent, *THOUGHTS)]
        signed = [thought for thought in thoughts_in(latest[: calls[-1]]) if any(thought[1:])]
        yield from (thought for thought in signed if thought not in kept)


@BOOK.rule
def no_message_ends_in_thinking(sent):
    for _, content in turns(sent):
        yield from (block for block in content[-1:] if block["type"] in THOUGHTS)


@BOOK.rule
def an_open_loop_starts_with_thinking_if_thinking_is_manual(sent):
    loop = []
    for role, content in turns(sent):
        if role == "assistant":
            loop += content
        elif any(block["type"] != "tool_result" for block in content):
            loop = []
    if thinks_manually(sent) and loop and loop[0]["type"] not in THOUGHTS:
        yield loop[0]


@BOOK.rule
def only_results_follow_a_server_call_that_has_no_result(sent):
    unanswered, waiting = unanswered_server_calls(sent), []
    for _, content in turns(sent):
        if any(block["type"] != "tool_result" for block in content):
            yield from waiting
        waiting += [block for block in content if block in unanswered]


@BOOK.rule
def a_server_result_follows_its_call(sent):
    asked = set()
    for block in blocks(sent):
        if block["type"] in SERVER_CALLS:
            asked.add(block["id"])
        elif block["type"].endswith("_tool_result") and block["tool_use_id"] not in asked:
            yield block


@BOOK.rule
def call_ids_are_plain_and_unique(sent):
    ids = [block["id"] for block in blocks(sent, "tool_use", *SERVER_CALLS)]
    return misfits("[A-Za-z0-9_-]+", ids) + repeats(ids)


@BOOK.rule
def tool_names_are_plain(sent):
    named = client_tools(sent) + blocks(sent, "tool_use")
    return misfits("[A-Za-z0-9_-]{1,64}", [each["name"] for each in named])


@BOOK.rule
def a_tools_schema_is_an_object(sent):
    return [tool for tool in client_tools(sent) if tool["input_schema"].get("type") != "object"]


@BOOK.rule
def strict_tools_are_not_recursive(sent):
    for schema in strict_schemas(sent):
        named = {"#": schema} | {f"#/$defs/{k}": v for k, v in schema.get("$defs", {}).items()}
        reached = {"#"}
        for _ in named:  # Only a cycle allows a chain of references as long as this.
            reached = {
                s["$ref"] for name in reached for s in subschemas(named[name]) if "$ref" in s
            }
        yield from reached


@BOOK.rule
def strict_tools_are_few_and_simple(sent):
    schemas = strict_schemas(sent)
    optional = [name for schema in schemas for name in optional_properties(schema)]
    inner = [each for schema in schemas for each in subschemas(schema)]
    unions = [each for each in inner if "anyOf" in each or isinstance(each.get("type"), list)]
    if len(schemas) > 20 or len(optional) > 24 or len(unions) > 16:
        yield len(schemas), len(optional), len(unions)


@BOOK.rule
def no_call_is_forced_if_thinking_is_manual(sent):
    choice = sent.body.get("tool_choice", {})
    if thinks_manually(sent) and choice.get("type") in ("any", "tool"):
        yield choice


@BOOK.rule
def objects_in_an_output_schema_are_closed(sent):
    return open_objects(sent.body.get("output_config", {}).get("format", {}).get("schema"))


@BOOK.rule
def there_are_at_most_four_cache_breakpoints(sent):
    holders = [sent.body, *sent.body.get("tools", ()), *all_blocks(sent)]
    return [holder["cache_control"] for holder in holders if holder.get("cache_control")][4:]


@BOOK.rule
def files_are_of_a_type_that_their_block_takes(sent):
    takes = {"image": "image/(jpeg|png|gif|webp)", "document": "application/pdf|text/plain"}
    for block in all_blocks(sent):
        if block["type"] in takes and "media_type" in block["source"]:
            yield from misfits(takes[block["type"]], [block["source"]["media_type"]])
