"""A world whose model, tools, set-up and compaction each do only what the next step says."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Any

import attrs
import trio
import trio.testing

from midturn.agent.subagent import subagent
from midturn.core.errors import MidturnError, ModelError, ToolFatalError
from midturn.core.messages import AssistantMessage, Message, ToolCall, UserMessage
from midturn.core.usage import Usage
from midturn.loop.config import AgentConfig, Compaction
from midturn.providers import Reply, Request
from midturn.tools.context import ToolContext
from midturn.tools.definition import Tool, tool
from midturn.verify.calls import waits_for
from midturn.verify.model import Work
from midturn.verify.pilot import TIMEOUT_SECONDS
from midturn.verify.world import CONTROLS, PlannedError, World

PROMPTS = [f"prompt {number}" for number in range(1000)]

_SPECIAL_TOOLS = "guarded", "alone", "timed", "delegate"


@attrs.frozen(kw_only=True)
class Stage:
    """How the puppet agent is configured.

    If `automatic`, puppets act by themselves, a tick at a time, and the first send makes two calls.
    """

    toolset: bool = False
    compaction: str = ""
    max_steps: int = 100
    max_calls: int = 1000
    max_parallel_calls: int = 64
    slow_journal: bool = False
    automatic: bool = False


@attrs.define(eq=False)
class Puppet:
    kind: str
    cues: deque[str] = attrs.Factory(deque)
    lot: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    on_cancel: str = "stop"
    is_deaf: bool = False


class PuppetWorld(World):
    is_known = True

    def __init__(self, stage: Stage) -> None:
        super().__init__(self._make_config, PROMPTS)
        self._stage = stage
        self.starts_slow = stage.slow_journal
        self._puppets: list[Puppet] = []
        self._made = 0
        self._toolset_scope = trio.CancelScope()

    # Rules. Each gives a cue to a puppet, if there is one.

    def model(self, cue: str) -> None:
        self._cue("model", cue)

    def call(self, cue: str, which: int = 0) -> None:
        self._cue("call", cue, which)

    def set_up(self, cue: str) -> None:
        self._cue("set_up", cue)

    def compaction(self, cue: str) -> None:
        self._cue("compaction", cue)

    def has(self, kind: str) -> bool:
        return any(puppet.kind == kind for puppet in self._puppets)

    def towards(self, rule: str, arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
        if rule == "approve" and self.has("model"):
            return "model", ("call guarded guarded",)
        if rule not in ("model", "call") or self.has(rule):
            return rule, arguments
        if self.is_storing():
            return "store", ()
        if self._puppets:
            kind = self._puppets[0].kind
            return kind, ("call stop stop" if kind == "model" else "finish",)
        return ("approve", ()) if self.pilot.model.line else ("send", ("shared",))

    def _cue(self, kind: str, cue: str, which: int = 0) -> None:
        if puppets := [puppet for puppet in self._puppets if puppet.kind == kind]:
            puppet = puppets[which % len(puppets)]
            puppet.cues.append(cue)
            puppet.lot.unpark_all()

    # The puppets.

    @contextlib.asynccontextmanager
    async def _make_config(self) -> AsyncIterator[AgentConfig]:
        stage = self._stage
        before, after = (stage.compaction in (point, "both") for point in ("before", "after"))
        tasks = trio.lowlevel.current_statistics().tasks_living
        tools = [
            self.act,
            tool(self.act, name="guarded", approval=True),
            tool(self.act, name="alone", sequential=True),
            tool(self.act, name="timed", timeout=TIMEOUT_SECONDS / 2),
        ]
        yield AgentConfig(
            self,
            tools=[*tools, subagent(AgentConfig(self, tools=tools), "delegate", "")],
            toolsets=[self._toolset] * stage.toolset,
            compaction=Compaction(self._compact, before_turn=before, after_turn=after),
            max_steps=stage.max_steps,
            max_calls=stage.max_calls,
            max_parallel_calls=stage.max_parallel_calls,
        )
        await trio.testing.wait_all_tasks_blocked()
        left = trio.lowlevel.current_statistics().tasks_living - tasks
        self.ledger.require(left <= 0, "nothing-outlives", "{} tasks outlived the agent", left)
        self.ledger.raise_violation()

    @contextlib.contextmanager
    def _puppet(self, kind: str, on_cancel: str = "stop") -> Iterator[Puppet]:
        self._puppets.append(puppet := Puppet(kind, on_cancel=on_cancel))
        try:
            yield puppet
        finally:
            self._puppets.remove(puppet)

    async def _next_cue(self, puppet: Puppet) -> str:
        """A puppet that was cued and then cancelled acts on its cue, as real code would."""
        if self._stage.automatic or self._finishing:
            await trio.lowlevel.checkpoint()
        while not (puppet.cues or self._stage.automatic or self._finishing):
            puppet.is_deaf = puppet.on_cancel == "ignore"
            with trio.CancelScope(shield=puppet.is_deaf):
                await puppet.lot.park()
        cue = puppet.cues.popleft() if puppet.cues else "finish"
        if cue == "go deaf":
            puppet.on_cancel = "ignore"
        if cue == "raise":
            raise PlannedError
        return cue

    async def respond(self, request: Request, reply: Reply) -> None:
        is_first = request.turn_id == "a" and self.pilot.model.sends["a"].requests == 1
        with self._puppet("model") as puppet:
            if self._stage.automatic and is_first:
                puppet.cues.append("call stop stop")
            while True:
                cue = await self._next_cue(puppet)
                if cue == "retry":
                    await reply.retry(ModelError("busy"), TIMEOUT_SECONDS / 2)
                elif self._write(cue, reply):
                    return

    def _write(self, cue: str, reply: Reply) -> bool:
        """Returns whether the response is whole."""
        self._made += 1
        word, *manners = cue.split()
        match word:
            case "text" | "blank":
                reply.text(" " if word == "blank" else f"word{self._made} ")
            case "think":
                reply.reasoning("hm")
            case "half":
                reply.arguments(reply.call("act", f"half{self._made}"), '{"on_')
            case "fail":
                raise ModelError("planned")
            case "call":
                for index, manner in enumerate(manners):
                    name = manner if manner in _SPECIAL_TOOLS else "act"
                    key = "prompt" if manner == "delegate" else "on_cancel"
                    # Ids repeat, as some servers' do, so the engine has to tell them apart.
                    reply.arguments(reply.call(name, f"call{index}"), f'{{"{key}": "{manner}"}}')
            case "finish" | "length" | "pause":
                reply.text("[1]")
                reply.truncated, reply.paused = word == "length", word == "pause"
        whole = word in ("call", "finish", "length", "pause", "empty")
        if whole or word == "usage":
            reply.report(Usage(self._made, 1))
        return whole

    @tool
    async def act(self, on_cancel: str, context: ToolContext) -> str:
        result = f"result of {context.call_id}"
        with self._puppet("call", on_cancel) as puppet:
            try:
                while (cue := await self._next_cue(puppet)) != "finish":
                    await self._perform(cue, context)
            except trio.Cancelled:  # noqa: ASYNC103 - users' tools do swallow it
                if on_cancel == "swallow":
                    return result  # noqa: ASYNC104
                if on_cancel == "fatal":
                    raise ToolFatalError("planned") from None  # noqa: ASYNC104
                raise
        return result

    async def _perform(self, cue: str, context: ToolContext) -> None:
        if cue in CONTROLS:
            getattr(self, cue)()
        elif cue == "progress":
            context.progress("some")
        elif cue == "fatal":
            raise ToolFatalError("planned")
        elif cue == "await own agent" and (send := self.pilot.send(self._next_prompt())):
            with contextlib.suppress(MidturnError):
                await self.pilot.handles[send].result()

    @contextlib.asynccontextmanager
    async def _toolset(self) -> AsyncIterator[list[Tool[..., str]]]:
        with self._puppet("set_up") as puppet:
            while await self._next_cue(puppet) != "finish":
                pass
        self._toolset_scope = trio.CancelScope()
        with self._toolset_scope:
            yield []

    async def _compact(self, messages: tuple[Message, ...]) -> list[Message]:
        with self._puppet("compaction") as puppet:
            while (cue := await self._next_cue(puppet)) not in ("finish", "invalid"):
                pass
        unanswered = [AssistantMessage([ToolCall("lost", "act", {})])] * (cue == "invalid")
        return [UserMessage(f"summary of {len(messages)}"), *unanswered]

    # What only a world of puppets can know.

    def _check_progress(self) -> None:
        """Once all is idle, the active turn is waiting for a puppet, and for nothing else."""
        model, require = self.pilot.model, self.ledger.require
        model.catch_up(trio.current_time())
        for queued in model.line[1:]:
            if not model.scope_is_cancelled:
                require(not queued.doomed_under, queued.doomed_under or "", "{} stays", queued.id)
        if (send := model.active) is None:
            return
        waiting = [puppet for puppet in self._puppets if puppet.lot]
        if send.is_cut:
            only_deaf = waiting and all(puppet.is_deaf for puppet in waiting)
            require(
                only_deaf, send.doomed_under or "settles-once", "{} goes on though cut", send.id
            )
        elif not self.is_storing():
            due = self._puppets_due(send, self._stage.max_parallel_calls)
            require(len(waiting) == due, "settles-once", "{} is stuck", send.id)
            cut = sum(call.was_cut and not call.status for call in model.calls.values())
            deaf = any(puppet.is_deaf for puppet in waiting)
            require(deaf or not cut, "cancel-is-final", "a call of {} goes on though cut", send.id)

    def _puppets_due(self, work: Work, limit: int) -> int:
        """How many puppets a turn, or a sub-agent's, should be waiting for."""
        batch = list(work.batch.values())
        if not (unfinished := [call for call in batch if not call.status]):
            return int(not work.waits_to_retry)
        running = [call for call in unfinished if call.started]
        held = [
            c for c in unfinished if c.started or c.decision == "waiting" or waits_for(c, batch)
        ]
        idle = len(held) < len(unfinished) and len(running) < limit
        self.ledger.require(not idle, "settles-once", "a call of {} could have begun", work.id)
        self.ledger.require(len(running) <= limit, "one-active", "{} runs too many calls", work.id)
        return sum(self._puppets_due(call, 64) for call in running)

    def _begin_finishing(self) -> None:
        super()._begin_finishing()
        for puppet in self._puppets:
            puppet.cues.clear()
            puppet.lot.unpark_all()

    async def _finish(self) -> None:
        self._begin_finishing()
        await trio.testing.wait_all_tasks_blocked()
        if not self._finished.is_set():
            self._clock.jump(TIMEOUT_SECONDS)  # Past any wait to retry.
            await trio.testing.wait_all_tasks_blocked()
        self.ledger.require(self._finished.is_set(), "settles-once", "the agent never closed")

    def _abandon(self) -> None:
        super()._abandon()
        self._toolset_scope.cancel()
