"""The terminal, the JSON and the page say the same."""

import json

import pytest
import yaml

from swarmgate.cli.progress import ProgressLines
from swarmgate.sim.replay import recordings
from swarmgate.store.ledger.learned_limits import LearnedLimit
from tests.support.browser import browser_page
from tests.support.processes import swarmgate
from tests.support.replays import answered, recorded, settings, throttled

LONG = "configs-of-the-platform-team-for-the-next-quarter-{}-with-steps-for-all-the-trivial-agents.yaml"
PRICED, UNPRICED = LONG.format("a"), LONG.format("b")
AGENT = "<img src=x>\x1b[31m"


@pytest.fixture
def replay_command(tmp_path):
    rows = [answered(n, caller={"agent": AGENT if n else "planner"}) for n in range(10)]
    limit = LearnedLimit(0, "model", "sim/big", "rpm", "headers", 500, 60)
    recorded(tmp_path, [throttled(-1, caller={"agent": "planner"}), *rows], [limit])
    model = {"steps": {"trivial": [{"model": "small"}]}, "fallbacks": ["sim/small"]}
    rules = [{"agent": "<*", "priority": "trivial"}]
    (tmp_path / PRICED).write_text(yaml.safe_dump(settings()))
    (tmp_path / UNPRICED).write_text(yaml.safe_dump(settings(model, small={}, rules=rules)))
    return lambda *more: swarmgate("replay", ".", "--config", PRICED, "--config", UNPRICED, *more, cwd=tmp_path)


def test_the_json_has_no_dollars_where_some_are_missing(replay_command):
    result = json.loads(replay_command("--json").stdout)
    assert result["rows"][PRICED]["dollars"] == pytest.approx(0.03)
    assert result["rows"][UNPRICED]["dollars"] is None
    breakdown = [(row["model"], row["agent"], row["calls"], row["dollars"]) for row in result["models"][UNPRICED]]
    assert breakdown == [("sim/big", AGENT, 9, None), ("sim/big", "planner", 1, pytest.approx(0.003))]
    assert [each["key"] for each in result["not_applied"][UNPRICED]] == ["providers.sim.models.big.fallbacks"]
    assert result["limits"][PRICED][0]["limits"][0]["source"] == "headers"
    assert result["recording"]["folded"] == 1


def test_the_terminal_shows_the_same(replay_command):
    printed = replay_command().stdout
    (row,) = (line.split() for line in printed.splitlines() if line.startswith(UNPRICED))
    assert "unknown" in row
    assert "have no price: sim/small (9)" in printed
    assert "providers.sim.models.big.fallbacks: the provider never fails" in printed
    assert "stated by the provider's headers" in printed
    assert "counted with that call: 1." in printed
    assert "\x1b" not in printed


async def test_the_page_fits_a_phone_and_shows_whole_names_and_every_caveat(replay_command, tmp_path):
    replay_command("--html", "page.html")
    async with browser_page(viewport={"width": 390, "height": 844}, is_mobile=True) as page:
        await page.goto((tmp_path / "page.html").as_uri())
        assert await page.evaluate("document.documentElement.scrollWidth") == 390
        is_cut = "cell => cell.scrollWidth > cell.clientWidth + 1 || cell.getBoundingClientRect().right > 390"
        assert await page.locator("td, th").evaluate_all(f"cells => cells.filter({is_cut}).length") == 0
        summary = page.locator("section").first
        assert await summary.locator("td:first-child").all_inner_texts() == [PRICED, UNPRICED]
        assert await summary.locator("[data-heading=Dollars]").all_inner_texts() == ["0.03", "unknown"]
        text = await page.locator("main").inner_text()
        for caveat in ("have no price: sim/small (9)", "big.fallbacks", "counted with that call: 1.", "<img src=x>"):
            assert caveat in text
        assert await page.locator("img").count() == 0
        assert page.errors == []


def test_progress_in_a_log_is_silent_at_first_and_then_sparse(capsys):
    seconds = 0
    progress = ProgressLines("Reading", lambda: seconds)
    for seconds in range(100):
        progress(1000 * seconds, 100_000)
    lines = capsys.readouterr().err.splitlines()
    assert lines == [f"Reading: {done},000 of 100,000 calls" for done in (3, 9, 21, 45, 75)]


def test_reading_reports_its_progress(tmp_path):
    (tmp_path / "calls.csv").write_text("time,input,output\n0,1,1\n1,1,1\n")
    recorded(tmp_path, [answered(0), answered(1)])
    told = []
    for path in (tmp_path / "calls.csv", tmp_path):
        recordings.read(path, "sim/big", lambda *progress: told.append(progress))
    assert told == [(1, 2), (2, 2)] * 2
