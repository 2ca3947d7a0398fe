"""Writing Messages streams, and a model that plays them with no network."""

import json

from midturn import AgentConfig, UserMessage
from midturn.core.settings import Settings
from midturn.providers import Anthropic, Request
from tests.providers import streams

ORIGIN = "anthropic:127.0.0.1"
MODEL = "claude-sonnet-4-5"
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "x"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}


def event(kind, **fields):
    return b"event: %s\n" % kind.encode() + streams.event(type=kind, **fields)


def begin(**usage):
    usage = {"input_tokens": 10, "output_tokens": 1} | usage
    return event("message_start", message={"model": "claude-x", "content": [], "usage": usage})


def end(reason="end_turn", usage=None, **more):
    change = {"stop_reason": reason, **more}
    return event("message_delta", delta=change, usage=usage or {"output_tokens": 5}) + event(
        "message_stop"
    )


def start(index=0, **block):
    return event("content_block_start", index=index, content_block=block)


def delta(kind, index=0, **fields):
    return event("content_block_delta", index=index, delta={"type": f"{kind}_delta", **fields})


def stop(index=0, **more):
    return event("content_block_stop", index=index, **more)


def text(words, *citations):
    cited = b"".join(delta("citations", citation=citation) for citation in citations)
    return start(type="text", text="") + cited + delta("text", text=words) + stop()


def thinking(words="Hm.", signature="sig"):
    opening = start(type="thinking", thinking="", signature="")
    return (
        opening
        + delta("thinking", thinking=words)
        + delta("signature", signature=signature)
        + stop()
    )


def block(fields):
    """Any other block. Its input, if it has one, is streamed."""
    if "input" not in fields:
        return start(**fields) + stop()
    arguments = delta("input_json", partial_json=json.dumps(fields["input"]))
    return start(**fields | {"input": {}}) + arguments + stop()


def use(id="toolu_1", name="look", **more):
    return {"type": "tool_use", "id": id, "name": name, "input": {}} | more


def said(words):
    return {"type": "text", "text": words}


def response(*blocks, reason="end_turn", **more):
    return begin() + b"".join(blocks) + end(reason, **more)


class Mock(streams.OtherMock):
    def model(self, **options):
        return Anthropic(MODEL, **{"base_url": streams.URL, "client": self.client} | options)

    def config(self, *, betas=(), tools=(), **options):
        return AgentConfig(self.model(betas=betas, **options), tools=tools)


async def decode(*pieces):
    return await Mock(list(pieces)).decode()


async def message_of(*blocks, **ending):
    reply, error = await decode(response(*blocks, **ending))
    assert error is None
    return reply.message()


def body(*history, model=MODEL, citations=False, system=None, tools=(), schema=None, **settings):
    provider = Anthropic(model, base_url=streams.URL, citations=citations)
    request = Request(history or [UserMessage("Hi")], system, tools, Settings(**settings), schema)
    return json.loads(provider.encode(request))


def contents(*history):
    return [message["content"] for message in body(*history)["messages"]]
