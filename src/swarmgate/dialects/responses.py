"""OpenAI's Responses."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from swarmgate.core.knobs import Knobs, Needs
from swarmgate.dialects.chat import model_name, read_usage, usable_cap
from swarmgate.dialects.prompts import Messages, Part, one_message
from swarmgate.dialects.wire import (
    ABSENT,
    Format,
    Json,
    ModelRequest,
    Outcome,
    decode,
    encode,
    obj,
    opened,
    present,
    put,
    size,
)

_OPENING_EVENTS = (
    "response.created",
    "response.queued",
    "response.in_progress",
    "response.output_item.added",
    "response.content_part.added",
    "keepalive",
)


class _Reasoning(Struct, gc=False):
    effort: str | None = None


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
    previous_response_id: Raw = ABSENT
    conversation: Raw = ABSENT


_body = msgspec.json.Decoder(_Body)
STORED_PROMPT = "stored-prompt"  # stands for the model of a call that leaves the choice to a stored prompt


class Responses(Format):
    errors_like = "openai"
    path = "responses"
    seal_keys = (b'"id"',)

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = decode(_body, body)
        model = model_name(call.model or (STORED_PROMPT if present(call.prompt) else None), model_in_path)
        effort = call.reasoning.effort if call.reasoning else None
        knobs = Knobs(model, effort, None, None, usable_cap(call.max_output_tokens), call.temperature)
        items = one_message(Raw(encode(call.input))) if isinstance(call.input, str) else call.input or []
        history = call.previous_response_id if present(call.previous_response_id) else call.conversation
        reference = history if present(history) else call.prompt
        prompt = Messages(
            len(body), (call.instructions, call.tools), items, reference, history_on_server=present(history)
        )
        return ModelRequest(body, knobs, prompt, bool(call.stream), Needs(sampling=call.top_p is not None))

    def turn_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        put(members, "model", asked.model, sent.model)
        put(members, "max_output_tokens", asked.max_tokens, sent.max_tokens)
        put(members, "temperature", asked.temperature, sent.temperature)
        if sent.effort != asked.effort:
            put(opened(members, "reasoning"), "effort", asked.effort, sent.effort)

    def read(self, event: Json, outcome: Outcome) -> None:
        kind = event.get("type")
        response = obj(event.get("response")) if kind else event
        if kind == "error" or event.get("error") or response.get("error"):
            outcome.error = {"error": response.get("error") or event.get("error") or event}
        elif kind not in _OPENING_EVENTS:
            outcome.has_content = True
        outcome.text_bytes += size(event.get("delta"))
        if response.get("status") in ("completed", "incomplete", "cancelled") or kind in (
            "response.completed",
            "response.incomplete",
        ):
            outcome.finished = True
            outcome.cut_by_cap = obj(response.get("incomplete_details")).get("reason") == "max_output_tokens"
        if usage := obj(response.get("usage")):
            outcome.usage = read_usage(usage, "input_tokens", "output_tokens")

    def error_event(self, message: str) -> bytes:
        # The SDK yields the documented flat event without raising. It raises for the nested `error`.
        error = {"code": "server_error", "message": message, "param": None}
        return b"event: error\ndata: " + encode({"type": "error", **error, "error": error}) + b"\n\n"


class Compaction(Responses):
    path = "responses/compact"
