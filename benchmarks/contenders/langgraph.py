"""LangGraph: its documented graph of a model node and a `ToolNode`, with `ChatOpenAI`.

It has a checkpointer only where one is needed: to keep an interrupted turn, and to be durable.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, convert_to_messages
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Send

from benchmarks.contenders import Conversation, Means, OnText, Resume, Say, Tokens, Tool
from benchmarks.contenders.sdk import SdkContender, TaskScope
from benchmarks.plan import with_roles


class Contender(SdkContender):
    means = Means("`Task.cancel()`", "`request_drain()`")

    def __init__(self, url: str, tools: list[Tool], *, lean: bool) -> None:
        super().__init__(url, lean=lean)
        model = ChatOpenAI(
            model="mock",
            base_url=url,
            api_key=no_key,  # Given an async function, it makes no second, blocking client.
            root_async_client=self.client,
            async_client=self.client.chat.completions,
            stream_usage=True,
            stream_chunk_timeout=None,  # The default arms a timer for each chunk.
        )
        model = model.bind_tools(tools) if tools else model

        async def ask(state: MessagesState) -> MessagesState:
            return {"messages": [await model.ainvoke(state["messages"])]}

        self._ask, self._tools = ask, tools
        self._graph = self._build().compile()

    def _build(self, *, task_per_call: bool = False) -> StateGraph:
        """A task for each call costs more, but lets a checkpointer keep each result by itself."""
        builder = StateGraph(MessagesState).add_node("ask", self._ask).add_edge(START, "ask")
        if self._tools:
            from langgraph.prebuilt import ToolNode, tools_condition

            builder.add_node(ToolNode(self._tools)).add_edge("tools", "ask")
            builder.add_conditional_edges("ask", fan_out if task_per_call else tools_condition)
        return builder

    @asynccontextmanager
    async def conversation(
        self, history: list[str], *, controls: bool = False
    ) -> AsyncIterator[Conversation]:
        graph = self._graph
        if controls:
            graph = self._build(task_per_call=True).compile(InMemorySaver())
        messages = convert_to_messages(with_roles(history))
        scope, control = TaskScope(), None

        async def say(prompt: str, on_text: OnText) -> None:
            nonlocal messages, control
            control = RunControl() if controls else None
            # A checkpointer has the messages so far, and takes those with known ids as the same.
            state = {"messages": [*messages, ("user", prompt)]}
            events = graph.astream(
                state, thread("one"), stream_mode=["messages", "values"], control=control
            )
            with scope, suppress(GraphDrained):
                async for mode, event in events:
                    if mode == "values":
                        messages = event["messages"]
                    else:
                        pass_on(event[0], on_text)
            if controls:
                messages = (await graph.aget_state(thread("one"))).values["messages"]

        async def usage() -> Tokens:
            counts = [m.usage_metadata for m in messages if isinstance(m, AIMessage)]
            return Tokens(sum(count["output_tokens"] for count in counts if count))

        yield Conversation(say, scope.cancel, usage, lambda: control.request_drain())

    @asynccontextmanager
    async def store(self, path: Path) -> AsyncIterator[Resume]:
        """Only with `durability="sync"` is each step on disk before the next begins, as ours is."""
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        async def resume(name: str) -> Say:
            async def say(prompt: str, on_text: OnText) -> None:
                state = {"messages": [("user", prompt)]}
                chunks = graph.astream(
                    state, thread(name), stream_mode="messages", durability="sync"
                )
                async for message, _ in chunks:
                    pass_on(message, on_text)

            return say

        async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
            await saver.conn.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            graph = self._build().compile(saver)
            yield resume


async def fan_out(state: MessagesState) -> list[Send]:
    return [Send("tools", [call]) for call in state["messages"][-1].tool_calls]


async def no_key() -> str:
    return "none"


def thread(name: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": name}}


def pass_on(message: object, on_text: OnText) -> None:
    if isinstance(message, AIMessageChunk) and message.content:
        on_text(message.content)
