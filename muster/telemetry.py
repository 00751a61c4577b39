"""OpenTelemetry spans, under the GenAI conventions. They cost next to nothing until a program sets up a provider.

No span holds a prompt, a reply or an error's text.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import context, trace
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

Attributes = Mapping[str, str | int]

NO_SPAN = nullcontext(INVALID_SPAN)
_tracer = trace.get_tracer("muster")
# The global propagator would also pass a caller's baggage on to providers.
_propagator = TraceContextTextMapPropagator()


def span(name: str, attributes: Attributes, kind: SpanKind = SpanKind.INTERNAL) -> AbstractContextManager[Span]:
    is_off = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return NO_SPAN if is_off else _recorded(name, attributes, kind)


def run_span(strategy: str, run_id: str) -> AbstractContextManager[Span]:
    return _operation("invoke_workflow", strategy, {"gen_ai.workflow.name": strategy, "muster.run.id": run_id})


def turn_span(agent: str, more: Attributes) -> AbstractContextManager[Span]:
    return _operation("invoke_agent", agent, {"gen_ai.agent.name": agent, **more})


def model_span(model: str, provider: str | None) -> AbstractContextManager[Span]:
    # The conventions name a provider by the API that it speaks.
    attributes = {"gen_ai.request.model": model, "gen_ai.provider.name": provider or "openai"}
    return _operation("chat", model, attributes, SpanKind.CLIENT)


def tool_span(tool: str, call_id: str) -> AbstractContextManager[Span]:
    return _operation("execute_tool", tool, {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id})


def describe(attributes: Attributes) -> None:
    """Add attributes to the span that is open."""
    trace.get_current_span().set_attributes(attributes)


def note_tokens(of: Span, prompt: int, total: int) -> None:
    of.set_attributes({"gen_ai.usage.input_tokens": prompt, "gen_ai.usage.output_tokens": total - prompt})


def note_failure(of: Span, kind: str) -> None:
    of.set_attribute("error.type", kind)
    of.set_status(StatusCode.ERROR)


def trace_headers() -> dict[str, str]:
    """Return the current trace's `traceparent` and `tracestate` headers, if there is a trace."""
    headers: dict[str, str] = {}
    _propagator.inject(headers)
    return headers


@contextmanager
def continuing(headers: Mapping[str, str]) -> Iterator[None]:
    """Continue, within the block, the trace that these `trace_headers` came from."""
    token = context.attach(_propagator.extract(headers))
    try:
        yield
    finally:
        context.detach(token)


def _operation(
    operation: str, target: str, attributes: Attributes, kind: SpanKind = SpanKind.INTERNAL
) -> AbstractContextManager[Span]:
    return span(f"{operation} {target}", {"gen_ai.operation.name": operation, **attributes}, kind)


@contextmanager
def _recorded(name: str, attributes: Attributes, kind: SpanKind) -> Iterator[Span]:
    with _tracer.start_as_current_span(
        name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield current
        except BaseException as error:
            if phrase := getattr(error, "phrase", type(error).__name__):  # A pause has no phrase, and is not a failure.
                note_failure(current, phrase)
            raise
