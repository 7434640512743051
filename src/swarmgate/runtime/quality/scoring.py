"""Turns a score into outcomes, and brings those to this node's learning, to its ledger and to the other nodes."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec
from xxhash import xxh3_64_hexdigest

from swarmgate.core.clock import Clock
from swarmgate.core.quality.learning import KEPT_SECONDS, LearnedLosses
from swarmgate.core.quality.outcomes import Group, Outcome, ScoreReceipt, ScoreRequest, Work, outcome_of
from swarmgate.core.record import started_at_of
from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.runtime.quality.finder import ANSWER_SECONDS, CallFinder
from swarmgate.store.base import Store

SCORES_AT_ONCE_MAX = 1_000
SNAPSHOT_SECONDS = 10.0
# A snapshot is up to 50 kB, and the store's stream holds thousands of messages. So one waits until this much is new.
_NEW_SHARE_FOR_SNAPSHOT = 0.05
_TOPIC = "outcomes"
_Message = tuple[Group, list[Outcome]]


class Scoring:
    """Each new outcome goes to the other nodes at once, and each of them writes it to its own ledger.

    For a node that starts later, the store also keeps a snapshot of each group, which lacks at most its latest few.
    """

    def __init__(self, losses: LearnedLosses, store: Store, clock: Clock) -> None:
        self.finder = CallFinder(store, clock)
        self.observers: list[Callable[[Group, Outcome], None]] = []  # Each hears of every outcome that is news.
        self._losses = losses
        self._store = store
        self._wall = clock.wall
        self._scores_at_once = 0
        self._new_since_snapshot: Counter[Group] = Counter()
        self._next_snapshot: asyncio.TimerHandle | None = None
        store.subscribe(_TOPIC, self._on_outcomes_elsewhere)

    async def score(self, key: str, request: ScoreRequest) -> ScoreReceipt:
        """`key` is the name of the gateway key that gives the score. Raises BadCall or Refusal."""
        _check(request)
        if self._scores_at_once >= SCORES_AT_ONCE_MAX:
            raise Refusal(Reason.QUEUE_FULL, f"{SCORES_AT_ONCE_MAX:,} scores are being looked up. Retry shortly.", 1)
        self._scores_at_once += 1
        try:
            found, is_complete = await self.finder.find(key, request)
        finally:
            self._scores_at_once -= 1
        if not found.any_call:
            raise _not_found(request, is_complete)
        self.score_work(request, found.works)
        return ScoreReceipt(len(found.works), complete=is_complete or bool(request.call))

    def score_work(self, request: ScoreRequest, works: Iterable[Work]) -> None:
        """For whoever knows the calls already."""
        for work in works:
            outcome = outcome_of(request, work, self._wall())
            self._take(work.group, [outcome])
            if self._store.shared:
                self._store.publish(_TOPIC, "new", msgspec.msgpack.encode((work.group, [outcome])))
                self._plan_snapshot(work.group)

    def restore(self, outcomes: Iterable[tuple[Group, Outcome]]) -> None:
        """Take up the outcomes of earlier runs, the oldest first."""
        now = self._wall()
        for group, outcome in outcomes:
            self._losses.add(group, [outcome], now)
            if self._store.shared:  # It may have been emptied meanwhile.
                self._plan_snapshot(group)

    async def close(self) -> None:
        self._publish_snapshots()
        await self.finder.close()

    def _take(self, group: Group, outcomes: list[Outcome]) -> None:
        for outcome in self._losses.add(group, outcomes, self._wall()):
            for observer in self.observers:
                observer(group, outcome)

    def _on_outcomes_elsewhere(self, name: str, value: bytes, seconds_left: float) -> None:
        self._take(*msgspec.msgpack.decode(value, type=_Message))

    def _plan_snapshot(self, group: Group) -> None:
        self._new_since_snapshot[group] += 1
        if self._next_snapshot is None:
            self._next_snapshot = asyncio.get_running_loop().call_later(SNAPSHOT_SECONDS, self._publish_snapshots)

    def _publish_snapshots(self) -> None:
        if self._next_snapshot:
            self._next_snapshot.cancel()
            self._next_snapshot = None
        for group, new_count in list(self._new_since_snapshot.items()):
            outcomes = self._losses.outcomes_of(group)
            if new_count < _NEW_SHARE_FOR_SNAPSHOT * len(outcomes):
                continue
            del self._new_since_snapshot[group]
            if outcomes:
                name = xxh3_64_hexdigest(msgspec.msgpack.encode(group))
                self._store.publish(_TOPIC, name, msgspec.msgpack.encode((group, outcomes)), KEPT_SECONDS)


def _check(request: ScoreRequest) -> None:
    if (request.call is None) == (request.task is None) or not (request.call or request.task):
        raise BadCall("A score is for either a `call` or a `task`.")
    if request.call and started_at_of(request.call) is None:
        raise BadCall(f"No call has the id {request.call[:40]!r}. Use the `x-swarmgate-call` header of its reply.", 404)


def _not_found(request: ScoreRequest, is_complete: bool) -> Exception:
    """Another key's call gets the same answer as one that never was, so that no key learns of another's work."""
    subject = f"with the id {request.call}" if request.call else f"in a task named {(request.task or '')[:200]!r}"
    if is_complete:
        return BadCall(f"This key has made no call {subject}, or the ledger no longer holds it.", 404)
    message = f"No call {subject} was found, but a node, its ledger or the store could not be asked. Retry."
    return Refusal(Reason.UNAVAILABLE, message, ANSWER_SECONDS)
