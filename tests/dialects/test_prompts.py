import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.core.refusal import BadCall
from swarmgate.dialects.chat import Chat
from swarmgate.dialects.gemini import Gemini
from swarmgate.dialects.messages import AnthropicMessages
from swarmgate.dialects.responses import Responses
from tests.support.strategies import JSON

WIRES = [(Chat(), "messages"), (Responses(), "input"), (AnthropicMessages(), "messages"), (Gemini(), "contents")]


def prompt(wire, member, messages, **more):
    return wire.parse(json.dumps({"model": "m", member: messages, **more}).encode(), "m", False).prompt


def dialogue(member, texts):
    if member == "contents":
        return [{"role": ("user", "model")[n % 2], "parts": [{"text": text}]} for n, text in enumerate(texts)]
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def continues(later, earlier):
    return earlier.prefix_hash(earlier.length) in map(later.prefix_hash, later.earlier_lengths())


@pytest.mark.parametrize(("wire", "member"), WIRES)
@given(st.lists(st.text(max_size=20), min_size=3, max_size=15).filter(lambda texts: len(texts) % 2))
def test_a_call_continues_the_one_before_it_and_no_other(wire, member, texts):
    later = prompt(wire, member, dialogue(member, texts))
    assert continues(later, prompt(wire, member, dialogue(member, texts[:-2])))
    assert not continues(later, prompt(wire, member, dialogue(member, [f"{texts[0]}!", *texts[1:-2]])))
    assert not continues(later, prompt(wire, member, dialogue(member, texts[:-2]), tools=[{"name": "other"}]))
    assert not continues(later, later)


def test_a_cache_marker_that_moves_on_does_not_hide_the_conversation():
    marked = [{"type": "text", "text": "first", "cache_control": {"type": "ephemeral"}}]
    earlier = prompt(*WIRES[2], [{"role": "user", "content": marked}])
    assert continues(prompt(*WIRES[2], dialogue("messages", ["first", "answer", "second"])), earlier)


@pytest.mark.parametrize(
    ("index", "messages", "more"),
    [
        (1, [{"type": "reasoning", "id": "rs_0123456789", "encrypted_content": "abc"}], {}),
        (1, [], {"previous_response_id": "resp_0123456789"}),
        (1, [], {"conversation": {"id": "conv_1"}}),
        (2, [{"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": "abc"}]}], {}),
        (2, [{"role": "assistant", "content": [{"type": "redacted_thinking", "data": "abc"}]}], {}),
        (2, [], {"container": "container_1"}),
        (3, [{"role": "model", "parts": [{"functionCall": {}, "thoughtSignature": "abc"}]}], {}),
        (3, [], {"cachedContent": "cachedContents/1"}),
        (0, [{"role": "assistant", "tool_calls": [{"extra_content": {"google": {"thought_signature": "abc"}}}]}], {}),
    ],
)
def test_what_ties_a_call_to_its_model_is_seen(index, messages, more):
    assert prompt(*WIRES[index], messages, **more).addition(0).signed


def test_text_that_only_speaks_of_signatures_is_not_signed():
    assert not prompt(*WIRES[2], dialogue("messages", ['{"type": "thinking", "signature": "abc"}'])).addition(0).signed


@pytest.mark.parametrize(("wire", "member"), WIRES)
@given(
    st.lists(st.dictionaries(st.sampled_from(["role", "type", "content", "parts", "output", "id"]), JSON), max_size=5)
)
def test_any_messages_are_read_or_refused_as_a_bad_call(wire, member, messages):
    with suppress(BadCall):
        read = prompt(wire, member, messages)
        assert all(0 < length < read.length and read.prefix_hash(length) >= 0 for length in read.earlier_lengths())
        assert read.addition(0).media_tokens >= 0
        assert len(read.opening_text()) <= 2000
