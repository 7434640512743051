"""What each deployment holds of one conversation's prompt, in a replay."""

from typing import NamedTuple

from swarmgate.core.conversations import CACHE_TTL_SECONDS
from swarmgate.sim.replay.recorded import RecordedCall


class Route(NamedTuple):
    """Where a call is sent, and with what effort. A cache is of use only to a call on the same route."""

    model: str
    effort: str
    deployment: str


class _CachedPrompt(NamedTuple):
    tokens: int
    expires_at: float


class PromptCaches:
    """Says how much of each call of a conversation is read from the cache, wherever the replay sends it."""

    def __init__(self, models_that_cache: set[str]) -> None:
        self._models_that_cache = models_that_cache  # Those of which some recorded call read from a cache.
        self._prompts: dict[Route, _CachedPrompt] = {}
        self._last_route: Route | None = None
        self._last_call: RecordedCall | None = None

    def cached_tokens(self, call: RecordedCall, route: Route, now: float) -> int:
        last_call = self._last_call
        if last_call is None:
            return call.cached_tokens  # A conversation's first call is as warm as it was recorded.
        prompt = self._prompts.get(route)
        if prompt is None or now >= prompt.expires_at:
            return 0
        if self._was_moved(call, last_call):
            # It was recorded cold because of a move, which this config may not have made.
            return min(call.input_tokens, max(call.cached_tokens, prompt.tokens))
        if route == self._last_route:
            return call.cached_tokens
        return min(call.cached_tokens, prompt.tokens)  # It has come back, with turns that this deployment never saw.

    def note_answer(self, call: RecordedCall, route: Route, now: float, cache_seconds: float | None = None) -> None:
        """`cache_seconds` is how long the model keeps a prompt, if that is not the usual time."""
        last_route = self._last_route
        if last_route and (last_route.model, last_route.effort) != (route.model, route.effort):
            self._prompts.clear()
        self._prompts[route] = _CachedPrompt(call.input_tokens, now + (cache_seconds or CACHE_TTL_SECONDS))
        self._last_route = route
        self._last_call = call

    def _was_moved(self, call: RecordedCall, last_call: RecordedCall) -> bool:
        """Whether the recording has it at another deployment than its last turn, of a model that caches."""
        is_same_model = call.served_by == last_call.served_by
        return is_same_model and call.deployment != last_call.deployment and call.served_by in self._models_that_cache
