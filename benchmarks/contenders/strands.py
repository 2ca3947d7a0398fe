"""strands: an `Agent` for each conversation, with no printing and no trimming of history."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import strands
from strands.agent.conversation_manager import NullConversationManager
from strands.models.openai import OpenAIModel

from benchmarks.contenders import Conversation, Means, OnText, Tokens, Tool
from benchmarks.contenders.sdk import SdkContender
from benchmarks.plan import with_roles


class Contender(SdkContender):
    means = Means("`cancel()`", "`cancel(after_current_tools=True)`")

    def __init__(self, url: str, tools: list[Tool], *, lean: bool) -> None:
        super().__init__(url, lean=lean)
        # Unless given a client, strands makes one, and so a new connection, for each request.
        self._model = OpenAIModel(client=self.client, model_id="mock")
        self._tools = [strands.tool(tool) for tool in tools]

    @asynccontextmanager
    async def conversation(
        self, history: list[str], *, controls: bool = False
    ) -> AsyncIterator[Conversation]:
        agent = strands.Agent(
            self._model,
            [{"role": role, "content": [{"text": text}]} for role, text in with_roles(history)],
            self._tools,
            callback_handler=None,
            conversation_manager=NullConversationManager(),
        )

        async def say(prompt: str, on_text: OnText) -> None:
            async for event in agent.stream_async(prompt):
                if "data" in event:
                    on_text(event["data"])

        async def usage() -> Tokens:
            return Tokens(agent.event_loop_metrics.accumulated_usage["outputTokens"])

        yield Conversation(say, agent.cancel, usage, lambda: agent.cancel(after_current_tools=True))
