import pytest

import midturn
from midturn import (
    AssistantMessage,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    Usage,
    UserMessage,
    summarize,
)
from midturn.testing import Pause, Script
from tests.support import abort_of, outline, scripted, types


def turn(name):
    return (
        UserMessage(name),
        AssistantMessage([ToolCall(name, "look", {"at": name})]),
        ToolMessage([ToolResult(name, "ok", f"saw {name}")]),
        AssistantMessage([Text(name.upper())]),
    )


PAST = *turn("one"), *turn("two"), *turn("three")
FITS_TWO = midturn.estimate_tokens(PAST[4:])


async def test_old_turns_become_a_summary_recent_ones_stay_whole_and_its_usage_counts():
    writer = Script(["In short.", Usage(50, 5)])
    compaction = summarize(writer, threshold=FITS_TWO, keep_turns=2)
    async with scripted(["A", Usage(1, 1)], messages=PAST, compaction=compaction) as agent:
        assert (await agent.run("a")).usage == Usage(51, 6)
    assert agent.messages[0].text.endswith("In short.")
    assert agent.messages[1:-2] == PAST[4:]
    (asked,) = writer.requests[0].messages
    assert all(words in asked.text for words in ["User: one", '{"at": "one"}', "saw one", "ONE"])
    assert "two" not in asked.text


async def test_a_turn_that_was_corrected_is_kept_whole():
    compaction = summarize(Script("In short."), keep_turns=1)
    async with scripted("Seven", "[7]", messages=PAST, compaction=compaction) as agent:
        await agent.run(midturn.Instruct("Count.", output=list[int], retries=1))
        corrected = agent.messages[len(PAST) :]
        await agent.compact().result()
    assert (len(corrected), agent.messages[1:]) == (4, corrected)


async def test_recent_turns_that_are_too_large_to_keep_are_summarised_too():
    compaction = summarize(Script("In short."), threshold=FITS_TWO - 1, keep_turns=9)
    async with scripted("A", messages=PAST, compaction=compaction) as agent:
        await agent.run("a")
    assert agent.messages[1:-2] == PAST[8:]


@pytest.mark.parametrize("options", [{"threshold": 10_000}, {"keep_turns": 0}])
async def test_nothing_is_summarised_below_the_threshold(options):
    async with scripted("A", messages=PAST, compaction=summarize(Script(), **options)) as agent:
        await agent.run("a")
    assert "compaction:started" not in types(agent.events)


async def test_a_summary_alone_is_not_summarised_again():
    writer = Script("In short.")
    async with scripted(messages=PAST, compaction=summarize(writer, keep_turns=0)) as agent:
        for _ in range(2):
            await agent.compact().result()
    assert (len(agent.messages), len(writer.requests)) == (1, 1)


async def test_a_cancel_closes_the_summary_keeps_history_and_counts_what_it_spent():
    pause = Pause()
    compaction = summarize(Script(["In sh", Usage(50, 1), pause]), threshold=FITS_TWO)
    async with scripted(messages=PAST, compaction=compaction) as agent:
        handle = agent.send("a")
        await pause.reached()
        agent.cancel()
        assert (await abort_of(handle)).usage == Usage(50, 1)
    assert agent.messages == (*PAST, UserMessage("a"))


class CutShort:
    async def respond(self, request, reply):
        reply.text("In sh")
        reply.truncated = True


@pytest.mark.parametrize("writer", [Script(" "), Script(midturn.ModelError("down")), CutShort()])
async def test_a_summary_that_is_blank_failed_or_cut_short_replaces_nothing(writer):
    async with scripted(
        "A", messages=PAST, compaction=summarize(writer, threshold=FITS_TWO)
    ) as agent:
        await agent.run("a")
    assert outline(agent.messages) == [*outline(PAST), "user: a", "assistant: A"]
    assert "compaction:failed" in types(agent.events)
