"""What a replay does with calls that did not end well, even after their retries.

Another config might have answered them, so they are work like any other. But a refused call has no token counts.
It borrows those of an answered call like it, which is drawn at random so that sizes stay as varied as they were.
"""

import random
from collections import defaultdict
from collections.abc import Hashable

from swarmgate.core.refusal import Reason
from swarmgate.sim.replay.recorded import RecordedCall, Recording

INVALID = "were rejected as invalid, as they would be under any config"
CANCELLED = "were cancelled before they were sent"
NOTHING_ALIKE = "were never answered, and no answered call shows their size"


def settle_unanswered(recording: Recording) -> None:
    """Give each such call a size or leave it out, and count which."""
    unanswered = [call for call in recording.calls if call.outcome != "ok"]
    if not unanswered:
        return
    answered: dict[Hashable, list[RecordedCall]] = defaultdict(list)
    wanted = {likeness for call in unanswered for likeness in _likenesses(call)}
    for call in recording.calls:
        if call.outcome == "ok":
            for likeness in wanted.intersection(_likenesses(call)):
                answered[likeness].append(call)
    rng = random.Random(0)

    def is_kept(call: RecordedCall) -> bool:
        alike = next(filter(None, map(answered.get, _likenesses(call))), None)
        if call.outcome == "rejected":
            recording.left_out[INVALID] += 1
        elif _has_used_something(call):
            recording.unfinished += 1
            return True
        elif call.outcome == Reason.CANCELLED and call.deadline_seconds is None:
            recording.left_out[CANCELLED] += 1
        elif alike is None:
            recording.left_out[NOTHING_ALIKE] += 1
        else:
            _size_like(call, rng.choice(alike))
            recording.estimated += 1
            return True
        return False

    recording.calls = [call for call in recording.calls if call.outcome == "ok" or is_kept(call)]


def _has_used_something(call: RecordedCall) -> bool:
    if call.kind == "tool":
        return call.was_sent and call.status != 429
    return call.input_tokens > 0


def _likenesses(call: RecordedCall) -> tuple[Hashable, ...]:
    """From the closest to the loosest."""
    kind = call.kind
    return (
        (kind, call.model, call.asked_effort, call.agent),
        (kind, call.model, call.asked_effort),
        (kind, call.model),
        kind,
    )


def _size_like(call: RecordedCall, other: RecordedCall) -> None:
    call.input_tokens = call.forecast_tokens or other.input_tokens
    scale = call.input_tokens / max(1, other.input_tokens)
    call.cached_tokens = int(other.cached_tokens * scale)
    call.cache_write_tokens = int(other.cache_write_tokens * scale)
    call.output_tokens = min(other.output_tokens, call.cap or other.output_tokens)
    call.reasoning_tokens = min(other.reasoning_tokens, call.output_tokens)
    call.effort = other.effort
    call.served_by = other.served_by
    call.deployment = other.deployment
    call.served_seconds = other.served_seconds
