"""A provider that fails in every way, at every stage."""

import asyncio

from swarmgate.core.cost import Usage
from swarmgate.core.endings import Ending
from swarmgate.core.record import CallRecord
from swarmgate.dialects.wire import ModelRequest, ReplySummary
from swarmgate.runtime.calls.upstream import Dispatch, Reply
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.routes import PROVIDER
from swarmgate.sim.scenarios.faults.bills import is_billed
from swarmgate.sim.scenarios.faults.invariants import require
from swarmgate.sim.scenarios.faults.promises import CallWatcher, Signer

SERVICE_FAILURES = (
    Ending.THROTTLED,
    Ending.THROTTLED,
    Ending.FAILED,
    Ending.OVERLOADED,
    Ending.LOST,
    Ending.UNREACHED,
    Ending.REJECTED,
)
_MODEL_FAILURES = (*SERVICE_FAILURES, Ending.OUT_OF_MONEY, Ending.NOT_SERVED)
_CREDENTIAL_WAIT_SECONDS = 10.0  # A call waits this long for a cloud's credential.


class FlakyModel(Reply[None]):
    """The upstream of one call, and the reply to each of its attempts. It counts the calls that are inside it."""

    def __init__(self, watcher: CallWatcher, request: ModelRequest, signature: int | None = None) -> None:
        """Its answer has the `signature`. For a call that is billed, the gateway's estimate of the input is exact."""
        self.status = 200
        self.readings = []
        self.signer: Signer | None = None  # Of its latest attempt.
        self._watcher = watcher
        self._world = watcher.world
        self._request = request
        self._signatures = [] if signature is None else [signature]
        self._is_billed = is_billed(watcher.record.caller)
        self._deployment = ""
        self._summary = ReplySummary()
        self._ended_at: float | None = None

    async def send(self, dispatch: Dispatch) -> Reply[None]:
        self._check(dispatch)
        world = self._world
        rng = world.rng
        site = dispatch.deployment.site
        self.signer = Signer(site, dispatch.plan.model.name)

        fails = world.has_fault()
        ending = rng.choice(_MODEL_FAILURES) if fails else Ending.ANSWERED
        seconds = rng.choice([0, 0.02, 0.5, 20 if fails else 1])
        credential_seconds = max(0.0, world.credential_is_back_at.get(site.provider, 0.0) - virtual_time.now())
        if credential_seconds > _CREDENTIAL_WAIT_SECONDS:
            fails = True
            ending = Ending.NO_CREDENTIAL
            seconds = rng.choice([0, _CREDENTIAL_WAIT_SECONDS])
        else:
            seconds += credential_seconds
        usage = self._bill(dispatch, ending)
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            self.close()
            raise

        self.is_accepted = self._request.stream and not fails
        self.ending = None if self.is_accepted else ending
        self.retry_after_seconds = rng.choice([None, 0.2, 2.0]) if fails else None
        self.may_suit_another_cloud = world.features.hosting == "clouds" and site.provider != PROVIDER
        reports_usage = not fails and (self._is_billed or rng.random() < 0.7)
        self._summary = ReplySummary(usage if reports_usage else None)
        return self

    async def deliver(self, record: CallRecord) -> None:
        if self.is_accepted:
            await asyncio.sleep(self._world.rng.uniform(0, 1))
            self._summary.finished = not self._world.has_fault()

    def close(self) -> tuple[ReplySummary, list[int]]:
        self._world.calls_inside[self._deployment] -= 1
        self._ended_at = virtual_time.now()
        return self._summary, self._signatures

    def _check(self, dispatch: Dispatch) -> None:
        world = self._world
        watcher = self._watcher
        watcher.check_sending(dispatch, self._request.knobs)
        if self._ended_at is None:
            watcher.check_first_attempt()
        else:
            watcher.check_retry(self.ending, self._ended_at)
        self._deployment = dispatch.deployment.name
        world.calls_inside[self._deployment] += 1
        slots = world.slots_allowed(dispatch.deployment.model)
        require(world.calls_inside[self._deployment] <= slots, f"more than {slots} calls are inside {self._deployment}")

    def _bill(self, dispatch: Dispatch, ending: Ending) -> Usage:
        """The provider bills what it has worked on, whether or not anybody sees the answer."""
        rng = self._world.rng
        plan = dispatch.plan
        input_tokens = round(plan.estimate.usage.input * (1 if self._is_billed else rng.uniform(0.5, 1.5)))
        cap = plan.knobs.max_tokens or 200
        usage = Usage(input_tokens, cap if rng.random() < 0.3 else rng.randint(0, min(200, cap)))
        node = self._watcher.member.node
        caller = self._watcher.record.caller
        if ending in (Ending.ANSWERED, Ending.LOST):
            self._world.bills.add_usage(node, caller, plan.model.name, dispatch.deployment.model, usage)
            self._world.bills.add_call(node, caller)
        return usage
