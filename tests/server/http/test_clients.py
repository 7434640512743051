"""Callers that send the coding agents' own headers. `tests/real` has the agents themselves."""

import asyncio
from itertools import pairwise

import pytest

from swarmgate import config
from tests.support.provider import error, hang
from tests.support.running import HI, ours, until

CLAUDE = {"user-agent": "claude-cli/2.1.358 (external, sdk-cli)", "x-claude-code-session-id": "run"}
CODEX = {"user-agent": "codex_exec/0.177.3", "session-id": "run", "thread-id": "run"}
GEMINI = {"user-agent": "GeminiCLI-tui/0.72.0/gemini-3.1-pro-preview (linux; x64; terminal)"}
OPENCODE = {"user-agent": "opencode/1.19.5 runtime/bun/1.4.4", "x-session-id": "run"}
ONE_SLOT = {"limits": {"concurrency": 1}}


def call(gateway, headers, messages=HI, model="m"):
    return gateway.request("POST", "/openai/v1/chat/completions", headers, json={"model": model, "messages": messages})


def saying(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize(
    ("headers", "agent", "task"),
    [
        (CLAUDE, "claude-code", "run"),
        (CLAUDE | {"x-claude-code-agent-id": "sub"}, "claude-code", "run/sub"),
        (CODEX, "codex", "run"),
        (CODEX | {"x-codex-parent-thread-id": "run", "thread-id": "sub"}, "codex", "run/sub"),
        (CODEX | {"x-codex-parent-thread-id": "sub", "thread-id": "deep"}, "codex", "run/sub/deep"),
        (OPENCODE | {"x-parent-session-id": "run", "x-session-id": "sub"}, "opencode", "run/sub"),
        (CLAUDE | ours(agent="auditor"), "auditor", "run"),
        (CLAUDE | ours(task="review"), "claude-code", "review"),
        (CLAUDE | {"x-claude-code-session-id": "/a b/" + "x" * 2000}, "claude-code", "%2Fa%20b%2F" + "x" * 89),
        ({"user-agent": "Crew/3", "x-crew": "a", "x-member": "b"}, "crew", "a/b"),
        ({"user-agent": "curl/9", "x-session-id": "run"}, "", ""),
    ],
)
async def test_a_client_is_its_calls_agent_and_its_run_their_task(start, provider, headers, agent, task):
    gateway = await start(clients={"crew": {"user_agent": "crew/", "task_headers": ["X-Crew", "x-member"]}})
    assert (await call(gateway, headers)).status == 200
    caller = (await gateway.record()).caller
    assert (caller.agent, caller.task) == (agent, task)
    assert provider.seen[0].headers["user-agent"] == headers["user-agent"]


async def test_a_budget_for_each_task_caps_one_run_with_its_sub_agents(start):
    gateway = await start(budgets=[{"per": "task", "calls": 2}])
    sub_agent = CLAUDE | {"x-claude-code-agent-id": "sub"}
    other_run = CLAUDE | {"x-claude-code-session-id": "other"}
    statuses = [(await call(gateway, headers)).status for headers in (CLAUDE, sub_agent, sub_agent, CLAUDE, other_run)]
    assert statuses == [200, 200, 402, 402, 200]


async def test_a_sub_agent_that_names_only_its_parent_is_part_of_its_run_at_any_depth(start):
    gateway = await start()
    ids = [f"{depth:050}" for depth in range(40)]
    for parent, child in pairwise(ids):
        await call(gateway, OPENCODE | {"x-parent-session-id": parent, "x-session-id": child})
    tasks = [(await gateway.record(number)).caller.task for number in range(1, len(ids))]
    assert tasks[2] == "/".join(ids[:4])
    assert all(task.startswith(ids[0]) and len(task) <= 1000 for task in tasks)


async def test_a_cap_that_nobody_has_chosen_does_not_keep_a_run_from_its_budget(start):
    gateway = await start({"price": {"input": 8, "output": 40}}, budgets=[{"per": "day", "usd": 1}])
    body = {"model": "m", "max_tokens": 128_000, "messages": HI}
    replies = [await gateway.request("POST", "/anthropic/v1/messages", each, json=body) for each in (CLAUDE, {})]
    assert [got.status for got in replies] == [200, 429]


async def test_a_client_that_sends_no_id_has_its_conversation_as_its_task(start):
    gateway = await start(budgets=[{"per": "task", "calls": 2}])
    turns = [[*HI, *[{"role": "assistant", "content": "Yes."}, *saying("And?")] * number] for number in range(3)]
    assert [(await call(gateway, GEMINI, each)).status for each in (*turns, saying("Other"))] == [200, 200, 402, 200]


async def test_cancelling_a_run_stops_its_sub_agents(start, provider):
    provider.usually = hang
    gateway = await start()
    running = gateway.later(call(gateway, OPENCODE | {"x-parent-session-id": "run", "x-session-id": "sub"}))
    await until(lambda: provider.open)
    await gateway.request("DELETE", "/api/tasks/run")
    got = await running
    assert (got.status, got["reason"]) == (402, "cancelled")


async def test_each_call_of_a_run_gets_its_own_rule_and_no_failures_end_the_run(start, provider):
    rules = [{"agent": "claude-code", "model": "titles", "priority": "trivial"}, {"model": "m", "priority": "critical"}]
    gateway = await start(rules=rules, tasks={"max_retries": 0})
    provider.script.extend([error(500, {"x-should-retry": "false"})] * 2)
    replies = [await call(gateway, CLAUDE, model=model) for model in ("titles", "titles", "m")]
    assert [(got.status, got["priority"]) for got in replies] == [(500, "trivial"), (500, "trivial"), (200, "critical")]


async def test_runs_share_a_gate_evenly_however_many_sub_agents_they_have(start, provider):
    provider.hold()
    gateway = await start(ONE_SLOT)
    callers = [CLAUDE | {"x-claude-code-agent-id": f"sub{number}"} for number in range(9)]
    callers += [CLAUDE | {"x-claude-code-session-id": "lone"}] * 2
    calls = []
    for number, headers in enumerate(callers):
        calls.append(gateway.later(call(gateway, headers, saying(f"Call {number:02}"))))
        await until(lambda: gateway.waiting + provider.open == len(calls))
    provider.release()
    await asyncio.gather(*calls)
    assert [seen.headers["x-claude-code-session-id"] for seen in provider.seen[:5]].count("lone") == 2


async def test_a_key_that_may_not_use_a_clients_name_does_not_get_it(start):
    keys = [{"name": "a", "key": "a" * 32, "agents": ["codex"]}, {"name": "b", "key": "b" * 32, "agents": ["style-*"]}]
    gateway = await start(keys=keys)
    assert [(await call(gateway, CODEX | ours(key=each["key"]))).status for each in keys] == [200, 403]


@pytest.mark.parametrize(
    ("headers", "spent", "busy"), [(CLAUDE, 402, 429), (CODEX, 402, 503), (GEMINI, 402, 429), ({}, 429, 429)]
)
async def test_each_client_is_refused_with_the_status_that_it_heeds(start, provider, headers, spent, busy):
    provider.hold()
    gateway = await start(ONE_SLOT, budgets=[{"per": "day", "calls": 0, "priority": "trivial"}])
    got = await call(gateway, headers | ours(priority="trivial"))
    assert (got.status, got["reason"], got.headers["x-should-retry"]) == (spent, "budget", "false")
    gateway.later(gateway.chat())
    await until(lambda: provider.open)
    got = await call(gateway, headers | ours(max_wait=0))
    assert (got.status, got["reason"], got.headers["x-should-retry"]) == (busy, "waited-too-long", "true")


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"user-agent": "OpenAI/JS 8.0", "x-stainless-runtime": "node", "x-stainless-timeout": "600"}, 270),
        ({"user-agent": "google-genai-sdk/1.30.0 gl-node/v26.10.0"}, 270),
        ({"user-agent": "ai-sdk/openai/4 runtime/node.js/v26"}, 270),
        ({"user-agent": "node"}, 270),
        ({"user-agent": "node", "x-stainless-timeout": "100"}, 90),
        ({"user-agent": "node", **ours(max_wait=500)}, 500),
        (CLAUDE, 270),  # A call that is no stream cannot be held.
        (GEMINI, None),
        ({"user-agent": "OpenAI/Python 3", "x-stainless-runtime": "CPython"}, None),
    ],
)
async def test_a_client_that_would_hang_up_unannounced_is_refused_before_that(start, headers, seconds):
    gateway = await start()
    await call(gateway, headers)
    assert (await gateway.record()).caller.max_wait_seconds == seconds


