"""What this release says to a node or a gateway of 0.1 is what 0.1 can read. `benchmarks/upgrade` runs the real one."""

import asyncio
from typing import Literal

import msgspec
import pytest
import redis
from aiohttp import web

import swarmgate
from swarmgate.core.cost import Cost
from tests.support.running import until
from tests.support.valkey import valkey

TOOLS = {"db": {"limits": {"concurrency": 1}}}


class OldSettlement(msgspec.Struct, forbid_unknown_fields=True):
    """As 0.1 decodes it. So are the next two."""

    outcome: Literal["ok", "rejected", "error", "timeout", "rate-limited"] = "ok"
    input_tokens: int | None = None
    output_tokens: int | None = None


class OldLimit(msgspec.Struct, array_like=True):
    name: str
    unit: Literal["calls", "slots", "tokens", "input", "output", "footprint"]
    size: float
    refill_per_second: float = 0.0
    learned: bool = False


class OldPeerState(msgspec.Struct, array_like=True):
    waiting: tuple[int, ...]
    running: tuple[int, ...]
    queued: tuple[Cost, ...]
    demand_above: tuple[Cost, ...]
    served: tuple[float, ...]
    future_calls: Cost
    strain: float
    learned: tuple[OldLimit, ...]
    learned_version: int
    lenders: tuple[str, ...]
    tokens_in_flight: float


@pytest.fixture
def store(stack):
    return stack.enter_context(valkey()).url


async def test_an_old_node_reads_what_a_new_one_says_of_a_gate(start, store):
    gateway = await start(store=store)
    await gateway.chat(provider="local")
    script = "local _, node = next(cmsgpack.unpack(redis.call('GET', KEYS[1])).nodes) return node.notice"
    with redis.Redis.from_url(store) as client:
        (key,) = client.keys("*gate:model:local/m*")
        state = msgspec.msgpack.decode(client.eval(script, 1, key), type=OldPeerState)
    assert [limit.name for limit in state.learned] == ["concurrency"]


async def test_a_cancelled_lease_is_settled_whichever_release_granted_it(start, store):
    holder, other = [await start(store=store, tools=TOOLS) for _ in range(2)]
    heard_by_old_node = []
    holder.node.store.subscribe("lease", lambda name, value, seconds: heard_by_old_node.append(value))
    lease = (await holder.post("/api/leases", {"tool": "db"})).json
    await other.post(f"/api/leases/{lease['id']}/settle", {"outcome": "cancelled"})
    await until(lambda: heard_by_old_node)
    _, settlement = msgspec.json.decode(heard_by_old_node[0], type=tuple[str, OldSettlement])
    assert settlement.outcome == "rejected"
    assert (await holder.record()).outcome == "left"


async def test_a_cancelled_block_gives_its_slot_back_to_an_old_gateway(provider, stack):
    settled = []

    async def old_gateway(request, seen):
        headers = {"x-swarmgate-pressure": "0", "x-swarmgate-advice": "normal"}
        if not seen.path.endswith("/settle"):
            return web.json_response({"id": seen.json["id"], "ttl_seconds": 15}, headers=headers)
        try:
            settled.append(msgspec.json.decode(seen.body, type=OldSettlement).outcome)
        except msgspec.ValidationError as error:
            return web.json_response({"error": {"message": f"Swarmgate: {error}"}}, status=400)
        return web.json_response({}, headers=headers)

    provider.usually = old_gateway
    swarmgate.connect(provider.url)
    stack.callback(swarmgate.disconnect)
    with pytest.raises(asyncio.CancelledError):
        async with swarmgate.guard("db"):
            raise asyncio.CancelledError
    assert settled == ["rejected"]
