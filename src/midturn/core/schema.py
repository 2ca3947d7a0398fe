"""Python types as JSON: their schemas, strict conversion into them, and encoding out of them."""

import json
import sys
from pathlib import PurePath
from typing import Any

import attrs
import msgspec

_DEFS = "#/$defs/"


@attrs.frozen
class ToolSpec:
    """A tool as the model is told of it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


def _is_pydantic(kind: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def json_schema(kind: Any) -> dict[str, Any]:
    """Describe a type, in the form that model APIs accept. Raises `TypeError` if it cannot."""
    definitions: dict[str, Any] = {}

    def describe(custom: Any) -> dict[str, Any]:
        if _is_pydantic(custom):
            described: dict[str, Any] = custom.model_json_schema()
            definitions.update(described.pop("$defs", {}))
            return described
        if issubclass(custom, PurePath):
            return {"type": "string"}
        if custom is object:
            return {}
        raise TypeError(f"{custom.__name__} has no JSON form")

    schema = msgspec.json.schema(kind, schema_hook=describe)
    definitions.update(schema.pop("$defs", {}))
    recursive: set[str] = set()
    schema = dict(_inlined(schema, definitions, (), recursive))
    kept: dict[str, Any] = {}
    while missing := sorted(recursive - kept.keys()):
        kept |= {
            name: _inlined(definitions[name], definitions, (name,), recursive) for name in missing
        }
    return schema | {"$defs": kept} if kept else schema


def _inlined(node: Any, defs: dict[str, Any], within: tuple[str, ...], recursive: set[str]) -> Any:
    """Inline every reference but the recursive ones, and give each enum a type."""
    if isinstance(node, list):
        return [_inlined(item, defs, within, recursive) for item in node]
    if not isinstance(node, dict):
        return node
    inlined = {key: _inlined(value, defs, within, recursive) for key, value in node.items()}
    if isinstance(reference := node.get("$ref"), str):
        name = reference.removeprefix(_DEFS)
        if name in within:
            recursive.add(name)
        else:
            del inlined["$ref"]
            return _inlined(defs[name], defs, (*within, name), recursive) | inlined
    if isinstance(choices := node.get("enum"), list):
        for python_type, json_type in (str, "string"), (int, "integer"):
            if all(type(choice) is python_type for choice in choices):
                inlined.setdefault("type", json_type)
    return inlined


def _build(kind: Any, value: Any) -> Any:
    if _is_pydantic(kind):
        return kind.model_validate_json(msgspec.json.encode(value), strict=True)
    return value if kind is object else kind(value)


def convert(value: Any, kind: Any) -> Any:
    """Turn parsed JSON into `kind`, coercing nothing. Raises `msgspec.ValidationError`."""
    return msgspec.convert(value, kind, dec_hook=_build, str_keys=True)


def is_nested_deeper_than(limit: int, value: Any) -> bool:
    level = [value]
    for _ in range(limit):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def _simplify(value: Any) -> Any:
    return value.model_dump(mode="json") if _is_pydantic(type(value)) else str(value)


def to_json(value: Any) -> str:
    """Write any value as JSON. What has no JSON form is written as its `str`."""
    return json.dumps(
        msgspec.to_builtins(value, enc_hook=_simplify, str_keys=True), ensure_ascii=False
    )
