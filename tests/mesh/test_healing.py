"""Agents that are down, failing, full or replaced, over real sockets."""

import asyncio
import itertools
import logging
from collections import Counter

import pytest
from aiohttp import web

from swarmgate.core import tuning
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.mesh.agents import refresher
from tests.support.agents import register, rpc_result, task_in
from tests.support.provider import FakeProvider, hang, replying, reset
from tests.support.running import until

NOWHERE = "http://127.0.0.1:9"
REVIEWER = "Reviews source code for security flaws"
REVIEW = "Is this login handler open to SQL injection?"
DONE = replying(rpc_result({"task": task_in("COMPLETED")}))
FAILED = replying(rpc_result({"task": task_in("FAILED")}))


def page(status):
    async def behave(request, seen):
        return web.Response(status=status, text="<html>No.</html>")

    return behave


def rpc_error(code):
    return replying(jsonrpc.error(1, code, "No."))


def only_for(text, behaviour):
    async def behave(request, seen):
        return await (behaviour if text.encode() in seen.body else DONE)(request, seen)

    return behave


def tasks_at(agent):
    return sum(seen.method == "POST" and "message" in seen.json["params"] for seen in agent.seen)


@pytest.fixture
async def gateway(start, monkeypatch):
    monkeypatch.setattr(refresher, "TICK_SECONDS", 0.05)
    return await start()


@pytest.fixture
def add(gateway, stack):
    async def add(name, behaviour=DONE, skill=None, **registration):
        agent = await stack.enter_async_context(FakeProvider())
        agent.usually = behaviour
        got = await register(gateway, name, url=agent.url, skills=[skill or {"id": "echo"}], **registration)
        assert got.status == 200
        return agent

    return add


async def send(gateway, text="hello", parts=None, **headers):
    message = a2a.new_message(text) | ({"parts": parts} if parts else {})
    return await gateway.post("/mesh", jsonrpc.request(a2a.SEND, {"message": message}), **headers)


