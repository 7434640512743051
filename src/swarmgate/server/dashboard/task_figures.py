"""What each task has done on this node, for as long as the node remembers the task."""

from collections.abc import Iterator

from msgspec import Struct, field

from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.record import CallRecord
from swarmgate.core.tasks import TASK_TTL_SECONDS
from swarmgate.runtime.task_tracker import TaskTracker
from swarmgate.server.dashboard.rows import matches

TASKS_KEPT_MAX = 10_000
NAMES_KEPT_MAX = 16  # Of a task's agents, and of its gates.

TaskKey = tuple[str, str]  # Its owner and its name.


class TaskFigures(Struct):
    """Of a task's calls and its descendants', whether open or ended. `agents` and `gates` are the latest."""

    began_at: float
    team: str = ""
    calls: int = 0
    dollars: float = 0.0
    unpriced_calls: int = 0
    agents: list[str] = field(default_factory=list)
    gates: list[str] = field(default_factory=list)

    def add_call(self, record: CallRecord) -> None:
        self.began_at = min(self.began_at, record.started_at)
        self.team = self.team or record.caller.team
        self.calls += 1
        self.dollars += record.dollars or 0.0
        self.unpriced_calls += record.unpriced
        _keep(self.agents, record.caller.agent)
        _keep(self.gates, record.gate)

    def add(self, other: "TaskFigures") -> None:
        self.began_at = min(self.began_at, other.began_at)
        self.team = self.team or other.team
        self.calls += other.calls
        self.dollars += other.dollars
        self.unpriced_calls += other.unpriced_calls
        for agent in other.agents:
            _keep(self.agents, agent)
        for gate in other.gates:
            _keep(self.gates, gate)


class TaskLog:
    """Adds up each task's calls as they end. Open calls are only held, and are read when somebody asks."""

    def __init__(self, tracker: TaskTracker, clock: Clock) -> None:
        self._tracker = tracker
        self._now = clock.now
        self._open_calls: dict[str, CallRecord] = {}  # By id.
        self._ended: ExpiringMap[TaskKey, TaskFigures] = ExpiringMap(TASKS_KEPT_MAX, TASK_TTL_SECONDS)

    def note_began(self, record: CallRecord) -> None:
        self._open_calls[record.id] = record

    def note_ended(self, record: CallRecord) -> None:
        self._open_calls.pop(record.id, None)
        if not record.caller.task:
            return
        now = self._now()
        for key in self._tasks_of(record):
            figures = self._ended.get(key, now) or TaskFigures(record.started_at)
            figures.add_call(record)
            self._ended.put(key, figures, now)

    def keep_open_tasks(self) -> None:
        """Call this regularly, since one call may last longer than an idle task is remembered."""
        now = self._now()
        for task in self._tracker.open_tasks():
            if figures := self._ended.get((task.key, task.name), now):
                self._ended.put((task.key, task.name), figures, now)

    def open_calls_of(self, keys: list[TaskKey]) -> dict[TaskKey, list[CallRecord]]:
        calls: dict[TaskKey, list[CallRecord]] = {key: [] for key in keys}
        roots = {name.partition("/")[0] for _, name in keys}
        for record in self._open_calls.values():
            if record.caller.task.partition("/")[0] in roots:
                for key in calls.keys() & self._tasks_of(record):
                    calls[key].append(record)
        return calls

    def tasks_with_open_call(self, search: str) -> set[TaskKey]:
        """Those with an open call whose agent, team or gate matches."""
        return {
            key
            for record in self._open_calls.values()
            if matches(search, record.caller.agent, record.caller.team, record.asked, record.gate)
            for key in self._tasks_of(record)
        }

    def ended(self, key: TaskKey) -> TaskFigures | None:
        return self._ended.get(key, self._now())

    def _tasks_of(self, record: CallRecord) -> Iterator[TaskKey]:
        owner = self._tracker.owner_of(record.caller)
        return ((owner, name) for name in and_ancestors(record.caller.task))


def and_ancestors(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]


def _keep(names: list[str], name: str) -> None:
    if name and name not in names:
        names.append(name)
        del names[:-NAMES_KEPT_MAX]
