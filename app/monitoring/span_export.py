"""Sends spans to an OTLP receiver, where the standard `OTEL_*` variables name one."""

import logging
import os

from opentelemetry import trace
from opentelemetry.util.re import parse_env_headers

from muster import __version__
from muster.exceptions import ConfigError
from muster.validation import split_commas

_PROTOCOL = "http/protobuf"


def export_spans() -> None:
    """From here on, up to the last as the process exits. A program that has set up its own provider keeps that."""
    # The SDK reads these itself, and would keep the carriage return that a file from Windows leaves.
    os.environ.update({name: value.strip() for name, value in os.environ.items() if name.startswith("OTEL_")})
    exporters = split_commas(_switch("OTEL_TRACES_EXPORTER"))
    is_wanted = "otlp" in exporters if exporters else bool(_variable("ENDPOINT"))
    is_off = _switch("OTEL_SDK_DISABLED") == "true"
    if is_off or not is_wanted or not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return
    _check_variables()
    # These take 10 MB and a tenth of a second.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    ours = Resource.create({"service.name": "muster", "service.version": __version__})
    try:
        provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    except ValueError as error:
        raise ConfigError(f"An OTEL_* variable is wrong: {error}") from None
    trace.set_tracer_provider(provider)


def _check_variables() -> None:
    if (_variable("PROTOCOL") or _PROTOCOL) != _PROTOCOL:
        raise ConfigError(f"OTEL_EXPORTER_OTLP_PROTOCOL: use {_PROTOCOL}, and the receiver's port for it, often 4318.")
    if (endpoint := _variable("ENDPOINT")) and not endpoint.lower().startswith(("http://", "https://")):
        raise ConfigError("OTEL_EXPORTER_OTLP_ENDPOINT: give a whole URL, as in http://127.0.0.1:4318.")
    # It logs a header that it cannot read, key and all.
    logging.getLogger("opentelemetry.util.re").disabled = True
    if not all(parse_env_headers(header, liberal=True) for header in split_commas(_variable("HEADERS"))):
        raise ConfigError("OTEL_EXPORTER_OTLP_HEADERS: write each as name=value, with commas between them.")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _switch(name: str) -> str:
    return os.environ.get(name, "").lower()
