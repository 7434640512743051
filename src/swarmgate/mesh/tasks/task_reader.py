"""`GetTask`. A task's state is in its record, and its history and artifacts are at its agent."""

from multidict import CIMultiDict

from swarmgate.dialects import a2a
from swarmgate.dialects.a2a_tasks import with_history_length
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.tasks.follow_ups import no_such_task
from swarmgate.mesh.tasks.forwarder import Forwarder
from swarmgate.mesh.tasks.late_answers import LateAnswers
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.mesh.tasks.task_poller import REQUEST_SECONDS, PollOutcome, PollResult, TaskPoller
from swarmgate.mesh.tasks.task_records import TaskRecord, TaskRecords
from swarmgate.mesh.tasks.task_replies import task_of

_GET_SECONDS = 6 * REQUEST_SECONDS  # The answer may be large.


class TaskReader:
    """Reads tasks for their callers, and finds out what has become of those that no node holds any more."""

    def __init__(self, records: TaskRecords, poller: TaskPoller, forwarder: Forwarder, answers: LateAnswers) -> None:
        self._records = records
        self._poller = poller
        self._forwarder = forwarder
        self._answers = answers

    async def get(self, record: TaskRecord, request: MeshRequest) -> Json:
        """The reply to `GetTask`. Raises RpcError."""
        seconds = _GET_SECONDS if record.is_settled else REQUEST_SECONDS
        polled = await self.refresh(record, request.version, request.headers, seconds)
        # A task without its artifacts would pass for an empty answer, though the agent may only be away for a moment.
        needs_agent = not (record.is_active or record.cause or self._answers.get(record.id, request.version))
        if polled.outcome is PollOutcome.SILENT and needs_agent:
            raise silence_of(record)
        if polled.outcome is PollOutcome.DECLINED and needs_agent and polled.error.get("code") != a2a.UNSUPPORTED:
            return await self._forwarder.for_caller(record, {"error": polled.error})
        task = await self.shown(record, polled, request.version)
        return {"result": with_history_length(task, request.history_length)}

    async def refresh(
        self, record: TaskRecord, version: a2a.Version, headers: CIMultiDict[str], seconds: float = REQUEST_SECONDS
    ) -> PollResult:
        """Ask the task's agent, and bring the record up to date. Raises RpcError for a released task that is gone."""
        if record.is_settled and record.cause:
            return PollResult(PollOutcome.UNKNOWN)
        polled = await self._poller.look(record, version, headers, seconds)
        self._records.note_status(record, polled.status, as_holder=False)
        if polled.outcome is PollOutcome.FOUND:
            if not record.is_active:
                self._poller.poll_now(record.id)
        elif record.is_released and polled.outcome in (PollOutcome.UNKNOWN, PollOutcome.REPLACED):
            raise no_such_task()
        elif not record.holder and not record.is_finished:
            self._fail_if_lost(record, polled)
        return polled

    async def shown(self, record: TaskRecord, polled: PollResult, version: a2a.Version) -> Json:
        """The task for its caller, with as much as is to be had of it."""
        if polled.outcome is PollOutcome.FOUND:
            return as_object((await self._forwarder.for_caller(record, {"result": polled.task}))["result"])
        late_answer = self._answers.get(record.id, version)
        if late_answer and a2a.progress_of(late_answer).state == record.state:
            return late_answer
        if record.is_active or record.listing is None:
            return task_of(record, version)
        reason = (
            "does not answer"
            if polled.outcome in (PollOutcome.SILENT, PollOutcome.DECLINED)
            else "does not keep this task"
        )
        return task_of(record, version, f"{record.listing.name} {reason}, so only the task's state is shown.")

    def _fail_if_lost(self, record: TaskRecord, polled: PollResult) -> None:
        """For a task that no node holds, and that its agent has not shown."""
        name = record.listing.name if record.listing else "Its agent"
        if not record.agents_id:
            outcome = "It may have run." if record.listing else "It was never sent."
            cause = f"The gateway's node that had this task has stopped. {outcome}"
        elif polled.outcome is PollOutcome.REPLACED or polled.error.get("code") == a2a.TASK_NOT_FOUND:
            cause = f"{name} no longer has this task."
        else:
            cause = f"{name} no longer answers for this task."
            if not record.is_active:
                return  # It waits for its caller, and its agent may well be there by then.
        if record.is_active or record.agents_id:
            self._records.decide(record, "failed", cause, is_presumed=True)


def silence_of(record: TaskRecord) -> RpcError:
    name = record.listing.name if record.listing else "The agent"
    return RpcError(a2a.BAD_AGENT_REPLY, f"{name}, which has this task, does not answer.")
