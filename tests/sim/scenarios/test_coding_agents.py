import pytest

from swarmgate.sim.scenarios import coding_agents
from tests.support.outside import public_data


def test_coding_agents():
    trace = coding_agents.read_trace(public_data("traces/claude_code_sessions.jsonl.gz"))
    alone, backoff, gated = coding_agents.bench(3, trace).rows.values()
    assert gated["critical_p95_seconds"] <= 1.1 * alone["critical_p95_seconds"]
    assert gated["all_done_seconds"] <= 1.15 * backoff["all_done_seconds"]
    assert gated["provider_429s"] <= 0.01 * gated["calls"]
    assert gated["dollars"] == pytest.approx(backoff["dollars"], rel=0.03)


def test_other_conversations_whose_caches_expire():
    trace = coding_agents.read_trace(public_data("traces/claude_code_sessions.jsonl.gz"), skipped=200)
    alone, backoff, gated = coding_agents.bench(1, trace, pause_seconds_max=400).rows.values()
    assert gated["critical_p95_seconds"] <= 1.15 * alone["critical_p95_seconds"]
    assert gated["all_done_seconds"] <= 1.15 * backoff["all_done_seconds"]


def test_longer_pauses_let_an_idle_prompt_cache_expire_in_every_row():
    call = coding_agents.TracedCall(input_tokens=64_000, pause_seconds=1000, prefix_blocks=1000)
    trace = [[call, call]]
    short = coding_agents.bench(1, trace).rows
    long = coding_agents.bench(1, trace, pause_seconds_max=400).rows
    for row in ("Alone", "Backoff", "Swarmgate"):
        extra_seconds = long[row]["all_done_seconds"] - short[row]["all_done_seconds"]
        assert extra_seconds == pytest.approx(2 * (400 - 10), abs=1)
        assert long[row]["dollars"] > 1.5 * short[row]["dollars"]
