"""OpenAI's Responses."""

from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.knobs import Knobs, Needs, bounded_knobs
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.bodies import ABSENT, Json, as_object, editable_object, has_value, objects_in, write_if_changed
from swarmgate.dialects.errors import message_in
from swarmgate.dialects.framing import COMMENT
from swarmgate.dialects.openai_usage import cache_seconds_asked, read_billing, read_tool_use
from swarmgate.dialects.parts import Part, last_effort_in, one_message
from swarmgate.dialects.prompts import MessagePrompt
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary

# These events carry none of the answer.
_OPENING_EVENTS = (
    "response.created",
    "response.queued",
    "response.in_progress",
    "response.output_item.added",
    "response.content_part.added",
    "keepalive",
)
_FINAL_CODES = ("context_length_exceeded", "insufficient_quota")
_CLOSING_EVENTS = ("response.completed", "response.incomplete")


class _Experimental(Struct, gc=False):
    persistent: Raw = ABSENT


class _Reasoning(Struct, gc=False):
    effort: str | None = None
    experimental: _Experimental | None = None


class _Body(Struct, gc=False):
    """The members of a request that the gateway reads. Decoding skips all others."""

    model: str | None = None
    input: list[Part] | str | None = None
    instructions: Raw = ABSENT
    tools: Raw = ABSENT
    prompt: Raw = ABSENT
    stream: bool | None = None
    background: bool | None = None
    max_output_tokens: int | None = None
    reasoning: _Reasoning | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_logprobs: int | None = None
    previous_response_id: Raw = ABSENT
    conversation: Raw = ABSENT
    service_tier: Raw = ABSENT
    prompt_cache_options: Raw = ABSENT


_body_decoder = bodies.decoder_of(_Body)
STORED_PROMPT = "stored-prompt"  # stands for the model of a call that leaves the choice to a stored prompt


class Responses(Format):
    """OpenAI's Responses API."""

    errors_like = "openai"
    path = "responses"
    ping = COMMENT
    signature_keys = (b'"id"', b'"encrypted_content"', b'"file_id"', b'"container_id"')
    keeps_history = True
    fixed_knobs: tuple[str, ...] = ()

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body_decoder, body)
        model_in_body = call.model
        if not model_in_body and has_value(call.prompt):
            model_in_body = STORED_PROMPT
        items = one_message(Raw(bodies.encode(call.input))) if isinstance(call.input, str) else call.input or []
        updates = [
            item.reasoning for item in items if item.type == "configuration_update" and has_value(item.reasoning)
        ]
        knobs = bounded_knobs(
            wire.model_name(model_in_body, model_in_path),
            effort=last_effort_in(updates) or (call.reasoning.effort if call.reasoning else None),
            max_tokens=call.max_output_tokens,
            temperature=call.temperature,
            service_tier=wire.tier_name(call.service_tier),
        )
        history = call.previous_response_id if has_value(call.previous_response_id) else call.conversation
        history_on_server = has_value(history)
        head = (call.instructions, call.tools)
        reference = history if history_on_server else call.prompt
        prompt = MessagePrompt(len(body), head, items, reference, history_on_server=history_on_server)
        needs = Needs(sampling=call.top_p is not None or bool(call.top_logprobs), effort_in_prompt=bool(updates))
        fixed_knobs = self.fixed_knobs
        if updates or _is_persistent(call.reasoning):
            fixed_knobs = (*fixed_knobs, "effort")
        return ModelRequest(
            body,
            knobs,
            prompt,
            bool(call.stream),
            needs,
            fixed_knobs=fixed_knobs,
            cache_seconds=cache_seconds_asked(call.prompt_cache_options),
            outlives_its_stream=bool(call.background),
        )

    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        write_if_changed(members, "model", asked.model, sent.model)
        write_if_changed(members, "max_output_tokens", asked.max_tokens, sent.max_tokens)
        write_if_changed(members, "temperature", asked.temperature, sent.temperature)
        if sent.effort != asked.effort:
            write_if_changed(editable_object(members, "reasoning"), "effort", asked.effort, sent.effort)

    def read(self, event: Json, summary: ReplySummary) -> None:
        kind = event.get("type")
        # An event of a stream has a `type`, and wraps the response. A whole reply is the response itself.
        response = as_object(event.get("response")) if kind else event
        if kind == "error" or event.get("error") or response.get("error"):
            summary.error = {"error": response.get("error") or event.get("error") or event}
        elif kind not in _OPENING_EVENTS:
            summary.has_content = True
        summary.text_bytes += bodies.utf8_size(event.get("delta"))
        items = [as_object(event.get("item")), *objects_in(response.get("output"))]
        summary.note_answer(any(map(_is_answer, items)))
        status = response.get("status")
        if status:
            # A stream's work ends with the stream, unless the caller asked for it to run in the background.
            outlives_the_reply = not kind or bool(response.get("background"))
            summary.in_background = outlives_the_reply and status in ("queued", "in_progress")
        if status in ("completed", "incomplete", "cancelled") or kind in _CLOSING_EVENTS:
            summary.finished = True
            summary.cut_by_cap = as_object(response.get("incomplete_details")).get("reason") == "max_output_tokens"
        read_billing(response, as_object(response.get("usage")), summary, "input_tokens", "output_tokens")
        read_tool_use(response, summary)
        if not kind and not summary.usage:
            summary.text_bytes += _size_of_output(response)

    def error_event(self, message: str) -> bytes:
        # The event has both shapes. The flat one is documented, but the SDK raises only for a nested `error`.
        error = {"code": "server_error", "message": message, "param": None}
        return b"event: error\ndata: " + bodies.encode({"type": "error", **error, "error": error}) + b"\n\n"

    def failure_event(self, error: Json, *, may_retry: bool) -> bytes:
        """Coding agents go by the code, and know only a few. The SDK raises only for an `error` at the top."""
        own_code = as_object(error.get("error")).get("code")
        usual_code = "rate_limit_exceeded" if may_retry else "invalid_prompt"
        inner = {"code": own_code if own_code in _FINAL_CODES else usual_code, "message": message_in(error)}
        response = {"id": "resp_failed", "object": "response", "status": "failed", "output": [], "error": inner}
        event = {"type": "response.failed", "sequence_number": 0, "response": response, "error": inner}
        return b"event: response.failed\ndata: " + bodies.encode(event) + b"\n\n"


class Compaction(Responses):
    """A request to shorten a conversation's history. It takes no knob but the model."""

    path = "responses/compact"
    fixed_knobs = ("effort", "max_tokens", "temperature", "service_tier")


def _size_of_output(response: Json) -> int:
    items = objects_in(response.get("output"))
    texts = (part.get("text") for item in items for part in objects_in(item.get("content")))
    return bodies.utf8_size(*texts, *(item.get("arguments") for item in items))


def _is_answer(item: Json) -> bool:
    if item.get("type") == "message":
        return any(part.get("text") or part.get("refusal") for part in objects_in(item.get("content")))
    return item.get("type") not in (None, "reasoning")


def _is_persistent(reasoning: _Reasoning | None) -> bool:
    """Such reasoning takes no effort."""
    return bool(reasoning and reasoning.experimental and reasoning.experimental.persistent)
