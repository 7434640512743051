"""OpenAI's Chat Completions, and the two older shapes that answer like it: embeddings and completions."""

from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs, Needs
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.abilities import abilities_of
from swarmgate.dialects.bodies import ABSENT, Json, count, obj, objects, opened, present, put
from swarmgate.dialects.prompts import Messages, Part, one_message
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary

_USAGE_OPTION = b'{"stream_options":{"include_usage":true},'
_DELTA_TEXT = ("content", "reasoning_content", "reasoning", "refusal")


class _StreamOptions(Struct, gc=False):
    include_usage: bool | None = None


class _Body(Struct, gc=False):
    model: str | None = None
    messages: list[Part] = []
    prompt: Raw = ABSENT
    tools: Raw = ABSENT
    functions: Raw = ABSENT
    stop: Raw = ABSENT
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    reasoning_effort: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    logprobs: bool | int | None = None
    n: int | None = None


class _Model(Struct, gc=False):
    model: str | None = None


_body = bodies.decoder_of(_Body)
_model = bodies.decoder_of(_Model)


class Chat(Format):
    errors_like = "openai"
    path = "chat/completions"
    ends_with_done = True
    cap_name = "max_completion_tokens"
    fixed_knobs: tuple[str, ...] = ("thinking", "thinking_budget")

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body, body)
        cap = wire.usable_cap(call.max_tokens if call.max_completion_tokens is None else call.max_completion_tokens)
        model = wire.model_name(call.model, model_in_path)
        knobs = Knobs(model, call.reasoning_effort, max_tokens=cap, temperature=call.temperature)
        needs = Needs(
            answers=call.n,
            chat_tools=present(call.tools) or present(call.functions),
            sampling=call.top_p is not None or bool(call.logprobs),
            stop=present(call.stop),
        )
        prompt = Messages(len(body), (call.tools,), call.messages or one_message(call.prompt))
        lacks_usage = bool(call.stream) and not (call.stream_options and call.stream_options.include_usage)
        return ModelRequest(
            body, knobs, prompt, bool(call.stream), needs, lacks_stream_usage=lacks_usage, fixed_knobs=self.fixed_knobs
        )

    def turn_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        put(members, "model", asked.model, sent.model)
        put(members, "reasoning_effort", asked.effort, sent.effort)
        put(members, "temperature", asked.temperature, sent.temperature)
        names = [name for name in ("max_completion_tokens", "max_tokens") if present(members.get(name, ABSENT))]
        for name in names or [self._name_of_added_cap(sent.model)]:
            put(members, name, asked.max_tokens, sent.max_tokens)
        if "max_tokens" in names and _refuses_old_cap_name(sent.model):
            old_cap = members.pop("max_tokens")
            members[self.cap_name] = old_cap if sent.max_tokens is None else sent.max_tokens

    def _name_of_added_cap(self, model: str) -> str:
        return self.cap_name

    def read(self, event: Json, outcome: ReplySummary) -> None:
        if event.get("error"):
            outcome.error = event
        if usage := obj(event.get("usage")):
            outcome.usage = read_usage(usage, "prompt_tokens", "completion_tokens")
        for choice in objects(event.get("choices")):
            if "delta" in choice or not usage:
                _read_text(choice, outcome)
            if reason := choice.get("finish_reason"):
                outcome.finished, outcome.cut_by_cap = True, outcome.cut_by_cap or reason == "length"

    def error_event(self, message: str) -> bytes:
        error = {"message": message, "type": "server_error", "param": None, "code": "upstream_broke"}
        return b"data: " + bodies.encode({"error": error}) + b"\n\n"

    def with_usage(self, body: bytes) -> bytes:
        """Ask a stream for its usage."""
        if b'"stream_options"' not in body:
            return body.replace(b"{", _USAGE_OPTION, 1)
        members = bodies.members_of(body)
        opened(members, "stream_options")["include_usage"] = True
        return bodies.encode(members)


class SelfHostedChat(Chat):
    def _name_of_added_cap(self, model: str) -> str:
        """Ollama reads only the old name, and would take a call with the new one as having no cap."""
        return self.cap_name if _refuses_old_cap_name(model) else "max_tokens"


class Completions(Chat):
    path = "completions"
    cap_name = "max_tokens"
    fixed_knobs = (*Chat.fixed_knobs, "effort")


class Embeddings(Chat):
    path = "embeddings"

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        knobs = Knobs(wire.model_name(bodies.decode_call(_model, body).model, model_in_path), max_tokens=0)
        return ModelRequest(body, knobs, Messages(len(body), (), []), generates=False)


def _refuses_old_cap_name(model: str) -> bool:
    abilities = abilities_of(model)
    return abilities is not None and not abilities.old_cap_name


def _read_text(choice: Json, outcome: ReplySummary) -> None:
    said = obj(choice.get("delta") or choice.get("message"))
    calls = objects(said.get("tool_calls"))
    arguments = (obj(call.get("function")).get("arguments") for call in calls)
    text_bytes = bodies.size(choice.get("text"), *map(said.get, _DELTA_TEXT), *arguments)
    outcome.text_bytes += text_bytes
    outcome.has_content = outcome.has_content or bool(text_bytes or calls or said.get("audio"))


def read_usage(usage: Json, input_name: str, output_name: str) -> Usage:
    input_details, output_details = obj(usage.get(f"{input_name}_details")), obj(usage.get(f"{output_name}_details"))
    input_tokens = count(usage.get(input_name))
    return Usage(
        input_tokens,
        count(usage.get(output_name)),
        min(input_tokens, count(input_details.get("cached_tokens"))),
        count(input_details.get("cache_write_tokens")),
        count(output_details.get("reasoning_tokens")),
    )
