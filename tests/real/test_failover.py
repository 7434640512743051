"""Nodes follow the store's primary to another server."""

import asyncio
import logging
import math
import signal
import subprocess

import pytest
import redis

from swarmgate.store import bus, pipeline, shared_budgets
from swarmgate.store.ledger.database import rows
from swarmgate.store.valkey import ValkeyStore
from tests.support.ledgers import pot
from tests.support.outside import free_port, program
from tests.support.running import until
from tests.support.valkey import MovingAddress, sentinel, valkey


def tell(server, *command, **options):
    with redis.Redis("127.0.0.1", server.port, **options) as client:
        return client.execute_command(*command)


def outages_logged(caplog):
    return caplog.text.count("The store does not answer")


@pytest.fixture
def pair(stack):
    """Starts a primary and its replica."""

    async def pair(password=None):
        options = ["--repl-diskless-sync-delay", 0]
        if password:
            options += ["--requirepass", password, "--masterauth", password]
        primary = stack.enter_context(valkey(*options))
        replica = stack.enter_context(valkey(*options, "--replicaof", "127.0.0.1", primary.port))
        await until(lambda: tell(replica, "ROLE", password=password)[3] == b"connected")
        return primary, replica

    return pair


@pytest.fixture
def join(stack, caplog):
    """Starts a node's store. Its `heard` has the latest message of each name."""
    caplog.set_level(logging.INFO, "swarmgate")

    async def join(url):
        store = ValkeyStore(url)
        store.heard = {}
        store.subscribe("news", lambda name, value, _: store.heard.update({name: value}))
        await store.start()
        stack.push_async_callback(store.stop)
        return store

    return join


async def until_both_use(server, a, b, **options):
    """Each has written to the server, and hears the other through it."""

    def both_do():
        for name, store in (("a", a), ("b", b)):
            store.put_for_others(f"{name}-{server.port}", b"here", 60)
            store.publish("news", f"{name}-{server.port}", b"here")
        notes = [f"{pipeline.PREFIX}note:{name}-{server.port}" for name in "ab"]
        written = tell(server, "EXISTS", *notes, **options)
        return written == 2 and f"b-{server.port}" in a.heard and f"a-{server.port}" in b.heard

    await until(both_do)


@pytest.mark.parametrize("old_primary", ["is a replica", "is a replica that gets no writes", "hangs"])
async def test_nodes_follow_an_address_that_moves_and_log_the_outage_once(pair, join, stack, caplog, old_primary):
    old, new = await pair()
    address = await stack.enter_async_context(MovingAddress(old))
    a, b = await join(address.url), await join(address.url)
    await until_both_use(old, a, b)

    tell(new, "REPLICAOF", "NO", "ONE")
    tell(new, "SCRIPT", "FLUSH")
    if old_primary == "hangs":
        old.send_signal(signal.SIGSTOP)
    else:
        tell(old, "REPLICAOF", "127.0.0.1", new.port if old_primary == "is a replica" else free_port())
    await until(lambda: not a.healthy and not b.healthy)
    # For a while, new connections still reach the old primary.
    connections_before = address.connections_made
    await until(lambda: address.connections_made >= connections_before + (2 if old_primary == "hangs" else 8))
    assert not a.healthy
    assert not b.healthy

    address.leads_to = new
    await until_both_use(new, a, b)
    await until(lambda: caplog.text.count("The store is back") == 2)
    assert outages_logged(caplog) == 2


async def test_a_node_that_listens_at_a_replica_that_was_left_behind_moves_on(pair, join, stack):
    left_behind, primary = await pair()
    tell(primary, "REPLICAOF", "NO", "ONE")
    tell(left_behind, "REPLICAOF", "127.0.0.1", free_port())
    address = await stack.enter_async_context(MovingAddress(primary))
    a = await join(address.url)
    address.leads_to = left_behind  # Its commands have a connection by now, and its listening has none yet.
    await until(lambda: any(client["cmd"] == "xread" for client in tell(left_behind, "CLIENT LIST")))
    address.leads_to = primary
    await until_both_use(primary, a, await join(primary.url))
    assert a.healthy


