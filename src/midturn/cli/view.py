"""What the chat shows, folded from events, with no I/O.

Finished rows are taken once, for the scrollback. What may still change is drawn above the prompt.
"""

import attrs

from midturn.cli.lines import Line, Style, clip, wrap
from midturn.cli.text import CUT_SHORT
from midturn.core import events as ev
from midturn.core.messages import CallStatus, ToolCall
from midturn.core.schema import to_json

MAX_LIVE_ROWS = 4

BLANK = Line("answer", "")


@attrs.define
class _Call:
    title: str
    progress: str = ""


class View:
    def __init__(self) -> None:
        self._finished: list[tuple[Line, str]] = []
        self._answer = ""
        self._calls: dict[str, _Call] = {}
        self._queued: dict[str, str] = {}
        self._active: str | None = None
        self._doing = ""
        self._ending = ""

    def say(self, style: Style, text: str, mark: str = "") -> None:
        """Add to the scrollback. Rows after the first are indented to clear `mark`."""
        self._finished.append((Line(style, text), mark))

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.TurnQueued(message=message) if message:
                self._queued[event.turn_id] = message.text
            case ev.TurnUser():
                self._active, self._ending = event.turn_id, ""
                self.say("answer", "")
                self.say("user", self._queued.pop(event.turn_id), "> ")
            case ev.TurnStopping():
                self._ending = "stopping after this step · Esc cancels now"
            case ev.TurnCancelling():
                self._ending = "cancelling"
            case ev.TurnEnded():
                self._end_turn(event)
            case ev.CallEvent():
                self._apply_to_call(event)
            case _:
                self._apply_to_step(event)

    def take(self, width: int) -> list[Line]:
        """Remove and return the rows that can no longer change."""
        finished, self._finished = self._finished, []
        rows = [
            Line(line.style, (" " * len(mark) if index else mark) + row)
            for line, mark in finished
            for index, row in enumerate(wrap(line.text, width - len(mark)))
        ]
        # Trailing space is held back, so that an answer never ends in blank rows.
        text = self._answer.rstrip()
        *whole, last = wrap(text, width)
        self._answer = last + self._answer[len(text) :]
        return rows + [Line("answer", row) for row in whole]

    def live(self, width: int) -> list[Line]:
        """The answer's last row, the running calls and the queue. Call `take` first."""
        text = self._answer.rstrip()
        calls = [f"○ {call.title} {call.progress}" for call in self._calls.values()]
        queued = [f"queued: {prompt}" for prompt in self._queued.values()]
        return [
            *([Line("answer", text)] if text else []),
            *_first_few("tool", calls, width),
            BLANK,
            *_first_few("note", queued, width),
        ]

    def status(self) -> str:
        if self._active is None:
            return "Enter sends · /help · Ctrl-D quits"
        return self._ending or f"{self._doing} · Enter steers · Esc cancels"

    def _apply_to_step(self, event: ev.Event) -> None:
        match event:
            case ev.StepStarted():
                self._doing = "waiting for the model"
            case ev.StepRetrying():
                self.say("warning", f"retrying in {event.delay:.1f} s: {event.error.message}", "↻ ")
            case ev.ReasoningDelta():
                self._doing = "thinking"
            case ev.TextDelta():
                self._doing = "answering"
                self._answer = (
                    self._answer + event.text if self._answer else event.text.lstrip("\n")
                )
            case ev.StepCompleted():
                self._end_answer()
                self._calls = {call.id: _Call(title(call)) for call in event.message.calls}

    def _apply_to_call(self, event: ev.CallEvent) -> None:
        match event:
            case ev.ToolRequested():
                self._doing = "writing a tool call"
            case ev.ToolStarted():
                self._doing = "running a tool"
            case ev.ToolProgress():
                self._calls[event.call_id].progress = event.text
            case ev.ToolFinished():
                call = self._calls.pop(event.call_id)
                said = event.text if event.status in ("ok", "error") else call.progress
                style: Style = "tool" if event.status == "ok" else "warning"
                self.say(style, f"{call.title} → {outcome(event.status, said)}", "● ")

    def _end_turn(self, event: ev.TurnEnded) -> None:
        if event.turn_id == self._active:
            self._end_answer()
            self._active, self._calls = None, {}
        prompt = self._queued.pop(event.turn_id, "")
        match event:
            case ev.TurnDropped():
                self.say("warning", f"dropped: {clip(prompt, 200)}", "■ ")
            case ev.TurnCancelled():
                self.say("warning", "cancelled", "■ ")
            case ev.TurnFailed():
                self.say("error", f"failed: {event.error.message}", "■ ")
            case ev.TurnCompleted(stopped=stopped) if stopped:
                self.say("warning", CUT_SHORT[stopped], "■ ")

    def _end_answer(self) -> None:
        if text := self._answer.rstrip():
            self.say("answer", text)
        self._answer = ""


def title(call: ToolCall) -> str:
    arguments = ", ".join(f"{name}={to_json(value)}" for name, value in call.arguments.items())
    return f"{clip(call.name, 64)}({clip(call.unparsed or arguments, 120)})"


def outcome(status: CallStatus, text: str) -> str:
    words = [] if status == "ok" else [status.replace("_", " ")]
    return clip(": ".join(filter(None, [*words, text])), 200)


def _first_few(style: Style, texts: list[str], width: int) -> list[Line]:
    rows = [Line(style, clip(text, width)) for text in texts[:MAX_LIVE_ROWS]]
    if len(texts) > MAX_LIVE_ROWS:
        rows[-1] = Line(style, f"and {len(texts) - MAX_LIVE_ROWS + 1} more")
    return rows
