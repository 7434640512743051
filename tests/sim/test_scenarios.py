"""The scenarios hold their targets. Virtual time makes the figures the same on every machine."""

from functools import cache

import pytest

from swarmgate.sim import coding_agents, pr_day, quarter_end, vector_storm, virtual_time
from tests.support.outside import public_data


@cache
def day():
    return pr_day.bench(5).rows


def assert_harmless(row, alone):
    assert row["critical_p95_seconds"] <= 1.1 * alone["critical_p95_seconds"]
    assert row["provider_429s"] <= 0.01 * row["calls"]
    assert (row["answers_cut"], row["critical_changed"], row["returns_to_a_step"], row["refused"]) == (0, 0, 0, 0)


def test_pr_day():
    rows, backoff = day(), day()["Backoff"]
    plain, stepped, signed = (rows[f"Swarmgate, {name}"] for name in ("no steps", "steps", "steps, signed"))
    for row in (plain, stepped, signed):
        assert_harmless(row, rows["Alone"])
    assert (plain["all_done_seconds"] <= 1.15 * backoff["all_done_seconds"], plain["unchanged"]) == (True, 1)
    for row, unchanged in ((stepped, 0.25), (signed, 0.22)):
        assert row["mean_review_seconds"] * 5 <= backoff["mean_review_seconds"]
        assert row["dollars"] <= 0.4 * backoff["dollars"]
        assert row["unchanged"] >= unchanged
    assert signed["model_moves"] == 0
    assert rows["Swarmgate, steps, over two hours"]["unchanged"] >= 0.98
    for figure in ("critical_p95_seconds", "mean_review_seconds", "dollars"):
        assert rows["Swarmgate, steps, three nodes"][figure] == pytest.approx(stepped[figure], rel=0.1)


def test_pr_day_at_other_loads_with_the_same_config():
    rows = pr_day.bench_loads(5).rows
    for load in pr_day.LOADS:
        assert_harmless(rows[f"{load}: Swarmgate"], rows[f"{load}: alone"])
    assert rows["8 requests: Swarmgate"]["unchanged"] >= 0.8


def test_quarter_end():
    alone, shares = (
        virtual_time.run(quarter_end.ungated(0, **how)) for how in ({"scrapers": 0}, {"fixed_shares": True})
    )
    gated = virtual_time.run(quarter_end.gated(0))
    assert gated["auditors_done_seconds"] <= min(
        1.15 * alone["auditors_done_seconds"], shares["auditors_done_seconds"] / 7.5
    )
    assert (gated["scraper_calls"], gated["refused"]) == (shares["scraper_calls"], 0)


def test_coding_agents():
    trace = coding_agents.read_trace(public_data("traces/claude_code_sessions.jsonl.gz"))
    alone, backoff, gated = coding_agents.bench(3, trace).rows.values()
    assert gated["critical_p95_seconds"] <= 1.1 * alone["critical_p95_seconds"]
    assert gated["all_done_seconds"] <= 1.15 * backoff["all_done_seconds"]
    assert gated["provider_429s"] <= 0.01 * gated["calls"]
    assert gated["dollars"] == pytest.approx(backoff["dollars"], rel=0.03)


def test_vector_storm():
    backoff = virtual_time.run(vector_storm.ungated(0, backs_off=True))
    gate_only, pruning, half, lone = (
        virtual_time.run(vector_storm.gated(0, **how))
        for how in ({"prunes": False}, {}, {"workers": 15}, {"workers": 1})
    )
    assert pruning["peak_queue"] <= 0.02 * backoff["peak_queue"]
    assert pruning["other_p99_seconds"] <= 0.15
    assert (pruning["required_done"], lone["pruned"]) == (90, 0)
    assert pruning["required_seconds"] <= min(15, 2 * half["required_seconds"])
    assert pruning["tokens"] <= 0.72 * gate_only["tokens"]
