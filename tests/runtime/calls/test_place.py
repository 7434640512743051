"""Calls that pass their key's gate and then the slots that a self-hosted server's keys share."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager, suppress

import pytest

from swarmgate.core.leases import LeaseRequest, Settlement
from swarmgate.core.record import Caller
from swarmgate.core.refusal import Refusal
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.scenarios.faults.invariants import check_drained
from tests.support.virtual import CRITICAL, STANDARD, TRIVIAL, in_virtual_time, now


class Server:
    """Leases stand for its calls, so nothing is sent."""

    def __init__(self, node):
        self._leases = node.leases
        self.gates = node.scheduler.gates
        self.granted_at = []

    def call(self, key, priority=STANDARD, *, seconds=1.0, tokens=10, outcome="ok"):
        return asyncio.ensure_future(self._call(key, priority, seconds, tokens, outcome))

    async def _call(self, key, priority, seconds, tokens, outcome):
        request = LeaseRequest(model="local/m", input_tokens=tokens, max_tokens=1, ttl_seconds=3600)
        lease = self._leases.open(Caller(priority=priority, priority_source="header"), request, key)
        with suppress(Refusal):
            grant = await lease.wait_for_grant()
            self.granted_at.append(now())
            await asyncio.sleep(seconds)
            await self._leases.settle("", grant.id, Settlement(outcome))
        await lease.running
        return lease.record


@asynccontextmanager
async def self_hosted(**limits):
    provider = {"api": "compatible", "base_url": "http://127.0.0.1:9/v1", "models": {"m": {"limits": limits}}}
    async with cluster({"providers": {"local": provider}}, 0) as (node,):
        yield Server(node)
        check_drained(node)


WHO_FILLS_THE_SLOTS = pytest.mark.parametrize("other_key", ["mine", "theirs"])


@WHO_FILLS_THE_SLOTS
@in_virtual_time
async def test_a_long_wait_for_slots_saves_up_no_burst_of_quota(other_key):
    async with self_hosted(concurrency=4, rpm=60) as server:
        calls = [server.call(other_key, seconds=240) for _ in range(4)]
        await asyncio.sleep(1)
        calls += [server.call("mine", seconds=0.05) for _ in range(200)]
        await asyncio.gather(*calls)
        in_five_seconds = sum(240 <= moment < 245 for moment in server.granted_at)
        assert 60 <= in_five_seconds <= 60 + 5 + 4  # A bucket, its refill, and one call for each slot.


@WHO_FILLS_THE_SLOTS
@in_virtual_time
async def test_a_critical_call_takes_the_next_slot_although_trivial_calls_of_its_key_have_paid_their_quota(other_key):
    async with self_hosted(concurrency=4, tpm=60_000) as server:
        calls = [server.call(other_key, seconds=10) for _ in range(40)]
        await asyncio.sleep(1)
        calls += [server.call("mine", TRIVIAL, seconds=10, tokens=10_000) for _ in range(20)]
        await asyncio.sleep(8)
        critical = await server.call("mine", CRITICAL, tokens=40_000)
        assert critical.queued_seconds == pytest.approx(1, abs=0.01)
        await asyncio.gather(*calls)


@in_virtual_time
async def test_trivial_calls_keep_their_floor_behind_critical_calls_of_their_own_key():
    async with self_hosted(concurrency=2) as server:
        critical = [server.call(key, CRITICAL) for _ in range(200) for key in ("mine", "theirs")]
        trivial = await server.call("mine", TRIVIAL)
        assert trivial.queued_seconds < 60
        await asyncio.gather(*critical)


@in_virtual_time
async def test_a_server_that_is_down_is_not_sent_its_whole_queue():
    async with self_hosted(concurrency=2) as server:
        records = await asyncio.gather(*(server.call("mine", seconds=5, outcome="error") for _ in range(100)))
        outcomes = Counter(record.outcome for record in records)
        assert outcomes["error"] <= 12
        assert outcomes["unavailable"] == 100 - outcomes["error"]


@in_virtual_time
async def test_a_probe_that_a_paused_gate_has_granted_is_not_sent_back_to_it():
    async with self_hosted(concurrency=2) as server:
        for _ in range(30):
            await server.call("mine", seconds=0.01, outcome="rate-limited")
        assert any(gate.state() == "paused" for gate in server.gates.values())
        assert (await server.call("mine")).outcome == "ok"
