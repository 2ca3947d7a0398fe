"""The calls of one step, run together."""

import trio

from midturn.core.messages import ToolCall
from midturn.loop.run import Run
from midturn.runtime.nursery import open_nursery
from midturn.tools.call import Call
from midturn.tools.definition import ToolTable


async def run_batch(run: Run, asked: list[ToolCall], tools: ToolTable) -> None:
    """Give every call a result, however this ends. The last result commits the step."""
    config = run.config
    calls = [
        Call(call, tools, run, grace=config.grace, max_chars=config.max_result_chars)
        for call in asked
    ]
    # trio shuffles new tasks, so each takes the next call as it starts, to keep the model's order.
    unstarted = iter(calls)
    limit = config.max_parallel_calls
    slot_freed = trio.Semaphore(0)

    @trio.lowlevel.enable_ki_protection
    async def run_next(batch: trio.CancelScope) -> None:
        call = next(unstarted)
        await call.run()
        if call.fatal is not None:
            batch.cancel()
            for sibling in calls:
                sibling.signal.abort(call.fatal)
        slot_freed.release()

    try:
        async with open_nursery() as nursery:
            for index in range(len(calls)):
                if index >= limit:
                    await slot_freed.acquire()
                nursery.start_soon(run_next, nursery.cancel_scope)
    finally:
        for call in calls:
            call.finish()
    for call in calls:
        if call.fatal is not None:
            raise call.fatal
