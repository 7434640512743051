"""How a stream is cut into events: server-sent events, which end with a blank line, or lines of JSON.

A chunk is whatever bytes one read returns, and a block is one or more whole events. An event's data is its JSON.
`aws_events.py` has a third framing, which is binary.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable

from swarmgate.dialects.bodies import decode_or_none

EVENT_BYTES_MAX = 16_000_000  # a longer event is relayed in pieces, and not read
_COMMENT_BYTES_MAX = 4096
DONE = b"[DONE]"
COMMENT = b": waiting\n\n"
BOUNDARY = re.compile(rb"\r\n\r\n|\n\n|\r\r|\n\r\n")
_BOUNDARIES = (b"\n\n", b"\n\r\n", b"\r\r")
_KEEP_ALIVES = re.compile(rb"(?:[ \t\r\n]++|:[^\r\n]*+[\r\n])*+")  # padding, and comment lines


class Framer:
    """Turns chunks into blocks, by holding back an event until its end has arrived.

    The caller then never has half an event, so our own error event can follow cleanly if the stream breaks.
    Padding and comments between events are not held back, since they are sent to keep the caller waiting.
    """

    boundaries: tuple[bytes, ...] = _BOUNDARIES
    fault = ""  # Set once the stream is known to be corrupt. Nothing after that may be read.
    is_in_padding = False  # The last block ended in a space, so whatever we add must begin a new line.

    def __init__(self) -> None:
        self._pending = bytearray()

    @property
    def is_holding(self) -> bool:
        """Whether part of an event is held back."""
        return bool(self._pending)

    def feed(self, chunk: bytes) -> bytes:
        """The events that this chunk completes, which may be none."""
        pending = self._pending
        if not pending and chunk.endswith(self.boundaries):
            self.is_in_padding = False
            return chunk
        search_from = max(0, len(pending) - 3)  # a boundary may have begun in the chunk before
        pending += chunk
        end = end_of_last_event(pending, search_from, len(pending), self.boundaries)
        # What is held back begins with no keep-alive, except half a comment. A long one is not searched again.
        if (end or search_from < _COMMENT_BYTES_MAX) and (keep_alives := _KEEP_ALIVES.match(pending, end)):
            end = keep_alives.end()
        if not end and len(pending) > EVENT_BYTES_MAX:
            end = len(pending)
        block = bytes(pending[:end])
        del pending[:end]
        if block:
            self.is_in_padding = block.endswith((b" ", b"\t"))
        return block

    def rest(self) -> bytes:
        """Hand over what is still held back. Call this when the stream has ended."""
        rest = bytes(self._pending)
        self._pending = bytearray()
        return rest


def events(block: bytes) -> list[bytes]:
    """The events in a block, without the blank lines between them."""
    return [event for event in BOUNDARY.split(block) if event]


def is_keep_alive(block: bytes) -> bool:
    """Whether it holds only padding and comments."""
    return _KEEP_ALIVES.fullmatch(block) is not None


def data_of(event: bytes) -> bytes:
    """An event's data. An event with no `data:` line is returned whole, as Gemini sends errors as bare JSON."""
    lines = [line[5:] for line in event.removeprefix(BOM_UTF8).splitlines() if line.startswith(b"data:")]
    return b"\n".join(lines).strip() if lines else event


def end_of_last_event(
    data: bytes | bytearray, start: int, stop: int, boundaries: tuple[bytes, ...] = _BOUNDARIES
) -> int:
    """The index just past the last boundary between `start` and `stop`, or 0 if there is none."""
    end = 0
    for boundary in boundaries:
        at = data.rfind(boundary, start, stop)
        if at >= 0:
            end = max(end, at + len(boundary))
    return end


class Framing:
    """One way to frame a stream. This class describes server-sent events, and each subclass another."""

    content_type = "text/event-stream"
    boundary_bytes = 2  # that usually follow an event

    def framer(self) -> Framer:
        return Framer()

    def events(self, block: bytes) -> Iterable[bytes]:
        """They are found one by one, since the reader of a stream's opening needs only the first few."""
        start = 0
        for boundary in BOUNDARY.finditer(block):
            if boundary.start() > start:
                yield block[start : boundary.start()]
            start = boundary.end()
        if start < len(block):
            yield block[start:]

    def first_events(self, head: bytes, count: int) -> list[bytes]:
        """The head may end in the middle of an event."""
        return BOUNDARY.split(head, count)[:-1]

    def last_events(self, block: bytes, count: int) -> list[bytes]:
        # Where the block's end shows which boundary the stream uses, splitting from the right skips most of it.
        ending = block[-8:]
        if b"\r\n\r\n" in ending:
            pieces = block.rsplit(b"\r\n\r\n", count + 1)
        elif b"\n\n" in ending:
            pieces = block.rsplit(b"\n\n", count + 1)
        else:
            pieces = BOUNDARY.split(block)
        return [event for event in pieces if event][-count:]

    def data_of(self, event: bytes) -> bytes:
        return data_of(event)

    def searchable(self, block: bytes) -> bytes:
        """Bytes in which the JSON of the block's events stands as text."""
        return block

    def is_whole(self, rest: bytes) -> bool:
        """Whether what follows the last boundary is worth passing on. Half an event would only confuse an SDK."""
        data = self.data_of(rest)
        return data == DONE or not rest.strip() or decode_or_none(data) is not None

    def from_server_sent(self, block: bytes) -> bytes:
        """The same events in this framing."""
        return block

    def to_server_sent(self, block: bytes) -> bytes:
        return block


class _LineFramer(Framer):
    boundaries = (b"\n",)


class Lines(Framing):
    """One JSON object on each line, as Ollama streams."""

    content_type = "application/x-ndjson"
    boundary_bytes = 1

    def framer(self) -> Framer:
        return _LineFramer()

    def events(self, block: bytes) -> Iterable[bytes]:
        return block.splitlines()

    def first_events(self, head: bytes, count: int) -> list[bytes]:
        return head.split(b"\n", count)[:-1]

    def last_events(self, block: bytes, count: int) -> list[bytes]:
        return [line for line in block.rsplit(b"\n", count + 1) if line][-count:]

    def data_of(self, event: bytes) -> bytes:
        return event

    def from_server_sent(self, block: bytes) -> bytes:
        return b"".join(data_of(event) + b"\n" for event in events(block))


SERVER_SENT = Framing()
LINES = Lines()


class Reframer(Framer):
    """Takes chunks in one framing, and gives blocks in another."""

    def __init__(self, source: Framing, target: Framing) -> None:
        self._source = source
        self._target = target
        self._framer = source.framer()

    @property
    def is_holding(self) -> bool:
        return self._framer.is_holding

    def feed(self, chunk: bytes) -> bytes:
        block = self._framer.feed(chunk)
        self.fault = self._framer.fault
        return self._reframed(block)

    def rest(self) -> bytes:
        rest = self._framer.rest()
        return self._reframed(rest) if self._source.is_whole(rest) else b""

    def _reframed(self, block: bytes) -> bytes:
        return self._target.from_server_sent(self._source.to_server_sent(block)) if block.strip() else b""
