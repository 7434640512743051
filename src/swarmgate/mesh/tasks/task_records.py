"""What the mesh remembers of each task: its ids, its state and its times, and never what was asked or answered.

While a task waits or runs, the node that took it *holds* it. Only the holder writes that a task is active or
interrupted, so that another node's late news cannot replace what is newer. Any node may write that it has finished.
A holder keeps a note in the store alive, by which the others know whether its tasks are still looked after.
"""

import asyncio
import secrets
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import Struct

from swarmgate.core.clock import Clock
from swarmgate.dialects import a2a, a2a_tasks
from swarmgate.dialects.bodies import Json
from swarmgate.mesh.listings import Listing
from swarmgate.mesh.tasks.task_ids import digest, new_task_id
from swarmgate.store.base import Store
from swarmgate.store.indexes import IndexEntry

TTL_SECONDS = 86_400.0
HEARTBEAT_SECONDS = 3.0
NODE_SILENCE_SECONDS = 10.0  # After this long without a heartbeat, a node holds nothing.
UNKNOWN = "unknown"
_CLOCK_SKEW_SECONDS_MAX = 60.0  # An agent's timestamp that is further from our time would spoil the order of a list.
_PROGRESS_SAVE_SECONDS = 1.0  # News that leaves the state as it was is saved at most this often.


class TaskSummary(Struct, omit_defaults=True):
    """As much of a task as its key's list needs. Its fields are a stored format."""

    id: str
    context_id: str
    state: str = UNKNOWN
    timestamp: str = ""  # Of its status.
    saved_at: float = 0.0
    holder: str = ""  # The node that holds it.

    @property
    def is_active(self) -> bool:
        return self.state in a2a.ACTIVE_STATES

    @property
    def is_finished(self) -> bool:
        return self.state in a2a.FINISHED_STATES


class TaskRecord(TaskSummary, omit_defaults=True):
    """One task. Its fields are a stored format."""

    key: str = ""  # The name of the gateway key that sent it.
    # Where it was sent. This includes the agent's address, so that it can be read after the agent has left the mesh.
    listing: Listing | None = None
    agents_id: str = ""  # The agent's own id for it, once the agent has said.
    agents_context_id: str = ""
    message_digests: list[str] = []  # Of the ids of a few of the caller's messages, if the agent keeps a history.
    cause: str = ""  # If it was the mesh that gave it its state: why, in a sentence for the caller.
    is_presumed: bool = False  # Its agent fell silent, and is believed if it answers again.
    is_released: bool = False  # Release 0.1 took it, so its id is its agent's. Such a record is never saved.

    @property
    def is_settled(self) -> bool:
        """Whether its state can no longer change."""
        return self.is_finished and not self.is_presumed


_summary_decoder = msgspec.json.Decoder(TaskSummary)
_record_decoder = msgspec.json.Decoder(TaskRecord)


