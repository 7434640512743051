"""One suite for both stores, and for each way of reaching Valkey."""

import asyncio
import random
import re
import subprocess
import time

import pytest
import redis

from swarmgate.core.budgets import Claim, NoRoom, Pot
from swarmgate.core.clock import Clock
from swarmgate.core.gate.gate import Gate
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.sync import GrantRequest, Strain, SyncRequest
from swarmgate.core.limits.limit import per_minute, slots
from swarmgate.sim.kit.cluster import DelayedStore, StoreServer
from swarmgate.store.memory import MemoryStore
from swarmgate.store.valkey import ValkeyStore
from tests.support.outside import free_port, program
from tests.support.running import until
from tests.support.valkey import valkey

LIMITS = (slots(2), per_minute("tpm", 60, burst_seconds=1000))
OWN_STATE = Gate("g", GatePolicy()).build_request(0, Strain(0.5)).own_state


async def valkey_url(kind, stack, folder):
    if kind == "cluster":
        server = stack.enter_context(
            valkey("--cluster-enabled", "yes", "--cluster-port", free_port(), "--cluster-announce-ip", "127.0.0.1")
        )
        client = stack.enter_context(redis.Redis(port=server.port, host="127.0.0.1"))
        client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        await until(lambda: re.search(r"cluster_state\W+ok", str(client.execute_command("CLUSTER INFO"))))
        return f"redis+cluster://127.0.0.1:{server.port}"
    key, certificate, port = folder / "key.pem", folder / "certificate.pem", free_port()
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [
            program("openssl"),
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-keyout",
            key,
            "-out",
            certificate,
            *subject,
        ],
        check=True,
        capture_output=True,
    )
    tls = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    stack.enter_context(valkey("--requirepass", "secret", *tls))
    return f"rediss://:secret@127.0.0.1:{port}/0?ssl_ca_certs={certificate}"


@pytest.fixture(params=["memory", "tls and password", "cluster"])
async def two(request, stack, tmp_path):
    if request.param == "memory":
        server = StoreServer(MemoryStore(Clock()), nodes=2)
        return [DelayedStore(server, name, random.Random(0)) for name in "ab"]
    url = await valkey_url(request.param, stack, tmp_path)
    stores = [ValkeyStore(url), ValkeyStore(url)]
    for store in stores:
        await store.start()
        stack.push_async_callback(store.stop)
        assert store.healthy
    return stores


async def exchange(store, gate, *wants, holding=0, refund=0, ceilings=None):
    """Each want is a rank and a number of tokens."""
    answer = asyncio.get_running_loop().create_future()
    ask = SyncRequest(
        LIMITS,
        [holding, refund],
        ceilings or {},
        [GrantRequest(rank, [1, n], [1, n]) for rank, n in wants],
        None,
        OWN_STATE,
    )
    store.exchange(gate, ask, answer.set_result)
    return await answer


async def test_levels_are_shared_and_taken_in_order_all_or_none(two):
    a, b = two
    first = await exchange(a, "g", (1, 600), (1, 600), (1, 1))
    assert (first.granted, first.blocked_on, first.retry_in_seconds) == (1, "tpm", pytest.approx(200, abs=3))
    second = await exchange(b, "g", (0, 100), (0, 100))
    assert (second.granted, second.blocked_on, second.retry_in_seconds) == (1, "concurrency", None)
    assert list(second.peers.values()) == [OWN_STATE]
    assert (await exchange(a, "g", refund=250)).levels == pytest.approx([1, 550], abs=3)
    assert (await exchange(a, "g", ceilings={"tpm": 20})).levels[1] == 20

    await exchange(a, "ranks", (2, 1), (2, 1))
    await exchange(b, "ranks", (0, 1))
    assert (await exchange(a, "ranks", (2, 1), holding=1)).blocked_on == "other_nodes"
    assert (await exchange(b, "ranks", (0, 1))).granted == 1


async def test_budgets_notes_and_messages_are_shared(two):
    a, b = two
    small, large = (Pot(name, name, "usd", cap, 4e9) for name, cap in (("small", 1), ("large", 5)))
    await a.reserve("1", [Claim(large, 0.75, 0.75), Claim(small, 0.75, 0.75)])
    with pytest.raises(NoRoom, match="small"):
        await b.reserve("2", [Claim(large, 4, 4), Claim(small, 0.5, 0.5)])
    a.settle("1", [(large, 0.25), (small, 0.25)])
    heard = []
    b.subscribe("topic", lambda *message: heard.append(message))
    a.put("note", b"\xff", 60)
    a.publish("topic", "a:name", b"\xfe", 60)
    await until(lambda: heard)
    await asyncio.sleep(0.02)
    await b.reserve("3", [Claim(large, 4.75, 4.75), Claim(small, 0.75, 0.75)])
    assert (heard, await b.get(["none", "note"])) == ([("a:name", b"\xfe", 60)], [None, b"\xff"])


async def test_a_stall_of_our_own_loop_is_not_taken_for_the_stores_silence(stack):
    store = ValkeyStore(stack.enter_context(valkey()).url)
    await store.start()
    stack.push_async_callback(store.stop)
    asking = asyncio.ensure_future(store.get(["note"]))
    for _ in range(3):
        await asyncio.sleep(0)
    time.sleep(0.7)
    await asking
    assert store.healthy
