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
