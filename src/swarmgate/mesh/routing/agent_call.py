"""A call to an agent: find those that can do the task, and make attempts until one of them has been reached."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from swarmgate.core import tuning
from swarmgate.core.endings import Ending
from swarmgate.core.health.task_times import orphan_seconds, typical_seconds
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.matching.matches import Match
from swarmgate.mesh.routing.agent_choice import AgentChoice, OwnerChoice
from swarmgate.mesh.routing.router import FULL_MATCH, AttachmentsQuery, Mesh, Query
from swarmgate.runtime.calls.attempt import Attempt
from swarmgate.runtime.calls.call import Call


class AgentAttempt(Attempt):
    """An attempt whose ending also tells the mesh about its agent."""

    agent: Agent
    was_warm: bool | None = None  # None for a task that names no context.

    def __init__(self, call: Call, mesh: Mesh) -> None:
        super().__init__(call)
        self._mesh = mesh
        self._orphan_timer: asyncio.TimerHandle | None = None

    def begin(self, agent: Agent, caller: str, peers: Collection[Agent]) -> None:
        """It has been admitted at `agent`, out of the `peers` that could have taken it."""
        self.agent = agent
        self._peers = peers
        self._sent = self._mesh.health.note_sent(agent, caller)

    def note_caller_left(self) -> None:
        """Nobody will cancel the task now. If it hangs, it must not keep its slot for hours."""
        usual_seconds = typical_seconds(peer.times for peer in self._peers)
        if usual_seconds is not None and not (self.has_ended or self._orphan_timer):
            seconds_left = orphan_seconds(usual_seconds) - self.seconds_running
            self._orphan_timer = asyncio.get_running_loop().call_later(seconds_left, self._stop_counting)

    def _stop_counting(self) -> None:
        self._mesh.health.note_ending(self.agent, self._sent, Ending.ABANDONED, self._peers)
        self.give_back_slots()

    def on_end(self, ending: Ending) -> None:
        if self._orphan_timer:
            self._orphan_timer.cancel()
        if self._sent in self.agent.record.open:
            self._mesh.health.note_ending(self.agent, self._sent, ending, self._peers)
        if ending is Ending.UNREACHED:
            self._record.served_by = ""
        elif ending is Ending.ANSWERED and self.was_warm is not None:
            self._mesh.warmth.timed(self.seconds_running, warm=self.was_warm)


class AgentCall(Call):
    """Use it in a `with` block. Call `prepare`, and then enter `admitted` for each attempt.

    Only an attempt that ends as UNREACHED may be followed by another. A task that may have arrived may have run.
    """

    def __init__(self, mesh: Mesh, record: CallRecord, query: Query, size_bytes: int = 0) -> None:
        super().__init__(mesh.scheduler, record, size_bytes)
        self._mesh = mesh
        self._query = query
        self._fitting: dict[Agent, Match] = {}
        self._is_follow_up = False

    async def prepare(self, owner: Agent | None = None) -> None:
        """`owner` is the agent that a follow-up must reach. Raises Refusal or BadCall."""
        query = self._query
        await self.join_task()
        self.set_priority(self.declared_priority())
        self._is_follow_up = owner is not None
        self._fitting = {owner: FULL_MATCH} if owner else await self._mesh.fitting(query)
        if not self._fitting:
            raise Refusal(Reason.NO_AGENT, _why_none_fits(query))
        query.context = self._mesh.warmth.with_keys_named(query.context, query.intent, self._fitting)

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[AgentAttempt]:
        """Wait for an agent. In the block, send it the task and end the attempt. Raises Refusal."""
        mesh = self._mesh
        kind_of_choice = OwnerChoice if self._is_follow_up else AgentChoice
        choice = kind_of_choice(self, mesh, self._query, self._fitting, self._witness)
        with AgentAttempt(self, mesh) as attempt:
            agent = choice.candidate_at(await attempt.admit(choice))
            attempt.begin(agent, self._witness, choice.fitting)
            if self._query.context:
                attempt.was_warm = choice.warmth(agent) >= tuning.AS_WARM_SHARE
            mesh.warmth.sent(agent, self._query.context)
            self.asked = agent.gate
            self.record_pressure()
            with mesh.registry.holding(agent, attempt.give_back_slots):
                yield attempt

    def describe_unnamed(self) -> str:
        """Every call on the mesh has a task, often a made-up one, so a task does not tell callers apart."""
        return ""

    @property
    def _witness(self) -> str:
        """Who would be to blame for a spoiled task. Follow-ups can go nowhere else, so they are judged apart."""
        return f"{self.caller.key}\n{self.caller.agent}\n{'follow-up' if self._is_follow_up else ''}"


def _why_none_fits(query: Query) -> str:
    if query.capability:
        return f"No agent has the capability {query.capability!r}. Register one, or put the task another way."
    if isinstance(query, AttachmentsQuery) and not query.has_text:
        cause = f"The message has no text, and no agent is clearly the one for its {', '.join(query.media_types[:3])}."
        return f"{cause} Say in words what is needed, or name a capability."
    return "No agent fits this task. Register one, or put the task another way."
