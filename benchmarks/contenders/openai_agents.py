"""openai-agents: one `Agent` for every conversation, on Chat Completions, with no tracing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import agents

from benchmarks.contenders import Conversation, Means, OnText, Tokens, Tool
from benchmarks.contenders.sdk import SdkContender
from benchmarks.plan import with_roles

TEXT_DELTA = "response.output_text.delta"


class Contender(SdkContender):
    means = Means("`cancel()`", '`cancel("after_turn")`', "`add_input()`", "`steer()`")

    def __init__(self, url: str, tools: list[Tool], *, lean: bool) -> None:
        super().__init__(url, lean=lean)
        agents.set_tracing_disabled(True)
        self._agent = agents.Agent(
            "agent",
            model=agents.OpenAIChatCompletionsModel("mock", self.client),
            model_settings=agents.ModelSettings(include_usage=True),
            tools=[agents.function_tool(tool) for tool in tools],
        )

    @asynccontextmanager
    async def conversation(
        self, history: list[str], *, controls: bool = False
    ) -> AsyncIterator[Conversation]:
        items = [{"role": role, "content": text} for role, text in with_roles(history)]
        inbox, run = agents.RunInputQueue(), None
        config = agents.RunConfig(tracing_disabled=True, input_queue=inbox if controls else None)

        async def say(prompt: str, on_text: OnText) -> None:
            nonlocal items, run
            items.append({"role": "user", "content": prompt})
            run = agents.Runner.run_streamed(self._agent, items, run_config=config)
            async for event in run.stream_events():
                if event.type == "raw_response_event" and event.data.type == TEXT_DELTA:
                    on_text(event.data.delta)
            items = run.to_input_list()

        async def usage() -> Tokens:
            return Tokens(run.context_wrapper.usage.output_tokens)

        yield Conversation(
            say,
            lambda: run.cancel(),
            usage,
            lambda: run.cancel("after_turn"),
            inbox.add_input,
            inbox.steer,
        )
