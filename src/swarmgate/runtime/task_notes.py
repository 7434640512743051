"""What nodes tell each other about a task, through notes in the store."""

import math

import msgspec
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from swarmgate.core.budgets import Pot
from swarmgate.core.priority import Priority
from swarmgate.core.tasks import TASK_TTL_SECONDS, TaskState
from swarmgate.store.base import Store

_FRESH_SECONDS = 0.1
_TOOL_TIME_SECONDS = 2  # Tools' times are rounded to this, so that a busy task is not written on every call.


class _TaskNote(Struct, array_like=True):
    """The shared part of a TaskState. The order of the fields is part of the store's format."""

    priority: Priority | None
    priority_is_declared: bool
    deadline_at: float
    pots: list[Pot]
    tools_used: dict[str, float]
    tools_used_below: dict[str, float]
    failed_rounds: int
    failed_at: float
    minute: int  # It changes, so the note of a task that is in use is written again before it expires.


async def read(store: Store, task: TaskState, now: float) -> None:
    """Merge in the notes of a task and its ancestors."""
    stale = [member for member in task.and_ancestors() if now - member.note_read_at > _FRESH_SECONDS]
    if not stale:
        return
    for member, stored in zip(stale, await store.get([_key(member) for member in stale]), strict=True):
        member.note_read_at = now
        if stored and stored != member.note_written:
            _merge(member, msgspec.msgpack.decode(stored, type=_TaskNote), now)


def write(store: Store, task: TaskState, now: float) -> None:
    """Store the notes of a task and its ancestors, where they have changed."""
    for member in task.and_ancestors():
        encoded = msgspec.msgpack.encode(_note_of(member, now))
        if encoded != member.note_written:
            member.note_written = encoded
            store.put_for_others(_key(member), encoded, TASK_TTL_SECONDS)


def _note_of(task: TaskState, now: float) -> _TaskNote:
    def rounded(used: dict[str, float]) -> dict[str, float]:
        return {gate: at - at % _TOOL_TIME_SECONDS for gate, at in used.items()}

    return _TaskNote(
        priority=task.priority,
        priority_is_declared=task.priority_is_declared,
        deadline_at=task.own_deadline_at,
        pots=list(task.pots.values()),
        tools_used=rounded(task.tools_used),
        tools_used_below=rounded(task.tools_used_below),
        failed_rounds=task.failed_rounds,
        failed_at=task.failed_at,
        minute=int(now // 60),
    )


def _merge(task: TaskState, note: _TaskNote, now: float) -> None:
    if note.priority is not None:
        task.note_priority(note.priority, declared=note.priority_is_declared)
    task.adopt_deadline(note.deadline_at, now)
    task.pots |= {pot.key: pot for pot in note.pots}
    for ours, theirs in ((task.tools_used, note.tools_used), (task.tools_used_below, note.tools_used_below)):
        ours |= {gate: max(at, ours.get(gate, -math.inf)) for gate, at in theirs.items()}
    if note.failed_at >= task.failed_at:
        task.failed_rounds = note.failed_rounds
        task.failed_at = note.failed_at


def _key(task: TaskState) -> str:
    return "task:" + xxh3_128_hexdigest(f"{task.key}\n{task.name}".encode())
