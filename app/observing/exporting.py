"""Sends spans to an OTLP receiver, where the standard `OTEL_*` variables name one."""

import os

from opentelemetry import trace

from muster import __version__
from muster.exceptions import ConfigError

_PROTOCOL = "http/protobuf"


def export_spans() -> None:
    """From here on, up to the last as the process exits. A program that has set up its own provider keeps that."""
    is_wanted = _variable("ENDPOINT") or _switch("OTEL_TRACES_EXPORTER") == "otlp"
    is_off = _switch("OTEL_SDK_DISABLED") == "true" or _switch("OTEL_TRACES_EXPORTER") == "none"
    if is_off or not is_wanted or not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return
    if (_variable("PROTOCOL") or _PROTOCOL) != _PROTOCOL:
        raise ConfigError(f"OTEL_EXPORTER_OTLP_PROTOCOL: use {_PROTOCOL}, and the receiver's port for it, often 4318.")
    # These take 10 MB and a tenth of a second.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    ours = Resource.create({"service.name": "muster", "service.version": __version__})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def _variable(name: str) -> str:
    return (
        os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    ).strip()


def _switch(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
