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
_TOOL_TIME_SECONDS = 2  # tools' times are rounded to this, so that a busy task is not written on every call


class _Note(Struct, array_like=True):
    priority: Priority | None
    declared: bool
    deadline_at: float
    pots: list[Pot]
    tools_used: dict[str, float]
    tools_used_below: dict[str, float]
    failed_rounds: int
    failed_at: float
    minute: int  # changes, so that a task which is in use does not expire


async def read(store: Store, task: TaskState, now: float) -> None:
    stale = [member for member in task.and_ancestors() if now - member.read_at > _FRESH_SECONDS]
    if not stale:
        return
    for member, stored in zip(stale, await store.get([_key(member) for member in stale]), strict=True):
        member.read_at = now
        if stored and stored != member.noted:
            _merge(member, msgspec.msgpack.decode(stored, type=_Note))


def write(store: Store, task: TaskState, now: float) -> None:
    for member in task.and_ancestors():
        if (encoded := msgspec.msgpack.encode(_note_of(member, now))) != member.noted:
            member.noted = encoded
            store.put_for_others(_key(member), encoded, TASK_TTL_SECONDS)


def _note_of(task: TaskState, now: float) -> _Note:
    def rounded(used: dict[str, float]) -> dict[str, float]:
        return {gate: at - at % _TOOL_TIME_SECONDS for gate, at in used.items()}

    return _Note(
        priority=task.priority,
        declared=task.declared,
        deadline_at=task.deadline_at,
        pots=list(task.pots.values()),
        tools_used=rounded(task.tools_used),
        tools_used_below=rounded(task.tools_used_below),
        failed_rounds=task.failed_rounds,
        failed_at=task.failed_at,
        minute=int(now // 60),
    )


def _merge(task: TaskState, note: _Note) -> None:
    if note.priority is not None:
        task.note_priority(note.priority, declared=note.declared)
    task.deadline_at = min(task.deadline_at, note.deadline_at)
    task.pots |= {pot.key: pot for pot in note.pots}
    for ours, theirs in ((task.tools_used, note.tools_used), (task.tools_used_below, note.tools_used_below)):
        ours |= {gate: max(at, ours.get(gate, -math.inf)) for gate, at in theirs.items()}
    if note.failed_at >= task.failed_at:
        task.failed_rounds, task.failed_at = note.failed_rounds, note.failed_at


def _key(task: TaskState) -> str:
    return "task:" + xxh3_128_hexdigest(f"{task.key}\n{task.name}".encode())
