"""Gemini's generateContent and embeddings. The service takes camelCase and snake_case at every level."""

from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs, Needs
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.bodies import ABSENT, Json, count, obj, objects, opened, put
from swarmgate.dialects.prompts import Messages, Part
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary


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


class _Embedding(Struct, gc=False):
    content: Part | None = None
    requests: "list[_Embedding]" = []


_body = bodies.decoder_of(_Body)
_embedding = bodies.decoder_of(_Embedding)
_requests = bodies.decoder_of(list[dict[str, Raw]])


class Gemini(Format):
    errors_like = "gemini"
    path = "generateContent"
    signature_keys = (b'"thoughtSignature"', b'"continuationToken"')

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body, body)
        config = call.generationConfig or call.generation_config or _Generation()
        thinking = config.thinkingConfig or config.thinking_config or _Thinking()
        level = (thinking.thinkingLevel or thinking.thinking_level or "").lower()
        knobs = Knobs(
            wire.model_name(None, model_in_path),
            effort=level if level and level != "thinking_level_unspecified" else None,
            thinking_budget=thinking.thinking_budget if thinking.thinkingBudget is None else thinking.thinkingBudget,
            max_tokens=wire.usable_cap(config.maxOutputTokens or config.max_output_tokens),
            temperature=config.temperature,
        )
        answers = config.candidateCount or config.candidate_count or 1
        penalties = (config.presencePenalty, config.presence_penalty, config.frequencyPenalty, config.frequency_penalty)
        needs = Needs(answers if answers > 1 else None, penalties=any(penalties))
        contents = call.contents if isinstance(call.contents, list) else [call.contents]
        reference = call.continuationToken or call.continuation_token or call.cachedContent or call.cached_content
        head = call.systemInstruction or call.system_instruction, call.tools
        prompt = Messages(len(body), head, contents, reference)
        return ModelRequest(body, knobs, prompt, stream_in_path, needs)

    def turn_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        thinking_changed = (asked.effort, asked.thinking_budget) != (sent.effort, sent.thinking_budget)
        if not thinking_changed and (asked.max_tokens, asked.temperature) == (sent.max_tokens, sent.temperature):
            return  # the model is in the URL
        config = opened(members, _spelling(members, "generation_config", "generationConfig"))
        put(config, _spelling(config, "max_output_tokens", "maxOutputTokens"), asked.max_tokens, sent.max_tokens)
        put(config, "temperature", asked.temperature, sent.temperature)
        if thinking_changed:
            thinking = opened(config, _spelling(config, "thinking_config", "thinkingConfig"))
            levels = [effort and effort.upper() for effort in (asked.effort, sent.effort)]
            put(thinking, _spelling(thinking, "thinking_level", "thinkingLevel"), *levels)
            budget = _spelling(thinking, "thinking_budget", "thinkingBudget")
            put(thinking, budget, asked.thinking_budget, sent.thinking_budget)

    def read(self, event: Json, outcome: ReplySummary) -> None:
        if event.get("error"):
            outcome.error = event
        if obj(event.get("promptFeedback")).get("blockReason"):
            outcome.finished = True
        for candidate in objects(event.get("candidates")):
            parts = objects(obj(candidate.get("content")).get("parts"))
            outcome.text_bytes += bodies.size(*(part.get("text") for part in parts))
            outcome.has_content = outcome.has_content or any(part != {"text": ""} for part in parts)
            if reason := candidate.get("finishReason"):
                outcome.finished, outcome.cut_by_cap = True, outcome.cut_by_cap or reason == "MAX_TOKENS"
        if usage := obj(event.get("usageMetadata")):
            thoughts = count(usage.get("thoughtsTokenCount"))
            prompt = count(usage.get("promptTokenCount")) + count(usage.get("toolUsePromptTokenCount"))
            cached = min(prompt, count(usage.get("cachedContentTokenCount")))
            outcome.usage = Usage(prompt, count(usage.get("candidatesTokenCount")) + thoughts, cached, 0, thoughts)

    def error_event(self, message: str) -> bytes:
        error = {"code": 502, "message": message, "status": "UNAVAILABLE"}
        return b"data: " + bodies.encode({"error": error}) + b"\r\n\r\n"


class GeminiEmbeddings(Gemini):
    path = "embedContent"

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_embedding, body)
        contents = [request.content for request in (call, *call.requests) if request.content]
        knobs = Knobs(wire.model_name(None, model_in_path), max_tokens=0)
        return ModelRequest(body, knobs, Messages(len(body), (), contents), generates=False)

    def turn_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        """The body may name the model too, once for each text, and must agree with the URL."""
        if "requests" in members:
            members["requests"] = bodies.decode(_requests, members["requests"])
        for request in (members, *members.get("requests", ())):
            if "model" in request:
                request["model"] = f"models/{sent.model}"


def _spelling(members: dict[str, Any], snake: str, camel: str) -> str:
    return snake if snake in members else camel
