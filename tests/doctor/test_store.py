import socket

import pytest
import redis

from tests.support.outside import free_port
from tests.support.valkey import sentinel, valkey


async def test_a_store_is_left_as_it_was(doctor):
    with valkey() as server, redis.Redis(port=server.port, host="127.0.0.1") as client:
        [finding] = await doctor("store", store=server.url)
        assert finding.verdict == "ok"
        assert client.info("persistence")["rdb_changes_since_last_save"] == 0


@pytest.mark.parametrize(
    ("options", "url", "words"),
    [
        ("--requirepass right", "redis://{}", "wants a password"),
        ("--requirepass right", "redis://:private@{}", "wants a password"),
        ("", "redis://:private@{}", "has no password"),
        ("--user app on >private ~* +@all -@scripting", "redis://app:private@{}", "lacks a permission"),
        ("--user app on >private ~other:* +@all", "redis://app:private@{}", "lacks a permission"),
        ("--maxmemory 1", "redis://{}", "out of memory"),
        ("", "redis+cluster://{}", "is no cluster"),
        ("", "redis://{}/99", "no database with that number"),
        ("", "redis://{}?no_such_option=private", "URL cannot be used"),
    ],
)
async def test_a_stores_refusal_is_explained(doctor, options, url, words):
    with valkey(*options.split()) as server:
        [finding] = await doctor("store", store=url.format(f"127.0.0.1:{server.port}"))
    assert finding.verdict == "failed"
    assert words in finding.message
    assert finding.remedy
    assert "private" not in repr(finding)


async def test_a_cluster_that_was_never_given_its_slots(doctor):
    with valkey("--cluster-enabled", "yes", "--cluster-port", free_port()) as server:
        [finding] = await doctor("store", store=server.url)
    assert "slots have no server" in finding.message


async def test_a_replica_is_no_store(doctor):
    with valkey() as primary, valkey("--replicaof", "127.0.0.1", primary.port) as replica:
        [finding] = await doctor("store", store=replica.url)
    assert finding.message == "The store is a read-only replica."


async def test_sentinels_are_asked_for_the_primary(doctor, monkeypatch):
    monkeypatch.setattr("swarmgate.store.client._SENTINEL_SECONDS", 30)
    with valkey() as primary, sentinel(primary, "sentinel down-after-milliseconds main 60000") as watcher:
        address = f"127.0.0.1:{watcher.port}"
        [found] = await doctor("store", store=f"redis+sentinel://{address}/main")
        [misnamed] = await doctor("store", store=f"redis+sentinel://{address}/other")
        [taken_for_a_store] = await doctor("store", store=f"redis://{address}")
    assert found.verdict == "ok"
    assert "the service's name" in misnamed.remedy
    assert "redis+sentinel://" in taken_for_a_store.remedy


async def test_a_store_that_cannot_be_reached(doctor):
    [refused] = await doctor("store", store=f"redis://127.0.0.1:{free_port()}")
    assert "was refused" in refused.message

    [unknown] = await doctor("store", store="redis://store.invalid")
    assert "does not resolve" in unknown.message

    with socket.create_server(("127.0.0.1", 0)) as listener:
        [silent] = await doctor("store", 0.2, store=f"redis://127.0.0.1:{listener.getsockname()[1]}")
    assert "No answer came in time" in silent.message
