import asyncio
import time

import pytest

import swarmgate
from swarmgate.client.link import current_link
from tests.support.running import until


class Work:
    def __init__(self):
        self.running = self.peak = self.ran = 0

    def _enter(self):
        self.running += 1
        self.ran += 1
        self.peak = max(self.peak, self.running)

    def in_thread(self):
        self._enter()
        time.sleep(0.1)
        self.running -= 1

    async def in_loop(self):
        self._enter()
        await asyncio.sleep(0.1)
        self.running -= 1


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize(("pressure", "peak", "pruned"), [(0, 4, 0), (0.6, 1, 0), (0.9, 1, 2), (1, 1, 2)])
async def test_branches_run_as_widely_as_pressure_allows(gates, threaded, pressure, peak, pruned):
    gates.press(pressure)
    work = Work()
    if threaded:
        outcome = await asyncio.to_thread(
            swarmgate.fan_out_sync, [work.in_thread] * 2, [work.in_thread] * 2, watch=["wide"]
        )
    else:
        outcome = await swarmgate.fan_out([work.in_loop] * 2, [work.in_loop] * 2, watch=["wide"])
    assert work.peak == peak
    assert work.ran == 4 - pruned
    assert len(outcome.results) == 4 - pruned
    assert outcome.pruned == ["speculative-0", "speculative-1"][:pruned]


async def test_running_speculative_branches_are_dropped_when_pressure_comes(gates):
    @swarmgate.guard("wide")
    async def query():
        await asyncio.sleep(0.01)

    async def needed():
        gates.press(1)
        await query()
        return "found"

    async def broken():
        raise KeyError

    outcome = await swarmgate.fan_out({"needed": needed}, {"endless": asyncio.Event().wait, "broken": broken})
    assert outcome.results == {"needed": "found"}
    assert outcome.pruned == ["endless"]
    assert list(outcome.failed) == ["broken"]


async def test_a_required_branchs_error_is_raised_and_ends_the_others(gates):
    @swarmgate.guard("db")
    async def endless():
        await asyncio.Event().wait()

    async def broken():
        await until(lambda: gates.waiting)
        raise KeyError

    with pytest.raises(KeyError):
        await swarmgate.fan_out([endless, endless, broken])
    await until(lambda: len(gates.records) == 2)


async def test_a_threads_error_cancels_the_branches_that_wait_at_a_gate(gates):
    ran = []

    def fail():
        while gates.waiting < 2:
            time.sleep(0.005)
        raise KeyError

    waits = swarmgate.guard("db")(lambda: ran.append(True))
    async with swarmgate.guard("db"):
        with pytest.raises(KeyError):
            await asyncio.to_thread(swarmgate.fan_out_sync, [fail, waits, waits])
    assert ran == []
    assert gates.waiting == 0


async def test_a_branch_of_the_wrong_kind_names_the_right_function(gates):
    with pytest.raises(TypeError, match="use fan_out_sync"):
        await swarmgate.fan_out([lambda: 1])
    with pytest.raises(TypeError, match="is async"):
        await asyncio.to_thread(swarmgate.fan_out_sync, [lambda: asyncio.sleep(0)])


async def test_a_required_branch_passes_speculative_ones_that_reached_the_gate_first():
    swarmgate.embed({"tools": {"db": {"limits": {"concurrency": 2}, "pressure": {"max_latency_ms": 600_000}}}})
    waiting_room = current_link().gates._node.scheduler.waiting_room
    started = []
    go_on = asyncio.Event()

    @swarmgate.guard("db")
    async def query(name):
        started.append(name)
        await go_on.wait()

    async def required():
        await until(lambda: waiting_room.tickets == 4)
        querying = asyncio.ensure_future(query("required"))
        await until(lambda: waiting_room.tickets == 5)
        go_on.set()
        await querying

    await swarmgate.fan_out([required], [lambda: query("speculative")] * 6)
    assert len(started) == 7
    assert started.index("required") in (2, 3)  # The two slots come free together.
