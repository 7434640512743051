"""SQLite ledgers are copied into PostgreSQL whole, and nothing of them is ever counted twice."""

import shutil
import sqlite3
import time
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest

from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.core.quality.outcomes import Group, Outcome
from swarmgate.store.ledger import copying, keys, outcomes, totals, writer
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.copy_state import CopyState
from swarmgate.store.ledger.database import open_ledger, rows
from swarmgate.store.ledger.learned_limits import LearnedLimit
from swarmgate.store.ledger.snapshot import Question, TimeRange, snapshot_of
from swarmgate.store.ledger.sqlite import FILE_NAME
from swarmgate.store.ledger.tables import INSERT_CALL, LIMITS, TABLES
from swarmgate.store.ledger.total_tables import OF_ALL_CALLS
from tests.support.ledgers import agents_in, call, pot, running, write
from tests.support.postgres import new_database
from tests.support.running import PlantedBug, until

FORMAT_1 = Path(__file__).parents[1] / "formats" / "1" / FILE_NAME


@pytest.fixture
def target(postgres_url):
    return PostgresUrl(new_database(postgres_url))


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    monkeypatch.setattr(copying, "STEP_ROWS", 2)
    monkeypatch.setattr(totals, "STEP_CALLS", 3)
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.05)


def copy(source, target, progress=lambda done, total: None):
    return copying.copy_ledger(source, target, progress)


def spend(address, *agents, days_ago=0, **settings):
    """One call and one dollar for each agent."""
    with running(address, **settings) as ledger:
        for agent in agents:
            ledger.add_spend([(pot("shared"), 1.0)])
            ledger.add(call(agent, days_ago, dollars=1.0))


def sums_in(address):
    """The calls by every table of totals, which must agree, and what the pots have spent."""
    with snapshot_of(address) as snapshot:
        [calls] = {snapshot.rows(Question(table, []), TimeRange())[0][0] for table in OF_ALL_CALLS}
    return calls, sum(spent for (spent,) in rows([address], "SELECT spent FROM pots"))


def content_of(address):
    columns = {name: TABLES[name] for name in ("pots", "feedback", "limits", "outcomes")}
    columns["calls"] = INSERT_CALL.columns
    return {
        name: list(rows([address], f"SELECT {', '.join(each)} FROM {name} ORDER BY 1"))
        for name, each in columns.items()
    }


def test_a_ledger_of_format_1_arrives_whole_and_is_not_changed(tmp_path, target):
    source = Path(shutil.copy(FORMAT_1, tmp_path))
    assert copy(source, target).calls == 5
    assert source.read_bytes() == FORMAT_1.read_bytes()
    assert content_of(target) == content_of(source)
    assert sums_in(target) == sums_in(source)

    open_ledger(source, write=True).close()
    assert copy(source, target) == copying.Copied(earlier_calls=5)


def test_a_ledger_of_format_2_arrives_with_the_totals_that_outlived_their_calls(tmp_path, target):
    source = tmp_path / FILE_NAME
    spend(source, "gone", "gone", days_ago=90)
    with running(source) as ledger:
        ledger.keep_feedback("reader", b"vectors")
        ledger.keep(LIMITS, LearnedLimit(1.5, "model", "openai/m", "rpm", "headers", 600.0, 1.0).row)
        outcomes.keep(ledger, Group("", "a", "m", "standard", "normal"), Outcome(2**62, time.time(), 0.5, "", False, 7))
    spend(source, *"abc")
    copy(source, target)
    assert agents_in(target) == [*"abc"]
    assert content_of(target) == content_of(source)
    assert sums_in(target) == (5, 5)


def test_a_ledger_that_has_only_totals_left_is_counted_once(tmp_path, target):
    spend(tmp_path / FILE_NAME, "gone", days_ago=90)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database, database:
        database.execute("DELETE FROM writers")
    for _ in range(2):
        copy(tmp_path / FILE_NAME, target)
    assert sums_in(target) == (1, 1)


def test_a_later_run_brings_only_what_is_new_although_the_file_was_moved_and_pruned(tmp_path, target):
    spend(tmp_path / FILE_NAME, *"abc")
    backup = Path(shutil.copy(tmp_path / FILE_NAME, tmp_path / "backup"))
    copy(tmp_path / FILE_NAME, target)
    moved = (tmp_path / FILE_NAME).rename(tmp_path / "moved")
    spend(moved, *"de", max_rows=2)
    assert copy(moved, target) == copying.Copied(calls=2, pots=1)
    assert copy(backup, target) == copying.Copied(earlier_calls=3)
    assert agents_in(target) == [*"abcde"]
    assert sums_in(target) == (5, 5)


