"""A model call's retry policy: whether a failed attempt is made again at the same model, and how soon."""

import random

from swarmgate.core.endings import Ending
from swarmgate.core.health.attempts import EXCUSED, LIMITED, Fate
from swarmgate.core.health.breaker import LASTING
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.model_choice import ModelChoice

FAILURES_MAX = 3  # As many attempts as an SDK makes by default.
_FIRST_BACKOFF_SECONDS = 0.5
_BACKOFF_SECONDS_MAX = 8.0


class Retries:
    """Counts one call's failures. Each fallback begins with a new count."""

    def __init__(self, call: Call, rng: random.Random) -> None:
        self.could_have_waited = False  # It was told to go to a fallback only because that may be sooner.
        self._call = call
        self._rng = rng
        self._fallbacks_taken = 0
        self._errors = 0
        self._throttles = 0
        self._backoffs = call.caller.earlier_attempts

    def seconds_until_next(
        self, choice: ModelChoice, ending: Ending, fate: Fate, retry_after_seconds: float | None
    ) -> float | None:
        """Count a failure. Returns how long to back off, or None if the call is not to be tried here again."""
        self.could_have_waited = False
        if choice.fallbacks_taken != self._fallbacks_taken:
            self._fallbacks_taken = choice.fallbacks_taken
            self._errors = 0
            self._throttles = 0
            self._backoffs = 0
        # A 429 that the gate has explained is not the call's own. The gate holds it, in its old place.
        seconds = retry_after_seconds or (0.0 if fate is LIMITED else self._next_backoff())
        if ending in LASTING or seconds >= self._call.wait_seconds_left:
            return None
        may_retry = self._count_throttle(choice) if ending is Ending.THROTTLED else self._count_error(choice, fate)
        return seconds if may_retry else None

    def _count_throttle(self, choice: ModelChoice) -> bool:
        """A rate limit passes, so a call waits for as long as its caller will, unless it alone is being refused."""
        self._throttles += 1
        if choice.entry.gate.is_refused_alone(choice.origin):
            return False
        self.could_have_waited = choice.has_fallback and self._throttles >= FAILURES_MAX
        return not self.could_have_waited

    def _count_error(self, choice: ModelChoice, fate: Fate) -> bool:
        self._errors += 1
        gate = choice.entry.gate
        # Once the caller's SDK is retrying, ours would multiply with its own.
        is_sdk_retrying = self._call.caller.earlier_attempts > 0 and not choice.fallbacks_taken
        if self._errors >= FAILURES_MAX or is_sdk_retrying or fate is EXCUSED or gate.is_down:
            return False
        return gate.spend_retry()

    def _next_backoff(self) -> float:
        """As the SDKs back off, so that a stray error delays a call no more than it would with no gateway."""
        seconds = min(_BACKOFF_SECONDS_MAX, _FIRST_BACKOFF_SECONDS * 2.0 ** min(self._backoffs, 10))
        self._backoffs += 1
        return seconds * self._rng.uniform(0.7, 0.9)
