"""Token counts, from the many ways in which servers of OpenAI's APIs report them."""

from typing import Any

from midturn.core.usage import Usage


def read_usage(wire: dict[str, Any]) -> Usage | None:
    """Return `None` for a placeholder of zeros, which would pass for a request that was free."""
    prompt, completion = _count(wire, "prompt_tokens"), _count(wire, "completion_tokens")
    if not (prompt or completion):
        return None
    of_prompt = wire.get("prompt_tokens_details")
    of_completion = wire.get("completion_tokens_details")
    reasoning = _count(of_completion, "reasoning_tokens") or _count(wire, "reasoning_tokens")
    cached = _count(of_prompt, "cached_tokens") or _count(
        wire, "prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens"
    )
    written = _count(of_prompt, "cache_write_tokens") or _count(wire, "cache_creation_input_tokens")
    # The total shows what a server counts beside these two, not inside them.
    surplus = _count(wire, "total_tokens") - prompt - completion
    if surplus == reasoning:
        completion += reasoning  # xAI
    elif surplus == cached + written:
        prompt += surplus
    elif surplus > 0 and prompt and not reasoning:
        completion, reasoning = completion + surplus, surplus  # Gemini's thoughts have no field.
    return Usage(prompt, completion, cached, written, reasoning)


def _count(fields: object, *names: str) -> int:
    if isinstance(fields, dict):
        for name in names:
            if (value := fields.get(name)) and isinstance(value, int | float) and value > 0:
                return int(value)
    return 0
