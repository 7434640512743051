"""A call to a tool. It has one gate and one attempt."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from swarmgate.core.endings import Ending
from swarmgate.core.estimate import Estimate
from swarmgate.core.health.breaker import ServiceDown
from swarmgate.core.record import CallRecord
from swarmgate.runtime.calls.attempt import Attempt
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import Destination, OnlyDestination
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.runtime.tools import tool_gate


class ToolCall(Call):
    """It is never sent twice: only the caller knows whether a call that may have arrived is safe to repeat."""

    def __init__(
        self,
        scheduler: Scheduler,
        record: CallRecord,
        size_bytes: int = 0,
        requests: int = 1,
        path: str = "",
        content: Sequence[bytes] = (),
    ) -> None:
        """`requests` is more than one for a batch, and `path` names the tool's operation.

        `content` is all that tells the request from others. Raises BadCall if there is no such tool.
        """
        super().__init__(scheduler, record, size_bytes)
        self.gate = tool_gate(scheduler, record.asked)
        self._content = content
        self.asked = self.gate
        self._destination = Destination(
            self.gate.name, (self.gate,), Estimate.of_requests(requests), lends_slots=True, path=path
        )

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[Attempt]:
        """Wait at the gate. In the block, call the tool and end the attempt. Raises Refusal."""
        with self, Attempt(self) as attempt:
            await self.join_task()
            self.set_priority(self.declared_priority())
            self._note_tool_used()
            await self._admit(attempt)
            try:
                yield attempt
            finally:
                self._note_tool_used()

    def fingerprint(self) -> int:
        return hash(tuple(self._content))

    async def _admit(self, attempt: Attempt) -> None:
        """A request can bring a 500 on itself, so those do not keep other requests from the tool."""
        try:
            await attempt.admit(OnlyDestination(self._destination))
        except ServiceDown as refusal:
            if refusal.cause is not Ending.FAILED or self.gate.has_failed(self.fingerprint()):
                raise
            self.insists = True
            await attempt.admit(OnlyDestination(self._destination))

    def _note_tool_used(self) -> None:
        """For a while, the tool's pressure counts for the other calls of the same task or agent."""
        self.scheduler.task_tracker.note_tool(self.caller, self.task, self.gate.name)
