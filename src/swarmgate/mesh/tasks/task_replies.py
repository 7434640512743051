"""The replies that the mesh makes up itself about a task, and a task in the other shapes that a caller may expect."""

from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object, objects_in
from swarmgate.mesh.tasks.task_ids import digest
from swarmgate.mesh.tasks.task_records import TaskRecord, TaskSummary


def bare_task(task: TaskSummary, remark: str = "") -> Json:
    """A task of 1.0 with no history and no artifacts."""
    status: Json = {"state": a2a.new_state(task.state)}
    if task.timestamp:
        status["timestamp"] = task.timestamp
    if remark:
        status["message"] = {
            "messageId": digest(task.id, remark),
            "taskId": task.id,
            "contextId": task.context_id,
            "role": "ROLE_AGENT",
            "parts": [{"text": f"Swarmgate: {remark}"}],
        }
    return {"id": task.id, "contextId": task.context_id, "status": status}


def task_of(record: TaskRecord, version: a2a.Version, remark: str = "") -> Json:
    """The task as far as its record tells."""
    task = bare_task(record, record.cause or remark)
    return task if version == "1.0" else a2a.translate_result(version, a2a.GET, task)


def answered_with(message: Json, record: TaskRecord, version: a2a.Version) -> Json:
    """For a caller that has been promised a task, when the agent answers with a message alone."""
    task = task_of(record, version)
    ids = {"taskId": record.id, "contextId": record.context_id}
    return task | {"status": task["status"] | {"message": message | ids}}


def reply_with(kind: str, payload: Json, version: a2a.Version) -> Json:
    """A reply to a send, or an event in a stream. A payload of 0.3 names its kind itself."""
    return {"result": {kind: payload} if version == "1.0" else payload}


def as_updates(task: Json, version: a2a.Version) -> list[Json]:
    """The events that bring a stream up to this task. A stream may have only one event that is a whole task."""
    ids = {"taskId": task["id"], "contextId": task["contextId"]}
    updates: list[tuple[str, Json, Json]] = [
        ("artifactUpdate", ids | {"artifact": artifact}, {"kind": "artifact-update"})
        for artifact in objects_in(task.get("artifacts"))
    ]
    status_update = ids | {"status": as_object(task.get("status"))}
    if task.get("metadata"):
        status_update["metadata"] = task["metadata"]
    is_final = a2a.progress_of(task).state not in a2a.ACTIVE_STATES
    updates.append(("statusUpdate", status_update, {"kind": "status-update", "final": is_final}))
    return [
        reply_with(kind, update if version == "1.0" else update | old_members, version)
        for kind, update, old_members in updates
    ]
