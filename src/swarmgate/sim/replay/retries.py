"""Finds the rows of a ledger that are tries of one call, and folds them into one.

An SDK that gets an error sends its call again, and the gateway records each try as a call. The folded call arrives
when its first try did, and has the answer of its last. So the work counts once, and the back-off is no pause.

A row is taken for a retry of an earlier one that failed, if both have the same caller and the same prompt:

1. Most SDKs number their retries, so each number is first joined to the one before it.
2. Other SDKs do not, and a program's own loop begins again at zero. So what is left is then joined by time alone.

Older ledgers, leases and tools have no hash of the prompt. There the caller and its settings have to do.
"""

from collections import defaultdict, deque
from collections.abc import Hashable

from swarmgate.core.refusal import Reason
from swarmgate.sim.replay.recorded import RecordedCall

RETRY_SECONDS_MAX = 120.0  # Longer than any SDK rests between two tries.
# SDKs do not retry these, so only the same prompt shows that a program has.
_FINAL_OUTCOMES = ("rejected", Reason.BUDGET, Reason.CANCELLED, Reason.TOO_LARGE, Reason.PRUNED)


def fold_retries(rows: list[RecordedCall]) -> list[RecordedCall]:
    """Takes and gives calls in order of time. It changes the rows that it keeps."""
    return _fold(_fold(rows, by_number=True), by_number=False)


def _fold(rows: list[RecordedCall], *, by_number: bool) -> list[RecordedCall]:
    calls: list[RecordedCall] = []
    # By what a retry would look like: the places in `calls` of those whose latest try has failed.
    failed: dict[Hashable, deque[int]] = defaultdict(deque)
    for row in rows:
        likeness = _likeness(row)
        candidates = failed.get((likeness, row.sdk_retries if by_number else None))
        place = _take_earlier_try(candidates, calls, row, by_number=by_number) if candidates else None
        if place is None:
            place = len(calls)
            calls.append(row)
        else:
            first_try = calls[place]
            row.at = first_try.at
            row.deadline_seconds = first_try.deadline_seconds  # It counts from the arrival.
            calls[place] = row
        if _may_be_retried(row):
            failed[likeness, row.sdk_retries + 1 if by_number else None].append(place)
    return calls


def _take_earlier_try(
    candidates: deque[int], calls: list[RecordedCall], row: RecordedCall, *, by_number: bool
) -> int | None:
    while candidates and row.at - _ended_at(calls[candidates[0]]) > RETRY_SECONDS_MAX:
        candidates.popleft()
    for place in candidates:
        # The gateway may notice that a caller has left only after its retry has come. The number settles that.
        if by_number or 0 <= row.at - _ended_at(calls[place]) <= RETRY_SECONDS_MAX:
            candidates.remove(place)
            return place
    return None


def _ended_at(call: RecordedCall) -> float:
    return call.at if call.ended_at is None else call.ended_at


def _likeness(call: RecordedCall) -> Hashable:
    # A task may be named after its conversation, and each try of a first turn begins a new conversation.
    task = "" if call.task == call.conversation else call.task
    request = call.request_hash or (call.cap, call.asked_effort)
    return call.kind, call.key, call.account, call.agent, task, call.model, call.priority, request


def _may_be_retried(call: RecordedCall) -> bool:
    if call.outcome == "ok":
        return False
    if call.kind == "tool" and call.was_sent and call.status != 429:
        return False  # The tool may have done the work, so a second sending is more load.
    return bool(call.request_hash) or call.outcome not in _FINAL_OUTCOMES
