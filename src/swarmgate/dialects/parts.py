"""The parts of a prompt, in any wire format, and the media and signatures that they hold.

Media cannot be estimated from their size as text is. A signature is a value that a model put in an earlier reply,
such as signed thinking or the id of something that the provider stores. Only that model can read it, so it ties
the call to that model.
"""

import re
from collections.abc import Iterable

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from swarmgate.core.conversations import PromptAddition
from swarmgate.dialects.bodies import ABSENT, as_object, decode_or_none, has_value

IMAGE_TOKENS = 1_600  # also the least that any other piece of media counts for
_DOCUMENT_BYTES_PER_TOKEN = 40  # a PDF page is some 80 kB of base64, and 2,000 tokens
_BYTES_PER_TOKEN = {
    "audio": 700,  # a second is some 21 kB of base64, and 32 tokens
    "video": 1_000,
    "text": 5,
}
_SIGNATURE_BYTES_PER_TOKEN = 6
_SIGNATURE_BYTES_HASHED = 64
_CARRIED_SIGNATURE = re.compile(rb'(?:signature|"data|"redactedContent)"\s*:\s*("[^"]+")')
_TO_URL_SAFE_BASE64 = bytes.maketrans(b"+/", b"-_")
_DEPTH_MAX = 4  # parts that are nested more deeply count as text
_OPENING_BRACKETS = tuple(b"[{")
_QUOTE = ord('"')
_MEDIA_TYPES = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"), "image"),
    **dict.fromkeys(("document", "file", "input_file"), "document"),
    **dict.fromkeys(("input_audio", "audio_url", "audio"), "audio"),
    **dict.fromkeys(("video_url", "input_video", "video"), "video"),
}


class Part(Struct, gc=False):
    """A message, an input item or a content block. It has the members that we read from every format at once."""

    role: str | None = None
    type: str | None = None
    text: Raw = ABSENT
    content: Raw = ABSENT
    parts: Raw = ABSENT
    output: Raw = ABSENT
    # where a message changes the effort
    output_config: Raw = ABSENT
    reasoning: Raw = ABSENT
    # what tells one tool call, or its result, from another
    id: Raw = ABSENT
    call_id: Raw = ABSENT
    tool_use_id: Raw = ABSENT
    tool_calls: Raw = ABSENT
    toolUse: Raw = ABSENT
    toolResult: Raw = ABSENT
    # media
    source: Raw = ABSENT
    image_url: Raw = ABSENT
    input_audio: Raw = ABSENT
    audio_url: Raw = ABSENT
    video_url: Raw = ABSENT
    file: Raw = ABSENT
    file_data: Raw = ABSENT
    result: Raw = ABSENT
    inline_data: Raw = ABSENT
    inlineData: Raw = ABSENT
    fileData: Raw = ABSENT
    function_response: Raw = ABSENT
    functionResponse: Raw = ABSENT
    image: Raw = ABSENT
    images: Raw = ABSENT
    document: Raw = ABSENT
    audio: Raw = ABSENT
    video: Raw = ABSENT
    # signed thinking
    signature: Raw = ABSENT
    data: Raw = ABSENT
    encrypted_content: Raw = ABSENT
    thought_signature: Raw = ABSENT
    thoughtSignature: Raw = ABSENT
    reasoning_details: Raw = ABSENT
    extra_content: Raw = ABSENT
    reasoningContent: Raw = ABSENT


class _MediaDescription(Struct, gc=False):
    """The members beside a piece of media that say what kind it is."""

    type: str = ""
    mime_type: str = ""
    mimeType: str = ""


_parts_decoder = msgspec.json.Decoder(list[Part] | Part)
_description_decoder = msgspec.json.Decoder(_MediaDescription)


def one_message(text: Raw) -> list[Part]:
    """A prompt that is a bare string, as a list of messages."""
    return [Part(role="user", content=text)] if text else []


def last_effort_in(settings: Iterable[Raw]) -> str | None:
    """Of the settings that a prompt's messages have, the last effort that any of them states."""
    efforts = [as_object(decode_or_none(each)).get("effort") for each in settings if each]
    return next((effort for effort in reversed(efforts) if effort and isinstance(effort, str)), None)


def hash_of_signature(value: bytes | memoryview) -> int:
    """The hash of a signature or an id, which is given as a JSON string.

    Google's SDK sends base64 back in its URL-safe form, so both forms get the same hash.
    """
    return xxh3_64_intdigest(bytes(value[-_SIGNATURE_BYTES_HASHED:]).translate(_TO_URL_SAFE_BASE64))


