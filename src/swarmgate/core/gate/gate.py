"""The queue and the limits of one model, tool or agent.

The model
---------

A gate decides which waiting call runs next, and when. It does no I/O and reads no clock: it is told what has
happened and what time it is. `runtime/live_gate.py` drives it on an event loop, and tests drive it by hand.

A call's place at a gate is a ticket. `submit` puts a ticket in the lane of its priority, and `close` ends it,
whether it has run or not. In between, the ticket may be granted: its estimated cost is taken from every limit at
once, or from none. When a ticket that ran is closed, it gives back its slots, and the difference between its
estimate and what it used is settled.

Tickets are granted strictly in order. If the next ticket does not fit yet, nothing behind it runs, however small.
That is why small calls cannot starve a large one.

The exchange with the store
---------------------------

The gate knows the order of the tickets, but not how much of each limit is left. Those levels are in the store,
because several nodes may draw on them. The two talk in exchanges, and at most one is under way at a time:

    gate                                                     store
    build_request   -- the settlement since last time -->    brings the levels up to date
                    -- the next few tickets, in order -->    grants them, up to the first that does not fit
    apply_reply     <-- how many were granted, what blocks the next one and for how long,
                        and what the other nodes have said about this gate

Whoever drives the gate begins an exchange whenever `needs_sync` is true, and again at `retry_at`, when time alone
may have made room. The store knows nothing of priorities or tokens. It compares numbers, so all policy is here,
and `shared_levels.py` and its twin in Lua stay short.

A busy gate that is far from all its limits needs no exchange for each ticket. `advance.py` says how.

A shared store answers a moment later, and anything can happen in that moment. A requested ticket may be closed:
its grant is then refunded. A more important ticket may arrive: it goes first in the next exchange.

Observing
---------

A gate whose policy is not enforced asks the store for nothing. `grant_all` lets every ticket run, and the store hears
of its cost in the next settlement. `overdraft.py` keeps that from leaving a debt. The gate learns as it always does.

Exceptions to priority order
----------------------------

Higher priorities go first, and nothing that runs is interrupted. These are all of a gate's exceptions, each with
the most that it can delay a critical call. Budgets have a queue of their own, in `runtime/budgets/queue.py`.

A floor (`lanes.py`)
    A lower lane that waits gets a share of the weight that is granted, 5% by default. While critical work waits,
    a lower ticket passes it only with credit that was earned from critical work. With both default floors, that
    is one token for every nine that critical calls have been granted since the lane began to wait.

A loan (`lending.py`)
    When every slot is taken, a ticket may run on the slot of an ancestor task. The loan waives that slot and
    nothing else: the borrower pays every bucket, and leaves the holdback for higher priorities. No loan is made
    while the next ticket lacks only quota. So a critical call waits for the buckets to refill at most one
    borrower's charge. If the lender ends first, its slot stays taken while its borrower runs, who may lend it on:
    that is at most one more call for each level of the task tree.

Slipping ahead (`slipping.py`)
    Light tickets pass heavy ones only of their own key and lane, so lower priorities delay no critical call this
    way. A heavy critical call whose turn has come can be passed by light critical calls that weigh up to eight times
    the heaviest call of its key.

Cache rescue (`runtime/calls/model_choice.py`)
    A ticket whose prompt cache is about to expire goes to the front of its key's tickets, once. A critical call is
    passed only by other critical calls, and waits for the part of their prompts that is not cached.

A guess that does not apply (`probing.py`)
    A pause, a pace and a cap are only inferred. A critical first attempt passes the tickets that they hold, and
    so does a caller that has not been refused yet, if it is as important as all who have. Every other probe of a
    pause is the least refused call. So only a critical call that has been refused can be passed this way by a less
    important one: once for every two probes, and by callers whose first refusal has not come back yet.

An exchange under way
    Tickets that were requested before a critical call arrived may still be granted. That is one batch, of at most
    twice as many tickets as the store has lately granted at once. Tickets of equal rank on different nodes take
    turns of a quarter of a second.

An advance (`advance.py`)
    For 50 ms after a node has heard that half of every limit was free, it may not know that a call waits on another
    node. In that time it grants at most 1/32 of each limit.
"""

