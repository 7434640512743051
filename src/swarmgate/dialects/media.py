"""Calls that are no conversation: images, video, speech, transcripts, reranking, decisions, and Google's `predict`.

Each counts as a call and takes a slot. Its tokens are those that its reply reports, or else a rough estimate.
"""

from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs
from swarmgate.core.prices import NO_UNITS, UNCOUNTED_MEDIA, Units
from swarmgate.core.refusal import BadCall
from swarmgate.dialects import bodies, forms
from swarmgate.dialects.bodies import ABSENT, Json, amount, as_object, objects_in, token_count, write_if_changed
from swarmgate.dialects.chat import Chat
from swarmgate.dialects.openai_usage import read_billing, read_svg_usage
from swarmgate.dialects.parts import IMAGE_TOKENS
from swarmgate.dialects.prompts import OpaquePrompt
from swarmgate.dialects.wire import UNNAMED_MODEL, Format, ModelRequest, ReplySummary

_UPLOAD_BYTES_PER_SECOND = 16_000  # as in an MP3 of 128 kbit/s
_HEARD_TOKENS_PER_SECOND = 10
_SPOKEN_TOKENS_PER_CHARACTER = 1.4  # OpenAI bills about 21 tokens for a second of speech, which has 15 characters
_LAST_EVENTS = (".completed", "transcript.text.done", "speech.audio.done")


class _Body(Struct, gc=False):
    model: str | None = None
    input: Raw = ABSENT


_body_decoder = bodies.decoder_of(_Body)


class Media(Format):
    """A call in OpenAI's manner, as JSON or as a form with files. It takes no knob but the model."""

    errors_like = "openai"
    operation = "generate_content"
    output_cap: int | None = None
    uncounted_models: tuple[str, ...] = ()  # Parts of the names of those that never report tokens for what they make.

    def __init__(self, path: str) -> None:
        self.path = path

    def as_sent(self, body: bytes, content_type: str) -> Format:
        forms.check_boundary(body, content_type)
        return self

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        if forms.is_form(body):
            model, prompt = self._read_form(body)
        else:
            model, prompt = bodies.decode_call(_body_decoder, body).model, OpaquePrompt.of_json(body)
        knobs = Knobs(model_in_path or model or UNNAMED_MODEL, max_tokens=self.output_cap)
        return ModelRequest(body, knobs, prompt, generates=False, units=self._units_of(knobs.model))

    def rewrite(self, body: bytes, asked: Knobs, sent: Knobs) -> bytes:
        return (
            forms.with_field(body, "model", sent.model) if forms.is_form(body) else super().rewrite(body, asked, sent)
        )

    def write_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        write_if_changed(members, "model", asked.model, sent.model)

    def read(self, event: Json, summary: ReplySummary) -> None:
        if event.get("error"):
            summary.error = event
        summary.has_content = summary.error is None
        summary.finished = summary.finished or str(event.get("type")).endswith(_LAST_EVENTS)
        summary.text_bytes += bodies.utf8_size(event.get("text"), event.get("delta"))
        usage = as_object(event.get("usage"))
        if "prompt_tokens" in usage:
            read_billing(event, usage, summary, "prompt_tokens", "completion_tokens")
        elif "input_tokens" in usage or "total_tokens" in usage:
            read_billing(event, usage, summary, "input_tokens", "output_tokens")

    def error_event(self, message: str) -> bytes:
        return Chat().error_event(message)

    def _units_of(self, model: str) -> Units:
        return {UNCOUNTED_MEDIA: 1} if any(part in model for part in self.uncounted_models) else NO_UNITS

    def _tokens_of_upload(self, size_bytes: int) -> int:
        return IMAGE_TOKENS

    def _read_form(self, body: bytes) -> tuple[str | None, OpaquePrompt]:
        fields = list(forms.fields_in(body))
        models = [body[each.start : each.end] for each in fields if each.name == "model"]
        if len(models) > 1:
            raise BadCall("The form names more than one model.")
        uploads = [each.end - each.start for each in fields if each.is_file]
        tokens = sum(map(self._tokens_of_upload, uploads))
        return b"".join(models).decode(errors="replace"), OpaquePrompt(
            body, media_bytes=sum(uploads), media_tokens=tokens
        )


