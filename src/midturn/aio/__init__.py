"""midturn for asyncio programs. What is opened here has the same calls as on trio."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import midturn.agent.agent
import midturn.agent.stream
import midturn.client
import midturn.sessions
from midturn.aio.bridge import Bridge
from midturn.runtime import crossing
from midturn.runtime.crossing import on_trio

F = TypeVar("F", bound=Callable[..., Any])

crossing.find_bridge = Bridge.current


def _opener(function: F) -> F:
    @functools.wraps(function)
    def opener(*args: Any, **kwargs: Any) -> Any:
        return Bridge.current().block_on_trio(function(*args, **kwargs))

    return cast(F, opener)


def _call(function: F) -> F:
    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        return await Bridge.current().on_trio(function(*args, **kwargs))

    return cast(F, call)


open_agent = _opener(midturn.agent.agent.open_agent)
stream = _opener(midturn.agent.stream.stream)
generate = _call(midturn.agent.stream.generate)
open_sessions = _opener(midturn.sessions.open_sessions)
open_client = _opener(midturn.client.open_client)

__all__ = ["generate", "on_trio", "open_agent", "open_client", "open_sessions", "stream"]
