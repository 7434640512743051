"""Reads prompts in every wire format: their marks, their media and their signatures.

Messages stay raw JSON. Only the few that a mark covers, and those that are new, are ever opened.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from swarmgate.core.conversations import PromptAddition
from swarmgate.dialects.bodies import ABSENT, loose, present

IMAGE_TOKENS = 1_600
TURNS_BACK_MAX = 3
TEXT_CHARACTERS_MAX = 2_000
_DOCUMENT_BYTES_PER_TOKEN = 40  # a PDF page is some 80 kB of base64, and 2,000 tokens
_AUDIO_BYTES_PER_TOKEN = 700  # a second is some 21 kB of base64, and 32 tokens
_VIDEO_BYTES_PER_TOKEN = 1_000
_SIGNATURE_BYTES_PER_TOKEN = 6
_SIGNATURE_BYTES_HASHED = 64
_DEPTH_MAX = 4
_DIGEST_MASK = 2**64 - 1
_OPENERS = tuple(b"[{")
_QUOTE = ord('"')
_SPEAKERS = ("assistant", "model")
_INSTRUCTORS = ("system", "developer")
_MEDIA_TYPES = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"), "image"),
    **dict.fromkeys(("document", "file", "input_file"), "document"),
    **dict.fromkeys(("input_audio", "audio_url"), "audio"),
    **dict.fromkeys(("video_url", "input_video"), "video"),
}


class Part(Struct, gc=False):
    """A message, an input item or a content block: the members that matter here, in any format."""

    role: str | None = None
    type: str | None = None
    text: Raw = ABSENT
    content: Raw = ABSENT
    parts: Raw = ABSENT
    output: Raw = ABSENT
    # what tells one tool call, or its result, from another
    id: Raw = ABSENT
    call_id: Raw = ABSENT
    tool_use_id: Raw = ABSENT
    tool_calls: Raw = ABSENT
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
    # signed thinking
    signature: Raw = ABSENT
    data: Raw = ABSENT
    encrypted_content: Raw = ABSENT
    thought_signature: Raw = ABSENT
    thoughtSignature: Raw = ABSENT
    reasoning_details: Raw = ABSENT
    extra_content: Raw = ABSENT


class _Blob(Struct, gc=False):
    type: str = ""
    mime_type: str = ""
    mimeType: str = ""


_parts_decoder = msgspec.json.Decoder(list[Part] | Part)
_blob_decoder = msgspec.json.Decoder(_Blob)


def hash_of_signature(value: bytes | memoryview) -> int:
    """A digest of a signature or id, given as a JSON string. Google's SDK sends base64 back in its URL-safe form."""
    return xxh3_64_intdigest(bytes(value[-_SIGNATURE_BYTES_HASHED:]).translate(bytes.maketrans(b"+/", b"-_")))


class Messages:
    """A prompt that is a list of messages after a fixed head: the system prompt and the tools."""

    __slots__ = ("_digests", "_head", "_messages", "_opened", "_reference", "history_on_server", "length", "size_bytes")

    def __init__(
        self,
        size_bytes: int,
        head: Iterable[Raw],
        messages: list[Part],
        reference: Raw = ABSENT,
        *,
        history_on_server: bool = False,
    ) -> None:
        self.size_bytes = size_bytes
        self.length = len(messages)
        self.history_on_server = history_on_server
        self._messages = messages
        self._reference = reference  # to something that the provider holds for this account
        self._opened: dict[int, list[Part]] = {}
        self._digests: dict[int, int] = {}
        self._head = 0
        for raw in head:
            self._head = xxh3_64_intdigest(raw, self._head)

    def prefix_hash(self, length: int) -> int:
        """Covers the head, the opening and the last two messages: enough to tell conversations apart."""
        digest = self._head ^ length
        for index in range(length) if length <= 5 else (0, 1, 2, length - 2, length - 1):
            digest = (digest * 1_000_003 + (self._digests.get(index) or self._digest(index))) & _DIGEST_MASK
        return digest

    def earlier_lengths(self) -> Iterator[int]:
        """An earlier call ended where the model began to speak."""
        found = 0
        for index in range(self.length - 1, 0, -1):
            if _is_models(self._messages[index]) and not _is_models(self._messages[index - 1]):
                yield index
                if (found := found + 1) == TURNS_BACK_MAX:
                    return
        # Some frameworks never echo the answer, and only add to what they said.
        if not found and self.length > 1 and self._messages[-2].role not in _INSTRUCTORS:
            yield self.length - 1

    def addition(self, start: int) -> PromptAddition:
        found = PromptAddition()
        for index in range(start, self.length):
            message = self._messages[index]
            if message.tool_calls or message.reasoning_details or not _is_string(message.content):
                _inspect(message, self._inner(index), found, 0)
        if present(self._reference):
            found.signed, found.signature_hash = True, hash_of_signature(memoryview(self._reference))
        return found

    def opening_text(self) -> str:
        """What the user first asked; the system prompt is the same for every task of an agent."""
        for index, message in enumerate(self._messages[:8]):
            if message.role not in _INSTRUCTORS and not _is_models(message):
                raws = [message.content, *(part.text for part in self._inner(index))]
                texts = [text for raw in raws if _is_string(raw) and isinstance(text := loose(raw), str)]
                if texts:
                    return " ".join(text[:TEXT_CHARACTERS_MAX] for text in texts)[:TEXT_CHARACTERS_MAX]
        return ""

    def _inner(self, index: int) -> list[Part]:
        if (parts := self._opened.get(index)) is None:
            parts = self._opened[index] = _inner(self._messages[index])
        return parts

    def _digest(self, index: int) -> int:
        # Clients move `cache_control` from call to call, and wrap a string in a block to carry it.
        # Hashing only what a block says makes both forms alike.
        message = self._messages[index]
        said: bytes | Raw = message.content or message.parts or message.output
        if _has_blocks(message.content):
            members = ((p.text, p.id, p.tool_use_id, p.content, p.source, p.image_url) for p in self._inner(index))
            said = b"".join(chain.from_iterable(members))
        digest = xxh3_64_intdigest(said)
        if call := message.call_id or message.tool_calls or message.id:
            digest = xxh3_64_intdigest(call, digest)
        self._digests[index] = digest
        return digest


