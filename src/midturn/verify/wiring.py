"""Putting a probe around each part of a config."""

import contextlib
import functools
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import attrs
import trio

from midturn.agent.subagent import Subagent
from midturn.core.messages import Message
from midturn.loop.config import AgentConfig
from midturn.providers import Reply, Request
from midturn.tools.context import ToolContext
from midturn.tools.definition import Tool, as_tools
from midturn.tools.toolsets import Toolset
from midturn.verify.checkpoints import OUTSIDE_SECONDS


class Wiring(ABC):
    """`config` is the given one with each of its parts watched. This is its provider.

    `tools` gets each tool by its name, and `threads` an event for the end of each plain call.
    `nested` says that the config is a sub-agent's.
    """

    def __init__(
        self,
        config: AgentConfig,
        tools: dict[str, Any],
        threads: list[threading.Event],
        *,
        nested: bool,
    ) -> None:
        self._original = config
        self._tools = tools
        self._threads = threads
        self._nested = nested
        compaction = config.compaction
        if compaction and not nested:
            compaction = attrs.evolve(compaction, compact=self._compact)
        self.config = attrs.evolve(
            config,
            model=self,
            tools=[self._watched(tool) for tool in config.tools],
            toolsets=[functools.partial(self._toolset, toolset) for toolset in config.toolsets],
            compaction=compaction,
        )

    @abstractmethod
    async def respond(self, request: Request, reply: Reply) -> None: ...

    @abstractmethod
    def _call(self, call_id: str, tool: Tool[..., Any], run: Callable[[], Any]) -> Any:
        """Return what `run` does. For a plain tool, this is called in its thread."""

    @abstractmethod
    async def _compact(self, messages: tuple[Message, ...]) -> Iterable[Message]: ...

    @abstractmethod
    def _setting_up(self) -> contextlib.AbstractContextManager[None]: ...

    @abstractmethod
    def _for_subagent(self, config: AgentConfig) -> "Wiring": ...

    async def _summarize(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        assert self._original.compaction is not None
        made = self._original.compaction.compact(messages)
        return tuple(await made if inspect.isawaitable(made) else made)

    @contextlib.asynccontextmanager
    async def _toolset(self, toolset: Toolset) -> AsyncIterator[list[Tool[..., Any]]]:
        async with contextlib.AsyncExitStack() as stack:
            with self._setting_up():
                tools = await stack.enter_async_context(toolset())
            yield [self._watched(tool) for tool in as_tools(tools)]

    def _watched(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        function = tool.function
        if isinstance(function, Subagent):
            function = Subagent(self._for_subagent(function.config).config)

        def watched(_probe: ToolContext, **arguments: Any) -> Any:
            ended = threading.Event()
            self._threads += [ended] * (not tool.is_async)
            try:
                return self._call(_probe.call_id, tool, functools.partial(function, **arguments))
            finally:
                ended.set()

        names = (*tool.parameters.context_names, "_probe")
        parameters = attrs.evolve(tool.parameters, context_names=names)
        self._tools[tool.name] = tool
        return attrs.evolve(tool, function=watched, parameters=parameters)


async def wait_for_threads(threads: list[threading.Event]) -> None:
    """So that no abandoned one races the user's own checks."""
    for ended in threads:
        if not ended.is_set():
            await trio.to_thread.run_sync(ended.wait, OUTSIDE_SECONDS)
