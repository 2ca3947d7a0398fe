"""A provider that plays the replies it was given."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

import trio

from midturn.core.errors import HistoryError, MidturnError
from midturn.core.log import check_pair
from midturn.core.messages import Message, Reasoning, Text, ToolCall
from midturn.core.schema import to_json
from midturn.core.usage import NO_USAGE, Usage
from midturn.providers import Reply, Request
from midturn.runtime.crossing import on_trio, users_code


class ScriptError(MidturnError, AssertionError):
    """A script ran out of replies, or was sent a history that a real model would refuse."""


class Pause:
    """A point where a reply, or a tool that awaits `wait()`, holds until the test releases it."""

    def __init__(self) -> None:
        self._reached = trio.Event()
        self._released = trio.Event()

    @on_trio
    async def reached(self) -> None:
        """Wait until a reply or a tool has come to this point."""
        await self._reached.wait()

    def release(self) -> None:
        """Let what holds here go on, now and from now on."""
        self._released.set()

    @on_trio
    async def wait(self) -> None:
        """Hold here until `release`."""
        self._reached.set()
        await self._released.wait()


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A reply, or a part of one, that calls a tool."""
    return ToolCall("", name, arguments)


Item: TypeAlias = str | Text | Reasoning | ToolCall | Usage | Pause | Exception | type[Exception]
Scripted: TypeAlias = Item | Sequence[Item]
Responder: TypeAlias = Callable[[Request], Scripted | Awaitable[Scripted]]


class Script:
    """Gives one reply to each request: the next of `replies`, or what a lone function returns.

    A reply is text, a `call(...)`, `Reasoning`, `Usage`, a `Pause`, an exception to raise, or a
    list of these, played in order. `requests` records what was asked.
    """

    def __init__(self, *replies: Scripted | Responder) -> None:
        self._replies = replies
        self._endless = len(replies) == 1 and _is_responder(replies[0])
        self.requests: list[Request] = []

    @on_trio
    async def respond(self, request: Request, reply: Reply) -> None:
        """Play the next reply. Raises `ScriptError` if there is none, or the history is invalid."""
        number = len(self.requests)
        self.requests.append(request)
        _check(request)
        if not self._endless and number >= len(self._replies):
            raise ScriptError(
                f"The script is exhausted: request {number + 1} came after its "
                f"{len(self._replies)} replies. Add one."
            )
        scripted: Any = self._replies[0 if self._endless else number]
        if _is_responder(scripted):
            scripted = scripted(request)
            if inspect.isawaitable(scripted):
                scripted = await users_code(scripted)
        reply.model = "script"
        usage = NO_USAGE
        await trio.lowlevel.checkpoint()
        for item in scripted if isinstance(scripted, list | tuple) else [scripted]:
            usage = item if isinstance(item, Usage) else usage
            if isinstance(item, Pause):
                await item.wait()
            else:
                _play(item, reply)
            await trio.lowlevel.checkpoint()
        reply.report(usage)


def _is_responder(reply: object) -> bool:
    return callable(reply) and not isinstance(reply, type)


def _checked(previous: Message | None, message: Message) -> Message:
    check_pair(previous, message)
    return message


def _check(request: Request) -> None:
    try:
        messages = request.render(_checked)
    except HistoryError as error:
        raise ScriptError(f"The request's history is not valid. {error}") from None
    if not messages or messages[-1].role == "assistant":
        raise ScriptError("The request's history must end with a user message or tool results.")


def _play(item: object, reply: Reply) -> None:
    match item:
        case str(text) | Text(text):
            reply.text(text)
        case Reasoning(text):
            reply.reasoning(text)
        case ToolCall():
            reply.arguments(
                reply.call(item.name, item.id), item.unparsed or to_json(item.arguments)
            )
        case Usage():
            reply.report(item)
        case BaseException():
            raise item
        case type() if issubclass(item, BaseException):
            raise item()
        case _:
            raise ScriptError(
                f"A reply is text, a call, a Pause, an exception or a list of these, not {item!r}."
            )
