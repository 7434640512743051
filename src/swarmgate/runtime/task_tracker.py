"""The task trees of this node, and the calls that are open in them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from swarmgate.config import schema
from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.record import Caller
from swarmgate.core.refusal import Refusal
from swarmgate.core.tasks import (
    TASK_TTL_SECONDS,
    TASKS_MAX,
    TOOL_MEMORY_SECONDS,
    TaskLimits,
    Tasks,
    TaskState,
    cancelled,
)
from swarmgate.runtime import task_notes
from swarmgate.store.base import Store

Interrupt = Callable[[Refusal], None]


class TaskTracker:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.tasks = Tasks()
        self._store = store
        self._clock = clock
        self._guests: dict[tuple[str, str], str] = {}
        self._calls: dict[Interrupt, TaskState] = {}
        # An agent that names no task stands for one, as far as its tools go.
        self._agents: ExpiringMap[tuple[str, str], TaskState] = ExpiringMap(TASKS_MAX, TOOL_MEMORY_SECONDS)
        store.subscribe("cancel", self._hear_cancel)

    def configure(self, section: schema.Tasks) -> None:
        self.tasks.caps = TaskLimits(section.max_depth, section.max_children, section.max_retries)

    async def catch_up(self, caller: Caller) -> None:
        """Hear what other nodes know of a call's task, or of its agent's tools if it names none."""
        now = self._clock.wall()
        task = self.tasks.get(self._owner(caller), caller.task, now) if caller.task else self._agent(caller, now)
        await task_notes.read(self._store, task, now)

    def share(self, task: TaskState) -> None:
        if self._store.shared:
            task_notes.write(self._store, task, self._clock.wall())

    def join(self, caller: Caller, interrupt: Interrupt) -> TaskState:
        """Raises Refusal."""
        now = self._clock.wall()
        task = self.tasks.get(self._owner(caller), caller.task, now)
        if caller.deadline_seconds is not None:
            task.deadline_at = min(task.deadline_at, now + caller.deadline_seconds)
        self.tasks.call_began(task, now)
        self._calls[interrupt] = task
        return task

    def leave(self, interrupt: Interrupt, began_at: float, succeeded: bool | None) -> None:
        self.tasks.call_ended(task := self._calls.pop(interrupt), began_at, succeeded, self._clock.wall())
        self.share(task)

    def cancel(self, key: str, name: str) -> int:
        """Ends all that waits or runs in a task and beneath it, and refuses what comes later. Returns how many."""
        ended = self._cancel_here(key, name)
        self._store.publish("cancel", f"{key}/{name}", b"", TASK_TTL_SECONDS)
        return ended

    def _hear_cancel(self, name: str, value: bytes, seconds: float) -> None:
        self._cancel_here(*name.split("/", 1))

    def _cancel_here(self, key: str, name: str) -> int:
        task = self.tasks.get(key, name, self._clock.wall())
        task.cancelled = True
        interrupts = [interrupt for interrupt, member in self._calls.items() if task in member.and_ancestors()]
        for interrupt in interrupts:
            interrupt(cancelled(task))
        return len(interrupts)

    @contextmanager
    def opened_to(self, key: str | None, caller: Caller) -> Iterator[None]:
        """While an agent works on a task, the key that registered the agent may add children to that task."""
        guest = (key or "", caller.task)
        if key is None or key == caller.key or guest in self._guests:
            yield
            return
        self._guests[guest] = self._owner(caller)
        try:
            yield
        finally:
            del self._guests[guest]

    def _owner(self, caller: Caller) -> str:
        name = caller.task if self._guests else ""
        while name := name.rpartition("/")[0]:
            if (owner := self._guests.get((caller.key, name))) is not None:
                return owner
        return caller.key

    def note_tool(self, caller: Caller, task: TaskState | None, gate: str) -> None:
        now = self._clock.wall()
        if task:
            task.note_tool(gate, now)
            self.share(task)
        if caller.agent:
            (agent := self._agent(caller, now)).note_tool(gate, now)
            self.share(agent)

    def _agent(self, caller: Caller, now: float) -> TaskState:
        # No task's name begins with a slash.
        agent = self._agents.get((caller.key, caller.agent), now) or TaskState(caller.key, f"/{caller.agent}", None)
        self._agents.put((caller.key, caller.agent), agent, now)
        return agent

    def recent_tools(self, caller: Caller, task: TaskState | None) -> set[str]:
        now = self._clock.wall()
        user = task or self._agents.get((caller.key, caller.agent), now)
        return user.recent_tools(now) if user else set()
