"""Holds the events of tool calls, a sub-agent's included, against the model."""

import trio

from midturn.core import events as ev
from midturn.verify.ledger import Ledger
from midturn.verify.model import Call, Model, Send, Work


class CallReferee:
    def __init__(self, model: Model, ledger: Ledger) -> None:
        self._model = model
        self._require = ledger.require

    def begin_batch(self, owner: Work, event: ev.StepCompleted) -> None:
        tools, calls = self._model.tools, self._model.calls
        owner.batch = {c.id: Call(c.id, owner, tools.get(c.name)) for c in event.message.calls}
        clashes = [id for id in owner.batch if id in calls and not calls[id].status]
        self._require(not clashes, "cancel-is-local", "two running calls have the id {}", clashes)
        calls |= owner.batch

    def end_turn(self, send: Send) -> list[str]:
        """Return the calls that are still without a result."""
        mine = [call for call in self._model.calls.values() if call.send is send]
        for call in mine:
            del self._model.calls[call.id]
        return [call.id for call in mine if not call.status]

    def on_event(self, owner: Work, event: ev.CallEvent) -> None:
        if isinstance(event, ev.ToolRequested | ev.ToolArguments):
            return
        call = owner.batch[event.call_id]
        self._require(not call.status, "valid-history", "{} after {} ended", event.type, call.id)
        match event:
            case ev.ToolWaiting():
                nobody = call.send.stopped or self._model.closed
                self._require(not nobody, "stop-is-graceful", "{} waits for nobody", call.id)
                call.decision = "waiting"
            case ev.ToolStarted():
                self._on_start(call)
            case ev.ToolChild(event=ev.StepCompleted() as step):
                self.begin_batch(call, step)
            case ev.ToolChild(event=ev.CallEvent() as inner):
                self.on_event(call, inner)
            case ev.ToolFinished():
                self._on_result(call, event)

    def _on_start(self, call: Call) -> None:
        tool, batch = call.tool, list(call.owner.batch.values())
        free = call.decision == "unasked" and not (tool and tool.approval is True)
        allowed = free or call.decision == "approved"
        self._require(allowed, "cancel-is-final", "{} ran though {}", call.id, call.decision)
        blockers = [other.id for other in waits_for(call, batch)]
        self._require(not blockers, "one-active", "{} did not wait for {}", call.id, blockers)
        call.started = True
        if tool and tool.timeout is not None and call.in_thread:  # A probe times the others.
            call.deadline = trio.current_time() + tool.timeout

    def _on_result(self, call: Call, event: ev.ToolFinished) -> None:
        call.status = status = event.status
        # A thread's fate may move on between the engine's last look and this one.
        if not (call.in_thread and call.was_cut and status != "ok"):
            self._require(call.fate != "running", "nothing-outlives", "{} still runs", call.id)
            true = status in _true_statuses(call)
            self._require(true, "work-kept", "{} was {}, but is {}", call.id, call.fate, status)
        if status == "ok" and isinstance(call.value, str):
            real = event.text[:20] == call.value[:20] or not call.value.isascii()
            self._require(real, "work-kept", "{} has the result {!r}", call.id, event.text)
        if status in ("not_started", "interrupted", "abandoned"):
            unaskable = call.decision != "approved" and (call.send.stopped or self._model.closed)
            withdrawn = status == "not_started" and unaskable and call.tool and call.tool.approval
            caused = call.was_cut or withdrawn
            self._require(caused, call.send.blame, "{} was {} unasked", call.id, status)


def waits_for(call: Call, batch: list[Call]) -> list[Call]:
    """The earlier calls that must finish before this one starts."""
    return [
        other
        for other in batch[: batch.index(call)]
        if not other.status and any(each.tool and each.tool.sequential for each in (call, other))
    ]


def _true_statuses(call: Call) -> tuple[str, ...]:
    if call.fate == "unbegun":
        # An error if its name or arguments were wrong.
        return ("denied",) if call.decision == "denied" else ("not_started", "error")
    if call.fate == "cut":
        # If both have happened, whichever came first decides.
        cancelled = call.cancelled or call.owner.is_cut
        return ("error",) * call.timed_out + ("interrupted",) * (cancelled or not call.timed_out)
    return ("ok",) if call.fate == "returned" else ("error",)
