"""A validator is a book of named rules. None of them shares code with an encoder."""

import json
import re

import attrs


@attrs.frozen
class Sent:
    """A request as a server sees it.

    `issued` holds the events of each response that this server has given, oldest first. It is
    `None` if they are not known, and then rules about what is sent back have nothing to compare.
    """

    body: dict
    model: str
    vendor: str = ""
    issued: tuple[list[dict], ...] | None = None


class Rulebook:
    """A rule is a function of a `Sent` that yields whatever breaks it."""

    def __init__(self):
        self.rules = {}

    def rule(self, function):
        self.rules[function.__name__] = function
        return function

    def breaches(self, sent):
        return {name: found for name, rule in self.rules.items() if (found := list(rule(sent)))}


def misfits(pattern, values):
    return [value for value in values if not re.fullmatch(pattern, value)]


def repeats(values):
    return [value for index, value in enumerate(values) if value in values[:index]]


def unanswered_calls(exchanges):
    for asked, answered in exchanges:
        yield from set(asked) - set(answered)


def stray_results(exchanges):
    for asked, answered in exchanges:
        yield from set(answered) - set(asked)
        yield from repeats(answered)


def is_json_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def subschemas(schema):
    """The schema and every schema inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for keyword in ("properties", "$defs"):
        inner += schema.get(keyword, {}).values()
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        inner += schema.get(keyword, ())
    for each in inner:
        yield from subschemas(each)


def open_objects(schema):
    objects = [each for each in subschemas(schema) if each.get("type") == "object"]
    return [each for each in objects if each.get("additionalProperties") is not False]


def optional_properties(schema):
    return [
        name
        for each in subschemas(schema)
        for name in each.get("properties", ())
        if name not in each.get("required", ())
    ]


def unfit_for_strict_mode(holders):
    """OpenAI's demands of each tool or output format that says it is strict."""
    for holder in holders:
        if holder.get("strict"):
            schema = holder.get("parameters") or holder.get("schema")
            yield from open_objects(schema) + optional_properties(schema)