@pytest.mark.parametrize("gives_up", ["hangs up", "is refused"])
@pytest.mark.parametrize("agents", ["aaaaaa", "abcdef"])  # The first calls of different agents have equal positions.
async def test_a_caller_that_sends_the_same_call_again_has_its_old_place(start, provider, gives_up, agents):
    provider.hold()
    gateway = await start(ONE_SLOT)
    calls = {}

    async def send(text, **headers):
        waiting = gateway.waiting + provider.open
        calls[text] = gateway.later(call(gateway, ours(agent=agents[int(text)], **headers), saying(text)))
        await until(lambda: gateway.waiting + provider.open > waiting)

    for text in ("0", "1"):
        await send(text)
    await send("2", max_wait=0.5 if gives_up == "is refused" else None)
    for text in ("3", "4"):
        await send(text)
    if gives_up == "hangs up":
        calls["2"].cancel()
    await gateway.record()
    for text in ("5", "2"):
        await send(text)
    provider.release()
    await asyncio.gather(*calls.values())
    assert "".join(seen.json["messages"][0]["content"] for seen in provider.seen) == "012345"


@pytest.mark.parametrize(
    ("client", "cause"),
    [
        ("crew: {}", "user_agent: is needed"),
        ("crew: {user_agent: 'crew/*'}", "leave out the"),
        ("crew: {user_agent: crew, task_headers: [Authorization]}", "may hold a secret"),
        ("crew: {user_agent: crew, keep_alive: pings}", "needs hangs_up_seconds"),
        ("my crew: {user_agent: crew}", "use letters"),
        ("codex: {final_status: 200}", "final_status"),
    ],
)
def test_a_mistake_about_a_client_is_named(client, cause):
    with pytest.raises(config.ConfigError, match=cause):
        config.parse(f"clients: {{{client}}}")
