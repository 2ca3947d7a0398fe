"""pydantic-ai: one `Agent` for every conversation, driven by `iter`, its lowest level."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic_ai import (
    Agent,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    UserPromptPart,
)
from pydantic_ai.exceptions import RunCancelled
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.contenders import Conversation, Means, OnText, Tokens, Tool
from benchmarks.contenders.sdk import SdkContender
from benchmarks.plan import with_roles


class Contender(SdkContender):
    means = Means(
        "`cancel()`", "leaving `iter()`", '`enqueue(priority="when_idle")`', "`enqueue()`"
    )

    def __init__(self, url: str, tools: list[Tool], *, lean: bool) -> None:
        super().__init__(url, lean=lean)
        model = OpenAIChatModel("mock", provider=OpenAIProvider(openai_client=self.client))
        self._agent = Agent(model, tools=tools)

    @asynccontextmanager
    async def conversation(
        self, history: list[str], *, controls: bool = False
    ) -> AsyncIterator[Conversation]:
        messages = [
            ModelRequest([UserPromptPart(text)])
            if role == "user"
            else ModelResponse([TextPart(text)])
            for role, text in with_roles(history)
        ]
        run, stopping = None, False

        async def say(prompt: str, on_text: OnText) -> None:
            nonlocal messages, run, stopping
            stopping = False
            try:
                async with self._agent.iter(prompt, message_history=messages) as run:
                    async for node in run:
                        if Agent.is_model_request_node(node):
                            if stopping:
                                messages = [*run.all_messages(), node.request]
                                return
                            async with node.stream(run.ctx) as events:
                                await read(events, on_text)
                messages = run.all_messages()
            except RunCancelled as cancelled:
                messages = cancelled.all_messages()

        def stop() -> None:
            nonlocal stopping
            stopping = True

        async def usage() -> Tokens:
            return Tokens(run.usage.output_tokens)

        yield Conversation(
            say,
            lambda: run.cancel(),
            usage,
            stop,
            queue=lambda prompt: run.enqueue(prompt, priority="when_idle"),
            steer=lambda prompt: run.enqueue(prompt),
        )


async def read(events: AsyncIterator[object], on_text: OnText) -> None:
    async for event in events:
        match event:
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                on_text(text)
            case PartStartEvent(part=TextPart(content=text)):
                on_text(text)
