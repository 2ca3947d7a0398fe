"""Bringing a send back to the state that its stored events show, after a restart."""

import functools
from collections.abc import Sequence

import trio

from midturn.core import events as ev
from midturn.core.errors import CrashLoopError, ModelError, ToolFatalError
from midturn.core.queue import Queue
from midturn.core.usage import NO_USAGE, Usage
from midturn.loop.run import Run
from midturn.providers import Reply
from midturn.runtime.journal import Journal

MAX_CRASHES = 3
SET_UP_SECONDS = 60.0


class _Unfinished:
    """The work that had begun and not ended.

    `response` has the events of a cut step, and `subagents` those of each that can go on, by call.
    """

    def __init__(self, events: Sequence[ev.TurnEvent]) -> None:
        self.response: list[ev.TurnEvent] | None = None
        self.set_up = self.compaction = False
        self.calls: set[str] = set()
        self.subagents: dict[str, list[ev.TurnEvent]] = {}
        for event in events:
            self._apply(event)

    def _apply(self, event: ev.TurnEvent) -> None:
        match event:
            case ev.TurnQueued() | ev.TurnStarted():
                self.set_up = isinstance(event, ev.TurnQueued)
            case ev.StepStarted():
                self.response = []
            case ev.StepCompleted() | ev.StepAbandoned() | ev.TurnEnded():
                self.response, self.set_up = None, False
            case ev.CompactionStarted() | ev.CompactionEnded():
                self.compaction = isinstance(event, ev.CompactionStarted)
            case ev.ToolStarted(resumable=True):
                self.subagents.setdefault(event.call_id, [])
            case ev.ToolStarted():
                self.calls.add(event.call_id)
            case ev.ToolChild() if self.is_to_go_on(event):
                self.subagents[event.call_id].append(event.event)
            case ev.ToolFinished():
                self.calls.discard(event.call_id)
                self.subagents.pop(event.call_id, None)
            case _ if self.response is not None:
                self.response.append(event)

    def is_to_go_on(self, event: ev.TurnEvent) -> bool:
        return isinstance(event, ev.ToolChild) and event.call_id in self.subagents

    def __bool__(self) -> bool:
        is_at_work = self.set_up or self.response is not None or self.compaction or bool(self.calls)
        return is_at_work or any(map(_Unfinished, self.subagents.values()))


def restore(run: Run, events: Sequence[ev.TurnEvent], *, crashed: bool) -> None:
    """`events` are all that the send has stored, and history has them already.

    No work begins here, and a cut response is not yet given up: a cancel would keep its text.
    """
    unfinished = _recall_all(run, events)
    if run.opened:
        run.emit(ev.TurnResumed(run.id, crashed and bool(unfinished)))
        _prepare_to_resume(run, unfinished)


def _recall_all(run: Run, events: Sequence[ev.TurnEvent]) -> _Unfinished:
    unfinished = _Unfinished(events)
    # A sub-agent that goes on adds its usage when it ends.
    run.usage = _usage_in([event for event in events if not unfinished.is_to_go_on(event)])
    for event in events:
        _recall(run, event)
    run.set_up_deadline = trio.current_time() + SET_UP_SECONDS
    return unfinished


def _prepare_to_resume(run: Run, unfinished: _Unfinished) -> None:
    for call_id, its_events in unfinished.subagents.items():
        if its_events:
            run.restored[call_id] = _restore_subagent(run, call_id, its_events)
    if run.approvals == "withdrawn":
        run.withdraw_approvals()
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


def _restore_subagent(parent: Run, call_id: str, events: list[ev.TurnEvent]) -> Run:
    """Its tool may be in a toolset that is not open yet, and decisions must reach it meanwhile.

    So it borrows its parent's config, and a queue that starts nothing, until its call takes it up.
    """
    queued = events[0]
    assert isinstance(queued, ev.TurnQueued)
    queue = Queue[Run](start=lambda _: None, on_end=lambda _: None)
    child = Run(queued, None, parent.calls[call_id].signal, None, parent.config, Journal(), queue)
    queue.place(child)
    parent.adopt(child, call_id)
    for event in events:
        child.journal.history.apply(event)
    _prepare_to_resume(child, _recall_all(child, events))
    return child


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
        case ev.TurnEnded():
            _recall_end(run, event)
        case ev.CallEvent() if event.call_id in run.calls:
            run.calls[event.call_id].recall(event)
    run.events.append(event)
    run.act_on(event)


def _recall_end(run: Run, event: ev.TurnEnded) -> None:
    """A sub-agent had ended, and its call had yet to take its answer."""
    run.ended = True
    if isinstance(event, ev.TurnCompleted):
        run.stopped = event.stopped
    elif isinstance(event, ev.TurnFailed):
        kind = ToolFatalError if event.error.kind == "tool" else ModelError
        run.failure = kind(event.error.message)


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
            case ev.StepCompleted() | ev.StepAbandoned() | ev.ToolFinished() | ev.CompactionEnded():
                usage += event.usage
            case ev.ToolChild():
                children.setdefault(event.event.turn_id, []).append(event.event)
    return sum(map(_usage_in, children.values()), usage)
