import logging

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import midturn


class Traced(SpanProcessor):
    """The real SDK. It also counts the spans that start, to find any that never end."""

    def __init__(self):
        self.provider, self._exporter = TracerProvider(), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.provider.add_span_processor(self)
        self.span = self.provider.get_tracer("test").start_as_current_span
        self.started = 0

    def on_start(self, span, parent_context=None):
        self.started += 1

    @property
    def spans(self):
        """Those that have ended, in the order in which they began."""
        return sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent=None, depth=0):
        """A line for each span: its name, its status, and `!` with the type if it is an error."""
        lines = []
        for span in self.spans:
            if (span.parent and span.parent.span_id) == parent:
                error = span.attributes.get("error.type")
                assert span.status.is_unset == (error is None)
                words = span.name, span.attributes.get("midturn.status"), error and f"!{error}"
                lines.append("  " * depth + " ".join(filter(None, words)))
                lines += self.tree(span.context.span_id, depth + 1)
        return lines


@pytest.fixture
def traced(caplog):
    traced = Traced()
    traced.stop = midturn.otel.instrument(traced.provider)
    yield traced
    midturn.otel.instrument()()
    assert traced.started == len(traced.spans), "a span was left open"
    complaints = [
        record.message
        for record in caplog.get_records("call")
        if record.levelno >= logging.WARNING
        and (record.name.startswith("opentelemetry") or "Tracing" in record.message)
    ]
    assert complaints == []
