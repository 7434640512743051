"""Enters the endings of tasks in their agents' track records, on this node and on the others."""

from collections.abc import Collection
from typing import Literal

import msgspec
from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.clock import Clock
from swarmgate.core.endings import CONSEQUENCES, Ending, Evidence
from swarmgate.core.health.task_times import typical_seconds
from swarmgate.core.health.track_record import SentTask
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.registry import Registry
from swarmgate.store.base import Store

_TOPIC = "agent-health"
_GIVEN_UP = (Ending.ABANDONED, Ending.WORK_STOPPED)

Event = Literal["failed", "done", "probed"]


class _News(Struct):
    """What one node tells the others about a task at an agent that is in trouble."""

    event: Event
    url: str
    caller: str
    seconds_ago: float  # Since the task was sent. Nodes' clocks differ.


class Health:
    """Without news from the others, each node would lose its own share of tasks to learn the same thing."""

    def __init__(self, registry: Registry, store: Store, clock: Clock) -> None:
        self._registry = registry
        self._store = store
        self._now = clock.now
        store.subscribe(_TOPIC, self._on_news)

    def note_sent(self, agent: Agent, caller: str) -> SentTask:
        task = SentTask(caller, self._now())
        if agent.record.is_failing(task.at, caller):
            agent.record.note_probe(caller, task.at)
            self._tell_others("probed", agent, task)
        agent.record.open.append(task)
        return task

    def note_ending(self, agent: Agent, task: SentTask, ending: Ending, peers: Collection[Agent]) -> None:
        """`peers` are the agents that could have taken the task."""
        now = self._now()
        agent.record.open.remove(task)
        evidence = CONSEQUENCES[ending].evidence
        if ending is Ending.UNREACHED:
            agent.suspended = True
        elif evidence is Evidence.WELL:
            self._note_done(agent, task, peers)
        elif evidence is not Evidence.NONE:
            self._note_failed(agent, task)
        elif ending in _GIVEN_UP and _is_overdue(now - task.at, agent, peers):
            agent.times.note(task, now)
            self._note_failed(agent, task)

    def _note_failed(self, agent: Agent, task: SentTask) -> None:
        agent.record.note_failed(task, self._now())
        self._tell_others("failed", agent, task)

    def _note_done(self, agent: Agent, task: SentTask, peers: Collection[Agent]) -> None:
        now = self._now()
        record = agent.record
        was_failing_too = record.has_failed_with_others(task.caller, now)
        if not record.is_clean:
            self._tell_others("done", agent, task)
        record.note_done(task, now)
        agent.times.note(task, now)
        for peer in peers:
            if peer is agent or not peer.record.failures:
                continue
            if was_failing_too and record.is_clean and not peer.record.has_failed_alone:
                peer.record.forget()  # They failed together, through their tasks or through something that they share.
            else:
                peer.record.note_done_elsewhere(task)

    def _tell_others(self, event: Event, agent: Agent, task: SentTask) -> None:
        if self._store.shared:
            news = _News(event, agent.listing.url, task.caller, self._now() - task.at)
            self._store.publish(_TOPIC, agent.name, msgspec.json.encode(news))

    def _on_news(self, name: str, value: bytes, _: float) -> None:
        news = msgspec.json.decode(value, type=_News)
        agent = self._registry.get(name)
        if agent is None or agent.listing.url != news.url:
            return
        now = self._now()
        task = SentTask(news.caller, now - news.seconds_ago)
        if news.event == "failed":
            agent.record.note_failed(task, now)
        elif news.event == "done":
            agent.record.note_done(task, now)
        else:
            agent.record.note_probe(task.caller, now)


def _is_overdue(seconds: float, agent: Agent, peers: Collection[Agent]) -> bool:
    """An agent that hangs never fails a task. All that shows is that its callers give up after waiting long."""
    usual_seconds = typical_seconds(peer.times for peer in peers) or agent.times.usual_seconds
    if usual_seconds is None:
        return seconds > tuning.SILENT_SECONDS_MIN
    return seconds > max(tuning.SLOW_SECONDS_MIN, tuning.SILENT_AFTER * usual_seconds)
