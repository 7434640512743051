"""Budgets that are raised, removed or added in the middle of their period."""

import asyncio

import pytest
import redis

from tests.support.provider import error
from tests.support.running import until
from tests.support.teams import call, reload, spent_in, statuses, until_spent

SEARCH = {"team": "search", "calls": 9, "per": "month"}
NAME = "9 calls per month for team search"


async def stays_spent(gateways, wanted):
    """Each node counts again twice, which must change nothing."""
    for gateway in gateways:
        await until_spent(gateway, wanted)
    counts = [(gateway.node._recount, gateway.node._recount._counts + 2) for gateway in gateways]
    await until(lambda: all(recount._counts >= count for recount, count in counts))
    assert [await spent_in(gateway) for gateway in gateways] == [wanted] * len(gateways)


async def test_a_raised_cap_shows_at_once_and_keeps_the_spend(node):
    gateway = await node(SEARCH | {"calls": 1})
    assert await statuses(gateway, 2) == [200, 429]
    reload(gateway, budgets=[SEARCH])
    assert await spent_in(gateway) == {NAME: 1}
    assert await statuses(gateway, 1) == [200]
    reload(gateway, budgets=[])
    assert await spent_in(gateway) == {}


@pytest.mark.parametrize("by", ["reload", "restart"])
async def test_an_added_budget_counts_the_period_so_far(node, provider, ledger_settings, by):
    gateway = await node(**ledger_settings)
    provider.script.append(error(400))  # No budget is charged for this one.
    await statuses(gateway, 3, agent="a")
    await call(gateway, "crawler", "small", agent="b", priority="trivial")
    budgets = [
        SEARCH | {"calls": 2},
        {"model": "small", "usd": 1, "per": "week"},
        {"each": True, "tokens": 900, "per": "day"},
        {"priority": "trivial", "calls": 5, "per": "hour"},
    ]
    if by == "reload":
        reload(gateway, budgets=budgets)
    else:
        await gateway.stop()
        gateway = await node(*budgets, **ledger_settings)
    wanted = {
        "2 calls per month for team search": 2,
        "$1 per week for model small": 0.0004,
        "900 tokens per day for agent a": 48,
        "900 tokens per day for agent b": 24,
        "5 calls per hour for priority trivial": 1,
    }
    await stays_spent([gateway], wanted)
    assert (await call(gateway))["reason"] == "budget"
    await gateway.stop()
    await stays_spent([await node(*budgets, **ledger_settings)], wanted)


async def test_a_budget_that_comes_back_counts_what_was_spent_without_it(node, ledger_settings):
    gateway = await node(SEARCH, **ledger_settings)
    for spent in (3, 6):
        await call(gateway)
        reload(gateway, budgets=[])
        await statuses(gateway, 2)
        reload(gateway, budgets=[SEARCH])
        await stays_spent([gateway], {NAME: spent})


async def test_a_call_that_runs_while_its_budget_is_added_is_counted(node, provider):
    gateway = await node()
    provider.hold()
    running = gateway.later(call(gateway))
    await until(lambda: provider.open)
    reload(gateway, budgets=[SEARCH])
    await stays_spent([gateway], {NAME: 0})
    provider.release()
    await running
    await stays_spent([gateway], {NAME: 1})


@pytest.fixture(params=["own ledgers", "one folder", "one database"])
def three_nodes(request, node, store):
    shared = {}
    if request.param == "one database":
        from tests.support.postgres import new_database

        shared = {"ledger": {"url": new_database(request.getfixturevalue("postgres_url"))}}
    folders = "abc" if request.param == "own ledgers" else "aaa"

    async def start(*budgets):
        return await asyncio.gather(*(node(*budgets, folder=each, store=store.url, **shared) for each in folders))

    return start


async def test_nodes_that_are_reloaded_one_by_one_count_each_call_once(three_nodes):
    gateways = await three_nodes()
    for reloaded in gateways:
        for gateway in gateways:
            await call(gateway)
        reload(reloaded, budgets=[SEARCH])
    await stays_spent(gateways, {NAME: 9})
    assert [(await call(gateway)).status for gateway in gateways] == [429] * 3


async def test_nodes_that_restart_together_count_each_call_once(three_nodes):
    for gateway in await three_nodes():
        await statuses(gateway, 2)
        await gateway.stop()
    for _ in range(2):
        gateways = await three_nodes(SEARCH)
        await stays_spent(gateways, {NAME: 6})
        await asyncio.gather(*(gateway.stop() for gateway in gateways))


async def test_what_was_counted_from_the_ledger_outlasts_an_emptied_store(node, store):
    gateway = await node(store=store.url)
    await statuses(gateway, 2)
    reload(gateway, budgets=[SEARCH])
    await call(gateway)
    await until_spent(gateway, {NAME: 3})
    await gateway.stop()
    with redis.Redis(port=store.port) as client:
        client.flushall()
    assert await spent_in(await node(SEARCH, store=store.url)) == {NAME: 3}


async def test_budgets_catch_up_when_a_ledger_that_was_away_at_the_start_is_back(node, tmp_path):
    gateway = await node(SEARCH)
    await statuses(gateway, 2)
    await gateway.stop()
    ledger = tmp_path / "one" / "ledger.sqlite3"
    ledger.rename(tmp_path / "away")
    ledger.mkdir()

    gateway = await node(SEARCH, {"calls": 50, "per": "day"})
    assert await statuses(gateway, 1) == [200]
    ledger.rmdir(), (tmp_path / "away").rename(ledger)
    await stays_spent([gateway], {NAME: 3, "50 calls per day for all calls": 3})
