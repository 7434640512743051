"""Follows a reply as it is relayed, without decoding more of it than we need.

A stream says what it used, and how it ended, in its first and last few events. So blocks of whole
events pass unread, and only the two ends are decoded, once, when it is over.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from swarmgate.core.cost import Usage
from swarmgate.dialects.bodies import loose, objects
from swarmgate.dialects.prompts import hash_of_signature
from swarmgate.dialects.wire import Format, ReplySummary

EVENT_BYTES_MAX = 16_000_000  # a longer one is relayed in pieces, and not read
SIGNATURES_MAX = 8
_BYTES_PER_TOKEN = 4
_HEAD_BYTES, _HEAD_EVENTS = 512, 6  # pings and comments may come before the event that has the input
_TAIL_EVENTS = 5
_SAMPLE_EVENTS = 16
_LARGE_BLOCK_BYTES = 16_384
_BOUNDARIES = (b"\n\n", b"\r\n\r\n", b"\r\r")
_BOUNDARY = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_STRING_VALUE = re.compile(rb'\s*:\s*("[^"]{8,}")')
_DONE = b"[DONE]"


class Framer:
    """Cuts bytes at the end of the last whole event, so that an error event can always follow cleanly."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        pending = self._pending
        if not pending and chunk.endswith(_BOUNDARIES):
            return chunk
        searched = max(0, len(pending) - 3)
        pending += chunk
        ends = [at + len(boundary) for boundary in _BOUNDARIES if (at := pending.rfind(boundary, searched)) >= 0]
        end = max(ends, default=len(pending) if len(pending) > EVENT_BYTES_MAX else 0)
        block = bytes(pending[:end])
        del pending[:end]
        return block

    def rest(self) -> bytes:
        rest, self._pending = bytes(self._pending), bytearray()
        return rest


def events(block: bytes) -> list[bytes]:
    return [event for event in _BOUNDARY.split(block) if event]


def data_of(event: bytes) -> bytes:
    """An event's data. Gemini also sends errors as bare JSON."""
    lines = [line[5:] for line in event.splitlines() if line.startswith(b"data:")]
    return b"\n".join(lines).strip() if lines else event


def read_reply(wire: Format, body: bytes) -> ReplySummary:
    outcome, reply = ReplySummary(), loose(body)
    for event in (reply,) if isinstance(reply, dict) else objects(reply):
        wire.read(event, outcome)
    return outcome


def read_events(wire: Format, stream_events: list[bytes], outcome: ReplySummary) -> None:
    for event in stream_events:
        if (data := data_of(event)) == _DONE:
            outcome.finished = outcome.said_done = True
        elif isinstance(decoded := loose(data), dict):
            wire.read(decoded, outcome)


def signature_hashes_in(wire: Format, data: bytes) -> Iterator[int]:
    for key in wire.signature_keys:
        at = data.find(key)
        while at >= 0:
            if match := _STRING_VALUE.match(data, at + len(key)):
                yield hash_of_signature(match[1])
            at = data.find(key, at + len(key))


def usage_of(outcome: ReplySummary, input_estimate: Usage) -> Usage:
    """What was reported, or else an estimate that is marked as one."""
    if outcome.usage and outcome.output_counted:
        return outcome.usage
    return replace(outcome.usage or input_estimate, output=-(-outcome.text_bytes // _BYTES_PER_TOKEN), estimated=True)


class StreamReader:
    def __init__(self, wire: Format, *, hides_usage: bool, collects_signatures: bool) -> None:
        self.signature_hashes: dict[int, None] = {}
        self.on_signature: Callable[[int], None] = lambda signature_hash: None
        self._wire = wire
        self._hides_usage = hides_usage
        self._collects_signatures = collects_signatures
        self._head = b""
        self._tail: deque[bytes] = deque(maxlen=_SAMPLE_EVENTS)
        self._size_bytes = 0

    def take(self, block: bytes) -> bytes:
        """Note a block of whole events, and return what the caller should get of it."""
        if self._size_bytes < _HEAD_BYTES:
            self._head += block[:_LARGE_BLOCK_BYTES]
        if len(block) > _LARGE_BLOCK_BYTES:
            while len(self._tail) > 1:
                self._tail.popleft()
        self._tail.append(block)
        self._size_bytes += len(block)
        if self._collects_signatures:
            self._collect_signatures(block)
        if self._hides_usage and block.find(b'"prompt_tokens"', -4096) >= 0:
            return _without_usage_event(block)
        return block

    def is_whole(self, rest: bytes) -> bool:
        """Whether what follows the last blank line is worth passing on. Half an event would only confuse an SDK."""
        data = data_of(rest)
        return data == _DONE or not rest.strip() or loose(data) is not None

    def outcome(self) -> ReplySummary:
        outcome, tail = ReplySummary(), b"".join(self._tail)
        last = _last_events(tail, _TAIL_EVENTS)
        if self._size_bytes > sum(map(len, last)) + 4 * len(last):
            read_events(self._wire, _BOUNDARY.split(self._head, _HEAD_EVENTS)[:-1], outcome)
        read_events(self._wire, last, outcome)
        if not (outcome.usage and outcome.output_counted):
            sampled, sample = ReplySummary(), _last_events(tail, _SAMPLE_EVENTS)
            read_events(self._wire, sample, sampled)
            sample_bytes = sum(map(len, sample)) + 2 * len(sample)
            outcome.text_bytes = round(sampled.text_bytes * self._size_bytes / max(1, sample_bytes))
        return outcome

    def _collect_signatures(self, block: bytes) -> None:
        for signature_hash in signature_hashes_in(self._wire, block):
            if signature_hash not in self.signature_hashes:
                self.signature_hashes[signature_hash] = None
                self.on_signature(signature_hash)
            if len(self.signature_hashes) > SIGNATURES_MAX:
                del self.signature_hashes[list(self.signature_hashes)[2]]  # the first are the reply's own id


def _last_events(tail: bytes, count: int) -> list[bytes]:
    boundary = b"\r\n\r\n" if b"\r\n\r\n" in tail[-8:] else b"\n\n" if b"\n\n" in tail[-8:] else None
    found = tail.rsplit(boundary, count + 1) if boundary else _BOUNDARY.split(tail)
    return [event for event in found if event][-count:]


def _without_usage_event(block: bytes) -> bytes:
    """Drops the event that only we asked for. Usage that rides on an event with content stays."""
    at = block.rfind(b'"prompt_tokens"')
    ends_before = [found + len(each) for each in _BOUNDARIES if (found := block.rfind(each, 0, at)) >= 0]
    start = max(ends_before, default=0)
    end = match.end() if (match := _BOUNDARY.search(block, at)) else len(block)
    event = loose(data_of(block[start:end]))
    return block[:start] + block[end:] if isinstance(event, dict) and not event.get("choices") else block
