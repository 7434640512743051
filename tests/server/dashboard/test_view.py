import asyncio

from swarmgate import background
from swarmgate.server.dashboard import view
from swarmgate.server.dashboard.activity import Activity
from tests.support.processes import swarmgate
from tests.support.running import logged_bugs, raise_once, until


async def test_an_error_in_sampling_is_logged_and_the_history_still_grows(start, monkeypatch, caplog):
    monkeypatch.setattr(view, "SAMPLE_SECONDS", 0.01)
    monkeypatch.setattr(background, "RESTART_SECONDS", 0.01)
    raise_once(monkeypatch, Activity, "publish_digest")
    gateway = await start(tools={"db": {}})

    async def has_several_samples():
        (gate,) = (await gateway.get("/_dashboard")).json["gates"]
        return len(gate["history"]) >= 3

    await until(has_several_samples)
    (logged,) = logged_bugs(caplog)
    assert "Sampling for the dashboard failed" in logged


async def test_a_search_finds_a_budget_for_which_the_list_has_no_room(start):
    gateway = await start(budgets=[{"agent": "*", "each": True, "calls": 10, "per": "day"}])
    for number in range(102):
        await gateway.chat(agent=f"agent-{number:03}")
    shown = (await gateway.get("/_dashboard")).json
    assert (len(shown["budgets"]), shown["budgets_hidden"]) == (100, 2)
    listed = " ".join(pot["name"] for pot in shown["budgets"])
    hidden = next(name for number in range(102) if (name := f"agent-{number:03}") not in listed)
    found = (await gateway.get(f"/_dashboard?budget_filter={hidden.upper()}")).json
    assert ([hidden in pot["name"] for pot in found["budgets"]], found["budgets_hidden"]) == ([True], 0)
    assert (await gateway.get(f"/_dashboard?filter={'x' * 501}")).status == 400
    printed = await asyncio.to_thread(swarmgate, "status", "--url", gateway.url)
    assert "Budgets that are not shown: 92." in printed.stdout


async def test_the_status_command_says_what_is_left_of_a_budget_and_that_it_refuses(start):
    budgets = [{"calls": 4, "per": "day", "warn_at": 0.5}, {"agent": "broke", "calls": 1, "per": "day"}]
    gateway = await start(budgets=budgets)
    for agent in ("other", "broke", "broke"):
        await gateway.chat(agent=agent)
    printed = " ".join((await asyncio.to_thread(swarmgate, "status", "--url", gateway.url)).stdout.split())
    assert "1 spent. 0 left until " in printed
    assert "UTC. It is refusing calls." in printed
    assert "UTC. It is past its warning at 50%." in printed
