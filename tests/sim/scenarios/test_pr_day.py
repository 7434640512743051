"""The scenario holds its targets. Virtual time makes the figures the same on every machine."""

import pytest

from swarmgate.sim.scenarios import pr_day


def assert_harmless(row, alone):
    assert row["critical_p95_seconds"] <= 1.1 * alone["critical_p95_seconds"]
    assert row["provider_429s"] <= 0.01 * row["calls"]
    assert row["answers_cut"] == 0
    assert row["critical_changed"] == 0
    assert row["returns_to_a_step"] == 0
    assert row["refused"] == 0


def test_pr_day():
    rows = pr_day.bench(5).rows
    backoff = rows["Backoff"]
    plain, stepped, signed = (rows[f"Swarmgate, {name}"] for name in ("no steps", "steps", "steps, signed"))
    for row in (plain, stepped, signed):
        assert_harmless(row, rows["Alone"])
    assert plain["all_done_seconds"] <= 1.15 * backoff["all_done_seconds"]
    assert plain["unchanged"] == 1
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
