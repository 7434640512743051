"""Budgets that count and are not enforced, in virtual time. A call uses 910 tokens, and reserves 1,000."""

import asyncio

import pytest
from msgspec.structs import replace

from swarmgate import config
from swarmgate.runtime.budgets import trial_pots
from swarmgate.server.api.status import status_of
from tests.support.virtual import STANDARD, TRIVIAL, bench, in_virtual_time

TOKENS = {"tokens": 2000, "per": "hour"}
TRIED = TOKENS | {"enforce": False}
WOULD_REFUSE = "would have refused"
BOTH_WAYS = pytest.mark.parametrize("settings", [{"mode": "observe", "budgets": [TOKENS]}, {"budgets": [TRIED]}])


def shown(node):
    return [(each["cap"], each["spent"], each["enforced"]) for each in status_of(node)["budgets"]]


def enforce_all(node):
    budgets = [replace(each, enforce=True) for each in node.config.budgets]
    node.configure(replace(node.config, mode="enforce", budgets=budgets))


async def outcomes(world, count, *arguments, **named):
    return [(await world.call(*arguments, **named)).outcome for _ in range(count)]


@BOTH_WAYS
@in_virtual_time
async def test_it_counts_past_its_cap_and_keeps_that_when_it_is_switched_on(settings):
    async with bench(**settings) as world:
        records = await asyncio.gather(*(world.call() for _ in range(5)))
        assert {(each.outcome, each.queued_seconds) for each in records} == {("ok", 0)}
        assert shown(world.node) == [(2000, 5 * 910, False)]
        enforce_all(world.node)
        assert shown(world.node) == [(2000, 5 * 910, True)]
        assert await outcomes(world, 1) == ["budget"]


@BOTH_WAYS
@in_virtual_time
async def test_it_logs_once_for_each_period(settings, caplog):
    async with bench(**settings) as world:
        await outcomes(world, 2)
        assert WOULD_REFUSE not in caplog.text
        await outcomes(world, 5)
        assert caplog.text.count(WOULD_REFUSE) == 1
        await asyncio.sleep(3600)
        await outcomes(world, 5)
        assert caplog.text.count(WOULD_REFUSE) == 2


@in_virtual_time
async def test_an_unpriced_model_passes_a_budget_in_dollars(caplog):
    async with bench(mode="observe", budgets=[{"usd": 5, "per": "day"}]) as world:
        assert await outcomes(world, 2) == ["ok", "ok"]
    assert caplog.text.count("the price of sim/big is not known") == 1


@in_virtual_time
async def test_a_lower_cap_is_tried_beside_one_that_stays_enforced(caplog):
    async with bench(budgets=[TRIED, TOKENS | {"tokens": 4000}]) as world:
        assert await outcomes(world, 5) == ["ok"] * 4 + ["budget"]
        assert shown(world.node) == [(4000, 4 * 910, True), (2000, 4 * 910, False)]
    assert caplog.text.count(WOULD_REFUSE) == 1


@pytest.mark.parametrize("each", [False, True])
@in_virtual_time
async def test_budgets_with_one_cap_are_told_apart_by_their_priority(each):
    budgets = [TRIED | {"priority": "trivial", "each": each}, TOKENS | {"priority": "standard", "each": each}]
    async with bench(budgets=budgets) as world:
        assert await outcomes(world, 3, TRIVIAL, agent="a") == ["ok"] * 3
        assert await outcomes(world, 3, STANDARD, agent="a") == ["ok", "ok", "budget"]


@in_virtual_time
async def test_a_shared_pot_is_tried_while_each_agents_own_is_enforced():
    async with bench(budgets=[TRIED, TOKENS | {"each": True}]) as world:
        assert await outcomes(world, 3, agent="a") == ["ok", "ok", "budget"]
        assert await outcomes(world, 3, agent="b") == ["ok", "ok", "budget"]


@pytest.mark.parametrize("nodes", [1, 2])
@in_virtual_time
async def test_a_child_task_draws_on_its_parents_tried_budget_and_is_not_refused(nodes):
    async with bench(budgets=[TRIED | {"per": "task", "agent": "lead"}], nodes=nodes) as world:
        await world.call(task="job", agent="lead")
        assert await outcomes(world, 3, task="job/part", agent="other", node=nodes - 1) == ["ok"] * 3
        await asyncio.sleep(1)
        assert shown(world.node) == [(2000, 4 * 910, False)]


@pytest.mark.parametrize("changes", ["mode", "budget"])
@in_virtual_time
async def test_a_reload_releases_the_calls_that_wait_for_a_budget(changes):
    async with bench(budgets=[TOKENS]) as world:
        calls = [world.later() for _ in range(6)]
        await asyncio.sleep(0.1)
        assert world.provider.answered == 2
        config = world.node.config
        tried = [replace(config.budgets[0], enforce=False)]
        world.node.configure(replace(config, mode="observe") if changes == "mode" else replace(config, budgets=tried))
        await asyncio.sleep(0.05)
        assert world.provider.answered == 6
        assert [record.outcome for record in await asyncio.gather(*calls)] == ["ok"] * 6
        assert shown(world.node) == [(2000, 6 * 910, False)]
        assert status_of(world.node)["budgets"][0]["reserved"] == 0


@in_virtual_time
async def test_tried_pots_are_bounded_and_refuse_nobody_for_that(monkeypatch):
    monkeypatch.setattr(trial_pots, "UNRESERVED_POTS_MAX", 3)
    async with bench(budgets=[TRIED | {"each": True}]) as world:
        assert [(await world.call(agent=name)).outcome for name in "abcde"] == ["ok"] * 5
        assert len(shown(world.node)) == 3


async def test_status_shows_the_budgets_of_the_config_in_force_before_any_further_call(start):
    gateway = await start(budgets=[{"calls": 1, "per": "day"}])
    await gateway.chat()

    async def shown_under(*budgets):
        gateway.node.configure(config.from_mapping(gateway.settings | {"budgets": list(budgets)}))
        return [(each["name"], each["spent"], each["enforced"]) for each in (await gateway.status())["budgets"]]

    assert await shown_under({"calls": 9, "per": "day"}, {"calls": 2, "per": "day", "enforce": False}) == [
        ("2 calls per day for all calls", 1, False),
        ("9 calls per day for all calls", 1, True),
    ]
    assert await shown_under() == []
