"""A simulated model provider. It shares no quota code with the scheduler that it is there to test."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from swarmgate.core.cost import Usage
from swarmgate.core.prices import StatedPrice

CACHE_SECONDS = 300.0
_UNLIMITED_TOKENS = 1e15  # It stands for infinity, because what remains of a quota is reported as a number.
_ROUNDING_TOKENS = 1e-6  # A call that waited for exactly enough refill must not be refused for a rounding error.


@dataclass(frozen=True)
class Model:
    """A simulated model's real quota, speed and price, which may differ from what a gateway's config says."""

    tokens_per_minute: float
    first_token_seconds: float
    tokens_per_second: float
    price: StatedPrice
    slots: float = math.inf
    burst_seconds: float = 60.0  # The quota's bucket holds this many seconds of refill.
    # True charges the input and the whole cap up front, as OpenAI does.
    # False charges only the input that is not read from the cache, as Anthropic does.
    charges_cap: bool = True


@dataclass(frozen=True)
class Workload:
    """The work in one call, including what no scheduler can know beforehand, such as the length of the answer."""

    conversation: str
    turn: int
    input_tokens: int
    answer_tokens: int
    thinking_tokens: Callable[[str | None], int] = lambda effort: 0
    # How much of the prompt repeats the conversation's previous call. None means all of that call.
    shared_tokens: int | None = None


@dataclass
class Completion:
    """The answer to an accepted call. The caller itself waits the `seconds` that the answer takes."""

    usage: Usage
    seconds: float
    cut: bool  # The call's cap ended the answer early.
    remaining_tokens: float  # what was left of the quota when the call had been accepted


@dataclass
class Throttled(Exception):
    """The provider's 429: the model is out of quota or of slots."""

    retry_after_seconds: float
    remaining_tokens: float


@dataclass(frozen=True)
class _BucketLevel:
    """What a model's quota held just after its latest charge."""

    tokens: float
    at: float


@dataclass(frozen=True)
class _CachedPrompt:
    """A conversation's latest prompt. Only a call with the same model and effort can read it from the cache."""

    model: str
    effort: str | None
    tokens: int
    answered_at: float


@dataclass
class Provider:
    """Accepts or throttles calls to its models, and keeps the totals that scenarios report.

    It never sleeps, so it serves in virtual time and behind real HTTP alike.
    """

    models: dict[str, Model]
    now: Callable[[], float]
    throttled: int = 0  # calls that got a 429
    answered: int = 0  # calls that were accepted
    cut: int = 0  # answers that their cap ended early
    dollars: float = 0.0
    tokens_charged: float = 0.0
    running: dict[str, int] = field(default_factory=dict)  # by model
    _levels: dict[str, _BucketLevel] = field(default_factory=dict)  # by model
    _caches: dict[str, _CachedPrompt] = field(default_factory=dict)  # by conversation

    def begin(self, workload: Workload, name: str, effort: str | None, cap: int) -> Completion:
        """Accepts a call to the model `name`, or raises Throttled. An accepted call holds a slot until `end`."""
        model = self.models[name]
        cached_tokens = self._cached_tokens(workload, name, effort)
        if model.charges_cap:
            cache_write_tokens = 0
            remaining_tokens = self._charge(name, workload.input_tokens + cap)
        else:
            cache_write_tokens = workload.input_tokens - cached_tokens
            remaining_tokens = self._charge(name, cache_write_tokens)

        thinking_tokens = workload.thinking_tokens(effort)
        wanted_tokens = workload.answer_tokens + thinking_tokens
        output_tokens = min(cap, wanted_tokens)
        usage = Usage(
            input=workload.input_tokens,
            output=output_tokens,
            cached=cached_tokens,
            cache_written=cache_write_tokens,
            reasoning=min(thinking_tokens, output_tokens),
        )
        seconds = model.first_token_seconds + output_tokens / model.tokens_per_second
        is_cut = wanted_tokens > cap

        self._caches[workload.conversation] = _CachedPrompt(name, effort, workload.input_tokens, self.now() + seconds)
        self.running[name] = self.running.get(name, 0) + 1
        self.answered += 1
        if is_cut:
            self.cut += 1
        self.dollars += model.price.dollars(usage)
        return Completion(usage, seconds, is_cut, remaining_tokens)

    def end(self, name: str) -> None:
        """Frees the slot of a call that `begin` accepted."""
        self.running[name] -= 1

    def bucket_size(self, name: str) -> float:
        """The most tokens that the model's quota can save up."""
        model = self.models[name]
        return model.tokens_per_minute * model.burst_seconds / 60

    def uncached_tokens(self, workload: Workload, name: str, effort: str | None) -> int:
        return workload.input_tokens - self._cached_tokens(workload, name, effort)

    def _cached_tokens(self, workload: Workload, name: str, effort: str | None) -> int:
        prompt = self._caches.get(workload.conversation)
        if prompt is None or prompt.model != name or prompt.effort != effort:
            return 0
        if self.now() - prompt.answered_at > CACHE_SECONDS:
            return 0
        shared_tokens = prompt.tokens if workload.shared_tokens is None else workload.shared_tokens
        return min(workload.input_tokens, shared_tokens)

    def _charge(self, name: str, tokens: int) -> float:
        """Takes tokens from the model's quota and gives what remains, or raises Throttled."""
        model = self.models[name]
        now = self.now()
        available = self._available_tokens(name, now)
        if tokens > available + _ROUNDING_TOKENS or self.running.get(name, 0) >= model.slots:
            self.throttled += 1
            refill_seconds = max(0.0, tokens - available) * 60 / model.tokens_per_minute
            raise Throttled(refill_seconds, available)
        remaining = available - tokens
        self._levels[name] = _BucketLevel(remaining, now)
        self.tokens_charged += tokens
        return remaining

    def _available_tokens(self, name: str, now: float) -> float:
        size = self.bucket_size(name)
        if math.isinf(size):
            return _UNLIMITED_TOKENS
        level = self._levels.get(name)
        if level is None:
            return size
        model = self.models[name]
        return min(size, level.tokens + (now - level.at) * model.tokens_per_minute / 60)
