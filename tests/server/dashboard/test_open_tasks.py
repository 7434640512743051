import json

import pytest

from swarmgate.server.api import tasks as tasks_api
from swarmgate.server.dashboard import peer_questions
from tests.support.provider import answer
from tests.support.running import until
from tests.support.valkey import valkey

PRICED = {"price": {"input": 100, "output": 0}}  # $0.002 a call


@pytest.fixture
async def nodes(start, stack, monkeypatch):
    monkeypatch.setattr(peer_questions, "ANSWER_SECONDS", 20)
    store = stack.enter_context(valkey())
    nodes = [await start(models={"*": PRICED}, store=store.url, api_key="sk-ours") for _ in range(2)]
    await until(lambda: all(node.node.store.nodes == 2 for node in nodes))
    return nodes


async def view(gateway, search="", **headers):
    return (await gateway.get(f"/_dashboard?filter={search}", **headers)).json


def names(shown):
    return [task["name"] for task in shown["tasks"]]


async def test_the_biggest_task_of_all_nodes_is_first_and_hidden_ones_are_counted(nodes, provider):
    a, b = nodes
    await b.chat(task="zebra/part", agent="planner")
    provider.hold()
    for number in range(65):
        a.later(a.chat(task=f"small-{number:02}", agent=f"agent-{number:02}"))
    for _ in range(40):
        a.later(a.chat({"model": "large"}, task="zebra", agent="crawler"))
    await until(lambda: provider.open == 105)

    for node in nodes:
        shown = await view(node)
        biggest = shown["tasks"][0]
        assert (biggest["name"], biggest["running"], biggest["calls"]) == ("zebra", 40, 41)
        assert biggest["dollars"] == 0.002
        assert biggest["age_seconds"] > 0
        assert biggest["agents"] == ["crawler", "planner"]
        assert (len(shown["tasks"]), shown["tasks_hidden"], shown["nodes_silent"]) == (60, 6, 0)
        assert names(await view(node, "Agent-64%20")) == ["small-64"]
        assert names(await view(node, "openai/large")) == ["zebra"]
        assert names(await view(node, "small-64")) == ["small-64"]


async def test_a_task_that_matches_on_one_node_is_shown_with_its_calls_on_all(nodes, provider):
    a, b = nodes
    provider.hold()
    a.later(a.chat(task="job", agent="reader"))
    b.later(b.chat(task="job", agent="writer"))
    await until(lambda: provider.open == 2)
    (task,) = (await view(a, "writer"))["tasks"]
    assert (task["running"], task["calls"]) == (2, 2)


async def test_a_search_reaches_another_nodes_older_calls(nodes):
    a, b = nodes
    first = await a.chat(agent="rare", task="job")
    for _ in range(70):
        await a.chat(agent="common")
    shown = await view(b)
    assert (len(shown["calls"]), shown["calls_hidden"], shown["totals"]["calls"]) == (60, 11, 71)
    for search in ("rare", first["call"]):
        (call,) = (await view(b, search))["calls"]
        assert (call["id"], call["task"]) == (first["call"], "job")


async def test_a_node_that_does_not_answer_is_counted(nodes, monkeypatch):
    a, b = nodes
    monkeypatch.setattr(peer_questions, "ANSWER_SECONDS", 0.05)
    monkeypatch.setattr(a.node.store, "publish", lambda *message: None)
    assert (await view(b))["nodes_silent"] == 1


async def test_rows_are_exchanged_with_a_node_of_the_first_release(nodes, provider):
    a, b = nodes
    heard = []
    a.node.store.subscribe("digest", lambda node, digest, seconds: heard.append(json.loads(digest)))
    await b.chat(agent="newer")
    task = {"name": "old", "owner": "", "priority": None, "waiting": 1, "running": 2}
    call = {"ended_at": 1, "agent": "older", "task": "old", "asked": "openai/m"}
    digest = {"totals": {"calls": 5}, "tasks": [task], "calls": [call]}
    a.node.store.publish("digest", "older", json.dumps(digest).encode())
    await until(lambda: heard and heard[-1]["calls"])
    assert heard[-1]["calls"][0]["agent"] == "newer"
    shown = await view(b, "old")
    assert (shown["tasks"][0]["calls"], shown["calls"], shown["totals"]["calls"]) == (3, [call], 6)


async def test_children_follow_their_parent_and_the_biggest_sibling_is_first(start, provider, monkeypatch):
    gateway = await start()
    provider.hold()
    for task in ("a", "a", "b/x", "b/y", "b/y"):
        gateway.later(gateway.chat(task=task))
    await until(lambda: provider.open == 5)
    assert names(await view(gateway)) == ["b", "b/y", "b/x", "a"]

    monkeypatch.setattr(tasks_api, "TASKS_SHOWN_MAX", 1)
    listed = (await gateway.get("/api/tasks")).json
    assert (names(listed), listed["not_listed"]) == (["b"], 3)


async def test_a_viewer_is_offered_only_the_cancelling_that_its_key_may_do(start, provider):
    scopes = {"boss": ["admin"], "owner": ["call", "read"], "other": ["call", "read"], "reader": ["read"]}
    keys = [{"name": name, "key": f"{name}-key", "scopes": each, "team": "search"} for name, each in scopes.items()]
    gateway = await start(keys=keys, teams={"search": {}})
    provider.hold()
    gateway.later(gateway.chat(key="owner-key", task="job"))
    await until(lambda: provider.open)
    provider.script.append(answer())
    await gateway.chat(key="owner-key")
    views = {name: await view(gateway, key=f"{name}-key") for name in scopes}
    assert [name for name in scopes if views[name]["tasks"][0]["can_cancel"]] == ["boss", "owner"]
    assert views["reader"]["viewer"] == {"name": "reader", "is_admin": False, "has_keys": True}
    assert views["reader"]["tasks"][0]["team"] == views["reader"]["calls"][0]["team"] == "search"
