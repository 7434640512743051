"""Bedrock's binary framing, `application/vnd.amazon.eventstream`. Each event is one frame:

    4 bytes   the length of the whole frame
    4 bytes   the length of its headers
    4 bytes   the CRC-32 of those 8 bytes, so that a corrupt length is known before anything waits for it
              the headers, and then the payload
    4 bytes   the CRC-32 of all that comes before

As data, a frame of `invoke` is the model's own event, which it holds in base64. A frame of Converse is its payload
under the name of its type, as boto3 gives it. An exception is an error in Anthropic's shape.
"""

import binascii
import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from zlib import crc32

import msgspec
from msgspec import Struct

from swarmgate.dialects import bedrock_errors, framing
from swarmgate.dialects.bodies import as_object, decode_or_none, encode
from swarmgate.dialects.errors import error_body, message_in
from swarmgate.dialects.framing import Framer, Framing
from swarmgate.dialects.ratelimits import status_of

FRAME_BYTES_MAX = 25_000_000  # a little more than AWS allows
HEADERS_BYTES_MAX = 131_072
_PRELUDE = struct.Struct(">III")
_LENGTHS_BYTES = 8
_CHECKSUM_BYTES = 4
_EMPTY_FRAME_BYTES = _PRELUDE.size + _CHECKSUM_BYTES
_STRING = 7
# By a header's type: the size of its value. Types 6 and 7 state their own, in two bytes.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_CACHED_HEADERS_BYTES_MAX = 256


class _Chunk(Struct, gc=False):
    event: bytes = msgspec.field(name="bytes")


class _Typed(Struct, gc=False):
    type: str = ""


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_decode_type = msgspec.json.Decoder(_Typed).decode


class _CheckingFramer(Framer):
    """Holds back a frame until it is whole, and lets none through that is corrupt or follows a corrupt one."""

    def feed(self, chunk: bytes) -> bytes:
        if self.fault:
            return b""
        pending = self._pending
        if not pending:
            end = self._end_of_sound_frames(chunk)
            pending += chunk[end:]
            return chunk[:end]
        pending += chunk
        end = self._end_of_sound_frames(pending)
        block = bytes(pending[:end])
        del pending[:end]
        return block

    def _end_of_sound_frames(self, data: bytes | bytearray) -> int:
        at = 0
        size = len(data)
        while size - at >= _PRELUDE.size:
            length, headers_length, prelude_checksum = _PRELUDE.unpack_from(data, at)
            if crc32(data[at : at + _LENGTHS_BYTES]) != prelude_checksum:
                self.fault = "a frame with a bad checksum"
            elif (
                headers_length > HEADERS_BYTES_MAX
                or not headers_length + _EMPTY_FRAME_BYTES <= length <= FRAME_BYTES_MAX
            ):
                self.fault = "a frame with an impossible length"
            elif at + length <= size:
                checksum_at = at + length - _CHECKSUM_BYTES
                if crc32(data[at:checksum_at]) == int.from_bytes(data[checksum_at : at + length]):
                    at += length
                    continue
                self.fault = "a frame with a bad checksum"
            break
        return at


class AwsEvents(Framing):
    """Its methods take only frames that its framer has checked, or that it has made itself."""

    content_type = "application/vnd.amazon.eventstream"
    boundary_bytes = 0

    def framer(self) -> Framer:
        return _CheckingFramer()

    def events(self, block: bytes) -> Iterable[bytes]:
        return (block[start:end] for start, end in _spans(block))

    def first_events(self, head: bytes, count: int) -> list[bytes]:
        return list(islice(self.events(head), count))

    def last_events(self, block: bytes, count: int) -> list[bytes]:
        return [block[start:end] for start, end in list(_spans(block))[-count:]]

    def data_of(self, event: bytes) -> bytes:
        """Empty for a frame that cannot be read."""
        payload_at = _PRELUDE.size + _PRELUDE.unpack_from(event)[1]
        headers = _headers_in(event[_PRELUDE.size : payload_at])
        payload = event[payload_at:-_CHECKSUM_BYTES]
        if headers.get(":message-type", "event") != "event":
            return _error_in(headers, payload)
        kind = headers.get(":event-type", "")
        if kind != "chunk":
            return b"{%b:%b}" % (encode(kind), payload)
        try:
            return _decode_chunk(payload).event
        except (ValueError, RecursionError):
            return b""

    def searchable(self, block: bytes) -> bytes:
        return b"\n".join(map(self.data_of, self.events(block)))

    def is_whole(self, rest: bytes) -> bool:
        """What its framer has held back is never a whole frame."""
        return False

    def from_server_sent(self, block: bytes) -> bytes:
        return b"".join([_frame_of(framing.data_of(event)) for event in framing.events(block)])

    def to_server_sent(self, block: bytes) -> bytes:
        """For Anthropic's events, each of which is named after its `type`."""
        named = ((_type_in(data), data) for data in map(self.data_of, self.events(block)))
        # JSON has line ends only between its tokens.
        return b"".join(
            [b"event: %b\ndata: %b\n\n" % (kind, data.translate(None, b"\r\n")) for kind, data in named if kind]
        )


