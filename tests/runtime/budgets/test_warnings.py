import asyncio
import logging

import pytest
import redis

from swarmgate import config
from swarmgate.runtime.alerts import warner, webhook
from swarmgate.runtime.alerts.warner import Warner
from swarmgate.sim.replay import recordings
from swarmgate.sim.replay.replay import replay
from tests.support.outside import free_port
from tests.support.provider import FakeProvider, error, hang
from tests.support.running import until
from tests.support.teams import call, reload, statuses
from tests.support.virtual import bench, in_virtual_time

HALF = {"team": "*", "each": True, "calls": 4, "per": "month", "warn_at": 0.5}
SECRET = "T0SECRET"


@pytest.fixture
async def hook(stack):
    server = await stack.enter_async_context(FakeProvider())
    server.usually = error(200)
    server.alerts = {"webhook": f"{server.url}/hooks/{SECRET}?sig=a%2Fb"}
    return server


def warnings_in(caplog):
    return [entry.getMessage() for entry in caplog.records if entry.name.endswith(".warner")]


async def posted_once_stopped(hook, *gateways):
    """A node that stops first gives the warnings that are due."""
    for gateway in gateways:
        await gateway.stop()
    return [(seen.json["budget"], seen.json["spent"]) for seen in hook.seen]


@pytest.mark.parametrize("way", [{}, {"mode": "observe"}, {"budgets": [HALF | {"enforce": False}]}])
async def test_a_pot_warns_once_in_the_log_the_metric_and_the_webhook(node, hook, caplog, way):
    gateway = await node(HALF, alerts=hook.alerts, **way)
    await call(gateway, "crawler")
    await statuses(gateway, 2)
    await until(lambda: hook.seen)
    await statuses(gateway, 3)
    metrics = (await gateway.get("/metrics", key="secret-of-operator")).body.decode().splitlines()
    assert [line[-3:] for line in metrics if "budget_warnings_total{" in line and "team search" in line] == ["1.0"]
    assert await posted_once_stopped(hook, gateway) == [("4 calls per month for team search", 2)]
    (logged,) = warnings_in(caplog)
    assert logged.startswith("The budget of 4 calls per month for team search has 2 calls spent, which is 50%.")
    sent = hook.seen[0].json
    assert "team search" in sent["text"]
    assert (sent["cap"], sent["left"], sent["warn_at"], sent["enforced"]) == (4, 2, 0.5, not way)
    assert hook.seen[0].path == f"/hooks/{SECRET}?sig=a%2Fb"


async def test_it_warns_again_only_at_a_higher_mark(node, hook, ledger_settings):
    gateway = await node(HALF, alerts=hook.alerts, **ledger_settings)
    await statuses(gateway, 2)
    await until(lambda: hook.seen)
    reload(gateway)
    await gateway.stop()
    for cap, calls in ((4, 1), (3, 0), (10, 1), (10, 1), (10, 1)):
        gateway = await node(HALF | {"calls": cap}, alerts=hook.alerts, **ledger_settings)
        await statuses(gateway, calls)
        await gateway.stop()
    assert [(seen.json["cap"], seen.json["spent"]) for seen in hook.seen] == [(4, 2), (10, 5)]


async def test_a_budget_that_is_added_past_its_mark_warns_without_a_call(node, hook):
    gateway = await node(alerts=hook.alerts)
    await statuses(gateway, 2)
    reload(gateway, budgets=[HALF])
    await until(lambda: hook.seen)
    assert await posted_once_stopped(hook, gateway) == [("4 calls per month for team search", 2)]


@pytest.mark.parametrize("folders", ["abc", "aaa"], ids=["own ledgers", "one ledger"])
async def test_three_nodes_that_cross_together_warn_once(node, hook, store, caplog, folders):
    budget = HALF | {"calls": 6}
    gateways = [await node(budget, alerts=hook.alerts, store=store.url, folder=each) for each in folders]
    for _ in range(2):
        await asyncio.gather(*(call(gateway) for gateway in gateways))
    assert len(await posted_once_stopped(hook, *gateways)) == 1
    assert len(warnings_in(caplog)) == 1


async def test_a_shared_ledger_remembers_a_warning_that_the_store_has_lost(node, hook, store, ledger_settings):
    first = await node(HALF, alerts=hook.alerts, store=store.url, **ledger_settings)
    await statuses(first, 2)
    await first.stop()
    with redis.Redis(port=store.port) as client:
        client.flushall()
    second = await node(HALF, alerts=hook.alerts, store=store.url, **ledger_settings)
    await call(second)
    assert len(await posted_once_stopped(hook, second)) == 1


