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

A shared store answers a moment later, and anything can happen in that moment. A requested ticket may be closed:
its grant is then refunded. A more important ticket may arrive: it goes first in the next exchange.

Exceptions to priority order
----------------------------

Higher priorities go first, and nothing that runs is interrupted. These are all of a gate's exceptions, each with
the most that it can delay a critical call. Budgets have a queue of their own, in `runtime/budget_queue.py`.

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
    Light tickets pass heavy ones only within their own lane, so lower priorities delay no critical call this way.
    A heavy critical call whose turn has come can be passed by light critical calls that weigh up to eight times
    the heaviest call in the lane.

Cache rescue (`runtime/calls/model_choice.py`)
    A ticket whose prompt cache is about to expire goes to the front of its own lane, once. A critical call is
    passed only by other critical calls, and waits for the part of their prompts that is not cached.

An exchange under way
    Tickets that were requested before a critical call arrived may still be granted. That is one batch, of at most
    twice as many tickets as the store has lately granted at once. Tickets of equal rank on different nodes take
    turns of a quarter of a second.
"""

from swarmgate.core.cost import ONE_SLOT, Cost
from swarmgate.core.gate.batch import Batch, Candidate, grant_request
from swarmgate.core.gate.lanes import Lane, Lanes, priority_at
from swarmgate.core.gate.lending import Lending, Loan
from swarmgate.core.gate.level_tracker import LevelTracker
from swarmgate.core.gate.pause import PROBING, Pause
from swarmgate.core.gate.peers import Peers
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.snapshot import NO_DEMAND, GateSnapshot
from swarmgate.core.gate.sync import PAUSE, GrantRequest, PeerState, SyncReply, SyncRequest
from swarmgate.core.gate.ticket import CLOSED, NEW, REQUESTED, RUNNING, WAITING, Ticket
from swarmgate.core.gate.totals import Totals
from swarmgate.core.limits.holdback import RecentDemand
from swarmgate.core.limits.learning import LimitLearner, LimitReading
from swarmgate.core.limits.limit import CONCURRENCY, Limit
from swarmgate.core.limits.slot_finder import Sample
from swarmgate.core.priority import PRIORITIES, Priority

# A loan is requested only when no slot is free, so whoever waits on another node could not run in its place.
_LOAN_RANK = -1.0


class Gate:
    """One gate on one node. The module's docstring explains it."""

    def __init__(self, name: str, policy: GatePolicy, call_seconds_guess: float = 1.0) -> None:
        self.name = name
        self.policy = policy
        self.learner = LimitLearner(policy.limits, from_latency=policy.learns_from_latency)
        self.lanes = Lanes(policy.floors)
        self.lending = Lending()
        self.pause = Pause()
        self.totals = Totals(call_seconds_guess)
        self.peers = Peers()
        self._demand = RecentDemand()
        self._levels = LevelTracker()
        self._batch = Batch()

        # For whoever drives the gate.
        self.needs_sync = False
        self.retry_at: float | None = None
        self.blocked_on = ""

    def configure(self, policy: GatePolicy) -> None:
        """Under a lower limit, running tickets go on, and new ones wait until there is room."""
        self.policy = policy
        self.learner.configure(policy.limits, from_latency=policy.learns_from_latency)
        self.lanes.set_floors(policy.floors)
        self.needs_sync = True

    # Tickets

    def submit(self, ticket: Ticket, now: float) -> None:
        assert ticket.state is NEW
        if ticket.position is None:  # A retry is no new demand.
            self._demand = self._demand.with_call(ticket.priority, ticket.cost, now, self.policy.burst_seconds)
        ticket.state = WAITING
        ticket.submitted_at = now
        self.lanes.add(ticket)
        if ticket.lineage:
            self.lending.note_waiting(ticket)
        if ticket.future_calls:
            self.totals.future_calls = self.totals.future_calls.plus(ticket.cost, ticket.future_calls)
        self.needs_sync = True

    def close(self, ticket: Ticket, used: Cost) -> None:
        """End a ticket that waits or runs. `used` is what the provider counted, and matters only if the ticket ran."""
        assert ticket.state not in (NEW, CLOSED)
        was_running = ticket.state is RUNNING
        ticket.state = CLOSED
        if was_running:
            self._settle(ticket, used)
        else:
            self._leave_lane(ticket)
            self.lane(ticket.priority).correct_flow(ticket.flow, -ticket.cost.weight)
        if self.is_idle:
            self.totals.note_idle()
        elif ticket.future_calls:
            self.totals.future_calls = self.totals.future_calls.plus(ticket.cost, -ticket.future_calls)
        self.needs_sync = True

    # What the service says

    def note_readings(self, ticket: Ticket, readings: list[LimitReading], now: float) -> None:
        """Take in rate-limit headers. They describe the moment of the ticket's grant, and only ever lower a level."""
        charged_since = self.totals.charged.minus(ticket.charged_at_grant)
        for reading in readings:
            ceiling = self.learner.note_reading(reading, now - ticket.granted_at, charged_since)
            self._levels.settlement.add_ceiling(reading.name, ceiling)
        self.needs_sync = True

    def note_accepted(self, ticket: Ticket) -> None:
        if self.pause.note_accepted(ticket.granted_at):
            self.needs_sync = True

    def note_overload(self, ticket: Ticket, now: float) -> None:
        self.learner.note_overload(self._sample_of(ticket, 1.0), now)

    def note_throttled(self, ticket: Ticket, pause_seconds: float, now: float) -> bool:
        """Take in a 429, and return whether it is the first of a burst."""
        self.pause_for(pause_seconds, now)
        return self.learner.note_throttled(ticket.granted_at, now)

    def note_duration(self, ticket: Ticket, seconds: float, work: float, now: float) -> None:
        """A whole answer took `seconds`. `work` is its size, where an answer without tokens has 1."""
        self.totals.note_duration(seconds)
        self.learner.note_answer(self._sample_of(ticket, work), now)

    def _sample_of(self, ticket: Ticket, work: float) -> Sample:
        return Sample(ticket.path, ticket.granted_at, work, ticket.running_at_grant, self._running())

    def _running(self) -> int:
        return sum(self.totals.running) + (self.peers.running() if self.peers.states else 0)

    def pause_for(self, seconds: float, now: float) -> None:
        """Grant nothing for a while, on any node, and then one ticket before the rest."""
        self._levels.settlement.add_pause(seconds)
        self.pause.begin(max(self.pause.ends_at, now + seconds))
        self.needs_sync = True

    # The exchange

    def build_request(self, now: float, own_state: PeerState | None = None) -> SyncRequest:
        """Begin an exchange. `apply_reply` must follow before the next."""
        limits = self.learner.limits
        grant_requests = self._request_tickets(limits, now) if self.lanes.waiting else []
        next_rank = None
        if own_state and (next_ticket := self.lanes.next_ticket()):
            next_rank = next_ticket[1]
        settlement = self._levels.send_settlement()
        held = self._held()
        settled = [getattr(settlement.refund if limit.refill_per_second else held, limit.unit) for limit in limits]
        self.needs_sync = False
        return SyncRequest(
            limits, settled, settlement.ceilings, settlement.pause_seconds, grant_requests, next_rank, own_state
        )

    def apply_reply(self, request: SyncRequest, reply: SyncReply, now: float) -> list[Ticket]:
        """End the exchange. Returns the tickets that now run."""
        self._levels.note_reply(request, reply, now)
        candidates = self._batch.take()
        for lane in self.lanes.by_priority:
            lane.requested_weight = 0.0
        granted = [each.ticket for each in candidates[: reply.granted] if self._grant(each, now)]
        for candidate in candidates[reply.granted :]:
            self._put_back(candidate.ticket)
        if reply.peers or self.peers.states:
            self._update_peers(reply.peers, now)
        self._plan_next_exchange(reply, now, was_loan=bool(candidates and candidates[0].lender))
        return granted

    def own_state(self, strain: float, now: float) -> PeerState:
        """What this node tells the others. `strain` is the pressure from the signals that only it can see."""
        return PeerState(
            waiting=self._waiting_by_priority(),
            running=tuple(self.totals.running),
            queued=self._queued_by_priority(),
            demand_above=tuple([self._demand.above(each, now, self.policy.burst_seconds) for each in PRIORITIES]),
            served=tuple(self.totals.served),
            future_calls=self.totals.future_calls,
            strain=strain,
            learned=tuple(self.learner.learned.values()),
            learned_version=self.learner.version,
            lenders=self.lending.own_lenders(),
            tokens_in_flight=self.totals.held.footprint,
        )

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

    def lane(self, priority: Priority) -> Lane:
        return self.lanes.by_priority[priority]

    def waiting_tickets(self) -> list[Ticket]:
        return self.lanes.tickets()

    def pause_seconds_left(self, now: float) -> float:
        return max(0.0, self.pause.ends_at - now)

    def load(self) -> float:
        """The open tickets of all nodes, for each slot."""
        open_tickets = self.lanes.waiting + sum(self.totals.running) + self.peers.open_tickets()
        return open_tickets / next((limit.size for limit in self.learner.limits if limit.unit == "slots"), 1)

    def snapshot(self, now: float) -> GateSnapshot:
        own = GateSnapshot(
            name=self.name,
            at=now,
            policy=self.policy,
            levels=self._levels.levels(self.learner.limits, self._held(), now),
            waiting=self._waiting_by_priority(),
            running=tuple(self.totals.running),
            queued=self._queued_by_priority(),
            own_demand=self._demand,
            peer_demand_above=NO_DEMAND,
            future_calls=self.totals.future_calls,
            tokens_in_flight=self.totals.held.footprint,
            call_seconds=self.totals.call_seconds,
            pause_seconds_left=self.pause_seconds_left(now),
            blocked_on=self.blocked_on,
            peer_strain=0.0,
        )
        return self.peers.added_to_snapshot(own) if self.peers.states else own

    def _waiting_by_priority(self) -> tuple[int, ...]:
        critical, standard, trivial = self.lanes.by_priority
        return critical.waiting, standard.waiting, trivial.waiting

    def _queued_by_priority(self) -> tuple[Cost, ...]:
        critical, standard, trivial = self.lanes.by_priority
        return critical.queued, standard.queued, trivial.queued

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
        self.pause.note_time(now)
        allowed = min(self.pause.tickets_allowed(self._batch.size), self.lanes.waiting)
        if allowed and self._batch.loan_is_due and (loan := self.lending.best_loan()):
            return [self._request_loan(loan, limits, now)]
        requests: list[GrantRequest] = []
        while len(requests) < allowed and (next_ticket := self.lanes.next_ticket()):
            ticket, rank = next_ticket
            ticket.state = REQUESTED
            self.lane(ticket.priority).requested_weight += ticket.cost.weight
            self._batch.candidates.append(Candidate(ticket, by_floor=rank < ticket.priority))
            requests.append(grant_request(limits, ticket.cost, self._demand_above(priority_at(rank), now), rank))
        return requests

    def _request_loan(self, loan: Loan, limits: tuple[Limit, ...], now: float) -> GrantRequest:
        borrower = loan.borrower
        borrower.state = REQUESTED
        self._batch.candidates.append(Candidate(borrower, lender=loan.lender))
        demand_above = self._demand_above(borrower.priority, now)
        return grant_request(limits, borrower.cost.minus(ONE_SLOT), demand_above, _LOAN_RANK)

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
        ticket.state = RUNNING
        ticket.granted_at = now
        ticket.granted_by_floor = candidate.by_floor
        ticket.waited_on = self.blocked_on
        self.lane(ticket.priority).note_grant(ticket)
        if ticket.lineage:
            self.lending.note_grant(ticket, lender)
        totals = self.totals
        totals.held = totals.held.plus(ticket.cost.minus(ONE_SLOT) if lender else ticket.cost)
        totals.running[ticket.priority] += 1
        ticket.running_at_grant = self._running()
        totals.charged = totals.charged.plus(ticket.cost)
        ticket.charged_at_grant = totals.charged
        self._leave_lane(ticket)
        if not candidate.by_floor:
            weight = ticket.cost.weight
            totals.served[ticket.priority] += weight
            self.lanes.earn_floors(ticket.priority, weight)
        self.learner.note_grant(now)
        self.pause.note_grant(now)
        return True

    def _put_back(self, ticket: Ticket) -> None:
        if ticket.state is REQUESTED:
            ticket.state = WAITING
            self.lane(ticket.priority).put_back(ticket)

    def _leave_lane(self, ticket: Ticket) -> None:
        self.lanes.remove(ticket)
        if ticket.lineage:
            self.lending.note_no_longer_waiting(ticket)

    def _settle(self, ticket: Ticket, used: Cost) -> None:
        frees_slot = not ticket.lineage or self.lending.note_end(ticket)
        totals = self.totals
        totals.held = totals.held.minus(ticket.cost if frees_slot else ticket.cost.minus(ONE_SLOT))
        totals.running[ticket.priority] -= 1
        if used is not ticket.cost:
            unused = ticket.cost.minus(used)
            totals.charged = totals.charged.minus(unused)
            self._levels.settlement.add_refund(unused)
            self.lane(ticket.priority).correct_flow(ticket.flow, -unused.tokens)

    def _update_peers(self, states: dict[str, PeerState], now: float) -> None:
        for priority, weight in enumerate(self.peers.update(states)):
            if weight:
                self.lanes.earn_floors(priority, weight)
        slots_inherited = self.lending.set_other_nodes_lenders(self.peers.lenders())
        self.totals.held = self.totals.held.plus(ONE_SLOT, slots_inherited)
        for state in states.values():
            if state.learned_version > self.learner.version:
                self.learner.adopt(state.learned, state.learned_version, now)

    def _plan_next_exchange(self, reply: SyncReply, now: float, *, was_loan: bool) -> None:
        self.retry_at = None
        slots_are_full = reply.blocked_on == CONCURRENCY and not was_loan
        self._batch.loan_is_due = slots_are_full and self.lending.best_loan() is not None
        if not self.lanes.waiting:
            self.blocked_on = ""
        elif self._batch.loan_is_due:
            self.needs_sync = True
        elif reply.blocked_on:
            self.blocked_on = reply.blocked_on
            self._batch.resize(reply.granted, was_blocked=True)
            if reply.retry_in_seconds is not None:
                self.retry_at = now + reply.retry_in_seconds
                if reply.blocked_on == PAUSE:
                    self.pause.begin(self.retry_at)
        elif self.pause.state is PROBING:
            self.blocked_on = PAUSE
            self.retry_at = self.pause.probe_ends_at
        else:
            self._batch.resize(reply.granted, was_blocked=False)
            self.needs_sync = True
