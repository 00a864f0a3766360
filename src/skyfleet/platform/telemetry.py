"""JSON logs and traces. Spans leave the process only if an OTLP endpoint is set."""

import contextlib
import functools
import logging
from collections.abc import Iterator

import structlog
from opentelemetry import propagate, trace
from opentelemetry.util.types import Attributes
from structlog.typing import EventDict, Processor, WrappedLogger

from skyfleet.tracing import is_exporting, tracer_provider
from skyfleet_proto.conventions import TRACE_HEADER

tracer = trace.get_tracer("skyfleet")


def configure(service: str) -> None:
    _configure_logs(service)
    trace.set_tracer_provider(tracer_provider(service))


@functools.cache
def _agents_tracer() -> trace.Tracer:
    return tracer_provider("agent").get_tracer("skyfleet")


def relay_agents_span(
    name: str, traceparent: str | None, began: float, ended: float, attributes: Attributes
) -> None:
    """A node may have no route to a collector, so what its agent reports is sent from here."""
    if is_exporting():
        parent = propagate.extract({TRACE_HEADER: traceparent or ""})
        span = _agents_tracer().start_span(name, parent, attributes=attributes, start_time=int(began * 1e9))
        span.end(int(ended * 1e9))


def current_traceparent() -> str | None:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier.get(TRACE_HEADER)


@contextlib.contextmanager
def continue_trace(name: str, traceparent: str | None) -> Iterator[trace.Span]:
    parent = propagate.extract({TRACE_HEADER: traceparent} if traceparent else {})
    with tracer.start_as_current_span(name, context=parent) as span:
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
        processors=[*shared, structlog.processors.JSONRenderer()],
        logger_factory=structlog.WriteLoggerFactory(),  # a line in one write, which nothing can split
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=structlog.processors.JSONRenderer(), foreign_pre_chain=shared
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
