"""Which gate a caller's own provider key leads to."""

import asyncio

import pytest

from swarmgate.core import tuning
from swarmgate.core.health.silence import Silence
from tests.support.provider import answer, error
from tests.support.running import HI, ours, until

KEYS = ("EMPTY", "ollama", "none", None)


def with_key(key, **headers):
    return ours(**headers) | ({"authorization": f"Bearer {key}"} if key else {})


def chat(gateway, key, provider="local", body=None, **headers):
    path = f"/{provider}/v1/chat/completions"
    return gateway.request("POST", path, with_key(key, **headers), json={"model": "m", "messages": HI, **(body or {})})


async def test_all_keys_share_the_slots_of_a_self_hosted_server_at_one_gate(start, provider):
    provider.hold()
    gateway = await start({"limits": {"concurrency": 4}})
    calls = [gateway.later(chat(gateway, key, priority="trivial")) for key in KEYS for _ in range(4)]
    await until(lambda: gateway.waiting == 12)
    calls.append(gateway.later(chat(gateway, "another", body={"user": "the one"}, priority="critical")))
    await until(lambda: gateway.waiting == 13)
    (gate,) = (await gateway.status())["gates"]
    assert (gate["name"], gate["running"], gate["waiting"]) == ("local/m", 4, 13)
    provider.release(1)
    await until(lambda: len(provider.seen) == 5)
    assert provider.seen[4].json["user"] == "the one"
    provider.release()
    assert {got.status for got in await asyncio.gather(*calls)} == {200}
    assert provider.peak == 4


async def test_quotas_at_a_self_hosted_server_stay_each_keys_own(start):
    gateway = await start({"limits": {"concurrency": 1, "rpm": 1}})
    assert [(await chat(gateway, key, max_wait=0)).status for key in (*KEYS, "EMPTY")] == [200, 200, 200, 200, 429]


@pytest.mark.parametrize("trouble", [error(429, {"retry-after": "600"}), error(402)], ids=["paused", "out of money"])
async def test_one_keys_trouble_holds_up_no_other_key_and_no_slot(start, provider, trouble):
    provider.usually = lambda request, seen: (trouble if "poor" in seen.headers["authorization"] else answer())(
        request, seen
    )
    gateway = await start({"limits": {"concurrency": 1}})
    assert (await chat(gateway, "poor")).status in (402, 429)
    gateway.later(chat(gateway, "poor"))
    assert (await chat(gateway, "rich", max_wait=5)).status == 200


async def test_calls_that_wait_for_a_slot_obey_a_pause_that_began_meanwhile(start, provider):
    provider.usually = error(429, {"retry-after": "60"})
    gateway = await start({"limits": {"concurrency": 1}})
    for _ in range(30):
        gateway.later(chat(gateway, "EMPTY"))
    await until(lambda: gateway.waiting == 30)
    assert "paused" in [gate["state"] for gate in (await gateway.status())["gates"]]
    assert len(provider.seen) < 15


async def test_a_call_that_waits_for_a_shared_slot_still_takes_its_step(start, provider):
    provider.hold()
    steps = {"standard": [{"when": {"queue_length": 1}, "model": "small"}]}
    gateway = await start({"limits": {"concurrency": 1}, "steps": steps})
    for _ in range(2):
        gateway.later(chat(gateway, "EMPTY"))
    await until(lambda: gateway.waiting == 1)
    gateway.later(chat(gateway, "ollama", priority="critical"))
    await until(lambda: len(provider.seen) == 2)
    assert provider.seen[1].json["model"] == "small"


async def test_at_a_hosted_provider_each_key_has_its_own_slots(start, provider):
    provider.hold()
    gateway = await start({"limits": {"concurrency": 1}})
    for key in KEYS:
        gateway.later(chat(gateway, key, "openai"))
    await until(lambda: provider.open == 4)


@pytest.mark.parametrize("name", ["openai", "local"])
async def test_a_lease_and_a_call_with_the_same_key_meet_at_one_gate(start, name):
    gateway = await start({"limits": {"concurrency": 1}})
    lease = await gateway.request("POST", "/api/leases", with_key("sk-mine"), json={"model": f"{name}/m"})
    assert (await chat(gateway, "sk-mine", name, max_wait=0))["reason"] == "waited-too-long"
    assert len((await gateway.status())["gates"]) == 1
    await gateway.post(f"/api/leases/{lease.json['id']}/settle")
    assert (await chat(gateway, "sk-mine", name, max_wait=0)).status == 200


async def test_a_server_whose_slots_are_shared_is_not_called_silent_while_it_answers(start, monkeypatch):
    monkeypatch.setattr(tuning, "SILENT_SECONDS_MIN", 0)
    monkeypatch.setattr(tuning, "SILENT_AFTER", 0)
    monkeypatch.setattr(Silence, "note_withdrawn", lambda *_: None)  # As if no call had been quicker than usual.
    gateway = await start({"limits": {"concurrency": 4}})
    for _ in range(tuning.SILENT_CALLS):
        await chat(gateway, "EMPTY")
    await gateway.record(tuning.SILENT_CALLS)
    assert [gate["notes"] for gate in (await gateway.status())["gates"]] == [[]]


async def test_the_dashboards_chart_counts_the_queue_for_shared_slots(start, provider):
    provider.hold()
    gateway = await start({"limits": {"concurrency": 1}, "pressure": {"max_queue_depth": 3}})
    for _ in range(4):
        gateway.later(chat(gateway, "EMPTY"))

    async def chart_shows_the_queue():
        gates = (await gateway.get("/_dashboard")).json["gates"]
        return any(gate["name"] == "local/m" and max(gate["history"], default=0) > 0.9 for gate in gates)

    await until(chart_shows_the_queue)
