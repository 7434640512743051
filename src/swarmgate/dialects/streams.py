"""Follows a reply as it is relayed, without decoding more of it than we need.

A stream reports what it used, and how it ended, in its first and last few events. So blocks pass undecoded, and
only the two ends are decoded, once, when the stream is over. `framing.py` says what a block is.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from swarmgate.core.cost import Usage
from swarmgate.dialects.bodies import decode_or_none, objects_in
from swarmgate.dialects.framing import BOUNDARY, DONE, SERVER_SENT, Framing, data_of, end_of_last_event, is_keep_alive
from swarmgate.dialects.parts import hash_of_signature
from swarmgate.dialects.wire import Format, ReplySummary

SIGNATURES_MAX = 8  # that are remembered of one reply
_FIRST_SIGNATURES_KEPT = 2  # these stay when there are too many, because the reply's own id is among them
_BYTES_PER_TOKEN = 4
# Pings and comments may come before the event that reports the input, so the head is more than one event.
_HEAD_BYTES = 512
_HEAD_EVENTS = 6
_TAIL_EVENTS = 5
_SAMPLE_EVENTS = 16  # from which the size of the text is estimated, if the stream reports no usage
_LARGE_BLOCK_BYTES = 16_384
_USAGE_SEARCH_BYTES = 4096  # the usage event is one of a stream's last, so only the end of a block is searched
_STRING_VALUE = re.compile(rb'\s*:\s*("[^"]{8,}")')


def read_reply(wire: Format, body: bytes) -> ReplySummary:
    """Summarize a reply that is one JSON object, or an array of them, as Gemini's stream is without `alt=sse`."""
    summary = ReplySummary()
    reply = decode_or_none(body)
    for event in (reply,) if isinstance(reply, dict) else objects_in(reply):
        wire.read(event, summary)
    return summary


def read_events(wire: Format, framing: Framing, stream_events: Iterable[bytes], summary: ReplySummary) -> None:
    """Add events to the summary, and skip any that is not a JSON object."""
    for event in stream_events:
        data = framing.data_of(event)
        if data == DONE:
            summary.finished = True
            summary.saw_done = True
            continue
        decoded = decode_or_none(data)
        if isinstance(decoded, dict):
            wire.read(decoded, summary)


def signature_hashes_in(wire: Format, data: bytes) -> Iterator[int]:
    """The hashes of the signatures and ids in a reply's bytes, found by searching and not by decoding."""
    for key in wire.signature_keys:
        at = data.find(key)
        while at >= 0:
            if match := _STRING_VALUE.match(data, at + len(key)):
                yield hash_of_signature(match[1])
            at = data.find(key, at + len(key))


def usage_of(summary: ReplySummary, input_estimate: Usage, unreported_output: int = 0) -> Usage:
    """The usage that the provider reported, or else an estimate, which has `estimated` set."""
    if summary.usage and summary.output_counted:
        return summary.usage
    output_tokens = unreported_output or math.ceil(summary.text_bytes / _BYTES_PER_TOKEN)
    return replace(summary.usage or input_estimate, output=output_tokens, estimated=True)


class StreamReader:
    """Watches one stream go by, and keeps its head and its tail, from which `summary` is made.

    With `hides_usage` it removes the usage event, which we asked for and the caller did not. With
    `collects_signatures` it passes the hash of each signature to `on_signature` as soon as it appears.
    """

    def __init__(
        self, wire: Format, framing: Framing = SERVER_SENT, *, hides_usage: bool, collects_signatures: bool
    ) -> None:
        self.signature_hashes: dict[int, None] = {}  # a set that keeps its order
        self.on_signature: Callable[[int], None] = lambda signature_hash: None
        self._wire = wire
        self.framing = framing
        self._hides_usage = hides_usage
        self._collects_signatures = collects_signatures
        self._head = b""
        self._tail: deque[bytes] = deque(maxlen=_SAMPLE_EVENTS)
        self._size_bytes = 0

    def relay_block(self, block: bytes) -> bytes:
        """Take note of the stream's next block, and return what the caller should get of it."""
        if self._size_bytes < _HEAD_BYTES:
            if not self._head and is_keep_alive(block):
                return block  # Enough of these would crowd the first event out of the head.
            self._head += block[:_LARGE_BLOCK_BYTES]
        if len(block) > _LARGE_BLOCK_BYTES:
            # A tail of many large blocks would hold much memory.
            while len(self._tail) > 1:
                self._tail.popleft()
        self._tail.append(block)
        self._size_bytes += len(block)
        if self._collects_signatures:
            self._collect_signatures(block)
        if self._hides_usage and block.find(b'"prompt_tokens"', -_USAGE_SEARCH_BYTES) >= 0:
            return _without_usage_event(block)
        return block

    def summary(self) -> ReplySummary:
        """Decode the head and the tail, and summarize the stream so far."""
        summary = ReplySummary()
        tail = b"".join(self._tail)
        last_events = self.framing.last_events(tail, _TAIL_EVENTS)
        # A blank line is twice its usual size where lines end in two bytes.
        last_events_bytes = sum(map(len, last_events)) + 2 * self.framing.boundary_bytes * len(last_events)
        if self._size_bytes > last_events_bytes:
            read_events(self._wire, self.framing, self.framing.first_events(self._head, _HEAD_EVENTS), summary)
        read_events(self._wire, self.framing, last_events, summary)
        if not (summary.usage and summary.output_counted):
            summary.text_bytes = self._estimated_text_bytes(tail)
        return summary

    def _estimated_text_bytes(self, tail: bytes) -> int:
        """Assumes that text makes up the same share of the whole stream as of its last events."""
        sample = self.framing.last_events(tail, _SAMPLE_EVENTS)
        sample_bytes = sum(map(len, sample)) + self.framing.boundary_bytes * len(sample)
        summary = ReplySummary()
        read_events(self._wire, self.framing, sample, summary)
        return round(summary.text_bytes * self._size_bytes / max(1, sample_bytes))

    def _collect_signatures(self, block: bytes) -> None:
        for signature_hash in signature_hashes_in(self._wire, self.framing.searchable(block)):
            if signature_hash not in self.signature_hashes:
                self.signature_hashes[signature_hash] = None
                self.on_signature(signature_hash)
            if len(self.signature_hashes) > SIGNATURES_MAX:
                del self.signature_hashes[list(self.signature_hashes)[_FIRST_SIGNATURES_KEPT]]


def _without_usage_event(block: bytes) -> bytes:
    """Remove the event that holds only the usage. Some servers put the usage on an event with content, which stays."""
    at = block.rfind(b'"prompt_tokens"')
    start = end_of_last_event(block, 0, at)
    next_boundary = BOUNDARY.search(block, at)
    end = next_boundary.end() if next_boundary else len(block)
    event = decode_or_none(data_of(block[start:end]))
    if isinstance(event, dict) and not event.get("choices"):
        return block[:start] + block[end:]
    return block
