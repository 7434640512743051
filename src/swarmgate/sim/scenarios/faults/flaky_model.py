"""A provider that fails in every way, at every stage."""

import asyncio

from swarmgate.core.cost import Usage
from swarmgate.core.endings import Ending
from swarmgate.core.record import CallRecord
from swarmgate.dialects.wire import ReplySummary
from swarmgate.runtime.calls.upstream import Dispatch, Reply
from swarmgate.sim.scenarios.faults.invariants import require
from swarmgate.sim.scenarios.faults.world import World

SERVICE_FAILURES = (
    Ending.THROTTLED,
    Ending.THROTTLED,
    Ending.FAILED,
    Ending.OVERLOADED,
    Ending.LOST,
    Ending.UNREACHED,
    Ending.REJECTED,
)
_MODEL_FAILURES = (*SERVICE_FAILURES, Ending.OUT_OF_MONEY)


class FlakyModel(Reply[None]):
    """The upstream of one call, and the reply to each of its attempts. It counts the calls that are inside it."""

    def __init__(self, world: World, *, streams: bool = False, bills: bool = False) -> None:
        """With `bills` it adds to the world's bill, and the gateway's estimate of the input is always exact."""
        self.status = 200
        self.readings = []
        self._world = world
        self._streams = streams
        self._bills = bills
        self._model = ""
        self._summary = ReplySummary()

    async def send(self, dispatch: Dispatch) -> Reply[None]:
        world = self._world
        rng = world.rng
        plan = dispatch.plan
        self._model = dispatch.knobs.model
        world.calls_inside[self._model] += 1
        slots = world.slots_allowed(self._model)
        require(world.calls_inside[self._model] <= slots, f"more than {slots} calls are inside {self._model}")

        fails = rng.random() < world.fault_rate
        ending = rng.choice(_MODEL_FAILURES) if fails else Ending.ANSWERED
        input_tokens = round(plan.estimate.usage.input * (1 if self._bills else rng.uniform(0.5, 1.5)))
        usage = Usage(input_tokens, rng.randint(0, min(200, plan.knobs.max_tokens or 200)))
        # The provider bills what it has worked on, whether or not anybody sees the answer.
        if self._bills and ending in (Ending.ANSWERED, Ending.LOST):
            world.tokens_billed += usage.input + usage.output
        try:
            await asyncio.sleep(rng.choice([0, 0.02, 0.5, 20 if fails else 1]))
        except asyncio.CancelledError:
            self.close()
            raise

        self.is_accepted = self._streams and not fails
        self.ending = None if self.is_accepted else ending
        self.retry_after_seconds = rng.choice([None, 0.2, 2.0]) if fails else None
        reports_usage = not fails and (self._bills or rng.random() < 0.7)
        self._summary = ReplySummary(usage if reports_usage else None)
        return self

    async def deliver(self, record: CallRecord) -> None:
        if self.is_accepted:
            rng = self._world.rng
            await asyncio.sleep(rng.uniform(0, 1))
            self._summary.finished = rng.random() >= self._world.fault_rate

    def close(self) -> tuple[ReplySummary, list[int]]:
        self._world.calls_inside[self._model] -= 1
        return self._summary, []
