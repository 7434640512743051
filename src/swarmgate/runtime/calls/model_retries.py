"""A model call's retry policy: whether a failed attempt is made again at the same model, and how soon."""

import random

from swarmgate.core.endings import Ending
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.model_choice import ModelChoice

FAILURES_MAX = 3  # With those of the caller's SDK, so as many as it would have with no gateway.
ATTEMPTS_MAX = 10  # With the 429s that are not counted as failures.
_FIRST_BACKOFF_SECONDS = 0.4
_BACKOFF_SECONDS_MAX = 8.0


class Retries:
    """Counts one call's failures. Each fallback begins with a new count."""

    def __init__(self, call: Call, rng: random.Random) -> None:
        self._call = call
        self._rng = rng
        self._fallbacks_taken = 0
        self._failures = call.caller.earlier_attempts
        self._gate_successes_then: int | None = None  # At this call's last failure.

    def seconds_until_next(
        self, choice: ModelChoice, ending: Ending, retry_after_seconds: float | None
    ) -> float | None:
        """Count a failure. Returns how long to back off, or None if the call is not to be tried here again."""
        call = self._call
        gate = choice.entry.gate
        if choice.fallbacks_taken != self._fallbacks_taken:
            self._fallbacks_taken = choice.fallbacks_taken
            self._failures = 0
            self._gate_successes_then = None
        others_get_through = self._gate_successes_then not in (None, gate.successes)
        self._gate_successes_then = gate.successes
        # A 429 says nothing against a call while others get through. It only lost a race.
        if not (ending is Ending.THROTTLED and others_get_through):
            self._failures += 1
        if self._failures >= FAILURES_MAX or call.record.attempts >= ATTEMPTS_MAX or gate.is_down:
            return None
        least_seconds = retry_after_seconds or 0.0
        if ending is Ending.THROTTLED:  # The gate is paused for that long, and the call waits there in its old place.
            return 0.0 if least_seconds < call.wait_seconds_left else None
        doubled: float = _FIRST_BACKOFF_SECONDS * 2 ** (call.record.attempts - 1)
        seconds = max(least_seconds, min(_BACKOFF_SECONDS_MAX, doubled * self._rng.uniform(0.5, 1)))
        return seconds if seconds < call.wait_seconds_left and gate.spend_retry() else None
