"""A world's provider. It never sleeps and is told the time, so it serves in virtual time and behind real HTTP alike."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from swarmgate.sim.scenarios.worlds.meters import Bucket, FixedWindow, Meter, SlidingWindow
from swarmgate.sim.scenarios.worlds.world import OUTAGE_SECONDS, World, WorldLimit

MEAN_INPUT_TOKENS = 1_000
CAP_TOKENS = 500
_MEAN_TOKENS = MEAN_INPUT_TOKENS + CAP_TOKENS
_DAY_SECONDS = 86_400


@dataclass(slots=True)
class Job:
    """The work in one call, including what no gateway can know beforehand."""

    name: str
    input_tokens: int
    answer_seconds: float
    is_broken: bool = False  # It always draws an error.
    attempts: int = 0  # Those that have reached the provider.


class Verdict(NamedTuple):
    """The status and the headers of a reply."""

    status: int
    headers: dict[str, str]


class _Quota(NamedTuple):
    """A limit that is not a cap, with its meter."""

    limit: WorldLimit
    meter: Meter

    def charge_for(self, job: Job) -> float:
        """A call that is larger than the whole limit takes all of it, so that every call can be answered."""
        return min(self.meter.size, job.input_tokens + CAP_TOKENS) if self.limit.counts_tokens else 1.0


class WorldProvider:
    """Accepts or refuses calls. Times are counted from the start of the world."""

    def __init__(self, world: World) -> None:
        rng = random.Random(f"provider {world.seed}")
        self._world = world
        self._running = 0
        self._slots = min((limit.holds_calls for limit in world.limits if limit.shape == "cap"), default=math.inf)
        self._quotas = [_Quota(limit, _meter_for(limit, rng)) for limit in world.limits if limit.shape != "cap"]
        # The tightest limit of a unit comes last, and so is the one that the headers tell of.
        self._quotas.sort(key=lambda quota: -quota.limit.calls_per_second)
        self._limits_change_at = world.trouble_at if world.trouble == "limit changes" else math.inf
        self._daily_requests = Bucket(round(world.calls_per_second * _DAY_SECONDS / 3), _DAY_SECONDS)

    def begin(self, job: Job, now: float) -> Verdict:
        """An accepted call holds a slot until `end`."""
        world = self._world
        job.attempts += 1
        self._advance(now)
        if world.trouble == "outage" and 0 <= now - world.trouble_at < OUTAGE_SECONDS:
            return Verdict(503, {})
        if job.is_broken or self._draws_random_error(job):
            return self._refuse(job, world.error_status)
        fits = all(quota.charge_for(job) <= quota.meter.remaining + 1e-9 for quota in self._quotas)
        if not fits or self._running >= self._slots:
            return self._refuse(job, 429)
        self._running += 1
        self._daily_requests.charge(1)
        for quota in self._quotas:
            quota.meter.charge(quota.charge_for(job))
        return Verdict(200, self._limit_headers())

    def end(self) -> None:
        self._running -= 1

    def _advance(self, now: float) -> None:
        self._daily_requests.advance(now)
        for quota in self._quotas:
            quota.meter.advance(now)
        if now >= self._limits_change_at:
            self._limits_change_at = math.inf
            self._slots = max(1.0, self._slots * self._world.limit_factor)
            for quota in self._quotas:
                quota.meter.size = max(1.0, quota.meter.size * self._world.limit_factor)

    def _draws_random_error(self, job: Job) -> bool:
        """The same attempt of the same call has the same luck in every run of a world, so that runs compare fairly."""
        luck = xxh3_64_intdigest(f"{self._world.seed} {job.name}".encode(), job.attempts) / 2**64
        return luck < self._world.error_share

    def _refuse(self, job: Job, status: int) -> Verdict:
        for limit, meter in self._quotas:
            if self._world.refusals_use_quota and not limit.counts_tokens:  # A refused call is never read.
                meter.charge(1)
        if status != 429:
            return Verdict(status, {})
        return Verdict(status, self._limit_headers() | self._retry_headers(job))

    def _retry_headers(self, job: Job) -> dict[str, str]:
        world = self._world
        if world.retry_after == "absent":
            return {}
        if world.retry_after == "a constant":
            return {"retry-after": str(world.constant_retry_after_seconds)}
        waits = [quota.meter.seconds_until_left(quota.charge_for(job)) for quota in self._quotas]
        # A provider cannot know when a slot will be free, or when its own errors will stop.
        seconds = max(waits, default=0.0) or 1.0
        if world.retry_after == "exact":
            return {"retry-after-ms": str(math.ceil(seconds * 1000))}
        return {"retry-after": str(math.ceil(seconds))}

    def _limit_headers(self) -> dict[str, str]:
        kind = self._world.headers
        if kind == "none":
            return {}
        if kind == "about another limit":
            return _headers_of("requests", self._daily_requests.size, self._daily_requests, with_reset=True)
        headers: dict[str, str] = {}
        for limit, meter in self._quotas:
            unit = "tokens" if limit.counts_tokens else "requests"
            headers |= _headers_of(unit, meter.size * 60 / meter.seconds, meter, with_reset=kind == "true")
        return headers


def _meter_for(limit: WorldLimit, rng: random.Random) -> Meter:
    size = limit.holds_calls * (_MEAN_TOKENS if limit.counts_tokens else 1)
    seconds = limit.holds_calls / limit.calls_per_second
    if limit.shape == "bucket":
        return Bucket(size, seconds)
    if limit.shape == "fixed window":
        return FixedWindow(size, seconds, rng.uniform(0, seconds))
    return SlidingWindow(size, seconds)


def _headers_of(unit: str, figure: float, meter: Meter, *, with_reset: bool) -> dict[str, str]:
    headers = {
        f"x-ratelimit-limit-{unit}": f"{figure:.0f}",
        f"x-ratelimit-remaining-{unit}": str(math.floor(meter.remaining)),
    }
    if with_reset:
        headers[f"x-ratelimit-reset-{unit}"] = f"{meter.seconds_until_left(meter.size):.3f}s"
    return headers
