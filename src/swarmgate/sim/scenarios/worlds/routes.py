"""The two ways from a world's callers to its provider, in virtual time: straight, and through the real runtime."""

import asyncio
import random
from dataclasses import dataclass

from swarmgate.assembly import Node
from swarmgate.core.cost import Usage
from swarmgate.core.endings import Ending
from swarmgate.core.knobs import Knobs
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import Refusal
from swarmgate.dialects import ratelimits
from swarmgate.dialects.wire import ModelRequest, ReplySummary
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.upstream import Dispatch, Reply
from swarmgate.sim.kit.routes import BYTES_PER_TOKEN, SizedPrompt
from swarmgate.sim.kit.virtual_time import now
from swarmgate.sim.scenarios.worlds.callers import Request, jobs_of
from swarmgate.sim.scenarios.worlds.provider import CAP_TOKENS, Job, Verdict, WorldProvider
from swarmgate.sim.scenarios.worlds.world import World

PROVIDER = "openai"  # A gateway with no config has a provider of this name.
MODEL = "simulated"


class Network:
    """Takes attempts to the provider and back, and notes when each one arrived."""

    def __init__(self, world: World) -> None:
        self.accepted_at: list[float] = []
        self.refused_at: list[float] = []
        self._world = world
        self._provider = WorldProvider(world)
        self._rng = random.Random(f"network {world.seed}")
        self._began_at = now()

    async def attempt(self, job: Job) -> Verdict:
        refusal_seconds = self._world.refusal_seconds * self._rng.uniform(0.8, 1.2)
        await asyncio.sleep(refusal_seconds / 2)
        arrived_at = now() - self._began_at
        verdict = self._provider.begin(job, arrived_at)
        if verdict.status == 200:
            self.accepted_at.append(arrived_at)
            await self._answer(job)
        else:
            self.refused_at.append(arrived_at)
            await asyncio.sleep(refusal_seconds / 2)
        return verdict

    async def send_directly(self, request: Request) -> Verdict:
        return await self.attempt(request.job)

    async def be_neighbour(self) -> None:
        """Somebody else's calls on the same account, until this is cancelled. They are not retried."""
        world = self._world
        arrivals = random.Random(f"neighbour {world.seed}")
        async with asyncio.TaskGroup() as answers:
            for job in jobs_of(world, "neighbour") if world.neighbour_share else ():
                await asyncio.sleep(arrivals.expovariate(world.neighbour_share * world.calls_per_second))
                if self._provider.begin(job, now() - self._began_at).status == 200:
                    answers.create_task(self._answer(job))

    async def _answer(self, job: Job) -> None:
        try:
            await asyncio.sleep(job.answer_seconds)
        finally:
            self._provider.end()


class ThroughGateway:
    """Sends each request to any of the nodes. There is a network for each key that their config lists."""

    def __init__(self, nodes: list[Node], networks: list[Network], seed: int) -> None:
        self._nodes = nodes
        self._networks = networks
        self._rng = random.Random(seed)

    async def send(self, request: Request) -> Verdict:
        node = self._rng.choice(self._nodes)
        job = request.job
        caller = Caller(agent=request.agent, priority=request.priority, earlier_attempts=request.retries)
        record = CallRecord("model", caller, f"{PROVIDER}/{MODEL}", node.clock.wall())
        prompt = SizedPrompt(job.name, 0, round(job.input_tokens * BYTES_PER_TOKEN), signed=False)
        model_request = ModelRequest(b"", Knobs(MODEL, max_tokens=CAP_TOKENS), prompt)
        try:
            return await ModelCall(node.models, record, model_request, PROVIDER, "").run(_Upstream(self._networks, job))
        except Refusal as refusal:
            seconds = refusal.retry_after_seconds
            hint = {"x-should-retry": "false"} if seconds is None else {"retry-after-ms": str(seconds * 1000)}
            return Verdict(refusal.reason.status, hint)


class _WorldReply(Reply[Verdict]):
    """Its headers are read by the code that reads a real provider's."""

    def __init__(self, job: Job, verdict: Verdict) -> None:
        self.status = verdict.status
        self.ending = ratelimits.ending_of(verdict.status, {}) if verdict.status != 200 else Ending.ANSWERED
        self.readings = ratelimits.readings(verdict.headers, 0.0)
        self.retry_after_seconds = ratelimits.retry_after_seconds(verdict.headers, {})
        self._job = job
        self._verdict = verdict

    async def deliver(self, record: CallRecord) -> Verdict:
        if self.suppress_sdk_retry:
            self._verdict.headers["x-should-retry"] = "false"
        return self._verdict

    def close(self) -> tuple[ReplySummary, list[int]]:
        if self.status != 200:
            return ReplySummary(), []
        return ReplySummary(Usage(self._job.input_tokens, CAP_TOKENS // 2), finished=True), []


@dataclass
class _Upstream:
    """Sends the attempts of one job."""

    networks: list[Network]
    job: Job

    async def send(self, dispatch: Dispatch) -> Reply[Verdict]:
        network = self.networks[dispatch.deployment.site.position]
        return _WorldReply(self.job, await network.attempt(self.job))
