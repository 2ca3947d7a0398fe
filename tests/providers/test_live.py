"""Against real APIs, with your keys and at your cost. Run them with `nox -s live`.

MIDTURN_LIVE_MODELS holds model strings, separated by spaces or commas. MIDTURN_LIVE_SETTINGS is
JSON that replaces the settings below; give `{}` for models that refuse a reasoning effort.
"""

import json
import os

import attrs
import pytest

import midturn
from tests.providers.acceptance import conversations as talk

ENVIRONMENT = dict(os.environ)
MODELS = ENVIRONMENT.get("MIDTURN_LIVE_MODELS", "").replace(",", " ").split()
SETTINGS = ENVIRONMENT.get("MIDTURN_LIVE_SETTINGS", '{"reasoning": "low", "max_tokens": 4000}')

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not MODELS, reason="MIDTURN_LIVE_MODELS names no model."),
]


@attrs.frozen
class Person:
    name: str
    city: str


@pytest.fixture
def settings(monkeypatch, _no_keys_or_proxies):
    """Also puts back the keys, base URLs and proxies that every other test goes without."""
    for name in ENVIRONMENT.keys() - os.environ.keys():
        monkeypatch.setenv(name, ENVIRONMENT[name])
    return json.loads(SETTINGS)


@pytest.fixture(params=MODELS)
def model(request):
    return request.param


async def test_a_model_calls_a_tool_turn_after_turn(model, settings):
    async with talk.open_agent(model, settings) as agent:
        await talk.ask_the_weather(agent, "Paris")
        await talk.ask_the_weather(agent, "Oslo")


async def test_a_conversation_goes_on_after_a_cancel_in_reasoning(model, settings):
    async with talk.open_agent(model, settings) as agent:
        puzzle = "How many primes lie between 200 and 260? Think it through."
        if not await talk.cancel_at(agent, "reasoning:delta", puzzle):
            pytest.skip(f"{model} showed no reasoning.")
        await talk.ask_the_weather(agent, "Paris")


@pytest.mark.parametrize("cancel", [talk.cancel_in_text, talk.cancel_in_a_batch])
async def test_a_conversation_goes_on_after_a_cancel(model, settings, cancel):
    await talk.go_on_after(cancel, model, settings)


async def test_a_typed_answer_parses(model, settings):
    async with talk.open_agent(model, settings, tools=()) as agent:
        result = await agent.run(midturn.Instruct("Ada lives in Oslo.", output=Person, retries=1))
        assert result.value == Person("Ada", "Oslo")


@pytest.mark.skipif(len(MODELS) < 2, reason="It takes two models.")
async def test_a_conversation_changes_model_between_turns(settings):
    await talk.change_models(MODELS, settings)
