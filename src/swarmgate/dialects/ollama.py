"""Ollama's own API."""

from typing import Any

from msgspec import Raw, Struct

from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs, bounded_knobs
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.bodies import ABSENT, Json, as_object, editable_object, token_count, write_if_changed
from swarmgate.dialects.parts import Part
from swarmgate.dialects.prompts import MessagePrompt, OpaquePrompt
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary

_FIXED_KNOBS = ("effort", "thinking", "thinking_budget", "service_tier")


class _Options(Struct, gc=False):
    num_predict: int | None = None
    temperature: float | None = None


class _Body(Struct, gc=False):
    """The members of a request that the gateway reads. Decoding skips all others."""

    model: str | None = None
    messages: list[Part] | None = None
    prompt: Raw = ABSENT
    images: Raw = ABSENT
    system: Raw = ABSENT
    tools: Raw = ABSENT
    stream: bool | None = None
    options: _Options | None = None


_body_decoder = bodies.decoder_of(_Body)


class Ollama(Format):
    """`api/chat` or `api/generate`. Both stream unless they are told not to."""

    errors_like = "ollama"

    def __init__(self, path: str) -> None:
        self.path = path

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        call = bodies.decode_call(_body_decoder, body)
        options = call.options or _Options()
        model = wire.model_name(call.model, None)
        knobs = bounded_knobs(model, max_tokens=options.num_predict, temperature=options.temperature)
        messages = call.messages or [Part(role="user", content=call.prompt, images=call.images)]
        prompt = MessagePrompt(len(body), (call.system, call.tools), messages)
        return ModelRequest(body, knobs, prompt, call.stream is not False, fixed_knobs=_FIXED_KNOBS)

    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        write_if_changed(members, "model", asked.model, sent.model)
        if (sent.max_tokens, sent.temperature) != (asked.max_tokens, asked.temperature):
            options = editable_object(members, "options")
            write_if_changed(options, "num_predict", asked.max_tokens, sent.max_tokens)
            write_if_changed(options, "temperature", asked.temperature, sent.temperature)

    def read(self, event: Json, summary: ReplySummary) -> None:
        if event.get("error"):
            summary.error = event
        message = as_object(event.get("message"))
        texts = (event.get("response"), event.get("thinking"), message.get("content"), message.get("thinking"))
        summary.text_bytes += bodies.utf8_size(*texts)
        summary.has_content = summary.has_content or any(texts) or bool(message.get("tool_calls"))
        summary.note_answer(event.get("response") or message.get("content") or message.get("tool_calls"))
        if event.get("done"):
            summary.finished = True
            summary.cut_by_cap = event.get("done_reason") == "length"
        if "eval_count" in event or "prompt_eval_count" in event:
            summary.usage = Usage(token_count(event.get("prompt_eval_count")), token_count(event.get("eval_count")))

    def error_event(self, message: str) -> bytes:
        return b"data: " + bodies.encode({"error": message}) + b"\n\n"  # The framing makes a line of it.


class OllamaEmbeddings(Ollama):
    """`api/embed`, or the older `api/embeddings`."""

    operation = "embeddings"

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        knobs = Knobs(wire.model_name(bodies.decode_call(_body_decoder, body).model, None), max_tokens=0)
        return ModelRequest(body, knobs, OpaquePrompt.of_json(body), generates=False)
