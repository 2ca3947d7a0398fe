"""What the chat shows, folded from events, with no I/O.

Finished rows are taken once, for the scrollback. What may still change is drawn above the prompt.
"""

import attrs

from midturn.cli.lines import Line, Style, clip, wrap
from midturn.cli.questions import Previews, Questions
from midturn.cli.text import CUT_SHORT, revealed
from midturn.core import events as ev
from midturn.core.messages import CallStatus, ToolCall
from midturn.core.schema import to_json
from midturn.core.usage import estimate_tokens

MAX_LIVE_ROWS = 4

BLANK = Line("answer", "")

_CHILD_DOING: dict[type[ev.TurnEvent], str] = {
    ev.StepStarted: "waiting for the model",
    ev.ReasoningDelta: "thinking",
    ev.TextDelta: "answering",
    ev.StepCompleted: "",
    ev.CompactionStarted: "compacting its history",
}


@attrs.define
class _Call:
    name: str
    title: str
    progress: str = ""


class View:
    def __init__(self, previews: Previews) -> None:
        self.questions = Questions(previews)
        self._unsent: list[str] = []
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
                self.questions.clear()
            case ev.TurnCancelling():
                self._ending = "cancelling"
                self.questions.clear()
            case ev.TurnEnded():
                self._end_turn(event)
            case ev.CallEvent():
                self._apply_to_call(event, "")
            case ev.CompactionStarted():
                self._doing = "compacting the history"
            case ev.CompactionCompleted():
                tokens = estimate_tokens(event.messages)
                self.say("note", f"compacted the history to about {tokens:,} tokens", "◇ ")
            case ev.CompactionFailed():
                self.say("warning", f"compaction failed: {event.error.message}", "◇ ")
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
        return rows + [Line("answer", row) for row in whole] + self.questions.ask_next(width)

    def take_unsent(self) -> list[str]:
        """Remove and return the messages that ended before they entered history."""
        unsent, self._unsent = self._unsent, []
        return unsent

    def live(self, width: int) -> list[Line]:
        """The answer's last row, running calls, the queue and the question. Call `take` first."""
        text = self._answer.rstrip()
        calls = [f"○ {call.title} {call.progress}" for call in self._calls.values()]
        queued = [f"queued: {prompt}" for prompt in self._queued.values()]
        return [
            *([Line("answer", text)] if text else []),
            *_first_few("tool", calls, width),
            BLANK,
            *_first_few("note", queued, width),
            *[
                Line("question", row)
                for text in self.questions.prompt()
                for row in wrap(text, width)
            ],
        ]

    def status(self) -> str:
        if self.questions.open:
            return "waiting for you · a message or Esc withdraws it"
        if self._active is None and self._queued:
            return "starting the tools · Esc cancels"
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
                self._expect(event.message.calls, "")

    def _expect(self, calls: list[ToolCall], asker: str) -> None:
        self._calls |= {call.id: _Call(asker + call.name, asker + title(call)) for call in calls}

    def _apply_to_call(self, event: ev.CallEvent, asker: str) -> None:
        """`asker` names the sub-agents that the call is under, if any."""
        match event:
            case ev.ToolRequested() if not asker:
                self._doing = "writing a tool call"
            case ev.ToolWaiting():
                self.questions.add(event, asker)
            case ev.ToolDecided():
                self.questions.remove(event.call_id)
            case ev.ToolStarted():
                self._doing = "running a tool"
            case ev.ToolProgress() if event.text.strip():
                self._calls[event.call_id].progress = event.text.rstrip().splitlines()[-1]
            case ev.ToolChild():
                self._apply_to_child(self._calls[event.call_id], event.event)
            case ev.ToolFinished():
                self.questions.remove(event.call_id)
                call = self._calls.pop(event.call_id)
                said = event.text if event.status in ("ok", "error") else call.progress
                style: Style = "tool" if event.status == "ok" else "warning"
                self.say(style, f"{call.title} → {outcome(event.status, said)}", "● ")

    def _apply_to_child(self, parent: _Call, event: ev.TurnEvent) -> None:
        asker = f"{parent.name} » "
        parent.progress = _CHILD_DOING.get(type(event), parent.progress)
        if isinstance(event, ev.StepCompleted):
            self._expect(event.message.calls, asker)
        elif isinstance(event, ev.CallEvent):
            self._apply_to_call(event, asker)

    def _end_turn(self, event: ev.TurnEnded) -> None:
        if event.turn_id == self._active:
            self._end_answer()
            self._active, self._calls = None, {}
        if prompt := self._queued.pop(event.turn_id, ""):
            self._unsent.append(prompt)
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
    shown = revealed(clip(call.unparsed or arguments, 120))
    return f"{clip(call.name, 64)}({shown})"


def outcome(status: CallStatus, text: str) -> str:
    words = [] if status == "ok" else [status.replace("_", " ")]
    return clip(": ".join(filter(None, [*words, text])), 200)


def _first_few(style: Style, texts: list[str], width: int) -> list[Line]:
    rows = [Line(style, clip(text, width)) for text in texts[:MAX_LIVE_ROWS]]
    if len(texts) > MAX_LIVE_ROWS:
        rows[-1] = Line(style, f"and {len(texts) - MAX_LIVE_ROWS + 1} more")
    return rows
