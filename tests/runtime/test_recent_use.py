import asyncio

from swarmgate.core.cost import NO_USAGE, Usage
from swarmgate.core.record import Caller, CallRecord
from swarmgate.runtime import recent_use
from swarmgate.telemetry.deployment_use import Use
from tests.support.virtual import bench, in_virtual_time

HALF_CACHED = Usage(input=100, cached=50)


def call(deployment, usage=HALF_CACHED, outcome="ok"):
    return CallRecord("model", Caller(), "a/m", 0, served_by="a/m", deployment=deployment, usage=usage, outcome=outcome)


@in_virtual_time
async def test_calls_are_counted_once_on_every_node_and_forgotten_within_five_minutes():
    async with bench(nodes=2) as running:
        nodes = [node.recent_use for node in running.nodes]
        for node in nodes * 2:
            node.observe(call("east/m"))
            node.publish()
            await asyncio.sleep(recent_use.PUBLISH_SECONDS)
        await asyncio.sleep(230)
        assert [node.totals().models for node in nodes] == [{"a/m": {"east/m": Use(4, 400, 200)}}] * 2
        nodes[0].observe(call("west/m"))
        await asyncio.sleep(70)
        assert nodes[0].totals().models == {"a/m": {"west/m": Use(1, 100, 50)}}
        await asyncio.sleep(300)
        assert nodes[0].totals().models == {}
        nodes[0].publish()  # What was never published has been forgotten too.
        await asyncio.sleep(1)
        assert nodes[1].totals().models == {}


@in_virtual_time
async def test_made_up_names_are_bounded_and_do_not_stop_the_count_of_known_ones(monkeypatch):
    monkeypatch.setattr(recent_use, "DEPLOYMENTS_A_MINUTE_MAX", 2)
    async with bench() as running:
        recent = running.node.recent_use
        recent.observe(call("unknown", NO_USAGE, "rejected"))
        for name in "abcda":
            recent.observe(call(name))
        assert {name: use.calls for name, use in recent.totals().models["a/m"].items()} == {"a": 2, "b": 1}
