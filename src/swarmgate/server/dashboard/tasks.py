"""The open tasks of all nodes, the biggest first.

A task's calls may be anywhere, and it may match a search on one node alone. So the nodes are asked twice: which of
their open tasks match, and then what they know of those that have been chosen.
"""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from swarmgate.core.clock import Clock
from swarmgate.core.prices import known_dollars
from swarmgate.core.tasks import TaskState
from swarmgate.dialects.bodies import Json
from swarmgate.runtime.task_tracker import TaskTracker
from swarmgate.server.api.tasks import TaskStatus, biggest_first, task_status
from swarmgate.server.dashboard.peer_questions import PeerQuestions
from swarmgate.server.dashboard.rows import ROWS_SHOWN_MAX, matches
from swarmgate.server.dashboard.task_figures import TaskFigures, TaskKey, TaskLog, and_ancestors
from swarmgate.store.base import Store

CANDIDATES_MAX = 1_000  # From one node. Its further tasks are only counted.


class _Candidate(NamedTuple):
    """An open task that matches the search, with its size on one node."""

    key: TaskKey
    open_calls: int
    ended_calls: int


class _Candidates(Struct):
    biggest: list[_Candidate]
    others: int


class _Part(Struct):
    """What one node knows of a task. It has no `status` where the task has no call open."""

    key: TaskKey
    status: TaskStatus | None
    figures: TaskFigures | None

    @property
    def open_calls(self) -> int:
        return self.status["waiting"] + self.status["running"] if self.status else 0


class FoundTasks(NamedTuple):
    rows: list[Json]
    hidden: int
    answers: int  # The other nodes that were heard.


class TaskFinder:
    """Finds tasks by their name, owner, team, agents or gates, and answers the other nodes' searches."""

    def __init__(self, store: Store, tracker: TaskTracker, clock: Clock) -> None:
        self.log = TaskLog(tracker, clock)
        self._tracker = tracker
        self._wall = clock.wall
        self._search_questions = PeerQuestions(store, "find-tasks", self._answer_search)
        self._parts_questions = PeerQuestions(store, "describe-tasks", self._answer_parts)

    async def find(self, search: str, peers: int, of_older_nodes: list[TaskStatus]) -> FoundTasks:
        """Nodes of the first release answer no question, so their tasks are those that they have sent unasked."""
        older = [_Part((task["owner"], task["name"]), task, None) for task in of_older_nodes]
        answers = await self._search_questions.ask(search.encode(), peers)
        found = [self._candidates(search), *(msgspec.json.decode(each, type=_Candidates) for each in answers)]
        candidates = [candidate for each in found for candidate in each.biggest]
        candidates += [_Candidate(part.key, part.open_calls, 0) for part in older if matches(search, *part.key)]
        keys, hidden = _choose(candidates)
        parts = [*self._parts(keys), *(part for part in older if part.key in keys)]
        for answer in await self._parts_questions.ask(msgspec.json.encode(keys), len(answers) if keys else 0):
            parts += msgspec.json.decode(answer, type=list[_Part])
        rows = [self._row([part for part in parts if part.key == key]) for key in keys]
        return FoundTasks(_as_tree(filter(None, rows)), hidden + sum(each.others for each in found), len(answers))

    def _answer_search(self, search: bytes) -> bytes:
        return msgspec.json.encode(self._candidates(search.decode()))

    def _answer_parts(self, keys: bytes) -> bytes:
        return msgspec.json.encode(self._parts(msgspec.json.decode(keys, type=list[TaskKey])))

    def _candidates(self, search: str) -> _Candidates:
        tasks = self._tracker.open_tasks()
        if search:
            found_by_call = self.log.tasks_with_open_call(search)
            tasks = [task for task in tasks if (task.key, task.name) in found_by_call or self._is_found(task, search)]
        biggest = biggest_first(tasks, CANDIDATES_MAX)
        return _Candidates([self._candidate(task) for task in biggest], len(tasks) - len(biggest))

    def _is_found(self, task: TaskState, search: str) -> bool:
        ended = self.log.ended((task.key, task.name))
        earlier_names = (ended.team, *ended.agents, *ended.gates) if ended else ()
        return matches(search, task.key, task.name, *earlier_names)

    def _candidate(self, task: TaskState) -> _Candidate:
        ended = self.log.ended((task.key, task.name))
        return _Candidate((task.key, task.name), task.open_calls, ended.calls if ended else 0)

    def _parts(self, keys: list[TaskKey]) -> list[_Part]:
        open_tasks = {(task.key, task.name): task for task in self._tracker.open_tasks()}
        open_calls = self.log.open_calls_of(keys)
        parts = []
        for key in keys:
            figures = TaskFigures(self._wall())
            if ended := self.log.ended(key):
                figures.add(ended)
            for record in open_calls[key]:
                figures.add_call(record)
            parts.append(_Part(key, task_status(open_tasks[key]) if key in open_tasks else None, figures))
        return parts

    def _row(self, parts: list[_Part]) -> Json | None:
        """None for a task whose last call has ended since it was chosen."""
        statuses = [part.status for part in parts if part.status]
        if not statuses:
            return None
        now = self._wall()
        figures = TaskFigures(now)
        for part in parts:
            figures.add(part.figures or TaskFigures(now, calls=part.open_calls))
        return {
            **statuses[0],
            "waiting": sum(status["waiting"] for status in statuses),
            "running": sum(status["running"] for status in statuses),
            "team": figures.team,
            "calls": figures.calls,
            "age_seconds": round(now - figures.began_at, 1),
            "dollars": known_dollars(round(figures.dollars, 6), figures.unpriced_calls),
            "unpriced_calls": figures.unpriced_calls,
            "agents": sorted(figures.agents),
            "gates": sorted(figures.gates),
        }


def _rank(task: _Candidate) -> tuple[int, int, int, TaskKey]:
    """A parent counts its children's calls and is less deep, so it comes before them."""
    return -task.open_calls, -task.ended_calls, task.key[1].count("/"), task.key


def _choose(candidates: list[_Candidate]) -> tuple[list[TaskKey], int]:
    """The biggest over all nodes, and how many others there are."""
    totals: dict[TaskKey, _Candidate] = {}
    for key, open_calls, ended_calls in candidates:
        known = totals.get(key, _Candidate(key, 0, 0))
        totals[key] = _Candidate(key, known.open_calls + open_calls, known.ended_calls + ended_calls)
    biggest = heapq.nsmallest(ROWS_SHOWN_MAX, totals.values(), key=_rank)
    return [task.key for task in biggest], len(totals) - len(biggest)


def _as_tree(rows: Iterable[Json]) -> list[Json]:
    """Children follow their parent, and among siblings the biggest comes first."""
    by_size = sorted(rows, key=lambda row: (-row["waiting"] - row["running"], -row["calls"], row["name"], row["owner"]))
    places = {(row["owner"], row["name"]): place for place, row in enumerate(by_size)}

    def path_from_root(row: Json) -> list[int]:
        lineage = [(row["owner"], name) for name in and_ancestors(row["name"])]
        return [places[key] for key in reversed(lineage) if key in places]

    return sorted(by_size, key=path_from_root)
