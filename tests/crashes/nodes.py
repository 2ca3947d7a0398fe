"""A real `midturn serve` process."""

import contextlib
import re
import signal
import subprocess
from pathlib import Path

import httpx
import trio

from midturn.transport.client import Transport
from tests.cli.command import MIDTURN, environment

ROOT = Path(__file__).parents[2]
TOKEN = "token-of-the-tests"
PATIENCE = 120


class Node:
    """It can be started again and again. `url` is `None` while it does not serve.

    Its stderr goes to the file `log`.
    """

    def __init__(self, log, *arguments, program=MIDTURN, **variables):
        self.log = log
        self.url = self.link = self.process = None
        self._command = [*program, "serve", "--port", "0", *map(str, arguments)]
        self._environment = environment(**{"MIDTURN_TOKEN": TOKEN, **variables})
        self._up = trio.Event()

    async def spawn(self):
        with self.log.open("ab") as log:
            self.process = await trio.lowlevel.open_process(
                self._command, stdout=subprocess.PIPE, stderr=log, cwd=ROOT, env=self._environment
            )

    async def start(self):
        await self.spawn()
        line = b""
        with trio.fail_after(PATIENCE):
            while not line.endswith(b"\n"):
                more = await self.process.stdout.receive_some()
                assert more, f"The server did not start:\n{self.log.read_text()}"
                line += more
        self.link, self.url = re.search(r"((http://[^/]+)\S*)", line.decode()).groups()
        self._up.set()

    async def wait_until_up(self):
        while self.url is None:
            await self._up.wait()

    async def wait(self):
        """Return the exit status."""
        with trio.fail_after(PATIENCE):
            status = await self.process.wait()
        if self.url is not None:
            self.url, self._up = None, trio.Event()
        await self.process.stdout.aclose()
        return status

    async def end(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return await self.wait()

    def http(self, token=TOKEN):
        headers = {"authorization": f"Bearer {token}"}
        return httpx.AsyncClient(base_url=self.url, headers=headers, transport=Transport())


@contextlib.asynccontextmanager
async def running(log, *arguments, **options):
    """A node that serves, and that is dead once the block is left."""
    node = Node(log, *arguments, **options)
    try:
        await node.start()
        yield node
    finally:
        with trio.move_on_after(PATIENCE, shield=True):
            if node.process is not None:
                await node.end()
