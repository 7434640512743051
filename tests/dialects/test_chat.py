import json

import pytest

from swarmgate.core.knobs import Knobs
from swarmgate.dialects.chat import Chat, Completions, SelfHostedChat


@pytest.mark.parametrize(
    ("wire", "model", "written", "sent"),
    [
        (Chat(), "gpt-6-luna", {"max_tokens": 50}, {"max_completion_tokens": 50}),
        (Chat(), "gpt-6-luna", {"max_tokens": 90}, {"max_completion_tokens": 50}),
        (Chat(), "unknown", {"max_tokens": 90}, {"max_tokens": 50}),
        (Chat(), "unknown", {}, {"max_completion_tokens": 50}),
        (SelfHostedChat(), "unknown", {}, {"max_tokens": 50}),
        (SelfHostedChat(), "unknown", {"max_completion_tokens": 90}, {"max_completion_tokens": 50}),
        (SelfHostedChat(), "gpt-6-luna", {}, {"max_completion_tokens": 50}),
        (Completions(), "unknown", {}, {"max_tokens": 50}),
    ],
)
def test_the_cap_goes_by_the_name_that_its_model_and_path_take(wire, model, written, sent):
    body = json.dumps({"model": "asked", **written}).encode()
    asked = wire.parse(body, None, False).knobs
    assert json.loads(wire.rewrite(body, asked, Knobs(model, max_tokens=50))) == {"model": model, **sent}
