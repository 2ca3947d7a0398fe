"""What Gemini's generateContent refuses."""

import base64
import itertools

from tests.providers.acceptance.rules.book import Rulebook, misfits, subschemas

BOOK = Rulebook()
STAND_IN_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()


def parts(sent):
    return [part for turn in sent.body["contents"] for part in turn["parts"]]


def having(field, some_parts):
    return [part[field] for part in some_parts if field in part]


def turns(sent):
    """Each role and its parts. The model's neighbouring turns count as one, the user's do not."""
    found = []
    for turn in sent.body["contents"]:
        if found and found[-1][0] == turn["role"] == "model":
            found[-1][1].extend(turn["parts"])
        else:
            found.append((turn["role"], list(turn["parts"])))
    return found


def exchanges(sent):
    """The calls of each turn, and the responses in the next."""
    for (_, before), (_, after) in itertools.pairwise([("", []), *turns(sent), ("", [])]):
        yield having("functionCall", before), having("functionResponse", after)


def declarations(sent):
    return [d for tool in sent.body.get("tools", ()) for d in tool.get("functionDeclarations", ())]


def issued_parts(sent):
    return [
        part
        for events in sent.issued or ()
        for event in events
        for candidate in event.get("candidates", ())
        for part in candidate.get("content", {}).get("parts", ())
    ]


@BOOK.rule
def calls_have_as_many_responses_in_the_next_turn(sent):
    return [pair for pair in exchanges(sent) if len(pair[0]) != len(pair[1])]


@BOOK.rule
def a_response_has_its_calls_name_and_id(sent):
    for calls, responses in exchanges(sent):
        for call, response in zip(calls, responses, strict=False):
            if (call["name"], call.get("id")) != (response["name"], response.get("id")):
                yield call, response


@BOOK.rule
def a_call_keeps_the_id_it_was_given(sent):
    given = having("functionCall", issued_parts(sent))
    for call in having("functionCall", parts(sent)):
        same = [g for g in given if (g["name"], g.get("args", {})) == (call["name"], call["args"])]
        ids = [each.get("id") for each in same]
        if ids and all(ids) and call.get("id") not in ids:
            yield call


@BOOK.rule
def calls_follow_a_user_turn(sent):
    return having("functionCall", turns(sent)[0][1])


@BOOK.rule
def responses_have_a_turn_to_themselves(sent):
    for _, content in turns(sent):
        if having("functionResponse", content):
            yield from (part for part in content if "functionResponse" not in part)


@BOOK.rule
def a_response_is_an_object(sent):
    responses = having("functionResponse", parts(sent))
    return [each for each in responses if not isinstance(each.get("response"), dict)]


@BOOK.rule
def turns_are_the_users_or_the_models(sent):
    return misfits("user|model", [role for role, _ in turns(sent)])


@BOOK.rule
def history_does_not_end_with_the_model(sent):
    if (last := sent.body["contents"][-1])["role"] == "model":
        yield last


@BOOK.rule
def no_turn_is_empty(sent):
    return [turn for turn in sent.body["contents"] if not turn["parts"]]


@BOOK.rule
def no_user_text_is_empty(sent):
    for role, content in turns(sent):
        if role == "user" and "" in having("text", content):
            yield content


@BOOK.rule
def gemini_3_gets_a_signature_on_each_steps_first_call_in_this_turn(sent):
    firsts = []
    for role, content in turns(sent):
        if role == "user" and not having("functionResponse", content):
            firsts = []
        firsts += [part for part in content if "functionCall" in part][:1]
    if not sent.model.startswith("gemini-2"):
        yield from (part for part in firsts if not part.get("thoughtSignature"))


@BOOK.rule
def a_signature_is_this_servers_own_and_stays_with_its_call(sent):
    def signed(some_parts):
        return {
            (part["thoughtSignature"], "functionCall" in part)
            for part in some_parts
            if part.get("thoughtSignature", STAND_IN_SIGNATURE) != STAND_IN_SIGNATURE
        }

    if sent.issued is not None:
        yield from signed(parts(sent)) - signed(issued_parts(sent))


@BOOK.rule
def a_signed_call_keeps_its_signature(sent):
    kept = having("thoughtSignature", parts(sent))
    names = [call["name"] for call in having("functionCall", parts(sent))]
    for part in issued_parts(sent):
        signature = part.get("functionCall", {}).get("name") in names and part.get(
            "thoughtSignature"
        )
        if signature and signature not in kept:
            yield part


@BOOK.rule
def tool_names_are_plain(sent):
    named = declarations(sent) + having("functionCall", parts(sent))
    return misfits("[A-Za-z_][A-Za-z0-9_.:-]{0,63}", [each["name"] for each in named])


@BOOK.rule
def parameters_keep_to_the_openapi_subset(sent):
    for declaration in declarations(sent):
        for schema in subschemas(declaration.get("parameters")):
            yield from schema.keys() & {"$ref", "additionalProperties", "const", "oneOf"}


@BOOK.rule
def a_tool_has_one_kind_of_schema(sent):
    return [d for d in declarations(sent) if {"parameters", "parametersJsonSchema"} <= d.keys()]


@BOOK.rule
def an_output_schema_comes_with_its_media_type(sent):
    config = sent.body.get("generationConfig", {})
    if "responseJsonSchema" in config and config.get("responseMimeType") != "application/json":
        yield config
