import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.core.cost import Usage
from swarmgate.dialects.chat import Chat
from swarmgate.dialects.framing import Framer
from swarmgate.dialects.gemini import Gemini
from swarmgate.dialects.messages import AnthropicMessages
from swarmgate.dialects.responses import Responses
from swarmgate.dialects.streams import StreamReader, read_reply, usage_of
from tests.support import provider
from tests.support.strategies import JSON

WIRES = {
    provider.chat: Chat(),
    provider.responses: Responses(),
    provider.messages: AnthropicMessages(),
    provider.gemini: Gemini(),
}
SEEN = provider.Seen("POST", "", {}, b'{"model": "m", "stream_options": {"include_usage": true}}')


def relay(wire, data, cuts, hides_usage=False):
    framer, reader = Framer(), StreamReader(wire, hides_usage=hides_usage, collects_signatures=True)
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    blocks = [framer.feed(data[start:end]) for start, end in itertools.pairwise(edges)] + [framer.rest()]
    return b"".join(reader.relay_block(block) for block in blocks if block), reader.summary()


@pytest.mark.parametrize("speak", WIRES)
@given(
    st.lists(st.text(min_size=1) | st.just('"prompt_tokens"\n\n'), min_size=1, max_size=30),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.lists(st.integers(0), max_size=40),
)
def test_however_a_stream_is_cut_its_bytes_and_usage_come_out_whole(speak, words, newline, cuts):
    events = [event.replace(b"\n", newline) for event in speak(SEEN, provider.Says(words, 100, 7, 60))[1]]
    hides_usage = speak is provider.chat
    relayed, outcome = relay(WIRES[speak], b"".join(events), cuts, hides_usage)
    assert relayed == b"".join(events[:-2] + events[-1:] if hides_usage else events)
    assert usage_of(outcome, Usage()) == Usage(100, 7, 60)
    assert outcome.finished is True


@pytest.mark.parametrize("wire", WIRES.values())
@given(
    st.lists(JSON.map(lambda value: provider.sse(json.dumps(value))) | st.binary(max_size=20), max_size=8),
    st.lists(st.integers(0), max_size=5),
)
def test_any_bytes_pass_and_give_a_usage_that_is_not_negative(wire, events, cuts):
    data = b"".join(events)
    relayed, outcome = relay(wire, data, cuts)
    assert relayed == data
    for read in (outcome, *(read_reply(wire, event[6:]) for event in events)):
        usage = usage_of(read, Usage())
        assert 0 <= usage.cached <= usage.input
        assert usage.output >= 0


def test_the_input_is_read_though_pings_come_before_the_opening():
    events = provider.messages(SEEN, provider.Says(("word",) * 30, input=100, output=7))[1]
    reader = StreamReader(AnthropicMessages(), hides_usage=False, collects_signatures=False)
    for event in (provider.sse({"type": "ping"}, "ping"), b": still here\n\n", *events):
        reader.relay_block(event)
    assert usage_of(reader.summary(), Usage()) == Usage(100, 7)
