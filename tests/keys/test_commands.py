"""`swarmgate key` and `swarmgate keys`."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from swarmgate import config
from swarmgate.cli import build_app, keys
from tests.support.keys import ADMIN, ADMIN_ENTRY, make, status_with


@pytest.fixture
async def gateway(start):
    return await start(keys=[ADMIN_ENTRY])


async def run(gateway, *arguments, key=ADMIN):
    environment = {"SWARMGATE_URL": gateway.url, "SWARMGATE_KEY": key}
    return await asyncio.to_thread(CliRunner().invoke, build_app(), ["keys", *arguments], env=environment)


async def test_the_hash_that_comes_with_a_new_key_admits_it(start):
    result = CliRunner().invoke(build_app(), ["key", "ci"])
    (entry,) = config.parse(f"keys:\n{result.stderr.splitlines()[-1]}").keys
    gateway = await start(keys=[{"name": entry.name, "key_sha256": entry.key_sha256}])
    assert await status_with(gateway, result.stdout.strip()) == 200


async def test_a_key_is_made_listed_revoked_and_audited(gateway):
    made = await run(gateway, "make", "ci", "--team", "search", "--expires", "30d", "--model", "openai/*")
    key = made.stdout.strip()
    assert await status_with(gateway, key) == 200
    assert "which expires at" in made.stderr

    row = (await run(gateway, "list", "--team", "search")).stdout.splitlines()[-1]
    assert row.split()[:5] == ["ci", "search", "live", "call", "openai/*"]
    assert "never" not in row
    assert (await run(gateway, "revoke", "ci")).stdout == "Revoked the key ci.\n"
    assert await status_with(gateway, key) == 401
    changes = json.loads((await run(gateway, "audit", "--json")).stdout)
    assert [(change["action"], change["by"]) for change in changes] == [("revoked", "root"), ("made", "root")]
    assert "revoked" in (await run(gateway, "audit", "ci")).stdout


async def test_a_long_list_is_read_in_pages_and_says_what_it_leaves_out(gateway, monkeypatch):
    monkeypatch.setattr(keys, "_PAGE_ROWS", 2)
    for name in "abcd":
        await make(gateway, name)
    assert [key["name"] for key in json.loads((await run(gateway, "list", "--json")).stdout)] == [*"abcd", "root"]
    assert "the first 3 of 5" in (await run(gateway, "list", "--limit", "3")).stderr


async def test_a_refusal_ends_the_command_with_its_cause(gateway):
    for arguments, key, words in [
        (["make", "ci", "--expires", "soon"], ADMIN, "such as 2027-06-30"),
        (["revoke", "root"], ADMIN, "Remove it from the config file"),
        (["revoke", "a?b"], ADMIN, "no key's name"),
        (["list"], "wrong", "needs a valid key"),
    ]:
        result = await run(gateway, *arguments, key=key)
        assert (result.exit_code, result.stdout) == (1, "")
        assert words in result.stderr
