"""Scores and learned losses between nodes on a real Valkey."""

import math
from contextlib import AsyncExitStack

import pytest
import redis

from swarmgate.core.quality.outcomes import Group
from swarmgate.runtime.quality import finder, scoring
from swarmgate.store import bus, pipeline
from swarmgate.store.ledger.connection import LedgerError
from tests.support.outside import free_port
from tests.support.running import Running, until
from tests.support.valkey import valkey


@pytest.fixture
def node(stack, provider, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "SNAPSHOT_SECONDS", 0.05)
    store = stack.enter_context(valkey())

    def node(name, own_stack=stack):
        providers = {"openai": {"base_url": f"{provider.url}/v1"}}
        return Running.start(own_stack, {"providers": providers, "store": store.url, "data_dir": str(tmp_path / name)})

    return node


def scores(gateway, agent=""):
    group = Group("", agent, "openai/m", "standard", "normal")
    return [outcome.score for outcome in gateway.node.models.losses.outcomes_of(group)]


async def test_any_node_takes_a_score_and_all_learn_from_it_once(node, monkeypatch):
    monkeypatch.setattr(finder, "ENDED_CALLS_MAX", 0)  # As if days had passed.
    three = [await node(name) for name in "abc"]
    await until(lambda: all(each.node.store.nodes == 3 for each in three))
    call = (await three[0].chat())["call"]
    await three[0].chat(task="pr/tests", agent="tester")
    await three[1].chat(task="pr/code", agent="coder")

    async def has_taken(gateway, body, outcomes):
        return (await gateway.post("/api/outcomes", body)).json == {"outcomes": outcomes, "complete": True}

    await until(lambda: has_taken(three[2], {"task": "pr", "score": 1}, 2))
    assert await has_taken(three[1], {"call": call, "score": 1}, 1)
    assert await has_taken(three[2], {"call": call, "score": 0.5}, 1)
    await until(lambda: all(scores(each) == [0.5] for each in three))
    assert [scores(each, "tester") + scores(each, "coder") for each in three] == [[1, 1]] * 3
    assert (await three[2].post("/api/outcomes", {"call": "0" * 24, "score": 1})).status == 404


async def test_a_node_that_starts_later_with_no_ledger_knows_what_one_that_has_gone_had_learned(node):
    async with AsyncExitStack() as first_run:
        first = await node("a", first_run)
        for score in (0.25, 0.75):
            await first.post("/api/outcomes", {"call": (await first.chat())["call"], "score": score})
    later = await node("b")
    await until(lambda: scores(later) == [0.25, 0.75])


async def test_a_node_that_does_not_answer_makes_an_unknown_call_worth_retrying(node, monkeypatch):
    monkeypatch.setattr(finder, "ANSWER_SECONDS", 0.05)
    monkeypatch.setattr(finder, "SEARCHES_FOR_OTHERS_MAX", 0)
    two = [await node(name) for name in "ab"]
    await until(lambda: all(each.node.store.nodes == 2 for each in two))
    got = await two[1].post("/api/outcomes", {"call": (await two[0].chat())["call"], "score": 1})
    assert got.status == 503
    assert got.headers["x-should-retry"] == "true"


async def test_a_call_is_found_on_a_node_that_is_not_yet_counted(node, monkeypatch):
    monkeypatch.setattr(finder, "_NEWCOMER_SECONDS", 20)
    two = [await node(name) for name in "ab"]
    monkeypatch.setattr(type(two[0].node.store), "nodes", 1)
    got = await two[0].post("/api/outcomes", {"call": (await two[1].chat())["call"], "score": 1})
    assert got.json == {"outcomes": 1, "complete": True}


async def test_while_a_node_restarts_a_score_says_that_it_may_have_missed_calls(node):
    staying = await node("a")
    async with AsyncExitStack() as first_run:
        restarting = await node("b", first_run)
        await restarting.chat(task="theirs")
        await staying.chat(task="shared")

    await until(lambda: staying.node.store.nodes == 1)
    assert (await staying.post("/api/outcomes", {"task": "theirs", "score": 1})).status == 503
    got = await staying.post("/api/outcomes", {"task": "shared", "score": 1})
    assert got.json == {"outcomes": 1, "complete": False}


async def test_a_score_is_worth_retrying_after_a_node_has_gone_without_a_word(node):
    staying = await node("a")
    roll = f"{pipeline.PREFIX}{{bus}}:roll"
    with redis.Redis.from_url(staying.settings["store"]) as client:
        client.zadd(roll, {"killed": math.inf})
        await until(lambda: staying.node.store.nodes == 2)
        client.zrem(roll, "killed")
    await until(lambda: staying.node.store.nodes == 1)
    assert (await staying.post("/api/outcomes", {"task": "theirs", "score": 1})).status == 503


async def test_a_score_is_worth_retrying_at_a_node_that_never_counted_the_silent_one(node):
    staying = await node("a")
    with redis.Redis.from_url(staying.settings["store"]) as client:
        roll = f"{pipeline.PREFIX}{{bus}}:roll"
        client.zadd(roll, {"silent for long": 1})
        await until(lambda: client.zcard(roll) == 1)
    await staying.node.store.get(["nothing"])  # The store answers in order, so it has answered that heartbeat by then.
    assert (await staying.post("/api/outcomes", {"task": "theirs", "score": 1})).status == 503


async def test_a_node_that_started_during_an_outage_gives_the_others_time_to_come_back(stack, provider, monkeypatch):
    monkeypatch.setattr(bus, "RETURN_SECONDS", math.inf)
    port = free_port()
    providers = {"openai": {"base_url": f"{provider.url}/v1"}}
    first_back = await Running.start(stack, {"providers": providers, "store": f"redis://127.0.0.1:{port}/0"})
    stack.enter_context(valkey(port=port))
    await until(lambda: first_back.node.store.healthy)
    assert (await first_back.post("/api/outcomes", {"task": "theirs", "score": 1})).status == 503

    monkeypatch.setattr(bus, "RETURN_SECONDS", 0)
    assert (await first_back.post("/api/outcomes", {"task": "theirs", "score": 1})).status == 404


async def test_a_ledger_that_is_away_is_logged_once_however_many_scores_come(node, caplog):
    def fail(key, request):
        raise LedgerError("it is away")

    gateway = await node("a")
    gateway.node.scoring.finder.search_ledger = fail
    for _ in range(3):
        assert (await gateway.post("/api/outcomes", {"task": "old", "score": 1})).status == 503
    assert caplog.text.count("cannot be looked up") == 1
