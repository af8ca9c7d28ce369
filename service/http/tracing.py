"""OpenTelemetry spans for each request and its stages, where the usual variables ask for them."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Mapping
from typing import Any

from ..exchange import Exchange

_ENDPOINTS = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
_log = logging.getLogger(__name__)


def tracer_from_environment() -> Tracer | None:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER") or (
        "otlp" if any(map(os.getenv, _ENDPOINTS)) else "none"
    )
    if exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        return Tracer(exporter)
    except ImportError:
        _log.warning(
            'No spans are sent, since tracing needs the extra `otel`: pip install ".[otel]" in a checkout'
        )
        return None


class Tracer:
    """The spans are made once a request is answered, from the times of its stages."""

    def __init__(self, exporter: str) -> None:
        from opentelemetry import propagate, trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        named = "OTEL_SERVICE_NAME" in os.environ or "service.name" in os.environ.get(
            "OTEL_RESOURCE_ATTRIBUTES", ""
        )
        self._provider = TracerProvider(
            resource=Resource.create({} if named else {"service.name": "jagrank"})
        )
        self._provider.add_span_processor(
            BatchSpanProcessor(ConsoleSpanExporter() if exporter == "console" else OTLPSpanExporter())
        )
        self._tracer, self._trace, self._extract = (
            self._provider.get_tracer("jagrank"),
            trace,
            propagate.extract,
        )

    def record(self, scope: Mapping[str, Any], route: str, status: int, exchange: Exchange) -> None:
        """A span names the route, and never a user or a query."""
        trace, method = self._trace, scope["method"]
        caller = self._extract(
            {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        )
        moment = time.time_ns() - int(1e9 * (time.perf_counter() - exchange.arrived))
        facts = {"http.request.method": method, "http.route": route, "http.response.status_code": status}
        whole = self._tracer.start_span(
            f"{method} {route}", caller, trace.SpanKind.SERVER, facts, start_time=moment
        )
        for stage, seconds in exchange.stages.items():
            span = self._tracer.start_span(stage, trace.set_span_in_context(whole), start_time=moment)
            span.end(moment := moment + int(1e9 * seconds))
        if status >= 500:
            whole.set_status(trace.StatusCode.ERROR)
        whole.end(moment)

    def close(self) -> None:
        self._provider.shutdown()
