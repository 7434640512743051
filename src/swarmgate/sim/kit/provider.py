"""A simulated model provider. It shares no quota code with the scheduler that it is there to test."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from swarmgate.core.cost import Usage
from swarmgate.core.prices import Price

CACHE_SECONDS = 300.0


@dataclass(frozen=True)
class Model:
    tokens_per_minute: float
    first_token_seconds: float
    tokens_per_second: float
    price: Price
    slots: float = math.inf
    burst_seconds: float = 60.0
    # OpenAI's way is input and cap, up front. Anthropic's is the input that is not read from the cache.
    charges_cap: bool = True


@dataclass(frozen=True)
class Job:
    """One call, with the truths that no scheduler may see."""

    conversation: str
    turn: int
    input_tokens: int
    answer_tokens: int
    thinking_tokens: Callable[[str | None], int] = lambda effort: 0
    shared_tokens: int | None = None  # with the conversation's last call; by default all of that call


@dataclass
class Completion:
    usage: Usage
    seconds: float
    cut: bool
    remaining_tokens: float


@dataclass
class Throttled(Exception):
    retry_after_seconds: float
    remaining_tokens: float


@dataclass
class Provider:
    models: dict[str, Model]
    now: Callable[[], float]
    throttled: int = 0
    answered: int = 0
    cut: int = 0
    dollars: float = 0.0
    tokens_charged: float = 0.0
    running: dict[str, int] = field(default_factory=dict)
    _levels: dict[str, tuple[float, float]] = field(default_factory=dict)
    _caches: dict[str, tuple[str, str | None, int, float]] = field(default_factory=dict)

    def begin(self, job: Job, name: str, effort: str | None, cap: int) -> Completion:
        """Raises Throttled. Every answer must be followed by `end`."""
        model, cached = self.models[name], self._cached(job, name, effort)
        charge = job.input_tokens + cap if model.charges_cap else job.input_tokens - cached
        remaining = self._charge(name, charge)
        thinking = job.thinking_tokens(effort)
        output = min(cap, job.answer_tokens + thinking)
        written = 0 if model.charges_cap else job.input_tokens - cached
        usage = Usage(job.input_tokens, output, cached, written, min(thinking, output))
        seconds = model.first_token_seconds + output / model.tokens_per_second
        answer = Completion(usage, seconds, job.answer_tokens + thinking > cap, remaining)
        self._caches[job.conversation] = name, effort, job.input_tokens, self.now() + answer.seconds
        self.running[name] = self.running.get(name, 0) + 1
        self.answered += 1
        self.cut += answer.cut
        self.dollars += model.price.dollars(usage)
        return answer

    def end(self, name: str) -> None:
        self.running[name] -= 1

    def bucket_size(self, name: str) -> float:
        return self.models[name].tokens_per_minute * self.models[name].burst_seconds / 60

    def _cached(self, job: Job, name: str, effort: str | None) -> int:
        """A cache belongs to one model and effort."""
        entry = self._caches.get(job.conversation)
        if entry is None or entry[:2] != (name, effort) or self.now() - entry[3] > CACHE_SECONDS:
            return 0
        return min(job.input_tokens, entry[2] if job.shared_tokens is None else job.shared_tokens)

    def _charge(self, name: str, tokens: int) -> float:
        model, now, size = self.models[name], self.now(), self.bucket_size(name)
        if math.isinf(size):
            size = level = 1e15
        else:
            level, at = self._levels.get(name, (size, now))
            level = min(size, level + (now - at) * model.tokens_per_minute / 60)
        if tokens > level + 1e-6 or self.running.get(name, 0) >= model.slots:
            self.throttled += 1
            raise Throttled(max(0.0, tokens - level) * 60 / model.tokens_per_minute, level)
        self._levels[name] = level - tokens, now
        self.tokens_charged += tokens
        return level - tokens
