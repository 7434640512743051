"""`/api/tasks`: what runs, and the way to cancel it."""

from typing import TYPE_CHECKING, TypedDict

from aiohttp import web

from swarmgate.core.refusal import BadCall
from swarmgate.core.tasks import TaskState
from swarmgate.server.http.caller_headers import checked_task
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.trust import has_scope, require_scope

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway

TASKS_SHOWN_MAX = 500


class TaskStatus(TypedDict):
    """Its counts include the calls of the tasks beneath it."""

    name: str
    owner: str
    priority: str | None
    waiting: int
    running: int


class OpenTasks(TypedDict):
    tasks: list[TaskStatus]


class Cancellation(TypedDict):
    """The calls that ended on the node that was asked. Other nodes end theirs too."""

    calls_ended: int


def described(task: TaskState) -> TaskStatus:
    priority = task.inherited_priority if task.priority is None else task.priority
    return {
        "name": task.name,
        "owner": task.key,
        "priority": None if priority is None else str(priority),
        "waiting": task.waiting_calls,
        "running": task.open_calls - task.waiting_calls,
    }


async def list_open(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    """The key's tasks that have calls open on this node."""
    sees_all = has_scope(inbound.key, "admin")
    tasks = [
        task for task in inbound.node.scheduler.task_tracker.tasks.open() if sees_all or task.key == inbound.key.name
    ]
    shown = sorted(tasks, key=lambda task: task.name)[:TASKS_SHOWN_MAX]
    return json_response(OpenTasks(tasks=[described(task) for task in shown]))


async def cancel(gateway: "Gateway", inbound: Inbound, name: str) -> web.Response:
    """Cancel a task and all beneath it."""
    try:
        name = checked_task(name.removesuffix("/"))
    except ValueError as cause:
        raise BadCall(f"That is no task's name: {cause}.") from None
    if (owner := inbound.request.query.get("owner", inbound.key.name)) != inbound.key.name:
        require_scope(inbound.key, "admin")
    return json_response(Cancellation(calls_ended=inbound.node.scheduler.task_tracker.cancel(owner, name)))
