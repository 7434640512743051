"""OpenAI's Chat Completions, and the two older formats whose replies look like it: embeddings and completions."""

from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.knobs import Knobs, Needs, bounded_knobs, bounded_number
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.abilities import abilities_of
from swarmgate.dialects.bodies import (
    ABSENT,
    Json,
    as_object,
    editable_object,
    has_value,
    objects_in,
    write_if_changed,
)
from swarmgate.dialects.framing import COMMENT
from swarmgate.dialects.openai_usage import cache_seconds_asked, read_billing
from swarmgate.dialects.parts import Part, one_message
from swarmgate.dialects.prompts import MessagePrompt
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary

_OPENING_WITH_USAGE_OPTION = b'{"stream_options":{"include_usage":true},'
_TEXT_MEMBERS = ("content", "reasoning_content", "reasoning", "refusal")
_ANSWER_MEMBERS = ("content", "refusal", "tool_calls", "function_call", "audio", "images")


class _StreamOptions(Struct, gc=False):
    include_usage: bool | None = None


class _Body(Struct, gc=False):
    """The members of a request that the gateway reads. Decoding skips all others."""

    model: str | None = None
    messages: list[Part] = []
    prompt: Raw = ABSENT
    tools: Raw = ABSENT
    functions: Raw = ABSENT
    stop: Raw = ABSENT
    service_tier: Raw = ABSENT
    prompt_cache_options: Raw = ABSENT
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    reasoning_effort: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    logprobs: bool | int | None = None
    n: int | None = None


class _EmbeddingBody(Struct, gc=False):
    model: str | None = None


_body_decoder = bodies.decoder_of(_Body)
_embedding_decoder = bodies.decoder_of(_EmbeddingBody)


class Chat(Format):
    """Chat Completions. Its cap has two names: the old `max_tokens`, and the new `max_completion_tokens`."""

    errors_like = "openai"
    path = "chat/completions"
    ping = COMMENT
    ends_with_done = True
    signature_keys: tuple[bytes, ...] = (b'signature"', b'"data"')  # Other makers' signatures, which it only carries.
    cap_name = "max_completion_tokens"
    fixed_knobs: tuple[str, ...] = ("thinking", "thinking_budget")

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body_decoder, body)
        knobs = bounded_knobs(
            wire.model_name(call.model, model_in_path),
            effort=call.reasoning_effort,
            max_tokens=call.max_tokens if call.max_completion_tokens is None else call.max_completion_tokens,
            temperature=call.temperature,
            service_tier=wire.tier_name(call.service_tier),
        )
        needs = Needs(
            answers=None if call.n is None else bounded_number(call.n),
            chat_tools=has_value(call.tools) or has_value(call.functions),
            sampling=call.top_p is not None or bool(call.logprobs),
            stop=has_value(call.stop),
        )
        prompt = MessagePrompt(len(body), (call.tools,), call.messages or one_message(call.prompt))
        streams = bool(call.stream)
        lacks_usage = streams and not (call.stream_options and call.stream_options.include_usage)
        return ModelRequest(
            body,
            knobs,
            prompt,
            streams,
            needs,
            lacks_stream_usage=lacks_usage,
            fixed_knobs=self.fixed_knobs,
            cache_seconds=cache_seconds_asked(call.prompt_cache_options),
        )

    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        write_if_changed(members, "model", asked.model, sent.model)
        write_if_changed(members, "reasoning_effort", asked.effort, sent.effort)
        write_if_changed(members, "temperature", asked.temperature, sent.temperature)
        cap_names = [name for name in ("max_completion_tokens", "max_tokens") if has_value(members.get(name, ABSENT))]
        for name in cap_names or [self._name_of_added_cap(sent.model)]:
            write_if_changed(members, name, asked.max_tokens, sent.max_tokens)
        if "max_tokens" in cap_names and _refuses_old_cap_name(sent.model):
            old_cap = members.pop("max_tokens")
            members[self.cap_name] = old_cap if sent.max_tokens is None else sent.max_tokens

    def _name_of_added_cap(self, model: str) -> str:
        """The member in which a step puts a cap, where the caller has set none."""
        return self.cap_name

    def read(self, event: Json, summary: ReplySummary) -> None:
        if event.get("error"):
            summary.error = event
        # Groq's streams have it in a member of their own, unless it was asked for.
        usage = as_object(event.get("usage") or as_object(event.get("x_groq")).get("usage"))
        read_billing(event, usage, summary, "prompt_tokens", "completion_tokens")
        for choice in objects_in(event.get("choices")):
            message = as_object(choice.get("delta") or choice.get("message"))
            summary.note_answer(choice.get("text") or any(map(message.get, _ANSWER_MEMBERS)))
            # The text of a whole reply is measured only if it is needed for an estimate of the usage.
            if "delta" in choice or not summary.usage:
                _measure_text(choice, message, summary)
            if reason := choice.get("finish_reason"):
                summary.finished = True
                summary.cut_by_cap = summary.cut_by_cap or reason == "length"

    def error_event(self, message: str) -> bytes:
        error = {"message": message, "type": "server_error", "param": None, "code": "upstream_broke"}
        return b"data: " + bodies.encode({"error": error}) + b"\n\n"

    def with_usage(self, body: bytes) -> bytes:
        """The body with `stream_options.include_usage` set, since OpenAI's streams omit token counts unless asked."""
        if b'"stream_options"' not in body:
            return body.replace(b"{", _OPENING_WITH_USAGE_OPTION, 1)
        members = bodies.members_of(body)
        editable_object(members, "stream_options")["include_usage"] = True
        return bodies.encode(members)


class SelfHostedChat(Chat):
    """Chat Completions as compatible servers take it."""

    def _name_of_added_cap(self, model: str) -> str:
        """Ollama reads only the old name, and would take a call with the new one as having no cap."""
        return self.cap_name if _refuses_old_cap_name(model) else "max_tokens"


class Completions(Chat):
    """The format before chat, with one `prompt` in place of messages."""

    path = "completions"
    cap_name = "max_tokens"
    fixed_knobs = (*Chat.fixed_knobs, "effort", "service_tier")
    operation = "text_completion"


class Embeddings(Chat):
    """Embeddings. Only the model is read from a request, and its input is estimated from the body's size."""

    path = "embeddings"
    operation = "embeddings"
    signature_keys = ()

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_embedding_decoder, body)
        knobs = Knobs(wire.model_name(call.model, model_in_path), max_tokens=0)
        return ModelRequest(body, knobs, MessagePrompt(len(body), (), []), generates=False)


def _refuses_old_cap_name(model: str) -> bool:
    abilities = abilities_of(model)
    return abilities is not None and not abilities.old_cap_name


def _measure_text(choice: Json, message: Json, summary: ReplySummary) -> None:
    tool_calls = objects_in(message.get("tool_calls"))
    arguments = (as_object(tool_call.get("function")).get("arguments") for tool_call in tool_calls)
    text_bytes = bodies.utf8_size(choice.get("text"), *map(message.get, _TEXT_MEMBERS), *arguments)
    summary.text_bytes += text_bytes
    summary.has_content = summary.has_content or bool(text_bytes or tool_calls or message.get("audio"))
