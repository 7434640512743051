"""Gemini's generateContent and embeddings. The service takes camelCase and snake_case at every level."""

from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.knobs import Knobs, Needs, bounded_knobs, bounded_number
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.bodies import (
    ABSENT,
    Json,
    as_object,
    editable_object,
    objects_in,
    write_if_changed,
)
from swarmgate.dialects.gemini_usage import read_searches, read_usage_metadata
from swarmgate.dialects.parts import Part
from swarmgate.dialects.prompts import MessagePrompt
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary

_CUT_BY_CAP = ("MAX_TOKENS", 2)  # Vertex's older SDK asks for its enums as numbers.


class _Thinking(Struct, gc=False):
    thinkingLevel: str | None = None
    thinking_level: str | None = None
    thinkingBudget: int | None = None
    thinking_budget: int | None = None


class _Generation(Struct, gc=False):
    maxOutputTokens: int | None = None
    max_output_tokens: int | None = None
    thinkingConfig: _Thinking | None = None
    thinking_config: _Thinking | None = None
    candidateCount: int | None = None
    candidate_count: int | None = None
    presencePenalty: float | None = None
    presence_penalty: float | None = None
    frequencyPenalty: float | None = None
    frequency_penalty: float | None = None
    temperature: float | None = None


class _Body(Struct, gc=False):
    """The members of a request that the gateway reads. Decoding skips all others."""

    contents: list[Part] | Part = []
    systemInstruction: Raw = ABSENT
    system_instruction: Raw = ABSENT
    tools: Raw = ABSENT
    generationConfig: _Generation | None = None
    generation_config: _Generation | None = None
    cachedContent: Raw = ABSENT
    cached_content: Raw = ABSENT
    continuationToken: Raw = ABSENT
    continuation_token: Raw = ABSENT
    serviceTier: Raw = ABSENT
    service_tier: Raw = ABSENT


class _Embedding(Struct, gc=False):
    """A request for one embedding, or for a batch of them."""

    content: Part | None = None
    requests: "list[_Embedding]" = []


_body_decoder = bodies.decoder_of(_Body)
_embedding_decoder = bodies.decoder_of(_Embedding)
_requests_decoder = bodies.decoder_of(list[dict[str, Raw]])


class Gemini(Format):
    """Google's generateContent."""

    errors_like = "gemini"
    path = "generateContent"
    ping = b"\n\n"  # a comment would make its SDK for Node lose the answer
    operation = "generate_content"
    signature_keys = (b'"thoughtSignature"', b'"continuationToken"')

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body_decoder, body)
        config = call.generationConfig or call.generation_config or _Generation()
        thinking = config.thinkingConfig or config.thinking_config or _Thinking()
        level = (thinking.thinkingLevel or thinking.thinking_level or "").lower()
        knobs = bounded_knobs(
            wire.model_name(None, model_in_path),
            effort=level if level and level != "thinking_level_unspecified" else None,
            thinking_budget=thinking.thinking_budget if thinking.thinkingBudget is None else thinking.thinkingBudget,
            max_tokens=config.maxOutputTokens or config.max_output_tokens,
            temperature=config.temperature,
            service_tier=wire.tier_name(call.serviceTier or call.service_tier),
        )
        answers = config.candidateCount or config.candidate_count or 1
        penalties = (config.presencePenalty, config.presence_penalty, config.frequencyPenalty, config.frequency_penalty)
        needs = Needs(answers=bounded_number(answers) if answers > 1 else None, penalties=any(penalties))
        contents = call.contents if isinstance(call.contents, list) else [call.contents]
        reference = call.continuationToken or call.continuation_token or call.cachedContent or call.cached_content
        head = (call.systemInstruction or call.system_instruction, call.tools)
        prompt = MessagePrompt(len(body), head, contents, reference)
        return ModelRequest(body, knobs, prompt, stream_in_path, needs)

    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        thinking_changed = asked.effort != sent.effort or asked.thinking_budget != sent.thinking_budget
        if not thinking_changed and asked.max_tokens == sent.max_tokens and asked.temperature == sent.temperature:
            return  # Only the model has changed, and that is named in the URL.
        config = editable_object(members, _spelling_in(members, "generation_config", "generationConfig"))
        cap_name = _spelling_in(config, "max_output_tokens", "maxOutputTokens")
        write_if_changed(config, cap_name, asked.max_tokens, sent.max_tokens)
        write_if_changed(config, "temperature", asked.temperature, sent.temperature)
        if thinking_changed:
            thinking = editable_object(config, _spelling_in(config, "thinking_config", "thinkingConfig"))
            level_name = _spelling_in(thinking, "thinking_level", "thinkingLevel")
            write_if_changed(thinking, level_name, _thinking_level(asked), _thinking_level(sent))
            budget_name = _spelling_in(thinking, "thinking_budget", "thinkingBudget")
            write_if_changed(thinking, budget_name, asked.thinking_budget, sent.thinking_budget)

    def write_tier(self, members: dict[str, Any], asked: str | None, sent: str | None) -> None:
        write_if_changed(members, _spelling_in(members, "service_tier", "serviceTier"), asked, sent)

    def read(self, event: Json, summary: ReplySummary) -> None:
        if event.get("error"):
            summary.error = event
        if as_object(event.get("promptFeedback")).get("blockReason"):
            summary.note_answer(False)
            summary.finished = True
        summary.note_model(event.get("modelVersion"))
        for candidate in objects_in(event.get("candidates")):
            read_searches(candidate, summary)
            parts = objects_in(as_object(candidate.get("content")).get("parts"))
            summary.text_bytes += bodies.utf8_size(*(part.get("text") for part in parts))
            summary.has_content = summary.has_content or any(part != {"text": ""} for part in parts)
            summary.note_answer(any(map(_is_answer, parts)))
            if reason := candidate.get("finishReason"):
                summary.finished = True
                summary.cut_by_cap = summary.cut_by_cap or reason in _CUT_BY_CAP
        if usage := as_object(event.get("usageMetadata")):
            read_usage_metadata(usage, summary)

    def error_event(self, message: str) -> bytes:
        error = {"code": 502, "message": message, "status": "UNAVAILABLE"}
        return b"data: " + bodies.encode({"error": error}) + b"\r\n\r\n"

    def failure_event(self, error: Json, *, may_retry: bool) -> bytes:
        """Its SDKs raise only for bare JSON."""
        return bodies.encode(error)


class GeminiEmbeddings(Gemini):
    """Google's embedContent and batchEmbedContents."""

    path = "embedContent"
    operation = "embeddings"

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_embedding_decoder, body)
        contents = [request.content for request in (call, *call.requests) if request.content]
        knobs = Knobs(wire.model_name(None, model_in_path), max_tokens=0)
        return ModelRequest(body, knobs, MessagePrompt(len(body), (), contents), generates=False)

    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        """The body may name the model too, once for each text, and must agree with the URL."""
        if "requests" in members:
            members["requests"] = bodies.decode(_requests_decoder, members["requests"])
        for request in (members, *members.get("requests", ())):
            if "model" in request:
                request["model"] = f"models/{sent.model}"


def _spelling_in(members: dict[str, Any], snake_case: str, camel_case: str) -> str:
    """The spelling that the caller used for a member, so that a step does not add the other one beside it."""
    return snake_case if snake_case in members else camel_case


def _thinking_level(knobs: Knobs) -> str | None:
    """Gemini calls an effort a thinking level, and writes it in capitals."""
    return None if knobs.effort is None else knobs.effort.upper()


def _is_answer(part: Json) -> bool:
    return not part.get("thought") and any(value for name, value in part.items() if name != "thoughtSignature")