def is_string(raw: Raw) -> bool:
    return bool(raw) and memoryview(raw)[0] == _QUOTE


def is_array_or_object(raw: Raw) -> bool:
    return bool(raw) and memoryview(raw)[0] in _OPENING_BRACKETS


def children_of(part: Part) -> list[Part]:
    """Decode the parts directly inside this one, such as the content blocks of a message."""
    raw = part.content or part.parts or part.output or part.functionResponse or part.function_response
    raw = raw or part.toolResult
    if not is_array_or_object(raw):
        return []
    try:
        children = _parts_decoder.decode(raw)
    except (ValueError, RecursionError):
        return []  # A shape that we do not know counts as text. Whether it is valid is for the provider to say.
    return [children] if isinstance(children, Part) else children


def add_media_and_signatures(part: Part, children: list[Part], addition: PromptAddition, depth: int = 0) -> None:
    """Add what a part holds, and what the parts inside it hold, to `addition`."""
    if kind := _MEDIA_TYPES.get(part.type or ""):
        _add_typed_media(part, kind, addition)
    elif media := part.inlineData or part.inline_data or part.fileData or part.file_data:
        # Gemini's parts have no `type`, so the kind comes from the MIME type.
        description = _description_of(media)
        mime_type = description.mimeType or description.mime_type
        _add_media(mime_type.partition("/")[0], len(media), addition)
    elif part.image or part.images or part.document or part.audio or part.video:
        _add_media_by_member(part, addition)
    _add_signature(part, addition)
    if depth < _DEPTH_MAX:
        for child in children:
            add_media_and_signatures(child, children_of(child), addition, depth + 1)


def _add_typed_media(part: Part, kind: str, addition: PromptAddition) -> None:
    source = part.source or part.image_url or part.input_audio or part.audio_url or part.video_url
    is_plain_text = kind == "document" and _description_of(source).type in ("text", "content")
    if not is_plain_text:
        _add_media(kind, len(source or part.file or part.file_data or part.result or part.data), addition)


def _add_media_by_member(part: Part, addition: PromptAddition) -> None:
    """Converse names a block's member after its kind, and Ollama has a list of images beside a message's text."""
    members = {"image": part.image or part.images, "document": part.document, "audio": part.audio, "video": part.video}
    for kind, media in members.items():
        if has_value(media):
            _add_media(kind, len(media), addition)


def _description_of(media: Raw) -> _MediaDescription:
    try:
        return _description_decoder.decode(media)
    except ValueError:
        return _MediaDescription()


def _add_media(kind: str, size_bytes: int, addition: PromptAddition) -> None:
    tokens_by_size = 0 if kind == "image" else size_bytes // _BYTES_PER_TOKEN.get(kind, _DOCUMENT_BYTES_PER_TOKEN)
    addition.media_bytes += size_bytes
    addition.media_tokens += max(IMAGE_TOKENS, tokens_by_size)


def _add_signature(part: Part, addition: PromptAddition) -> None:
    signature = part.signature or part.encrypted_content or part.thoughtSignature or part.thought_signature
    if part.type == "redacted_thinking":
        signature = part.data
    if signature and has_value(signature):
        addition.signed = addition.sealed = True
        addition.signature_hash = hash_of_signature(memoryview(signature))
        addition.media_bytes += len(signature)
        addition.media_tokens += len(signature) // _SIGNATURE_BYTES_PER_TOKEN
    if part.type in ("reasoning", "compaction", "item_reference"):
        addition.signed = True
        addition.sealed |= part.type != "reasoning" or not has_value(part.content)
        if has_value(part.id) and not has_value(part.encrypted_content):
            addition.signature_hash = hash_of_signature(memoryview(part.id))
    elif part.reasoning_details or part.tool_calls or part.extra_content or part.reasoningContent:
        # Compatible servers and Converse carry other providers' signatures in these members.
        carried = b"".join((part.reasoning_details, part.tool_calls, part.extra_content, part.reasoningContent))
        if b'signature":' in carried or b'"reasoning.encrypted"' in carried or b'"redactedContent"' in carried:
            addition.signed = addition.sealed = True
            if values := _CARRIED_SIGNATURE.findall(carried):
                addition.signature_hash = hash_of_signature(values[-1])
