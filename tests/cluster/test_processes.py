"""Three real nodes, and one thing that goes wrong at a time."""

import contextlib
import functools
import itertools
import math
import signal
from unittest.mock import ANY

import pytest
import trio

from midturn.core import events as ev
from midturn.protocol.wire import decode_event
from midturn.runtime.nursery import open_nursery
from tests.cluster.support import fleet
from tests.sessions.support import seen
from tests.stores.relay import relayed
from tests.stores.servers import FAST, IMMEDIATE, with_parameters
from tests.stores.support import PATIENCE, log_of, watched
from tests.support import until

pytestmark = pytest.mark.postgres

SHORT_LEASE = 3


@pytest.fixture
def short(postgres_store):
    return with_parameters(postgres_store, lease_seconds=SHORT_LEASE)


@pytest.fixture
def endless(postgres_store):
    return with_parameters(postgres_store, lease_seconds=600)


@contextlib.asynccontextmanager
async def visited():
    """Yield a prompt whose call comes here, and a channel with the stream of each that does."""
    sender, visits = trio.open_memory_channel(math.inf)
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")

    async def greet(stream):
        await sender.send(stream)
        await trio.sleep_forever()

    async with open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, greet, [listener])
        with trio.fail_after(PATIENCE):
            yield f"visit {listener.socket.getsockname()[1]}", visits
        nursery.cancel_scope.cancel()
    assert not visits.statistics().current_buffer_used, "a call ran twice"


async def stored(url, id, event_type):
    """The log once it has such an event. No node is asked for anything."""
    async with watched(url) as store:
        while True:
            log = [decode_event(row.data) for row in await log_of(store, id)]
            if any(event.type == event_type for event in log):
                return log
            store.ears.following = {id: len(log)}
            await store.ears.hear("grew", id, ANY)


def speakers(events):
    """The processes that wrote the text, in the order in which they took turns."""
    words = "".join([event.text for event in events if isinstance(event, ev.TextDelta)]).split()
    return [int(pid) for pid, _ in itertools.groupby(words)]


@pytest.mark.parametrize("notifications", ["arrive", "are lost"])
async def test_one_node_sends_a_second_reads_and_a_third_cancels(tmp_path, endless, notifications):
    async with relayed(endless) as relay, fleet(tmp_path, relay.url) as (first, second, third):
        relay.is_deaf = notifications == "are lost"
        id = (await third.client.create_session()).id
        sender, reader, canceller = [node.client.session(id) for node in (first, second, third)]
        response = await sender.send("talk")
        await seen(reader, "text:delta")

        assert await canceller.cancel("another turn") == "no_active_turn"
        assert await canceller.cancel(response.turn_id, reason="enough") == "accepted"
        log = await seen(reader, "session:waiting")
        assert [event.type for event in log[-3:-1]] == ["turn:cancelling", "turn:cancelled"]
        assert (log[-2].reason, speakers(log)) == ("enough", [first.process.pid])
        assert await seen(sender, "session:waiting") == log
        assert await canceller.cancel(response.turn_id) == "no_active_turn"


async def test_a_killed_owners_sessions_resume_unasked_and_no_call_runs_twice(tmp_path, short):
    async with fleet(tmp_path, short) as (owner, *heirs), visited() as (prompt, visits):
        calling, talking = [await owner.client.create_session() for _ in range(2)]
        await calling.send(prompt)
        await calling.send("queued")
        await visits.receive()
        await until(await talking.send("talk"), "text:delta")
        await owner.end()

        log = await stored(short, calling.id, "session:waiting")
        assert [e.crashed for e in log if isinstance(e, ev.TurnResumed)] == [True]
        assert [e.status for e in log if isinstance(e, ev.ToolFinished)] == ["abandoned"]
        assert sum(isinstance(event, ev.TurnCompleted) for event in log) == 2
        assert speakers(log) in [[heir.process.pid] for heir in heirs]
        await stored(short, talking.id, "step:abandoned")
        assert await heirs[0].client.session(talking.id).cancel() == "accepted"


