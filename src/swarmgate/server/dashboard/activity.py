"""The recent calls, open tasks and totals of each node. A node's summary of these is its digest."""

import secrets
from collections import defaultdict, deque
from typing import NamedTuple

import msgspec

from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.record import CallRecord, Kind
from swarmgate.dialects.bodies import Json
from swarmgate.runtime.task_tracker import TaskTracker
from swarmgate.server.api.tasks import task_status
from swarmgate.store.base import Store
from swarmgate.telemetry.metrics import Metrics
from swarmgate.telemetry.stories import story_of

ROWS_SHOWN_MAX = 60
TOTALS = ("calls", "dollars", "unpriced_calls", "dollars_saved", "steps")
_RECENT_CALLS_MAX = 500
_PEERS_MAX = 256
_DIGEST_TTL_SECONDS = 5


class _RecentCall(NamedTuple):
    record: CallRecord
    credential_error: str | None


class Activity:
    """Keeps this node's recent calls, and exchanges digests with the other nodes so that any can show them all."""

    def __init__(self, store: Store, task_tracker: TaskTracker, metrics: Metrics, clock: Clock) -> None:
        self._store = store
        self._task_tracker = task_tracker
        self._metrics = metrics
        self._clock = clock
        self._node_id = secrets.token_hex(4)
        # Calls are kept by kind, or a busy tool would push every model call out of sight.
        self._recent: dict[Kind, deque[_RecentCall]] = defaultdict(lambda: deque(maxlen=_RECENT_CALLS_MAX))
        self._peer_digests: ExpiringMap[str, Json] = ExpiringMap(_PEERS_MAX, _DIGEST_TTL_SECONDS)
        store.subscribe("digest", self._on_peer_digest)

    def add_call(self, record: CallRecord, credential_error: str | None = None) -> None:
        self._recent[record.kind].append(_RecentCall(record, credential_error))

    def publish_digest(self) -> None:
        if self._store.nodes > 1:
            self._store.publish("digest", self._node_id, msgspec.json.encode(self._digest("", ROWS_SHOWN_MAX // 4)))

    def digests(self, search: str) -> list[Json]:
        """This node's digest, filtered by `search`, followed by the other nodes' digests as they sent them."""
        peers = (digest for _, digest in self._peer_digests.items(self._clock.now()))
        return [self._digest(search, ROWS_SHOWN_MAX), *peers]

    def _on_peer_digest(self, node_id: str, value: bytes, _: float) -> None:
        self._peer_digests.put(node_id, msgspec.json.decode(value), self._clock.now())

    def _digest(self, search: str, rows_max: int) -> Json:
        def is_wanted(record: CallRecord) -> bool:
            return not search or matches(
                search, record.caller.agent, record.asked, record.deployment, record.caller.task
            )

        calls_by_kind = [[call for call in calls if is_wanted(call.record)] for calls in self._recent.values()]
        tasks = [task for task in self._task_tracker.open_tasks() if matches(search, task.name)]
        return {
            "totals": {name: self._metrics.total(name) for name in TOTALS},
            "tasks": [task_status(task) for task in sorted(tasks, key=lambda task: task.name)[:rows_max]],
            # Each kind of call gets an equal share of the rows.
            "calls": [_call_row(*call) for calls in calls_by_kind for call in calls[-rows_max // len(calls_by_kind) :]],
        }


def matches(search: str, *names: str) -> bool:
    """Whether one of the names contains `search`, which must be in lower case."""
    return any(search in name.lower() for name in names)


def _call_row(record: CallRecord, credential_error: str | None) -> Json:
    return {
        "ended_at": record.started_at + record.duration_seconds,
        "agent": record.caller.agent,
        "task": record.caller.task,
        "asked": record.asked,
        "served_by": record.served_by,
        "deployment": record.deployment,
        "priority": str(record.priority),
        "queued_seconds": record.queued_seconds,
        "stepped": bool(record.step),
        "outcome": record.outcome,
        "story": story_of(record, credential_error),
    }
