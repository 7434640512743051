"""What an agent has answered, whether it came as one result of A2A 1.0 or as a stream of updates."""

from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object, objects_in


class StreamedTask:
    """Gathers the results in a stream into the one that a blocking `SendMessage` would have had."""

    def __init__(self) -> None:
        self._task: Json = {}
        self._artifacts: dict[str, Json] = {}  # By id, in the order in which they first came.
        self._message: Json | None = None
        self.saw_whole_task = False

    def add(self, result: Json) -> None:
        kind, payload = a2a.kind_and_payload(result)
        if kind == "message":
            self._message = payload
            return
        self._message = None
        if kind == "task":
            self.saw_whole_task = True
            self._task = dict(payload)
            self._put_artifacts_of(payload)
            return
        self._task.setdefault("id", payload.get("taskId"))
        self._task.setdefault("contextId", payload.get("contextId"))
        if kind == "statusUpdate":
            self._task["status"] = payload.get("status")
            return
        artifact = as_object(payload.get("artifact"))
        artifact_id = str(artifact.get("artifactId", 0))
        if payload.get("append") and artifact_id in self._artifacts:
            self._artifacts[artifact_id]["parts"] += objects_in(artifact.get("parts"))
        else:
            self._put(artifact_id, artifact)

    def add_earlier_turns(self, stored_task: Json) -> None:
        """A follow-up's stream may leave out the artifacts of earlier turns, which `GetTask` has."""
        if a2a.progress_of(stored_task).state != a2a.progress_of(self.result).state:
            return  # The agent's store is behind its stream, or the task has gone on.
        streamed = self._artifacts
        self._artifacts = {}
        self._put_artifacts_of(stored_task)
        for artifact_id, artifact in streamed.items():
            self._artifacts.setdefault(artifact_id, artifact)

    @property
    def result(self) -> Json:
        if self._message is not None:
            return {"message": self._message}
        return {"task": self._task | {"artifacts": list(self._artifacts.values())}}

    def _put_artifacts_of(self, task: Json) -> None:
        for number, artifact in enumerate(objects_in(task.get("artifacts"))):
            self._put(str(artifact.get("artifactId", number)), artifact)

    def _put(self, artifact_id: str, artifact: Json) -> None:
        self._artifacts[artifact_id] = artifact | {"parts": objects_in(artifact.get("parts"))}


def answer_parts(result: Json) -> list[Json]:
    """The parts of a message, or of a task's artifacts. A task with none, or not completed, adds its status's."""
    kind, payload = a2a.kind_and_payload(result)
    if kind == "message":
        return objects_in(payload.get("parts"))
    parts = [part for artifact in objects_in(payload.get("artifacts")) for part in objects_in(artifact.get("parts"))]
    if all(part.get("text") == "" for part in parts) or a2a.progress_of(result).state != "completed":
        parts += objects_in(status_message(result).get("parts"))
    return parts


def status_message(result: Json) -> Json:
    """The message in the status of a task or an update. It is empty if there is none."""
    _, payload = a2a.kind_and_payload(result)
    return as_object(as_object(payload.get("status")).get("message"))
