"""A conversation stays at a dearer deployment for as long as its prompt is cached there, and no longer."""

import time

import pytest

from swarmgate import assembly
from swarmgate.core.clock import Clock
from tests.support.provider import error, replying

LONG = [{"role": "user", "content": "word " * 20_000}]
LATER = [*LONG, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "And?"}]


def claude_writing(life):
    usage = {"input_tokens": 1, "output_tokens": 1, "cache_creation_input_tokens": 25_000}
    usage["cache_creation"] = {f"ephemeral_{life}_input_tokens": 25_000}
    return {"type": "message", "content": [], "stop_reason": "end_turn", "usage": usage}


GPT = {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 25_000, "completion_tokens": 1}}


@pytest.mark.parametrize(
    ("api", "model", "options", "reply", "life_seconds"),
    [
        ("anthropic", "claude-sonnet-4-6", {}, claude_writing("5m"), 300),
        ("anthropic", "claude-sonnet-4-6", {}, claude_writing("1h"), 3600),
        ("openai", "gpt-4o", {}, GPT, 300),
        ("openai", "gpt-6.2-sol", {}, GPT, 1800),
        ("openai", "gpt-6.2-sol", {"prompt_cache_options": {"ttl": "12h"}}, GPT, 12 * 3600),
    ],
    ids=["Claude", "Claude for an hour", "an older GPT", "a newer GPT", "a newer GPT for 12 hours"],
)
@pytest.mark.parametrize(("share_of_life", "served_by"), [(0.9, "second"), (1.1, "first")])
async def test_it_is_warm_for_its_providers_own_cache_life(
    start, provider, monkeypatch, api, model, options, reply, life_seconds, share_of_life, served_by
):
    seconds_skipped = 0
    clock = Clock(lambda: time.monotonic() + seconds_skipped, lambda: time.time() + seconds_skipped)
    monkeypatch.setattr(assembly, "Clock", lambda: clock)
    account = {"api": api, "base_url": provider.url, "api_key": "ours"}
    pool = {"deployments": [f"first/{model}", {"model": f"second/{model}", "order": 2}]}
    gateway = await start(providers={api: account | {"models": {model: pool}}, "first": account, "second": account})
    call = gateway.chat if api == "openai" else gateway.messages
    provider.script.append(error(500))
    provider.usually = replying(reply)
    assert (await call({"model": model, "messages": LONG, **options}))["deployment"] == f"second/{model}"

    seconds_skipped = life_seconds * share_of_life
    assert (await call({"model": model, "messages": LATER, **options}))["deployment"] == f"{served_by}/{model}"
