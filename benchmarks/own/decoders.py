"""Each API's CPU per delta against Chat Completions', and whether a long argument costs more.

The events have the fields that the vendors send, and come from memory, one to a read.
"""

import functools
import itertools
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import httpx

import midturn
from benchmarks.own.figures import Figure
from benchmarks.own.growth import Case, Stopwatch
from benchmarks.plan import WORDS, expect
from midturn.providers import Anthropic, ChatCompletions, Gemini, HttpProvider, Responses

RATIO_LIMIT = 1.5
ROUNDS = 5
PIECE = 16
ID = "0123456789abcdef" * 3


def event(name: str = "", /, **fields: Any) -> bytes:
    head, fields = (f"event: {name}\n", {"type": name} | fields) if name else ("", fields)
    data = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)
    return f"{head}data: {data}\n\n".encode()


def chat(pieces: list[str], *, call: bool) -> list[bytes]:
    def chunk(reason: str | None = None, **delta: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        return event(
            id=f"chatcmpl-{ID[:29]}",
            object="chat.completion.chunk",
            created=1_800_000_000,
            model="gpt-5-2025-08-07",
            service_tier="default",
            system_fingerprint=f"fp_{ID[:10]}",
            choices=[choice],
            usage=None,
            obfuscation=ID[:8],
        )

    if call:
        functions = [{"name": "save"}, *({"arguments": piece} for piece in pieces)]
        deltas = [chunk(tool_calls=[{"index": 0, "function": each}]) for each in functions]
    else:
        deltas = [chunk(content=piece) for piece in pieces]
    return [*deltas, chunk("stop"), b"data: [DONE]\n\n"]


def responses(pieces: list[str], *, call: bool) -> list[bytes]:
    whole, place = "".join(pieces), {"output_index": 0, "item_id": ID, "sequence_number": 1000}
    if call:
        kind, more = "function_call_arguments", {}
        item = {"type": "function_call", "id": ID, "call_id": "c", "name": "save", "arguments": ""}
        done = item | {"arguments": whole, "status": "completed"}
    else:
        kind, more = "output_text", {"content_index": 0, "logprobs": []}
        item = {"type": "message", "id": ID, "role": "assistant", "content": []}
        text = {"type": "output_text", "text": whole, "annotations": []}
        done = item | {"content": [text], "status": "completed"}
    delta = functools.partial(event, f"response.{kind}.delta", **place, **more, obfuscation=ID[:12])
    return [
        event("response.output_item.added", output_index=0, item=item),
        *[delta(delta=piece) for piece in pieces],
        event("response.output_item.done", output_index=0, item=done),
        event("response.completed", response={"status": "completed", "output": [done]}),
    ]


def anthropic(pieces: list[str], *, call: bool) -> list[bytes]:
    if call:
        block = {"type": "tool_use", "id": "c", "name": "save", "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    else:
        block = {"type": "text", "text": ""}
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    return [
        event("message_start", message={"role": "assistant", "content": []}),
        event("content_block_start", index=0, content_block=block),
        *[event("content_block_delta", index=0, delta=delta) for delta in deltas],
        event("content_block_stop", index=0),
        event("message_delta", delta={"stop_reason": "tool_use" if call else "end_turn"}),
        event("message_stop"),
    ]


def gemini(pieces: list[str], *, call: bool) -> list[bytes]:
    """Every event has the usage so far. A call comes whole, so it is its bytes that are split."""

    def chunk(count: int, part: dict[str, Any], **more: str) -> bytes:
        usage = {
            "promptTokenCount": 8,
            "candidatesTokenCount": count,
            "totalTokenCount": 8 + count,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 8}],
        }
        candidate = {"content": {"parts": [part], "role": "model"}, "index": 0, **more}
        return event(
            candidates=[candidate],
            usageMetadata=usage,
            modelVersion="gemini-3-flash-preview",
            responseId=ID[:23],
        )

    if call:
        part = {"functionCall": {"name": "save", "args": json.loads("".join(pieces))}}
        reads = split(chunk(1, part))
    else:
        reads = [chunk(count, {"text": piece}) for count, piece in enumerate(pieces)]
    return [*reads, chunk(len(pieces), {"text": ""}, finishReason="STOP")]


class Api(NamedTuple):
    provider: type[HttpProvider]
    write: Callable[..., list[bytes]]


APIS = [
    Api(ChatCompletions, chat),
    Api(Responses, responses),
    Api(Anthropic, anthropic),
    Api(Gemini, gemini),
]


def split(whole: Any) -> list[Any]:
    return [whole[start : start + PIECE] for start in range(0, len(whole), PIECE)]


async def save(text: str) -> int:
    """Count the characters that arrived."""
    return len(text)


@asynccontextmanager
async def open_model(api: Api, reads: list[bytes]) -> AsyncIterator[HttpProvider]:
    """A provider whose every request is answered with `reads`."""

    async def body() -> AsyncIterator[bytes]:
        for read in reads:
            yield read

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=body()))
    async with httpx.AsyncClient(transport=transport) as client:
        yield api.provider("mock", base_url="http://127.0.0.1:1", api_key="", client=client)


async def one_step(api: Api, reads: list[bytes], stopwatch: Stopwatch) -> midturn.Result[str]:
    async with open_model(api, reads) as model:
        config = midturn.AgentConfig(model, tools=[save], max_steps=1)
        with stopwatch:
            return await midturn.generate(config, "Go.")


async def measure(deltas: int) -> list[Figure]:
    """The APIs take turns, and each is judged by its best round."""
    words = list(itertools.islice(itertools.cycle(WORDS), deltas))
    streams = {api: api.write(words, call=False) for api in APIS}
    seconds: dict[Api, list[float]] = {api: [] for api in APIS}
    for api in APIS * ROUNDS:
        stopwatch = Stopwatch()
        expect("text", (await one_step(api, streams[api], stopwatch)).text, "".join(words))
        seconds[api].append(stopwatch.seconds)
    baseline, *others = APIS
    return [
        Figure(
            f"CPU per delta with `{api.provider.__name__}`",
            "times that with `ChatCompletions`",
            min(seconds[api]) / min(seconds[baseline]),
            RATIO_LIMIT,
        )
        for api in others
    ]


async def long_argument(api: Api, size: int, stopwatch: Stopwatch) -> None:
    reads = api.write(split(json.dumps({"text": "x" * size})), call=True)
    result = await one_step(api, reads, stopwatch)
    expect("argument length", result.messages[-1].results[0].text, str(size))


CASES = [
    Case(
        f"A tool's argument in {PIECE}-byte pieces with `{api.provider.__name__}`",
        "byte",
        1_000_000,
        functools.partial(long_argument, api),
    )
    for api in APIS
]
