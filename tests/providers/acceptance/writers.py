"""One description of a response, written as each API streams it."""

import json
from typing import NamedTuple


class Thought(NamedTuple):
    text: str
    signature: str = ""


class Call(NamedTuple):
    id: str
    name: str
    arguments: str


class Search(NamedTuple):
    """A tool that the provider runs. Only Anthropic can send its two halves apart."""

    id: str
    call: bool = True
    result: bool = True


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def frame(event, newline="\n"):
    name = f"event: {event['type']}{newline}" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}{newline}{newline}".encode()


def chat(parts, end):
    deltas, calls = [{"role": "assistant"}], 0
    for index, part in enumerate(parts):
        match part:
            case Thought(text, signature):
                detail = {"type": "reasoning.text", "index": index}
                deltas += [
                    {"reasoning": half, "reasoning_details": [detail | {"text": half}]}
                    for half in halves(text)
                ]
                deltas += [{"reasoning_details": [detail | {"signature": signature}]}] * bool(
                    signature
                )
            case Call(id, name, arguments):
                pieces = [{"id": id, "type": "function", "function": {"name": name}}]
                pieces += [{"function": {"arguments": half}} for half in halves(arguments)]
                deltas += [{"tool_calls": [piece | {"index": calls}]} for piece in pieces]
                calls += 1
            case str():
                deltas += [{"content": half} for half in halves(part)]
    reason = "length" if end == "length" else "tool_calls" if calls else "stop"
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": reason}]
    return [*(frame({"choices": [c | {"index": 0}]}) for c in choices), b"data: [DONE]\n\n"]


def _item(part, status):
    """An output item as it begins and as it ends, and its deltas."""
    match part:
        case Thought(text, signature):
            item = {
                "type": "reasoning",
                "id": f"rs_{signature or text.encode().hex()}",
                "summary": [],
            }
            done = {"summary": [{"type": "summary_text", "text": text}]}
            done |= {"encrypted_content": signature} if signature else {}
            begun = {"encrypted_content": signature[:4]}
            return item | begun, item | done, "reasoning_summary_text", halves(text)
        case Call(id, name, arguments):
            item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
            begun = {"arguments": "", "status": "in_progress"}
            done = {"arguments": arguments, "status": status}
            return item | begun, item | done, "function_call_arguments", halves(arguments)
        case Search(id):
            item = {"type": "web_search_call", "id": f"ws_{id}"}
            done = {"status": status, "action": {"type": "search", "query": "tides"}}
            return item | {"status": "in_progress"}, item | done, "", []
    item = {"type": "message", "id": f"msg_{part.encode().hex()}", "role": "assistant"}
    item |= {"phase": "commentary"}
    done = {"status": status, "content": [{"type": "output_text", "text": part, "annotations": []}]}
    return item | {"status": "in_progress", "content": []}, item | done, "output_text", halves(part)


def responses(parts, end):
    status = "incomplete" if end == "length" else "completed"
    events, output = [("created", {"response": {"status": "in_progress", "output": []}})], []
    for index, part in enumerate(parts):
        begun, done, kind, deltas = _item(part, status if part is parts[-1] else "completed")
        place = {"output_index": index}
        within = {"item_id": done["id"], "content_index": 0, "summary_index": 0}
        events.append(("output_item.added", place | {"item": begun}))
        events += [(f"{kind}.delta", place | within | {"delta": delta}) for delta in deltas]
        events.append(("output_item.done", place | {"item": done}))
        output.append(done)
    details = {"reason": "max_output_tokens"} if end == "length" else None
    response = {"status": status, "output": output, "incomplete_details": details}
    events.append((status, {"response": response}))
    return [frame({"type": f"response.{name}", **fields}) for name, fields in events]


def _blocks(part):
    """Each content block as it starts, and its deltas."""

    def deltas(kind, field, text):
        return [{"type": f"{kind}_delta", field: half} for half in halves(text)]

    match part:
        case Thought(text, signature):
            signed = [{"type": "signature_delta", "signature": signature}] * bool(signature)
            block = {"type": "thinking", "thinking": "", "signature": ""}
            yield block, deltas("thinking", "thinking", text) + signed
        case Call(id, name, arguments):
            block = {"type": "tool_use", "id": id, "name": name, "input": {}}
            yield block, deltas("input_json", "partial_json", arguments)
        case Search(id, call, result):
            if call:
                block = {"type": "server_tool_use", "id": id, "name": "web_search", "input": {}}
                yield block, deltas("input_json", "partial_json", '{"query": "tides"}')
            if result:
                yield {"type": "web_search_tool_result", "tool_use_id": id, "content": []}, []
        case str():
            yield {"type": "text", "text": ""}, deltas("text", "text", part)


def anthropic(parts, end):
    usage = {"input_tokens": 9, "output_tokens": 1}
    events = [("message_start", {"message": {"role": "assistant", "content": [], "usage": usage}})]
    for index, (block, deltas) in enumerate(each for part in parts for each in _blocks(part)):
        events.append(("content_block_start", {"index": index, "content_block": block}))
        events += [("content_block_delta", {"index": index, "delta": delta}) for delta in deltas]
        events.append(("content_block_stop", {"index": index}))
    natural = "tool_use" if any(isinstance(part, Call) for part in parts) else "end_turn"
    reason = {"length": "max_tokens", "pause": "pause_turn"}.get(end, natural)
    events.append(("message_delta", {"delta": {"stop_reason": reason}, "usage": usage}))
    return [frame({"type": name, **fields}) for name, fields in [*events, ("message_stop", {})]]


def gemini(parts, end):
    """A thought's signature comes on the next call, or else on an empty part at the end."""
    written, signed = [], {}
    for part in parts:
        match part:
            case Thought(text, signature):
                written += [{"text": half, "thought": True} for half in halves(text)]
                signed = {"thoughtSignature": signature} if signature else {}
            case Call(id, name, arguments) if arguments.endswith("}"):  # Calls only come whole.
                call = {"name": name, "args": json.loads(arguments)} | ({"id": id} if id else {})
                written.append({"functionCall": call} | signed)
                signed = {}
            case Search():
                written.append({"executableCode": {"language": "PYTHON", "code": "print(1)"}})
                written.append({"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}})
            case str():
                written += [{"text": half} for half in halves(part)]
    written.append({"text": ""} | signed)
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in written]
    candidates[-1]["finishReason"] = "MAX_TOKENS" if end == "length" else "STOP"
    return [frame({"candidates": [candidate]}, "\r\n") for candidate in candidates]


WRITERS = {"chat": chat, "responses": responses, "anthropic": anthropic, "gemini": gemini}
