"""Helpers for JSON that others wrote: decoding it within limits, reading it safely, and changing it in place.

A `Raw` is a piece of JSON that has been checked but not decoded. Most of a body stays in that form, which saves
time and lets it reach the provider with its bytes unchanged.
"""

from codecs import BOM_UTF8
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from swarmgate.core.refusal import BadCall

T = TypeVar("T")
Json = dict[str, Any]
ABSENT = Raw()  # the value of a member that the JSON leaves out

# Limits on a caller's JSON. Its size in bytes is not enough, since the three bytes `{},` become hundreds in memory.
VALUES_MAX = 1_000_000
OBJECTS_MAX = 250_000
_COUNTED_FROM_BYTES = 1_000_000  # a smaller body is not worth the time that counting takes
_PIECE_BYTES = 65_536
_TOKENS_MAX = 10**12
_NUMBER = (int, float)

encode = msgspec.json.encode
_members_decoder = msgspec.json.Decoder(dict[str, Raw])


def decoder_of(shape: type[T]) -> "msgspec.json.Decoder[T]":
    """A decoder that is as lenient as providers are: they take `1000.0` for an integer, and Google `"1000"` too."""
    return msgspec.json.Decoder(shape, strict=False)


def decode(
    decoder: "msgspec.json.Decoder[T]", body: bytes | Raw, punctuation: str = ",{[", count_max: int = VALUES_MAX
) -> T:
    """Decode a body, unless that would build too many values. Raises BadCall.

    Each value that the decoder builds must come with one of the characters in `punctuation`. Counting those
    characters then bounds the memory that decoding takes, before any of it is taken.
    """
    if len(body) > _COUNTED_FROM_BYTES and _occurs_more_often(memoryview(body), punctuation, count_max):
        listed = " and ".join(f"'{character}'" for character in punctuation)
        raise BadCall(f"The body has more than {count_max:,} of {listed}. Send less.", 413)
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise BadCall(f"The body has the wrong shape: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadCall(f"The body is not valid JSON: {error}") from None
    except RecursionError:
        raise too_deep_error() from None


def decode_call(decoder: "msgspec.json.Decoder[T]", body: bytes) -> T:
    """Decode a call to a model. Only its objects are built, so the commas in its text do not count against it."""
    return decode(decoder, body, "{", OBJECTS_MAX)


def members_of(raw: bytes | Raw) -> dict[str, Any]:
    """The members of an object, each as raw JSON.

    Raises BadCall even for a body that has been parsed before, since parsing skips the members that it does not use.
    """
    return decode(_members_decoder, raw, ":")


def _occurs_more_often(body: memoryview, characters: str, count_max: int) -> bool:
    # `replace` jumps to each occurrence, so it is faster than `count`, which looks at every byte.
    # Small pieces stay in the processor's cache.
    found = 0
    for start in range(0, len(body), _PIECE_BYTES):
        piece = bytes(body[start : start + _PIECE_BYTES])
        found += sum(len(piece) - len(piece.replace(character.encode(), b"")) for character in characters)
        if found > count_max:
            return True
    return False


def too_deep_error() -> BadCall:
    """The error for JSON that is nested past Python's recursion limit."""
    return BadCall("The body's JSON is nested too deeply.")


def decode_or_none(data: bytes | Raw) -> Any:
    """Decode JSON of any shape from a peer that we do not control. Returns None if it is not JSON."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        has_byte_order_mark = isinstance(data, bytes) and data.startswith(BOM_UTF8)
        return decode_or_none(bytes(data).lstrip(BOM_UTF8)) if has_byte_order_mark else None


def as_object(value: object) -> Json:
    """The value if it is a JSON object, or else an empty one, so that a wrong shape reads as a missing member."""
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[Json]:
    """The objects in a JSON array. Anything but an array has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def token_count(value: object) -> int:
    """A number of tokens that a provider reports, or 0 if it is missing, negative or too large to be true."""
    return int(value) if isinstance(value, _NUMBER) and 0 <= value < _TOKENS_MAX else 0


def amount(value: object) -> float | None:
    """Seconds or dollars that a provider reports. None if they are missing, negative or too large to be true."""
    if isinstance(value, bool) or not isinstance(value, _NUMBER):
        return None
    return float(value) if 0 <= value < _TOKENS_MAX else None


def utf8_size(*values: object) -> int:
    """The total size in bytes of those values that are strings."""
    return sum(len(value.encode(errors="replace")) for value in values if isinstance(value, str))


def has_value(raw: Raw) -> bool:
    """Whether a member is there, and is neither null nor empty."""
    return len(raw) > 4 or bytes(raw) not in (b"", b"null", b"[]", b"{}", b'""')


def write_if_changed(members: dict[str, Any], name: str, asked: object, sent: object) -> None:
    """Write a knob's value `sent` if it differs from `asked`. A value of None removes the member."""
    if sent == asked:
        return
    if sent is None:
        members.pop(name, None)
    else:
        members[name] = sent


def editable_object(members: dict[str, Any], name: str) -> dict[str, Any]:
    """The nested object `name` as a dict that can be changed in place. It is added if it is missing.

    Knobs are merged into such an object, and do not replace it, because its other members belong to the caller.
    """
    value = members.get(name)
    if isinstance(value, dict):
        return value
    nested = members_of(value) if isinstance(value, Raw) and has_value(value) else {}
    members[name] = nested
    return nested
