import asyncio

import pytest

import swarmgate
from swarmgate.client.link import current_link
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
        self.node = node
        self.records = []
        self._loop = loop
        node.scheduler.observers.append(self.records.append)

    def press(self, pressure, tool="wide"):
        self._loop.call_soon_threadsafe(self.node.scheduler.gates["tool", tool].report, LoadReport(pressure))

    def is_idle(self, tool):
        return self.node.scheduler.gates["tool", tool].is_idle

    @property
    def waiting(self):
        return self.node.scheduler.waiting_room.tickets


@pytest.fixture(params=["gateway", "embedded"])
def open_gates(request, start):
    """The same tests run against a gateway, and with no server at all."""

    async def open_gates(**settings):
        if request.param == "embedded":
            swarmgate.embed(settings)
            return Gates(current_link().gates._node, current_link().loop)
        gateway = await start(**settings)
        swarmgate.connect(gateway.url)
        return Gates(gateway.node, asyncio.get_running_loop())

    return open_gates


@pytest.fixture
async def gates(open_gates):
    return await open_gates(**SETTINGS)


@pytest.fixture
def settled(gates, monkeypatch):
    """The task and the outcome of each lease whose settlement the gates have accepted, in order."""
    library_gates = current_link().gates
    take = library_gates.take
    settle = library_gates.settle
    task_by_lease = {}
    settled = []

    async def note_task(caller, request, api_key):
        task_by_lease[request.id] = caller.task
        return await take(caller, request, api_key)

    async def note_outcome(lease_id, settlement):
        pressure = await settle(lease_id, settlement)
        settled.append((task_by_lease[lease_id], settlement.outcome))
        return pressure

    monkeypatch.setattr(library_gates, "take", note_task)
    monkeypatch.setattr(library_gates, "settle", note_outcome)
    return settled
