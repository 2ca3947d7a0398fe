"""Run one scenario's script on midturn, and describe what happened in the recording's terms."""

from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypedDict

import attrs
import trio
import trio.testing

import midturn
from tests.invariants import Observer, is_paired

TURN_WORDS = {"completed": "complete", "cancelled": "cancelled", "failed": "error"}
EVENT_WORDS = {
    "turn:user": "user {}",
    "turn:started": "start {}",
    "compaction:started": "compact {}",
    "compaction:completed": "compact-done {}",
    "compaction:failed": "compact-failed {}",
    "compaction:cancelled": "compact-failed {}",
} | {f"turn:{status}": f"end {{}} {word}" for status, word in TURN_WORDS.items()}
LISTENER_TRIGGERS = {
    "user": "turn:user",
    "delta": "text:delta",
    "result": "tool:finished",
    "end": "turn:completed",
}


class Answer(TypedDict):
    n: float


class ScriptedError(Exception):
    pass


def words(message):
    if message.role == "user":
        return f"user {message.text}"
    if message.role == "tool":
        results = [
            f"{r.call_id}={r.text if r.status == 'ok' else 'error'}" for r in message.results
        ]
        return " ".join(["tool", *results])
    kinds = {midturn.Text: "text", midturn.Reasoning: "think"}
    parts = [
        f"{kinds[type(part)]}:{part.text}" if type(part) in kinds else f"call:{part.id}"
        for part in message.parts
    ]
    return " ".join(["assistant", *parts])


