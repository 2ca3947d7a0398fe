"""agno: one `Agent` for every conversation, with no database and no events but the text."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.models.message import Message
from agno.models.openai import OpenAIChat
from agno.run.agent import RunOutput

from benchmarks.contenders import OnText, Say, Tool
from benchmarks.contenders.sdk import SdkContender
from benchmarks.plan import with_roles


class Contender(SdkContender):
    def __init__(self, url: str, tools: list[Tool], *, lean: bool) -> None:
        super().__init__(url, lean=lean)
        model = OpenAIChat(id="mock", async_client=self.client)
        self._agent = Agent(model=model, tools=tools, telemetry=False)

    @asynccontextmanager
    async def conversation(self, history: list[str]) -> AsyncIterator[Say]:
        # agno's own history needs a database, and copies every message on each run.
        messages = [Message(role=role, content=text) for role, text in with_roles(history)]

        async def say(prompt: str, on_text: OnText) -> None:
            messages.append(Message(role="user", content=prompt))
            async for event in self._agent.arun(messages, stream=True, yield_run_output=True):
                if isinstance(event, RunOutput):
                    messages[:] = event.messages
                elif event.content:
                    on_text(event.content)

        yield say
