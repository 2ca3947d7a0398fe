"""Whether a request fits the request types of its vendor's own SDK."""

import collections.abc
import functools
import json
import types
import typing
import warnings

import pydantic
import typing_extensions
from anthropic.types import message_create_params as anthropic
from anthropic.types.beta import BetaMessageParam
from google.genai import types as genai
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses

# The SDKs of OpenAI and Anthropic only annotate. pydantic would let unknown keys through and
# never look inside an Iterable, so their TypedDicts are walked here.
_REQUESTS = {
    "chat": chat.CompletionCreateParamsStreaming,
    "responses": responses.ResponseCreateParamsStreaming,
    "anthropic": anthropic.MessageCreateParamsStreaming,
}
_WRAPPERS = (typing.Annotated, typing_extensions.Required, typing_extensions.NotRequired)
HISTORY = {"chat": "messages", "responses": "input", "anthropic": "messages", "gemini": "contents"}


class _GeminiRequest(pydantic.BaseModel):
    """The SDK has a type for each field of the body, but none for the body."""

    model_config = pydantic.ConfigDict(
        extra="forbid", alias_generator=pydantic.alias_generators.to_camel
    )
    contents: list[genai.Content]
    system_instruction: genai.Content | None = None
    tools: list[genai.Tool] = []
    tool_config: genai.ToolConfig | None = None
    generation_config: genai.GenerationConfig | None = None


def misfits(api, body):
    """Where the body departs from the types. A history's items are remembered one by one."""
    found = list(_in_body(api, json.dumps(body | {HISTORY[api]: []})))
    for item in body[HISTORY[api]]:
        found += _in_item(api, json.dumps(item))
    return found


@functools.cache
def _in_body(api, text):
    if api == "gemini":
        return _in_model(_GeminiRequest, text)
    return _walk(json.loads(text), _REQUESTS[api], "body")


@functools.cache
def _in_item(api, text):
    if api == "gemini":
        return _in_model(genai.Content, text)
    history = _fields(_REQUESTS[api])[HISTORY[api]][0]
    if api == "anthropic":  # A block of a beta feature goes back as it came.
        history = history | list[BetaMessageParam]
    return _walk([json.loads(text)], history, HISTORY[api])


def _in_model(model, text):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # An unknown member of an enum only warns.
        try:
            model.model_validate_json(text, strict=True)
        except (pydantic.ValidationError, UserWarning) as error:
            return [str(error)]
    return []


@functools.cache
def _fields(typed_dict):
    """Each key's type, and whether it is required."""
    marked = typing_extensions.get_type_hints(typed_dict, include_extras=True)
    return {
        key: (hint, typing.get_origin(marked[key]) is typing_extensions.Required)
        for key, hint in typing_extensions.get_type_hints(typed_dict).items()
    }


def _walk(value, hint, path):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in _WRAPPERS:
        return _walk(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        return _in_union(value, arguments, path)
    if typing_extensions.is_typeddict(hint) and isinstance(value, dict):
        return _in_typed_dict(value, hint, path)
    if origin in (dict, collections.abc.Mapping):
        if isinstance(value, dict):
            return [m for k, v in value.items() for m in _walk(v, arguments[1], f"{path}.{k}")]
    elif origin is typing.Literal:
        if any(value == each and type(value) is type(each) for each in arguments):
            return []
    elif origin is not None:  # A list, an Iterable or the SDKs' own SequenceNotStr.
        if isinstance(value, list):
            return [m for each in value for m in _walk(each, arguments[0], f"{path}[]")]
    elif hint in (object, typing.Any, type(value)) or (hint, type(value)) == (float, int):
        return []
    return [f"{path} is {value!r:.60}, not {hint!r:.80}"]


def _in_union(value, members, path):
    """If no member fits, the complaints are those of the one that came closest."""
    complaints = []
    for member in members:
        if not (found := _walk(value, member, path)):
            return []
        complaints.append(found)
    return min(complaints, key=lambda found: (-min(m.index(" ") for m in found), len(found)))


def _in_typed_dict(value, typed_dict, path):
    fields = _fields(typed_dict)
    for tag in ("type", "role"):
        if tag in value and tag in fields and _walk(value[tag], fields[tag][0], path):
            return [f"{path} is no {typed_dict.__name__}, since its {tag} is {value[tag]!r}"]
    found = [f"{path}.{k} is missing" for k, (_, must) in fields.items() if must and k not in value]
    for key, each in value.items():
        known = key in fields
        found += (
            _walk(each, fields[key][0], f"{path}.{key}") if known else [f"{path}.{key} is unknown"]
        )
    return found
