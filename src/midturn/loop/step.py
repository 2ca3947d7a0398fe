"""One model response."""

import functools
from typing import Literal

import attrs
import trio

from midturn.core import events as ev
from midturn.core.errors import ModelError
from midturn.core.messages import UserMessage
from midturn.core.settings import Settings
from midturn.loop.run import Run
from midturn.providers import Reply, Request
from midturn.runtime.crossing import users_code
from midturn.tools.definition import ToolTable


async def run_step(run: Run, tools: ToolTable, correction: UserMessage | None) -> bool:
    """Return `False` if a stop came before the model gave a response."""
    run.emit(ev.StepStarted(run.id, correction))
    await run.gate()
    if run.stopping and not run.owes_step:
        return False

    log, prompt = run.journal.history.log, run.queued.message
    request = Request(
        log.snapshot(),
        run.config.system,
        tools.specs,
        _settings(run),
        prompt.output_schema if prompt else None,
        run.id,
    )
    until_stopped = trio.CancelScope()
    reply = run.reply = Reply(
        run.id,
        emit=run.emit,
        wait_to_retry=functools.partial(_wait_to_retry, run, until_stopped),
        estimate_input=request.estimate_tokens,
        used_call_ids=run.used_call_ids(),
        tools=request.tools,
    )
    try:
        with until_stopped:
            await users_code(run.config.provider.respond(request, reply))
            reply.finish()
        # A response is whole only if its step:completed comes before any turn:cancelling.
        await run.gate()
    except BaseException as error:
        if isinstance(error, ModelError):
            reply.fail()
        cut = reply.message(interrupted=True)
        run.partial = cut if cut.parts else None
        raise
    finally:
        reply.close()
        run.reply = None
        usage = reply.usage
        run.usage += usage
    if until_stopped.cancelled_caught:
        return False

    message = reply.message()
    cut_by: Literal["length", "pause"] | None = "pause" if reply.paused else None
    if reply.truncated:
        message, cut_by = message.without_calls(), "length"
    run.emit(ev.StepCompleted(run.id, message, reply.model, usage, cut_by))
    return True


def _settings(run: Run) -> Settings:
    settings = run.config.settings
    if run.queued.settings is not None:
        settings = settings.overridden_by(run.queued.settings)
    if run.steps and settings.tool_choice not in (None, "auto", "none"):
        return attrs.evolve(settings, tool_choice="auto")  # Or the turn could never end.
    return settings


async def _wait_to_retry(run: Run, until_stopped: trio.CancelScope, event: ev.StepRetrying) -> None:
    run.retry_wait = until_stopped
    try:
        await run.gate()
        if run.stopping:
            until_stopped.cancel()
        else:
            run.emit(event)
        await trio.sleep(event.delay)
        await run.gate()
    finally:
        run.retry_wait = None
