import asyncio
import time

from swarmgate.core.budgets import period_of
from swarmgate.runtime.budgets import usage
from tests.support.running import until
from tests.support.teams import call, statuses

EACH_TEAM = {"team": "*", "each": True, "usd": 5, "per": "month"}


async def usage_of(gateway, key="ci"):
    return await gateway.get("/api/usage", key=f"secret-of-{key}")


async def once_counted(gateway, key, holder, calls):
    async def is_counted():
        return (await usage_of(gateway, key)).json[holder]["today"]["calls"] == calls

    await until(is_counted)
    return await usage_of(gateway, key)


async def test_a_key_reads_its_own_and_its_teams_spend_from_any_node(node, store, ledger_settings):
    first, second = [await node(EACH_TEAM, store=store.url, **ledger_settings) for _ in range(2)]
    await statuses(first, 3, "crawler")
    await statuses(first, 2)
    await call(first, "bot", "small")
    got = (await once_counted(second, "ci", "team_spend", 3)).json
    own = {"calls": 2, "tokens": 48, "dollars": 0.0008}
    assert (got["key"], got["team"]) == ("ci", "search")
    assert got["key_spend"] == dict.fromkeys(
        ("today", "week", "month"), own | {"models": [own | {"model": "openai/m"}]}
    )
    assert [each["model"] for each in got["team_spend"]["today"]["models"]] == ["openai/m", "openai/small"]
    (budget,) = got["budgets"]
    assert (budget["name"], budget["spent"], budget["left"]) == ("$5 per month for team search", 0.0012, 4.9988)
    assert budget["resets_at"] == period_of("month", time.time())[1]


async def test_it_shows_no_other_team_or_key_not_even_through_a_shared_budget(node):
    calls = {"calls": 50, "per": "day"}
    scopes = [{}, {"team": "*"}, {"key": "c*"}, {"each": True}, {"team": "ads"}, {"key": "bot"}]
    gateway = await node(*(calls | scope for scope in scopes), calls | {"team": "*", "agent": "*", "each": True})
    await statuses(gateway, 2, "crawler", agent="spider")
    await call(gateway, "bot", agent="helper")
    await call(gateway, agent="tester")
    got = await once_counted(gateway, "ci", "key_spend", 1)
    for name in ("ads", "crawler", "spider", "bot", "helper"):
        assert name not in got.body.decode()
    figures = [(each["shared"], each["cap"], each["spent"], each["left"]) for each in got.json["budgets"]]
    assert figures == [(True, None, None, None)] * 4 + [(False, 50, 1, 49)]


async def test_a_shared_budget_shows_that_it_is_refusing(node):
    gateway = await node({"calls": 1, "per": "day"})
    for state in ("spent", "refusing"):
        await call(gateway, "crawler")
        assert [each["state"] for each in (await usage_of(gateway)).json["budgets"]] == [state]


async def test_keys_with_no_team_are_no_team_of_each_other(node):
    gateway = await node(EACH_TEAM)
    await call(gateway, "operator")
    await call(gateway, "loner")
    got = (await once_counted(gateway, "loner", "key_spend", 1)).json
    assert (got["team"], got["team_spend"], got["budgets"]) == (None, None, [])
    assert (await gateway.get("/api/usage")).status == 401


async def test_a_gateway_without_keys_shows_everything(node):
    gateway = await node({"calls": 5, "per": "day"}, {"usd": 2, "per": "task"}, keys=[])
    await gateway.chat()
    budgets = (await gateway.get("/api/usage")).json["budgets"]
    assert [(each["cap"], each["left"]) for each in budgets] == [(5, 4), (2, None)]


async def test_budgets_are_still_shown_while_the_ledger_is_away(node, tmp_path):
    (tmp_path / "one" / "ledger.sqlite3").mkdir(parents=True)
    gateway = await node(EACH_TEAM)
    await call(gateway)
    got = (await usage_of(gateway)).json
    assert (got["key_spend"], got["team_spend"], got["budgets"][0]["spent"]) == (None, None, 0.0004)


async def test_polling_reads_the_ledger_once(node, monkeypatch):
    monkeypatch.setattr(usage, "FRESH_SECONDS", 3600)
    reads = []
    monkeypatch.setattr(usage, "spend_since", lambda *arguments: reads.append(arguments) or [])
    gateway = await node()
    for _ in range(3):
        await asyncio.gather(*(usage_of(gateway) for _ in range(10)))
    assert len(reads) == 6  # Three periods, of the key and of its team.
