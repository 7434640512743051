"""Anthropic's Messages."""

from itertools import islice
from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.cost import Usage
from swarmgate.core.knobs import THINKING_OFF, Knobs, Needs, bounded_knobs
from swarmgate.core.prices import HOUR_CACHE_WRITES, NO_UNITS, SHORT_CACHE_WRITES, US_ONLY, WEB_SEARCHES
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.bodies import (
    ABSENT,
    Json,
    as_object,
    editable_object,
    has_value,
    objects_in,
    token_count,
    write_if_changed,
)
from swarmgate.dialects.errors import message_in
from swarmgate.dialects.parts import Part, last_effort_in
from swarmgate.dialects.prompts import MessagePrompt
from swarmgate.dialects.wire import SIDE_USAGES_MAX, Format, ModelRequest, ReplySummary, SideUsage

CUT_BY_CAP_REASONS = ("max_tokens", "model_context_window_exceeded")


class Mode(Struct, gc=False):
    """A setting that is chosen by its `type`: `thinking`, or `tool_choice`."""

    type: str | None = None
    budget_tokens: int | None = None


class OutputConfig(Struct, gc=False):
    effort: str | None = None


class _Continuation(Struct, gc=False):
    """How a call names the one that it continues: `thread` has the id, and `resumption` the token."""

    previous_message_id: Raw = ABSENT
    token: Raw = ABSENT


class _Body(Struct, gc=False):
    """The members of a request that the gateway reads. Decoding skips all others."""

    model: str | None = None
    messages: list[Part] = []
    system: Raw = ABSENT
    tools: Raw = ABSENT
    stream: bool | None = None
    max_tokens: int | None = None
    thinking: Mode | None = None
    output_config: OutputConfig | None = None
    tool_choice: Mode | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    thread: _Continuation | None = None
    resumption: _Continuation | None = None
    fallback_credit_token: Raw = ABSENT
    container: Raw = ABSENT
    speed: Raw = ABSENT
    inference_geo: Raw = ABSENT


_body_decoder = bodies.decoder_of(_Body)
_NO_MODE = Mode()
_NO_CONTINUATION = _Continuation()


class AnthropicMessages(Format):
    """Anthropic's Messages API."""

    errors_like = "anthropic"
    path = "messages"
    ping = b'event: ping\ndata: {"type": "ping"}\n\n'
    signature_keys = (b'"signature"', b'"data"', b'"id"', b'"token"', b'"file_id"')

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body_decoder, body)
        thinking = call.thinking or _NO_MODE
        system_messages = [message for message in call.messages if message.role == "system"]
        effort_in_prompt = last_effort_in(message.output_config for message in system_messages)
        knobs = bounded_knobs(
            wire.model_name(call.model, model_in_path),
            effort=effort_in_prompt or (call.output_config.effort if call.output_config else None),
            thinking=thinking.type,
            thinking_budget=thinking.budget_tokens,
            max_tokens=call.max_tokens,
            temperature=call.temperature,
            # Its own `service_tier` chooses between capacities that cost the same. Its speed sets the price.
            service_tier=wire.tier_name(call.speed),
        )
        needs = Needs(
            forced_tool=(call.tool_choice or _NO_MODE).type in ("any", "tool"),
            sampling=call.top_p is not None or call.top_k is not None,
            prefill=bool(call.messages) and call.messages[-1].role == "assistant",
            system_messages=bool(system_messages),
            effort_in_prompt=effort_in_prompt is not None,
            fast_speed=knobs.service_tier == "fast",
        )
        previous_message = (call.thread or _NO_CONTINUATION).previous_message_id
        resumption_token = (call.resumption or _NO_CONTINUATION).token
        earlier_call = next(filter(has_value, (previous_message, resumption_token, call.fallback_credit_token)), ABSENT)
        head = (call.system, call.tools)
        reference = earlier_call or call.container
        prompt = MessagePrompt(len(body), head, call.messages, reference, history_on_server=has_value(previous_message))
        return ModelRequest(
            body,
            knobs,
            prompt,
            stream_in_path or bool(call.stream),
            needs,
            resumes=bool(earlier_call),
            fixed_knobs=("service_tier", "effort") if effort_in_prompt else ("service_tier",),
            units={US_ONLY: 1} if wire.tier_name(call.inference_geo) == "us" else NO_UNITS,
        )

    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        write_if_changed(members, "model", asked.model, sent.model)
        write_if_changed(members, "max_tokens", asked.max_tokens, sent.max_tokens)
        write_if_changed(members, "temperature", asked.temperature, sent.temperature)
        if sent.effort != asked.effort:
            write_if_changed(editable_object(members, "output_config"), "effort", asked.effort, sent.effort)
        write_thinking(members, asked, sent)
        may_stop_thinking = (sent.thinking, sent.model) != (asked.thinking, asked.model)
        if may_stop_thinking and sent.thinking in (None, *THINKING_OFF):
            _drop_edits_of_thinking(members)

    def write_tier(self, members: dict[str, Any], asked: str | None, sent: str | None) -> None:
        """Its tier is its speed, which is only ever taken away."""
        if sent is None:
            members.pop("speed", None)

    def read(self, event: Json, summary: ReplySummary) -> None:
        kind = event.get("type")
        delta = as_object(event.get("delta"))
        if kind == "error":
            summary.error = event
        summary.text_bytes += bodies.utf8_size(delta.get("text"), delta.get("thinking"), delta.get("partial_json"))
        summary.has_content = summary.has_content or kind in ("content_block_delta", "content_block_stop", "message")
        blocks = [delta, as_object(event.get("content_block")), *objects_in(event.get("content"))]
        summary.note_answer(any(map(_is_answer, blocks)))
        if reason := delta.get("stop_reason") or event.get("stop_reason"):
            summary.cut_by_cap = reason in CUT_BY_CAP_REASONS
        summary.finished = summary.finished or kind in ("message_stop", "message")
        message = as_object(event.get("message")) or event
        summary.note_model(message.get("model"))
        usage = as_object(message.get("usage"))
        if not usage:
            return
        summary.usage = _updated_usage(summary.usage or Usage(), usage)
        summary.output_counted = kind != "message_start"
        summary.units.update(_units_in(usage))
        summary.note_tier(usage.get("speed"))
        if place := usage.get("inference_geo"):
            summary.units[US_ONLY] = int(place == "us")
        if iterations := objects_in(usage.get("iterations")):
            _read_iterations(iterations, summary)

    def error_event(self, message: str) -> bytes:
        error = {"type": "error", "error": {"type": "api_error", "message": message}}
        return b"event: error\ndata: " + bodies.encode(error) + b"\n\n"

    def failure_event(self, error: Json, *, may_retry: bool) -> bytes:
        inner = as_object(error.get("error")) or {"type": "api_error", "message": message_in(error)}
        return b"event: error\ndata: " + bodies.encode({"type": "error", "error": inner}) + b"\n\n"