class TaskRecords:
    """Keeps the records in the store, so that a request about a task may arrive at any node."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._wall = clock.wall
        self._node = secrets.token_hex(6)
        self._tasks_held = 0
        self._heartbeat: asyncio.TimerHandle | None = None

    def new(self, key: str, context_id: str) -> TaskRecord:
        """It is saved when it gets its first state."""
        return TaskRecord(new_task_id(), context_id, key=key)

    async def read(self, task_ids: list[str]) -> list[TaskRecord | None]:
        values = await self._store.get([f"mesh-task:{task_id}" for task_id in task_ids]) if task_ids else []
        records = [None if value is None else _record_decoder.decode(value) for value in values]
        await self._forget_dead_holders(filter(None, records))
        return records

    async def summaries(self, key: str) -> list[TaskSummary]:
        stored = map(_summary_decoder.decode, await self._store.read_index(_index_of(key)))
        oldest = self._wall() - TTL_SECONDS
        summaries = [summary for summary in stored if summary.saved_at > oldest]
        await self._forget_dead_holders(summaries)
        return summaries

    def hold(self, record: TaskRecord) -> None:
        """Each call must be followed by one of `release`."""
        record.holder = self._node
        self._tasks_held += 1
        if self._heartbeat is None and self._store.shared:
            self._beat()

    def release(self, record: TaskRecord) -> None:
        record.holder = ""
        self._tasks_held -= 1
        if record.is_active:
            self.save(record)

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()

    def decide(self, record: TaskRecord, state: str, cause: str = "", *, is_presumed: bool = False) -> None:
        """Give a task a state that its agent has not reported."""
        record.state = state
        record.timestamp = a2a_tasks.timestamp(self._wall())
        record.cause = cause
        record.is_presumed = is_presumed
        self.save(record)

    def note_status(self, record: TaskRecord, status: Json, *, as_holder: bool) -> None:
        """Take in a status that the task's agent has reported."""
        state = a2a.old_state(status["state"]) if status.get("state") else None
        if state is None or record.is_settled:
            return
        state = state if state in a2a.STATES else UNKNOWN
        timestamp = self._plausible_time(status.get("timestamp"))
        has_changed = state != record.state or record.is_presumed
        has_progressed = timestamp not in (None, record.timestamp)
        if not has_changed and not (has_progressed and self._wall() - record.saved_at >= _PROGRESS_SAVE_SECONDS):
            return
        record.state = state
        record.timestamp = timestamp or a2a_tasks.timestamp(self._wall())
        record.cause = ""
        record.is_presumed = False
        if as_holder or not record.holder or record.is_finished:
            self.save(record)

    def save(self, record: TaskRecord) -> None:
        if record.is_released:
            return
        record.saved_at = self._wall()
        self._store.put(f"mesh-task:{record.id}", msgspec.json.encode(record), TTL_SECONDS)
        summary = TaskSummary(
            record.id, record.context_id, record.state, record.timestamp, record.saved_at, record.holder
        )
        # A busy key's finished tasks must not push its running ones out of the list.
        rank = record.saved_at + (TTL_SECONDS if record.is_active else 0)
        self._store.put_in_index(_index_of(record.key), IndexEntry(record.id, msgspec.json.encode(summary), rank))

    async def wait_until_shared(self) -> None:
        """A caller may ask another node about what it has just been told. The store answers after earlier writes."""
        if self._store.shared:
            await self._store.get([_heartbeat_key(self._node)])

    async def _forget_dead_holders(self, tasks: Iterable[TaskSummary]) -> None:
        """Afterwards, a task has a holder only if it is active and that node is alive."""
        tasks = list(tasks)
        others = list({task.holder for task in tasks if task.is_active} - {"", self._node})
        heartbeats = await self._store.get([_heartbeat_key(node) for node in others]) if others else []
        dead = {node for node, heartbeat in zip(others, heartbeats, strict=True) if heartbeat is None}
        for task in tasks:
            # While the store is away, every heartbeat is missing.
            if not task.is_active or (task.holder in dead and self._store.healthy):
                task.holder = ""

    def _beat(self) -> None:
        self._store.put_for_others(_heartbeat_key(self._node), b"", NODE_SILENCE_SECONDS)
        self._heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._beat_if_holding)

    def _beat_if_holding(self) -> None:
        self._heartbeat = None
        if self._tasks_held:
            self._beat()

    def _plausible_time(self, timestamp: object) -> str | None:
        if not isinstance(timestamp, str) or len(timestamp) > len("2000-01-01T00:00:00.123456789+00:00"):
            return None
        with suppress(ValueError):
            time = datetime.fromisoformat(timestamp)
            if time.tzinfo and abs(time.timestamp() - self._wall()) <= _CLOCK_SKEW_SECONDS_MAX:
                return timestamp
        return None


def _index_of(key: str) -> str:
    return f"mesh-tasks:{digest(key)}"


def _heartbeat_key(node: str) -> str:
    return f"mesh-node:{node}"
