"""No framework: the shortest loop on the openai SDK that streams text and runs calls at once."""

import asyncio
import functools
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

from benchmarks.contenders import Conversation, Means, OnText, Tokens, Tool
from benchmarks.contenders.sdk import SdkContender, TaskScope
from benchmarks.plan import with_roles

Json: TypeAlias = dict[str, Any]


class Contender(SdkContender):
    means = Means("`Task.cancel()`")

    def __init__(self, url: str, tools: list[Tool], *, lean: bool) -> None:
        super().__init__(url, lean=lean)
        self._tools = {tool.__name__: tool for tool in tools}
        schema = {"type": "object", "properties": {"index": {"type": "integer"}}}
        offered = [
            {"type": "function", "function": {"name": name, "parameters": schema}}
            for name in self._tools
        ]
        self._create = functools.partial(
            self.client.chat.completions.create,
            model="mock",
            stream=True,
            stream_options={"include_usage": True},
            **({"tools": offered} if offered else {}),
        )

    @asynccontextmanager
    async def conversation(
        self, history: list[str], *, controls: bool = False
    ) -> AsyncIterator[Conversation]:
        messages = [{"role": role, "content": text} for role, text in with_roles(history)]
        scope, spent = TaskScope(), []

        async def say(prompt: str, on_text: OnText) -> None:
            messages.append({"role": "user", "content": prompt})
            with scope:
                while True:
                    answer = await self._ask(messages, on_text, spent)
                    if "tool_calls" not in answer:
                        messages.append(answer)
                        return
                    results = await asyncio.gather(*map(self._call, answer["tool_calls"]))
                    messages.extend([answer, *results])

        async def usage() -> Tokens:
            return Tokens(sum(spent))

        yield Conversation(say, scope.cancel, usage)

    async def _ask(self, messages: list[Json], on_text: OnText, spent: list[int]) -> Json:
        texts, calls = [], []
        async with await self._create(messages=messages) as chunks:
            async for chunk in chunks:
                if not chunk.choices:
                    spent.append(chunk.usage.completion_tokens)
                    continue
                delta = chunk.choices[0].delta
                if delta.content:
                    texts.append(delta.content)
                    on_text(delta.content)
                for piece in delta.tool_calls or ():
                    if piece.id:
                        function = {"name": piece.function.name, "arguments": ""}
                        calls.append({"id": piece.id, "type": "function", "function": function})
                    calls[piece.index]["function"]["arguments"] += piece.function.arguments
        answer = {"role": "assistant", "content": "".join(texts)}
        return answer | {"tool_calls": calls} if calls else answer

    async def _call(self, call: Json) -> Json:
        function = call["function"]
        result = await self._tools[function["name"]](**json.loads(function["arguments"]))
        return {"role": "tool", "tool_call_id": call["id"], "content": result}
