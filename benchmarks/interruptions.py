"""What an interruption leaves behind. Each cell is observed, and none is asserted.

What a library kept is judged by the next request that the model gets from it.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio

from benchmarks import witness
from benchmarks.contenders import Contender, Conversation, Tokens
from benchmarks.plan import PATIENCE, WORDS, Plan, WrongResultError
from benchmarks.workload import Workload, result_of

FLOWING = Plan(1000, pause_ms=10, hang=True)
STALLED = Plan(5, hang=True)
BRIEF = Plan(60, pause_ms=10)
BATCHES = Plan(steps=2, calls=2)
# Each is interrupted once this text has come, or its second call is running.
SEEN = "".join(WORDS[:4])
# Time for a library to take in what has just happened, such as a call's result.
BREATH = 0.1


class Outcome(NamedTuple):
    settled: bool
    closed: bool
    work_stopped: bool
    requests: int
    tokens: Tokens
    next_valid: bool
    next_history: str


class Trial:
    def __init__(self, kind: type[Contender], url: str, workload: Workload) -> None:
        async def work(index: int) -> str:
            """Do one piece of work."""
            if index:
                self._ready.set()
                try:
                    await self._release.wait()
                finally:
                    self._work_ended.set()
            return result_of(index)

        self._url = url
        self.contender = kind(url, [work], lean=workload.lean)

    async def run(self) -> dict[str, dict[str, str]]:
        text = await self._interrupt(FLOWING, cancel)
        stall = await self._interrupt(STALLED, cancel)
        batch = await self._interrupt(BATCHES, cancel)
        cells = {
            "Cancelled by": self.contender.means.cancel,
            "Mid-text: the turn ends": yes(text.settled),
            "Mid-text: the socket is closed": await self._or_by_task(FLOWING, text, "closed"),
            "Mid-text: the partial text is kept": yes(SEEN in text.next_history),
            "Mid-text: usage is known": known(text.tokens),
            "Mid-text: the next request is valid": yes(text.next_valid),
            "Stalled: the turn ends": await self._or_by_task(STALLED, stall, "settled"),
            "Stalled: the socket is closed": await self._or_by_task(STALLED, stall, "closed"),
            "Stalled: the next request is valid": yes(stall.next_valid),
            "Mid-batch: the running call is stopped": await self._or_by_task(
                BATCHES, batch, "work_stopped"
            ),
            "Mid-batch: the finished result is kept": yes(result_of(0) in batch.next_history),
            "Mid-batch: usage is known": known(batch.tokens),
            "Mid-batch: the next request is valid": yes(batch.next_valid),
            "Graceful stop, which keeps the batch": await self._graceful_stop(),
            "Queue behind a running turn": await self._follow_up("queue"),
            "Steer in one call": await self._follow_up("steer"),
        }
        return {"cells": cells}

    async def _or_by_task(self, plan: Plan, outcome: Outcome, fact: str) -> str:
        if getattr(outcome, fact):
            return "yes"
        by_task = await self._interrupt(plan, lambda _: self._scope.cancel())
        return "only by `Task.cancel()`" if getattr(by_task, fact) else "no"

    async def _graceful_stop(self) -> str:
        def stop(conversation: Conversation) -> None:
            conversation.stop()
            self._release.set()

        if not (means := self.contender.means.stop):
            return "none"
        outcome = await self._interrupt(BATCHES, stop)
        kept = all(result_of(index) in outcome.next_history for index in range(BATCHES.calls))
        if kept and outcome.next_valid and outcome.requests == 2:
            return f"after one more request: {means}"
        return f"{yes(kept and outcome.next_valid and outcome.requests == 1)}: {means}"

    async def _follow_up(self, control: str) -> str:
        if not (means := getattr(self.contender.means, control)):
            return "none"
        second = witness.tagged(Plan())
        await self._interrupt(BRIEF, lambda talk: getattr(talk, control)(second.prompt))
        requests = await witness.requests(self._url, second)
        if [request["fault"] for request in requests] != [None]:
            return f"no: {means}"
        waited = "".join(BRIEF.answer([])[1:]) in "".join(requests[0]["texts"])
        if control == "queue":
            return f"{yes(waited)}: {means}"
        return f"{'after the response' if waited else 'yes'}: {means}"

    async def _interrupt(self, plan: Plan, act: Callable[[Conversation], object]) -> Outcome:
        """Start the plan, `act` in the middle of it, and then take another turn."""
        self._ready, self._release, self._work_ended = anyio.Event(), anyio.Event(), anyio.Event()
        self._scope = self.contender.task_scope()
        plan, after = witness.tagged(plan), witness.tagged(Plan())
        ended, pieces, facts, failure = anyio.Event(), [], [], None

        def on_text(text: str) -> None:
            pieces.append(text)
            if SEEN in "".join(pieces):
                self._ready.set()

        async def speak() -> None:
            with self._scope:
                await conversation.say(plan.prompt, on_text)
            ended.set()

        async def interrupt() -> None:
            await self._ready.wait()
            await anyio.sleep(BREATH)
            act(conversation)
            settled = await soon(ended.wait)
            closed = plan.hang and await witness.closed_at(self._url, plan) is not None
            facts.extend([settled, closed, bool(plan.calls) and await soon(self._work_ended.wait)])
            # A cancel that waits for the call gets its chance to keep the history right.
            self._release.set()
            if plan.hang or not await soon(ended.wait):
                self._scope.cancel()

        async with self.contender.conversation([], controls=True) as conversation:
            await self.contender.gather([speak, interrupt])
            tokens = await conversation.usage()
            try:
                await conversation.say(after.prompt, on_text)
            except Exception as error:  # noqa: BLE001 - each library has its own for a refusal
                failure = error
        made = len(await witness.requests(self._url, plan))
        first, *_ = await witness.requests(self._url, after) or [None]
        if first is None or (failure and not first["fault"]):
            raise WrongResultError("The turn after an interruption failed.") from failure
        return Outcome(*facts, made, tokens, not first["fault"], "\n".join(first["texts"]))


def cancel(conversation: Conversation) -> None:
    conversation.cancel()


async def soon(wait: Callable[[], Awaitable[object]]) -> bool:
    with anyio.move_on_after(PATIENCE) as scope:
        await wait()
    return not scope.cancelled_caught


def yes(fact: bool) -> str:
    return "yes" if fact else "no"


def known(tokens: Tokens) -> str:
    return "estimated" if tokens.estimated and not tokens.reported else yes(tokens.reported > 0)
