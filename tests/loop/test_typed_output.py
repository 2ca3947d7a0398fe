import dataclasses
from typing import TypedDict

import attrs
import pydantic
import pytest

import midturn
from midturn import Instruct
from tests.support import outline, scripted


@attrs.frozen
class AsAttrs:
    n: int


@dataclasses.dataclass
class AsDataclass:
    n: int


class AsDict(TypedDict):
    n: int


class AsPydantic(pydantic.BaseModel):
    n: int


KINDS = [AsAttrs, AsDataclass, AsDict, AsPydantic]


@pytest.mark.parametrize("kind", KINDS)
async def test_the_answer_is_parsed_into_the_output_type_or_a_list_of_it(kind):
    async with scripted('{"n": 1}', '[{"n": 2}]') as agent:
        assert (await agent.run(Instruct("a", output=kind))).value == kind(n=1)
        assert (await agent.run(Instruct("b", output=list[kind]))).value == [kind(n=2)]
    one, many = (request.output_schema for request in agent.script.requests)
    assert (one["type"], one["required"], many["items"]) == ("object", ["n"], one)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "answer", ['{"n": 1.9}', '{"n": "1"}', '{"n": true}', "{}", "no", "[" * 10**5]
)
def test_nothing_is_coerced(kind, answer):
    with pytest.raises(midturn.ParseError) as raised:
        Instruct("a", output=kind).parse(answer)
    assert raised.value.text == answer


@pytest.mark.parametrize(
    "answer",
    [
        '\n ["a ``` b"] \n',
        '```json\n["a ``` b"]\n```',
        'Here it is:\n\n```\n["a ``` b"]\n```\nAnything else?',
        'Sure: ```json ["a ``` b"]',
        '```json\n["a ``` b"]\n```\nUse it so:\n```sh\nrun\n```',
        '<think>\n```\n["no"]\n```</think>\n["a ``` b"]',
    ],
)
def test_what_models_wrap_json_in_is_taken_off(answer):
    assert Instruct("a", output=list[str]).parse(answer) == ["a ``` b"]


async def test_a_parse_error_leaves_the_turn_completed_and_the_result_not_ok():
    async with scripted("no") as agent:
        result = await agent.run(Instruct("a", output=AsDict))
    assert (result.ok, result.stopped, result.turn.status) == (False, None, "completed")
    assert result.turn.error.kind == "parse"
    with pytest.raises(midturn.ParseError):
        _ = result.value


async def test_retries_tell_the_model_what_was_wrong_and_ask_again():
    async with scripted('{"n": "one"}', '{"n": 1}') as agent:
        result = await agent.run(Instruct("a", output=AsDict, retries=1))
    assert (result.value, result.turn.error) == ({"n": 1}, None)
    assert "Expected `int`, got `str` - at `$.n`" in outline(result.messages)[1]
    assert agent.script.requests[1].messages == agent.messages[:3]


@pytest.mark.parametrize(("retries", "stopped"), [(1, None), (9, "max_steps")])
async def test_retries_run_out_and_count_as_steps(retries, stopped):
    async with scripted("no", "no", max_steps=2) as agent:
        result = await agent.run(Instruct("a", output=AsDict, retries=retries))
    assert (result.ok, result.stopped) == (False, stopped)


async def test_files_are_read_into_the_users_message(tmp_path):
    (path := tmp_path / "dot.png").write_bytes(b"\x89PNG")
    async with scripted("A") as agent:
        assert (await agent.run(Instruct("", files=[path]))).value == "A"
    assert agent.messages[0].files == (midturn.File(b"\x89PNG", "image/png", "dot.png"),)


@pytest.mark.parametrize("output", [type("Plain", (), {}), {"type": "object"}, AsAttrs(1), 3])
def test_an_output_that_cannot_be_described_is_refused_at_once(output):
    with pytest.raises(midturn.DefinitionError, match="dataclass"):
        Instruct("a", output=output)


def test_two_json_blocks_are_ambiguous():
    with pytest.raises(midturn.ParseError, match="more than one"):
        Instruct("a", output=list[int]).parse("```json\n[1]\n```\nNo:\n```json\n[2]\n```")


def test_a_types_own_check_gives_a_parse_error():
    @dataclasses.dataclass
    class Positive:
        n: int

        def __post_init__(self):
            assert self.n > 0, "n must be positive"

    with pytest.raises(midturn.ParseError, match="n must be positive"):
        Instruct("a", output=Positive).parse('{"n": -1}')
