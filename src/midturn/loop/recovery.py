"""Bringing a send back to the state that its stored events show, after a restart."""

import functools
from collections.abc import Sequence

import attrs
import trio

from midturn.core import events as ev
from midturn.core.errors import CrashLoopError
from midturn.core.usage import NO_USAGE, Usage
from midturn.loop.run import Run
from midturn.providers import Reply

MAX_CRASHES = 3
SET_UP_SECONDS = 60.0


@attrs.define
class _Unfinished:
    """The work that had begun and not ended. `response` has the events of a cut step."""

    response: list[ev.TurnEvent] | None = None
    compaction: bool = False
    calls: set[str] = attrs.Factory(set)

    def apply(self, event: ev.TurnEvent) -> None:
        match event:
            case ev.StepStarted():
                self.response = []
            case ev.StepCompleted() | ev.StepAbandoned():
                self.response = None
            case ev.CompactionStarted():
                self.compaction = True
            case ev.CompactionCompleted() | ev.CompactionFailed() | ev.CompactionCancelled():
                self.compaction = False
            case ev.ToolStarted():
                self.calls.add(event.call_id)
            case ev.ToolFinished():
                self.calls.discard(event.call_id)
            case _ if self.response is not None:
                self.response.append(event)

    def __bool__(self) -> bool:
        return self.response is not None or self.compaction or bool(self.calls)


def restore(run: Run, events: Sequence[ev.TurnEvent], *, crashed: bool) -> None:
    """`events` are all that the send has stored, and history has them already.

    No work begins here, and a cut response is not yet given up: a cancel would keep its text.
    """
    unfinished = _Unfinished()
    for event in events:
        _recall(run, event)
        unfinished.apply(event)
    run.usage = _usage_in(events)
    run.set_up_deadline = trio.current_time() + SET_UP_SECONDS
    if not run.opened:
        return
    resumed = ev.TurnResumed(run.id, crashed and bool(unfinished))
    run.emit(resumed)
    if unfinished.compaction:
        run.emit(ev.CompactionCancelled(run.id))
    abandoned = None
    if unfinished.response is not None:
        reply = _replay(run, unfinished.response)
        cut = reply.message(interrupted=True)
        run.partial = cut if cut.parts else None
        run.usage += reply.usage
        abandoned = ev.StepAbandoned(run.id, reply.usage)
    crashes = sum(isinstance(event, ev.TurnResumed) and event.crashed for event in run.events)
    run.resume = functools.partial(_resume, run, abandoned, crashes)


def _resume(run: Run, abandoned: ev.StepAbandoned | None, crashes: int) -> None:
    if abandoned is not None:
        run.partial = None
        run.emit(abandoned)
    if crashes >= MAX_CRASHES:
        raise CrashLoopError(
            f"The program crashed {MAX_CRASHES} times while this turn was at work, "
            "so it is not tried again."
        )


def _recall(run: Run, event: ev.TurnEvent) -> None:
    match event:
        case ev.TurnStarted():
            run.opened = True
        case ev.TurnStopping():
            run.stopping = True
        case ev.TurnCancelling():
            run.cancelling, run.reason = True, event.reason
            run.signal.abort(event.reason)
        case ev.CallEvent() if event.call_id in run.calls:
            run.calls[event.call_id].recall(event)
    run.events.append(event)
    run.act_on(event)


def _replay(run: Run, events: list[ev.TurnEvent]) -> Reply:
    """A cut response, as it was when its last delta was stored."""

    async def never(_: ev.StepRetrying) -> None:
        raise AssertionError

    reply = Reply(
        run.id,
        emit=lambda _: None,
        wait_to_retry=never,
        estimate_input=lambda: run.journal.history.log.tokens,
        used_call_ids=(),
    )
    for event in events:
        match event:
            case ev.TextDelta():
                reply.text(event.text)
            case ev.ReasoningDelta():
                reply.reasoning(event.text)
            case ev.ToolRequested():
                reply.call(event.name, event.call_id)
            case ev.ToolArguments():
                reply.arguments(event.call_id, event.text)
    return reply


def _usage_in(events: Sequence[ev.TurnEvent]) -> Usage:
    """What the turn and its sub-agents had reported. A last event has the total of its turn."""
    usage = NO_USAGE
    children: dict[str, list[ev.TurnEvent]] = {}
    for event in events:
        match event:
            case ev.TurnEnded():
                return event.usage
            case ev.StepCompleted() | ev.StepAbandoned():
                usage += event.usage
            case ev.ToolChild():
                children.setdefault(event.event.turn_id, []).append(event.event)
    return sum(map(_usage_in, children.values()), usage)
