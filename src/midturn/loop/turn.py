"""One turn, from set-up to its last event."""

import logging
import weakref

import trio

from midturn.core.errors import ModelError, ParseError, ToolFatalError
from midturn.core.log import valid_history
from midturn.core.messages import UserMessage
from midturn.loop.batch import run_batch
from midturn.loop.compaction import compact, compact_if_due
from midturn.loop.run import Run, current_run
from midturn.loop.step import run_step
from midturn.tools.definition import ToolTable
from midturn.tools.toolsets import Toolbox

logger = logging.getLogger("midturn")


@trio.lowlevel.enable_ki_protection
async def run_turn(run: Run, toolbox: Toolbox) -> None:
    """The active send's task. Its failure belongs to its handle, and never harms the agent."""
    run.task = trio.lowlevel.current_task()
    current_run.set(weakref.ref(run))
    try:
        with run.scope:
            await _work(run, toolbox)
    except (ModelError, ToolFatalError) as error:
        run.failure = error
    except Exception as error:
        run.failure = error
        logger.exception("Turn %s failed", run.id)
    except BaseException:
        run.cancel()
        raise
    finally:
        run.settle()


async def _work(run: Run, toolbox: Toolbox) -> None:
    compaction = run.config.compaction
    await run.gate()
    if compaction and run.queued.compact:
        run.open()
        await compact(run, compaction)
        return

    tools = await toolbox.open()
    await run.gate()
    rewritten = None
    if run.rewrite is not None:
        rewritten = valid_history(run.rewrite(tuple(run.journal.history.log.messages)))
        await run.gate()
    run.open(rewritten)  # The commit line.
    if compaction and compaction.before_turn:
        await compact_if_due(run, compaction, keep=1 if run.queued.message else 0)
    await _run_steps(run, tools)
    if compaction and compaction.after_turn and not run.stopping and not run.parse_error:
        await compact_if_due(run, compaction)


async def _run_steps(run: Run, tools: ToolTable) -> None:
    retries = run.queued.retries
    correction = None
    for step in range(run.config.max_steps):
        await run.gate()
        first = step == 0
        message = None
        if first or not run.stopping:
            message = await run_step(run, tools, first=first, correction=correction)
        if message is None:
            run.stopped = "stop"
            break
        correction = None
        if run.calls:
            await run_batch(run)
            continue
        if run.paused:
            continue
        _parse_answer(run)
        if run.parse_error is None or run.stopped or not retries:
            return
        retries -= 1
        correction = UserMessage(f"{run.parse_error}\nAnswer again, with only the JSON.")
    else:
        run.stopped = "stop" if run.stopping else "max_steps"
    _parse_answer(run)


def _parse_answer(run: Run) -> None:
    try:
        run.value = run.text if run.instruct is None else run.instruct.parse(run.text)
        run.parse_error = None
    except ParseError as error:
        run.parse_error = error
