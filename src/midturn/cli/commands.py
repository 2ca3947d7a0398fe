"""What a line typed in the chat does."""

import re
from collections.abc import Callable, Iterator

import attrs

from midturn.agent.agent import Agent
from midturn.cli.lines import clip
from midturn.cli.view import View, outcome, title
from midturn.core.messages import AssistantMessage, Message, ToolMessage, UserMessage

HELP = """\
Enter        send; if busy, steer: stop, clear the queue, send
Esc, Ctrl-C  cancel the turn now; the queue goes on
Alt-Enter    start a new line
/yes N       allow the call in question N
/no N [WHY]  deny it, and tell the model why
/queue TEXT  send after the turns ahead of it
/queue       list the queue
/stop        end the turn once its step and tools finish
/clear       drop the queue
/history     show what the model is sent next
/quit        leave, as Ctrl-D does"""

# A path such as /etc/hosts is a message, and so is anything after a leading space.
_COMMAND = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.DOTALL)
_ANSWERS = ("y", "yes", "n", "no")


@attrs.frozen
class Commands:
    agent: Agent
    view: View
    quit: Callable[[], None]

    def enter(self, line: str) -> None:
        if command := _COMMAND.fullmatch(line.rstrip()):
            name, text = command.groups()
            if name in _ANSWERS:
                self._answer(name, *(text or "").split(maxsplit=1))
            else:
                self._run(name, text)
        elif self.view.questions.open and line.rstrip().lower() in _ANSWERS:
            # Sending it would withdraw the question that it was surely meant for.
            self.view.say(
                "note",
                "An answer needs the slash and the number. "
                "To send that word as a message, begin with a space.",
            )
        elif line.strip():
            self.agent.steer(line.strip())

    def unsent(self) -> str:
        """The messages that were dropped, as a line that would send them."""
        text = "\n".join(self.view.take_unsent())
        return f" {text}" if _COMMAND.fullmatch(text) else text

    def _answer(self, name: str, number: str = "", reason: str | None = None) -> None:
        question = self.view.questions.open
        if question is None:
            self._reply(name, "There is no question to answer.")
        elif number != question.number:
            self._reply(name, "That needs the number of the open question.")
        elif not name.startswith("y"):
            self.agent.deny(question.call_id, reason)
        elif reason:
            self._reply(
                name, "A call is allowed as it is. To have it changed, deny it and say how."
            )
        else:
            self.agent.approve(question.call_id)

    def _run(self, name: str, text: str | None) -> None:
        match name, text:
            case "queue", str(prompt):
                self.agent.send(prompt)
            case "queue", None:
                queued = enumerate(self.agent.queued, 1)
                rows = [f"{place}. {clip(str(handle.prompt), 200)}" for place, handle in queued]
                self._reply(name, "\n".join(rows) or "The queue is empty.")
            case "stop", None:
                if not self.agent.stop():
                    self._reply(name, "Nothing is running.")
            case "clear", None:
                if not self.agent.clear():
                    self._reply(name, "The queue is empty.")
            case "history", None:
                rows = [row for message in self.agent.messages for row in _describe(message)]
                self._reply(name, "\n".join(rows) or "The history is empty.")
            case "help", None:
                self._reply(name, HELP)
            case "quit", None:
                self.quit()
            case _:
                self._reply(name, "That is not one of the commands that /help lists.")

    def _reply(self, name: str, text: str) -> None:
        self.view.say("answer", "")
        self.view.say("user", f"/{name}", "> ")
        self.view.say("note", text)


def _describe(message: Message) -> Iterator[str]:
    match message:
        case UserMessage():
            yield f"user: {clip(message.text, 200)}"
        case AssistantMessage():
            role = "assistant (interrupted)" if message.interrupted else "assistant"
            said = " ".join([clip(message.text, 200), *map(title, message.calls)])
            yield f"{role}: {said.strip()}"
        case ToolMessage():
            for result in message.results:
                yield f"tool: {outcome(result.status, result.text)}"