async def served_by(gateway, text="hello", parts=None, **headers):
    got = await send(gateway, text, parts, **headers)
    assert got.json["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
    return got["served-by"]


async def states(gateway):
    return {agent["name"]: agent["state"] for agent in (await gateway.get("/api/agents")).json["agents"]}


def is_in_state(gateway, name, state):
    async def holds():
        return (await states(gateway))[name] == state

    return holds


BREAKDOWNS = {
    "502": page(502),
    "500": page(500),
    "429": page(429),
    "a page that is missing": page(404),
    "a page that is not JSON": page(200),
    "a dropped connection": reset,
    "an internal error": rpc_error(jsonrpc.INTERNAL_ERROR),
    "a complaint about every request": rpc_error(jsonrpc.INVALID_PARAMS),
    "400": page(400),
    "a failed task": FAILED,
    "a rejected task": replying(rpc_result({"task": task_in("REJECTED")})),
}


@pytest.mark.parametrize("breakdown", BREAKDOWNS)
async def test_an_agent_that_fails_at_once_is_passed_by_after_a_few_tasks(gateway, add, breakdown):
    broken = await add("a", BREAKDOWNS[breakdown])
    well = [await add(name) for name in "bcd"]
    for _ in range(60):
        await send(gateway, capability="echo")
    assert tasks_at(broken) <= 4
    assert tasks_at(broken) + sum(map(tasks_at, well)) == 60  # None was sent twice.
    assert await states(gateway) == {"a": "failing", "b": "up", "c": "up", "d": "up"}


@pytest.mark.parametrize("status", [502, 500])
async def test_an_agent_that_answers_again_is_found_out_without_risking_a_task(gateway, add, status):
    broken = await add("a", page(status))
    await add("b")
    for _ in range(8):
        await send(gateway, capability="echo")
    await until(lambda: sum(seen.json["method"] == a2a.GET for seen in broken.seen) > 1)
    tasks = tasks_at(broken)
    broken.usually = DONE
    await until(is_in_state(gateway, "a", "up"))
    assert tasks_at(broken) == tasks
    assert await served_by(gateway, capability="echo") == "a"


async def test_an_agent_that_fails_every_second_task_is_avoided(gateway, add):
    behaviours = itertools.cycle([page(502), DONE])
    shaky = await add("a", lambda request, seen: next(behaviours)(request, seen))
    await add("b")
    for _ in range(60):
        await send(gateway, capability="echo")
    assert tasks_at(shaky) <= 12


async def test_a_run_of_429s_leaves_no_pace_behind(gateway, add):
    agent = await add("a", page(429))
    for _ in range(20):
        await send(gateway)
    agent.usually = DONE
    assert await served_by(gateway) == "a"
    assert [limit["name"] for limit in (await gateway.gate("a"))["limits"]] == ["concurrency"]


async def test_an_operator_is_told_what_is_wrong_and_when_it_is_over(gateway, add, caplog):
    caplog.set_level(logging.INFO)
    agent = await add("a", page(502))
    for _ in range(3):
        await send(gateway)
    await until(lambda: "The agent a is failing. Its last" in caplog.text)
    (status,) = (await gateway.get("/api/agents")).json["agents"]
    assert status["note"].startswith("Its last 3 tasks failed, all of one caller")
    agent.usually = DONE
    await until(lambda: "The agent a is up again." in caplog.text)


async def test_a_newcomer_shares_the_work_with_an_agent_that_has_done_much(gateway, add, monkeypatch):
    monkeypatch.setattr(tuning, "RECENT_CALLS_SECONDS", 0.01)
    await add("a")
    for _ in range(30):
        await send(gateway)
    await add("b")
    assert Counter([await served_by(gateway, capability="echo") for _ in range(20)])["a"] >= 5


async def test_a_reset_of_its_gate_gives_a_failing_agent_another_chance(gateway, add):
    await add("a", FAILED)
    await add("b")
    for _ in range(8):
        await send(gateway, capability="echo")
    assert (await states(gateway))["a"] == "failing"
    assert (await gateway.post("/api/gates/a/reset")).status == 200
    assert (await states(gateway))["a"] == "up"


@pytest.mark.parametrize("names", ["a", "ab", "abcd"])
@pytest.mark.parametrize("spoils", [FAILED, page(500), reset, rpc_error(-32603), rpc_error(-32602), page(413)])
async def test_tasks_that_one_caller_spoils_say_nothing_about_the_agents(gateway, add, names, spoils):
    for name in names:
        await add(name, only_for("poison", spoils))
    for _ in range(12):
        await send(gateway, "poison", capability="echo", agent="spoiler")
    assert set((await states(gateway)).values()) == {"up"}
    served = Counter([await served_by(gateway, capability="echo", agent="careful") for _ in range(12)])
    assert set(served) == set(names)


async def test_the_only_agent_that_fits_still_gets_tasks_while_it_is_failing(gateway, add):
    agent = await add("a", page(502))
    for _ in range(3):
        assert "HTTP 502" in (await send(gateway, capability="echo")).message
    await until(is_in_state(gateway, "a", "failing"))
    agent.usually = DONE
    assert await served_by(gateway, capability="echo") == "a"


async def test_slots_that_hung_tasks_hold_are_freed_when_the_agent_is_replaced(gateway, add):
    old = await add("a", hang, concurrency=2)
    callers = [gateway.later(send(gateway)) for _ in range(2)]
    await until(lambda: tasks_at(old) == 2)
    for caller in callers:
        caller.cancel()
    waiting = gateway.later(served_by(gateway))
    await until(lambda: gateway.waiting)
    new = await add("a", concurrency=2)
    assert await waiting == "a"
    assert tasks_at(new) == 1


async def test_a_replaced_agent_may_finish_the_task_that_it_has(gateway, add):
    go_on = asyncio.Event()

    async def finish_later(request, seen):
        await go_on.wait()
        return await DONE(request, seen)

    old = await add("a", finish_later, concurrency=1)
    caller = gateway.later(served_by(gateway))
    await until(lambda: old.seen)
    await add("a", concurrency=1)
    go_on.set()
    assert await caller == "a"
    assert (await gateway.record()).outcome == "ok"
    assert gateway.running == 0


@pytest.mark.usefixtures("embedder")
@pytest.mark.parametrize("trouble", ["dead", "failing", "draining", "context-full", "busy"])
async def test_the_next_agent_that_fits_stands_in_for_the_best_and_no_other_does(gateway, add, trouble):
    skill = {"id": "review", "description": REVIEWER}
    best_skill = skill | {"examples": [REVIEW]}
    translator = await add("translator", skill={"id": "translate", "description": "Translates letters into French"})
    await add("twin", skill=skill)
    await add("best", skill=best_skill)
    assert await served_by(gateway, REVIEW) == "best"
    if trouble == "dead":
        await register(gateway, "best", url=NOWHERE, skills=[best_skill])
    elif trouble == "failing":
        await add("best", page(502), best_skill)
        await send(gateway, REVIEW)
        await send(gateway, REVIEW)
    elif trouble == "busy":
        best = await add("best", hang, best_skill, concurrency=1)
        gateway.later(send(gateway, REVIEW))
        await until(lambda: best.seen)
    else:
        settings = {"draining": True} if trouble == "draining" else {"context": {"used": 9, "max": 10}}
        await add("best", skill=best_skill, **settings)
    assert await served_by(gateway, REVIEW) == "twin"
    await gateway.request("DELETE", "/api/agents/twin")
    await register(gateway, "best", url=NOWHERE, skills=[best_skill])
    assert (await send(gateway, REVIEW))["reason"] == "unavailable"
    assert not translator.seen


async def test_a_single_agent_takes_any_message(gateway, add):
    await add("only", skill={"id": "review", "description": REVIEWER})
    assert await served_by(gateway, "Good morning") == "only"
    assert await served_by(gateway, parts=[{"raw": "AAAA"}]) == "only"
    assert (await send(gateway, capability="translate"))["reason"] == "no-agent"


@pytest.mark.usefixtures("embedder")
async def test_the_last_agent_does_not_inherit_the_tasks_of_one_that_has_left(gateway, add):
    await add("translator", skill={"id": "translate", "description": "Translates letters into French"})
    await add("reviewer", skill={"id": "review", "description": REVIEWER})
    await gateway.request("DELETE", "/api/agents/reviewer")
    assert (await send(gateway, REVIEW))["reason"] == "no-agent"
    assert (await send(gateway, parts=[{"raw": "AAAA", "filename": "auth.py"}]))["reason"] == "no-agent"


@pytest.mark.usefixtures("embedder")
@pytest.mark.parametrize(
    ("part", "agent"),
    [
        ({"raw": "AAAA", "mediaType": "Image/PNG; x=1"}, "pictures"),
        ({"url": "http://127.0.0.1:9/Holiday.JPG?size=2"}, "pictures"),
        ({"raw": "AAAA", "filename": "invoice_2026_03.pdf", "mediaType": "application/pdf"}, "invoices"),
        ({"data": {"city": "Oslo", "forecast_days": 3}}, "weather"),
    ],
)
async def test_a_message_without_text_goes_by_its_files_or_data(gateway, add, part, agent):
    await add("pictures", skill={"id": "caption", "description": "Writes captions", "inputModes": ["image/*"]})
    await add("invoices", skill={"id": "invoice", "description": "Checks invoices and books them"})
    await add("weather", skill={"id": "weather", "description": "Gives the weather forecast for a city"})
    assert await served_by(gateway, parts=[part]) == agent


@pytest.mark.usefixtures("embedder")
@pytest.mark.parametrize(("text", "headers"), [("Extract the tables", {}), ("", {"capability": "tables"}), ("", {})])
async def test_an_agent_that_refuses_a_files_type_is_passed_by(gateway, add, text, headers):
    skill = {"id": "tables", "description": "Extracts tables from a file"}
    await add("csv", skill=skill | {"inputModes": ["text/csv"]})
    await add("pdf", skill=skill | {"inputModes": ["application/pdf"]})
    parts = [{"text": text}, {"raw": "AAAA", "filename": "tables.pdf"}]
    assert {await served_by(gateway, parts=parts, **headers) for _ in range(4)} == {"pdf"}
    await add("any", skill=skill)
    parts = [{"text": text}, {"raw": "AAAA", "filename": "tables.png"}]
    assert {await served_by(gateway, parts=parts, **headers) for _ in range(4)} == {"any"}


@pytest.mark.usefixtures("embedder")
async def test_a_nameless_file_goes_to_any_replica_but_is_refused_if_agents_differ(gateway, add):
    for name in "ab":
        await add(name, skill={"id": "invoice", "description": "Checks invoices and books them"})
    assert await served_by(gateway, parts=[{"raw": "AAAA"}]) in "ab"
    await add("weather", skill={"id": "weather", "description": "Gives the weather forecast for a city"})
    assert "Say in words what is needed" in (await send(gateway, parts=[{"raw": "AAAA"}])).message


@pytest.mark.parametrize(("a_used", "b_used", "chosen"), [(80, 10, "b"), (10, 80, "a")])
async def test_of_equal_agents_the_one_with_the_emptier_context_is_chosen(gateway, add, a_used, b_used, chosen):
    await add("a", context={"used": a_used, "max": 100})
    await add("b", context={"used": b_used, "max": 100})
    assert [await served_by(gateway, capability="echo") for _ in range(3)] == [chosen] * 3
    assert (await gateway.post("/api/route", {"capability": "echo"})).json["candidates"][0]["agent"] == chosen


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("Fix repo/auth.py.", "b"),
        ("Look at `REPO/Auth.py:12`, please", "b"),
        ("请检查repo/auth.py的问题", "b"),
        pytest.param("Words. " * 2000 + "repo/auth.py", "b", id="at the end of a long text"),
        ("Sum up the Q3 plan", "b"),
        ("Fix repo/auth.py.bak", "a"),
        ("Fix old/repo/auth.py", "a"),
        ("Close PR-123", "a"),
    ],
)
async def test_a_warm_key_that_the_text_names_counts_as_context(gateway, add, text, chosen):
    await add("a")
    await add("b", context={"warm": ["repo/auth.py", "Q3%20plan", "PR-12"]})
    ranking = await gateway.post("/api/route", {"capability": "echo", "intent": text})
    assert ranking.json["candidates"][0]["agent"] == chosen
    assert await served_by(gateway, text, capability="echo") == chosen


@pytest.mark.parametrize("host", ["0.0.0.0:8080", "[::]:8080", "0.0.0.0", "localhost:{port}"])
async def test_a_card_that_gives_its_listening_address_means_the_registered_origin(gateway, provider, host):
    address = host.format(port=provider.url.rpartition(":")[2])
    card = a2a.card("a", "An agent.", "1", f"http://{address}/rpc?v=1", [{"id": "echo"}], ("1.0",))
    provider.usually = lambda request, seen: (replying(card) if seen.method == "GET" else DONE)(request, seen)
    assert (await register(gateway, "a", url=provider.url)).status == 200
    assert await served_by(gateway) == "a"
    assert {seen.path for seen in provider.seen if seen.method == "POST"} == {"/rpc?v=1"}