async def test_a_store_that_connects_and_then_fails_again_and_again_is_one_outage_in_the_log(join, stack, caplog):
    server = stack.enter_context(valkey())
    store = await join(server.url)
    tell(server, "ACL", "SETUSER", "default", "-evalsha")
    await until(lambda: store._pipeline.outages >= 3)
    tell(server, "ACL", "SETUSER", "default", "+evalsha")
    await until(lambda: "The store is back" in caplog.text)
    assert [entry.levelname for entry in caplog.records] == ["WARNING", "INFO"]


async def test_the_first_node_to_reach_a_new_primary_still_counts_the_others_for_a_while(join, stack, monkeypatch):
    monkeypatch.setattr(bus, "RETURN_SECONDS", math.inf)
    old, new = stack.enter_context(valkey()), stack.enter_context(valkey())
    address = await stack.enter_async_context(MovingAddress(old))
    first = await join(address.url)
    await join(old.url)
    await until(lambda: first.nodes == 2)

    address.leads_to = new
    old.kill()
    await until(lambda: tell(new, "ZCARD", f"{pipeline.PREFIX}{{bus}}:roll") == 1)
    await first.get(["nothing"])  # The store answers in order, so it has answered that heartbeat by then.
    await first.get(["nothing"])
    assert first.nodes == 2

    monkeypatch.setattr(bus, "RETURN_SECONDS", 0)
    await until(lambda: first.nodes == 1)


async def test_spend_that_the_promoted_replica_missed_is_counted_once(pair, start, stack):
    old, new = await pair()
    address = await stack.enter_async_context(MovingAddress(old))
    gateway = await start(store=address.url, budgets=[{"calls": 10, "per": "month"}])
    store = gateway.node.store

    async def spend(calls):
        statuses = [(await gateway.chat()).status for _ in range(calls)]
        await store.get(["nothing"])  # The store answers in order, so it has the settlements by then.
        return statuses

    await spend(2)
    await until(lambda: tell(new, "KEYS", "*budgets*"))
    tell(new, "REPLICAOF", "NO", "ONE")
    await spend(4)
    address.leads_to = new
    tell(old, "REPLICAOF", "127.0.0.1", new.port)
    await until(lambda: not store.healthy)
    await until(lambda: store.healthy)
    assert await spend(5) == [200] * 4 + [429]


async def test_a_message_that_the_promoted_replica_missed_replaces_the_earlier_one_but_no_later_one(pair, join, stack):
    old, new = await pair()
    address = await stack.enter_async_context(MovingAddress(old))
    a = await join(address.url)
    for name in ("missed", "replaced"):
        a.publish("news", name, b"first", 60)
    await until(lambda: tell(new, "HLEN", f"{pipeline.PREFIX}{{bus}}:kept") == 2)
    tell(new, "REPLICAOF", "NO", "ONE")
    for name in ("missed", "replaced"):
        a.publish("news", name, b"second", 60)
    await a.get(["nothing"])
    b = await join(new.url)
    b.publish("news", "replaced", b"third", 60)
    await b.get(["nothing"])

    address.leads_to = new
    tell(old, "REPLICAOF", "127.0.0.1", free_port())
    await until(lambda: b.heard["missed"] == b"second")
    assert (await join(new.url)).heard == {"missed": b"second", "replaced": b"third"}


