"""A world's callers, who retry as the OpenAI SDK does but never run out of retries, and what they get."""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field

from swarmgate.core.priority import Priority
from swarmgate.sim.kit.results import percentile
from swarmgate.sim.kit.virtual_time import now
from swarmgate.sim.scenarios.worlds.provider import MEAN_INPUT_TOKENS, Job, Verdict
from swarmgate.sim.scenarios.worlds.world import CRITICAL_SHARE, World

_ANSWER_SPREAD = 0.8  # Of a lognormal distribution, in which one answer in a hundred takes five times the mean.
_INPUT_SPREAD = 0.6
_RETRY_AFTER_SECONDS_MAX = 120  # The SDK gives up at once on a longer hint.


@dataclass(frozen=True, slots=True)
class Request:
    """One HTTP request of a caller."""

    job: Job
    agent: str
    priority: Priority
    retries: int  # The requests that it has made for the same job before.


Send = Callable[[Request], Awaitable[Verdict]]


@dataclass
class Tally:
    """What one run of a world has given its callers. Times are counted from its start."""

    answered_at: list[float] = field(default_factory=list)
    critical_seconds: list[float] = field(default_factory=list)
    failures: int = 0  # Calls that their callers gave up on, apart from those that can only fail.

    @property
    def critical_p95(self) -> float:
        return percentile(self.critical_seconds or [0.0], 0.95)


class Callers:
    """The jobs depend only on the world's seed, so every run of it is given the same work."""

    def __init__(self, world: World, send: Send) -> None:
        self._world = world
        self._send = send
        self._rng = random.Random(f"jitter {world.seed}")
        self._tally = Tally()
        self._began_at = now()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, *, only_critical: bool = False) -> Tally:
        world = self._world
        self._start(self._send_critical_calls())
        if not only_critical:
            for number in range(world.trivial_callers):
                self._start(self._loop(f"trivial-{number}", is_broken=False))
            for number in range(world.broken_agents):
                self._start(self._loop(f"broken-{number}", is_broken=True))
        done, _ = await asyncio.wait(self._tasks, timeout=world.seconds, return_when=asyncio.FIRST_EXCEPTION)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        for task in self._tasks | done:
            if not task.cancelled():
                task.result()
        return self._tally

    def _start(self, work: Awaitable[None]) -> None:
        self._tasks.add(asyncio.ensure_future(work))

    async def _loop(self, agent: str, *, is_broken: bool) -> None:
        await asyncio.sleep(self._rng.random())
        for job in jobs_of(self._world, agent):
            job.is_broken = is_broken
            await self._call(job, agent, Priority.TRIVIAL)

    async def _send_critical_calls(self) -> None:
        arrivals = random.Random(f"arrivals {self._world.seed}")
        for job in jobs_of(self._world, "critical"):
            await asyncio.sleep(arrivals.expovariate(CRITICAL_SHARE * self._world.calls_per_second))
            self._start(self._time_critical_call(job))

    async def _time_critical_call(self, job: Job) -> None:
        """A call that is still open at the end counts with the time that it has taken so far."""
        began_at = now()
        try:
            await self._call(job, "critical", Priority.CRITICAL)
        finally:
            self._tally.critical_seconds.append(now() - began_at)

    async def _call(self, job: Job, agent: str, priority: Priority) -> None:
        for retries in itertools.count():
            verdict = await self._send(Request(job, agent, priority, retries))
            if verdict.status == 200:
                self._tally.answered_at.append(now() - self._began_at)
                return
            seconds = self._seconds_until_retry(verdict, retries)
            if seconds is None:
                self._tally.failures += not job.is_broken
                await asyncio.sleep(1)  # An agent takes a moment to go on to its next call.
                return
            await asyncio.sleep(seconds)

    def _seconds_until_retry(self, verdict: Verdict, retries: int) -> float | None:
        status, headers = verdict
        if headers.get("x-should-retry") == "false" or (status != 429 and status < 500):
            return None
        hint = float(headers.get("retry-after", 0))
        if "retry-after-ms" in headers:
            hint = float(headers["retry-after-ms"]) / 1000
        if hint > _RETRY_AFTER_SECONDS_MAX:
            return None
        return hint or min(8.0, 0.5 * 2.0 ** min(retries, 4)) * self._rng.uniform(0.75, 1)


def jobs_of(world: World, agent: str) -> Iterator[Job]:
    rng = random.Random(f"{agent} {world.seed}")
    for number in itertools.count():
        input_tokens = round(MEAN_INPUT_TOKENS * _around_one(rng, _INPUT_SPREAD))
        yield Job(f"{agent}/{number}", input_tokens, world.answer_seconds * _around_one(rng, _ANSWER_SPREAD))


def _around_one(rng: random.Random, spread: float) -> float:
    """A lognormal factor whose mean is one."""
    return rng.lognormvariate(-(spread**2) / 2, spread)
