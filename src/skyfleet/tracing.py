"""Where spans go, and the trace that a client's calls belong to. OpenTelemetry is loaded only if needed."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

# A command's exit waits for this if the collector is away.
CLI_EXPORT_SECONDS = 1

_of_command: str | None = None


def is_exporting() -> bool:
    return any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT"))


def tracer_provider(service: str, timeout: float | None = None) -> "TracerProvider":
    from opentelemetry.sdk.resources import Resource  # noqa: PLC0415
    from opentelemetry.sdk.trace import TracerProvider  # noqa: PLC0415
    from opentelemetry.sdk.trace.export import BatchSpanProcessor  # noqa: PLC0415

    provider = TracerProvider(resource=Resource.create({"service.name": f"skyfleet-{service}"}))
    if is_exporting():
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter  # noqa: PLC0415

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=timeout)))
    return provider


def traceparent() -> str | None:
    """The command's, or the one that a pipeline has put in TRACEPARENT."""
    given = os.environ.get("TRACEPARENT", "").strip()
    return _of_command or (
        given if re.fullmatch(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}", given) else None
    )


@contextlib.contextmanager
def command_trace(name: str) -> Iterator[None]:
    """All of one command's calls are one trace. Its own span is sent only if this side has a collector."""
    global _of_command
    if not is_exporting():
        _of_command = traceparent() or f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01"
        yield
        return
    from opentelemetry import propagate, trace  # noqa: PLC0415

    provider, carrier = tracer_provider("cli", CLI_EXPORT_SECONDS), {"traceparent": traceparent() or ""}
    span = provider.get_tracer("skyfleet").start_span(name, propagate.extract(carrier))
    propagate.inject(carrier, trace.set_span_in_context(span))
    _of_command = carrier["traceparent"]
    try:
        yield
    finally:
        span.end()
        provider.shutdown()
