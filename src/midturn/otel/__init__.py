"""OpenTelemetry spans for turns, requests and tool calls, under the GenAI conventions."""

from midturn.runtime.extras import require_extra

require_extra("otel", "Tracing", "opentelemetry", "opentelemetry.trace")

from midturn.otel.spans import instrument

__all__ = ["instrument"]
