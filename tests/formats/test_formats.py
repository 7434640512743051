"""Every released ledger and store opens whole, and means what it meant."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import redis

from swarmgate import config
from swarmgate.core.gate.sync import PeerState
from swarmgate.dialects import jsonrpc, mcp
from swarmgate.mesh.tasks.ownership import Ownership
from swarmgate.sim.replay import recordings
from swarmgate.sim.replay.replay import replay
from swarmgate.store import pipeline
from swarmgate.store.ledger import reports
from swarmgate.store.ledger.database import open_ledger
from swarmgate.store.ledger.layout import FORMAT_VERSION
from swarmgate.store.ledger.spend import spend_since
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.formats import scene
from tests.support.ledger_calls import prune
from tests.support.running import Running, ours
from tests.support.valkey import valkey

VERSIONS = sorted(path.parent for path in Path(__file__).parent.glob("*/store.json"))
OURS = {"key": scene.KEY}
# A format that no release has written yet may still grow. Its release records its fixtures, and sets this to None.
UNRELEASED_LEDGER_FORMAT = None
only_format_1 = pytest.mark.parametrize("released", VERSIONS[:1], ids=["1"])


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def released(request):
    return request.param


@pytest.fixture
def reopen(stack, provider, tmp_path):
    """The steps are others now, so that only what was stored can send a call to the small model."""
    settings = scene.settings(provider.url, steps={"trivial": [{"max_tokens": 1000}]})
    settings |= {"data_dir": str(tmp_path), "ledger": {"retention_days": 100 * 365}}
    return lambda **more: Running.start(stack, settings | more)


@pytest.fixture
async def from_ledger(released, reopen, tmp_path):
    shutil.copy(released / FILE_NAME, tmp_path)
    return await reopen()


@pytest.fixture
def store(released, stack):
    url = stack.enter_context(valkey()).url
    scene.restore(url, json.loads((released / "store.json").read_text()))
    return url


@pytest.fixture
async def from_store(store, reopen):
    return await reopen(store=store)


async def best_for_what_was_taught(gateway):
    for name in ("reader", "customs"):
        skills = [{"id": name, "description": "Takes any question"}]
        await gateway.request(
            "PUT", f"/api/agents/{name}", ours(**OURS), json={"url": "http://127.0.0.1:9", "skills": skills}
        )
    return (await gateway.post("/api/route", {"intent": scene.TAUGHT}, **OURS)).json["candidates"][0]


def test_every_released_format_has_fixtures():
    names = [folder.name for folder in VERSIONS]
    for version in range(1, FORMAT_VERSION + 1):
        assert (str(version) in names) == (version != UNRELEASED_LEDGER_FORMAT)
    assert pipeline.PREFIX.split(":")[1] in names


def test_a_ledger_is_reported_and_replayed(released, tmp_path):
    shutil.copy(released / FILE_NAME, tmp_path)
    (line,) = reports.report([tmp_path], "agent")
    assert (line.name, line.calls, line.failed, line.stepped_share) == ("reviewer", 5, 1, 0.6)
    assert (line.input_tokens, line.output_tokens, line.dollars) == (4000, 800, 0.016)
    recording = recordings.read(tmp_path, None)
    assert recording.rows == 5
    settings = scene.settings("http://127.0.0.1:9", steps={})
    assert replay(recording, config.from_mapping(settings)).refusals == {"budget": 1}
    calls = [call for call in recording.calls if call.outcome == "ok"]
    assert [(call.task, call.model, call.served_by) for call in calls[:3]] == [
        (task, "anthropic/big", "anthropic/small") for task in ("spent", "spent", "review")
    ]


def test_a_ledger_says_the_same_before_its_migration_after_it_and_once_its_calls_are_gone(released, tmp_path):
    path = Path(shutil.copy(released / FILE_NAME, tmp_path))

    def said():
        spend = [each._replace(dollars=round(each.dollars, 6)) for each in sorted(spend_since(path, 0))]
        return reports.report([path], *reports.GROUPS), reports.deployments([path]), spend

    before = said()
    assert sum(each.dollars for each in before[2]) == pytest.approx(0.016)
    assert sum(each.calls for each in before[2]) == 4
    with closing(open_ledger(path, write=True)) as database:
        assert said() == before
        (latest,) = database.execute("SELECT max(started_at) FROM calls").fetchone()
        prune(database, latest + 400 * 86_400)
        assert database.execute("SELECT count(*) FROM calls").fetchone() == (0,)
    assert said() == before


async def test_a_ledger_keeps_its_spend_and_its_rows_and_takes_more(from_ledger, tmp_path, stack):
    assert (await from_ledger.messages({"model": "big"}, task="spent", **OURS))["reason"] == "budget"
    assert (await from_ledger.messages({"model": "big"}, task="review", **OURS)).status == 200
    await stack.aclose()
    assert sum(line.calls for line in reports.report([tmp_path], "day")) == 7


async def test_a_ledger_keeps_its_feedback(from_ledger, embedder):
    best = await best_for_what_was_taught(from_ledger)
    assert best["agent"] == "reader"
    assert best["match"] > 0.5


async def test_a_store_keeps_its_feedback(from_store, embedder):
    best = await best_for_what_was_taught(from_store)
    assert best["agent"] == "reader"
    assert best["match"] > 0.5


async def test_a_store_keeps_its_budgets_tasks_and_levels(from_store):
    async def reason(model, task):
        return (await from_store.messages({"model": model}, task=task, max_wait=0.1, **OURS))["reason"]

    assert await reason("big", "spent") == "budget"
    assert await reason("big", "cancelled/child") == "cancelled"
    assert await reason("drained", "fresh") == "waited-too-long"
    assert (await from_store.messages({"model": "big"}, task="review/child", **OURS))["priority"] == "trivial"


async def test_a_store_keeps_a_signed_conversation_with_its_model(from_store):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": scene.SIGNATURE}
    messages = [*scene.OPENING, {"role": "assistant", "content": [thinking]}, {"role": "user", "content": "Go on."}]
    assert (await from_store.messages({"model": "big", "messages": messages}, **OURS))["served-by"] == "anthropic/small"


async def test_a_store_keeps_the_knobs_that_a_resumed_call_must_repeat(from_store, provider):
    await from_store.messages({"model": "big", "resumption": {"token": scene.SIGNATURE}}, **OURS)
    assert (provider.seen[0].json["model"], provider.seen[0].json["max_tokens"]) == ("small", 50)


async def test_a_store_keeps_its_agents_reports_and_sessions(from_store):
    status = await from_store.status(**OURS)
    assert sorted(agent["skills"] for agent in status["agents"]) == [["customs"], ["reader"]]
    assert [gate["advice"] for gate in status["gates"] if gate["name"] == "db"] == ["buffer"]
    headers = ours(key=scene.OTHER_KEY) | {mcp.SESSION_HEADER: scene.SESSION}
    assert (await from_store.request("POST", "/tools/kit", headers, json=jsonrpc.request("ping", {}))).status == 404


@only_format_1
async def test_a_store_keeps_its_pauses_and_the_owners_of_agents_own_ids(from_store):
    assert (await from_store.messages({"model": "paused"}, max_wait=0.1, **OURS))["reason"] == "waited-too-long"
    for kind, name in (("task", scene.TASK_ID), ("context", "context")):
        assert (await Ownership(from_store.node.store).released(kind, name)).listing.name == "customs"


def test_what_an_older_node_says_of_a_gate_is_understood(store):
    """In a rolling upgrade. The fixture's node has long been silent, so no exchange would pass its notice on."""
    with redis.Redis.from_url(store) as client:
        (key,) = client.keys("*gate:model:anthropic/small")
        (notice,) = client.eval(_NOTICES, 1, key)
    assert msgspec.msgpack.decode(notice, type=PeerState).served[2] > 0


_NOTICES = """
local notices = {}
for _, node in pairs(cmsgpack.unpack(redis.call('GET', KEYS[1])).nodes) do notices[#notices + 1] = node.notice end
return notices
"""
