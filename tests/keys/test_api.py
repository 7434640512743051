"""Keys that are made at run time, on one node, in either database."""

import hashlib
import logging
import time

import pytest

from swarmgate import config
from swarmgate.store.ledger import keys as ledger_keys
from swarmgate.store.ledger.database import rows
from swarmgate.store.ledger.layout import TABLES
from tests.support.agents import register
from tests.support.keys import ADMIN, ADMIN_ENTRY, listed, make, order, revoke, status_with, until_refused
from tests.support.running import ours, until


async def test_a_key_works_at_once_with_its_settings_until_it_is_revoked(node, provider):
    gateway = await node(teams={"search": {"max_priority": "standard"}})
    key = await make(gateway, team="search", models=["openai/*"], expires="2099-01-01")
    assert (await gateway.chat(key=key, priority="critical"))["priority"] == "standard"
    caller = (await gateway.record()).caller
    assert (caller.key, caller.team, caller.model_lists) == ("ci", "search", (["openai/*"],))
    assert (await gateway.get("/api/keys", key=key)).status == 403

    assert (await revoke(gateway)).json["state"] == "revoked"
    refusal = await gateway.chat(key=key)
    assert refusal.status == 401
    assert "'ci' was revoked at" in refusal.message
    await gateway.request("GET", f"/openai/v1/models?key={key}", ours(key=ADMIN) | {"x-api-key": key})
    assert key not in repr(provider.seen)
    assert "was revoked" in (await revoke(gateway)).message


async def test_only_a_hash_is_kept_and_no_reply_or_log_has_it(node, stack, ledger_address, caplog):
    caplog.set_level(logging.DEBUG, "swarmgate")
    gateway = await node()
    key = await make(gateway)
    sha256 = hashlib.sha256(key.encode()).hexdigest()
    assert list(rows([ledger_address], "SELECT sha256 FROM gateway_keys")) == [(sha256,)]
    await gateway.chat(key=key)
    replies = [await gateway.get(path, key=ADMIN) for path in ("/api/keys", "/api/key-audit", "/api/status")]
    shown = repr([*replies, await revoke(gateway)]) + caplog.text
    await stack.aclose()
    stored = repr([list(rows([ledger_address], f"SELECT * FROM {table}")) for table in TABLES])
    for secret in (key, ADMIN, hashlib.sha256(ADMIN.encode()).hexdigest()):
        assert secret not in shown + stored
    assert sha256 not in shown


async def test_keys_revocations_last_uses_and_the_audit_survive_a_restart(node, stack):
    gateway = await node()
    deputy = await make(gateway, "deputy", scopes=["admin"])
    first = await make(gateway, by=deputy)
    assert (await order(gateway)).status == 409
    await revoke(gateway)
    second = await make(gateway)
    before_use = time.time()
    await gateway.chat(key=second)
    await stack.aclose()

    gateway = await node()
    live, revoked = await listed(gateway, "search=CI")
    assert live["last_used_at"] >= before_use
    assert (revoked["made_by"], revoked["revoked_by"], revoked["last_used_at"]) == ("deputy", "root", None)
    assert [(await gateway.get("/api/tasks", key=key)).status for key in (first, second)] == [401, 200]
    audit = (await gateway.get("/api/key-audit?name=ci", key=ADMIN)).json["changes"]
    assert [(each["action"], each["by"]) for each in audit] == [
        ("made", "root"),
        ("revoked", "root"),
        ("made", "deputy"),
    ]
    page = (await gateway.get("/api/key-audit?limit=1&offset=3", key=ADMIN)).json
    assert ([each["name"] for each in page["changes"]], page["total"]) == (["deputy"], 4)


async def test_a_key_expires_and_its_name_is_then_free(node):
    gateway = await node()
    key = await make(gateway, expires="1s")
    await until_refused(gateway, key)
    assert "'ci' expired at" in (await gateway.chat(key=key)).message
    assert await status_with(gateway, await make(gateway)) == 200


async def test_the_number_of_keys_is_bounded_and_the_oldest_ended_ones_are_forgotten(node, monkeypatch):
    monkeypatch.setattr(ledger_keys, "LIVE_KEYS_MAX", 2)
    monkeypatch.setattr(ledger_keys, "KEPT_KEYS_MAX", 3)
    monkeypatch.setattr("swarmgate.runtime.keys.follower._COUNT_SECONDS", 0)
    gateway = await node()
    oldest = await make(gateway, "oldest")
    await make(gateway, "a")
    assert "2 live run-time keys, which is the limit" in (await order(gateway, "b")).message
    for ended, new in ("ab", "bc"):
        await revoke(gateway, ended)
        await make(gateway, new)
    assert [key["name"] for key in await listed(gateway)] == ["c", "oldest", "root", "b"]
    assert await status_with(gateway, oldest) == 200


async def test_the_list_is_searched_and_paged(start):
    gateway = await start(keys=[ADMIN_ENTRY])
    for name, team in (("b", "search"), ("A", "search"), ("c", "research"), ("d", None)):
        await make(gateway, name, team=team)
    await revoke(gateway, "A")
    expected = {
        "": ["b", "c", "d", "root", "A"],
        "search=+SEARCH": ["b", "c", "A"],
        "team=search": ["b", "A"],
        "state=Revoked": ["A"],
        "limit=2&offset=1": ["c", "d"],
        "search=%25": [],
        "limit=0": [],
    }
    assert {query: [key["name"] for key in await listed(gateway, query)] for query in expected} == expected
    for query in ("limit=1001", "limit=-1", "offset=x", "state=dead", f"offset={'9' * 5000}"):
        assert (await gateway.get(f"/api/keys?{query}", key=ADMIN)).status == 400


