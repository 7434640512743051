"""A blocking send tells nobody its task's id until the end, and without the id the task cannot be cancelled.

So an agent that streams is asked for a stream, and the caller's one answer is put together from the events.
"""

from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object, encode, objects_in
from swarmgate.dialects.task_updates import StreamedTask
from swarmgate.mesh.agents.agent_client import REPLY_BYTES_MAX
from swarmgate.transport.connections import ReplyTooLarge

# With these, a server has turned away a request that it does not know, before any agent saw it.
STATUSES_OF_NO_STREAM = (400, 404, 405, 406, 415, 422, 501)


class BlockingAnswer:
    """Builds a task from its events as A2A's own servers do, with its history and its metadata."""

    def __init__(self, version: a2a.Version) -> None:
        self._version = version
        self.streamed = StreamedTask()
        self._history: list[Json] = []
        self._status_message: Json = {}
        self._metadata: Json = {}
        self._appended_metadata: dict[str, Json] = {}  # By an artifact's id: what its later chunks have added.
        self.has_task = False  # Whether any event has been about a task.
        self._ends_with_update = False
        self._bytes_unmeasured = 0

    def add(self, result: Json) -> None:
        """Raises ReplyTooLarge."""
        kind, payload = a2a.kind_and_payload(result)
        if kind == "message" and self.has_task:
            self._history.append(payload)
            self._check_size(result)
            return
        self.streamed.add(result)
        self.has_task |= kind != "message"
        self._ends_with_update = kind not in ("task", "message")
        if kind == "task":
            self._appended_metadata.clear()
            self._history = objects_in(payload.get("history"))
            self._metadata = as_object(payload.get("metadata"))
        elif kind == "statusUpdate":
            self._metadata = self._metadata | as_object(payload.get("metadata"))
            if self._status_message:
                self._history.append(self._status_message)
        elif kind == "artifactUpdate":
            self._note_chunk(as_object(payload.get("artifact")), appends=bool(payload.get("append")))
        if "status" in payload:
            self._status_message = as_object(as_object(payload["status"]).get("message"))
        self._check_size(result)

    @property
    def may_be_incomplete(self) -> bool:
        """Whether the agent may know more of the task than its stream has told."""
        if not self._ends_with_update:
            return False
        _, task = self.kind_and_payload()
        state = a2a.progress_of(task).state
        is_empty = state == "completed" and not task.get("artifacts") and not self._status_message
        return is_empty or not self.streamed.saw_whole_task or state in a2a.ACTIVE_STATES

    def kind_and_payload(self) -> tuple[str, Json]:
        kind, payload = a2a.kind_and_payload(self.streamed.result)
        if kind == "message":
            return kind, payload
        artifacts = [self._with_metadata(artifact) for artifact in payload["artifacts"]]
        gathered = {"history": self._history, "metadata": self._metadata, "artifacts": artifacts}
        task = {name: value for name, value in (payload | gathered).items() if value or name not in gathered}
        return kind, task if self._version == "1.0" else task | {"kind": "task"}

    def _note_chunk(self, artifact: Json, *, appends: bool) -> None:
        artifact_id = str(artifact.get("artifactId"))
        if appends:
            self._appended_metadata.setdefault(artifact_id, {}).update(as_object(artifact.get("metadata")))
        else:
            self._appended_metadata.pop(artifact_id, None)

    def _with_metadata(self, artifact: Json) -> Json:
        added = self._appended_metadata.get(str(artifact.get("artifactId")))
        return artifact | {"metadata": as_object(artifact.get("metadata")) | added} if added else artifact

    def _check_size(self, result: Json) -> None:
        """Events may replace each other, so the sum of their sizes only says when to measure the whole."""
        self._bytes_unmeasured += len(encode(result))
        if self._bytes_unmeasured > REPLY_BYTES_MAX // 4:
            self._bytes_unmeasured = 0
            if len(encode(self.kind_and_payload())) > REPLY_BYTES_MAX:
                raise ReplyTooLarge(REPLY_BYTES_MAX)
