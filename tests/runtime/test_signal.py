import gc
import math
import threading
import weakref

import pytest
import trio
from trio.testing import assert_checkpoints

import midturn
from midturn import Signal


def test_a_signal_needs_no_trio_and_its_first_reason_wins():
    signal = Signal()
    assert (signal.aborted, signal.reason) == (False, None)
    signal.abort("first")
    signal.abort("second")
    assert (signal.aborted, signal.reason) == (True, "first")


async def test_wait_returns_when_another_thread_aborts_and_at_once_afterwards():
    signal = Signal()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(signal.wait)
        await trio.testing.wait_all_tasks_blocked()
        threading.Thread(target=signal.abort).start()
    with assert_checkpoints():
        await signal.wait()


async def test_a_timeout_can_be_waited_for_and_read_from_any_thread(autojump_clock):
    waited, unwatched = Signal.timeout(3), Signal.timeout(3)
    await waited.wait()
    assert trio.current_time() == 3
    assert isinstance(await trio.to_thread.run_sync(lambda: unwatched.reason), TimeoutError)


@pytest.mark.parametrize(("abort_at", "winner"), [(1, str), (3, TimeoutError)])
async def test_any_follows_whichever_came_first_even_if_nobody_was_looking(
    abort_at, winner, mock_clock
):
    manual = Signal()
    either = Signal.any(Signal.any(manual), Signal.timeout(2), Signal.timeout(9))
    gc.collect()
    mock_clock.jump(abort_at)
    manual.abort("by hand")
    mock_clock.jump(10)
    assert isinstance(either.reason, winner)


def test_any_starts_aborted_if_a_leader_is_and_never_aborts_its_leaders():
    early, other = Signal(), Signal()
    early.abort("early")
    assert Signal.any(other, early).reason == "early"
    Signal.any(other).abort()
    assert not other.aborted
    assert not Signal.any().aborted


def test_a_long_lived_signal_does_not_keep_its_followers_alive():
    shutdown = Signal()
    follower = weakref.ref(Signal.any(shutdown))
    assert follower() is None


@pytest.mark.parametrize("seconds", [-1, math.nan])
async def test_a_timeout_must_be_a_length_of_time(seconds):
    with pytest.raises(midturn.ConfigError, match="0 seconds or more"):
        Signal.timeout(seconds)
