"""Anthropic's Messages."""

from functools import reduce
from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.cost import Usage
from swarmgate.core.knobs import THINKING_OFF, Knobs, Needs
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.bodies import ABSENT, Json, count, obj, objects, opened, present, put
from swarmgate.dialects.prompts import Messages, Part
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary

_CUT_REASONS = ("max_tokens", "model_context_window_exceeded")


class _Mode(Struct, gc=False):
    type: str | None = None
    budget_tokens: int | None = None


class _OutputConfig(Struct, gc=False):
    effort: str | None = None


class _Continuation(Struct, gc=False):
    previous_message_id: Raw = ABSENT
    token: Raw = ABSENT


class _Body(Struct, gc=False):
    model: str | None = None
    messages: list[Part] = []
    system: Raw = ABSENT
    tools: Raw = ABSENT
    stream: bool | None = None
    max_tokens: int | None = None
    thinking: _Mode | None = None
    output_config: _OutputConfig | None = None
    tool_choice: _Mode | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    thread: _Continuation | None = None
    resumption: _Continuation | None = None
    fallback_credit_token: Raw = ABSENT
    container: Raw = ABSENT


_body = bodies.decoder_of(_Body)
_UNSET, _FRESH = _Mode(), _Continuation()


class AnthropicMessages(Format):
    errors_like = "anthropic"
    path = "messages"
    signature_keys = (b'"signature"', b'"data"', b'"id"', b'"token"')

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body, body)
        thinking, effort = call.thinking or _UNSET, call.output_config.effort if call.output_config else None
        model, cap = wire.model_name(call.model, None), wire.usable_cap(call.max_tokens)
        knobs = Knobs(model, effort, thinking.type, thinking.budget_tokens, cap, call.temperature)
        needs = Needs(
            forced_tool=(call.tool_choice or _UNSET).type in ("any", "tool"),
            sampling=call.top_p is not None or call.top_k is not None,
            prefill=bool(call.messages) and call.messages[-1].role == "assistant",
        )
        thread, token = (call.thread or _FRESH).previous_message_id, (call.resumption or _FRESH).token
        resumed = next(filter(present, (thread, token, call.fallback_credit_token)), ABSENT)
        head, reference = (call.system, call.tools), resumed or call.container
        prompt = Messages(len(body), head, call.messages, reference, history_on_server=present(thread))
        return ModelRequest(body, knobs, prompt, bool(call.stream), needs, resumes=bool(resumed))

    def turn_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        put(members, "model", asked.model, sent.model)
        put(members, "max_tokens", asked.max_tokens, sent.max_tokens)
        put(members, "temperature", asked.temperature, sent.temperature)
        if sent.effort != asked.effort:
            put(opened(members, "output_config"), "effort", asked.effort, sent.effort)
        if sent.thinking != asked.thinking and sent.thinking in THINKING_OFF:
            members["thinking"] = {"type": sent.thinking}  # it takes none of the other members
        elif (sent.thinking, sent.thinking_budget) != (asked.thinking, asked.thinking_budget):
            put(opened(members, "thinking"), "type", asked.thinking, sent.thinking)
            put(opened(members, "thinking"), "budget_tokens", asked.thinking_budget, sent.thinking_budget)

    def read(self, event: Json, outcome: ReplySummary) -> None:
        kind, delta = event.get("type"), obj(event.get("delta"))
        if kind == "error":
            outcome.error = event
        outcome.text_bytes += bodies.size(delta.get("text"), delta.get("thinking"), delta.get("partial_json"))
        outcome.has_content = outcome.has_content or kind in ("content_block_delta", "content_block_stop", "message")
        if reason := delta.get("stop_reason") or event.get("stop_reason"):
            outcome.cut_by_cap = reason in _CUT_REASONS
        outcome.finished = outcome.finished or kind in ("message_stop", "message")
        if usage := obj(event.get("usage") or obj(event.get("message")).get("usage")):
            outcome.usage = _merged(outcome.usage or Usage(), usage)
            outcome.output_counted = kind != "message_start"
            if compactions := [each for each in objects(usage.get("iterations")) if each.get("type") == "compaction"]:
                outcome.side_usage = reduce(Usage.plus, (_merged(Usage(), each) for each in compactions))

    def error_event(self, message: str) -> bytes:
        error = {"type": "error", "error": {"type": "api_error", "message": message}}
        return b"event: error\ndata: " + bodies.encode(error) + b"\n\n"


def _merged(before: Usage, usage: Json) -> Usage:
    """A stream's figures are totals so far, and a later event may leave some of them out."""

    def latest(name: str, earlier: int) -> int:
        return earlier if usage.get(name) is None else count(usage[name])

    cached = latest("cache_read_input_tokens", before.cached)
    written = latest("cache_creation_input_tokens", before.cache_written)
    fresh = latest("input_tokens", before.input - before.cached - before.cache_written)
    thinking = count(obj(usage.get("output_tokens_details")).get("thinking_tokens")) or before.reasoning
    return Usage(fresh + cached + written, latest("output_tokens", before.output), cached, written, thinking)
