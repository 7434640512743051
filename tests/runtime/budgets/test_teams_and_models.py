import asyncio
import time

import pytest

from swarmgate import config
from swarmgate.core.budgets import period_of
from swarmgate.runtime.budgets import refusals
from swarmgate.server.api.budget_status import budgets_not_listed, budgets_status
from tests.support.provider import error
from tests.support.running import until
from tests.support.teams import TEAMS, budgets_in, call, reload, spent_in, statuses, until_spent
from tests.support.virtual import bench, in_virtual_time

EACH_TEAM = {"team": "*", "each": True, "calls": 2, "per": "month"}
ONE_CALL = {"calls": 1, "per": "day"}


async def test_a_teams_keys_share_its_budget_and_a_key_with_no_team_has_none(node):
    gateway = await node(EACH_TEAM)
    keys = ["ci", "bot", "ci", "crawler", "loner", "loner", "loner"]
    assert [(await call(gateway, key)).status for key in keys] == [200, 200, 429, 200, 200, 200, 200]
    assert await spent_in(gateway) == {"2 calls per month for team search": 2, "2 calls per month for team ads": 1}


async def test_a_teams_budget_outlives_its_keys(node):
    gateway = await node(EACH_TEAM)
    await statuses(gateway, 2)
    await gateway.stop()
    gateway = await node(EACH_TEAM, keys=[{"name": "new", "key": "secret-of-new", "team": "search"}])
    assert (await call(gateway, "new"))["reason"] == "budget"


@pytest.mark.parametrize("pattern", ["m", "openai/m", "openai/[m]*"])
async def test_a_models_budget_covers_only_that_model(node, pattern):
    gateway = await node(ONE_CALL | {"model": pattern})
    models = ["small", "m", "m", "small"]
    assert [(await call(gateway, model=model)).status for model in models] == [200, 200, 429, 200]


async def test_a_fallback_serves_once_a_models_budget_is_spent_and_draws_on_its_own(node):
    gateway = await node(ONE_CALL | {"model": "*", "each": True}, fallbacks=["openai/small"])
    replies = [await call(gateway) for _ in range(3)]
    assert [got["served-by"] for got in replies[:2]] == ["openai/m", "openai/small"]
    assert (replies[2].status, replies[2]["reason"]) == (429, "budget")
    assert await spent_in(gateway) == {f"1 call per day for model openai/{name}": 1 for name in ("m", "small")}


async def test_calls_that_race_for_a_models_last_room_fall_back_and_leave_nothing_held(node, store, provider):
    gateway = await node({"model": "m", "calls": 2, "per": "day"}, fallbacks=["openai/small"], store=store.url)
    replies = await asyncio.gather(*(call(gateway) for _ in range(8)))
    assert sorted(got["served-by"] for got in replies) == ["openai/m"] * 2 + ["openai/small"] * 6
    assert gateway.running == 0
    assert [each["reserved"] for each in (await budgets_in(gateway)).values()] == [0]


async def test_no_fallback_gets_round_a_budget_of_the_caller(node, provider):
    gateway = await node(ONE_CALL | {"team": "search"}, fallbacks=["openai/small"])
    assert await statuses(gateway, 2) == [200, 429]
    assert len(provider.seen) == 1


async def test_a_call_whose_model_fails_may_be_retried_although_its_fallback_is_spent(node, provider):
    gateway = await node({"model": "small", "calls": 0, "per": "day"}, fallbacks=["openai/small"])
    provider.usually = error(500)
    got = await call(gateway)
    assert (got.status, got["reason"]) == (503, "unavailable")


@in_virtual_time
async def test_a_step_draws_on_the_budget_of_its_model_and_is_not_taken_once_that_is_spent():
    big = {"steps": {"standard": [{"model": "sim/small"}]}}
    async with bench(big, budgets=[ONE_CALL | {"model": "small"}]) as world:
        assert [(await world.call()).served_by for _ in range(2)] == ["sim/small", "sim/big"]


@in_virtual_time
async def test_a_child_task_draws_on_its_parents_budget_of_a_model_only_at_that_model():
    async with bench(budgets=[{"agent": "boss", "model": "big", "calls": 1, "per": "task"}]) as world:
        await world.call(agent="boss", task="job", model="small")
        models = ["big", "small", "big"]
        outcomes = [(await world.call(agent="child", task="job/a", model=model)).outcome for model in models]
        assert outcomes == ["ok", "ok", "budget"]


async def test_a_refusal_says_when_the_budget_resets_and_nothing_of_other_teams(node):
    gateway = await node({"team": "*", "calls": 1, "per": "week"}, ONE_CALL | {"team": "ads"})
    await call(gateway, "crawler")
    message = (await call(gateway)).message
    monday = time.strftime("%Y-%m-%d", time.gmtime(period_of("week", time.time())[1]))
    assert f"It resets on {monday} at 00:00 UTC." in message
    assert "The budget of 1 call per week for team * has too little left" in message


@in_virtual_time
async def test_a_guest_in_another_teams_task_is_not_told_whose_budget_refused_it():
    async with bench(budgets=[EACH_TEAM | {"calls": 1, "per": "task"}]) as world:
        owner = await world.call(key="crawler", team="ads", task="job")
        with world.node.scheduler.task_tracker.opened_to("ci", owner.caller):
            guest = await world.call(key="ci", team="search", task="job/part")
        assert guest.outcome == "budget"
        assert "ads" not in str(guest.trace)


