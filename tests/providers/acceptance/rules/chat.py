"""What Chat Completions servers refuse."""

import itertools

from tests.providers.acceptance.rules.book import (
    Rulebook,
    is_json_object,
    misfits,
    stray_results,
    unanswered_calls,
    unfit_for_strict_mode,
)

BOOK = Rulebook()


def with_role(sent, role):
    return [message for message in sent.body["messages"] if message["role"] == role]


def calls(sent):
    return [call for each in with_role(sent, "assistant") for call in each.get("tool_calls", ())]


def functions(sent):
    return [tool["function"] for tool in sent.body.get("tools", ())]


def parts(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def exchanges(sent):
    """The ids that each message asks for, and those of the tool messages straight after it."""
    found = [([], [])]
    for message in sent.body["messages"]:
        if message["role"] == "tool":
            found[-1][1].append(message["tool_call_id"])
        else:
            found.append(([call["id"] for call in message.get("tool_calls", ())], []))
    return found


def details(sent):
    return [d for each in with_role(sent, "assistant") for d in each.get("reasoning_details", ())]


def deepseek_is_thinking(sent):
    turned_off = sent.body.get("thinking") == {"type": "disabled"}
    return sent.vendor == "deepseek" and "reasoner" in sent.model and not turned_off


@BOOK.rule
def every_call_is_answered_at_once(sent):
    return unanswered_calls(exchanges(sent))


@BOOK.rule
def every_result_answers_one_call(sent):
    return stray_results(exchanges(sent))


@BOOK.rule
def an_assistant_message_has_text_or_calls(sent):
    for message in with_role(sent, "assistant"):
        text = "".join(part.get("text", "") for part in parts(message))
        if not text.strip() and not message.get("tool_calls"):
            yield message


@BOOK.rule
def results_are_text_only(sent):
    for message in with_role(sent, "tool"):
        yield from (part for part in parts(message) if part["type"] != "text")


@BOOK.rule
def arguments_are_a_json_object(sent):
    return [call for call in calls(sent) if not is_json_object(call["function"]["arguments"])]


@BOOK.rule
def history_ends_with_the_user_or_results(sent):
    if (last := sent.body["messages"][-1])["role"] not in ("user", "tool"):
        yield last


@BOOK.rule
def call_ids_fit_the_host(sent):
    pattern = {"openai": ".{1,40}", "mistral": "[A-Za-z0-9]{9}"}.get(sent.vendor, ".+")
    return misfits(pattern, [call["id"] for call in calls(sent)])


@BOOK.rule
def tool_names_are_plain(sent):
    named = functions(sent) + [call["function"] for call in calls(sent)]
    return misfits("[A-Za-z0-9_-]{1,64}", [each["name"] for each in named])


@BOOK.rule
def strict_schemas_are_closed_and_require_everything(sent):
    output = sent.body.get("response_format", {}).get("json_schema", {})
    return unfit_for_strict_mode([*functions(sent), output])


@BOOK.rule
def mistral_takes_no_user_straight_after_results(sent):
    if sent.vendor == "mistral" and not sent.model.startswith("mistral-small"):
        for before, after in itertools.pairwise(sent.body["messages"]):
            if (before["role"], after["role"]) == ("tool", "user"):
                yield after


@BOOK.rule
def deepseek_gets_reasoning_with_its_calls(sent):
    if deepseek_is_thinking(sent):
        for message in with_role(sent, "assistant"):
            if message.get("tool_calls") and message.get("reasoning_content") is None:
                yield message


@BOOK.rule
def deepseek_is_not_forced_to_call_while_thinking(sent):
    choice = sent.body.get("tool_choice", "auto")
    if deepseek_is_thinking(sent) and choice not in ("auto", "none"):
        yield choice


@BOOK.rule
def deepseek_takes_no_files(sent):
    if sent.vendor == "deepseek":
        for message in sent.body["messages"]:
            yield from (part for part in parts(message) if part["type"] == "file")


@BOOK.rule
def reasoning_details_are_whole_and_this_servers_own(sent):
    if sent.issued is None or not details(sent):
        return
    given = {}
    for response, events in enumerate(sent.issued):
        choices = [choice for event in events for choice in event.get("choices") or ()]
        for choice in choices:
            for piece in choice.get("delta", {}).get("reasoning_details") or ():
                whole = given.setdefault((response, piece["type"], piece.get("index")), {})
                for field in ("text", "summary", "signature", "data"):
                    if piece.get(field):
                        whole[field] = whole.get(field, "") + piece[field]
    for detail in details(sent):
        content = {k: v for k in ("text", "summary", "signature", "data") if (v := detail.get(k))}
        if content not in given.values():
            yield detail
