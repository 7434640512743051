import asyncio

import pytest

from tests.support.processes import served
from tests.support.provider import Says, answer, error
from tests.support.running import Caller, until

PRICED = {"price": {"input": 0, "output": 100}}
TEN_CENTS = {"max_tokens": 1000}


async def test_parallel_calls_cannot_overspend(start, provider):
    provider.hold(Says(output=1000))
    gateway = await start(PRICED, budgets=[{"usd": 1, "per": "day"}])
    calls = asyncio.gather(*(gateway.chat(TEN_CENTS) for _ in range(50)))
    await until(lambda: gateway.waiting == 40 and provider.open == 10)
    provider.release()
    refused = [got for got in await calls if got.status != 200]
    assert len(provider.seen) == 10
    assert {(got["reason"], got.headers["x-should-retry"]) for got in refused} == {("budget", "false")}
    assert "$1 per day for all calls" in refused[0].message
    assert (await gateway.status())["budgets"][0]["spent"] == pytest.approx(1)


async def test_what_a_call_does_not_use_goes_back(start, provider):
    provider.script.append(error(400))
    gateway = await start(PRICED, budgets=[{"usd": 0.15, "per": "day"}])
    assert [(await gateway.chat(TEN_CENTS)).status for _ in range(20)] == [400] + [200] * 19


async def test_calls_without_a_cap_run_until_the_budget_is_gone(start, provider):
    provider.usually = answer(Says(input=20, output=480))
    gateway = await start(budgets=[{"tokens": 1000, "per": "hour"}])
    assert [(await gateway.chat()).status for _ in range(3)] == [200, 200, 429]


async def test_a_call_without_a_known_price_is_refused_under_a_dollar_cap(start):
    gateway = await start(budgets=[{"agent": "style-*", "usd": 5, "per": "day"}])
    assert "price of openai/m is not known" in (await gateway.chat(agent="style-1")).message
    assert (await gateway.chat({"model": "gpt-6-luna"}, agent="style-1")).status == (await gateway.chat()).status == 200


@pytest.mark.parametrize(("each", "statuses"), [(False, [200, 429, 429]), (True, [200, 200, 429])])
async def test_one_pot_or_one_for_each_name(start, each, statuses):
    gateway = await start(budgets=[{"agent": "s-*", "calls": 1, "per": "month", "each": each}])
    assert [(await gateway.chat(agent=name)).status for name in ("s-1", "s-2", "s-1")] == statuses


async def test_a_child_draws_on_its_parents_budget_under_any_name(start):
    gateway = await start(budgets=[{"agent": "boss", "calls": 2, "per": "task"}])
    calls = [("boss", "job"), ("helper", "job/a"), ("helper", "job/b"), ("boss", "other")]
    assert [(await gateway.chat(agent=agent, task=task)).status for agent, task in calls] == [200, 200, 429, 200]


async def test_spend_survives_kill_9(stack, provider, tmp_path):
    settings = {
        "data_dir": str(tmp_path),
        "providers": {"openai": {"base_url": provider.url}},
        "budgets": [{"calls": 3, "per": "month"}],
    }
    statuses = []
    for _ in range(2):
        with served(settings) as process:
            caller = Caller(stack, process.url)
            statuses += [(await caller.chat()).status for _ in range(2)]
            await asyncio.sleep(1.5)
    assert statuses == [200, 200, 200, 429]
