"""OpenAI's Responses."""

from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.knobs import Knobs, Needs
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.bodies import ABSENT, Json, obj, opened, present, put
from swarmgate.dialects.chat import read_usage
from swarmgate.dialects.prompts import Messages, Part, one_message
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary

_OPENING_EVENTS = (
    "response.created",
    "response.queued",
    "response.in_progress",
    "response.output_item.added",
    "response.content_part.added",
    "keepalive",
)
_CLOSING_EVENTS = ("response.completed", "response.incomplete")


class _Experimental(Struct, gc=False):
    persistent: Raw = ABSENT


class _Reasoning(Struct, gc=False):
    effort: str | None = None
    experimental: _Experimental | None = None


class _Body(Struct, gc=False):
    model: str | None = None
    input: list[Part] | str | None = None
    instructions: Raw = ABSENT
    tools: Raw = ABSENT
    prompt: Raw = ABSENT
    stream: bool | None = None
    max_output_tokens: int | None = None
    reasoning: _Reasoning | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_logprobs: int | None = None
    previous_response_id: Raw = ABSENT
    conversation: Raw = ABSENT


_body = bodies.decoder_of(_Body)
STORED_PROMPT = "stored-prompt"  # stands for the model of a call that leaves the choice to a stored prompt


class Responses(Format):
    errors_like = "openai"
    path = "responses"
    signature_keys = (b'"id"',)
    fixed_knobs: tuple[str, ...] = ()

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body, body)
        model = wire.model_name(call.model or (STORED_PROMPT if present(call.prompt) else None), model_in_path)
        effort = call.reasoning.effort if call.reasoning else None
        knobs = Knobs(model, effort, None, None, wire.usable_cap(call.max_output_tokens), call.temperature)
        items = one_message(Raw(bodies.encode(call.input))) if isinstance(call.input, str) else call.input or []
        history = call.previous_response_id if present(call.previous_response_id) else call.conversation
        head, reference = (call.instructions, call.tools), history if present(history) else call.prompt
        prompt = Messages(len(body), head, items, reference, history_on_server=present(history))
        needs = Needs(sampling=call.top_p is not None or bool(call.top_logprobs))
        fixed = (*self.fixed_knobs, "effort") if _sets_effort_otherwise(call.reasoning, items) else self.fixed_knobs
        return ModelRequest(body, knobs, prompt, bool(call.stream), needs, fixed_knobs=fixed)

    def turn_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        put(members, "model", asked.model, sent.model)
        put(members, "max_output_tokens", asked.max_tokens, sent.max_tokens)
        put(members, "temperature", asked.temperature, sent.temperature)
        if sent.effort != asked.effort:
            put(opened(members, "reasoning"), "effort", asked.effort, sent.effort)

    def read(self, event: Json, outcome: ReplySummary) -> None:
        kind = event.get("type")
        response = obj(event.get("response")) if kind else event
        if kind == "error" or event.get("error") or response.get("error"):
            outcome.error = {"error": response.get("error") or event.get("error") or event}
        elif kind not in _OPENING_EVENTS:
            outcome.has_content = True
        outcome.text_bytes += bodies.size(event.get("delta"))
        if status := response.get("status"):
            outlives_the_reply = not kind or bool(response.get("background"))  # a stream's work ends with the stream
            outcome.in_background = outlives_the_reply and status in ("queued", "in_progress")
        if status in ("completed", "incomplete", "cancelled") or kind in _CLOSING_EVENTS:
            outcome.finished = True
            outcome.cut_by_cap = obj(response.get("incomplete_details")).get("reason") == "max_output_tokens"
        if usage := obj(response.get("usage")):
            outcome.usage = read_usage(usage, "input_tokens", "output_tokens")

    def error_event(self, message: str) -> bytes:
        # The SDK yields the documented flat event without raising. It raises for the nested `error`.
        error = {"code": "server_error", "message": message, "param": None}
        return b"event: error\ndata: " + bodies.encode({"type": "error", **error, "error": error}) + b"\n\n"


class Compaction(Responses):
    path = "responses/compact"
    fixed_knobs = ("effort", "max_tokens", "temperature")


def _sets_effort_otherwise(reasoning: _Reasoning | None, items: list[Part]) -> bool:
    persistent = bool(reasoning and reasoning.experimental and reasoning.experimental.persistent)
    return persistent or any(item.type == "configuration_update" for item in items)
