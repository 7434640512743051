"""The ways from a simulated agent to a simulated provider: straight, or through the real runtime."""

import asyncio
import math
import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from xxhash import xxh3_64_intdigest

from swarmgate.assembly import Node
from swarmgate.core.conversations import PromptAddition
from swarmgate.core.health import Verdict
from swarmgate.core.knobs import Knobs
from swarmgate.core.limits.learning import LimitReading
from swarmgate.core.priority import Priority
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import Refusal
from swarmgate.dialects.wire import ModelRequest, ReplySummary
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.planning import Plan
from swarmgate.runtime.calls.upstream import Reply
from swarmgate.sim.kit.provider import Completion, Job, Provider, Throttled

PROVIDER = "sim"
BYTES_PER_TOKEN = 3.6  # not the scheduler's first guess, so that it has to calibrate
_NETWORK_SECONDS = 0.02


@dataclass
class SimulatedCall:
    job: Job
    knobs: Knobs
    priority: Priority
    agent: str
    signed: bool = False


@dataclass
class Served:
    knobs: Knobs
    cut: bool


class Route(Protocol):
    async def call(self, asked: SimulatedCall) -> Served: ...


async def back_off(attempt: int, retry_after_seconds: float | None, rng: random.Random, speed: float = 1) -> None:
    """As the OpenAI SDK does."""
    await asyncio.sleep(retry_after_seconds or min(8.0, 0.5 * 2 ** min(attempt, 4)) * rng.uniform(0.75, 1) / speed)


@dataclass
class Direct:
    """No gateway: agents retry for ever. The provider gives no Retry-After, which would only bring them back sooner."""

    provider: Provider
    rng: random.Random

    async def call(self, asked: SimulatedCall) -> Served:
        knobs, attempt = asked.knobs, 0
        while True:
            await asyncio.sleep(_NETWORK_SECONDS * self.rng.uniform(0.5, 1.5))
            try:
                answer = self.provider.begin(asked.job, knobs.model, knobs.effort, knobs.max_tokens or 10**9)
                break
            except Throttled:
                await back_off(attempt, None, self.rng)
                attempt += 1
        await asyncio.sleep(answer.seconds)
        self.provider.end(knobs.model)
        return Served(knobs, answer.cut)


@dataclass
class SizedPrompt:
    """A prompt as a wire format's reader would describe it: its size, and digests of its prefixes."""

    conversation: str
    turn: int
    size_bytes: int
    signed: bool
    history_on_server = False

    @property
    def length(self) -> int:
        return 2 * self.turn + 1

    def prefix_hash(self, length: int) -> int:
        return xxh3_64_intdigest(self.conversation.encode(), length)

    def earlier_lengths(self) -> Iterable[int]:
        return range(self.length - 2, 0, -2)[:3]

    def addition(self, start: int) -> PromptAddition:
        return PromptAddition(signed=self.signed and self.turn > 0)

    def opening_text(self) -> str:
        return ""


def request_of(asked: SimulatedCall) -> ModelRequest:
    job = asked.job
    prompt = SizedPrompt(job.conversation, job.turn, round(job.input_tokens * BYTES_PER_TOKEN), asked.signed)
    return ModelRequest(b"", asked.knobs, prompt)


class SimulatedReply(Reply[Served | None]):
    def __init__(self, verdict: Verdict, status: int, knobs: Knobs, answer: Completion | None = None) -> None:
        self.verdict, self.status, self.readings = verdict, status, []
        self._knobs, self._answer = knobs, answer

    async def deliver(self, record: CallRecord) -> Served | None:
        return Served(self._knobs, self._answer.cut) if self._answer else None

    def close(self) -> tuple[ReplySummary, list[int]]:
        answer = self._answer
        return ReplySummary(answer.usage, finished=True, cut_by_cap=answer.cut) if answer else ReplySummary(), []


@dataclass
class SimulatedUpstream:
    provider: Provider
    job: Job
    rng: random.Random
    sends_headers: bool = True

    async def send(self, plan: Plan, *, until_content: bool, collect_signatures: bool) -> Reply[Served | None]:
        knobs = plan.knobs
        await asyncio.sleep(_NETWORK_SECONDS * self.rng.uniform(0.5, 1.5))
        try:
            answer = self.provider.begin(self.job, knobs.model, knobs.effort, knobs.max_tokens or 10**9)
        except Throttled as throttled:
            reply, remaining = SimulatedReply(Verdict.THROTTLED, 429, knobs), throttled.remaining_tokens
            reply.retry_after_seconds = math.ceil(throttled.retry_after_seconds) or None
        else:
            try:
                await asyncio.sleep(answer.seconds)
            finally:
                self.provider.end(knobs.model)
            reply, remaining = SimulatedReply(Verdict.ANSWERED, 200, knobs, answer), answer.remaining_tokens
        if self.sends_headers:
            reply.readings = [self._reading(knobs.model, remaining)]
        return reply

    def _reading(self, name: str, remaining: float) -> LimitReading:
        model = self.provider.models[name]
        full_in_seconds = (self.provider.bucket_size(name) - remaining) * 60 / model.tokens_per_minute
        return LimitReading(
            "tpm" if model.charges_cap else "input_tpm", model.tokens_per_minute, remaining, full_in_seconds
        )


@dataclass
class Gated:
    """Through Swarmgate, each call to any of its nodes. Agents retry what it refuses, as their SDKs would."""

    nodes: list[Node]
    provider: Provider
    rng: random.Random
    sends_headers: bool = True
    failures: int = 0

    async def call(self, asked: SimulatedCall) -> Served:
        attempt = 0
        while True:
            node = self.rng.choice(self.nodes)
            caller = Caller(agent=asked.agent, priority=asked.priority, priority_source="header")
            record = CallRecord("model", caller, f"{PROVIDER}/{asked.knobs.model}", node.clock.wall())
            upstream = SimulatedUpstream(self.provider, asked.job, self.rng, self.sends_headers)
            retry_after_seconds = None
            try:
                if served := await ModelCall(node.models, record, request_of(asked), PROVIDER, "").run(upstream):
                    return served
            except Refusal as refusal:
                if (retry_after_seconds := refusal.retry_after_seconds) is None:
                    raise
            self.failures += 1
            await back_off(attempt, retry_after_seconds, self.rng)
            attempt += 1
