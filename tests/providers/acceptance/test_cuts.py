"""Wherever a turn was cut, and whichever host comes next, the next request is accepted."""

import itertools
import json

import httpx
import pytest
import trio

import midturn
from tests.providers.acceptance.cases import own_cases, recorded_cases
from tests.providers.acceptance.network import Play
from tests.providers.acceptance.trial import EFFORTS, Handover, Trial, words_in


@pytest.fixture(params=[*own_cases(), *recorded_cases()], ids=lambda case: case.name)
async def trial(request):
    return await Trial(request.param).prepare()


async def cancel(agent):
    assert agent.cancel()
    await trio.sleep_forever()


async def reset(_):
    raise httpx.ReadError("The connection was reset.")


async def hang_up(_):
    pass


async def test_a_cancel_or_a_broken_connection_at_any_event_leads_to_accepted_requests(trial):
    streams = trial.case.streams
    for step, stream in enumerate(streams):
        for count, cut in itertools.product(
            range(len(stream.frames) + 1), (cancel, reset, hang_up)
        ):
            async with trial.turn(f"after {cut.__name__} at event {count} of step {step}") as agent:
                last = Play(stream, count, lambda cut=cut, agent=agent: cut(agent))
                trial.network.reset([*map(Play, streams[:step]), last])
    trial.conclude()


async def test_a_cancel_or_a_stop_in_or_between_steps_leads_to_accepted_requests(trial):
    async def interrupt(command, at):
        """Return whether the turn had that many points."""
        points = itertools.count()

        def on_event(event):
            if event.type in ("step:completed", "tool:started", "tool:finished"):
                if next(points) == at:
                    reached.append(getattr(agent, command)())
            elif event.type in ("turn:completed", "turn:cancelled", "turn:failed"):
                unsubscribe()

        reached = []
        async with trial.turn(f"after {command} at point {at}") as agent:
            trial.network.reset(map(Play, trial.case.streams))
            unsubscribe = agent.on(on_event)
        return reached

    for command in ("cancel", "stop"):
        for at in itertools.count():
            if not await interrupt(command, at):
                break
    trial.conclude()


async def test_any_host_accepts_the_later_steps_of_a_turn_that_another_began(trial):
    case, providers = trial.case, trial.providers
    for steps, host, effort in itertools.product(range(len(case.streams)), case.onward, EFFORTS):
        model = Handover(providers[case.host], steps + 1, providers[host])
        situation = f"after step {steps}, with reasoning {effort}"
        async with trial.turn(situation, trial.config(model, effort)):
            trial.network.reset(map(Play, case.streams[: steps + 1]))
    trial.conclude()


async def test_a_barge_in_or_a_summary_leads_to_accepted_requests_without_the_unheard_text(trial):
    trial.network.reset(map(Play, trial.case.streams))
    config = trial.config(trial.providers[trial.case.host], EFFORTS[0])
    async with midturn.open_agent(config, messages=trial.case.messages) as agent:
        result = await agent.run(trial.case.prompt)
    texts = [message.text for message in result.messages if message.role == "assistant"]
    whole = len("".join(texts))
    for heard in 0, whole // 3, whole * 2 // 3:
        encoded = trial.go_onward(midturn.truncate(agent.messages, heard), f"heard {heard}")
        sent = words_in(json.loads(encoded[trial.case.host, EFFORTS[0]]))
        for text, end in zip(texts, itertools.accumulate(map(len, texts)), strict=True):
            if end - heard > 10 and len(text) > 20:
                assert words_in(text, "text") not in sent

    compaction = midturn.summarize(midturn.testing.Script("In short."), keep_turns=1)
    trial.go_onward(
        await compaction.compact((midturn.UserMessage("Old."), *agent.messages)), "summed up"
    )
    trial.conclude()
