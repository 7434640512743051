"""The provider of a replay. It answers each call as it was answered, adjusted for what a step has changed."""

import asyncio
import statistics
from collections import defaultdict
from dataclasses import dataclass

from swarmgate.core.cost import Usage
from swarmgate.core.knobs import THINKING_SHARE
from swarmgate.core.steps.lowering import effective_effort
from swarmgate.runtime.calls.upstream import Dispatch
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.provider import Completion
from swarmgate.sim.kit.routes import SimulatedReply
from swarmgate.sim.replay.prompt_caches import PromptCaches, Route
from swarmgate.sim.replay.recorded import RecordedCall

_FIRST_TOKEN_TOKENS = 40  # the time to the first token, as the tokens that could be written in it
_SECONDS_PER_TOKEN = 1 / 80


class ModelHabits:
    """What a recording shows of each model that served its calls."""

    def __init__(self, calls: list[RecordedCall]) -> None:
        self.read_caches = {call.served_by for call in calls if call.cached_tokens}
        self.bill_cache_writes = {call.served_by for call in calls if call.cache_write_tokens}
        paces: dict[str, list[float]] = defaultdict(list)
        for call in calls:
            if call.kind == "model" and call.served_seconds is not None:
                paces[call.served_by].append(call.served_seconds / (_FIRST_TOKEN_TOKENS + call.output_tokens))
        self._usual_paces = {name: statistics.median(each) for name, each in paces.items()}

    def seconds_per_token(self, model: str, call: RecordedCall) -> float:
        if model == call.served_by and call.served_seconds is not None:
            return call.served_seconds / (_FIRST_TOKEN_TOKENS + call.output_tokens)
        return self._usual_paces.get(model) or self._usual_paces.get(call.served_by, _SECONDS_PER_TOKEN)


@dataclass
class RecordedAnswer:
    """The upstream of one call. `caches` are those of its conversation."""

    call: RecordedCall
    habits: ModelHabits
    caches: PromptCaches

    async def send(self, dispatch: Dispatch) -> SimulatedReply:
        call = self.call
        plan = dispatch.plan
        name = plan.model.name
        effort = effective_effort(plan.knobs, plan.model.abilities) or ""
        thinking = round(call.reasoning_tokens * _thinking_factor(call.effort, effort))
        wanted = call.output_tokens - call.reasoning_tokens + thinking
        output = min(wanted, plan.knobs.max_tokens or wanted)
        route = Route(name, effort, dispatch.deployment.name)
        cached = self.caches.cached_tokens(call, route, virtual_time.now())
        seconds = self.habits.seconds_per_token(name, call) * (_FIRST_TOKEN_TOKENS + output)
        await asyncio.sleep(seconds)
        self.caches.note_answer(call, route, virtual_time.now(), plan.model.abilities.cache_seconds)
        usage = Usage(call.input_tokens, output, cached, self._cache_writes(cached), min(thinking, output))
        return SimulatedReply(plan.knobs, Completion(usage, seconds, output < wanted, 0))

    def _cache_writes(self, cached_tokens: int) -> int:
        """The part of the prompt that the caller had cached is written wherever it cannot be read."""
        call = self.call
        if call.served_by not in self.habits.bill_cache_writes:
            return 0
        return max(0, call.cached_tokens + call.cache_write_tokens - cached_tokens)


def recorded_end(call: RecordedCall) -> float:
    """A CSV does not say, so its calls are taken to have been answered at the usual speed."""
    if call.ended_at is None:
        return call.at + _SECONDS_PER_TOKEN * (_FIRST_TOKEN_TOKENS + call.output_tokens)
    return call.ended_at


def _thinking_factor(recorded_effort: str, effort: str) -> float:
    recorded_share = THINKING_SHARE.get(recorded_effort)
    share = THINKING_SHARE.get(effort)
    return share / recorded_share if recorded_share and share is not None else 1
