"""`/api/tasks`: lists the tasks that have open calls, and cancels them."""

from typing import TypedDict

from aiohttp import web

from swarmgate.core.refusal import BadCall
from swarmgate.core.tasks import TaskState
from swarmgate.runtime.task_tracker import TaskTracker
from swarmgate.server.http.caller_headers import checked_task
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.trust import has_scope, require_scope

TASKS_SHOWN_MAX = 500


class TaskStatus(TypedDict):
    """A task with open calls. Its counts include the calls of the tasks beneath it."""

    name: str
    owner: str
    priority: str | None
    waiting: int
    running: int


class OpenTasks(TypedDict):
    """`not_listed` counts the smallest tasks, for which there was no room."""

    tasks: list[TaskStatus]
    not_listed: int


class Cancellation(TypedDict):
    """`calls_ended` counts only the calls on the node that was asked. The other nodes end theirs too."""

    calls_ended: int


def task_status(task: TaskState) -> TaskStatus:
    priority = task.inherited_priority if task.priority is None else task.priority
    return {
        "name": task.name,
        "owner": task.key,
        "priority": None if priority is None else str(priority),
        "waiting": task.waiting_calls,
        "running": task.open_calls - task.waiting_calls,
    }


def biggest_first(tasks: list[TaskState], count: int) -> list[TaskState]:
    return sorted(tasks, key=lambda task: (-task.open_calls, task.name))[:count]


class TaskRoutes:
    """Lets a key list and cancel its own tasks, and an admin key those of any key."""

    def __init__(self, tracker: TaskTracker) -> None:
        self._tracker = tracker

    async def list_open(self, inbound: Inbound) -> web.Response:
        """List the key's tasks that have calls open on this node."""
        key = inbound.key
        sees_all = has_scope(key, "admin")
        tasks = [task for task in self._tracker.open_tasks() if sees_all or task.key == key.name]
        shown = sorted(biggest_first(tasks, TASKS_SHOWN_MAX), key=lambda task: task.name)
        return json_response(OpenTasks(tasks=list(map(task_status, shown)), not_listed=len(tasks) - len(shown)))

    async def cancel_by_query(self, inbound: Inbound) -> web.Response:
        """Cancel a task whose name a path cannot hold, such as `..`, and all the tasks beneath it."""
        return await self.cancel(inbound, inbound.request.query.get("task", ""))

    async def cancel(self, inbound: Inbound, name: str) -> web.Response:
        """Cancel a task and all the tasks beneath it."""
        try:
            name = checked_task(name.removesuffix("/"))
        except ValueError as cause:
            raise BadCall(f"That is no task's name: {cause}.") from None
        if not name:
            raise BadCall("Name the task to cancel, as in /api/tasks/job or /api/tasks?task=job.")
        key = inbound.key
        owner = inbound.request.query.get("owner", key.name)
        if owner != key.name:
            require_scope(key, "admin")
        return json_response(Cancellation(calls_ended=self._tracker.cancel(owner, name)))
