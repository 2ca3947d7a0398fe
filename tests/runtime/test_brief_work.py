import threading

import pytest
import trio
import trio.testing

from midturn.runtime.threads import run_briefly


async def test_it_gives_the_value_or_the_error_and_frees_its_place():
    limiter = trio.CapacityLimiter(1)
    with pytest.raises(ZeroDivisionError):
        await run_briefly(lambda: 1 / 0, limiter)
    with trio.testing.assert_checkpoints():
        assert await run_briefly(threading.get_ident, limiter) != threading.get_ident()
    assert limiter.borrowed_tokens == 0


async def test_a_cancel_waits_for_work_that_has_begun_and_stops_work_that_has_not():
    async def run(name):
        def work():
            began.append(name)
            may_end.wait()
            return name

        ended.append(await run_briefly(work, limiter))

    limiter, may_end, began, ended = trio.CapacityLimiter(1), threading.Event(), [], []
    async with trio.open_nursery() as nursery:
        for name in "first", "second":
            nursery.start_soon(run, name)
            await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
        may_end.set()
    assert began == ended == ["first"]
    assert limiter.borrowed_tokens == 0
