"""The recent calls, open tasks and totals of all nodes, as any one of them can show them.

Each node sends its totals every second, in its digest. Rows are sent only when a node asks for them, so that a search
reaches all that the others hold. Nodes of the first release neither ask nor answer: their digests carry a few rows,
and so do ours while such a node is heard.
"""

import asyncio
from collections import defaultdict, deque

import msgspec

from swarmgate.core.clock import Clock
from swarmgate.core.record import CallRecord, Kind
from swarmgate.dialects.bodies import Json
from swarmgate.runtime.peer_reports import PeerReports
from swarmgate.runtime.task_tracker import TaskTracker
from swarmgate.server.api.tasks import biggest_first, task_status
from swarmgate.server.dashboard.peer_questions import PeerQuestions
from swarmgate.server.dashboard.rows import ROWS_SHOWN_MAX, matches
from swarmgate.server.dashboard.tasks import TaskFinder
from swarmgate.store.base import Store
from swarmgate.telemetry.metrics import Metrics
from swarmgate.telemetry.stories import story_of

_TOTALS = ("calls", "dollars", "unpriced_calls", "dollars_saved", "steps")
_RECENT_CALLS_MAX = 500
_DIGEST_ROWS_MAX = 15
_DIGEST_TTL_SECONDS = 5


class Activity:
    """Keeps this node's recent calls, and joins them and its tasks with those of the other nodes."""

    def __init__(self, store: Store, task_tracker: TaskTracker, metrics: Metrics, clock: Clock) -> None:
        self._store = store
        self._task_tracker = task_tracker
        self._metrics = metrics
        self._tasks = TaskFinder(store, task_tracker, clock)
        self._questions = PeerQuestions(store, "find-calls", self._answer_search)
        # Calls are kept by kind, or a busy tool would push every model call out of sight.
        self._recent: dict[Kind, deque[CallRecord]] = defaultdict(lambda: deque(maxlen=_RECENT_CALLS_MAX))
        self._digests: PeerReports[Json] = PeerReports(
            store, clock, "digest", decode=msgspec.json.decode, ttl_seconds=_DIGEST_TTL_SECONDS
        )

    def note_began(self, record: CallRecord) -> None:
        self._tasks.log.note_began(record)

    def note_ended(self, record: CallRecord) -> None:
        self._recent[record.kind].append(record)
        self._tasks.log.note_ended(record)

    def keep_open_tasks(self) -> None:
        self._tasks.log.keep_open_tasks()

    def publish_digest(self) -> None:
        if self._store.nodes == 1:
            return
        digest = {"totals": self._own_totals(), "answers": True, "tasks": [], "calls": []}
        if self._digests_of_older_nodes():
            tasks = biggest_first(self._task_tracker.open_tasks(), _DIGEST_ROWS_MAX)
            digest["tasks"] = [task_status(task) for task in tasks]
            digest["calls"] = self._own_calls("", _DIGEST_ROWS_MAX)["rows"]
        self._digests.publish(msgspec.json.encode(digest))

    def answering_peers(self) -> int:
        """How many other nodes should answer a question."""
        return self._store.nodes - 1 - len(self._digests_of_older_nodes())

    async def find(self, search: str) -> Json:
        """The totals, and the tasks and calls in one of whose names `search` occurs."""
        older = self._digests_of_older_nodes()
        peers = self.answering_peers()
        tasks, answers = await asyncio.gather(
            self._tasks.find(search, peers, [task for digest in older for task in digest["tasks"]]),
            self._questions.ask(search.encode(), peers),
        )
        found = [self._own_answer(search), *map(msgspec.json.decode, answers)]
        totals = {node: digest["totals"] for node, digest in self._digests.by_node().items()}
        totals |= {each["node"]: each["totals"] for each in found}
        for digest in older:
            rows = [row for row in digest["calls"] if matches(search, row["agent"], row["asked"], row["task"])]
            found.append({"rows": rows, "count": len(rows)})
        calls = sorted((row for each in found for row in each["rows"]), key=lambda row: -row["ended_at"])
        shown = calls[:ROWS_SHOWN_MAX]
        return {
            # A node of the first release does not count unpriced calls.
            "totals": {name: sum(each.get(name, 0) for each in totals.values()) for name in _TOTALS},
            "tasks": tasks.rows,
            "tasks_hidden": tasks.hidden,
            "calls": shown,
            "calls_hidden": sum(each["count"] for each in found) - len(shown),
            "nodes_silent": max(0, peers - min(tasks.answers, len(answers))),
        }

    def _own_totals(self) -> dict[str, float]:
        return {name: self._metrics.total(name) for name in _TOTALS}

    def _own_calls(self, search: str, rows_max: int) -> Json:
        """Each kind of call gets an equal share of the rows."""
        by_kind = [[call for call in calls if _is_found(call, search)] for calls in self._recent.values()]
        by_kind = [calls for calls in by_kind if calls]
        rows = [_call_row(call) for calls in by_kind for call in calls[-rows_max // len(by_kind) :]]
        return {"rows": rows, "count": sum(map(len, by_kind))}

    def _own_answer(self, search: str) -> Json:
        return {"node": self._digests.node_id, "totals": self._own_totals(), **self._own_calls(search, ROWS_SHOWN_MAX)}

    def _answer_search(self, search: bytes) -> bytes:
        return msgspec.json.encode(self._own_answer(search.decode()))

    def _digests_of_older_nodes(self) -> list[Json]:
        return [digest for digest in self._digests.by_node().values() if "answers" not in digest]


def _is_found(record: CallRecord, search: str) -> bool:
    caller = record.caller
    places = (record.asked, record.served_by, record.deployment, record.gate, record.waited_at)
    # Nearly any short run of digits or of the letters a to f is part of some id.
    return search == record.id or matches(search, caller.agent, caller.task, caller.team, caller.key, *places)


def _call_row(record: CallRecord) -> Json:
    return {
        "id": record.id,
        "ended_at": record.started_at + record.duration_seconds,
        "key": record.caller.key,
        "team": record.caller.team,
        "agent": record.caller.agent,
        "task": record.caller.task,
        "asked": record.asked,
        "served_by": record.served_by,
        "deployment": record.deployment,
        "priority": str(record.priority),
        "queued_seconds": record.queued_seconds,
        "waited_at": record.waited_at,
        "stepped": bool(record.step),
        "outcome": record.outcome,
        "status": record.status,
        "story": story_of(record),
    }
