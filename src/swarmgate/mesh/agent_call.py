"""The life of a task on the mesh: match, wait for the first fitting agent to free, run, settle.

A task takes a ticket at the gate of every agent that it would accept, and the first grant wins. So tasks
wait by priority and fair share like any call, and the agent is chosen when one frees. It accepts a cold
agent only once waiting for a warm one would cost more than warming does.
"""

from swarmgate.core.cost import NOTHING, ONE_CALL
from swarmgate.core.gate.ticket import RUNNING, Ticket
from swarmgate.core.health import Verdict
from swarmgate.core.record import NO_USAGE, CallRecord
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.router import Mesh, Query, as_good_as_the_best
from swarmgate.runtime.calls.call import LOOK_AGAIN_SECONDS, Call

TICKETS_MAX = 8
_AS_WARM_SHARE = 0.7
# A cold task keeps a slot from others for longer, and pushes something else out of the agent's context.
_WARMING_WEIGHT = 3.0


class AgentCall(Call):
    """Use it in a `with` block: `prepare`, then `choose` and one of `unreached`, `ended`."""

    def __init__(self, mesh: Mesh, record: CallRecord, query: Query, size_bytes: int = 0) -> None:
        super().__init__(mesh.scheduler, record)
        self._mesh, self._query, self._size_bytes = mesh, query, size_bytes
        self.has_ended = False
        self._able: list[Agent] = []
        self._owner: Agent | None = None
        self._places: dict[Agent, Ticket] = {}
        self._warm_due_at: float | None = None
        self._chosen: tuple[Agent, Ticket, bool] | None = None

    async def prepare(self, owner: Agent | None = None) -> None:
        """`owner` is the agent that a follow-up must reach. Raises Refusal or BadCall."""
        await self.join_task()
        self.settle_priority(self.declared_priority())
        self._owner = owner
        self._able = [owner] if owner else as_good_as_the_best(await self._mesh.matches(self._query))
        if not self._able:
            wanted = f"has the capability {self._query.capability!r}" if self._query.capability else "fits this task"
            raise Refusal(Reason.NO_AGENT, f"No agent {wanted}. Register one, or put the task another way.")

    async def choose(self) -> Agent:
        """Raises Refusal."""
        claims, ticket = self.claims("the mesh", None, 0, 0), None
        while ticket is None:
            self._take_places(await self._agents_up())
            ticket = await self.granted(LOOK_AGAIN_SECONDS)
            agent = next((agent for agent, place in self._places.items() if place is ticket), None)
            if ticket and agent and not self._is_up(agent):  # it left while the ticket was being granted
                self.release(ticket, NOTHING)
                ticket = None
        assert agent is not None
        registry, record = self._mesh.registry, self.record
        self._chosen = agent, ticket, registry.affinity(agent, self._query.context) >= _AS_WARM_SHARE
        registry.sent(agent, self._query.context)
        self.asked_gate, record.gate, record.served_by = agent.gate, agent.name, agent.name
        record.attempts += 1
        if claims:
            await self.reserve_budgets(claims)
        self.read_pressure()
        return agent

    def unreached(self) -> None:
        """The connection failed, so the task never arrived, and `choose` may be called again."""
        assert self._chosen is not None
        agent, ticket, _ = self._chosen
        agent.suspended, self.record.served_by = True, ""
        self.release(ticket, NOTHING)
        self.settle_budgets(None)

    def ended(self, outcome: str) -> None:
        """A failed task is the agent's answer, and no mark against the agent."""
        assert self._chosen is not None
        agent, ticket, warm = self._chosen
        self.record.outcome, self.has_ended = outcome, True
        if outcome == "ok":
            agent.gate.learn(ticket, Verdict.ANSWERED, [], None)
            agent.gate.timed(ticket)
            if self._query.context:
                self._mesh.warming.timed(self.now() - ticket.granted_at, warm=warm)
        self.release(ticket, ticket.cost)
        self.settle_budgets(NO_USAGE)

    def _is_up(self, agent: Agent) -> bool:
        return not agent.suspended if agent is self._owner else agent.state(self.now()) == "up"

    async def _agents_up(self) -> list[Agent]:
        if not self._owner and (self._query.capability or not any(map(self._is_up, self._able))):
            self._able = as_good_as_the_best(await self._mesh.matches(self._query)) or self._able
        if up := [agent for agent in self._able if self._is_up(agent)]:
            return up
        states = ", ".join(f"{agent.name} is {agent.state(self.now())}" for agent in self._able[:5])
        raise Refusal(Reason.UNAVAILABLE, f"No agent that fits can take this task now: {states}. Retry in 2 s.", 2)

    def _take_places(self, up: list[Agent]) -> None:
        self._places = {agent: ticket for agent, ticket in self._places.items() if ticket in self.tickets}
        if any(ticket.state is RUNNING for ticket in self._places.values()):
            return
        wanted = self._acceptable(up)
        for agent in [agent for agent in self._places if agent not in wanted]:
            self.release(self._places.pop(agent), NOTHING)
        self.asked_gate = wanted[0].gate
        for agent in wanted:
            if agent not in self._places and (len(self._places) < TICKETS_MAX or agent.load() < 1):
                ticket = self._places[agent] = self.slot_ticket(self._size_bytes)
                self.enter(agent.gate, ticket)
                if ticket.state is RUNNING:
                    break

    def _acceptable(self, up: list[Agent]) -> list[Agent]:
        """The least loaded first; among equals, the one that has been sent least."""
        up = sorted(up, key=lambda agent: (agent.load(), agent.tasks_sent))
        warmth = {agent: self._mesh.registry.affinity(agent, self._query.context) for agent in up}
        if not (warmest := max(warmth.values())):
            return up
        warm, now = [agent for agent in up if warmth[agent] >= warmest * _AS_WARM_SHARE], self.now()
        if self._warm_due_at is None:
            self._warm_due_at = now + min(map(self._wait_seconds, warm))
        # Past its due time, a wait is likely to last as long again as it is overdue.
        seconds_left, warming_seconds = abs(self._warm_due_at - now), self._mesh.warming.seconds * warmest
        cold = [agent for agent in up if agent not in warm]
        if self.wait_seconds_left < 2 * LOOK_AGAIN_SECONDS:
            return warm + cold
        seconds_to_spare = seconds_left - warming_seconds * _WARMING_WEIGHT
        return warm + [agent for agent in cold if seconds_to_spare > 0 and self._wait_seconds(agent) < seconds_to_spare]

    def _wait_seconds(self, agent: Agent) -> float:
        return agent.gate.gauge.expected_wait_seconds(self.record.priority, self.now(), ONE_CALL)
