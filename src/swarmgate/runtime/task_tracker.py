"""The tasks of this node, the calls that are open in them, and what other nodes must know of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from swarmgate.config import schema
from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.record import Caller
from swarmgate.core.refusal import Refusal
from swarmgate.core.tasks import (
    NO_TASK_LIMITS,
    TASK_TTL_SECONDS,
    TASKS_MAX,
    TOOL_MEMORY_SECONDS,
    TaskLimits,
    TaskState,
    TaskTable,
    cancelled,
)
from swarmgate.runtime import task_notes
from swarmgate.store.base import Store

Interrupt = Callable[[Refusal], None]  # Ends one open call from outside.
_TELL_CANCEL_AGAIN_SECONDS = 60.0


class TaskTracker:
    """Joins calls to their tasks, cancels tasks, and remembers which tools each has used."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._tasks = TaskTable()
        self._store = store
        self._wall = clock.wall
        self._open_calls: dict[Interrupt, TaskState] = {}
        self._owners_for_guests: dict[tuple[str, str], str] = {}  # From a guest's key and a task to the task's owner.
        # An agent that names no task stands for one, as far as its tools go.
        self._agents: ExpiringMap[tuple[str, str], TaskState] = ExpiringMap(TASKS_MAX, TOOL_MEMORY_SECONDS)
        store.subscribe("cancel", self._on_cancel_elsewhere)

    def configure(self, section: schema.Tasks, *, enforces: bool) -> None:
        stated = TaskLimits(section.max_depth, section.max_children, section.max_retries)
        self._tasks.limits = stated if enforces else NO_TASK_LIMITS

    def open_tasks(self) -> list[TaskState]:
        return self._tasks.open()

    def nearest_task(self, caller: Caller) -> TaskState | None:
        """The caller's task if it is known, and otherwise its closest ancestor that is."""
        name = caller.task
        while name:
            if task := self._tasks.find(caller.key, name, self._wall()):
                return task
            name = name.rpartition("/")[0]
        return None

    async def catch_up(self, caller: Caller) -> None:
        """Read what other nodes know of a call's task, or of its agent's tools if it names no task."""
        now = self._wall()
        task = self._task_of(caller, now) if caller.task else self._stand_in_for_agent(caller, now)
        await task_notes.read(self._store, task, now)

    def share(self, task: TaskState) -> None:
        if self._store.shared:
            task_notes.write(self._store, task, self._wall())

    def join(self, caller: Caller, interrupt: Interrupt) -> TaskState:
        """Begin a call in its task. Raises Refusal."""
        now = self._wall()
        task = self._task_of(caller, now)
        for member in task.and_ancestors():
            if member.cancelled:  # A loop that keeps calling must not outlast its own cancellation.
                self._keep_cancelled(member, now)
        if caller.deadline_seconds is not None:
            task.state_deadline(now + caller.deadline_seconds, now)
        self._tasks.begin_call(task, now)
        self._open_calls[interrupt] = task
        return task

    def leave(self, interrupt: Interrupt, began_at: float, succeeded: bool | None) -> None:
        task = self._open_calls.pop(interrupt)
        self._tasks.end_call(task, began_at, succeeded, self._wall())
        self.share(task)

    def cancel(self, key: str, name: str) -> int:
        """End all that waits or runs in a task and beneath it, and refuse what comes later. Returns how many ended."""
        task = self._tasks.find_or_add(key, name, self._wall())
        self._tell_cancelled(task)
        return self._cancel_here(task)

    @contextmanager
    def opened_to(self, key: str | None, caller: Caller) -> Iterator[None]:
        """While an agent works on a task, the key that registered the agent may add children to that task."""
        guest = (key or "", caller.task)
        if key is None or key == caller.key or guest in self._owners_for_guests:
            yield
            return
        self._owners_for_guests[guest] = self.owner_of(caller)
        try:
            yield
        finally:
            del self._owners_for_guests[guest]

    def note_tool(self, caller: Caller, task: TaskState | None, gate: str) -> None:
        now = self._wall()
        if task:
            task.note_tool(gate, now)
            self.share(task)
        if caller.agent:
            agent = self._stand_in_for_agent(caller, now)
            agent.note_tool(gate, now)
            self.share(agent)

    def recent_tools(self, caller: Caller, task: TaskState | None) -> set[str]:
        now = self._wall()
        user = task or self._agents.get((caller.key, caller.agent), now)
        return user.recent_tools(now) if user else set()

    def owner_of(self, caller: Caller) -> str:
        """The key under which the caller's task is kept: its own, unless an ancestor has been opened to it."""
        ancestor = caller.task.rpartition("/")[0] if self._owners_for_guests else ""
        while ancestor:
            if (caller.key, ancestor) in self._owners_for_guests:
                return self._owners_for_guests[caller.key, ancestor]
            ancestor = ancestor.rpartition("/")[0]
        return caller.key

    def _task_of(self, caller: Caller, now: float) -> TaskState:
        return self._tasks.find_or_add(self.owner_of(caller), caller.task, now)

    def _stand_in_for_agent(self, caller: Caller, now: float) -> TaskState:
        # No task's name begins with a slash.
        agent = self._agents.get((caller.key, caller.agent), now) or TaskState(caller.key, f"/{caller.agent}", None)
        self._agents.put((caller.key, caller.agent), agent, now)
        return agent

    def _cancel_here(self, task: TaskState) -> int:
        task.cancelled = True
        self._tasks.keep(task, self._wall())
        interrupts = [interrupt for interrupt, member in self._open_calls.items() if task in member.and_ancestors()]
        for interrupt in interrupts:
            interrupt(cancelled(task))
        return len(interrupts)

    def _keep_cancelled(self, task: TaskState, now: float) -> None:
        self._tasks.keep(task, now)
        if now - task.cancel_told_at > _TELL_CANCEL_AGAIN_SECONDS:
            self._tell_cancelled(task)

    def _tell_cancelled(self, task: TaskState) -> None:
        task.cancel_told_at = self._wall()
        self._store.publish("cancel", f"{task.key}/{task.name}", b"", TASK_TTL_SECONDS)

    def _on_cancel_elsewhere(self, key_and_name: str, value: bytes, seconds_left: float) -> None:
        key, name = key_and_name.split("/", 1)
        self._cancel_here(self._tasks.find_or_add(key, name, self._wall()))
