"""Gemini's Interactions."""

from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.knobs import Knobs, Needs, bounded_knobs
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.bodies import ABSENT, Json, as_object, editable_object, has_value, write_if_changed
from swarmgate.dialects.gemini_usage import read_interaction_usage
from swarmgate.dialects.parts import Part, one_message
from swarmgate.dialects.prompts import MessagePrompt
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary

_UNFINISHED = ("queued", "in_progress")
_OPENING_EVENTS = ("interaction.created", "interaction.status_update", "step.start")


class _Generation(Struct, gc=False):
    max_output_tokens: int | None = None
    thinking_level: str | None = None
    temperature: float | None = None
    top_p: float | None = None


class _Body(Struct, gc=False):
    """The members of a request that the gateway reads. Decoding skips all others."""

    model: str | None = None
    agent: str | None = None  # one of Google's own, in place of a model
    input: list[Part] | Part | str | None = None
    system_instruction: Raw = ABSENT
    tools: Raw = ABSENT
    generation_config: _Generation | None = None
    stream: bool | None = None
    background: bool | None = None
    service_tier: Raw = ABSENT
    previous_interaction_id: Raw = ABSENT
    continuation_token: Raw = ABSENT
    cached_content: Raw = ABSENT


_body_decoder = bodies.decoder_of(_Body)


class Interactions(Format):
    """Google's Interactions API."""

    errors_like = "gemini"
    path = "interactions"
    operation = "generate_content"
    signature_keys = (b'"id"', b'"signature"', b'"continuation_token"')
    keeps_history = True
    error_event_raises = False

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body_decoder, body)
        config = call.generation_config or _Generation()
        knobs = bounded_knobs(
            wire.model_name(call.model or call.agent, None).removeprefix("models/"),
            effort=config.thinking_level and config.thinking_level.lower(),
            max_tokens=config.max_output_tokens,
            temperature=config.temperature,
            service_tier=wire.tier_name(call.service_tier),
        )
        if isinstance(call.input, str):
            steps = one_message(Raw(bodies.encode(call.input)))
        else:
            steps = [call.input] if isinstance(call.input, Part) else call.input or []
        references = (call.previous_interaction_id, call.continuation_token, call.cached_content)
        reference = next(filter(has_value, references), ABSENT)
        head = (call.system_instruction, call.tools)
        history_on_server = has_value(call.previous_interaction_id)
        prompt = MessagePrompt(len(body), head, steps, reference, history_on_server=history_on_server)
        fixed_knobs = ("thinking_budget",) if call.model else ("thinking_budget", "effort", "max_tokens")
        needs = Needs(sampling=config.top_p is not None)
        return ModelRequest(
            body,
            knobs,
            prompt,
            bool(call.stream),
            needs,
            fixed_knobs=fixed_knobs,
            outlives_its_stream=bool(call.background),
        )

    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        names_agent = not has_value(members.get("model", ABSENT))
        write_if_changed(members, "agent" if names_agent else "model", asked.model, sent.model)
        if (sent.effort, sent.max_tokens, sent.temperature) != (asked.effort, asked.max_tokens, asked.temperature):
            config = editable_object(members, "generation_config")
            write_if_changed(config, "thinking_level", asked.effort, sent.effort)
            write_if_changed(config, "max_output_tokens", asked.max_tokens, sent.max_tokens)
            write_if_changed(config, "temperature", asked.temperature, sent.temperature)

    def read(self, event: Json, summary: ReplySummary) -> None:
        kind = event.get("event_type")
        # Some events of a stream wrap the interaction. A whole reply is the interaction itself.
        interaction = as_object(event.get("interaction")) or event
        if event.get("error"):
            summary.error = event
        elif kind not in _OPENING_EVENTS:
            summary.has_content = True
        summary.text_bytes += bodies.utf8_size(as_object(event.get("delta")).get("text"))
        summary.note_model(interaction.get("model"))
        summary.note_tier(interaction.get("service_tier"))
        status = interaction.get("status")
        if status in _UNFINISHED:
            summary.in_background = not kind
        elif status or kind == "interaction.completed":
            summary.finished = True
            summary.cut_by_cap = status == "incomplete"
        if usage := as_object(interaction.get("usage")):
            read_interaction_usage(usage, summary)

    def error_event(self, message: str) -> bytes:
        error = {"event_type": "error", "error": {"code": "unavailable", "message": message}}
        return b"event: error\ndata: " + bodies.encode(error) + b"\n\n"
