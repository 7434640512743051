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
from swarmgate.core.endings import Ending
from swarmgate.core.knobs import Knobs
from swarmgate.core.limits.headers import LimitReading
from swarmgate.core.priority import Priority
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import Refusal
from swarmgate.dialects.wire import ModelRequest, ReplySummary
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.upstream import Dispatch, Reply, Upstream
from swarmgate.sim.kit.provider import Completion, Provider, Throttled, Workload

PROVIDER = "sim"
BYTES_PER_TOKEN = 3.6  # This is not the scheduler's first guess, so it has to calibrate.
_NETWORK_SECONDS = 0.02
_NO_CAP = 10**9


@dataclass
class SimulatedCall:
    """One call of a simulated agent."""

    workload: Workload
    knobs: Knobs
    priority: Priority
    agent: str
    signed: bool = False


@dataclass
class Served:
    """The knobs with which a call reached the provider, and whether its answer was cut off by the cap."""

    knobs: Knobs
    cut: bool


class Route(Protocol):
    """A way to get a simulated call answered."""

    async def call(self, call: SimulatedCall) -> Served:
        """Retry until the call is answered."""


async def back_off(attempt: int, retry_after_seconds: float | None, rng: random.Random, speed: float = 1) -> None:
    """Wait as the OpenAI SDK does before it retries."""
    await asyncio.sleep(retry_after_seconds or min(8.0, 0.5 * 2 ** min(attempt, 4)) * rng.uniform(0.75, 1) / speed)


async def cross_network(rng: random.Random) -> None:
    await asyncio.sleep(_NETWORK_SECONDS * rng.uniform(0.5, 1.5))


@dataclass
class Direct:
    """No gateway: agents retry for ever. The provider gives no Retry-After, which would only bring them back sooner."""

    provider: Provider
    rng: random.Random

    async def call(self, call: SimulatedCall) -> Served:
        knobs = call.knobs
        attempt = 0
        while True:
            await cross_network(self.rng)
            try:
                completion = self.provider.begin(call.workload, knobs.model, knobs.effort, knobs.max_tokens or _NO_CAP)
                break
            except Throttled:
                await back_off(attempt, None, self.rng)
                attempt += 1
        await asyncio.sleep(completion.seconds)
        self.provider.end(knobs.model)
        return Served(knobs, completion.cut)


@dataclass
class SizedPrompt:
    """A prompt as a wire format's reader would describe it: its size, and the hashes of its prefixes."""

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
        is_signed = self.signed and self.turn > 0
        return PromptAddition(signed=is_signed, sealed=is_signed)

    def opening_text(self) -> str:
        return ""


def request_of(call: SimulatedCall) -> ModelRequest:
    workload = call.workload
    prompt = SizedPrompt(
        workload.conversation, workload.turn, round(workload.input_tokens * BYTES_PER_TOKEN), call.signed
    )
    return ModelRequest(b"", call.knobs, prompt)


class SimulatedReply(Reply[Served | None]):
    """A whole answer, or a 429 if there is no completion."""

    def __init__(self, knobs: Knobs, completion: Completion | None) -> None:
        self.ending = Ending.ANSWERED if completion else Ending.THROTTLED
        self.status = 200 if completion else 429
        self.readings = []
        self._knobs = knobs
        self._completion = completion

    async def deliver(self, record: CallRecord) -> Served | None:
        return Served(self._knobs, self._completion.cut) if self._completion else None

    def close(self) -> tuple[ReplySummary, list[int]]:
        completion = self._completion
        if completion is None:
            return ReplySummary(), []
        return ReplySummary(completion.usage, finished=True, cut_by_cap=completion.cut), []


@dataclass
class SimulatedUpstream:
    """Takes the attempts of one call to the simulated provider."""

    provider: Provider
    workload: Workload
    rng: random.Random
    sends_headers: bool = True

    async def send(self, dispatch: Dispatch) -> Reply[Served | None]:
        knobs = dispatch.knobs
        await cross_network(self.rng)
        try:
            completion = self.provider.begin(self.workload, knobs.model, knobs.effort, knobs.max_tokens or _NO_CAP)
        except Throttled as throttled:
            reply = SimulatedReply(knobs, None)
            reply.retry_after_seconds = math.ceil(throttled.retry_after_seconds) or None
            remaining_tokens = throttled.remaining_tokens
        else:
            try:
                await asyncio.sleep(completion.seconds)
            finally:
                self.provider.end(knobs.model)
            reply = SimulatedReply(knobs, completion)
            remaining_tokens = completion.remaining_tokens
        if self.sends_headers:
            reply.readings = [self._reading(knobs.model, remaining_tokens)]
        return reply

    def _reading(self, name: str, remaining_tokens: float) -> LimitReading:
        model = self.provider.models[name]
        limit_name = "tpm" if model.charges_cap else "input_tpm"
        full_in_seconds = (self.provider.bucket_size(name) - remaining_tokens) * 60 / model.tokens_per_minute
        return LimitReading(limit_name, model.tokens_per_minute, remaining_tokens, full_in_seconds)


@dataclass
class Gated:
    """Through Swarmgate, each call to any of its nodes. Agents retry what it refuses, as their SDKs would."""

    nodes: list[Node]
    provider: Provider
    rng: random.Random
    sends_headers: bool = True
    failures: int = 0

    async def call(self, call: SimulatedCall) -> Served:
        attempt = 0
        while True:
            retry_after_seconds = None
            try:
                if served := await self._call_once(call):
                    return served
            except Refusal as refusal:
                retry_after_seconds = refusal.retry_after_seconds
                if retry_after_seconds is None:
                    raise
            self.failures += 1
            await back_off(attempt, retry_after_seconds, self.rng)
            attempt += 1

    async def _call_once(self, call: SimulatedCall) -> Served | None:
        node = self.rng.choice(self.nodes)
        caller = Caller(agent=call.agent, priority=call.priority, priority_source="header")
        record = CallRecord("model", caller, f"{PROVIDER}/{call.knobs.model}", node.clock.wall())
        return await ModelCall(node.models, record, request_of(call), PROVIDER, "").run(self.upstream_for(call))

    def upstream_for(self, call: SimulatedCall) -> Upstream[Served | None]:
        return SimulatedUpstream(self.provider, call.workload, self.rng, self.sends_headers)
