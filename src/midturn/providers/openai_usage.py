"""Token counts, from the many ways in which servers of OpenAI's APIs report them."""

from typing import Any

from midturn.core.usage import Usage


def read_usage(wire: dict[str, Any]) -> Usage | None:
    """Return `None` for a placeholder of zeros, which would pass for a request that was free."""

    def count(*paths: str) -> int:
        for path in paths:
            value: Any = wire
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if isinstance(value, int | float) and value > 0:
                return int(value)
        return 0

    prompt, completion = count("prompt_tokens"), count("completion_tokens")
    if not (prompt or completion):
        return None
    reasoning = count("completion_tokens_details.reasoning_tokens", "reasoning_tokens")
    cached = count(
        "prompt_tokens_details.cached_tokens",
        "prompt_cache_hit_tokens",
        "cache_read_input_tokens",
        "cached_tokens",
    )
    written = count("prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens")
    # The total shows what a server counts beside these two, not inside them.
    surplus = count("total_tokens") - prompt - completion
    if surplus == reasoning:
        completion += reasoning  # xAI
    elif surplus == cached + written:
        prompt += surplus
    elif surplus > 0 and prompt and not reasoning:
        completion, reasoning = completion + surplus, surplus  # Gemini's thoughts have no field.
    return Usage(prompt, completion, cached, written, reasoning)
