import pytest

from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios import coding_agents, deployments
from tests.support import pooled_worlds
from tests.support.outside import public_data


def test_three_accounts_do_nearly_as_well_as_one_with_the_whole_quota():
    trace = coding_agents.read_trace(public_data("traces/claude_code_sessions.jsonl.gz"))
    limit = virtual_time.run(coding_agents.gated(trace, 0))
    pooled = virtual_time.run(deployments.pooled(trace, 0))
    assert pooled["critical_p95_seconds"] <= 1.15 * limit["critical_p95_seconds"]
    assert pooled["all_done_seconds"] <= 1.15 * limit["all_done_seconds"]
    assert pooled["dollars"] == pytest.approx(limit["dollars"], rel=0.05)
    assert pooled["provider_429s"] <= 0.01 * pooled["calls"]


def test_shuffling_pays_for_cold_caches_and_an_outage_fails_no_call():
    call = coding_agents.TracedCall(input_tokens=64_000, output_tokens=400, pause_seconds=10, prefix_blocks=1000)
    rows = deployments.bench(1, [[call] * 30] * 12).rows
    limit, shuffled, _by_hash, pooled, unstated, with_outage = rows.values()
    assert shuffled["dollars"] > 1.3 * limit["dollars"]
    assert pooled["dollars"] == unstated["dollars"] == pytest.approx(limit["dollars"])
    assert with_outage["dollars"] > pooled["dollars"]  # Its conversations had to move.
    assert with_outage["refused"] == with_outage["failed"] == 0
    assert {row["calls"] for row in rows.values()} == {360}


@pytest.mark.parametrize("seed", [1000, 1005, 1011])
def test_a_pool_of_drawn_providers_is_no_worse_than_a_random_choice_among_them(seed):
    figures = pooled_worlds.compare(seed)
    assert figures["answers"] >= 0.95
    assert figures["critical"] <= 1.05
    assert figures["failures"] == 0
