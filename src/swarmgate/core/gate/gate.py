"""The queue and the limits of one model, tool or agent.

Tickets come in through `submit` and leave through `close`. In between, whoever drives the gate passes
`ask` to the store and its answer to `hear`, again and again until `ask` has nothing to say. Wants are
granted strictly in order, so a ticket that does not fit yet is never overtaken by smaller ones.
"""

import math

from msgspec import Struct

from swarmgate.core.advice import PressureScale
from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.gate.lanes import Lane, Lanes
from swarmgate.core.gate.lending import Lending
from swarmgate.core.gate.peers import Peers
from swarmgate.core.gate.sync import PAUSE, GrantRequest, PeerState, SyncReply, SyncRequest
from swarmgate.core.gate.ticket import ASKED, CLOSED, NEW, RUNNING, WAITING, Ticket
from swarmgate.core.limits.holdback import Demand, holdback
from swarmgate.core.limits.learning import LimitLearner, LimitReading
from swarmgate.core.limits.limit import PER_MINUTE, Limit
from swarmgate.core.priority import PRIORITIES
from swarmgate.core.refusal import Reason, Refusal

BATCH_MAX = 256
PROBE_SECONDS = 0.5  # a 429 comes back quickly: a probe that has drawn none by then was accepted
_LEARNED_LIMIT_SLACK = 1.5  # sizes are estimates, so near a limit that nobody configured the provider decides
_LOAN_RANK = -1.0


class GatePolicy(Struct, frozen=True):
    limits: tuple[Limit, ...] = ()
    burst_seconds: float = 60.0
    floors: tuple[float, float, float] = (0.0, 0.05, 0.05)
    scale: PressureScale = PressureScale()
    learns_from_latency: bool = False


class _Asked(Struct, gc=False):
    ticket: Ticket
    lane: Lane
    entry: tuple[float, int, Ticket] | None  # its place in the lane; a borrower is not taken from there
    by_floor: bool = False
    lender: Ticket | None = None


