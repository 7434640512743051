import asyncio

import pytest

import swarmgate
from swarmgate.client.link import link
from swarmgate.core.advice import LoadReport

STEPS = {"trivial": [{"when": {"pressure": 0.7}, "model": "small", "max_tokens": {"scale": 0.5}}]}
SETTINGS = {
    "tools": {"db": {"limits": {"concurrency": 1}}, "wide": {"limits": {"concurrency": 50}}},
    "providers": {"bedrock": {"api": "external", "models": {"big": {"steps": STEPS}}}},
}


@pytest.fixture(autouse=True)
def _disconnect():
    yield
    swarmgate.disconnect()


class Gates:
    def __init__(self, node, loop):
        self.node, self._loop, self.records = node, loop, []
        node.scheduler.observers.append(self.records.append)

    def press(self, pressure, tool="wide"):
        self._loop.call_soon_threadsafe(self.node.scheduler.gates["tool", tool].report, LoadReport(pressure))

    @property
    def waiting(self):
        return self.node.scheduler.occupancy.tickets


@pytest.fixture(params=["gateway", "embedded"])
async def gates(request, start):
    """The same tests run against a gateway, and with no server at all."""
    if request.param == "embedded":
        swarmgate.embed(SETTINGS)
        return Gates(link().gates._node, link().loop)
    gateway = await start(**SETTINGS)
    swarmgate.connect(gateway.url)
    return Gates(gateway.node, asyncio.get_running_loop())
