"""midturn, with its default settings."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

import trio

import midturn
from benchmarks.contenders import Job, OnText, Say, Tool
from benchmarks.plan import with_roles


def as_messages(history: list[str]) -> list[midturn.Message]:
    return [
        midturn.UserMessage(text)
        if role == "user"
        else midturn.AssistantMessage([midturn.Text(text)])
        for role, text in with_roles(history)
    ]


def config_for(url: str, tools: Iterable[Tool] = ()) -> midturn.AgentConfig:
    model = midturn.providers.ChatCompletions("mock", base_url=url, api_key="none")
    return midturn.AgentConfig(model, tools=tools)


class Contender:
    def __init__(self, url: str, tools: list[Tool], *, lean: bool) -> None:
        self._config = config_for(url, tools)

    def run(self, main: Job) -> Any:
        return trio.run(main)

    async def gather(self, jobs: Iterable[Job]) -> None:
        async with trio.open_nursery() as nursery:
            for job in jobs:
                nursery.start_soon(job)

    @asynccontextmanager
    async def conversation(self, history: list[str]) -> AsyncIterator[Say]:
        async def say(prompt: str, on_text: OnText) -> None:
            async for text in agent.send(prompt).text_stream():
                on_text(text)

        async with midturn.open_agent(self._config, messages=as_messages(history)) as agent:
            yield say
