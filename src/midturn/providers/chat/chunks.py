"""The shape of a Chat Completions chunk. Every field is optional, as servers differ."""

from typing import Any

import msgspec

from midturn.providers.chat.calls import Fragment


class Delta(msgspec.Struct, gc=False):
    content: str | list[Any] | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[Fragment] | None = None
    refusal: str | None = None
    extra_content: Any = None
    annotations: Any = None
    executed_tools: Any = None


class Choice(msgspec.Struct, gc=False):
    index: int | None = 0
    delta: Delta | None = None
    message: Delta | None = None
    finish_reason: str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class Groq(msgspec.Struct, gc=False):
    usage: dict[str, Any] | None = None
    error: Any = None


class Chunk(msgspec.Struct, gc=False):
    object: str | None = None
    model: str | None = None
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    citations: Any = None
    x_groq: Groq | None = None
    error: Any = None
    type: Any = None
    code: Any = None
    message: Any = None

    @property
    def is_bare_error(self) -> bool:
        return "error" in (self.object, self.type) or bool(self.code and self.message)


decode = msgspec.json.Decoder(Chunk).decode
