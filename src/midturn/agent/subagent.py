"""An agent as another agent's tool."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import attrs

from midturn.agent.dispatch import open_dispatcher
from midturn.core.errors import (
    ConfigError,
    MidturnError,
    MisuseError,
    ToolFatalError,
    describe,
)
from midturn.core.prompt import message_of
from midturn.core.result import Result
from midturn.loop.config import AgentConfig
from midturn.loop.run import Run, enclosing_run
from midturn.runtime.crossing import on_trio
from midturn.runtime.journal import Journal
from midturn.runtime.nursery import is_cancelled
from midturn.tools.context import ToolContext
from midturn.tools.definition import Tool, tool
from midturn.tools.results import work_of

logger = logging.getLogger("midturn")


@attrs.frozen
class Subagent:
    config: AgentConfig

    @on_trio
    async def __call__(self, prompt: str, context: ToolContext) -> str:
        if (parent := enclosing_run()) is None:
            raise MisuseError("A sub-agent is a tool. To run one yourself, use midturn.generate.")

        restored = parent.restored.get(context.call_id)
        journal = restored.journal if restored else Journal()
        # What joins this stack also sees what the dispatcher raises as it closes.
        with contextlib.ExitStack() as around:
            async with open_dispatcher(self.config, journal, is_agent=False) as dispatcher:
                if restored:
                    child, handle = restored, dispatcher.take_up(restored)
                else:
                    child = dispatcher.prepare(message_of(prompt), prompt, signal=context.signal)
                    parent.adopt(child, context.call_id)
                    handle = dispatcher.submit(child)
                around.enter_context(_reporting_work(child, context))
                result = await handle.result()
                around.enter_context(_logging_failure())
        return _answer_of(child, result)


class SubagentError(MidturnError):
    """A sub-agent failed. The message lists what it had done."""


@contextlib.contextmanager
def _reporting_work(child: Run, context: ToolContext) -> Iterator[None]:
    """If the child fails or is cancelled, tell the parent how far it came."""
    try:
        yield
    except ToolFatalError:
        raise
    except Exception as error:
        raise SubagentError(describe(error) + work_of(child.turn())) from error
    finally:
        if is_cancelled() and (work := work_of(child.turn())):
            context.progress(work.strip())


@contextlib.contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("A sub-agent's toolset failed as it closed")


def _answer_of(child: Run, result: Result[str]) -> str:
    if result.error:
        raise SubagentError(describe(result.error) + work_of(child.turn())) from result.error
    if result.stopped:
        return (
            f"[The sub-agent was cut short by its limit: {result.stopped}]{work_of(child.turn())}"
        )
    return result.text


def subagent(config: AgentConfig, name: str, description: str) -> Tool[..., Any]:
    """A tool that gives its `prompt` to a fresh agent, and returns that agent's answer.

    A cancel flows down to it, its usage adds to the turn's, its events come as `tool:child`, and
    its approvals are decided on the outermost agent. In a session it goes on after a restart.
    """
    if not isinstance(config, AgentConfig):
        raise ConfigError(f"A sub-agent takes an AgentConfig, not {type(config).__name__}.")
    return attrs.evolve(tool(Subagent(config), name=name, description=description), resumable=True)
