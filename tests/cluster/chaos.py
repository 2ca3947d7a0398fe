"""All that can go wrong for many nodes, as blows for `tests.crashes.chaos.run`."""

import contextlib
import functools
import random
import signal

import trio

from tests.crashes import chaos
from tests.stores.relay import relayed
from tests.stores.servers import FAST, IMMEDIATE, with_parameters

LEASE = 2


class Cluster:
    """The nodes reach `postgres` through `relay`. `struck` has the name of each blow so far."""

    def __init__(self, postgres, relay):
        self._postgres = postgres
        self._relay = relay
        self.struck = []
        self.blows = [
            chaos.kill,
            chaos.kill_twice,
            chaos.terminate,
            self.pause,
            self.pause_past_the_lease,
            self.restart_postgres,
            self.restart_postgres_past_the_lease,
            self.lose_notifications,
            self.lose_answers,
            self.split_the_network,
        ]

    def mixed(self, seed, seconds):
        """Each kind of blow once, in a seeded order, and so on until the time is up."""
        chance, end = random.Random(seed), trio.current_time() + seconds
        while True:
            for blow in chance.sample(self.blows, len(self.blows)):
                if trio.current_time() >= end and len(self.struck) >= len(self.blows):
                    return
                self.struck.append(blow.__name__)
                yield blow

    async def pause(self, run, node, least=0):
        """Chance alone would seldom stop it just after an answer, when it has work in hand."""
        stopped = trio.Event()
        run.at_next_answer += [stopped.set, lambda: node.process.send_signal(signal.SIGSTOP)]
        await stopped.wait()
        await trio.sleep(least + run.chance.uniform(0, LEASE))
        node.process.send_signal(signal.SIGCONT)

    async def pause_past_the_lease(self, run, node):
        await self.pause(run, node, LEASE + 1)

    async def restart_postgres(self, run, _, away=0):
        how = run.chance.choice([FAST, IMMEDIATE])
        await trio.to_thread.run_sync(self._postgres.restart, how, away)

    async def restart_postgres_past_the_lease(self, run, node):
        await self.restart_postgres(run, node, LEASE)

    async def lose_notifications(self, run, _):
        self._relay.is_deaf = True
        await trio.sleep(run.chance.uniform(1, 4))
        self._relay.is_deaf = False

    async def lose_answers(self, run, _):
        """Statements of every kind take effect, and their nodes are not told."""
        chance = random.Random(run.chance.random())
        self._relay.loses_answer = lambda _: chance.random() < 0.03
        await trio.sleep(run.chance.uniform(1, 3))
        self._relay.loses_answer = lambda _: False

    async def split_the_network(self, run, _):
        """What was sent meanwhile arrives late, or never."""
        with self._relay.stalled():
            await trio.sleep(run.chance.uniform(0, 2 * LEASE))
            if run.chance.random() < 0.5:
                self._relay.cut()


@contextlib.asynccontextmanager
async def open_cluster(folder, postgres, url):
    """Yield a `Cluster` whose `run(blows, seed=)` puts three nodes to work and gives evidence."""
    async with relayed(with_parameters(url, lease_seconds=LEASE)) as relay:
        cluster = Cluster(postgres, relay)
        cluster.run = functools.partial(chaos.run, folder, relay.url, nodes=3, clients=8)
        yield cluster
