"""JSON that others wrote: reading no more of it than we need, within limits, and changing it in place."""

from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from swarmgate.core.refusal import BadCall

T = TypeVar("T")
Json = dict[str, Any]
ABSENT = Raw()
# In a caller's JSON. Three bytes, `{},`, can become hundreds in memory.
VALUES_MAX = 1_000_000
OBJECTS_MAX = 250_000
_COUNTED_FROM_BYTES = 1_000_000
_PIECE_BYTES = 65_536
_TOKENS_MAX = 10**12

encode = msgspec.json.encode
_members = msgspec.json.Decoder(dict[str, Raw])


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
