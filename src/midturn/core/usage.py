"""Token counts, reported and estimated."""

from collections.abc import Iterable

import attrs

from midturn.core.messages import (
    AssistantMessage,
    Message,
    Opaque,
    ToolCall,
    UserMessage,
)

CHARS_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 4
TOKENS_PER_FILE = 1000


@attrs.frozen
class Usage:
    """Tokens spent. Input includes cached tokens, and output includes reasoning.

    The estimates come on top, for what was spent but never reported.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated_input_tokens: int = 0
    estimated_output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        if self is NO_USAGE:
            return other
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.estimated_input_tokens + other.estimated_input_tokens,
            self.estimated_output_tokens + other.estimated_output_tokens,
        )


NO_USAGE = Usage()


class Weighed(tuple[Message, ...]):
    """Messages whose weight is known, so that asking at every turn does not walk them all."""

    weight: int


def tokens_in(characters: int) -> int:
    return -(-characters // CHARS_PER_TOKEN)


def estimate_tokens(messages: Iterable[Message]) -> int:
    """Guess what the messages cost as input, at four characters a token."""
    return tokens_in(weigh(messages))


def weigh(messages: Iterable[Message]) -> int:
    """Their size in characters, overheads included. Unlike estimates, weights add up exactly."""
    if isinstance(messages, Weighed):
        return messages.weight
    count = characters = files = 0
    for message in messages:
        count += 1
        if isinstance(message, UserMessage):
            characters += len(message.text)
            files += len(message.files)
        elif isinstance(message, AssistantMessage):
            for part in message.parts:
                if isinstance(part, ToolCall):
                    characters += len(part.name) + len(str(part.arguments))
                elif not isinstance(part, Opaque):
                    characters += len(part.text)
        else:
            for result in message.results:
                characters += len(result.text)
                files += len(result.files)
    return characters + CHARS_PER_TOKEN * (count * TOKENS_PER_MESSAGE + files * TOKENS_PER_FILE)
