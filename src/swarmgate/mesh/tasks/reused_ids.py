"""Keeps an unfinished task's caller from reaching a new task that its agent has given the same id.

A claim comes too late for that, since a plain blocking send names its task only when the task is over. And a task is
*exposed* if nothing else would tell the two apart: its id is not random, and its agent shows no history.

So before an agent with exposed tasks is sent a new one, it is asked for the oldest of them. If it still has that one,
it has not restarted, and will count on. Otherwise each task that it has forgotten is barred from its id.
"""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from multidict import CIMultiDict

from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.agent_client import UNREACHED
from swarmgate.mesh.agents.agent_endings import NotA2a
from swarmgate.mesh.agents.registry import AGENTS_MAX
from swarmgate.mesh.tasks.follow_ups import Target
from swarmgate.mesh.tasks.ownership import Ownership
from swarmgate.mesh.tasks.task_ids import digest
from swarmgate.mesh.tasks.task_poller import PollOutcome, TaskPoller
from swarmgate.mesh.tasks.task_records import TTL_SECONDS, TaskRecord, TaskRecords
from swarmgate.store.base import Store

EXPOSED_MAX = 64  # For each agent. The latest are kept.
CHECK_SECONDS = 1.0
_TOPIC = "mesh-exposed"
_RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-|(?!0000)[0-9a-z]{16}", re.IGNORECASE)


class _Exposed(NamedTuple):
    """Nodes tell each other of it as a JSON array."""

    task_id: str
    has_fixed_id: bool  # Its agent seems to give every task this id, restart or not.


@dataclass
class _AgentsIds:
    latest: str = ""  # A digest of the last id that it gave to this node.
    exposed: dict[str, _Exposed] = field(default_factory=dict)  # By the mesh's id, the oldest first.


class ReusedIds:
    """Knows the exposed tasks of all nodes, and checks them before this node sends their agent another."""

    def __init__(
        self, store: Store, clock: Clock, records: TaskRecords, ownership: Ownership, poller: TaskPoller
    ) -> None:
        self._store = store
        self._now = clock.now
        self._records = records
        self._ownership = ownership
        self._poller = poller
        self._agents: ExpiringMap[str, _AgentsIds] = ExpiringMap(AGENTS_MAX, TTL_SECONDS)
        store.subscribe(_TOPIC, lambda place, value, _: self._add(place, msgspec.json.decode(value, type=_Exposed)))

    async def guarded(
        self, replies: AsyncGenerator[Json], agent: Agent, target: Target, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        """`replies` are those to a message that is sent when the first of them is asked for."""
        record = target.record
        place = digest(agent.profile.endpoint, agent.profile.tenant)
        known_id = record.agents_id
        barred: list[TaskRecord] = []  # Only until the agent has answered.
        async with aclosing(replies):
            if record.key and not target.is_follow_up:  # A gateway without keys has nobody to keep apart.
                barred = await self._check(self._ids_at(place), headers)
            try:
                async for reply in replies:
                    self._lift(barred)
                    if record.key and record.agents_id != known_id:
                        known_id = record.agents_id
                        await self._note_named(place, record)
                    yield reply
            except (*UNREACHED, NotA2a):
                self._lift(barred)
                raise

    async def _check(self, ids: _AgentsIds, headers: CIMultiDict[str]) -> list[TaskRecord]:
        """Return the tasks that are barred only because the new one may take their id."""
        tasks = await self._still_exposed(ids)
        if not tasks:
            return []
        doubted = [task for task, exposed in tasks if exposed.has_fixed_id]
        counted = [task for task, exposed in tasks if not exposed.has_fixed_id]

        async def is_kept(task: TaskRecord) -> bool:
            polled = await self._poller.look(task, "1.0", headers)
            if polled.outcome is PollOutcome.SILENT:  # A restart may have broken the connection that was used.
                polled = await self._poller.look(task, "1.0", headers)
            self._records.note_status(task, polled.status, as_holder=False)
            if polled.outcome is PollOutcome.REPLACED or polled.error.get("code") == a2a.TASK_NOT_FOUND:
                self._ownership.bar(task)
            if polled.outcome is PollOutcome.DECLINED:
                doubted.append(task)
            elif polled.outcome in (PollOutcome.UNKNOWN, PollOutcome.REPLACED):
                ids.exposed.pop(task.id, None)
            return polled.outcome in (PollOutcome.FOUND, PollOutcome.SILENT)

        with suppress(TimeoutError):
            async with asyncio.timeout(CHECK_SECONDS):
                if counted and not await is_kept(counted[0]):
                    await asyncio.gather(*map(is_kept, counted[1:]))
        # A bar that is already there is another send's to lift.
        doubted = [task for task in doubted if await self._ownership.still_owns(task)]
        for task in doubted:
            self._ownership.bar(task)
        await self._records.wait_until_shared()
        return doubted

    async def _still_exposed(self, ids: _AgentsIds) -> list[tuple[TaskRecord, _Exposed]]:
        """A finished task is told from a running one by its state."""
        listed = list(ids.exposed.values())
        tasks = []
        for exposed, task in zip(listed, await self._records.read([each.task_id for each in listed]), strict=True):
            if task and not task.is_settled:
                tasks.append((task, exposed))
            elif task or self._store.healthy:
                ids.exposed.pop(exposed.task_id, None)
        return tasks

    def _lift(self, barred: list[TaskRecord]) -> None:
        """If the new task has taken the id, its claim says so by now."""
        while barred:
            self._ownership.lift_bar(barred.pop())

    async def _note_named(self, place: str, record: TaskRecord) -> None:
        ids = self._ids_at(place)
        earlier, ids.latest = ids.latest, digest(record.agents_id)
        if record.is_finished or record.message_digests:
            return
        is_random = _RANDOM_ID.search(record.agents_id) is not None
        is_counted = any(map(str.isdigit, record.agents_id))
        has_fixed_id = ids.latest == earlier if earlier else not (is_random or is_counted)
        if has_fixed_id or not is_random:
            exposed = _Exposed(record.id, has_fixed_id)
            self._add(place, exposed)
            self._store.publish(_TOPIC, place, msgspec.json.encode(exposed), TTL_SECONDS)
            await self._records.wait_until_shared()

    def _add(self, place: str, task: _Exposed) -> None:
        exposed = self._ids_at(place).exposed
        exposed[task.task_id] = task
        if len(exposed) > EXPOSED_MAX:
            del exposed[next(iter(exposed))]

    def _ids_at(self, place: str) -> _AgentsIds:
        ids = self._agents.get(place, self._now()) or _AgentsIds()
        self._agents.put(place, ids, self._now())
        return ids