async def test_a_ledger_that_is_away_keeps_no_warning_back_and_hears_of_it_later(node, hook, tmp_path):
    ledger = tmp_path / "one" / "ledger.sqlite3"
    ledger.mkdir(parents=True)
    gateway = await node(HALF, alerts=hook.alerts)
    await statuses(gateway, 2)
    await until(lambda: hook.seen)
    ledger.rmdir()
    await until(lambda: not gateway.node.warner._unrecorded)
    await gateway.stop()
    gateway = await node(HALF, alerts=hook.alerts)
    await call(gateway)
    assert len(await posted_once_stopped(hook, gateway)) == 1


@in_virtual_time
async def test_it_warns_again_in_the_next_period():
    warned = []
    async with bench(budgets=[{"calls": 4, "per": "hour", "warn_at": 0.5}]) as world:
        warner = Warner(world.node.scheduler, None, warned.append)
        warner.start()
        for hours in (1, 2):
            for _ in range(4):
                await world.call()
            await asyncio.sleep(3600)
            assert len(warned) == hours
        await warner.close()


async def test_a_replay_warns_nobody(node, hook, tmp_path, caplog):
    gateway = await node()
    await statuses(gateway, 5)
    await gateway.stop()
    settings = config.from_mapping(gateway.settings | {"budgets": [HALF], "alerts": hook.alerts})
    result = await asyncio.to_thread(replay, recordings.read(tmp_path / "one", None), settings)
    assert result.refusals == {"budget": 1}
    assert hook.seen == warnings_in(caplog) == []


async def test_a_callers_name_is_no_mention_in_a_chat(node, hook):
    gateway = await node({"each": True, "calls": 1, "per": "day", "warn_at": 1}, alerts=hook.alerts)
    await call(gateway, agent="`<!channel> @here &")
    await until(lambda: hook.seen)
    sent = hook.seen[0].json
    assert "agent '&lt;!channel&gt; @\N{ZERO WIDTH SPACE}here &amp;`" in sent["text"]
    assert sent["budget"].endswith("agent `<!channel> @here &")


async def test_a_post_that_is_turned_down_is_tried_again(node, hook):
    hook.script.extend([error(503), error(429)])
    gateway = await node(HALF, alerts=hook.alerts)
    await statuses(gateway, 2)
    assert len(await posted_once_stopped(hook, gateway)) == 3
    assert len({seen.json["id"] for seen in hook.seen}) == 1


@pytest.mark.parametrize("trouble", ["could not be reached", "answered 404", "did not answer in time"])
async def test_a_failing_webhook_is_logged_without_its_url(node, hook, caplog, monkeypatch, trouble):
    caplog.set_level(logging.DEBUG, "swarmgate")
    if "reached" in trouble:
        hook.alerts = {"webhook": f"http://127.0.0.1:{free_port()}/{SECRET}"}
    elif "404" in trouble:
        hook.usually = error(404)
    else:
        hook.usually = hang
        monkeypatch.setattr(webhook, "POST_SECONDS", 1)
    gateway = await node(HALF, alerts=hook.alerts)
    await statuses(gateway, 2)
    await until(lambda: f"alerts.webhook {trouble}" in caplog.text)
    assert SECRET not in "".join(entry.getMessage() for entry in caplog.records if entry.name.startswith("swarmgate"))
    assert len(hook.seen) <= 1


async def test_a_stop_during_a_check_still_warns_of_the_calls_since_it_began(node, caplog, monkeypatch):
    monkeypatch.setattr(warner, "CLOSE_SECONDS", 60)
    checks_under_way = []
    warn_if_first = Warner._warn_if_first

    async def held_until_the_stop(self, reached):
        checks_under_way.append(reached)
        await self._stopping.wait()
        await warn_if_first(self, reached)

    monkeypatch.setattr(Warner, "_warn_if_first", held_until_the_stop)
    gateway = await node({"each": True, "calls": 1, "per": "day", "warn_at": 1})
    await call(gateway, agent="first")
    await until(lambda: checks_under_way)
    await call(gateway, agent="last")
    await gateway.stop()
    assert "for agent first has" in caplog.text
    assert "for agent last has" in caplog.text


async def test_a_webhook_that_hangs_holds_up_no_call_and_no_stop(node, hook, caplog, monkeypatch):
    monkeypatch.setattr(webhook, "POST_SECONDS", 3600)
    monkeypatch.setattr(warner, "CLOSE_SECONDS", 60)
    monkeypatch.setattr(webhook, "CLOSE_SECONDS", 0.05)
    monkeypatch.setattr(webhook, "QUEUE_MAX", 2)
    hook.usually = hang
    gateway = await node({"each": True, "calls": 1, "per": "day", "warn_at": 1}, alerts=hook.alerts)
    await call(gateway, agent="first")
    await until(lambda: hook.open)
    assert [(await call(gateway, agent=name)).status for name in "abcd"] == [200] * 4
    await gateway.stop()
    assert caplog.text.count("is not sent to alerts.webhook") == 2
    assert "3 of its warnings not accepted" in caplog.text