@pytest.mark.parametrize("old_primary", ["is killed", "still takes writes"])
async def test_nodes_follow_their_sentinels(pair, join, stack, caplog, old_primary):
    old, new = await pair("store/secret")
    watcher = stack.enter_context(sentinel(old, "sentinel auth-pass main store/secret", "requirepass watch+secret"))
    hung = stack.enter_context(sentinel(old))
    hung.send_signal(signal.SIGSTOP)
    sentinels = f"127.0.0.1:{free_port()},127.0.0.1:{hung.port},127.0.0.1:{watcher.port}"
    url = f"valkey+sentinel://:store%2Fsecret@{sentinels}/main/3?sentinel_password=watch+secret"
    a, b = await asyncio.gather(join(url), join(url))
    await until_both_use(old, a, b, password="store/secret", db=3)

    if old_primary == "is killed":
        old.kill()
    else:
        # The sentinel is pointed at the new primary, and so never tells the old one that it has been replaced.
        tell(new, "REPLICAOF", "NO", "ONE", password="store/secret")
        with redis.Redis("127.0.0.1", watcher.port, password="watch+secret") as client:
            client.sentinel_remove("main")
            client.sentinel_monitor("main", "127.0.0.1", new.port, 1)
            client.sentinel_set("main", "auth-pass", "store/secret")
    await until_both_use(new, a, b, password="store/secret", db=3)
    assert outages_logged(caplog) == 2
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    ("rest_of_url", "cause"),
    [
        ("main?sentinel_password=wrong-secret", "a sentinel wants another sentinel_password"),
        ("main", "a sentinel wants another sentinel_password"),
        ("other?sentinel_password=watch-secret", "no sentinel names a working primary"),
        ("main?sentinel_password=watch-secret", "invalid username-password pair"),
    ],
)
async def test_the_log_says_why_sentinels_lead_nowhere_and_gives_no_password(join, stack, caplog, rest_of_url, cause):
    primary = stack.enter_context(valkey("--requirepass", "store-secret"))
    watcher = stack.enter_context(sentinel(primary, "sentinel auth-pass main store-secret", "requirepass watch-secret"))
    store = await join(f"redis+sentinel://:wrong-secret@127.0.0.1:{watcher.port}/{rest_of_url}")
    assert not store.healthy
    assert cause in caplog.text
    assert "secret" not in caplog.text


async def test_sentinels_and_their_primary_are_reached_over_tls(join, stack, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=store -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [program("openssl"), *request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    tls = {"tls-cert-file": cert, "tls-key-file": key, "tls-ca-cert-file": cert, "tls-replication": "yes"}
    primary_port, sentinel_port = free_port(), free_port()
    options = [word for name, value in tls.items() for word in (f"--{name}", value)]
    primary = stack.enter_context(valkey(*options, "--tls-port", primary_port))
    primary.port = primary_port
    stack.enter_context(
        sentinel(primary, *(f"{name} {value}" for name, value in tls.items()), f"tls-port {sentinel_port}")
    )
    files = f"ssl_ca_certs={cert}&ssl_certfile={cert}&ssl_keyfile={key}"
    store = await join(f"valkeys+sentinel://127.0.0.1:{sentinel_port}/main?{files}")
    await until(lambda: store.healthy)
    store.put_for_others("note", b"value", 60)
    assert await store.get(["note"]) == [b"value"]


async def test_spend_that_a_new_node_finds_in_the_ledger_before_its_spender_has_reported_it_counts_once(
    start, stack, tmp_path, monkeypatch
):
    monkeypatch.setattr(shared_budgets, "WITHHELD_SECONDS", math.inf)
    server, refusing = stack.enter_context(valkey()), stack.enter_context(valkey("--min-replicas-to-write", 1))
    address = await stack.enter_async_context(MovingAddress(server))
    budgets = [{"calls": 10, "per": "month"}]
    cut_off = await start(store=address.url, budgets=budgets)
    await cut_off.chat()
    await until(lambda: tell(server, "KEYS", "*budgets*"))
    address.leads_to = refusing
    tell(server, "CLIENT", "KILL", "TYPE", "normal")
    await until(lambda: not cut_off.node.store.healthy)
    for _ in range(3):
        await cut_off.chat()
    await until(lambda: list(rows([tmp_path], "SELECT spent FROM pots")) == [(4,)])

    newcomer = await start(store=server.url, budgets=budgets)
    await newcomer.chat()
    await newcomer.node.store.get(["nothing"])  # The store answers in order, so it has the settlement by then.
    address.leads_to = server
    await until(lambda: cut_off.node.store.healthy)
    assert [(await cut_off.chat()).status for _ in range(6)] == [200] * 5 + [429]


async def test_spend_that_only_the_ledger_has_reaches_the_store_after_a_while(join, stack, monkeypatch):
    monkeypatch.setattr(shared_budgets, "WITHHELD_SECONDS", 0.1)
    server = stack.enter_context(valkey())
    a, b = await join(server.url), await join(server.url)
    shared = pot("shared")
    b.settle("", [(shared, 1)])
    await until(lambda: tell(server, "KEYS", "*budgets*"))
    a.restore_spend(shared, 7)
    assert a.balances.spent(shared) == 7
    await until(lambda: b.balances.spent(shared) == 7)
