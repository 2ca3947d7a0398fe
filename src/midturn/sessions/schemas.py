"""Checking a typed answer against its JSON Schema, which is all that a session keeps of the type.

The schema may be a stranger's. So it fetches nothing, runs no regular expression, and has a limit
on its time.
"""

import time
from collections.abc import Callable
from typing import Any

import attrs
import jsonschema
import referencing
from jsonschema import Draft202012Validator as Validator

from midturn.core.prompt import parse_answer
from midturn.protocol.commands import invalid

MAX_SECONDS = 2.0


def check_schema(schema: dict[str, Any]) -> None:
    try:
        Validator.check_schema(_tamed(schema))
    except jsonschema.SchemaError as error:
        cause = f"{error.message:.200}, at {error.json_path:.200}"
        raise invalid(f"output_schema is not a JSON Schema: {cause}.") from None


@attrs.frozen
class SchemaParser:
    schema: dict[str, Any]

    def parse(self, answer: str) -> Any:
        return parse_answer(answer, self._check)

    def _check(self, value: Any) -> Any:
        deadline = time.thread_time() + MAX_SECONDS

        def timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
            def check(*arguments: Any) -> Any:
                if time.thread_time() > deadline:
                    raise ValueError(f"checking it took over {MAX_SECONDS:g} s")
                return keyword(*arguments)

            return check

        keywords = {name: timed(keyword) for name, keyword in Validator.VALIDATORS.items()}
        limited = jsonschema.validators.extend(Validator, keywords)  # type: ignore[no-untyped-call]
        for error in limited(_tamed(self.schema), registry=referencing.Registry()).iter_errors(
            value
        ):
            raise ValueError(f"{error.message:.500} - at `{error.json_path:.200}`")
        return value


def _tamed(node: Any) -> Any:
    if isinstance(node, list):
        return [_tamed(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "patternProperties" in node:
        raise invalid("output_schema cannot use patternProperties.")
    texts = {key: value for key, value in node.items() if isinstance(value, str)}
    if any(not texts.get(key, "#").startswith("#") for key in ("$ref", "$dynamicRef")):
        raise invalid("A $ref in output_schema must point into the schema itself, with #.")
    # A $schema would choose another validator, without the limit.
    ignored = texts.keys() & {"pattern", "$schema"}
    return {key: _tamed(value) for key, value in node.items() if key not in ignored}
