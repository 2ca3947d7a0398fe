"""The fold from events to what a person sees. Compaction never erases it."""

from typing import Any, Literal, TypeAlias

import attrs

from midturn.core import events as ev
from midturn.core.messages import AssistantMessage, CallStatus, File, Reasoning, Text, ToolCall
from midturn.core.usage import NO_USAGE, Usage

TurnStatus: TypeAlias = Literal["queued", "running", "completed", "cancelled", "failed", "dropped"]


@attrs.frozen
class CallPart:
    """A tool call and how far it has come.

    `text` is its latest progress, then its result. `child` is its sub-agent's turn.
    """

    id: str
    name: str
    arguments: dict[str, Any] = attrs.Factory(dict)
    status: Literal["requested", "waiting", "running"] | CallStatus = "requested"
    text: str = ""
    files: tuple[File, ...] = ()
    child: "Turn | None" = None


@attrs.frozen
class CompactionPart:
    status: Literal["running", "completed", "failed", "cancelled"] = "running"


TurnPart: TypeAlias = Text | Reasoning | CallPart | CompactionPart


@attrs.frozen
class Turn:
    """One send as a person sees it. `text` is that of all its steps."""

    id: str
    status: TurnStatus
    prompt: str
    files: tuple[File, ...]
    parts: tuple[TurnPart, ...]
    usage: Usage
    error: ev.Failure | None
    stopped: ev.Stopped | None

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Text)])


class Transcript:
    """Apply each event in order, and read `turns` whenever you draw."""

    def __init__(self) -> None:
        self._drafts: dict[str, _Draft] = {}

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.TurnQueued):
            self._drafts[event.turn_id] = _Draft(event)
        elif isinstance(event, ev.TurnEvent) and event.turn_id in self._drafts:
            self._drafts[event.turn_id].apply(event)

    @property
    def turns(self) -> tuple[Turn, ...]:
        """Every turn, in the order sent. One that has not changed is the same object."""
        return tuple([draft.turn() for draft in self._drafts.values()])


@attrs.define
class _Growing:
    """Text that is still streaming, kept in pieces so that a delta costs no copy."""

    kind: type[Text | Reasoning]
    pieces: list[str]


class _Draft:
    def __init__(self, queued: ev.TurnQueued) -> None:
        self.id = queued.turn_id
        self._queued = queued
        self._status: TurnStatus = "queued"
        self._parts: list[TurnPart | _Growing] = []
        self._step_start = 0
        self._positions: dict[str, int] = {}
        self._children: dict[str, _Draft] = {}
        self._usage = NO_USAGE
        self._error: ev.Failure | None = None
        self._stopped: ev.Stopped | None = None
        self._turn: Turn | None = None

    def turn(self) -> Turn:
        if self._turn is None:
            message = self._queued.message
            self._turn = Turn(
                self.id,
                self._status,
                message.text if message else "",
                message.files if message else (),
                tuple(map(self._finished, self._parts)),
                self._usage,
                self._error,
                self._stopped,
            )
        return self._turn

    def _finished(self, part: TurnPart | _Growing) -> TurnPart:
        if isinstance(part, _Growing):
            return part.kind("".join(part.pieces))
        if isinstance(part, CallPart) and part.id in self._children:
            return attrs.evolve(part, child=self._children[part.id].turn())
        return part

    def apply(self, event: ev.TurnEvent) -> None:
        self._turn = None
        match event:
            case ev.TextDelta():
                self._grow(Text, event.text)
            case ev.ReasoningDelta():
                self._grow(Reasoning, event.text)
            case ev.CallEvent():
                self._apply_to_call(event)
            case ev.TurnStarted():
                self._status = "running"
            case ev.StepStarted():
                self._step_start = len(self._parts)
            case ev.StepCompleted():
                self._usage += event.usage
                self._replace_step(event.message)
            case ev.CompactionStarted():
                self._parts.append(CompactionPart())
            case ev.CompactionCompleted():
                self._parts[-1] = CompactionPart("completed")
            case ev.CompactionFailed():
                self._parts[-1] = CompactionPart("failed")
            case ev.CompactionCancelled():
                self._parts[-1] = CompactionPart("cancelled")
            case ev.TurnEnded():
                self._end(event)

    def _grow(self, kind: type[Text | Reasoning], text: str) -> None:
        last = self._parts[-1] if self._parts else None
        if isinstance(last, _Growing) and last.kind is kind:
            last.pieces.append(text)
        else:
            self._parts.append(_Growing(kind, [text]))

    def _add_call(self, call: CallPart) -> None:
        self._positions[call.id] = len(self._parts)
        self._parts.append(call)

    def _apply_to_call(self, event: ev.CallEvent) -> None:
        match event:
            case ev.ToolRequested():
                self._add_call(CallPart(event.call_id, event.name))
            case ev.ToolWaiting():
                self._update_call(event.call_id, status="waiting")
            case ev.ToolDecided() | ev.ToolCancelling() if self._is_waiting(event.call_id):
                self._update_call(event.call_id, status="requested")
            case ev.ToolStarted():
                self._update_call(event.call_id, status="running")
            case ev.ToolProgress():
                self._update_call(event.call_id, text=event.text)
            case ev.ToolChild(event=ev.TurnQueued() as queued):
                self._children[event.call_id] = _Draft(queued)
            # If a tool runs several sub-agents, its part shows the last to begin.
            case ev.ToolChild() if self._children[event.call_id].id == event.event.turn_id:
                self._children[event.call_id].apply(event.event)
            case ev.ToolFinished(call_id=id):
                self._update_call(id, status=event.status, text=event.text, files=event.files)

    def _is_waiting(self, id: str) -> bool:
        return getattr(self._parts[self._positions[id]], "status", None) == "waiting"

    def _update_call(self, id: str, **changes: Any) -> None:
        position = self._positions[id]
        call = self._parts[position]
        assert isinstance(call, CallPart)
        self._parts[position] = attrs.evolve(call, **changes)

    def _replace_step(self, message: AssistantMessage) -> None:
        """Put a step's closing content in place of its deltas."""
        del self._parts[self._step_start :]
        for part in message.parts:
            if isinstance(part, ToolCall):
                self._add_call(CallPart(part.id, part.name, part.arguments))
            elif isinstance(part, Text | Reasoning):
                self._parts.append(part)

    def _end(self, event: ev.TurnEnded) -> None:
        self._usage = event.usage
        match event:
            case ev.TurnDropped():
                self._status = "dropped"
            case ev.TurnCompleted():
                self._status, self._error, self._stopped = "completed", event.error, event.stopped
            case ev.TurnCancelled():
                self._status = "cancelled"
            case ev.TurnFailed():
                self._status, self._error = "failed", event.error
        if isinstance(event, ev.TurnCancelled | ev.TurnFailed) and event.partial:
            self._replace_step(event.partial)
            for call in event.partial.calls:
                self._update_call(call.id, status="not_started")
