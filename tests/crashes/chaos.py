"""A run: clients at work on some nodes, which are struck again and again."""

import contextlib
import random
import signal

import trio

from tests.crashes.clients import Client
from tests.crashes.evidence import Evidence
from tests.crashes.nodes import PATIENCE, running


class Chaos:
    """A blow is an async function of this and a node, that leaves the node serving."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.at_next_answer = []

    def on_answer(self):
        while self.at_next_answer:
            self.at_next_answer.pop()()


async def kill(chaos, node):
    """SIGKILL. Chance alone would seldom hit the moment just after an answer or an effect."""
    when = chaos.chance.choice(["now", "now", "at an answer", "at an effect"])
    if when == "at an answer":
        chaos.at_next_answer.append(node.process.kill)
    elif when == "at an effect":
        node.process.send_signal(signal.SIGUSR1)
    if when != "now":
        with trio.move_on_after(1):
            await node.process.wait()
    assert await node.end() == -signal.SIGKILL, node.log.read_text()
    await node.start()


async def kill_twice(chaos, node):
    """The second time in its start-up, or in the recovery that follows."""
    await node.end()
    with trio.move_on_after(chaos.chance.uniform(0.2, 3)):
        await node.start()
        await trio.sleep(chaos.chance.uniform(0, 0.02))
    assert await node.end() == -signal.SIGKILL, node.log.read_text()
    await node.start()


async def terminate(_, node):
    assert await node.end(signal.SIGTERM) == 0, node.log.read_text()
    await node.start()


async def run(folder, store, blows, *, seed, nodes=1, clients=6, agent="agent", **options):
    """Strike a random node with each of `blows` in turn, let all work end, and give the evidence.

    `agent` is a module of this package, and `options` are those of `Node`.
    """
    chaos, evidence, enough = Chaos(seed), Evidence(), trio.Event()
    records, logs = folder / "records.jsonl", [folder / f"node-{n}.log" for n in range(nodes)]
    arguments = f"tests.crashes.{agent}:configure", "--store", store
    options["CRASH_RECORDS"] = str(records)
    records.touch()
    async with contextlib.AsyncExitStack() as stack:
        fleet = [await stack.enter_async_context(running(f, *arguments, **options)) for f in logs]
        async with trio.open_nursery() as nursery:
            for number in range(clients):
                client = Client(f"s{seed}c{number}", fleet, evidence, chaos.on_answer)
                nursery.start_soon(client.run, enough)
            for blow in blows:
                await trio.sleep(chaos.chance.uniform(0, 1))
                await blow(chaos, chaos.chance.choice(fleet))
            enough.set()
            nursery.cancel_scope.relative_deadline = PATIENCE  # The checker says what is stuck.
    await evidence.gather(store, records, logs)
    return evidence
