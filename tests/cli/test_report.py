"""`swarmgate report` by several things at once and over a range of dates, from a ledger in each database."""

import csv
import json
from contextlib import closing

import pytest
from typer.testing import CliRunner

from swarmgate.cli import build_app
from swarmgate.store.ledger.database import open_ledger
from swarmgate.store.ledger.total_tables import DAY, HOUR
from tests.support.ledger_calls import NEW_YEAR, call_at, prune, write

FEBRUARY = NEW_YEAR + 31 * DAY
CALLS = [
    call_at(NEW_YEAR - 0.001, dollars=64),
    call_at(NEW_YEAR, team="ads", dollars=4),
    call_at(NEW_YEAR + 9 * HOUR, dollars=3),
    call_at(FEBRUARY - 0.001, model="p/small", dollars=2),
    call_at(FEBRUARY, team="=cmd()", dollars=16, step=1, step_name="model p/small"),
    call_at(FEBRUARY + 9 * HOUR, team="", dollars=32),
]


@pytest.fixture
def report(ledger_address):
    """January's calls are left only as totals."""
    with closing(open_ledger(ledger_address, write=True)) as database:
        write(database, CALLS)
        prune(database, FEBRUARY + 35 * DAY)
    name = getattr(ledger_address, "url", str(ledger_address))
    return lambda *arguments: CliRunner().invoke(build_app(), ["report", name, *arguments])


def dollars_in(ran):
    return sum(line["dollars"] for line in json.loads(ran.stdout))


def test_a_month_is_reported_by_team_and_model_with_each_teams_lines_together(report):
    for by in (["--by", "team,model"], ["--by", "Team", "--by", "MODEL"], ["--by", " teams, models,team,"]):
        ran = report(*by, "--month", "2026-01", "--json")
        lines = [(line["team"], line["model"], line["dollars"]) for line in json.loads(ran.stdout)]
        assert lines == [("search", "p/big", 3), ("search", "p/small", 2), ("ads", "p/big", 4)]
        assert ran.stderr == ""


def test_a_table_and_a_csv_have_a_column_for_each_group(report):
    headings, *rows = csv.reader(report("--by", "month,team", "--csv").stdout.splitlines())
    assert headings[:3] == ["month", "team", "calls"]
    assert [row[:2] for row in rows] == [
        ["2025-12", "search"],
        ["2026-01", "search"],
        ["2026-01", "ads"],
        ["2026-02", ""],
        ["2026-02", "'=cmd()"],
    ]
    table = report("--by", "day,team", "--from", "1 Feb 2026", "--to", "2026-02-01").stdout.splitlines()
    assert table[0].split()[:3] == ["Day", "Team", "Calls"]
    assert table[2].split()[:4] == ["2026-02-01", "(no", "team)", "1"]
    assert table[-1] == "These are the calls that began from 2026-02-01 00:00 until 2026-02-02 00:00 UTC."


def test_an_edge_is_exact_while_the_calls_last_and_is_then_said_to_be_a_whole_day(report):
    exact = report("--from", "2026-02-01 08:00", "--json")
    assert dollars_in(exact) == 32
    assert exact.stderr == ""
    widened = report("--from", "2026-01-01 08:00", "--to", "2026-02-01 08:00", "--json")
    assert dollars_in(widened) == 4 + 3 + 2 + 16
    assert "only daily totals" in widened.stderr
    assert "from 2026-01-01 00:00 until 2026-02-01 08:00 UTC" in widened.stderr


def test_quality_takes_a_range_and_says_when_calls_are_missing_from_it(report):
    ran = report("--quality", "--from", "2026-02-01", "--to", "2026-02-01 08:00", "--json")
    assert [(line["step"], line["calls"]) for line in json.loads(ran.stdout)] == [("model p/small", 1)] * 2
    assert ran.stderr == ""
    assert "deleted those up to 2026-01-31 23:59 UTC" in report("--quality").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "team,colour"], "'colour' is not one of team, key"),
        (["--by", ","], "is not one of"),
        (["--month", "2026-01", "--days", "3"], "contradict"),
    ],
)
def test_a_mistake_is_named(tmp_path, arguments, message):
    ran = CliRunner().invoke(build_app(), ["report", str(tmp_path), *arguments])
    assert ran.exit_code == 2
    assert message in ran.stderr