async def test_a_cancel_for_a_dead_owner_waits_for_the_next_which_begins_nothing(tmp_path, short):
    async with fleet(tmp_path, short) as (owner, other, _):
        session = await owner.client.create_session()
        await until(response := await session.send("talk"), "text:delta")
        await owner.end()
        elsewhere = other.client.session(session.id)
        assert await elsewhere.cancel(response.turn_id) == "accepted"
        log = await seen(elsewhere, "turn:cancelled")
    assert speakers(log) == [owner.process.pid]
    assert log[-1].partial.text.split()[0] == str(owner.process.pid)


async def test_an_owner_paused_past_its_lease_appends_nothing_when_it_wakes(tmp_path, short):
    async with fleet(tmp_path, short) as (owner, other, _):
        session = await owner.client.create_session()
        await until(response := await session.send("talk"), "text:delta")
        owner.process.send_signal(signal.SIGSTOP)
        elsewhere = other.client.session(session.id)
        await seen(elsewhere, "step:abandoned")
        await seen(elsewhere, "text:delta", after=elsewhere.cursor)
        owner.process.send_signal(signal.SIGCONT)

        assert await session.cancel(response.turn_id) == "accepted"
        assert (await response.result()).status == "cancelled"
        log = await seen(elsewhere, "session:waiting")
        assert await seen(session, "session:waiting") == log
        old, new = speakers(log)
        assert old == owner.process.pid != new
        assert sum(isinstance(event, ev.TurnResumed) for event in log) == 1

        again = await (await owner.client.create_session()).send("Are you back?")
        assert await again.value() == f"{owner.process.pid} "


async def test_a_call_that_runs_far_longer_than_the_lease_runs_once(tmp_path, short):
    async with fleet(tmp_path, short) as (owner, other, _), visited() as (prompt, visits):
        session = await owner.client.create_session()
        await session.send(prompt)
        visit = await visits.receive()
        for _ in range(4):
            await trio.sleep(SHORT_LEASE)
            assert await other.client.session(session.id).clear() == []
        await visit.aclose()
        log = await seen(session, "turn:completed")
    assert [event.status for event in log if isinstance(event, ev.ToolFinished)] == ["ok"]
    assert not any(isinstance(event, ev.TurnResumed) for event in log)


async def test_sigterm_hands_over_each_session_as_soon_as_it_has_no_call(tmp_path, endless):
    async with fleet(tmp_path, endless) as (owner, other, _), visited() as (prompt, visits):
        calling, talking = [await owner.client.create_session() for _ in range(2)]
        await calling.send(prompt)
        visit = await visits.receive()
        await until(await talking.send("talk"), "text:delta")
        owner.process.terminate()

        log = await stored(endless, talking.id, "turn:resumed")
        assert [e.crashed for e in log if isinstance(e, ev.TurnResumed)] == [False]
        assert owner.process.poll() is None
        await visit.aclose()
        assert await owner.wait() == 0
        log = await seen(other.client.session(calling.id), "turn:completed")
    assert [event.status for event in log if isinstance(event, ev.ToolFinished)] == ["ok"]
    assert speakers(log) not in ([], [owner.process.pid])


async def test_a_short_restart_of_postgresql_disturbs_no_turn(
    tmp_path, own_postgres, restartable_store
):
    url = with_parameters(restartable_store, lease_seconds=600)
    restart = functools.partial(trio.to_thread.run_sync, own_postgres.restart)
    async with fleet(tmp_path, url) as (owner, other, third), visited() as (prompt, visits):
        calling, talking = [await owner.client.create_session() for _ in range(2)]
        await calling.send(prompt)
        visit = await visits.receive()
        await until(await talking.send("talk"), "text:delta")
        await restart(FAST)
        async with open_nursery() as nursery:
            nursery.start_soon(restart, IMMEDIATE, 0.5)
            await trio.sleep(0.2)
            await visit.aclose()

        await third.client.session(talking.id).steer("enough", now=True)
        called, talked = [
            await seen(other.client.session(session.id), "turn:completed")
            for session in (calling, talking)
        ]
    assert [event.status for event in called if isinstance(event, ev.ToolFinished)] == ["ok"]
    assert speakers(called + talked) == [owner.process.pid]
    assert not any(isinstance(event, ev.TurnResumed) for event in called + talked)
