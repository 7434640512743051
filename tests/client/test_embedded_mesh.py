"""What is particular to the mesh under `embed`."""

import asyncio
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

import swarmgate
from swarmgate.client.link import current_link
from swarmgate.client.workers import membership as worker_membership
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.support.agents import RealAgent, register
from tests.support.running import until
from tests.support.valkey import valkey


def echo_worker(name="parrot"):
    return swarmgate.worker("Repeats", skill="repeat", name=name)(lambda job: job.text)


def agents_here():
    return current_link().gates._node.mesh.registry.agents


def test_plain_code_has_a_mesh_with_no_socket_and_its_tasks_are_in_the_ledger(tmp_path, monkeypatch):
    for method in ("bind", "connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, method, lambda *_: pytest.fail("A socket was used."))
    swarmgate.embed({"data_dir": str(tmp_path)})
    with echo_worker(), swarmgate.task("job"):
        assert swarmgate.delegate_sync("Hello", capability="repeat").text == "Hello"
    with pytest.raises(swarmgate.NoAgent):
        swarmgate.delegate_sync("Hello", capability="repeat")
    swarmgate.disconnect()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as ledger:
        assert ledger.execute("select kind, served_by from calls where task = 'job'").fetchall() == [
            ("agent", "parrot")
        ]


def test_the_mesh_is_loaded_only_when_it_is_used():
    program = "import sys, swarmgate; swarmgate.embed({}); assert 'swarmgate.mesh.dispatcher' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


async def test_other_nodes_on_the_store_are_not_offered_its_workers_and_it_is_offered_their_agents(start, stack):
    with valkey() as server:
        gateway = await start(store=server.url)
        swarmgate.embed({"store": server.url})
        async with echo_worker():
            assert (await swarmgate.delegate("Hello", capability="repeat")).text == "Hello"
            await register(gateway, "sdk", url=(await RealAgent("sdk").start(stack)).url)
            await until(lambda: "sdk" in agents_here())
            assert (await swarmgate.delegate("Hello", capability="echo")).text == "sdk: Hello"
            later = await start(store=server.url)
            await until(lambda: later.node.mesh.registry.agents)
            assert list(gateway.node.mesh.registry.agents) == list(later.node.mesh.registry.agents) == ["sdk"]
        swarmgate.disconnect()
        await stack.aclose()


async def test_blocking_the_loop_of_the_worker_that_is_needed_is_an_error_and_no_deadlock():
    @swarmgate.worker("Passes it on")
    def relay(job):
        return swarmgate.delegate_sync(job.text, capability="repeat").text

    swarmgate.embed({})
    async with echo_worker():
        with relay:
            for capability in ("repeat", "relay"):
                with pytest.raises(swarmgate.AgentFailed, match=r"parrot cannot run.*In async code, use delegate"):
                    swarmgate.delegate_sync("Hello", capability=capability)
            assert (await swarmgate.delegate("Hello", capability="relay")).text == "Hello"


@pytest.mark.parametrize("ttl_seconds", [15, 0.2])
def test_a_worker_whose_loop_has_stopped_is_passed_by_and_expires(monkeypatch, ttl_seconds):
    monkeypatch.setattr(worker_membership, "TTL_SECONDS", ttl_seconds)
    swarmgate.embed({})
    stalled = echo_worker("stalled")
    with asyncio.Runner() as runner:
        runner.run(stalled.__aenter__())
        if ttl_seconds < 1:
            asyncio.run(until(lambda: not agents_here()))
        monkeypatch.undo()
        with echo_worker():
            assert {swarmgate.delegate_sync("Hello", capability="repeat").agent for _ in range(4)} == {"parrot"}
        runner.run(stalled.__aexit__(None, None, None))


async def test_a_worker_that_blocks_its_loop_does_not_hold_up_the_mesh():
    began = threading.Event()
    go_on = threading.Event()

    @swarmgate.worker("Blocks")
    async def block(job):
        began.set()
        return str(go_on.wait(20))

    swarmgate.embed({})
    with block, echo_worker():
        blocked = asyncio.create_task(swarmgate.delegate("Go", capability="block"))
        await until(began.is_set)
        await swarmgate.delegate("Hello", capability="repeat")
        go_on.set()
        assert (await blocked).text == "True"


@pytest.mark.parametrize(("settings", "message"), [({"name": "a b"}, "name is up to"), ({"concurrency": 0}, ">= 1")])
async def test_a_bad_registration_is_refused_as_by_a_gateway(open_gates, settings, message):
    await open_gates()
    with pytest.raises(swarmgate.SwarmgateError, match=message):
        await swarmgate.worker("Repeats", **settings)(lambda job: job.text).__aenter__()
