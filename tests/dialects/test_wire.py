import json

import pytest

from swarmgate.dialects.chat import Chat
from swarmgate.dialects.gemini import Gemini
from swarmgate.dialects.messages import AnthropicMessages
from swarmgate.dialects.responses import Responses


@pytest.mark.parametrize(
    ("wire", "members"),
    [
        (Chat(), {"max_tokens": 1000.0, "temperature": 0.5}),
        (Responses(), {"max_output_tokens": 1000.0, "temperature": 0.5}),
        (AnthropicMessages(), {"max_tokens": 1000.0, "temperature": 0.5}),
        (Gemini(), {"generationConfig": {"maxOutputTokens": "1000", "temperature": "0.5"}}),
    ],
)
def test_a_number_may_come_as_a_float_or_a_string(wire, members):
    knobs = wire.parse(json.dumps({"model": "m", **members}).encode(), "m", False).knobs
    assert knobs.max_tokens == 1000
    assert knobs.temperature == 0.5
