"""Run-time keys on several nodes, and while the store or the ledger is away."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager

import psycopg
import pytest
import redis
import yaml

from swarmgate import config
from swarmgate.assembly import Node
from swarmgate.runtime.keys import follower, registry, sharing
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.support.keys import ADMIN, ADMIN_ENTRY, listed, make, order, revoke, status_with, until_refused
from tests.support.postgres import Cable, new_database
from tests.support.processes import served
from tests.support.running import Caller, ours, until


async def test_without_a_store_a_key_works_everywhere_at_once_and_its_revocation_follows(node):
    first, second = await node(), await node()
    key = await make(first)
    assert await status_with(second, key) == 200
    await revoke(first)
    await until_refused(second, key)


async def test_of_two_nodes_that_race_for_a_name_one_wins(node):
    nodes = [await node(), await node()]
    for number in range(10):
        replies = await asyncio.gather(*(order(each, f"key-{number}") for each in nodes))
        assert sorted(reply.status for reply in replies) == [200, 409]


async def test_the_last_use_is_the_latest_on_any_node(node, monkeypatch):
    monkeypatch.setattr(registry, "USES_SECONDS", 0.05)
    first, second = await node(), await node()
    key = await make(first)
    await first.chat(key=key)
    await second.chat(key=key)
    (latest,) = await listed(second, "search=ci")

    async def first_agrees():
        return await listed(first, "search=ci") == [latest]

    assert latest["last_used_at"] > (await first.record()).started_at
    await until(first_agrees)


async def test_keys_outlive_an_emptied_store_and_are_made_and_revoked_while_it_is_away(node, store):
    first, second = await node(store=store.url), await node(store=store.url)
    key = await make(first)
    with redis.Redis(port=store.port) as client:
        client.flushall()
    third = await node(store=store.url)
    assert await status_with(third, key) == 200
    await make(first, "before")

    store.kill()
    await until(lambda: not first.node.store.healthy)
    assert await status_with(second, await make(first, "during")) == 200
    await revoke(first)
    await until_refused(second, key)
    assert "store is away" in (await order(await node(store=store.url), "unproven")).message


async def test_nodes_with_a_copied_ledger_make_no_key_but_still_revoke(start, store, tmp_path):
    first = await start(keys=[ADMIN_ENTRY], store=store.url)
    key = await make(first)
    copy = tmp_path / "copy"
    copy.mkdir()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as original, closing(sqlite3.connect(copy / FILE_NAME)) as new:
        original.backup(new)
    second = await start(keys=[ADMIN_ENTRY], store=store.url, data_dir=str(copy))
    # Until the first node hears of the second, it is rightly alone and makes keys.
    await until(lambda: first.node.store.nodes == second.node.store.nodes == 2)
    for gateway in (first, second):
        refusal = await order(gateway, "more")
        assert refusal.status == 409
        assert "The nodes share no ledger" in refusal.message
        assert str(copy) in refusal.message

    assert await status_with(second, key) == 200
    assert (await revoke(first)).status == 200
    await until_refused(second, key)

    store.kill()
    await until(lambda: not first.node.store.healthy)
    assert "The nodes share no ledger" in (await order(first, "more")).message


async def test_a_silent_node_stops_keys_being_made_and_one_without_a_server_does_not(start, stack, store, monkeypatch):
    monkeypatch.setattr(sharing, "ANSWER_SECONDS", 1.5)
    gateway = await start(keys=[ADMIN_ENTRY], store=store.url)
    # A node that answers no question is what the store shows of an earlier release.
    other = await stack.enter_async_context(Node(config.from_mapping({"store": store.url}), keeps_ledger=False))
    await until(lambda: gateway.node.store.nodes == 2)
    refusal = await order(gateway)
    assert refusal.status == 409
    assert "1 of the 2 nodes did not say" in refusal.message

    monkeypatch.undo()
    sharing.answer_as_taking_no_keys(other.store)
    await make(gateway)


async def test_a_node_that_has_died_only_delays_a_key(start, stack, store, tmp_path):
    gateway = await start(keys=[ADMIN_ENTRY], store=store.url)
    with served({"keys": [ADMIN_ENTRY], "store": store.url, "data_dir": str(tmp_path)}) as process:
        key = await make(gateway, "first")
        assert (await Caller(stack, process.url).get("/api/tasks", key=key)).status == 200
    assert gateway.node.store.nodes == 2
    await make(gateway, "second")


@pytest.fixture
def database(postgres_url):
    """The URL of a ledger, and a context in which it refuses all connections."""
    url = new_database(postgres_url)
    name = url.rpartition("/")[2]

    @contextmanager
    def away():
        with psycopg.connect(postgres_url, autocommit=True) as server:
            server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            server.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name])
            yield
            server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    return url, away


async def test_while_the_ledger_is_away_known_keys_work_and_a_new_node_asks_callers_to_retry(start, provider, database):
    url, away = database
    settings = {"keys": [ADMIN_ENTRY], "ledger": {"url": url}}
    running = await start(**settings)
    key = await make(running)
    with away():
        await until(lambda: running.gateway.keys.follower.error)
        assert await status_with(running, key) == 200
        assert (await order(running, "more")).status == 503
        assert "may still work" in (await revoke(running)).message
        stale = (await running.get("/api/keys", key=ADMIN)).json
        assert stale["total"] == 2
        assert stale["ledger_error"]

        late = await start(**settings)
        assert [await status_with(late, each) for each in (ADMIN, key, "wrong")] == [200, 503, 401]
        await late.request("GET", "/openai/v1/models", ours(key=ADMIN) | {"authorization": f"Bearer {key}"})
        assert key not in repr(provider.seen)

    await until(lambda: late.gateway.keys.follower.error is None)
    assert await status_with(late, key) == 200
    assert (await revoke(running)).status == 200
    await until_refused(late, key)


async def test_a_new_key_is_never_called_invalid_by_a_node_that_lost_the_ledger(start, postgres_url, monkeypatch):
    monkeypatch.setattr(follower, "POLL_SECONDS", 600)  # Only a call can then show the node that its ledger is back.
    url = new_database(postgres_url)
    with Cable(url) as cable:
        first = await start(keys=[ADMIN_ENTRY], ledger={"url": url})
        cut_off = await start(keys=[ADMIN_ENTRY], ledger={"url": cable.url})
        await until(lambda: cut_off.gateway.keys.keyring.has_read_ledger)
        cable.cut()
        key = await make(first)
        assert [await status_with(cut_off, each) for each in (key, "wrong")] == [503, 401]
        await until(lambda: cut_off.gateway.keys.follower.error)

        cable.mend()
        assert [await status_with(cut_off, each) for each in (key, f"sg-{'a' * 43}")] == [200, 401]


async def test_a_node_whose_way_to_the_ledger_freezes_serves_on_and_hears_of_revocations(start, store, postgres_url):
    url = new_database(postgres_url)
    settings = {"keys": [ADMIN_ENTRY], "store": store.url}
    with Cable(url) as cable:
        first = await start(ledger={"url": url}, **settings)
        cut_off = await start(ledger={"url": cable.url}, **settings)
        key = await make(first)
        assert await status_with(cut_off, key) == 200
        cable.freeze()
        assert [await status_with(cut_off, each) for each in (key, f"sg-{'a' * 43}")] == [200, 503]
        await revoke(first)
        await until_refused(cut_off, key)
        cable.mend()


async def test_every_worker_takes_a_new_key_and_drops_one_that_a_refused_reload_withdraws(stack, store, tmp_path):
    settings = {"keys": [ADMIN_ENTRY, {"name": "old", "key": "old"}], "store": store.url, "data_dir": str(tmp_path)}
    process = stack.enter_context(served(settings, "--workers", 2))
    await until(lambda: process.log.read_text().count("is listening") == 2, 90)
    gateway = Caller(stack, process.url)

    async def statuses(key):
        headers = ours(key=key) | {"connection": "close"}
        replies = await asyncio.gather(*(gateway.request("GET", "/api/tasks", headers) for _ in range(20)))
        return {reply.status for reply in replies}

    assert await statuses(await make(gateway)) == {200}
    process.config.write_text(yaml.safe_dump(settings | {"keys": [ADMIN_ENTRY], "mode": "none"}))
    assert (await gateway.post("/api/reload", key=ADMIN)).status == 422
    # One worker logs it for the request, and then both do for the supervisor's signal.
    await until(lambda: process.log.read_text().count("have stopped working: old.") == 3)
    assert await statuses("old") == {401}
    process.terminate()
    await asyncio.to_thread(process.wait)
