"""A model call's retry policy: whether a failed attempt is made again at the same model, and how soon."""

import random

from swarmgate.core.endings import Ending
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.live_gate import LiveGate

FAILURES_MAX = 3  # With those of the caller's SDK, so as many as it would have with no gateway.
ATTEMPTS_MAX = 10  # With the 429s that are not counted as failures.
_FIRST_BACKOFF_SECONDS = 0.4
_BACKOFF_SECONDS_MAX = 8.0


class Retries:
    """Counts one call's failures at one model. A fallback begins with a new count."""

    def __init__(self, rng: random.Random, earlier_failures: int = 0) -> None:
        self._rng = rng
        self._failures = earlier_failures
        self._gate_successes_then: int | None = None  # At this call's last failure.

    def seconds_until_retry(
        self, call: Call, gate: LiveGate, ending: Ending, retry_after_seconds: float | None
    ) -> float | None:
        """Count a failure. Returns how long to back off, or None if the call is not to be tried here again."""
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