class Player:
    """`take_turns` runs a batch's tool bodies one by one; `lost_stops` are left out."""

    def __init__(self, record, *, take_turns=False, lost_stops=()):
        self.record, self.sends = record, record["sends"]
        self.take_turns, self.lost_stops = take_turns, lost_stops
        self.gates = defaultdict(trio.Event)
        self.signals = defaultdict(midturn.Signal)
        self.requests_made = Counter()
        self.reported = defaultdict(midturn.Usage)
        self.calls, self.call_ended = {}, defaultdict(trio.Event)
        self.handles, self.settled_at = {}, {}
        self.compaction_ends = []
        self.returns, self.requests, self.tools = [], [], {}

    async def perform(self, actions):
        for kind, *arguments in actions:
            if kind == "wait":
                await self.gates[arguments[0]].wait()
                await trio.lowlevel.checkpoint()
            elif kind == "hold":
                with trio.CancelScope(shield=True):
                    await self.gates[arguments[0]].wait()
            elif kind == "snapshot":
                await self.agent.queued[0].result()
            else:
                raise {"throw": ScriptedError, "fatal": midturn.ToolFatalError}[kind]("scripted")

    async def respond(self, request, reply):
        assert is_paired(request.messages)
        self.requests.append([words(message) for message in request.messages])
        id = request.turn_id
        self.requests_made[id] += 1
        usage, previous_call = midturn.Usage(), None
        for item in self.sends[id]["steps"][self.requests_made[id] - 1]:
            match item:
                case ["text", text]:
                    reply.text(text)
                case ["think", text]:
                    reply.reasoning(text)
                case ["call", call_id, *actions]:
                    self.calls[call_id], previous_call = (actions, previous_call), call_id
                    reply.call("act", call_id)
                case ["usage", tokens_in, tokens_out]:
                    usage = midturn.Usage(tokens_in, tokens_out)
                case ["error"]:
                    self.report(id, reply, usage)
                    raise midturn.ModelError("scripted")
                case _:
                    await self.perform([item])
        self.report(id, reply, usage)

    def report(self, id, reply, usage):
        reply.report(usage)
        self.reported[id] += usage

    async def act(self, context: midturn.ToolContext) -> str:
        id = context.call_id
        actions, previous = self.calls[id]
        if self.take_turns and previous:
            await self.call_ended[previous].wait()
            await trio.lowlevel.checkpoint()
        self.tools[id] = "interrupted"
        try:
            await self.perform(actions)
        except midturn.ToolFatalError:
            self.tools[id] = "fatal"
            raise
        except Exception:
            self.tools[id] = "threw"
            self.call_ended[id].set()
            raise
        self.tools[id] = "returned"
        self.call_ended[id].set()
        return id.upper()

    @asynccontextmanager
    async def toolset(self):
        await self.perform(self.record.get("setup", []))
        yield [self.act]

    def compaction_script(self):
        id = self.agent.active.id
        return self.sends[id].get("after" if self.requests_made[id] else "before")

    async def compact(self, messages):
        self.compaction_ends.append("compaction:cancelled")
        try:
            await self.perform(self.compaction_script())
        except ScriptedError:
            self.compaction_ends[-1] = "compaction:failed"
            raise
        self.compaction_ends[-1] = "compaction:completed"
        return [midturn.UserMessage(f"sum{len(messages)}")]

    def raise_once(self, trigger):
        def listener(event):
            if event.type == trigger:
                unsubscribe()
                raise ScriptedError

        unsubscribe = self.agent.on(listener)

    def control(self, op):
        match op:
            case ["send", id]:
                send = self.sends[id]
                prompt = midturn.Instruct(id, output=Answer) if send.get("schema") else id
                signal = self.signals[send["signal"]] if "signal" in send else None
                self.handles[id] = self.agent.send(prompt, signal=signal, id=id)
            case ["stop"]:
                self.returns.append(len(self.returns) not in self.lost_stops and self.agent.stop())
            case ["clear"]:
                queued = self.agent.queued
                self.returns.append(self.agent.clear())
                assert self.returns[-1] == len(queued), "clear-is-exact"
                assert all(handle.done for handle in queued), "clear-is-exact"
            case ["cancel", id, reason]:
                self.handles[id].cancel(reason)
            case ["abort", name, reason]:
                self.signals[name].abort(reason)
            case ["release", gate]:
                self.gates[gate].set()
            case _:
                raise AssertionError(f"unknown op {op}")

    async def end_group(self, number):
        await trio.testing.wait_all_tasks_blocked()
        for id, handle in self.handles.items():
            if handle.done:
                self.settled_at.setdefault(id, number)

    async def play(self):
        compaction = midturn.Compaction(
            self.compact,
            before_turn=True,
            after_turn=True,
            when=lambda _: self.compaction_script() is not None,
        )
        config = midturn.AgentConfig(self, toolsets=[self.toolset], compaction=compaction)
        async with midturn.open_agent(config) as self.agent, AsyncExitStack() as streams:
            observer = Observer(self.agent)
            if "throw_on" in self.record:
                self.raise_once(LISTENER_TRIGGERS[self.record["throw_on"]])
            for number, group in enumerate(self.record["ops"]):
                for op in group:
                    if op[0] == "stream":
                        steps = self.sends[op[1]].get("max_steps", 100)
                        alone = attrs.evolve(config, compaction=None, max_steps=steps)
                        stream = midturn.stream(alone, [midturn.UserMessage(op[1])], id=op[1])
                        self.handles[op[1]] = await streams.enter_async_context(stream)
                    else:
                        self.control(op)
                await self.end_group(number)
            for gate in self.gates.values():
                gate.set()
            self.gates = defaultdict(open_gate)
            await self.end_group(len(self.record["ops"]))
            assert self.settled_at.keys() == self.handles.keys(), "settles-once"
        observer.check()
        return await self.describe(observer.events)

    async def describe(self, events):
        opened = {event.turn_id for event in events if event.type == "turn:user"}
        self.stopped = {event.turn_id for event in events if event.type == "turn:stopping"}
        ends = [
            e.type for e in events if e.type.startswith("compaction:") and "started" not in e.type
        ]
        assert ends == self.compaction_ends
        return {
            "returns": self.returns,
            "outcomes": {id: await self.outcome(handle) for id, handle in self.handles.items()},
            "history": [words(message) for message in self.agent.messages],
            "requests": self.requests,
            "events": [
                EVENT_WORDS[event.type].format(event.turn_id)
                for event in events
                if event.type in EVENT_WORDS and event.turn_id in opened
            ],
            "tools": self.tools,
        }

    async def outcome(self, handle):
        events = [event async for event in handle.events()]
        self.check_results(events)
        assert reported(events[-1].usage) == reported(self.reported[handle.id]), "usage-conserved"
        outcome = {"at": self.settled_at[handle.id]}
        try:
            result = await handle.result()
        except midturn.AbortError as error:
            result, turn = error, getattr(error, "turn", None)
            partial = error.partial and words(error.partial)
            outcome |= {"kind": "abort", "reason": error.reason, "partial": partial}
        except midturn.ToolFatalError as error:
            result, turn = error, None
            outcome["kind"] = "fatal"
        except ScriptedError:
            return outcome | {"kind": "raised"}
        else:
            turn = result.turn
            kinds = {midturn.ModelError: "model_error", midturn.ParseError: "parse_error"}
            outcome["kind"] = kinds.get(type(result.error), "ok")
            outcome["stopped"] = "max-steps" if result.stopped == "max_steps" else None
            if result.ok:
                outcome["value"] = result.value
        return outcome | {
            "turn": turn and TURN_WORDS[turn.status],
            "usage": reported(result.usage),
            "messages": [words(message) for message in result.messages],
        }

    def check_results(self, events):
        """Each result's status is the truth about what the tool's body did."""
        cut, started = False, set()
        for event in events:
            cut = cut or event.type == "turn:cancelling"
            if event.type == "tool:started":
                started.add(event.call_id)
            if event.type == "tool:finished":
                fate = self.tools.get(event.call_id)
                if fate == "returned":
                    assert (event.status, event.text) == ("ok", event.call_id.upper()), "work-kept"
                elif fate in ("threw", "fatal") and not cut:
                    assert event.status == "error"
                else:
                    assert event.status == (
                        "interrupted" if event.call_id in started else "not_started"
                    )
                cut = cut or fate == "fatal"


def reported(usage):
    return [usage.input_tokens, usage.output_tokens]


def open_gate():
    gate = trio.Event()
    gate.set()
    return gate
