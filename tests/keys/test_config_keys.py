"""Keys and teams in the config."""

import hashlib
import os
import signal
from datetime import UTC, datetime

import pytest
import yaml

from swarmgate import config
from swarmgate.config.key_values import read_expiry
from swarmgate.core.priority import Priority
from tests.support.keys import ADMIN, ADMIN_ENTRY, listed, status_with
from tests.support.processes import served
from tests.support.running import Caller, ours, until

HASH = hashlib.sha256(b"secret").hexdigest()


def mistakes(*keys, **settings):
    with pytest.raises(config.ConfigError) as error:
        config.from_mapping({"keys": [{"name": "ci", **key} for key in keys], **settings})
    return error.value.mistakes


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ([{}], "give key or key_sha256"),
        ([{"key": "secret", "key_sha256": HASH}], "has both"),
        ([{"key_sha256": "secret"}], "64 hexadecimal digits"),
        ([{"key_sha256": hashlib.sha256(b"").hexdigest()}], "hash of an empty key"),
        ([{"key": "secret"}, {"key_sha256": HASH.upper()}], "keys[1].key_sha256: is the same as that of 'ci'"),
        ([{"key": "secret", "team": "serach"}], "did you mean 'search'?"),
        ([{"key": "secret", "team": "a b"}], "keys[0].team: use letters"),
        ([{"key": "secret", "expires": "30/06/2027"}], "such as 2027-06-30"),
        ([{"key": "secret", "expires": "2027-06-30+02:00"}], "such as 2027-06-30"),
        ([{"key": "secret", "expires": "30d"}], "such as 2027-06-30"),
        ([{"key": "secret", "expires": "2027-02-30"}], "is not a date"),
        ([{"key": "secret", "expires": "9999-12-31T23:00-05:00"}], "is not a date"),
    ],
)
def test_a_mistake_in_a_key_is_named_without_its_secret(keys, words):
    (mistake,) = mistakes(*keys, teams={"search": {}})
    assert words in mistake
    assert "secret" not in mistake


def test_thousands_of_mistakes_about_thousands_of_teams_make_a_short_message():
    keys = [{"key": f"k{number}", "team": "zzz"} for number in range(500)]
    found = mistakes(*keys, teams={f"team-{number}": {} for number in range(500)})
    assert len(found) == 51
    assert found[0].endswith("and 460 more")


@pytest.mark.parametrize(
    ("written", "moment"),
    [
        ("2027-06-30", "2027-06-30T23:59:59"),
        ("9999-12-31", "9999-12-31T23:59:59"),
        ("2027-06-30 17:00", "2027-06-30T17:00:00"),
        ("2027-06-30t17:00:00z", "2027-06-30T17:00:00"),
        ("2027-06-30 17:00:00 UTC", "2027-06-30T17:00:00"),
        ("2027-06-30T17:00+02:00", "2027-06-30T15:00:00"),
    ],
)
def test_an_expiry_is_read_in_utc(written, moment):
    (key,) = config.parse(f"keys:\n- name: a\n  key: b\n  expires: {written}").keys
    assert datetime.fromtimestamp(read_expiry(key.expires), UTC).isoformat().startswith(moment)


def test_ten_thousand_keys_in_a_thousand_teams_load():
    teams = "".join(f"  team-{number}: {{weight: 2, models: [openai/*]}}\n" for number in range(1_000))
    settings = "expires: 2099-06-30, scopes: [call, read], models: [openai/a, openai/b], max_priority: standard"
    keys = "".join(
        f'  - {{name: key-{number}, key_sha256: "{number:064x}", team: team-{number % 1_000}, {settings}}}\n'
        for number in range(10_000)
    )
    loaded = config.parse(f"teams:\n{teams}keys:\n{keys}")
    assert len(loaded.keys) == 10_000
    assert loaded.keys[-1].team == "team-999"


def test_a_large_file_is_read_and_refused_as_a_small_one_is():
    padding = "# A comment.\n" * 10_000
    sound = "providers: {openai: &a {models: {m: {limits: {tpm: 600,000}}}}, azure: {<<: *a, base_url: 'http://a'}}\n"
    assert config.parse(sound + padding) == config.parse(sound)
    for broken, words in (("rules: [{agent: *-bot}]\n", "put quotes around"), ("a: " + "[" * 5_000, "too deeply")):
        with pytest.raises(config.ConfigError, match=words):
            config.parse(padding + broken)


async def test_a_key_may_be_given_by_its_hash_and_keys_may_share_a_name(start):
    keys = [{"name": "ci", "key_sha256": HASH.upper()}, {"name": "ci", "key": "next"}, {"name": "ci", "key": "idle"}]
    gateway = await start(keys=[*keys, ADMIN_ENTRY])
    assert [await status_with(gateway, key) for key in ("secret", "next", HASH)] == [200, 200, 401]
    assert [bool(key["last_used_at"]) for key in await listed(gateway, "search=ci")] == [True, True, False]