class Gate:
    def __init__(self, name: str, policy: GatePolicy) -> None:
        self.name = name
        self.policy = policy
        self.learner = LimitLearner(policy.limits, from_latency=policy.learns_from_latency)
        self.lanes = Lanes(policy.floors)
        self.peers = Peers()
        self.demand = Demand()
        self.lending = Lending()
        self.waiting = 0
        self.running = [0, 0, 0]
        self.holding = NOTHING
        self.ahead = NOTHING  # the calls that open tickets' conversations are likely still to make
        self.heard_at = 0.0
        self.blocked_on = ""
        self.paused_until = 0.0
        self.ask_at: float | None = None  # when time alone may let the first ticket through
        self.has_news = False

        self._heard: tuple[SyncRequest, SyncReply] | None = None
        self._charged = NOTHING
        self._served = [0.0, 0.0, 0.0]
        self._refund = NOTHING
        self._ceilings: dict[str, float] = {}
        self._pause_seconds = 0.0
        self._probe_until: float | None = None  # after a pause: 0 until the probe is granted
        self._asked: list[_Asked] = []
        self._batch = 2

    def configure(self, policy: GatePolicy) -> None:
        """Running tickets go on under a lower limit, and new ones wait until there is room."""
        self.policy, self.has_news = policy, True
        self.learner.configure(policy.limits, from_latency=policy.learns_from_latency)
        for lane, floor in zip(self.lanes.all, policy.floors, strict=True):
            lane.floor = floor

    def check_fits(self, cost: Cost) -> None:
        for limit in self.learner.limits:
            if limit.unit not in ("calls", "slots", "output"):
                needed = getattr(cost, limit.unit)
                if needed > limit.figure * (_LEARNED_LIMIT_SLACK if limit.learned else 1):
                    raise Refusal(
                        Reason.TOO_LARGE,
                        f"This call counts as about {needed:,.0f} tokens, and {limit.name} of {self.name} is "
                        f"{limit.figure:,.0f}, so it can never run. Shorten the prompt or lower the output cap.",
                    )

    def submit(self, ticket: Ticket, now: float) -> None:
        assert ticket.state is NEW
        if ticket.turn is None:
            self.demand.add(ticket.priority, ticket.cost, now, self.policy.burst_seconds)
        ticket.state, ticket.submitted_at = WAITING, now
        self.lanes.all[ticket.priority].add(ticket)
        if ticket.lineage:
            self.lending.waits(ticket)
        if ticket.calls_ahead:
            self.ahead = self.ahead.plus(ticket.cost, ticket.calls_ahead)
        self.waiting += 1
        self.has_news = True

    def close(self, ticket: Ticket, used: Cost) -> None:
        """End a ticket in any state. `used` is what the provider counted, and matters only if it ran."""
        state, ticket.state = ticket.state, CLOSED
        assert state not in (NEW, CLOSED)
        if state is RUNNING:
            self._settle(ticket, used)
        else:
            self._leave_lane(ticket)
            self.lanes.all[ticket.priority].settle(ticket.flow, -ticket.cost.weight)
        if not self.waiting and not any(self.running):
            self.ahead = self.holding = NOTHING  # rounding must not add up over a gate's life
        elif ticket.calls_ahead:
            self.ahead = self.ahead.plus(ticket.cost, -ticket.calls_ahead)
        self.has_news = True

    def read(self, ticket: Ticket, readings: list[LimitReading], now: float) -> None:
        """Take in rate-limit headers. They describe the moment of the ticket's grant, and only ever lower a level."""
        charged_since = self._charged.plus(ticket.charged_at_grant, -1)
        for reading in readings:
            ceiling = self.learner.read(reading, now - ticket.granted_at, charged_since)
            self._ceilings[reading.name] = min(ceiling, self._ceilings.get(reading.name, ceiling))
        self.has_news = True

    def pause(self, seconds: float, now: float) -> None:
        """Grant nothing for a while, and then one ticket before the rest."""
        self._pause_seconds = max(self._pause_seconds, seconds)
        self.paused_until = max(self.paused_until, now + seconds)
        self._probe_until, self.has_news = 0.0, True

    def accepted(self, ticket: Ticket) -> None:
        if self._probe_until and ticket.granted_at >= self._probe_until - PROBE_SECONDS:
            self._probe_until, self.has_news = None, True

    def ask(self, now: float, notice: PeerState | None = None) -> SyncRequest:
        limits = self.learner.limits
        wants = self._wants(limits, now) if self.waiting else []
        behind = self.lanes.first() if notice and self.waiting > len(wants) else None
        claimed = self._claimed()
        settled = [getattr(self._refund if limit.refill_per_second else claimed, limit.unit) for limit in limits]
        ask = SyncRequest(limits, settled, self._ceilings, self._pause_seconds, wants, behind and behind[1], notice)
        self._refund, self._ceilings, self._pause_seconds, self.has_news = NOTHING, {}, 0.0, False
        return ask

    def hear(self, ask: SyncRequest, answer: SyncReply, now: float) -> list[Ticket]:
        """Returns the tickets that now run."""
        self._heard = ask, answer
        self.heard_at = now
        asked, self._asked = self._asked, []
        for one in asked:
            one.lane.asked_weight = 0.0
        granted = [one.ticket for one in asked[: answer.granted] if self._grant(one, now)]
        for one in asked[answer.granted :]:
            self._put_back(one)
        if answer.notices or self.peers.notices:
            self._hear_peers(answer.notices, now)
        self._plan_next_ask(answer, len(asked), now)
        return granted

    def notice(self, strain: float, now: float) -> PeerState:
        return PeerState(
            tuple([lane.waiting for lane in self.lanes.all]),
            tuple(self.running),
            tuple([lane.queued for lane in self.lanes.all]),
            tuple([self.demand.above(priority, now, self.policy.burst_seconds) for priority in PRIORITIES]),
            tuple(self._served),
            self.ahead,
            strain,
            tuple(self.learner.learned.values()),
            self.learner.version,
            self.lending.lenders(),
            self.holding.footprint,
        )

    def levels(self, now: float) -> list[tuple[Limit, float]]:
        """What is left of each limit: as last heard from the store, with what has happened here since."""
        limits = self.learner.limits
        if self._heard is None:
            return [(limit, limit.size) for limit in limits]
        (ask, answer), seconds, found = self._heard, now - self.heard_at, []
        for index, limit in enumerate(ask.limits):
            level = answer.levels[index]
            if limit.refill_per_second:
                level += seconds * limit.refill_per_second + getattr(self._refund, limit.unit)
                level = min(level, limit.size, self._ceilings.get(limit.name, level))
            else:
                taken = sum([want.takes[index] for want in ask.wants[: answer.granted]])
                level += ask.settled[index] + taken - getattr(self._claimed(), limit.unit)
            found.append((limit, level))
        if ask.limits is limits:
            return found
        in_use = {limit.name: limit.size - level for limit, level in found}
        return [
            (limit, min(limit.size - in_use.get(limit.name, 0), self._ceilings.get(limit.name, math.inf)))
            for limit in limits
        ]

    def open_tickets(self) -> int:
        """Waiting or running, on all nodes."""
        return self.waiting + sum(self.running) + self.peers.open_tickets()

    def demand_above(self, priority: int, now: float) -> Cost:
        return self.peers.plus_demand_above(self.demand.above(priority, now, self.policy.burst_seconds), priority)

    def _claimed(self) -> Cost:
        """A loan from another node counts as held: its lender may end, and free the slot, before we hear of it."""
        return self.holding.plus(Cost(slots=self.lending.loans_from_elsewhere)) if self.peers.notices else self.holding

    def _wants(self, limits: tuple[Limit, ...], now: float) -> list[GrantRequest]:
        if self._probe_until and now >= self._probe_until:
            self._probe_until = None
        room = self._batch if self._probe_until is None else 0 if self._probe_until else 1
        if room and self.lending.ready and (loan := self.lending.offer()):
            lender, ticket = loan
            ticket.state = ASKED
            self._asked.append(_Asked(ticket, self.lanes.all[ticket.priority], None, lender=lender))
            return [_want(limits, _without_slot(ticket.cost), NOTHING, _LOAN_RANK)]
        wants: list[GrantRequest] = []
        while len(wants) < min(room, self.waiting) and (first := self.lanes.first()):
            lane, rank = first
            entry = lane.take()
            ticket = entry[2]
            ticket.state = ASKED
            lane.asked_weight += ticket.cost.weight
            self._asked.append(_Asked(ticket, lane, entry, by_floor=rank < lane.priority))
            wants.append(_want(limits, ticket.cost, self.demand_above(math.ceil(rank), now), rank))
        return wants

    def _grant(self, asked: _Asked, now: float) -> bool:
        ticket = asked.ticket
        # While the store was deciding, its caller may have left, or its lender ended and passed the slot elsewhere.
        if ticket.state is CLOSED or (asked.lender and not self.lending.can_lend(asked.lender)):
            self._refund, self.has_news = self._refund.plus(ticket.cost), True
            self._put_back(asked)
            return False
        ticket.state, ticket.granted_at, ticket.waited_on = RUNNING, now, self.blocked_on
        asked.lane.advance(ticket)
        if ticket.lineage:
            self.lending.runs(ticket, asked.lender)
            self.has_news |= bool(self.lending.ready)  # its descendants may have been waiting before it
        self.holding = self.holding.plus(_without_slot(ticket.cost) if asked.lender else ticket.cost)
        self.running[ticket.priority] += 1
        self._charged = ticket.charged_at_grant = self._charged.plus(ticket.cost)
        if not asked.by_floor:
            self._served[ticket.priority] += ticket.cost.weight
            if self.waiting:
                self.lanes.earn(ticket.priority, ticket.cost.weight)
        self._leave_lane(ticket)
        self.learner.granted(now)
        if self._probe_until == 0:
            self._probe_until = now + PROBE_SECONDS
        return True

    def _put_back(self, asked: _Asked) -> None:
        if asked.ticket.state is ASKED:
            asked.ticket.state = WAITING
            # A borrower's entry may have been dropped from the heap meanwhile, and a second one does no harm.
            asked.lane.put_back(asked.entry or asked.lane.entry_for(asked.ticket))

    def _leave_lane(self, ticket: Ticket) -> None:
        self.waiting -= 1
        self.lanes.all[ticket.priority].remove(ticket)
        if ticket.lineage:
            self.lending.stops_waiting(ticket)

    def _settle(self, ticket: Ticket, used: Cost) -> None:
        frees_slot = not ticket.lineage or self.lending.ends(ticket)
        self.holding = self.holding.plus(ticket.cost if frees_slot else _without_slot(ticket.cost), -1)
        self.running[ticket.priority] -= 1
        if used is not ticket.cost:
            unused = ticket.cost.plus(used, -1)
            self._refund, self._charged = self._refund.plus(unused), self._charged.plus(unused, -1)
            self.lanes.all[ticket.priority].settle(ticket.flow, -unused.tokens)
            for name in self._ceilings:  # a header that the store has yet to hear of knows nothing of this
                self._ceilings[name] += min(0, getattr(unused, PER_MINUTE[name]))

    def _hear_peers(self, notices: dict[str, PeerState], now: float) -> None:
        for priority, weight in enumerate(self.peers.hear(notices)):
            if weight:
                self.lanes.earn(priority, weight)
        inherited = self.lending.hear({task for notice in notices.values() for task in notice.lenders})
        self.holding = self.holding.plus(Cost(slots=inherited))
        for notice in notices.values():
            if notice.learned_version > self.learner.version:
                self.learner.adopt(notice.learned, notice.learned_version, now)

    def _plan_next_ask(self, answer: SyncReply, asked: int, now: float) -> None:
        self.ask_at = None
        if not self.waiting:
            self.blocked_on = ""
        elif answer.blocked_on:
            self.blocked_on, self._batch = answer.blocked_on, max(2, min(BATCH_MAX, 2 * answer.granted))
            if answer.retry_in_seconds is not None:
                self.ask_at = now + answer.retry_in_seconds
                if answer.blocked_on == PAUSE:
                    self.paused_until, self._probe_until = self.ask_at, 0.0
        elif self._probe_until:
            self.blocked_on, self.ask_at = PAUSE, self._probe_until
        else:
            self._batch, self.has_news = min(BATCH_MAX, max(self._batch, 2 * asked)), True


def _want(limits: tuple[Limit, ...], cost: Cost, demand_above: Cost, rank: float) -> GrantRequest:
    want = GrantRequest(rank, [], [])
    for limit in limits:
        take = getattr(cost, limit.unit)
        need = take + holdback(limit, demand_above)
        want.takes.append(take)
        # A call that is larger than a short bucket goes when the bucket is full, and leaves it in debt.
        want.needs.append(need if need < limit.size else limit.size)
    return want


def _without_slot(cost: Cost) -> Cost:
    return cost.plus(Cost(slots=cost.slots), -1)