import math

from swarmgate.core.cost import NOTHING, ONE_SLOT, Cost
from swarmgate.core.gate.advance import Advance, has_plenty
from swarmgate.core.gate.batch import Batch, Candidate
from swarmgate.core.gate.feedback import Feedback
from swarmgate.core.gate.lanes import Lane, Lanes
from swarmgate.core.gate.lending import Lending
from swarmgate.core.gate.level_tracker import LevelTracker
from swarmgate.core.gate.overdraft import Overdraft
from swarmgate.core.gate.own_state import state_of
from swarmgate.core.gate.peers import Peers
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.probing import Probing
from swarmgate.core.gate.snapshot import NO_DEMAND, GateSnapshot
from swarmgate.core.gate.sync import GrantRequest, PeerState, Strain, SyncReply, SyncRequest
from swarmgate.core.gate.ticket import CLOSED, NEW, REQUESTED, RUNNING, WAITING, Ticket
from swarmgate.core.gate.totals import Totals
from swarmgate.core.limits.holdback import CRITICAL_MEMORY_SECONDS, KeptRoom, RecentDemand
from swarmgate.core.limits.limit import PAUSE, Limit
from swarmgate.core.priority import CRITICAL, PRIORITIES, TRIVIAL, Priority


class Gate:
    """One gate on one node. The module's docstring explains it."""

    def __init__(self, name: str, policy: GatePolicy, call_seconds_guess: float = 1.0) -> None:
        self.name = name
        self.policy = policy
        self.lanes = Lanes(policy.floors)
        self.lending = Lending()
        self.totals = Totals(call_seconds_guess)
        self.peers = Peers()
        self.advance = Advance()
        self._demand = RecentDemand()
        self._levels = LevelTracker()
        self._overdraft = Overdraft()
        self._probing = Probing(self.lanes)
        self._batch = Batch(self.lanes, self.lending, self._probing)
        self.feedback = Feedback(policy, self.totals, self._levels, self.peers)
        self.learner = self.feedback.learner

        # For whoever drives the gate.
        self.needs_sync = False
        self.retry_at: float | None = None
        self.blocked_on = ""
        self.waits_for_other_nodes = False  # What blocks it may end on another node, and not with time.

    def configure(self, policy: GatePolicy) -> None:
        """Under a lower limit, running tickets go on, and new ones wait until there is room."""
        if policy.is_enforced:
            self._overdraft = Overdraft()
        self.policy = policy
        self.feedback.configure(policy)
        self.lanes.set_floors(policy.floors)
        self.advance.close()
        self.needs_sync = True

    # Tickets

    def submit(self, ticket: Ticket, now: float) -> None:
        """The ticket then waits, unless it is granted from the advance."""
        assert ticket.state is NEW
        if not ticket.is_spare:
            self._count_as_load(ticket, now, is_new=ticket.position is None)
        ticket.state = WAITING
        ticket.submitted_at = now
        if ticket.priority is CRITICAL:
            self.totals.critical_came_at = now
        ticket.goes_unheld = ticket.is_urgent or (not ticket.refusals and self.learner.refusals.spares(ticket.origin))
        self.needs_sync = True
        if not self.lanes.waiting and ticket.is_plain and self.advance.draw(ticket.cost, self.learner.limits, now):
            self.lanes.pass_through(ticket)
            self._levels.settlement.add_refund(NOTHING.minus(ticket.cost))
            self._start(ticket, ticket.cost, now)
            return
        self._probing.note_waiting(ticket)
        self.lanes.add(ticket)
        if ticket.lineage:
            self.lending.note_waiting(ticket)

    def close(self, ticket: Ticket, used: Cost) -> None:
        """End a ticket that waits or runs. `used` is what the provider counted.

        A waiting ticket has used nothing, or else its whole cost if its call has been granted at another gate. Its
        flow is then charged here too, so that fair shares hold over all the gates that its calls wait at.
        """
        assert ticket.state not in (NEW, CLOSED)
        was_running = ticket.state is RUNNING
        ticket.state = CLOSED
        if was_running:
            self._settle(ticket, used)
        else:
            self._leave_lane(ticket, is_served=used is ticket.cost)
        if self.is_idle:
            self.totals.note_idle()
        elif ticket.future_calls and (was_running or not ticket.is_spare):
            self.totals.add_future_calls(ticket, -1)
        self.needs_sync = True

    def grant_all(self, now: float) -> list[Ticket]:
        """For a gate that only observes. Tickets that are with the store are left until its reply."""
        tickets = sorted([each for each in self.lanes.tickets() if each.state is WAITING], key=lambda each: each.order)
        for ticket in tickets:
            self._grant(Candidate(ticket, ticket.priority), now)
            self._levels.settlement.add_refund(NOTHING.minus(ticket.cost))
            self.needs_sync = True
        self.blocked_on = ""
        return tickets

    def _count_as_load(self, ticket: Ticket, now: float, *, is_new: bool) -> None:
        if is_new:  # A retry is no new demand.
            self._demand = self._demand.with_call(ticket.priority, ticket.cost, now, self.policy.burst_seconds)
        if ticket.future_calls:
            self.totals.add_future_calls(ticket, 1)

    # The exchange

    def build_request(self, now: float, own_strain: Strain | None = None) -> SyncRequest:
        """Begin an exchange. `apply_reply` must follow before the next. `own_strain` is for other nodes, if any."""
        self.feedback.note_time(now)
        own_state = None
        if own_strain:
            demand_above = tuple([self._demand.above(each, now, self.policy.burst_seconds) for each in PRIORITIES])
            own_state = state_of(self.lanes, self.lending, self.totals, self.feedback, demand_above, own_strain, now)
        limits = self.learner.limits
        grant_requests = self._request_tickets(limits, now) if self.lanes.waiting else []
        next_rank = None
        if own_state and (next_ticket := self.lanes.next_ticket()):
            next_rank = next_ticket[1]
        settlement = self._levels.send_settlement()
        held = self._held()
        self.advance.ask(limits, now)
        stocks = held if self.advance.amount is NOTHING else held.plus(self.advance.amount)
        settled = [
            settlement.refund_of(each) if each.refill_per_second else getattr(stocks, each.unit) for each in limits
        ]
        self.needs_sync = False
        request = SyncRequest(limits, settled, settlement.ceilings, grant_requests, next_rank, own_state)
        if not self.policy.is_enforced:
            self._overdraft.keep_out_of_debt(request, self._levels.before_settlements(limits, held, now), held)
        return request

    def apply_reply(self, request: SyncRequest, reply: SyncReply, now: float) -> list[Ticket]:
        """End the exchange. Returns the tickets that now run."""
        self._levels.note_reply(request, reply, now)
        candidates = self._batch.take()
        granted = [each.ticket for each in candidates[: reply.granted] if self._grant(each, now)]
        for candidate in candidates[reply.granted :]:
            self._put_back(candidate.ticket)
        if reply.peers or self.peers.states:
            self._update_peers(reply.peers, now)
        self._plan_next_exchange(request, reply, candidates[0] if candidates else None, now)
        self._review_advance(request, reply, now)
        return granted

    # Reading, which changes nothing

    @property
    def is_idle(self) -> bool:
        """Whether no ticket waits or runs on this node."""
        return not self.lanes.waiting and not any(self.totals.running)

    @property
    def synced_at(self) -> float:
        return self._levels.synced_at

    @property
    def limits(self) -> tuple[Limit, ...]:
        return self.learner.limits

    @property
    def call_seconds(self) -> float:
        return self.totals.call_seconds

    def runs_on_advance(self, now: float) -> bool:
        return self.advance.is_open(self.learner.limits, now)

    def lane(self, priority: Priority) -> Lane:
        return self.lanes.by_priority[priority]

    def waiting_tickets(self) -> list[Ticket]:
        return self.lanes.tickets()

    def seconds_paused(self, now: float) -> float:
        """How long the pause has lasted. Zero if there is none."""
        return self.learner.refusals.seconds_paused(now)

    def open_tickets(self) -> int:
        """On all nodes, without spares."""
        own = sum(self.lanes.waiting_by_priority()) + sum(self.totals.running)
        return own + self.peers.open_tickets() if self.peers.states else own

    def snapshot(self, now: float) -> GateSnapshot:
        levels = self.learner.server.less_outside(self._levels.levels(self.learner.limits, self._held(), now))
        if self._is_paused:
            levels = tuple([(limit, level) for limit, level in levels if limit.name != PAUSE])
        own = GateSnapshot(
            name=self.name,
            at=now,
            policy=self.policy,
            levels=levels,
            waiting=self.lanes.waiting_by_priority(),
            running=tuple(self.totals.running),
            queued=self.lanes.queued_by_priority(),
            own_demand=self._demand,
            peer_demand_above=NO_DEMAND,
            future_calls=self.totals.future_calls,
            tokens_in_flight=self.totals.held.footprint,
            call_seconds=self.totals.call_seconds,
            pause_seconds_left=self.seconds_paused(now),
            blocked_on=self.blocked_on,
            peer_strain=0.0,
            future_trivial_calls=self.totals.future_trivial_calls,
            has_seen_critical=self._has_seen_critical(now),
        )
        return self.peers.added_to_snapshot(own) if self.peers.states else own

    @property
    def _is_paused(self) -> bool:
        return self.learner.refusals.findings.paused_at is not None

    def _has_seen_critical(self, now: float) -> bool:
        return now - max(self.totals.critical_came_at, self.peers.critical_came_at) < CRITICAL_MEMORY_SECONDS

    def _demand_above(self, priority: int, now: float) -> Cost:
        own_demand = self._demand.above(priority, now, self.policy.burst_seconds)
        return self.peers.added_to_demand(own_demand, priority) if self.peers.states else own_demand

    def _held(self) -> Cost:
        """A loan from another node counts as held: its lender may end, and free the slot, before we hear of it."""
        if not self.peers.states:
            return self.totals.held
        return self.totals.held.plus(ONE_SLOT, self.lending.loans_from_other_nodes)

    # The steps of an exchange

    def _request_tickets(self, limits: tuple[Limit, ...], now: float) -> list[GrantRequest]:
        candidates = self._batch.fill(self.feedback.suspects, is_paused=self._is_paused)
        return [each.grant_request(limits, self._room_left_by(each.served_as, limits, now)) for each in candidates]

    def _room_left_by(self, priority: int, limits: tuple[Limit, ...], now: float) -> KeptRoom:
        demand_above = self._demand_above(priority, now)
        room = self.policy.room_left_by(priority, demand_above, has_seen_critical=self._has_seen_critical(now))
        return self.learner.server.with_outside(room, limits)

    def _grant(self, candidate: Candidate, now: float) -> bool:
        """Returns whether the ticket runs."""
        ticket = candidate.ticket
        lender = candidate.lender
        # While the store was deciding, the caller may have left, or the lender may have ended and freed its slot.
        if ticket.state is CLOSED or (lender and not self.lending.can_lend(lender)):
            self._levels.settlement.add_refund(ticket.cost)
            self._put_back(ticket)
            self.needs_sync = True
            return False
        ticket.waited_on = self.blocked_on
        self._start(ticket, ticket.cost.minus(ONE_SLOT) if lender else ticket.cost, now)
        if ticket.is_spare:
            self._count_as_load(ticket, now, is_new=not ticket.refusals)
        ticket.granted_by_floor = candidate.by_floor
        ticket.granted_out_of_turn = candidate.out_of_turn
        self.lane(ticket.priority).note_grant(ticket)
        if ticket.lineage:
            self.lending.note_grant(ticket, lender)
        self._leave_lane(ticket, is_served=True)
        if not candidate.by_floor:
            weight = ticket.cost.weight
            self.totals.served[ticket.priority] += weight
            self.lanes.earn_floors(ticket.priority, weight)
        if self._is_paused and not ticket.goes_unheld:
            self._probing.note_probe_granted()
        return True

    def _start(self, ticket: Ticket, held: Cost, now: float) -> None:
        ticket.state = RUNNING
        ticket.granted_at = now
        self.totals.note_grant(ticket, held, now)
        self.feedback.note_grant(ticket, now)

    def _put_back(self, ticket: Ticket) -> None:
        if ticket.state is REQUESTED:
            ticket.state = WAITING
            self.lane(ticket.priority).put_back(ticket)

    def _leave_lane(self, ticket: Ticket, *, is_served: bool) -> None:
        self.lanes.remove(ticket, is_served=is_served)
        self._probing.note_no_longer_waiting(ticket)
        if ticket.lineage:
            self.lending.note_no_longer_waiting(ticket)

    def _settle(self, ticket: Ticket, used: Cost) -> None:
        frees_slot = not ticket.lineage or self.lending.note_end(ticket)
        totals = self.totals
        totals.held = totals.held.minus(ticket.cost if frees_slot else ticket.cost.minus(ONE_SLOT))
        totals.running[ticket.priority] -= 1
        if ticket.was_turned_away:
            totals.charged = totals.charged.minus(used)
            self._levels.settlement.add_turned_away(used)
        if used is not ticket.cost:
            unused = ticket.cost.minus(used)
            totals.charged = totals.charged.minus(unused)
            self._levels.settlement.add_refund(unused)
        if not ticket.is_from_advance:
            self.lanes.settle(ticket, used)

    def _update_peers(self, states: dict[str, PeerState], now: float) -> None:
        progress = self.peers.update(states, now)
        for priority, weight in enumerate(progress.served):
            if weight:
                self.lanes.earn_floors(priority, weight)
        slots_inherited = self.lending.set_other_nodes_lenders(self.peers.lenders())
        self.totals.held = self.totals.held.plus(ONE_SLOT, slots_inherited)
        self.lanes.news.take_in({node: state.shares for node, state in states.items() if state.shares}, now)
        self.feedback.note_peers(progress, now)

    def _review_advance(self, request: SyncRequest, reply: SyncReply, now: float) -> None:
        is_waited_for = reply.blocked_on or self.peers.any_waiting()
        if self.advance.is_wanted(now) and self.policy.is_enforced and not is_waited_for:
            room = self._room_left_by(TRIVIAL, request.limits, now)
            if all(has_plenty(limit, level, room) for limit, level in zip(request.limits, reply.levels, strict=True)):
                self.advance.note_plenty(now)
                return
        self.advance.close()
        self.needs_sync |= self.advance.amount is not NOTHING  # Somebody may need the slots that it holds.

    def _plan_next_exchange(self, request: SyncRequest, reply: SyncReply, first: Candidate | None, now: float) -> None:
        self.retry_at = self.learner.refusals.review_at(now, is_waited_for=bool(self.lanes.waiting))
        self.waits_for_other_nodes = bool(reply.peers) and reply.retry_in_seconds is None
        if reply.blocked_on:
            self.lanes.note_blocked(reply.blocked_on, now)
        if self._batch.plan_next(request, reply, first):
            self.needs_sync = True
            return
        self.blocked_on = reply.blocked_on if self.lanes.waiting else ""
        if self.lanes.waiting and reply.retry_in_seconds is not None:
            self.retry_at = min(now + reply.retry_in_seconds, self.retry_at or math.inf)
