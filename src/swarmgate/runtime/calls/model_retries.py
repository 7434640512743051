"""A model call's retry policy: whether a failed attempt is made again, where, and how soon."""

import random

from swarmgate.core.endings import Ending
from swarmgate.core.health.attempts import EXCUSED, LIMITED, Fate
from swarmgate.core.health.breaker import LASTING
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.model_choice import ModelChoice
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.pool import Deployment

FAILURES_MAX = 3  # As many attempts as an SDK makes by default.
_FIRST_BACKOFF_SECONDS = 0.5
_BACKOFF_SECONDS_MAX = 8.0


class Retries:
    """Counts one call's failures. Each fallback begins with a new count."""

    def __init__(self, call: Call, choice: ModelChoice, rng: random.Random) -> None:
        self._call = call
        self._choice = choice
        self._rng = rng
        self._fallbacks_taken = 0
        self._errors = 0
        self._throttles = 0
        self._backoffs = call.caller.earlier_attempts

    def prepare_another(
        self, failed: Deployment, ending: Ending, fate: Fate, retry_after_seconds: float | None
    ) -> bool:
        """Count a failure, and point the choice at what comes next. Returns False if the call has nowhere to go."""
        if not self._call.scheduler.enforces:
            return False
        choice = self._choice
        seconds = self._seconds_until_next(failed.gate, ending, fate, retry_after_seconds)
        has_somewhere_to_go = choice.deployments.note_failure(failed, ending, seconds)
        if not has_somewhere_to_go:
            return choice.fall_back()
        is_only_busy = ending is Ending.THROTTLED and seconds is not None
        if is_only_busy and self._throttles >= FAILURES_MAX and choice.has_fallback:
            return choice.deployments.has_untried or choice.fall_back(may_return=True)
        return True

    def _seconds_until_next(
        self, gate: LiveGate, ending: Ending, fate: Fate, retry_after_seconds: float | None
    ) -> float | None:
        """How long to back off from this deployment, or None if the call is not to be tried there again."""
        if self._choice.fallbacks_taken != self._fallbacks_taken:
            self._fallbacks_taken = self._choice.fallbacks_taken
            self._errors = 0
            self._throttles = 0
            self._backoffs = 0
        # A 429 that the gate has explained is not the call's own. The gate holds it, in its old place.
        seconds = retry_after_seconds or (0.0 if fate is LIMITED else self._next_backoff())
        if ending in LASTING or seconds >= self._call.wait_seconds_left:
            return None
        may_retry = self._count_throttle(gate) if ending is Ending.THROTTLED else self._count_error(gate, fate)
        return seconds if may_retry else None

    def _count_throttle(self, gate: LiveGate) -> bool:
        """A rate limit passes, so a call waits for as long as its caller will, unless it alone is being refused."""
        self._throttles += 1
        return not gate.is_refused_alone(self._choice.origin)

    def _count_error(self, gate: LiveGate, fate: Fate) -> bool:
        self._errors += 1
        # Once the caller's SDK is retrying, ours would multiply with its own.
        is_sdk_retrying = self._call.caller.earlier_attempts > 0 and not self._choice.fallbacks_taken
        if self._errors >= FAILURES_MAX or is_sdk_retrying or fate is EXCUSED or gate.is_down:
            return False
        return gate.spend_retry()

    def _next_backoff(self) -> float:
        """As the SDKs back off, so that a stray error delays a call no more than it would with no gateway."""
        seconds = min(_BACKOFF_SECONDS_MAX, _FIRST_BACKOFF_SECONDS * 2.0 ** min(self._backoffs, 10))
        self._backoffs += 1
        return seconds * self._rng.uniform(0.7, 0.9)