def one_message(text: Raw) -> list[Part]:
    return [Part(role="user", content=text)] if text else []


def _is_models(message: Part) -> bool:
    if message.role is not None:
        return message.role in _SPEAKERS
    return message.type is not None and (message.type == "reasoning" or message.type.endswith("_call"))


def _is_string(raw: Raw) -> bool:
    return bool(raw) and memoryview(raw)[0] == _QUOTE


def _has_blocks(raw: Raw) -> bool:
    return bool(raw) and memoryview(raw)[0] in _OPENERS


def _inner(part: Part) -> list[Part]:
    raw = part.content or part.parts or part.output or part.functionResponse or part.function_response
    if not _has_blocks(raw):
        return []
    try:
        inner = _parts_decoder.decode(raw)
    except (ValueError, RecursionError):
        return []  # a shape that we do not know counts as text, and the provider is its judge
    return [inner] if isinstance(inner, Part) else inner


def _inspect(part: Part, inner: list[Part], found: PromptAddition, depth: int) -> None:
    if kind := _MEDIA_TYPES.get(part.type or ""):
        _add_typed_media(part, kind, found)
    elif blob := part.inlineData or part.inline_data or part.fileData or part.file_data:
        described = _describe(blob)
        _add_media((described.mimeType or described.mime_type).partition("/")[0], len(blob), found)
    _add_signature(part, found)
    if depth < _DEPTH_MAX:
        for child in inner:
            _inspect(child, _inner(child), found, depth + 1)


def _add_typed_media(part: Part, kind: str, found: PromptAddition) -> None:
    raw = part.source or part.image_url or part.input_audio or part.audio_url or part.video_url
    if not (kind == "document" and _describe(raw).type in ("text", "content")):
        _add_media(kind, len(raw or part.file or part.file_data or part.result), found)


def _describe(raw: Raw) -> _Blob:
    try:
        return _blob_decoder.decode(raw)
    except ValueError:
        return _Blob()


def _add_media(kind: str, size_bytes: int, found: PromptAddition) -> None:
    rates = {"audio": _AUDIO_BYTES_PER_TOKEN, "video": _VIDEO_BYTES_PER_TOKEN, "text": 5}
    by_size = 0 if kind == "image" else size_bytes // rates.get(kind, _DOCUMENT_BYTES_PER_TOKEN)
    found.media_bytes += size_bytes
    found.media_tokens += max(IMAGE_TOKENS, by_size)


def _add_signature(part: Part, found: PromptAddition) -> None:
    signature = part.signature or part.encrypted_content or part.thoughtSignature or part.thought_signature
    if part.type == "redacted_thinking":
        signature = part.data
    if signature and present(signature):
        found.signed, found.signature_hash = True, hash_of_signature(memoryview(signature))
        found.media_bytes += len(signature)
        found.media_tokens += len(signature) // _SIGNATURE_BYTES_PER_TOKEN
    if part.type in ("reasoning", "compaction", "item_reference"):
        found.signed = True
        if present(part.id):
            found.signature_hash = hash_of_signature(memoryview(part.id))
    elif part.reasoning_details or part.tool_calls or part.extra_content:
        # Compatible servers carry other providers' signatures here.
        carried = bytes(part.reasoning_details) + bytes(part.tool_calls) + bytes(part.extra_content)
        found.signed = found.signed or b'signature":' in carried or b'"reasoning.encrypted"' in carried