async def test_a_budget_that_refuses_before_it_is_used_up_shows_that_on_every_node(node, store):
    budget = {"team": "search", "usd": 0.0019, "per": "month", "warn_at": 0.5}
    first, second = [await node(budget, folder=name, store=store.url) for name in "ab"]

    async def shows(gateway, state):
        async def is_shown():
            return [each["state"] for each in (await budgets_in(gateway)).values()] == [state]

        await until(is_shown)

    await shows(second, "fine")
    assert await statuses(first, 4, body={"max_tokens": 4}) == [200] * 4
    await shows(second, "warned")
    assert await statuses(first, 1, body={"max_tokens": 4}) == [429]
    await shows(second, "refusing")
    await shows(await node(budget, folder="c", store=store.url), "refusing")
    (shown,) = (await budgets_in(second)).values()
    assert (shown["left"], shown["resets_at"]) == (0.0003, period_of("month", time.time())[1])
    reload(second, budgets=[budget | {"usd": 1}])
    await shows(second, "fine")


@in_virtual_time
async def test_a_budget_is_no_longer_shown_as_refusing_once_calls_have_got_through_again():
    async with bench(budgets=[{"tokens": 5000, "per": "month"}]) as world:
        assert (await world.call(cap=9000)).outcome == "budget"
        await asyncio.sleep(2 * refusals.RECENT_SECONDS)
        assert budgets_status(world.node.scheduler.spending)[0]["state"] == "refusing"
        await world.call()
        assert budgets_status(world.node.scheduler.spending)[0]["state"] == "fine"


async def test_the_balances_of_a_thousand_teams_are_true_on_a_node_that_serves_none_of_them(node, store):
    teams = TEAMS["teams"] | {f"team-{number}": {} for number in range(998)}
    first, second = [await node(EACH_TEAM, folder=name, store=store.url, teams=teams) for name in "ab"]
    pots = [view.pot for view in first.node.scheduler.spending.overview.all()]
    for spent in (1, 2):
        first.node.scheduler.spending.settle("", [(pot, 1) for pot in pots])
        overview = second.node.scheduler.spending.overview
        await until(lambda: [view.spent for view in overview.all()] == [spent] * 1000)  # noqa: B023
    assert len(await budgets_in(second)) == 100
    assert budgets_not_listed(second.node.scheduler.spending) == 900


async def test_status_has_every_budget_before_any_call(node):
    gateway = await node(EACH_TEAM, ONE_CALL | {"each": True}, {"usd": 5, "per": "task"})
    names = ["2 calls per month for team search", "2 calls per month for team ads"]
    names += ["1 call per day for each agent *", "$5 per task for all calls"]
    await until_spent(gateway, dict.fromkeys(names, 0))


@pytest.mark.parametrize(("team", "words"), [("serch", "Did you mean 'search'?"), ("serch-*", "matches no team")])
def test_a_budget_for_a_team_that_is_not_listed_is_a_mistake(team, words):
    with pytest.raises(config.ConfigError) as raised:
        config.from_mapping(TEAMS | {"budgets": [ONE_CALL | {"team": team}]})
    assert "budgets[0].team" in str(raised.value)
    assert words in str(raised.value)


@pytest.mark.parametrize("key", [{"team": "search"}, {"scopes": ["admin"]}], ids=["in the config", "at run time"])
def test_a_budget_needs_no_section_of_teams_if_a_key_can_name_its_team(key):
    settings = {"keys": [{"name": "a", "key": "a", **key}], "budgets": [ONE_CALL | {"team": "search"}]}
    assert config.from_mapping(settings).budgets[0].team == "search"


@in_virtual_time
async def test_a_spent_pot_is_refusing_only_while_it_refuses_somebody():
    async with bench(budgets=[{"calls": 1, "per": "task"}, {"key": "ci", "calls": 1, "per": "month"}]) as world:

        def states():
            return [each["state"] for each in budgets_status(world.node.scheduler.spending)]

        await world.call(key="ci", task="job")
        assert states() == ["spent", "spent"]
        for task in ("job", "next"):
            assert (await world.call(key="ci", task=task)).outcome == "budget"
        assert states() == ["refusing", "refusing"]
        await asyncio.sleep(refusals.RECENT_SECONDS + 1)
        assert states() == ["refusing", "spent"]
        await asyncio.sleep(refusals.LASTING_SECONDS)
        assert "refusing" not in states()


@in_virtual_time
async def test_the_pots_of_tasks_do_not_crowd_out_those_of_keys(monkeypatch):
    monkeypatch.setattr(refusals, "_POTS_REMEMBERED_MAX", 105)
    of_keys = [{"key": "ci", "tokens": 5000, "per": "month"}, {"key": "idle", "calls": 5, "per": "month"}]
    async with bench(budgets=[{"calls": 1, "per": "task"}, *of_keys]) as world:
        assert (await world.call(key="ci", cap=9000)).outcome == "budget"
        await asyncio.gather(*(world.call(task=f"job-{number}") for number in range(110)))
        await asyncio.gather(*(world.call(task=f"job-{number}") for number in range(110)))
        shown = budgets_status(world.node.scheduler.spending)
        assert [each["state"] for each in shown] == ["refusing"] * 99 + ["fine"]
        assert shown[0]["name"].endswith("key ci")
        assert shown[-1]["name"].endswith("key idle")
