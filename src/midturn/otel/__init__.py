"""OpenTelemetry spans for turns, requests and tool calls, under the GenAI conventions."""

import importlib.util

if not (
    importlib.util.find_spec("opentelemetry") and importlib.util.find_spec("opentelemetry.trace")
):
    raise ImportError(
        "Tracing needs the `otel` extra. Run pip install '.[otel]' in your clone of midturn."
    )

from midturn.otel.spans import instrument

__all__ = ["instrument"]
