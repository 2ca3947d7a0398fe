import pytest

import midturn
from midturn.sessions import schemas
from midturn.sessions.schemas import SchemaParser, check_schema


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"type": "strin"}, r"\$.type"),
        ({"items": {"$ref": "http://127.0.0.1:9/schema"}}, "into the schema itself"),
        ({"patternProperties": {"(a+)+$": {}}}, "patternProperties"),
    ],
)
def test_a_schema_that_is_wrong_or_unsafe_is_refused(schema, named):
    with pytest.raises(midturn.SessionError, match=named):
        check_schema(schema)


def test_a_schema_from_another_library_checks_a_fenced_answer():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "definitions": {"count": {"type": "integer", "minimum": 0}},
        "properties": {"pattern": {"$ref": "#/definitions/count"}},
    }
    check_schema(schema)
    assert SchemaParser(schema).parse('```json\n{"pattern": 3}\n```') == {"pattern": 3}
    with pytest.raises(midturn.ParseError, match=r"less than the minimum.*\$.pattern"):
        SchemaParser(schema).parse('{"pattern": -3}')


def test_no_schema_can_keep_the_server_busy(monkeypatch):
    monkeypatch.setattr(schemas, "MAX_SECONDS", 0.01)
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    with pytest.raises(midturn.ParseError, match="took over"):
        SchemaParser({"$defs": doubling | {"60": {}}, "$ref": "#/$defs/0"}).parse("1")
    with pytest.raises(midturn.ParseError):
        SchemaParser({"$ref": "#"}).parse("1")
    assert SchemaParser({"pattern": "(a+)+$"}).parse(f'"{"a" * 99}b"').endswith("b")