AWS_EVENTS = AwsEvents()


def frame(headers: dict[str, str], payload: bytes) -> bytes:
    packed = b"".join(
        bytes([len(name)]) + name.encode() + bytes([_STRING]) + len(value).to_bytes(2) + value.encode()
        for name, value in headers.items()
    )
    lengths = (_EMPTY_FRAME_BYTES + len(packed) + len(payload)).to_bytes(4) + len(packed).to_bytes(4)
    checked = lengths + crc32(lengths).to_bytes(_CHECKSUM_BYTES) + packed + payload
    return checked + crc32(checked).to_bytes(_CHECKSUM_BYTES)


def _spans(block: bytes) -> Iterator[tuple[int, int]]:
    """Where each whole frame begins and ends."""
    start = 0
    size = len(block)
    while size - start >= _PRELUDE.size and (end := start + _PRELUDE.unpack_from(block, start)[0]) <= size:
        yield start, end
        start = end


def _headers_in(packed: bytes) -> dict[str, str]:
    """A stream repeats the same few sets of headers."""
    return _cached_headers(packed) if len(packed) <= _CACHED_HEADERS_BYTES_MAX else _string_headers(packed)


def _string_headers(packed: bytes) -> dict[str, str]:
    """Those whose values are strings, up to the first that is malformed."""
    headers = {}
    at = 0
    while at < len(packed) and (type_at := at + 1 + packed[at]) < len(packed):
        value_type = packed[type_at]
        value_at = type_at + 1
        size = _VALUE_BYTES.get(value_type)
        if size is None:
            size = int.from_bytes(packed[value_at : value_at + 2])
            value_at += 2
        if value_type == _STRING:
            name, value = packed[at + 1 : type_at], packed[value_at : value_at + size]
            headers[name.decode(errors="replace")] = value.decode(errors="replace")
        at = value_at + size
    return headers


_cached_headers = lru_cache(maxsize=64)(_string_headers)


def _error_in(headers: dict[str, str], payload: bytes) -> bytes:
    name = headers.get(":exception-type") or headers.get(":error-code", "")
    message = message_in(as_object(decode_or_none(payload))) or headers.get(":error-message") or name
    return encode(error_body("anthropic", bedrock_errors.status_meant(name, message, 500), message, None, None))


def _type_in(data: bytes) -> bytes:
    """Empty unless it can be the name of an event."""
    try:
        kind = _decode_type(data).type
    except (ValueError, RecursionError):
        return b""
    return kind.encode() if kind.isprintable() else b""


def _frame_of(data: bytes) -> bytes:
    """Empty for what is no event of a model, such as a comment."""
    kind = _type_in(data)
    if kind == b"error":
        error = as_object(decode_or_none(data))
        headers = {":message-type": "exception", ":exception-type": bedrock_errors.name_in_stream(status_of(error))}
        payload = encode({"message": message_in(error)})
    else:
        headers = {":message-type": "event", ":event-type": "chunk"}
        payload = b'{"bytes":"%b"}' % binascii.b2a_base64(data, newline=False)
    return frame(headers | {":content-type": "application/json"}, payload) if kind else b""
