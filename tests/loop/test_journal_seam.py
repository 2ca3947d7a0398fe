"""With a journal that takes time to store, nothing acts before its event is stored."""

import pytest
import trio

from midturn.runtime.journal import Journal
from midturn.testing import call
from tests.support import abort_of, outline, scripted, types


async def slow_flush(_):
    await trio.sleep(1)


@pytest.mark.parametrize("control", ["cancel", "stop"])
async def test_a_control_during_any_write_is_heeded_before_the_next_effect(
    control, monkeypatch, autojump_clock
):
    monkeypatch.setattr(Journal, "flush", slow_flush)
    effects, ends = [], set()

    async def act() -> str:
        effects.append("call")
        return "done"

    def model(_):
        effects.append("request")
        return call("act")

    for moment in range(14):
        effects.clear()
        async with scripted(model, tools=[act]) as agent:
            handle = agent.send("a")
            await trio.sleep(moment + 0.5)
            getattr(agent, control)()
            before = len(effects)
            if control == "cancel":
                await abort_of(handle)
        if control == "cancel":
            assert len(effects) == before
        else:
            assert effects[before:].count("request") == (0 if before else 1)
        assert outline(agent.messages).count("tool: done") == effects.count("call")
        ends.add(types(agent.events, handle)[-1])
    assert ends == (
        {"turn:dropped", "turn:cancelled"} if control == "cancel" else {"turn:completed"}
    )
