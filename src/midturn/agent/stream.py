"""One turn with no agent around it."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeAlias, TypeVar, Unpack, overload

import trio

from midturn.agent.dispatch import SendOptions, open_dispatcher
from midturn.agent.handle import Handle
from midturn.core.errors import ConfigError, HistoryError
from midturn.core.messages import Message, ToolMessage, UserMessage
from midturn.core.prompt import Instruct, message_of
from midturn.core.result import Result
from midturn.loop.config import AgentConfig
from midturn.runtime.journal import Journal

T = TypeVar("T")
Plain: TypeAlias = str | Iterable[Message]


@overload
def stream(
    config: AgentConfig, messages: Plain, **options: Unpack[SendOptions]
) -> AbstractAsyncContextManager[Handle[str]]: ...
@overload
def stream(
    config: AgentConfig, messages: Instruct[T], **options: Unpack[SendOptions]
) -> AbstractAsyncContextManager[Handle[T]]: ...
@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def stream(
    config: AgentConfig, messages: Plain | Instruct[Any], **options: Unpack[SendOptions]
) -> AsyncIterator[Handle[Any]]:
    """Run one turn on a prompt, or on messages that await an answer. Leaving cancels it."""
    earlier, message, prompt = _split(messages)
    if message is None and options.get("rewrite"):
        raise ConfigError("rewrite goes with a user's message. Apply it to the messages yourself.")
    async with open_dispatcher(config, Journal(earlier), is_agent=False) as dispatcher:
        yield dispatcher.submit(dispatcher.prepare(message, prompt, **options))


@overload
async def generate(
    config: AgentConfig, messages: Plain, **options: Unpack[SendOptions]
) -> Result[str]: ...
@overload
async def generate(
    config: AgentConfig, messages: Instruct[T], **options: Unpack[SendOptions]
) -> Result[T]: ...
async def generate(
    config: AgentConfig, messages: Plain | Instruct[Any], **options: Unpack[SendOptions]
) -> Result[Any]:
    """`stream`, and wait for the result."""
    async with stream(config, messages, **options) as handle:
        return await handle.result()


def _split(
    messages: Plain | Instruct[Any],
) -> tuple[list[Message], UserMessage | None, str | Instruct[Any] | None]:
    """Tell the history from the message that opens the turn, and the prompt behind that."""
    if isinstance(messages, str | Instruct):
        return [], message_of(messages), messages
    match list(messages):
        case [*earlier, UserMessage() as message]:
            return earlier, message, message.text
        case [*_, ToolMessage()] as earlier:
            return earlier, None, None
        case _:
            raise HistoryError(
                "The messages must end with a UserMessage or a ToolMessage for the model to answer."
            )
