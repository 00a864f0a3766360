"""JSON logs and traces. Spans leave the process only if an OTLP endpoint is set."""

import contextlib
import logging
import os
from collections.abc import Iterator

import structlog
from opentelemetry import propagate, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from structlog.typing import EventDict, Processor, WrappedLogger

from skyfleet_proto.conventions import TRACE_HEADER

tracer = trace.get_tracer("skyfleet")


def configure(service: str) -> None:
    _configure_logs(service)
    provider = TracerProvider(resource=Resource.create({"service.name": f"skyfleet-{service}"}))
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        # The exporter is slow to import and large, and most fleets have none.
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter  # noqa: PLC0415

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def current_traceparent() -> str | None:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier.get(TRACE_HEADER)


@contextlib.contextmanager
def continue_trace(name: str, traceparent: str | None, start_time: int | None = None) -> Iterator[trace.Span]:
    parent = propagate.extract({TRACE_HEADER: traceparent} if traceparent else {})
    with tracer.start_as_current_span(name, context=parent, start_time=start_time) as span:
        yield span


def _configure_logs(service: str) -> None:
    def add_context(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
        span = trace.get_current_span().get_span_context()
        return {**event, "service": service} | (
            {"trace_id": f"{span.trace_id:032x}"} if span.is_valid else {}
        )

    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        add_context,
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared, structlog.processors.JSONRenderer()], cache_logger_on_first_use=True
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=structlog.processors.JSONRenderer(), foreign_pre_chain=shared
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
