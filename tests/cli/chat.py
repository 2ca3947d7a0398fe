"""The chat with a scripted model and no terminal."""

import contextlib

import trio
from trio.testing import wait_all_tasks_blocked as settled

import midturn
from midturn.cli.commands import Commands
from midturn.cli.tools import TOOLS
from midturn.cli.view import View
from midturn.testing import Script


class Chat:
    def __init__(self, agent, previews):
        self.agent, self.view, self.left = agent, View(previews), trio.Event()
        self.commands = Commands(agent, self.view, self.left.set)
        self._rows = []
        agent.on(self.view.apply)

    async def enter(self, *lines):
        for line in lines:
            self.commands.enter(line)
            await settled()

    def draw(self):
        self._rows += self.view.take(200)

    @property
    def printed(self):
        self.draw()
        return [row.text for row in self._rows if row.text]

    @property
    def live(self):
        self.draw()
        return [row.text for row in self.view.live(200) if row.text]

    @property
    def number(self):
        self.draw()
        return self.view.questions.open.number


@contextlib.asynccontextmanager
async def open_chat(*replies, tools=TOOLS, previews=None, **options):
    config = midturn.AgentConfig(Script(*replies), tools=tools, **options)
    async with midturn.open_agent(config) as agent:
        yield Chat(agent, previews or {})
        agent.clear()
        agent.cancel()