class Images(Media):
    """Making or editing an image."""

    uncounted_models = ("dall-e",)

    def read(self, event: Json, summary: ReplySummary) -> None:
        super().read(event, summary)
        read_svg_usage(event, summary)
        if summary.usage and not as_object(event.get("usage")).get("output_tokens_details"):
            summary.units["output_image_tokens"] = summary.usage.output
        summary.units[UNCOUNTED_MEDIA] = not (summary.usage or summary.side_usages)


class Videos(Media):
    """Making or editing a video, which is sold by the second."""

    signature_keys = (b'"id"',)

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        request = super().parse(body, model_in_path, stream_in_path)
        request.is_fetched_later = True
        return request

    def _units_of(self, model: str) -> Units:
        return {UNCOUNTED_MEDIA: 1}


class Speech(Media):
    """Text to speech. Its reply is mostly plain audio, which reports nothing."""

    answers_with_media = True
    output_cap = 0

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        request = super().parse(body, model_in_path, stream_in_path)
        text = None if forms.is_form(body) else bodies.decode_or_none(bodies.decode_call(_body_decoder, body).input)
        characters = len(text) if isinstance(text, str) else 0
        request.units = {"input_characters": characters}
        request.unreported_output = round(characters * _SPOKEN_TOKENS_PER_CHARACTER)
        request.knobs = Knobs(request.knobs.model, max_tokens=request.unreported_output)
        return request


class Transcription(Media):
    """Speech to text. Some models are billed by the second, which the size of the upload must often stand for."""

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        request = super().parse(body, model_in_path, stream_in_path)
        request.units = _seconds_heard(request.prompt.addition(0).media_bytes / _UPLOAD_BYTES_PER_SECOND)
        return request

    def read(self, event: Json, summary: ReplySummary) -> None:
        super().read(event, summary)
        usage = as_object(event.get("usage"))
        seconds = amount(usage.get("seconds") or usage.get("prompt_audio_seconds") or event.get("duration"))
        if seconds is not None:
            summary.units.update(_seconds_heard(seconds))
            summary.usage = summary.usage or Usage()

    def _tokens_of_upload(self, size_bytes: int) -> int:
        return size_bytes * _HEARD_TOKENS_PER_SECOND // _UPLOAD_BYTES_PER_SECOND


class Rerank(Media):
    """Ranking documents, as Cohere, Jina, vLLM and llama.cpp take it."""

    operation = "retrieval"
    output_cap = 0

    def read(self, event: Json, summary: ReplySummary) -> None:
        super().read(event, summary)
        meta = as_object(event.get("meta"))
        billed = as_object(meta.get("billed_units"))
        if tokens := token_count(billed.get("input_tokens") or as_object(meta.get("tokens")).get("input_tokens")):
            summary.usage = Usage(tokens)
        if searches := token_count(billed.get("search_units")):
            summary.units["rerank_searches"] = searches


class Decisions(Media):
    """OpenAI's answers to questions that classify or score an input."""

    operation = "chat"
    output_cap = 0

    def read(self, event: Json, summary: ReplySummary) -> None:
        super().read(event, summary)
        if summary.usage:  # Its output is free here, although its model has a price for output.
            summary.usage = replace(summary.usage, output=0, reasoning=0)


class Prediction(Media):
    """Google's `predict` and its relatives, for Imagen, Veo, Vertex's embeddings and other makers' models."""

    errors_like = "gemini"
    marks_its_end = False
    uncounted_models = ("imagen", "imagegeneration", "veo", "lyria", "try-on")

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        knobs = Knobs(model_in_path or UNNAMED_MODEL)
        prompt = OpaquePrompt.of_json(body)
        return ModelRequest(body, knobs, prompt, stream_in_path, generates=False, units=self._units_of(knobs.model))

    def rewrite(self, body: bytes, asked: Knobs, sent: Knobs) -> bytes:
        """Its model is in its path."""
        return body

    def read(self, event: Json, summary: ReplySummary) -> None:
        super().read(event, summary)
        summary.finished = summary.error is None
        statistics = (
            as_object(each.get("embeddings")).get("statistics") for each in objects_in(event.get("predictions"))
        )
        if tokens := sum(token_count(as_object(each).get("token_count")) for each in statistics):
            summary.usage = Usage(token_count(tokens))


class LongPrediction(Prediction):
    """Its reply only names an operation, for which the caller then polls."""

    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        request = super().parse(body, model_in_path, stream_in_path)
        request.is_fetched_later = True
        return request


def _seconds_heard(seconds: float) -> dict[str, float]:
    return {"audio_seconds": seconds, "input_audio_seconds": seconds}
