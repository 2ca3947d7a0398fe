"""What each command does to a loaded session. Nothing here waits, so each is atomic."""

from typing import Any

import msgspec

from midturn.agent.dispatch import Dispatcher
from midturn.core import events as ev
from midturn.core.errors import SessionError
from midturn.core.messages import File, UserMessage
from midturn.core.prompt import BLANK
from midturn.loop.run import Run
from midturn.protocol import commands as do
from midturn.sessions.journal import StoredJournal


def enrol(dispatcher: Dispatcher, queued: ev.TurnQueued) -> Run:
    if queued.message is None or queued.message.output_schema is None:
        return dispatcher.enrol(queued, None)
    from midturn.sessions.schemas import SchemaParser  # jsonschema is slow to import.

    return dispatcher.enrol(queued, SchemaParser(queued.message.output_schema))


class Decider:
    def __init__(self, dispatcher: Dispatcher, journal: StoredJournal) -> None:
        self._dispatcher = dispatcher
        self._queue = dispatcher.queue
        self._journal = journal

    def decide(self, command: do.Command[Any]) -> msgspec.Struct:
        """Return the receipt. If this raises `SessionError`, nothing has changed."""
        match command:
            case do.Send():
                return self._send(command)
            case do.Compact():
                return self._compact(command)
            case do.Stop():
                return self._interrupt(command)
            case do.Decide():
                return self._decide_call(command.call_id, command.decision)
            case _:
                return do.Cleared(self._clear())

    @property
    def only_asks(self) -> bool:
        return self._queue.active is not None and self._queue.active.only_asks

    def find(self, turn_id: str | None) -> Run | None:
        """The send with this id, unless it has ended. With none, the active one."""
        if turn_id is None:
            return self._queue.active
        return next((run for run in self._dispatcher.handles if run.id == turn_id), None)

    def check_can_wait_for(self, turn_id: str) -> None:
        if (run := self.find(turn_id)) is not None:
            self._dispatcher.home.check_can_wait_for(run)

    def _send(self, send: do.Send) -> do.Sent:
        files = [File(file.data, file.media_type, file.name) for file in send.files]
        message = UserMessage(send.text, files, send.output_schema)
        if message.is_blank:
            raise do.invalid(f"text: {BLANK}")
        if not (isinstance(send, do.Steer) and send.clear):
            self._check_for_room()
        dropped = None
        if isinstance(send, do.Steer):
            if (active := self._queue.active) is not None:
                (active.cancel if send.now else active.stop)()
            dropped = self._clear() if send.clear else []
        assert send.turn_id is not None
        return self._accept(ev.TurnQueued(send.turn_id, message, retries=send.retries), dropped)

    def _compact(self, compact: do.Compact) -> do.Sent:
        if self._dispatcher.config.compaction is None:
            raise do.invalid("This session cannot compact: its AgentConfig has no compaction.")
        self._check_for_room()
        assert compact.turn_id is not None
        return self._accept(ev.TurnQueued(compact.turn_id, None, compact=True), None)

    def _check_for_room(self) -> None:
        waiting = self._queue.waiting
        if len(waiting) >= do.MAX_QUEUED_SENDS:
            full = f"{do.MAX_QUEUED_SENDS:,}"
        elif sum([_size(run.queued.message) for run in waiting]) >= do.MAX_QUEUED_BYTES:
            full = f"{do.MAX_QUEUED_BYTES // 2**20} MiB of"
        else:
            return
        raise SessionError(
            "queue_full", f"This session has {full} queued sends. Wait, or clear them."
        )

    def _accept(self, queued: ev.TurnQueued, dropped: list[str] | None) -> do.Sent:
        cursor = self._journal.cursor
        run = enrol(self._dispatcher, queued)
        self._dispatcher.submit(run)
        if run is self._queue.active and (queued.compact or self._dispatcher.toolbox.is_open):
            run.open()  # Here and not in its task, so that the receipt is stored with the start.
        return do.Sent(run.id, cursor, "started" if run.opened else "queued", dropped)

    def _interrupt(self, command: do.Stop) -> do.Interrupted:
        run = self.find(command.turn_id)
        if run is None or not (
            run.cancel(command.reason) if isinstance(command, do.Cancel) else run.stop()
        ):
            return do.Interrupted("no_active_turn")
        return do.Interrupted("accepted", run.id, self._clear() if command.clear else None)

    def _clear(self) -> list[str]:
        dropped = [run.id for run in self._queue.waiting]
        with self._journal:
            self._queue.clear()
        return dropped

    def _decide_call(self, call_id: str, decision: do.Decision) -> do.Accepted:
        run = self.find(decision.turn_id)
        call = None if run is None else run.find_call(call_id)
        if decision.action == "cancel":
            if call is None or not call.cancel():
                raise SessionError("stale", "That turn has no such unfinished call.")
        elif call is None or not call.decide(
            approved=decision.action == "approve", reason=decision.reason
        ):
            raise SessionError("stale", "That turn has no such call waiting for approval.")
        return do.Accepted()


def _size(message: UserMessage | None) -> int:
    return len(message.text) + sum([len(file.data) for file in message.files]) if message else 0