async def test_an_order_as_people_type_it_gives_the_same_key(start):
    gateway = await start(keys=[ADMIN_ENTRY])
    got = await order(
        gateway, " ci ", scopes="Call, READ", max_priority="Trivial ", models="a/*, b/*", expires="30 Days"
    )
    key = got.json
    assert (key["name"], key["team"], key["scopes"], key["max_priority"]) == ("ci", "", ["call", "read"], "trivial")
    assert key["models"] == ["a/*", "b/*"]
    assert key["expires_at"] == pytest.approx(key["made_at"] + 30 * 86_400, abs=1)
    assert got.headers["cache-control"] == "no-store"


async def test_a_bad_order_is_told_its_mistake_and_makes_nothing(start):
    gateway = await start(keys=[ADMIN_ENTRY], teams={"search": {}})
    for fields, words in [
        ({"name": "a/b"}, "name: use letters"),
        ({"name": "a" * 101}, "up to 100"),
        ({"team": "serach"}, "did you mean 'search'?"),
        ({"scopes": ["amdin"]}, "did you mean 'admin'?"),
        ({"team": ""}, "team: is blank"),
        ({"expires": " "}, "expires: is blank"),
        ({"scopes": []}, "scopes: is empty"),
        ({"max_priority": "high"}, "use one of: critical, standard, trivial"),
        ({"model": "openai/m"}, "unknown field `model`"),
        ({"models": " "}, "models: is blank"),
        ({"models": ["a\0"]}, "invisible character"),
        ({"models": ["a"] * 101}, "at most 100 patterns"),
        ({"expires": "2020-01-01"}, "has passed"),
        ({"expires": "3m"}, "such as 90min"),
        ({"expires": "999999w"}, "more than 100 years"),
        ({"expires": 30}, "$.expires"),
    ]:
        got = await order(gateway, **fields)
        assert got.status == 400
        assert words in got.message
    assert (await revoke(gateway, "a%20b")).status == 400
    assert len(await listed(gateway)) == 1


async def test_a_key_of_the_config_is_neither_revoked_nor_doubled(start, stack):
    gateway = await start(keys=[ADMIN_ENTRY])
    assert (await order(gateway, "root")).status == 409
    refusal = await revoke(gateway, "root")
    assert refusal.status == 409
    assert "Remove it from the config file" in refusal.message
    assert (await revoke(gateway, "nobody")).status == 404

    await make(gateway)
    await stack.aclose()
    gateway = await start(keys=[ADMIN_ENTRY, {"name": "ci", "key": "secret"}])
    assert "also has a key named 'ci', which still works" in (await revoke(gateway)).json["note"]


async def test_run_time_keys_never_switch_the_asking_for_keys_on_or_off(start, provider):
    gateway = await start(keys=[ADMIN_ENTRY])
    key = await make(gateway)
    deputy = await make(gateway, "deputy", scopes=["admin"])

    without_admin = await start(keys=[{"name": "a", "key": "secret"}])
    assert await status_with(without_admin, key) == 200
    assert (await order(without_admin, "more", by=deputy)).status == 403

    without_keys = await start()
    refusal = await order(without_keys, "more")
    assert refusal.status == 403
    assert "config lists a key with the admin scope" in refusal.message
    assert (await without_keys.request("GET", "/openai/v1/models", {"authorization": f"Bearer {key}"})).status == 200
    assert key not in repr(provider.seen)


async def test_a_key_follows_its_team_through_reloads(start):
    gateway = await start(keys=[ADMIN_ENTRY], teams={"search": {}, "ads": {}})
    key = await make(gateway, team="search")

    async def call_with_teams(teams):
        gateway.gateway.keys.configure(config.from_mapping(gateway.settings | {"teams": teams}))
        return await gateway.chat(key=key)

    assert (await gateway.chat(key=key))["priority"] == "standard"
    assert (await call_with_teams({"search": {"max_priority": "trivial"}}))["priority"] == "trivial"
    refusal = await call_with_teams({"ads": {}})
    assert refusal.status == 403
    assert "team 'search', which the config no longer lists" in refusal.message
    assert (await listed(gateway, "team=search"))[0]["problem"] in refusal.message
    assert (await call_with_teams({})).status == 403
    assert (await call_with_teams({"search": {}})).status == 200


async def test_a_reload_cannot_stop_the_asking_for_keys_once_some_were_made(start):
    gateway = await start(keys=[ADMIN_ENTRY])
    key = await make(gateway)
    await revoke(gateway)
    gateway.gateway._read_config = lambda: config.from_mapping(gateway.settings | {"keys": []})
    got = await gateway.post("/api/reload", key=ADMIN)
    assert got.status == 422
    assert "only a restart stops the asking for keys" in got.message
    assert await status_with(gateway, key) == 401


async def test_the_agents_of_a_revoked_key_leave_the_mesh(start, embedder):
    gateway = await start(keys=[ADMIN_ENTRY])
    for name in ("leaked", "sound"):
        key = await make(gateway, name, scopes=["register"])
        listing = {"url": "http://127.0.0.1:9/", "skills": [{"id": "read"}], "ttl_seconds": 3600}
        assert (await register(gateway, f"of-{name}", ours(key=key), **listing)).status == 200
    await revoke(gateway, "leaked")
    await until(lambda: "of-leaked" not in gateway.node.mesh.registry.agents)
    assert list(gateway.node.mesh.registry.agents) == ["of-sound"]
