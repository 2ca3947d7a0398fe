"""The fold from events to history: the one place that decides what commits."""

from collections.abc import Iterable

from midturn.core import events as ev
from midturn.core.log import Log, valid_history
from midturn.core.messages import AssistantMessage, Message, ToolMessage, ToolResult

# The events that history depends on.
_COMMITTING: set[type[ev.TurnEvent]] = {
    *(ev.TurnUser, ev.StepStarted, ev.StepCompleted),
    *(ev.ToolFinished, ev.TurnCancelled, ev.CompactionCompleted),
}
COMMITTING = frozenset(kind.type for kind in _COMMITTING)


class History:
    """The committed messages, and the step that is waiting for its batch."""

    __slots__ = ("_asking", "_results", "_unanswered", "log")

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.log = Log(valid_history(messages))
        self._asking: AssistantMessage | None = None
        self._results: dict[str, ToolResult] = {}
        self._unanswered = 0

    def apply(self, event: ev.Event) -> tuple[Message, ...]:
        """Fold one event, and return what it committed after the user's message."""
        if type(event) not in _COMMITTING:
            return ()
        match event:
            case ev.TurnUser():
                if event.history is not None:
                    self.log = Log(event.history)
                self.log.extend((event.message,))
            case ev.StepStarted(correction=correction) if correction:
                return self._commit(correction)
            case ev.StepCompleted(message=message) if calls := message.calls:
                self._asking, self._unanswered = message, len(calls)
            case ev.StepCompleted(message=message) if message.parts:
                return self._commit(message)
            case ev.ToolFinished():
                return self._answer(event)
            case ev.TurnCancelled(partial=partial) if partial and partial.text.strip():
                return self._commit(partial.without_calls())
            case ev.CompactionCompleted():
                self.log = Log(event.messages)
        return ()

    def _answer(self, event: ev.ToolFinished) -> tuple[Message, ...]:
        asking, results = self._asking, self._results
        results[event.call_id] = ToolResult(event.call_id, event.status, event.text, event.files)
        self._unanswered -= 1
        if asking is None or self._unanswered:
            return ()
        self._asking, self._results = None, {}
        return self._commit(asking, ToolMessage([results[call.id] for call in asking.calls]))

    def _commit(self, *messages: Message) -> tuple[Message, ...]:
        self.log.extend(messages)
        return messages


def history(events: Iterable[ev.Event], messages: Iterable[Message] = ()) -> tuple[Message, ...]:
    """Return the history that `events` lead to, starting from `messages`."""
    fold = History(messages)
    for event in events:
        fold.apply(event)
    return tuple(fold.log.messages)
