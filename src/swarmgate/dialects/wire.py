"""What every wire format provides."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from swarmgate.core.conversations import Prompt
from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs, Needs
from swarmgate.core.refusal import BadCall

T = TypeVar("T")
Json = dict[str, Any]
ABSENT = Raw()
NO_NEEDS = Needs()
# In a caller's JSON. Three bytes, `{},`, can become hundreds in memory.
VALUES_MAX = 1_000_000
OBJECTS_MAX = 250_000
_COUNTED_FROM_BYTES = 1_000_000
_PIECE_BYTES = 65_536
_TOKENS_MAX = 10**12
# With a value: a tool's parameter of the same name has a schema there.
_STORED_FILE = re.compile(rb'"(?:file_id|vector_store_ids|fileUri|file_uri)"\s*:\s*["\[]')

encode = msgspec.json.encode
_members = msgspec.json.Decoder(dict[str, Raw])


@dataclass(slots=True)
class ModelRequest:
    body: bytes
    knobs: Knobs
    prompt: Prompt
    stream: bool = False
    needs: Needs = NO_NEEDS
    generates: bool = True  # an embedding has no output, no conversation and no steps
    lacks_stream_usage: bool = False  # it is a stream that will not say what it used unless we ask
    fixed_knobs: tuple[str, ...] = ()  # this call has no place for them, or sets them some other way
    resumes: bool = False  # the provider refuses it unless its knobs are those of the call that it continues

    @property
    def names_stored_files(self) -> bool:
        """Another provider would not have them."""
        return _STORED_FILE.search(self.body) is not None


@dataclass(slots=True)
class Outcome:
    """What a reply, or the events of a stream so far, say about themselves."""

    usage: Usage | None = None
    output_counted: bool = True  # False while the usage is only that of a stream's opening
    side_usage: Usage | None = None  # billed too, and no part of the conversation: a compaction, say
    finished: bool = False  # an answer is, though not every one of several need be
    said_done: bool = False  # the stream has had its `[DONE]`
    in_background: bool = False  # the work goes on after this reply, and we will not hear what it used
    cut_by_cap: bool = False
    error: Json | None = None
    text_bytes: int = 0
    has_content: bool = False


class Format(ABC):
    errors_like: str  # the API whose error shape its callers expect
    path: str  # under the API's root
    ends_with_done = False
    seal_keys: tuple[bytes, ...] = ()  # members of a reply whose values come back in the next call

    @abstractmethod
    def parse(self, body: bytes, model_in_path: str | None, stream_in_path: bool) -> ModelRequest:
        """Raises BadCall."""

    @abstractmethod
    def turn_knobs(self, members: dict[str, Any], asked: Knobs, sent: Knobs) -> None:
        """Change the body's top-level members, which start out as raw JSON."""

    @abstractmethod
    def read(self, event: Json, outcome: Outcome) -> None:
        """Add a whole reply, or one event of a stream, to the outcome."""

    @abstractmethod
    def error_event(self, message: str) -> bytes:
        """The event that makes this format's SDK raise."""

    def rewrite(self, body: bytes, asked: Knobs, sent: Knobs) -> bytes:
        """The body with other knobs. Every other member keeps its bytes."""
        members = members_of(body)
        self.turn_knobs(members, asked, sent)
        return encode(members)


def decoder_of(shape: type[T]) -> "msgspec.json.Decoder[T]":
    """For a provider's bodies. Providers take `1000.0` for a number, and Google `"1000"` too."""
    return msgspec.json.Decoder(shape, strict=False)


def decode(decoder: "msgspec.json.Decoder[T]", body: bytes | Raw, marks: str = ",{[", most: int = VALUES_MAX) -> T:
    """One of `marks` comes with each value that this decoder builds. Raises BadCall."""
    if len(body) > _COUNTED_FROM_BYTES and _has_more(memoryview(body), marks, most):
        named = " and ".join(f"'{mark}'" for mark in marks)
        raise BadCall(f"The body has more than {most:,} of {named}. Send less.", 413)
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise BadCall(f"The body has the wrong shape: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadCall(f"The body is not valid JSON: {error}") from None
    except RecursionError:
        raise too_deep() from None


def decode_call(decoder: "msgspec.json.Decoder[T]", body: bytes) -> T:
    """A model's call, of which only objects are built. Its text may be full of commas."""
    return decode(decoder, body, "{", OBJECTS_MAX)


def members_of(raw: bytes | Raw) -> dict[str, Any]:
    """Of an object in a parsed body. Raises BadCall all the same, since parsing skipped what it had no use for."""
    return decode(_members, raw, ":")


def _has_more(body: memoryview, marks: str, most: int) -> bool:
    """`replace` skips to each mark, where `count` looks at every byte. Small pieces stay in the processor's cache."""
    for start in range(0, len(body), _PIECE_BYTES):
        piece = bytes(body[start : start + _PIECE_BYTES])
        most -= sum(len(piece) - len(piece.replace(mark.encode(), b"")) for mark in marks)
        if most < 0:
            return True
    return False


def too_deep() -> BadCall:
    return BadCall("The body's JSON is nested too deeply.")


def model_name(in_body: str | None, in_path: str | None) -> str:
    if not (name := in_path or in_body):
        raise BadCall("The body names no model.")
    return name


def usable_cap(cap: int | None) -> int | None:
    """Some servers take -1 for no cap."""
    return cap if cap is not None and 0 <= cap < 10**9 else None


def loose(data: bytes | Raw) -> Any:
    """JSON from a peer that we do not control: None if it is not JSON."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return None


def obj(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < _TOKENS_MAX else 0


def size(*values: object) -> int:
    return sum(len(value.encode(errors="replace")) for value in values if isinstance(value, str))


def present(raw: Raw) -> bool:
    return len(raw) > 4 or bytes(raw) not in (b"", b"null", b"[]", b"{}", b'""')


def put(members: dict[str, Any], name: str, asked: object, sent: object) -> None:
    """Write a knob if it has changed, and drop it if it is now None."""
    if sent != asked:
        if sent is None:
            members.pop(name, None)
        else:
            members[name] = sent


def opened(members: dict[str, Any], name: str) -> dict[str, Any]:
    """A nested object to merge into: its other members belong to the caller."""
    value = members.get(name)
    if not isinstance(value, dict):
        value = members[name] = members_of(value) if isinstance(value, Raw) and present(value) else {}
    return value
