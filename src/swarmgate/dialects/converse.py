"""Bedrock's Converse, which is one format for the models of many makers."""

from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs, Needs, bounded_knobs
from swarmgate.core.prices import HOUR_CACHE_WRITES, SHORT_CACHE_WRITES
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.bodies import (
    ABSENT,
    Json,
    as_object,
    editable_object,
    objects_in,
    token_count,
    write_if_changed,
)
from swarmgate.dialects.messages import CUT_BY_CAP_REASONS, MESSAGES, Mode, OutputConfig, write_thinking
from swarmgate.dialects.parts import Part
from swarmgate.dialects.prompts import MessagePrompt
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary

_MAKERS_FIELDS = "additionalModelRequestFields"
_CACHE_WRITES_BY_LIFE = {"1h": HOUR_CACHE_WRITES, "5m": SHORT_CACHE_WRITES}


class _Inference(Struct, gc=False):
    maxTokens: int | None = None
    temperature: float | None = None
    topP: float | None = None


class _MakersFields(Struct, gc=False):
    """Members that go to the model as they are. These are Claude's."""

    thinking: Mode | None = None
    output_config: OutputConfig | None = None
    reasoning_config: Raw = ABSENT  # another spelling of `thinking`


class _Tools(Struct, gc=False):
    tools: Raw = ABSENT
    toolChoice: dict[str, Raw] | None = None


class _Tier(Struct, gc=False):
    type: Raw = ABSENT


class _Body(Struct, gc=False):
    """The members of a request that the gateway reads. Decoding skips all others."""

    messages: list[Part] = []
    system: Raw = ABSENT
    toolConfig: _Tools | None = None
    inferenceConfig: _Inference | None = None
    outputConfig: OutputConfig | None = None
    serviceTier: _Tier | None = None
    additionalModelRequestFields: _MakersFields | None = None


_body_decoder = bodies.decoder_of(_Body)


class Converse(Format):
    """Converse and ConverseStream."""

    errors_like = "bedrock"
    path = "converse"
    signature_keys = (b'"signature"', b'"redactedContent"')

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body_decoder, body)
        inference = call.inferenceConfig or _Inference()
        tools = call.toolConfig or _Tools()
        makers = call.additionalModelRequestFields or _MakersFields()
        thinking = makers.thinking or Mode()
        efforts = (config.effort for config in (makers.output_config, call.outputConfig) if config)
        knobs = bounded_knobs(
            wire.model_name(None, model_in_path),
            effort=next(filter(None, efforts), None),
            thinking=thinking.type,
            thinking_budget=thinking.budget_tokens,
            max_tokens=inference.maxTokens,
            temperature=inference.temperature,
            service_tier=wire.tier_name(call.serviceTier.type) if call.serviceTier else None,
        )
        needs = Needs(
            forced_tool=bool(tools.toolChoice and tools.toolChoice.keys() & {"any", "tool"}),
            sampling=inference.topP is not None,
            prefill=bool(call.messages) and call.messages[-1].role == "assistant",
        )
        fixed_knobs = ("thinking", "thinking_budget", "max_tokens") if makers.reasoning_config else ()
        prompt = MessagePrompt(len(body), (call.system, tools.tools), call.messages)
        return ModelRequest(body, knobs, prompt, stream_in_path, needs, fixed_knobs=fixed_knobs)

    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        if (sent.max_tokens, sent.temperature) != (asked.max_tokens, asked.temperature):
            inference = editable_object(members, "inferenceConfig")
            write_if_changed(inference, "maxTokens", asked.max_tokens, sent.max_tokens)
            write_if_changed(inference, "temperature", asked.temperature, sent.temperature)
        if (sent.thinking, sent.thinking_budget) != (asked.thinking, asked.thinking_budget):
            write_thinking(editable_object(members, _MAKERS_FIELDS), asked, sent)
        if sent.effort != asked.effort:
            write_if_changed(_holder_of_effort(members), "effort", asked.effort, sent.effort)

    def write_tier(self, members: dict[str, Any], asked: str | None, sent: str | None) -> None:
        write_if_changed(members, "serviceTier", asked, sent and {"type": sent})

    def read(self, event: Json, summary: ReplySummary) -> None:
        if event.get("type") == "error":
            summary.error = event
        delta = as_object(as_object(event.get("contentBlockDelta")).get("delta"))
        thought, tool_use = as_object(delta.get("reasoningContent")), as_object(delta.get("toolUse"))
        summary.text_bytes += bodies.utf8_size(delta.get("text"), thought.get("text"), tool_use.get("input"))
        summary.has_content = summary.has_content or bool(delta) or "output" in event
        message = as_object(as_object(event.get("output")).get("message"))
        start = as_object(as_object(event.get("contentBlockStart")).get("start"))
        summary.note_answer(any(map(_is_answer, [delta, start, *objects_in(message.get("content"))])))
        if reason := (as_object(event.get("messageStop")) or event).get("stopReason"):
            summary.finished = True
            summary.cut_by_cap = reason in CUT_BY_CAP_REASONS
        totals = as_object(event.get("metadata")) or event
        summary.note_tier(as_object(totals.get("serviceTier")).get("type"))
        # A prompt router names the model that it has chosen.
        summary.note_model(as_object(as_object(totals.get("trace")).get("promptRouter")).get("invokedModelId"))
        if usage := as_object(totals.get("usage")):
            names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
            summary.usage = bedrock_usage(*map(usage.get, names))
            for detail in objects_in(usage.get("cacheDetails")):
                if unit := _CACHE_WRITES_BY_LIFE.get(str(detail.get("ttl"))):
                    summary.units[unit] = token_count(detail.get("inputTokens"))

    def error_event(self, message: str) -> bytes:
        return MESSAGES.error_event(message)  # The framing makes an exception of it.


def bedrock_usage(fresh: object, output: object, read: object, written: object) -> Usage:
    """Bedrock's input leaves out cache reads and writes, while our `input` includes them."""
    cached, cache_written = token_count(read), token_count(written)
    return Usage(token_count(fresh) + cached + cache_written, token_count(output), cached, cache_written)


def _holder_of_effort(members: dict[str, Any]) -> dict[str, Any]:
    """The object in which the caller has set an effort, or else Converse's own."""
    if _MAKERS_FIELDS in members and b'"effort"' in bodies.encode(members[_MAKERS_FIELDS]):
        makers = editable_object(members, _MAKERS_FIELDS)
        if "output_config" in makers:
            return editable_object(makers, "output_config")
    return editable_object(members, "outputConfig")


def _is_answer(block: Json) -> bool:
    return any(value for name, value in block.items() if name != "reasoningContent")
