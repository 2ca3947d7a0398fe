"""For each API a small request that is accepted, and for each rule a change that breaks it."""

import copy
from typing import NamedTuple

from tests.providers.acceptance.network import Stream
from tests.providers.acceptance.rules.book import Sent
from tests.providers.acceptance.writers import WRITERS, Call, Thought

GONE = object()


class Breach(NamedTuple):
    """`changes` maps a dotted path in the body to its new value. An index and `+` inserts."""

    rule: str
    changes: dict
    vendor: str = "openai"
    model: str = "m"


def sent(api, breach):
    body = copy.deepcopy(VALID[api])
    for path, value in breach.changes.items():
        *steps, last = path.split(".")
        holder = body
        for step in steps:
            holder = holder[int(step) if isinstance(holder, list) else step]
        key = int(last.rstrip("+")) if isinstance(holder, list) else last
        if last.endswith("+"):
            holder.insert(key, value)
        elif value is GONE:
            del holder[key]
        else:
            holder[key] = value
    return Sent(body, breach.model, breach.vendor, (Stream(WRITERS[api](GIVEN, "stop")).events,))


def closed(properties, **more):
    return {"type": "object", "properties": properties, "additionalProperties": False} | more


def text(words):
    return {"type": "text", "text": words}


def says(role, content):
    return {"role": role, "content": content}


def turn(role, *parts):
    return {"role": role, "parts": list(parts)}


def reasoning(content):
    return {"type": "reasoning", "id": f"rs_{content}", "summary": [], "encrypted_content": content}


def strict_tool(schema):
    return {"name": "f", "input_schema": schema, "strict": True}


GIVEN = [Thought("One.", "b25lIQ=="), Thought("Two.", "dHdvIQ=="), "So.", Call("c1", "f", "{}")]
SCHEMA = closed({"a": {"type": "string"}}, required=["a"])
FUNCTION = {"name": "f", "parameters": SCHEMA, "strict": True}
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
ONE = {"type": "thinking", "thinking": "One.", "signature": "b25lIQ=="}
TWO = {"type": "thinking", "thinking": "Two.", "signature": "dHdvIQ=="}
BREAKPOINT = text("Hi") | {"cache_control": {"type": "ephemeral"}}
BITMAP = {"type": "image", "source": {"type": "base64", "media_type": "image/bmp", "data": ""}}

