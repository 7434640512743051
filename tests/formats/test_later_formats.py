"""The tables and the notes that came after format 1 open whole too, and mean what they meant.

Outcomes and lists of tasks age by the times that they hold, so these tests read them below the layer that forgets.
"""

import json
import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import redis

from swarmgate.mesh.tasks.ownership import Ownership
from swarmgate.mesh.tasks.task_records import TaskRecords, TaskSummary
from swarmgate.runtime.holders import Holders
from swarmgate.store.ledger import layout, reports
from swarmgate.store.ledger.copying import copy_ledger
from swarmgate.store.ledger.learned_limits import read_learned_limits
from swarmgate.store.ledger.outcomes import outcomes_in
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.formats import later_scene, scene
from tests.formats.later_scene import OURS
from tests.formats.test_formats import UNRELEASED_LEDGER_FORMAT
from tests.support.running import Running
from tests.support.valkey import valkey

VERSIONS = sorted(path.parent for path in Path(__file__).parent.glob(f"*/{later_scene.FILE_NAME}"))


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def released(request):
    return request.param


@pytest.fixture
def ledger(released, tmp_path):
    return Path(shutil.copy(released / later_scene.FILE_NAME, tmp_path / FILE_NAME))


@pytest.fixture
def store(released, stack):
    url = stack.enter_context(valkey()).url
    scene.restore(url, json.loads((released / "store.json").read_text()))
    return url


@pytest.fixture
def reopen(stack, provider, tmp_path):
    settings = later_scene.settings(provider.url) | {"data_dir": str(tmp_path), "ledger": {"retention_days": 36_500}}
    return lambda **more: Running.start(stack, settings | more)


async def reason_for_the_spent_task(gateway):
    return (await gateway.chat({"model": "pooled"}, task="scored", **OURS))["reason"]


def test_the_latest_fixture_has_the_whole_layout_and_rows_in_its_tables(tmp_path):
    """A table or a column that is added after a release needs a new format, so that the release leaves it alone."""
    with closing(sqlite3.connect(shutil.copy(VERSIONS[-1] / later_scene.FILE_NAME, tmp_path))) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        columns = {table: {row[1] for row in database.execute(f"PRAGMA table_info({table})")} for table in tables}
        empty = [table for table in tables if not database.execute(f"SELECT 1 FROM {table}").fetchone()]
    assert empty == ["arriving_totals"]  # It has rows only in the middle of a copy.
    assert UNRELEASED_LEDGER_FORMAT or columns == {table: set(names) for table, names in layout.TABLES.items()}


def test_a_ledger_keeps_its_totals_outcomes_and_learned_limits(ledger):
    assert {line.name: line.calls for line in reports.report([ledger], "agent")}["bulk"] == later_scene.BULK_CALLS
    assert [(group.key, outcome.score) for group, outcome in outcomes_in([ledger])] == [("ci", 0.75)]
    assert {(limit.name, limit.figure) for limit in read_learned_limits(ledger)} == {("tpm", later_scene.TPM)}


def test_a_ledger_knows_what_was_copied_into_it(released, ledger, tmp_path):
    source = Path(shutil.copy(released / FILE_NAME, tmp_path / "source.sqlite3"))
    copied = copy_ledger(source, ledger, lambda done, total: None)
    assert (copied.calls, copied.earlier_calls, copied.pots) == (0, 5, 0)


async def test_a_ledger_keeps_its_keys_and_a_teams_spend(ledger, reopen):
    gateway = await reopen()
    listed = (await gateway.get("/api/keys", **OURS)).json["keys"]
    assert {key["name"]: key["state"] for key in listed} == {"ci": "live", "live": "live", "revoked": "revoked"}
    assert [(key["team"], key["models"]) for key in listed if key["name"] == "live"] == [("search", ["pooled"])]
    assert await reason_for_the_spent_task(gateway) == "budget"


async def test_a_store_keeps_a_teams_spend_and_all_its_messages_are_understood(store, reopen, caplog):
    gateway = await reopen(store=store)
    assert await reason_for_the_spent_task(gateway) == "budget"
    with redis.Redis.from_url(store) as client:
        topics = {subject.partition(b":")[0] for subject in client.hkeys("swarmgate:1:{bus}:kept")}
    assert topics >= {b"mesh-exposed", b"outcomes", b"feedback"}
    assert [entry.getMessage() for entry in caplog.records if entry.levelno >= logging.ERROR] == []


async def test_a_store_keeps_the_account_that_holds_a_response(store, reopen):
    node = (await reopen(store=store)).node
    with redis.Redis.from_url(store) as client:
        key, *_ = client.keys("*note:holder:*")
        site = client.get(key).decode()
    assert await Holders(node.store, node.store.clock).find([int(key.rpartition(b":")[2], 16)]) == site


async def test_a_store_keeps_the_meshs_tasks_and_which_of_them_owns_its_agents_id(store, reopen):
    node = (await reopen(store=store)).node
    with redis.Redis.from_url(store) as client:
        (index,) = [key for key in client.keys("*mesh-tasks:*") if client.type(key) == b"hash"]
        summaries = [msgspec.json.decode(value, type=TaskSummary) for value in client.hvals(index)]
        assert len(client.keys("*note:mesh-task-bar:*")) == 1
    task_ids = [summary.id for summary in sorted(summaries, key=lambda summary: summary.saved_at)]
    earlier, later = await TaskRecords(node.store, node.store.clock).read(task_ids)
    ownership = Ownership(node.store)
    assert (later.key, later.state, later.agents_id) == ("ci", "input-required", later_scene.AGENTS_TASK_ID)
    assert [await ownership.still_owns(task) for task in (earlier, later)] == [False, True]
    assert (await ownership.conversation("ci", later.context_id)).listing.name == "forgetful"
