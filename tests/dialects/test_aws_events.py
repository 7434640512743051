import json

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.dialects.aws_events import AWS_EVENTS, FRAME_BYTES_MAX, HEADERS_BYTES_MAX
from swarmgate.dialects.converse import Converse
from swarmgate.dialects.framing import SERVER_SENT, Reframer
from swarmgate.dialects.streams import StreamReader
from tests.support import clouds
from tests.support.provider import Says, sse

FRAMES = clouds.converse(Says(input=30, cached=10, output=7))[1]
STREAM = b"".join(FRAMES)
cuts = st.lists(st.integers(0, len(STREAM)), max_size=30).map(sorted)


def fed(framer, stream, cuts):
    return [framer.feed(stream[start:end]) for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True)]


@given(cuts)
def test_a_stream_comes_out_whole_and_its_usage_is_read_however_it_is_cut(cuts):
    reader = StreamReader(Converse(), AWS_EVENTS, hides_usage=False, collects_signatures=True)
    assert b"".join(reader.relay_block(block) for block in fed(AWS_EVENTS.framer(), STREAM, cuts) if block) == STREAM
    summary = reader.summary()
    assert summary.finished and (summary.usage.input, summary.usage.cached, summary.usage.output) == (30, 10, 7)


@given(cuts, st.integers(0, len(STREAM) - 1), st.integers(1, 255))
def test_after_any_changed_byte_exactly_the_frames_before_it_pass(cuts, at, flipped_bits):
    framer = AWS_EVENTS.framer()
    corrupt = STREAM[:at] + bytes([STREAM[at] ^ flipped_bits]) + STREAM[at + 1 :]
    beginnings = (b"".join(FRAMES[:count]) for count in range(len(FRAMES)))
    assert b"".join(fed(framer, corrupt, cuts)) == max(each for each in beginnings if len(each) <= at)
    assert framer.fault == "a frame with a bad checksum"


@pytest.mark.parametrize(
    "lengths", [(FRAME_BYTES_MAX + 1, 0), (2**32 - 1, 0), (0, 0), (15, 0), (100, 85), (10**6, HEADERS_BYTES_MAX + 1)]
)
def test_an_absurd_length_is_known_from_the_first_twelve_bytes_and_nothing_more_is_kept(lengths):
    framer = AWS_EVENTS.framer()
    assert framer.feed(FRAMES[0] + clouds.prelude(*lengths)) == FRAMES[0]
    assert framer.fault == "a frame with an impossible length"
    assert framer.feed(STREAM) == b"" and len(framer.rest()) == 12


@given(st.binary(max_size=60), st.binary(max_size=60))
def test_a_sound_frame_with_any_headers_and_payload_passes_and_breaks_no_reader(headers, payload):
    stream = FRAMES[0] + clouds.frame_around(headers, payload) + b"".join(FRAMES[1:])
    reader = StreamReader(Converse(), AWS_EVENTS, hides_usage=False, collects_signatures=True)
    assert reader.relay_block(AWS_EVENTS.framer().feed(stream)) == stream
    assert reader.summary().usage.output == 7


@given(st.lists(st.text(max_size=20), min_size=1, max_size=4))
def test_claudes_events_are_the_same_in_either_framing_and_botocore_reads_our_frames(words):
    events = clouds.claude(Says(tuple(words)))[1]
    frames = Reframer(SERVER_SENT, AWS_EVENTS).feed(b"".join(sse(event, event["type"]) for event in events))
    buffer = EventStreamBuffer()
    buffer.add_data(frames)
    assert [message.headers[":event-type"] for message in buffer] == ["chunk"] * len(events)
    again = Reframer(AWS_EVENTS, SERVER_SENT).feed(frames)
    assert [json.loads(SERVER_SENT.data_of(event)) for event in SERVER_SENT.events(again)] == events
