"""Interrupting one turn of a user's agent at each of its checkpoints."""

from collections.abc import Iterable

import attrs

from midturn.core.errors import ConfigError, describe
from midturn.core.events import Event, ToolFinished, ToolWaiting, TurnFailed, innermost
from midturn.runtime.journal import Journal
from midturn.testing import ScriptError
from midturn.verify.checkpoints import Checkpoint, Watcher
from midturn.verify.ledger import Finding, Ledger, name_of
from midturn.verify.model import Send
from midturn.verify.pilot import Pilot, Prompt, open_pilot
from midturn.verify.scheduler import repeatable_task_order
from midturn.verify.setups import Setup, checked_prompts, enter, how_to_import, quiet_log

ACTIONS = ("cancel", "stop", "steer")
FOLLOW_UP = "Please go on."

_START = Checkpoint(((), 0), "the send, before the turn has run", False)


class SweepError(AssertionError):
    def __init__(self, message: str, finding: Finding) -> None:
        super().__init__(message)
        self.finding = finding


@attrs.define
class Report:
    """`statuses` has every status that each tool's calls got; `unreached`, what was not tried."""

    runs: int = 0
    checkpoints: int = 0
    statuses: dict[str, set[str]] = attrs.Factory(dict)
    unreached: list[str] = attrs.Factory(list)

    def __str__(self) -> str:
        lines = [f"{self.runs} interrupted runs, at {self.checkpoints} checkpoints"]
        lines += [f"{name}: {', '.join(sorted(seen))}" for name, seen in self.statuses.items()]
        return "\n".join(lines + [f"not reached: {what}" for what in self.unreached])

    def note_unreached(self, what: str) -> None:
        if what not in self.unreached:
            self.unreached.append(what)


async def sweep(
    setup: Setup, prompt: Prompt, *, actions: Iterable[str] = ACTIONS, at: int | None = None
) -> Report:
    """Run `prompt` once for each action at each checkpoint, and send a follow-up each time.

    `setup()` gives an async context manager that yields a fresh `AgentConfig`, and may assert
    your own invariant on exit. Raises `AssertionError` if one of yours or the engine's breaks.
    """
    checked_prompts([prompt])
    actions = [actions] if isinstance(actions, str) else list(actions)
    if not actions or not set(actions) <= set(ACTIONS):
        raise ConfigError(f"actions must be some of {', '.join(ACTIONS)}, not {actions}.")
    report = Report()
    with quiet_log(), repeatable_task_order():
        survey = _Trial(report, None, None, follow_up=False)
        await survey.run(setup, prompt, "With no interruption", "")
        checkpoints = sorted(survey.checkpoints, key=lambda checkpoint: checkpoint.key)
        if at is not None and at not in range(len(checkpoints)):
            raise ConfigError(f"at must be from 0 to {len(checkpoints) - 1}, not {at!r}.")
        for index, checkpoint in enumerate(checkpoints):
            if at not in (None, index):
                continue
            report.checkpoints += 1
            for action in actions:
                when = f"After a {action} at {checkpoint.place}"
                # Once with no follow-up too, since a follow-up could repair what was broken.
                for follow_up in [True] if action == "steer" else [False, True]:
                    trial = _Trial(report, action, checkpoint, follow_up=follow_up)
                    await trial.run(setup, prompt, when, f', actions=["{action}"], at={index}')
                if trial.acted:
                    report.runs += 1
                else:
                    report.note_unreached(f"{checkpoint.place}, which not every run passes")
    for name in survey.tool_names - report.statuses.keys():
        report.note_unreached(f"{name}, which the model never called")
    return report


class _Trial:
    """One run, with `action` made at the checkpoint `target`."""

    def __init__(
        self, report: Report, action: str | None, target: Checkpoint | None, *, follow_up: bool
    ) -> None:
        self._wants_follow_up = follow_up
        self.tool_names: set[str] = set()
        self._report = report
        self._action = action
        self._target = target
        self._ledger = Ledger()
        self.acted = False
        self._follow_up: Send | None = None
        self.checkpoints: list[Checkpoint] = []

    async def run(self, setup: Setup, prompt: Prompt, when: str, replay: str) -> None:
        entered = False
        try:
            with Watcher() as watcher:
                async with enter(setup) as config:
                    entered = True
                    piloting = open_pilot(config, self._ledger, Journal())
                    async with watcher.watchdog(), piloting as self._pilot:
                        watcher.on_checkpoint = self._on_checkpoint
                        await self._converse(self._pilot, prompt)
                    await self._pilot.check_results()
                    self._ledger.raise_violation()
                    await self._require_success(self._follow_up if self._action else self._first)
        except Exception as error:
            if not entered or isinstance(error, ConfigError):
                raise
            detail = f"{when}: {describe(error).splitlines()[0]}"
            name, imports = how_to_import(setup)
            again = f"await sweep({name}, {prompt!r}{replay})"
            test = (
                f"from midturn.verify import sweep\n{imports}\nasync def test_sweep():\n    {again}"
            )
            finding = Finding(name_of(error), detail, 1, test)
            raise SweepError(f"{detail}\nTo replay it: {again}", finding) from error
        self.tool_names = set(self._pilot.model.tools)

    async def _converse(self, pilot: Pilot, prompt: Prompt) -> None:
        pilot.agent.on(self._on_event)
        first = pilot.send(prompt)
        assert first is not None
        self._first = first
        self._on_checkpoint(_START)
        await self._see_through(first)
        if self._wants_follow_up and not self._follow_up:
            self._follow_up = pilot.send(FOLLOW_UP)
        if self._follow_up:
            await self._see_through(self._follow_up)

    async def _see_through(self, send: Send) -> None:
        """Wait for a turn, approving each call that asks."""
        async for event in self._pilot.handles[send].events():
            asked = innermost(event)
            if isinstance(asked, ToolWaiting) and (
                call := self._pilot.model.calls.get(asked.call_id)
            ):
                self._pilot.on_call("approve", call)

    def _on_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self.acted or self._pilot.handles[self._first].done:
            return
        self.checkpoints.append(checkpoint)
        if checkpoint.waits_for_process:
            self._report.note_unreached(f"inside the process awaited at {checkpoint.place}")
        if self._target and checkpoint.key == self._target.key:
            self.acted = True
            if self._action == "steer":
                self._follow_up = self._pilot.steer(FOLLOW_UP)
            else:
                (self._pilot.stop if self._action == "stop" else self._pilot.cancel)()

    def _on_event(self, event: Event) -> None:
        if isinstance(event := innermost(event), ToolFinished):
            self._report.statuses.setdefault(event.name, set()).add(event.status)
            if self._pilot.model.calls[event.call_id].in_thread:
                self._report.note_unreached(f"inside {event.name}, which runs in a thread")

    async def _require_success(self, send: Send | None) -> None:
        """A turn that fails by itself would make the whole sweep prove nothing."""
        if send is None or not isinstance(send.last, TurnFailed):
            return
        try:
            _ = (await self._pilot.handles[send].result()).text
        except ScriptError:
            # A script written for one turn may have no reply left for the follow-up.
            if send is self._first:
                raise
