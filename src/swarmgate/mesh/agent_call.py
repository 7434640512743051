"""A call to an agent: find those that can do the task, and make attempts until one of them has been reached."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from swarmgate.core import tuning
from swarmgate.core.endings import Ending
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.mesh.agent_choice import AgentChoice
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.router import Mesh, Query, Warming, as_good_as_the_best
from swarmgate.runtime.calls.attempt import Attempt
from swarmgate.runtime.calls.call import Call


class AgentAttempt(Attempt):
    """An attempt whose ending also tells the mesh about its agent."""

    agent: Agent
    was_warm: bool | None = None  # None for a task that names no context.

    def __init__(self, call: Call, warming: Warming) -> None:
        super().__init__(call)
        self._warming = warming

    def on_end(self, ending: Ending) -> None:
        if ending is Ending.UNREACHED:
            self.agent.suspended = True
            self._record.served_by = ""
        elif ending is Ending.ANSWERED and self.was_warm is not None:
            self._warming.timed(self.seconds_running, warm=self.was_warm)


class AgentCall(Call):
    """Use it in a `with` block. Call `prepare`, and then enter `admitted` for each attempt.

    Only an attempt that ends as UNREACHED may be followed by another. A task that may have arrived may have run.
    """

    def __init__(self, mesh: Mesh, record: CallRecord, query: Query, size_bytes: int = 0) -> None:
        super().__init__(mesh.scheduler, record, size_bytes)
        self._mesh = mesh
        self._query = query
        self._able: list[Agent] = []
        self._owner: Agent | None = None

    async def prepare(self, owner: Agent | None = None) -> None:
        """`owner` is the agent that a follow-up must reach. Raises Refusal or BadCall."""
        await self.join_task()
        self.set_priority(self.declared_priority())
        self._owner = owner
        self._able = [owner] if owner else as_good_as_the_best(await self._mesh.matches(self._query))
        if not self._able:
            wanted = f"has the capability {self._query.capability!r}" if self._query.capability else "fits this task"
            raise Refusal(Reason.NO_AGENT, f"No agent {wanted}. Register one, or put the task another way.")

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[AgentAttempt]:
        """Wait for an agent. In the block, send it the task and end the attempt. Raises Refusal."""
        choice = AgentChoice(self, self._mesh, self._query, self._able, self._owner)
        with AgentAttempt(self, self._mesh.warming) as attempt:
            destination = await attempt.admit(choice)
            attempt.agent = choice.candidate_at(destination)
            if self._query.context:
                attempt.was_warm = choice.warmth(attempt.agent) >= tuning.AS_WARM_SHARE
            self._mesh.registry.sent(attempt.agent, self._query.context)
            self.asked = attempt.agent.gate
            self.record_pressure()
            yield attempt
