"""Wrappers that tell the model what requests, calls, set-ups and compactions really did."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any

import attrs
import trio

from midturn.core.errors import ModelError, ToolFatalError
from midturn.core.messages import Message
from midturn.core.usage import Usage
from midturn.loop.config import AgentConfig
from midturn.providers import Reply, Request
from midturn.tools.context import ToolContext
from midturn.tools.definition import Tool, as_tools
from midturn.tools.toolsets import Toolset
from midturn.verify.ledger import Ledger
from midturn.verify.model import Call, Model, Send, blame_for_history, outline


class Probes:
    """`config` is the given one with each of its parts watched. This is its provider."""

    def __init__(self, config: AgentConfig, model: Model, ledger: Ledger) -> None:
        self._original = config
        self._model = model
        self._ledger = ledger
        compaction = config.compaction
        self.config = attrs.evolve(
            config,
            model=self,
            tools=[_WatchedTool(tool, self) for tool in config.tools],
            toolsets=[functools.partial(self._toolset, toolset) for toolset in config.toolsets],
            compaction=compaction and attrs.evolve(compaction, compact=self._compact),
        )

    async def respond(self, request: Request, reply: Reply) -> None:
        send = self._model.sends[request.turn_id]
        self._begin_request(send)
        sent, due = outline(request.messages), self._model.history
        invariant = "steer-is-atomic" if send.steered else blame_for_history(sent, due)
        self._ledger.require(sent == due, invariant, "{} was sent {}, not {}", send.id, sent, due)
        real_report, real_retry = reply.report, reply.retry

        def report(usage: Usage) -> None:
            send.reports[send.requests] = usage
            real_report(usage)

        async def retry(error: ModelError, delay: float) -> None:
            send.waits_to_retry = True
            await real_retry(error, delay)
            send.waits_to_retry = False
            self._begin_request(send)

        vars(reply).update(report=report, retry=retry)
        with self._working(send, "request", fails_the_turn=True):
            await self._original.provider.respond(request, reply)

    def _begin(self, send: Send, what: str) -> None:
        self._model.catch_up(trio.current_time())
        self._ledger.timeline.append(f"{what} {send.id}")
        self._ledger.require(
            not send.last, "nothing-outlives", "a {} after {} ended", what, send.id
        )
        invariant = send.doomed_under or "settles-once"
        self._ledger.require(not send.is_cut, invariant, "{} began a {} once cut", send.id, what)

    def _begin_request(self, send: Send) -> None:
        self._begin(send, "request")
        allowed = not (send.stopped and send.requests)
        self._ledger.require(allowed, "stop-is-graceful", "{} asked again once stopped", send.id)
        send.requests += 1

    def _active(self) -> Send:
        self._model.catch_up(trio.current_time())
        self._ledger.require(self._model.line, "nothing-outlives", "work began with no turn")
        return self._model.active or Send("nobody", None)

    @contextlib.contextmanager
    def _working(self, send: Send, what: str, *, fails_the_turn: bool) -> Iterator[None]:
        send.busy += 1
        try:
            yield
        except trio.Cancelled:
            self._model.catch_up(trio.current_time())
            asked = send.is_cut or (send.stopped and send.waits_to_retry)
            self._ledger.require(asked, send.blame, "{}'s {} was cancelled unasked", send.id, what)
            raise
        except Exception:
            send.has_failed |= fails_the_turn
            raise
        finally:
            send.busy -= 1
            send.waits_to_retry = False

    @contextlib.asynccontextmanager
    async def _toolset(self, toolset: Toolset) -> AsyncIterator[list[Tool[..., Any]]]:
        async with contextlib.AsyncExitStack() as stack:
            send = self._active()
            self._ledger.timeline.append(f"set-up {send.id}")
            with self._working(send, "set-up", fails_the_turn=True):
                tools = await stack.enter_async_context(toolset())
            yield [_WatchedTool(tool, self) for tool in as_tools(tools)]

    async def _compact(self, messages: tuple[Message, ...]) -> Iterable[Message]:
        assert self._original.compaction is not None
        send = self._active()
        self._begin(send, "compaction")
        before_turn = send.text is not None and not send.requests
        kept = [("user", send.text)] if before_turn else []
        with self._working(send, "compaction", fails_the_turn=send.text is None):
            summary = tuple(await self._original.compaction.compact(messages))
            send.summary = outline(summary) + kept
        return summary

    def find_call(self, call_id: str) -> tuple[Send, Call]:
        send = self._active()
        return send, send.batch.get(call_id) or Call(call_id)

    async def run_call(self, send: Send, call: Call, run: Callable[[], Awaitable[Any]]) -> Any:
        if not call.in_thread:
            self._begin(send, "call")
        call.fate, call.in_thread = "running", False
        try:
            call.value = await run()
        except BaseException as error:
            self._model.catch_up(trio.current_time())
            _note_error(send, call, error)
            raise
        call.fate = "returned"
        return call.value


def _note_error(send: Send, call: Call, error: BaseException) -> None:
    errors = BaseExceptionGroup("", [error])
    call.fate = "cut" if send.is_cut or not errors.subgroup(Exception) else "raised"
    if errors.subgroup(ToolFatalError):
        send.has_failed = True


class _WatchedTool(Tool[..., Any]):
    def __init__(self, tool: Tool[..., Any], probes: Probes) -> None:
        vars(self).update(vars(tool))
        self._probes = probes

    def bind(
        self, arguments: dict[str, Any], context: Callable[[], ToolContext]
    ) -> Callable[[], Any]:
        function = super().bind(arguments, context)
        send, call = self._probes.find_call(context().call_id)
        if self.is_async:
            return functools.partial(self._probes.run_call, send, call, function)
        call.in_thread = True
        return functools.partial(self._run_in_thread, send, call, function)

    def _run_in_thread(self, send: Send, call: Call, function: Callable[[], Any]) -> Any:
        call.fate = "running"
        try:
            value = function()
        except BaseException as error:
            _note_error(send, call, error)
            raise
        if inspect.isawaitable(value):
            return self._probes.run_call(send, call, lambda: value)
        call.fate, call.value = "returned", value
        return value
