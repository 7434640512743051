"""The Budgets view, in each browser."""

import pytest

from swarmgate.server.api.budget_status import BUDGETS_SHOWN_MAX
from tests.support.dashboard import MARKUP, assert_fits_a_phone_and_ran_no_markup
from tests.support.provider import Says, answer
from tests.support.valkey import valkey


async def column(page, title):
    return await page.texts(f"#budgets [data-title={title}]")


async def test_each_budget_has_its_state_what_is_left_and_when_it_resets(start, provider, page):
    budgets = [
        {"agent": "calm", "calls": 10, "per": "day"},
        {"agent": "<img*", "each": True, "calls": 2, "per": "week", "warn_at": 0.5},
        {"agent": "spender", "tokens": 1000, "per": "month"},
    ]
    gateway = await start(budgets=budgets)
    provider.usually = answer(Says(input=800, output=40))
    for agent in ("calm", MARKUP, "spender"):
        await gateway.chat({"max_tokens": 500}, agent=agent)
    assert (await gateway.chat({"max_tokens": 500}, agent="spender"))["reason"] == "budget"
    await page.open(f"{gateway.url}/#budgets")
    await page.sees_exactly("#budgets [data-title=State]", ["refusing calls", "past its warning", "fine"])
    await page.sees("#budgets .in-trouble:has(.meter-bad)", "spender", "84%")
    assert await column(page, "Left") == ["160 tokens", "1 call", "9 calls"]
    assert all(text.startswith("in ") for text in await column(page, "Resets"))
    assert MARKUP in (await column(page, "Budget"))[1]
    await page.sees("#budget-counts", "Budgets 3", "Refusing calls 1", "Past their warning 1")
    await assert_fits_a_phone_and_ran_no_markup(page)


async def test_a_budget_that_is_not_listed_is_counted_and_can_be_found(start, page):
    gateway = await start(budgets=[{"agent": "*", "each": True, "calls": 10, "per": "month"}])
    for number in range(BUDGETS_SHOWN_MAX):
        for _ in range(2):
            await gateway.chat(agent=f"busy-{number}")
    await gateway.chat(agent="quiet")
    await page.open(f"{gateway.url}/#budgets")
    await page.sees("#budgets", "1 more row is not shown")
    await page.sees_no("#budgets", "quiet")
    await page.fill("[type=search]", "Quiet")
    await page.sees_exactly("#budgets [data-title=Left]", ["9 calls"])


@pytest.mark.parametrize(("settings", "enforce"), [({"mode": "observe"}, True), ({}, False)], ids=["mode", "budget"])
async def test_a_budget_that_only_counts_says_so(start, page, settings, enforce):
    gateway = await start(budgets=[{"calls": 1, "per": "month", "enforce": enforce}], **settings)
    for _ in range(2):
        await gateway.chat()
    await page.open(f"{gateway.url}/#budgets")
    await page.sees("#budgets tr", "not enforced, over its cap", "200%")


async def test_a_refusal_for_want_of_a_price_names_the_model(start, page):
    gateway = await start(budgets=[{"usd": 500, "per": "month"}])
    assert (await gateway.chat())["reason"] == "budget"
    await page.open(f"{gateway.url}/#budgets")
    await page.sees("#budgets tr", "refusing calls", "openai/m has no price")
    await assert_fits_a_phone_and_ran_no_markup(page)
    await page.click("nav a", "Live")
    await page.sees("#notices", "because openai/m has no price")


async def test_a_budget_that_refuses_is_also_past_its_warning_and_an_absent_store_is_named(start, page):
    with valkey() as store:
        gateway = await start(budgets=[{"calls": 1, "per": "month", "warn_at": 0.5}], store=store.url)
        await gateway.chat()
        await page.open(f"{gateway.url}/#budgets")
        await page.sees("#budgets tr", "1 call per month", "used up")
        assert (await gateway.chat())["reason"] == "budget"
        await page.sees("#budget-counts", "Refusing calls 1", "Past their warning 1")
    await page.sees("#budget-notices", "The store does not answer")