def test_a_copy_that_is_interrupted_at_any_step_is_finished_by_the_next(tmp_path, target, monkeypatch):
    """Each run gets one step further than the one before, and the source grows between some of them."""
    source = tmp_path / FILE_NAME
    spend(source, "gone", days_ago=90)
    spend(source, *"abc")
    step = CopyState.step
    for steps_max in count():
        steps = count()

        def step_or_fail(state, steps=steps, steps_max=steps_max):
            if next(steps) == steps_max:
                raise PlantedBug
            return step(state)

        monkeypatch.setattr(CopyState, "step", step_or_fail)
        with suppress(PlantedBug):
            copy(source, target)
            break
        if steps_max % 3 == 0:
            spend(source, f"after {steps_max}")
    assert steps_max > 8
    assert agents_in(target) == agents_in(source)
    assert sums_in(target) == sums_in(source)


def test_of_two_runs_at_once_the_later_finishes_the_work(tmp_path, target):
    source = tmp_path / FILE_NAME
    spend(source, *"abcde")
    with pytest.raises(LedgerError, match="another command"):
        copy(source, target, lambda done, total: copy(source, target))
    assert agents_in(target) == [*"abcde"]
    assert sums_in(target) == (5, 5)


async def test_several_nodes_ledgers_go_into_one_that_a_gateway_is_writing(tmp_path, target):
    for name in ("east", "west"):
        spend(tmp_path / name, *[name] * 5)
    with running(target) as gateway:

        def serve(done, total):
            gateway.add_spend([(pot("shared"), 1.0)])
            gateway.add(call("live"))
            time.sleep(2 * writer.FLUSH_SECONDS)

        for name in ("east", "west"):
            copy(tmp_path / name, target, serve)
        await until(lambda: agents_in(target).count("live") == 6)
    assert gateway.error is None
    assert sums_in(target) == (16, 16)


def test_a_clone_that_went_its_own_way_is_refused(tmp_path, target):
    spend(tmp_path / "original", "shared")
    shutil.copy(tmp_path / "original", tmp_path / "clone")
    for name in ("original", "clone"):
        spend(tmp_path / name, name)
    copy(tmp_path / "original", target)
    with pytest.raises(LedgerError, match="clone"):
        copy(tmp_path / "clone", target)
    assert sums_in(target) == (2, 2)


def test_a_row_that_postgres_refuses_is_counted_and_loses_no_other(tmp_path, target):
    source = tmp_path / FILE_NAME
    write(source, call("before"), call("odd", status="not a number"), call("after"))
    assert copy(source, target) == copying.Copied(calls=2, refused_rows=1)
    assert agents_in(target) == ["before", "after"]


def test_keys_come_with_their_audit_running_nodes_notice_them_and_a_revocation_wins(tmp_path, target):
    def key(name):
        return keys.KeyRecord(f"hash of {name}", name, made_at=1.0, made_by="admin")

    with (
        closing(open_ledger(tmp_path / FILE_NAME, write=True)) as source,
        closing(open_ledger(target, write=True)) as shared,
    ):
        for name in ("kept", "revoked here", "revoked there"):
            keys.add_key(source, key(name))
        keys.note_uses(source, {"kept": 5.0})
        keys.add_key(shared, key("own"))
        seen = keys.changes_since(shared, None).revision
        assert copy(tmp_path / FILE_NAME, target).keys == 3
        assert len(keys.changes_since(shared, seen).keys) == 3

        keys.revoke_keys(source, "revoked here", "source's admin", 2.0)
        keys.revoke_keys(shared, "revoked there", "target's admin", 2.0)
        seen = keys.changes_since(shared, None).revision
        assert copy(tmp_path / FILE_NAME, target).keys == 1
        assert [each.revoked_by for each in keys.changes_since(shared, seen).keys] == ["source's admin"]
        assert {each.name for each in keys.changes_since(shared, None).keys if not each.revoked_at} == {"kept", "own"}
        assert keys.last_uses(shared, ["kept"]) == {"kept": 5.0}
