import json

import pytest
from msgspec.structs import replace

from swarmgate.dialects.messages import AnthropicMessages

WIRE = AnthropicMessages()


@pytest.mark.parametrize(
    ("mode", "budget", "sent"),
    [
        ("adaptive", None, {"type": "adaptive", "display": "summarized"}),
        ("enabled", 1024, {"type": "enabled", "budget_tokens": 1024, "display": "summarized"}),
        ("disabled", None, {"type": "disabled"}),
    ],
)
def test_thinking_keeps_its_display_unless_it_is_switched_off(mode, budget, sent):
    thinking = {"type": "enabled", "budget_tokens": 8000, "display": "summarized"}
    body = json.dumps({"model": "m", "thinking": thinking}).encode()
    asked = WIRE.parse(body, None, False).knobs
    rewritten = WIRE.rewrite(body, asked, replace(asked, thinking=mode, thinking_budget=budget))
    assert json.loads(rewritten)["thinking"] == sent


@pytest.mark.parametrize(
    ("members", "resumes"),
    [
        ({"thread": {"previous_message_id": "msg_0123456789"}}, True),
        ({"resumption": {"token": "0123456789"}}, True),
        ({"fallback_credit_token": "0123456789"}, True),
        ({"thread": {"type": "create"}}, False),
        ({"container": "container_0123456789"}, False),
    ],
)
def test_a_call_resumes_only_if_it_names_the_one_before(members, resumes):
    body = json.dumps({"model": "m", **members}).encode()
    assert WIRE.parse(body, None, False).resumes == resumes
