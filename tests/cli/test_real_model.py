"""The command, and the examples in its banner, on the real local model."""

import re

import pytest
import trio

import midturn
from midturn.cli.tools import EXAMPLES, SYSTEM, TOOLS
from midturn.core import events as ev
from midturn.local import LocalModel
from tests.cli.command import run

pytestmark = pytest.mark.model


@pytest.fixture
async def model(monkeypatch):
    """Downloaded by now, so that the command can run offline."""
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    model = LocalModel()
    await model.start()
    return model


async def test_the_command_answers_from_a_tools_result_with_no_options(model):
    process = await trio.to_thread.run_sync(run, "chat", "Roll a 12-sided die.")
    assert process.returncode == 0
    assert re.search(rb"shows \d+", process.stdout)


@pytest.mark.parametrize(
    ("example", "tools"), list(zip(EXAMPLES, [["countdown"], ["roll_die"], []], strict=True))
)
async def test_each_example_calls_its_tool_or_gets_a_long_answer(model, example, tools):
    config = midturn.AgentConfig(model, system=SYSTEM, tools=TOOLS, settings={"max_tokens": 100})
    async with midturn.stream(config, example) as handle:
        async for event in handle.events():
            if isinstance(event, ev.StepCompleted):
                break
    assert [call.name for call in event.message.calls] == tools
    assert tools or len(event.message.text) > 300