MESSAGES = AnthropicMessages()  # every API that carries the format has this one, by which the others know it


def write_thinking(members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
    if sent.thinking != asked.thinking and sent.thinking in THINKING_OFF:
        # The whole object is replaced, because these modes take no other member.
        members["thinking"] = {"type": sent.thinking}
    elif sent.thinking != asked.thinking or sent.thinking_budget != asked.thinking_budget:
        thinking = editable_object(members, "thinking")
        write_if_changed(thinking, "type", asked.thinking, sent.thinking)
        write_if_changed(thinking, "budget_tokens", asked.thinking_budget, sent.thinking_budget)


def _read_iterations(iterations: list[Json], summary: ReplySummary) -> None:
    """The totals of `usage` are only those of the model that answered, and leave out compactions and advisors."""
    fallback = next((each.get("model") for each in iterations if each.get("type") == "fallback_message"), None)
    summary.note_model(fallback)  # A stream's first event may have named the model that then declined.

    def is_billed_apart(iteration: Json) -> bool:
        if iteration.get("type") != "message":
            return iteration.get("type") != "fallback_message"
        has_declined = bool(fallback) and iteration.get("model") not in (None, fallback)
        return has_declined and bool(iteration.get("output_tokens"))  # To decline before any output is free.

    summary.side_usages = [_side_usage(each) for each in islice(filter(is_billed_apart, iterations), SIDE_USAGES_MAX)]


def _drop_edits_of_thinking(members: dict[str, Any]) -> None:
    """A call that does not think may not say how its thinking is to be cleared."""
    management = as_object(bodies.decode_or_none(members.get("context_management", ABSENT)))
    edits = objects_in(management.get("edits"))
    kept = [edit for edit in edits if not str(edit.get("type")).startswith("clear_thinking")]
    if len(kept) == len(edits):
        return
    if kept or len(management) > 1:
        members["context_management"] = management | {"edits": kept}
    else:
        del members["context_management"]


def _side_usage(iteration: Json) -> SideUsage:
    return SideUsage(_updated_usage(Usage(), iteration), _units_in(iteration), wire.name_in(iteration.get("model")))


def _units_in(usage: Json) -> dict[str, float]:
    writes = as_object(usage.get("cache_creation"))
    counts = {
        HOUR_CACHE_WRITES: writes.get("ephemeral_1h_input_tokens"),
        SHORT_CACHE_WRITES: writes.get("ephemeral_5m_input_tokens"),
        WEB_SEARCHES: as_object(usage.get("server_tool_use")).get("web_search_requests"),
    }
    return {name: token_count(count) for name, count in counts.items() if count}


def _updated_usage(before: Usage, usage: Json) -> Usage:
    """A stream reports totals so far, and a later event may leave some out. Those keep their value from `before`."""

    def latest(name: str, earlier: int) -> int:
        return earlier if usage.get(name) is None else token_count(usage[name])

    cached = latest("cache_read_input_tokens", before.cached)
    cache_written = latest("cache_creation_input_tokens", before.cache_written)
    # Anthropic's `input_tokens` leaves out cache reads and writes, while our `input` includes them.
    uncached = latest("input_tokens", before.input - before.cached - before.cache_written)
    return Usage(
        input=uncached + cached + cache_written,
        output=latest("output_tokens", before.output),
        cached=cached,
        cache_written=cache_written,
        reasoning=token_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")) or before.reasoning,
    )


def _is_answer(block: Json) -> bool:
    """`block` may also be a stream's delta. Calls of tools have an `input`, whole or in part."""
    return bool(block.get("text")) or "input" in block or "partial_json" in block
