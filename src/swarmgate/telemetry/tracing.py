"""An OpenTelemetry span for each call. The GenAI names are still changing, so they are all in this module."""

import os
from collections.abc import MutableMapping
from typing import Any

from swarmgate.core.record import CallRecord

_OPERATIONS = {"model": "chat", "tool": "execute_tool", "agent": "invoke_agent"}
_PROVIDERS = {"gemini": "gcp.gemini", "azure": "azure.ai.openai", "bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai"}


def is_wanted() -> bool:
    """Whether OpenTelemetry's standard variables ask for traces. If they do not, its libraries are never loaded."""
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    if exporter := os.environ.get("OTEL_TRACES_EXPORTER"):
        return "otlp" in exporter.lower()
    return bool(os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"))


class Tracing:
    """Starts and ends the spans, and owns the thread that exports them. An open span is kept in `record.trace`."""

    def __init__(self) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        resource = Resource.create()
        if str(resource.attributes.get("service.name")).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "swarmgate"}))
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("swarmgate")

    def close(self) -> None:
        """Export the spans that are left. This blocks."""
        self._provider.shutdown()

    def begin(
        self,
        record: CallRecord,
        headers: MutableMapping[str, str],
        *,
        api: str | None = None,
        operation: str | None = None,
    ) -> None:
        """Start a call's span, as a child of the `traceparent` in `headers`.

        For a tool or an agent, that header is then changed to name the new span, so that their spans go under ours.
        """
        from opentelemetry import propagate, trace

        operation = operation or _OPERATIONS[record.kind]
        parent = propagate.extract(headers)
        attributes = {"gen_ai.operation.name": operation}
        if api:
            attributes["gen_ai.provider.name"] = _PROVIDERS.get(api, api)
        callee = _without_provider(record.asked) if record.kind == "model" else record.asked
        span = self._tracer.start_span(f"{operation} {callee}", parent, trace.SpanKind.CLIENT, attributes)
        record.trace = span
        if record.kind != "model":
            propagate.inject(headers, trace.set_span_in_context(span, parent))

    def end(self, record: CallRecord) -> None:
        """End a call's span, if it has one, with what its record says."""
        from opentelemetry.trace import Span, StatusCode

        span = record.trace
        if not isinstance(span, Span):
            return
        span.set_attributes({name: value for name, value in _attributes(record).items() if value not in (None, "")})
        if record.step:
            span.add_event("step-down", {"swarmgate.cause": record.step_cause, "swarmgate.changed": record.changed})
        if record.outcome == "pruned":
            cause = f"pressure {record.pressure:.2f}, and the call was speculative"
            span.add_event("prune", {"swarmgate.cause": cause})
        if record.outcome != "ok":
            span.set_attribute("error.type", record.outcome)
            span.set_status(StatusCode.ERROR, record.outcome)
        span.end()
        record.trace = None


def _without_provider(name: str) -> str:
    """The model in a name of the form `provider/model`."""
    return name.partition("/")[2]


def _attributes(record: CallRecord) -> dict[str, Any]:
    usage = record.usage
    by_kind: dict[str, dict[str, Any]] = {
        "model": {
            "gen_ai.request.model": _without_provider(record.asked),
            "gen_ai.request.max_tokens": record.asked_cap,
            "gen_ai.response.model": _without_provider(record.served_by),
            "gen_ai.conversation.id": record.conversation,
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cached,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_written,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
            "swarmgate.deployment": record.deployment,
        },
        "tool": {"gen_ai.tool.name": record.asked},
        "agent": {"gen_ai.agent.name": record.served_by},
    }
    return by_kind[record.kind] | {
        "swarmgate.agent": record.caller.agent,
        "swarmgate.task": record.caller.task,
        "swarmgate.priority": str(record.priority),
        "swarmgate.queued_ms": round(record.queued_seconds * 1000),
        "swarmgate.waited_on": record.waited_on,
        "swarmgate.pressure": record.pressure,
        "swarmgate.attempts": record.attempts,
    }
