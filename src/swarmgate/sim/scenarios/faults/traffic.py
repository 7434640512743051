"""Random calls of all four kinds. Each ends by itself, and a refusal is one of the ways in which it may."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

from swarmgate.assembly import Node
from swarmgate.core.endings import Ending
from swarmgate.core.knobs import Knobs
from swarmgate.core.leases import LeaseOutcome, LeaseRequest, Settlement
from swarmgate.core.priority import PRIORITIES, Priority
from swarmgate.core.record import Caller, CallRecord, Kind
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.mesh.routing.agent_call import AgentCall
from swarmgate.mesh.routing.router import Query
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.sim.kit.provider import Workload
from swarmgate.sim.kit.routes import PROVIDER, SimulatedCall, request_of
from swarmgate.sim.scenarios.faults.flaky_model import SERVICE_FAILURES, FlakyModel
from swarmgate.sim.scenarios.faults.world import FEW_CALLS_AGENT, FEW_TOKENS_AGENT, SKILL, World

ROOT_TASKS = 6
_DEPTH_MAX = 2
_AGENT_FAILURES = (Ending.UNREACHED, Ending.BROKEN, Ending.WORK_FAILED)
_LEASE_FAILURES: tuple[LeaseOutcome, ...] = ("rejected", "error", "timeout", "rate-limited", "cancelled")
_LEASE_TTL_SECONDS = 2.0

_Call = Coroutine[Any, Any, None]


class Traffic:
    """Makes the calls of one seed, and lists their records in the world."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._rng = world.rng

    async def any_call(self) -> None:
        kinds: list[Callable[[], _Call]] = [self._model_call, self._tool_call, self._agent_call, self._lease]
        (kind,) = self._rng.choices(kinds, weights=[11, 4, 2, 3])
        await kind()

    async def plain_call(self, node: Node) -> CallRecord:
        """A small call that nothing should stop."""
        record = CallRecord("model", Caller(), f"{PROVIDER}/big", node.clock.wall())
        call = SimulatedCall(Workload("last", 0, 50, 10), Knobs("big", max_tokens=20), Priority.STANDARD, "")
        with suppress(Refusal):
            await ModelCall(node.models, record, request_of(call), PROVIDER, "").run(FlakyModel(self._world))
        return record

    async def _model_call(self) -> None:
        rng = self._rng
        caller = self._caller(rng.choice(["", self._task("")]))
        cap = rng.choice([None, 200, 2000])
        # A budget in tokens can be held exactly only for calls that have a cap.
        bills = cap is not None and rng.random() < 0.3
        if bills:
            caller.agent = FEW_TOKENS_AGENT
        node, record = self._record("model", f"{PROVIDER}/big", caller)
        workload = Workload(f"talk-{rng.randrange(10)}", rng.randrange(3), rng.choice([50, 500, 5000, 30_000]), 100)
        call = SimulatedCall(workload, Knobs("big", max_tokens=cap), Priority.STANDARD, "", signed=rng.random() < 0.2)
        # What a stream has written but not sent when it is cut off is unknown, so the billed calls do not stream.
        request = replace(request_of(call), stream=not bills and rng.random() < 0.5)
        account = node.models.catalog.account_of(PROVIDER, self._provider_key())
        upstream = FlakyModel(self._world, streams=request.stream, bills=bills)
        with suppress(Refusal):
            await ModelCall(node.models, record, request, PROVIDER, account).run(upstream)

    async def _tool_call(self, parent_task: str = "") -> None:
        rng = self._rng
        task = self._task(parent_task)
        node, record = self._record("tool", "db", self._caller(task))
        call = ToolCall(node.scheduler, record, requests=rng.choice([1, 1, 1, 1, 2]))
        with suppress(Refusal):
            async with call.admitted() as attempt:
                await self._work(task, self._tool_call)
                attempt.end(self._ending(SERVICE_FAILURES))

    async def _agent_call(self, parent_task: str = "") -> None:
        task = self._task(parent_task)
        node, record = self._record("agent", SKILL, self._caller(task))
        query = Query(capability=SKILL, context=self._rng.choice([[], ["one"], ["other"]]))
        with suppress(Refusal), AgentCall(node.mesh, record, query) as call:
            await call.prepare()
            ending = Ending.UNREACHED
            while ending is Ending.UNREACHED:
                async with call.admitted() as attempt:
                    ending = self._ending(_AGENT_FAILURES)
                    if ending is not Ending.UNREACHED:
                        await self._work(task, self._agent_call)
                    attempt.end(ending)

    async def _lease(self) -> None:
        """Its holder may renew it or not, may report any usage, and may settle it on any node or never."""
        rng = self._rng
        node = rng.choice(self._world.nodes)
        request = LeaseRequest(tool="db", ttl_seconds=_LEASE_TTL_SECONDS)
        if rng.random() < 0.5:
            request = LeaseRequest(f"{PROVIDER}/big", input_tokens=500, max_tokens=200, ttl_seconds=_LEASE_TTL_SECONDS)
        lease = node.leases.open(self._caller(self._task("")), request, self._provider_key())
        self._world.records.append(lease.record)
        with suppress(Refusal, BadCall):  # BadCall: the lease has expired, or its task was cancelled.
            grant = await lease.wait_for_grant()
            await asyncio.sleep(rng.choice([0, 0.3, 1.5]))
            if rng.random() < 0.5:
                await rng.choice(self._world.nodes).leases.renew("", grant.id)
            await asyncio.sleep(rng.choice([0, 0.3, 1.5]))
            outcome = rng.choice(_LEASE_FAILURES) if rng.random() < self._world.fault_rate else "ok"
            settlement = Settlement(outcome, output_tokens=rng.choice([None, 100, 100, 10**9]))
            await rng.choice(self._world.nodes).leases.settle("", grant.id, settlement)

    async def _work(self, task: str, child_call: Callable[[str], _Call]) -> None:
        """Some calls wait for children at their own gate, which can end only by lending."""
        await asyncio.sleep(self._rng.uniform(0, 0.3))
        if task.count("/") < _DEPTH_MAX and self._rng.random() < 0.3:
            async with asyncio.TaskGroup() as children:
                for _ in range(2):
                    children.create_task(child_call(task))

    def _ending(self, failures: tuple[Ending, ...]) -> Ending:
        return self._rng.choice(failures) if self._rng.random() < self._world.fault_rate else Ending.ANSWERED

    def _task(self, parent: str) -> str:
        return f"{parent}/child-{self._rng.randrange(3)}" if parent else f"task-{self._rng.randrange(ROOT_TASKS)}"

    def _provider_key(self) -> str:
        return self._rng.choice(["", "one", "other"]) if self._world.is_self_hosted else ""

    def _caller(self, task: str) -> Caller:
        rng = self._rng
        return Caller(
            agent=rng.choice(["a", "b", "c", FEW_CALLS_AGENT, ""]),
            task=task,
            priority=rng.choice(PRIORITIES),
            max_wait_seconds=rng.choice([None, None, None, 0, 1.5]),
            speculative=rng.random() < 0.1,
        )

    def _record(self, kind: Kind, asked: str, caller: Caller) -> tuple[Node, CallRecord]:
        node = self._rng.choice(self._world.nodes)
        record = CallRecord(kind, caller, asked, node.clock.wall())
        self._world.records.append(record)
        return node, record
