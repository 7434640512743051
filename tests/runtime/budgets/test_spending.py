import asyncio

import pytest

from tests.support.processes import served
from tests.support.provider import Says, answer, error, hang, reset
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


async def leave_once_sent(gateway, provider, body):
    recorded = len(gateway.records)
    call = gateway.later(gateway.chat(body))
    await until(lambda: provider.open or call.done())
    call.cancel()
    await until(lambda: len(gateway.records) > recorded and not provider.open)


@pytest.mark.parametrize("failure", [hang, reset, error(504)], ids=["time-out", "reset", "504"])
async def test_a_budget_holds_when_answers_never_come(start, provider, failure):
    provider.usually = failure
    gateway = await start(budgets=[{"tokens": 30_000, "per": "day"}], provider_settings={"timeout_seconds": 0.1})
    for _ in range(5):
        await gateway.chat({"max_tokens": 9_900})
    assert len(provider.seen) == 3
    assert gateway.records[-1].outcome == "budget"
    spent = (await gateway.status())["budgets"][0]["spent"]
    assert 29_700 < spent <= 30_000
    assert sum(record.usage.input + record.usage.output for record in gateway.records) == spent


async def test_a_budget_holds_when_callers_leave_before_their_unstreamed_answers(start, provider):
    provider.usually = hang
    gateway = await start(PRICED, budgets=[{"usd": 0.2, "per": "day"}])
    for _ in range(6):
        await leave_once_sent(gateway, provider, TEN_CENTS)
    assert [record.outcome for record in gateway.records] == ["left"] * 2 + ["budget"] * 4
    assert [record.dollars for record in gateway.records[:2]] == pytest.approx([0.1, 0.1])


async def test_a_stream_that_is_left_before_it_begins_is_charged_only_its_input(start, provider):
    provider.usually = hang
    gateway = await start()
    await leave_once_sent(gateway, provider, TEN_CENTS | {"stream": True})
    assert gateway.records[0].usage.input > 0
    assert gateway.records[0].usage.output == 0


@pytest.mark.parametrize("failure", [error(500), error(529), error(429, {"retry-after-ms": "1"})])
async def test_an_attempt_that_the_provider_turned_down_costs_a_budget_nothing(start, provider, failure):
    provider.script.append(failure)
    gateway = await start(budgets=[{"tokens": 2000, "calls": 5, "per": "day"}])
    assert (await gateway.chat(TEN_CENTS)).status == 200
    assert {budget["measure"]: budget["spent"] for budget in (await gateway.status())["budgets"]} == {
        "tokens": 24,
        "calls": 1,
    }
