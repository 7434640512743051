"""What a task's holder writes in its record and tells its caller, when it is not simply the agent's word."""

from swarmgate.core.endings import Ending
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json
from swarmgate.mesh.agents.agent_endings import ending_of_error
from swarmgate.mesh.tasks.cancellations import CANCELLED
from swarmgate.mesh.tasks.follow_ups import Target
from swarmgate.mesh.tasks.late_answers import LateAnswers
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.mesh.tasks.task_records import UNKNOWN, TaskRecords
from swarmgate.mesh.tasks.task_replies import answered_with, as_updates, reply_with, task_of


class HeldTask:
    """One message's task, as its caller sees it.

    A task is *announced* if its caller was told of it while it still waited. From then on the caller expects a task,
    so a refusal, or an agent's bare message, must take the form of that task's last state.
    """

    def __init__(self, request: MeshRequest, target: Target, records: TaskRecords, answers: LateAnswers) -> None:
        self.record = target.record
        self.is_announced = False
        self.agent_gave_state = False  # In its replies to this message.
        self._request = request
        self._is_follow_up = target.is_follow_up
        self._records = records
        self._answers = answers
        self._state_before = target.record.state if target.is_follow_up else "submitted"
        self._caller_has_task = False

    def announce(self) -> Json:
        self.is_announced = True
        self._caller_has_task = True
        return reply_with("task", task_of(self.record, self._request.version), self._request.version)

    def note_waiting(self) -> None:
        """A follow-up that waits leaves its task as it was."""
        if self.record.state != self._state_before:
            self._records.decide(self.record, self._state_before)

    def note_sent(self) -> None:
        self._records.decide(self.record, "working")

    def replies_for(self, reply: Json) -> list[Json]:
        """What the caller is to get for one of the agent's replies."""
        version = self._request.version
        if "error" in reply:
            self._note_error(reply["error"])
            return [reply]
        kind, payload = a2a.kind_and_payload(reply["result"])
        self.agent_gave_state |= a2a.progress_of(reply["result"]).state is not None
        self._caller_has_task = True
        if kind == "message" and not self.agent_gave_state:
            self._note_bare_message()
            if self.is_announced:
                kind, payload = "task", answered_with(payload, self.record, version)
        if not (self.is_announced and kind == "task"):
            return [reply]
        if not self.record.is_active:
            self._answers.keep(payload, version)
        return as_updates(payload, version)

    def note_end(self, state: str, cause: str) -> None:
        """The message will get no further. A task that its agent may still be working on is left for the agent."""
        if not self.record.is_active or (self.agent_gave_state and self.record.agents_id):
            return
        if self._is_follow_up:
            self.note_waiting()
        else:
            self._records.decide(self.record, state, cause)

    def cancelled(self, *, agent_confirmed: bool) -> Json:
        """Record it, and return the caller's last reply."""
        if not self.record.is_settled:
            # A task with no cause is read from its agent, which then has its history too.
            self._records.decide(self.record, "canceled", "" if agent_confirmed else CANCELLED)
        return self._last_reply({})

    def refused(self, error: Exception) -> Json | Exception:
        """Record it, and return what the caller is to get."""
        is_refusal = isinstance(error, Refusal)
        is_cancelled = isinstance(error, Refusal) and error.reason is Reason.CANCELLED
        if is_cancelled and self.record.is_active:
            self._records.decide(self.record, "canceled", str(error))
        # Other messages may quote the request, which the store must not hold.
        self.note_end("rejected", str(error) if is_refusal else "The mesh could not take this task.")
        if not self.is_announced or self.record.is_active:
            return error
        return self._last_reply({"swarmgate": error.details} if isinstance(error, Refusal) else {})

    def _last_reply(self, metadata: Json) -> Json:
        version = self._request.version
        task = task_of(self.record, version) | ({"metadata": metadata} if metadata else {})
        if self._request.method == a2a.STREAM and self._caller_has_task:
            return as_updates(task, version)[-1]
        return reply_with("task", task, version)

    def _note_error(self, error: Json) -> None:
        """An agent's words may quote the task, so only the code is stored."""
        code = error.get("code")
        cause = f"The agent answered with the error {code if isinstance(code, int) else 'that has no code'}."
        self.note_end("rejected" if ending_of_error(error) is Ending.DECLINED else "failed", cause)
        if self.is_announced and self.record.cause:
            message = a2a.new_message(f"{cause} {error.get('message')}", "ROLE_AGENT")
            self._answers.keep(answered_with(message, self.record, "1.0"), "1.0")

    def _note_bare_message(self) -> None:
        if self.record.agents_id and not self._is_follow_up and not self.is_announced:
            self._records.decide(self.record, UNKNOWN)  # The message names a task, of which only its agent knows.
        else:
            self.note_end("completed", "The agent answered with a message and no task. The mesh stores no answers.")
