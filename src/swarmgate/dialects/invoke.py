"""Bedrock's `invoke`, whose bodies are in each maker's own format. Only Claude's is read in full."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from swarmgate.core.knobs import Knobs, bounded_knobs
from swarmgate.core.prices import UNCOUNTED_MEDIA
from swarmgate.core.refusal import BadCall
from swarmgate.dialects import bodies, wire
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.dialects.converse import bedrock_usage
from swarmgate.dialects.messages import MESSAGES
from swarmgate.dialects.prompts import OpaquePrompt
from swarmgate.dialects.ratelimits import number
from swarmgate.dialects.wire import Format, ModelRequest, ReplySummary

TIER_HEADER = "x-amzn-bedrock-service-tier"
_COUNTS = ("input", "output", "cache-read-input", "cache-write-input")
_COUNTS_IN_STREAMS = ("inputTokenCount", "outputTokenCount", "cacheReadInputTokenCount", "cacheWriteInputTokenCount")
_ALL_BUT_THE_TIER = ("effort", "thinking", "thinking_budget", "max_tokens", "temperature")
_MAKES_MEDIA = re.compile(r"canvas|reel|image-generator|stability\.|luma\.")


class _Caps(Struct, gc=False):
    """The cap on output, in every maker's spelling and place."""

    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    max_tokens_to_sample: int | None = None
    max_gen_len: int | None = None
    max_new_tokens: int | None = None
    maxTokens: int | None = None
    maxTokenCount: int | None = None
    inferenceConfig: "_Caps | None" = None
    textGenerationConfig: "_Caps | None" = None

    def stated(self) -> int | None:
        values = (getattr(self, name) for name in self.__struct_fields__)
        return next(filter(None, (each.stated() if isinstance(each, _Caps) else each for each in values)), None)


_caps_decoder = bodies.decoder_of(_Caps)


class Invoke(Format):
    """A call to any model but Claude. Bedrock counts its tokens for us, and a step can change only its tier."""

    errors_like = "bedrock"
    path = "invoke"
    operation = "generate_content"

    def as_sent(self, body: bytes, content_type: str) -> Format:
        """An ARN does not tell whose model it is, so Claude is known by its body."""
        return MESSAGES if b'"anthropic_version"' in body and b'"messages"' in body else self

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        model = wire.model_name(None, model_in_path)
        generates = "embed" not in model and "rerank" not in model
        cap = None if generates else 0
        with suppress(BadCall):  # Only the model can say what is valid, and some take bodies that are not JSON.
            cap = bodies.decode_call(_caps_decoder, body).stated() or cap
        knobs = bounded_knobs(model, max_tokens=cap)
        prompt = OpaquePrompt.of_json(body)
        request = ModelRequest(body, knobs, prompt, stream_in_path, generates=generates, fixed_knobs=_ALL_BUT_THE_TIER)
        if _MAKES_MEDIA.search(model):
            request.units = {UNCOUNTED_MEDIA: 1}
        return request

    def rewrite(self, body: bytes, asked: Knobs, sent: Knobs) -> bytes:
        """Its model is in its path, and its tier in a header."""
        return body

    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        """It has none that we can write."""

    def read(self, event: Json, summary: ReplySummary) -> None:
        if event.get("type") == "error":
            summary.error = event
            return
        summary.has_content = True
        summary.text_bytes += bodies.utf8_size(*map(event.get, ("outputText", "completion", "generation", "text")))
        if metrics := as_object(event.get("amazon-bedrock-invocationMetrics")):
            summary.finished = True
            summary.usage = bedrock_usage(*map(metrics.get, _COUNTS_IN_STREAMS))

    def error_event(self, message: str) -> bytes:
        return MESSAGES.error_event(message)  # The framing makes an exception of it.


def read_headers(headers: Mapping[str, str], summary: ReplySummary) -> None:
    """What the headers of a reply from Bedrock add to its body."""
    summary.note_tier(headers.get(TIER_HEADER))
    counts = [number(headers.get(f"x-amzn-bedrock-{name}-token-count")) for name in _COUNTS]
    if summary.usage is None and counts[0] is not None:
        summary.usage = bedrock_usage(*counts)