VALID = {
    "chat": {
        "model": "m",
        "stream": True,
        "tools": [{"type": "function", "function": FUNCTION}],
        "messages": [
            says("user", "Hi"),
            {
                "role": "assistant",
                "reasoning_details": [{"text": "One.", "signature": "b25lIQ=="}],
                "tool_calls": [
                    {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
                ],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "1"},
        ],
    },
    "responses": {
        "model": "m",
        "stream": True,
        "store": False,
        "tools": [{"type": "function", **FUNCTION}],
        "input": [
            says("user", "Hi"),
            reasoning("b25lIQ=="),
            reasoning("dHdvIQ=="),
            {
                "type": "message",
                "id": "msg_536f2e",
                "role": "assistant",
                "status": "completed",
                "phase": "commentary",
                "content": [{"type": "output_text", "text": "So.", "annotations": []}],
            },
            {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": "1"},
        ],
    },
    "anthropic": {
        "model": "m",
        "stream": True,
        "max_tokens": 2048,
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "tools": [strict_tool(SCHEMA)],
        "messages": [
            says("user", "Hi"),
            says(
                "assistant", [ONE, TWO, {"type": "tool_use", "id": "c1", "name": "f", "input": {}}]
            ),
            says("user", [{"type": "tool_result", "tool_use_id": "c1", "content": "1"}]),
        ],
    },
    "gemini": {
        "tools": [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": SCHEMA}]}],
        "contents": [
            turn("user", {"text": "Hi"}),
            turn(
                "model",
                {
                    "functionCall": {"id": "c1", "name": "f", "args": {}},
                    "thoughtSignature": "dHdvIQ==",
                },
            ),
            turn("user", {"functionResponse": {"id": "c1", "name": "f", "response": {}}}),
        ],
    },
}

THINKER = {"vendor": "deepseek", "model": "deepseek-reasoner"}
DECLARED = "tools.0.functionDeclarations.0"

BREACHES = {
    "chat": [
        Breach("every_call_is_answered_at_once", {"messages.2+": says("user", "Wait.")}),
        Breach("every_result_answers_one_call", {"messages.1": GONE}),
        Breach("an_assistant_message_has_text_or_calls", {"messages.0+": says("assistant", None)}),
        Breach("results_are_text_only", {"messages.2.content": [{"type": "image_url"}]}),
        Breach("arguments_are_a_json_object", {"messages.1.tool_calls.0.function.arguments": "{"}),
        Breach("history_ends_with_the_user_or_results", {"messages.3+": says("assistant", "So")}),
        Breach("call_ids_fit_the_host", {"messages.1.tool_calls.0.id": "c" * 41}),
        Breach("call_ids_fit_the_host", {}, "mistral"),
        Breach("tool_names_are_plain", {"messages.1.tool_calls.0.function.name": "a.b"}),
        Breach(
            "strict_schemas_are_closed_and_require_everything",
            {"tools.0.function.parameters.required": []},
        ),
        Breach(
            "mistral_takes_no_user_straight_after_results",
            {"messages.3+": says("user", "So?")},
            "mistral",
        ),
        Breach("deepseek_gets_reasoning_with_its_calls", {}, **THINKER),
        Breach(
            "deepseek_is_not_forced_to_call_while_thinking", {"tool_choice": "required"}, **THINKER
        ),
        Breach("deepseek_takes_no_files", {"messages.0.content": [{"type": "file"}]}, "deepseek"),
        Breach(
            "reasoning_details_are_whole_and_this_servers_own",
            {"messages.1.reasoning_details.0.signature": GONE},
        ),
        Breach("sdk_types", {"max_output_tokens": 1}),
        Breach("sdk_types", {"messages.1.thinking": ""}),
        Breach("sdk_types", {"messages.1.reasoning_content": ""}),
        Breach("sdk_types", {"messages.1.tool_calls.0.type": GONE}),
    ],
    "responses": [
        Breach("every_call_has_an_output", {"input.5": says("user", "So?")}),
        Breach("every_output_answers_one_call", {"input.4": GONE}),
        Breach(
            "deepseek_takes_nothing_between_unanswered_calls",
            {"input.5+": says("assistant", "Also.")},
            "deepseek",
        ),
        Breach("reasoning_is_followed_by_more_output", {"input.3+": says("user", "So?")}),
        Breach("reasoning_with_an_id_keeps_its_following_item", {"input.3.id": "msg_other"}),
        Breach("an_item_with_an_id_keeps_its_reasoning", {"input.2": GONE}),
        Breach("unstored_reasoning_with_an_id_is_encrypted", {"input.1.encrypted_content": GONE}),
        Breach(
            "encrypted_reasoning_is_this_servers_finished_value",
            {"input.1.encrypted_content": "b25l"},
        ),
        Breach("a_whole_message_keeps_its_phase", {"input.3.phase": GONE}),
        Breach("calls_are_finished", {"input.4.status": "incomplete"}),
        Breach("calls_are_finished", {"input.4.arguments": '{"a'}),
        Breach("history_ends_with_the_user_or_outputs", {"input.6+": says("assistant", "Well")}),
        Breach("call_ids_are_short_and_unique", {"input.4.call_id": "c" * 65}),
        Breach("tool_names_are_plain", {"tools.0.name": "a.b"}),
        Breach("tools_say_whether_they_are_strict", {"tools.0.strict": None}),
        Breach(
            "strict_schemas_are_closed_and_require_everything",
            {
                "text": {
                    "format": {
                        "strict": True,
                        "schema": closed({"a": {"type": "object"}}, required=["a"]),
                    }
                }
            },
        ),
        Breach("sdk_types", {"input.3.content.0.cache_control": {}}),
        Breach("sdk_types", {"input.1.summary": GONE}),
        Breach("sdk_types", {"input.5.output": [text("1")]}),
        Breach("sdk_types", {"store": 0}),
    ],
    "anthropic": [
        Breach("every_call_is_answered_in_the_next_message", {"messages.2.content": "So?"}),
        Breach("every_result_answers_one_call_of_the_previous_message", {"messages.1": GONE}),
        Breach("results_come_first_in_their_message", {"messages.2+": says("user", "Wait.")}),
        Breach("calls_come_last_in_their_message", {"messages.1.content.3+": text("Also.")}),
        Breach("no_text_is_blank", {"messages.0.content": " \n"}),
        Breach("no_text_is_blank", {"messages.2.content.0.content": [text("")]}),
        Breach("no_message_is_empty", {"messages.1+": says("assistant", [])}),
        Breach(
            "only_a_paused_turn_ends_with_the_assistant", {"messages.3+": says("assistant", "So")}
        ),
        Breach("thinking_is_signed", {"messages.1.content.1.signature": ""}),
        Breach(
            "thinking_is_unmodified_and_this_servers_own", {"messages.1.content.1.thinking": "Tw"}
        ),
        Breach(
            "no_thinking_is_removed_before_other_thinking_of_its_response",
            {"messages.1.content.0": GONE},
        ),
        Breach(
            "results_come_with_the_thinking_that_led_to_their_calls", {"messages.1.content.1": GONE}
        ),
        Breach("no_message_ends_in_thinking", {"messages.1.content.2": GONE}),
        Breach(
            "an_open_loop_starts_with_thinking_if_thinking_is_manual",
            {"messages.1.content.0+": text("Well.")},
        ),
        Breach(
            "only_results_follow_a_server_call_that_has_no_result",
            {"messages.1.content.2+": SEARCH, "messages.3+": says("user", "So?")},
        ),
        Breach("a_server_result_follows_its_call", {"messages.1.content.2+": FOUND}),
        Breach("call_ids_are_plain_and_unique", {"messages.1.content.2.id": "functions.f:0"}),
        Breach("call_ids_are_plain_and_unique", {"messages.1.content.2+": SEARCH | {"id": "c1"}}),
        Breach("tool_names_are_plain", {"tools.0.name": "f" * 65}),
        Breach("a_tools_schema_is_an_object", {"tools.0.input_schema": {"type": "array"}}),
        Breach(
            "strict_tools_are_not_recursive", {"tools.0.input_schema.properties.a": {"$ref": "#"}}
        ),
        Breach("strict_tools_are_few_and_simple", {"tools": [strict_tool(SCHEMA)] * 21}),
        Breach(
            "strict_tools_are_few_and_simple",
            {"tools.0.input_schema": closed({f"a{n}": {} for n in range(25)})},
        ),
        Breach(
            "strict_tools_are_few_and_simple",
            {"tools.0.input_schema": closed({f"a{n}": {"anyOf": []} for n in range(17)})},
        ),
        Breach("no_call_is_forced_if_thinking_is_manual", {"tool_choice": {"type": "any"}}),
        Breach(
            "objects_in_an_output_schema_are_closed",
            {"output_config": {"format": {"schema": closed({"a": {"type": "object"}})}}},
        ),
        Breach("there_are_at_most_four_cache_breakpoints", {"system": [BREAKPOINT] * 5}),
        Breach("files_are_of_a_type_that_their_block_takes", {"messages.0.content": [BITMAP]}),
        Breach("sdk_types", {"max_tokens": GONE}),
        Breach("sdk_types", {"messages.1.content.2.input": "{}"}),
        Breach("sdk_types", {"messages.2.content.0.content": [text("1") | {"index": 0}]}),
    ],
    "gemini": [
        Breach(
            "calls_have_as_many_responses_in_the_next_turn", {"contents.2.parts.0": {"text": "So?"}}
        ),
        Breach(
            "a_response_has_its_calls_name_and_id", {"contents.2.parts.0.functionResponse.id": GONE}
        ),
        Breach("a_call_keeps_the_id_it_was_given", {"contents.1.parts.0.functionCall.id": GONE}),
        Breach("calls_follow_a_user_turn", {"contents.0": GONE}),
        Breach("responses_have_a_turn_to_themselves", {"contents.2.parts.1+": {"text": "So?"}}),
        Breach("a_response_is_an_object", {"contents.2.parts.0.functionResponse.response": "1"}),
        Breach("turns_are_the_users_or_the_models", {"contents.1.role": "assistant"}),
        Breach(
            "history_does_not_end_with_the_model", {"contents.3+": turn("model", {"text": "So"})}
        ),
        Breach("no_turn_is_empty", {"contents.1+": turn("model")}),
        Breach("no_user_text_is_empty", {"contents.0.parts.0.text": ""}),
        Breach(
            "gemini_3_gets_a_signature_on_each_steps_first_call_in_this_turn",
            {"contents.1.parts.0.thoughtSignature": GONE},
        ),
        Breach(
            "a_signature_is_this_servers_own_and_stays_with_its_call",
            {"contents.1.parts.0+": {"text": "So.", "thoughtSignature": "dHdvIQ=="}},
        ),
        Breach("a_signed_call_keeps_its_signature", {"contents.1.parts.0.thoughtSignature": GONE}),
        Breach("tool_names_are_plain", {f"{DECLARED}.name": "3d"}),
        Breach(
            "parameters_keep_to_the_openapi_subset", {DECLARED: {"name": "f", "parameters": SCHEMA}}
        ),
        Breach("a_tool_has_one_kind_of_schema", {f"{DECLARED}.parameters": {"type": "OBJECT"}}),
        Breach(
            "an_output_schema_comes_with_its_media_type",
            {"generationConfig": {"responseJsonSchema": SCHEMA}},
        ),
        Breach("sdk_types", {"stream": True}),
        Breach("sdk_types", {"contents.1.parts.0.functionCall.arguments": {}}),
        Breach("sdk_types", {"toolConfig": {"functionCallingConfig": {"mode": "REQUIRED"}}}),
    ],
}