@pytest.mark.parametrize(("of_key", "of_team"), [("standard", "trivial"), ("trivial", "critical")])
async def test_every_kind_of_call_has_its_team_its_lists_and_the_lower_priority(start, provider, of_key, of_team):
    gateway = await start(
        keys=[{"name": "ci", "key": "secret", "team": "search", "models": ["openai/*"], "max_priority": of_key}],
        teams={"search": {"models": ["*/m"], "max_priority": of_team}},
        tools={"db": {"url": provider.url}},
    )
    headers = {"key": "secret", "priority": "critical"}
    await gateway.chat(**headers)
    await gateway.get("/tools/db/x", **headers)
    lease = await gateway.post("/api/leases", {"model": "openai/m"}, **headers)
    await gateway.post(f"/api/leases/{lease.json['id']}/settle", **headers)
    await gateway.record(3)
    for record in gateway.records:
        assert record.caller.team == "search"
        assert record.caller.model_lists == (["openai/*"], ["*/m"])
        assert record.priority is Priority.TRIVIAL


async def test_without_a_section_of_teams_any_name_is_a_team(start):
    gateway = await start(keys=[{"name": "ci", "key": "secret", "team": "search"}])
    await gateway.chat(key="secret")
    assert (await gateway.record()).caller.team == "search"


async def test_an_expired_key_is_told_so_and_is_not_passed_on(start, provider):
    gateway = await start(keys=[{"name": "old", "key": "secret", "expires": "2020-01-31"}, ADMIN_ENTRY])
    got = await gateway.chat(key="secret")
    assert got.status == 401
    assert "'old' expired at 2020-01-31 23:59:59 UTC" in got.message
    await gateway.request("GET", "/openai/v1/models?key=secret", ours(key=ADMIN) | {"authorization": "Bearer secret"})
    assert "secret" not in repr(provider.seen[0])


LEAKED = {"name": "leaked", "key": "leaked-secret"}
KEPT = {"name": "kept", "key": "kept-secret"}
UNSET = {"name": "new", "key": "${A_VARIABLE_THAT_IS_NOT_SET}"}


@pytest.fixture
def process(stack, tmp_path):
    settings = {"data_dir": str(tmp_path), "keys": [ADMIN_ENTRY, LEAKED, KEPT]}
    process = stack.enter_context(served(settings))
    process.write = lambda **changes: process.config.write_text(yaml.safe_dump(settings | changes))
    return process


async def statuses(gateway, *keys):
    return [(await gateway.get("/api/tasks", key=key)).status for key in keys]


async def test_a_refused_reload_still_withdraws_a_removed_key_and_a_hash_needs_no_restart(process, stack):
    gateway = Caller(stack, process.url)
    process.write(keys=[ADMIN_ENTRY, KEPT, UNSET])
    refusal = await gateway.post("/api/reload", key=ADMIN)
    assert refusal.status == 422
    assert "have stopped working: leaked." in refusal.message
    assert "give its key_sha256" in refusal.message
    assert await statuses(gateway, "leaked-secret", "kept-secret", "") == [401, 200, 401]
    assert "removed from the config" in (await gateway.get("/api/tasks", key="leaked-secret")).message

    process.write(keys=[ADMIN_ENTRY, KEPT, {"name": "new", "key_sha256": HASH}])
    assert (await gateway.post("/api/reload", key=ADMIN)).status == 200
    assert await statuses(gateway, "leaked-secret", "secret") == [401, 200]


async def test_a_file_whose_keys_are_in_doubt_withdraws_none_and_says_that_they_work(process, stack):
    gateway = Caller(stack, process.url)
    misspelt = yaml.safe_dump({"keys": [ADMIN_ENTRY, {"name": "kept", "kye": "kept-secret"}]})
    for text in ("keys: [", "kyes: []", misspelt, "keys: []\nmode: 5"):
        process.config.write_text(text)
        assert "STILL WORKS" in (await gateway.post("/api/reload", key=ADMIN)).message
        assert await statuses(gateway, "leaked-secret", "kept-secret", "") == [200, 200, 401]


async def test_withdrawing_every_key_leaves_the_gateway_closed(process, stack):
    gateway = Caller(stack, process.url)
    process.write(keys=[UNSET])
    os.kill(process.pid, signal.SIGHUP)
    await until(lambda: "have stopped working: root, leaked, kept." in process.log.read_text())
    assert await statuses(gateway, ADMIN, "kept-secret", "") == [401, 401, 401]
