"""A primary with a synchronous streaming standby, and the standby's promotion."""

import contextlib
import itertools

import pytest
import trio

from midturn import StoreError
from midturn.runtime.nursery import open_nursery
from midturn.stores import open_store
from tests.stores.servers import execute, running_postgres, with_parameters
from tests.stores.support import PATIENCE, A, claimed, log_of, rows, watched, write

pytestmark = pytest.mark.postgres


@pytest.fixture
def pair():
    """Its default of `local` would let a commit return before the standby had it."""
    with (
        running_postgres(synchronous_standby_names="*", synchronous_commit="local") as primary,
        running_postgres(standby_of=primary) as standby,
    ):
        hosts = f"{standby.folder},{primary.folder}"
        yield primary, standby, with_parameters(primary.url, host=hosts, lease_seconds=600)


async def test_a_failover_amid_commits_loses_no_row_no_lease_and_no_notification(pair, no_sweeps):
    primary, standby, url = pair
    under_way, promoted = trio.Event(), trio.Event()

    async def fail_over():
        await under_way.wait()
        await trio.to_thread.run_sync(primary.stop)
        await trio.to_thread.run_sync(execute, standby.url, "SELECT pg_promote()")
        promoted.set()

    async with watched(url) as owner, watched(url) as other, open_nursery() as nursery:
        lease, last = await claimed(owner), 0
        nursery.start_soon(fail_over)
        with trio.fail_after(PATIENCE):
            while not promoted.is_set():
                with contextlib.suppress(StoreError):
                    assert await owner.commit([write(lease, rows(last + 1, last + 1))]) == set()
                    last += 1
                if last >= 20:
                    under_way.set()
            assert (await log_of(other))[:last] == rows(1, last)
            assert await other.claim(A) is None

            for seq in itertools.count(last + 1):  # Until the other is listening again.
                assert await owner.commit([write(lease, rows(seq, seq))]) == set()
                if any(news[0] == "grew" and news[2] > last + 1 for news in other.ears.heard):
                    break
        assert await log_of(other) == rows(1, seq)


async def test_a_commit_is_neither_answered_nor_read_until_the_standby_has_it(pair):
    primary, standby, url = pair
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    async with open_store(url) as store:
        lease, answered = await claimed(store), trio.Event()

        async def commit():
            await store.commit([write(lease, rows(1, 1))])
            answered.set()

        standby.stop()
        async with open_nursery() as nursery:
            nursery.start_soon(commit)
            while not await trio.to_thread.run_sync(execute, primary.url, waiting):
                assert not answered.is_set()
            assert await log_of(store) == []
            await trio.to_thread.run_sync(standby.start)
        assert await log_of(store) == rows(1, 1)
