"""The first bytes of a successful reply, which tell what it is when its Content-Type does not."""

import asyncio
from codecs import BOM_UTF8
from enum import Enum, auto

from swarmgate.transport.connections import REPLY_BYTES_MAX, ReplyTooLarge, Response

_PADDING = b" \t\r\n" + BOM_UTF8
_STARTS_OF_EVENTS = (b"data:", b"event:", b"id:", b"retry:", b":")
_START_BYTES = max(map(len, _STARTS_OF_EVENTS))


class Shape(Enum):
    """What a body looks like so far."""

    UNKNOWN = auto()  # There is only padding, or too little to tell.
    EVENTS = auto()
    ARRAY = auto()
    OTHER = auto()


async def read_start(response: Response, seconds: float, *, streams_arrays: bool) -> tuple[bytes, Shape]:
    """Read a body until it ends, or shows itself to be a stream, or the time is up. Raises a network error."""
    content = response.content
    if content.is_eof():  # Most bodies arrive together with their headers, and reading them needs no timer.
        body = await response.read()
        return body, shape_of(body)
    start = bytearray()
    shape = Shape.UNKNOWN
    timeout = asyncio.timeout(seconds)
    try:
        async with timeout:
            while chunk := await response.read_chunk():
                start += chunk
                if len(start) > REPLY_BYTES_MAX:
                    raise ReplyTooLarge(REPLY_BYTES_MAX)
                if shape is Shape.UNKNOWN:
                    shape = shape_of(start)
                if shape is Shape.EVENTS or (shape is Shape.ARRAY and streams_arrays):
                    break
    except BaseException as error:
        if not (isinstance(error, TimeoutError) and timeout.expired()):
            response.close()
            raise
    return bytes(start), shape


def shape_of(body: bytes | bytearray) -> Shape:
    start = bytes(body.lstrip(_PADDING)[:_START_BYTES])
    if start.startswith(b"{"):
        return Shape.OTHER
    if start.startswith(b"["):
        return Shape.ARRAY
    if start.startswith(_STARTS_OF_EVENTS):
        return Shape.EVENTS
    return Shape.UNKNOWN if any(each.startswith(start) for each in _STARTS_OF_EVENTS) else Shape.OTHER
