"""One sending of a call, whatever its kind: to a model, a tool or an agent, or by the holder of a lease.

    with Attempt(call) as attempt:
        await attempt.admit(choice)    # Enter gates, wait for a grant, and reserve budgets.
        ...                            # Send the call.
        attempt.end(ending, usage)     # Settle, by the table in core/endings.py.

A kind of call brings two things: its `GateChoice`, and its decision whether to make another attempt.

An attempt whose block is left without `end` ends by itself, as NOT_SENT or ABANDONED. Ending never awaits,
because a second cancellation could interrupt it and strand a slot.
"""

import math
from typing import Self

from swarmgate.core import tuning
from swarmgate.core.budgets import Claim, Pot
from swarmgate.core.cost import NOTHING, Usage
from swarmgate.core.endings import Ending, outcome_of
from swarmgate.core.gate.ticket import CLOSED, WAITING, Ticket
from swarmgate.core.health.attempts import OPEN, REFUSED
from swarmgate.core.limits.headers import LimitReading
from swarmgate.core.prices import FLEX, Bill
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import Destination, GateChoice
from swarmgate.runtime.calls.place import Place
from swarmgate.runtime.calls.places import Places
from swarmgate.runtime.calls.waiting import sleep_on
from swarmgate.runtime.waiting_room import QueuedTicket

_OUTPUT_TOKENS_OF_UNIT_WORK = 50
_READ_TOKENS_PER_OUTPUT_TOKEN = 50  # Models read about this many times faster than they write.
_PASSING_WAIT_SECONDS_MAX = 120.0


class Attempt:
    """Owns all that one sending holds: its tickets, and its reservation in the call's budgets."""

    def __init__(self, call: Call) -> None:
        self.has_ended = False
        self.fate = OPEN  # What its gate made of its ending.
        self._call = call
        self._record = call.record
        self._spending = call.scheduler.spending
        self._places = Places(call)
        self._reservation: str | None = None
        self._pots: list[Pot] = []  # Of the place that was last granted.
        self._admitted: Place | None = None
        self._admitted_at = 0.0
        self._answer_began = False
        self._record.outcome = "left"  # An earlier attempt's failure is no longer how the call ends.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._admitted is None:
            self._places.give_up()
            self._give_up_reservation()
        elif not self.has_ended:
            self.end(Ending.ABANDONED)

    # Before it is sent

    async def admit(self, choice: GateChoice) -> Destination:
        """Wait until the call may be sent, and return where to. Raises Refusal."""
        while True:
            place = await self._places.wait_for_grant(choice)
            if not choice.still_accepts(place.destination) or place.was_paused_meanwhile:
                self._places.give_up()
                continue
            # Budgets are reserved only now. A call that reserved while it waited would keep money from a critical one.
            self._pots = place.pots
            crowded_claim = await self._reserve(place.claims) if place.claims else None
            if crowded_claim is None:
                break
            self._places.give_up()
            await self._wait_for_budget(crowded_claim)
        self._admitted = place
        self._admitted_at = self._call.now()
        self._record.attempts += 1
        self._record.gate = place.gates[-1].name
        self._record.served_by = place.destination.name
        return place.destination

    def _give_up_reservation(self) -> None:
        if self._reservation:
            self._settle_budgets([0.0] * len(self._pots))

    async def _reserve(self, claims: list[Claim]) -> Claim | None:
        # The name is kept first. If we are cancelled while the store decides, it may hold the reservation all the same.
        self._reservation = self._spending.new_reservation()
        call = self._call
        try:
            crowded_claim = await self._spending.reserve(self._reservation, claims, call.standing, call.caller)
        except Refusal:  # The attempt may be admitted somewhere else after all.
            self._places.give_up()
            self._give_up_reservation()
            raise
        if crowded_claim:
            self._reservation = None
        return crowded_claim

    async def _wait_for_budget(self, claim: Claim) -> None:
        """It holds no slot meanwhile, since calls that the budget does not cover could use that."""
        call = self._call
        queue = self._spending.queue
        call.scheduler.check_open()
        ticket = Ticket(self._record.priority, NOTHING, size_bytes=call.size_bytes)
        queue.submit(ticket, claim, call.standing)
        try:
            call.scheduler.make_room(ticket, queue)
            while ticket.state is WAITING:
                await sleep_on(call, [QueuedTicket(queue, ticket)], math.inf)
        finally:
            if ticket.state is not CLOSED:
                queue.close(ticket, NOTHING)
        if ticket.refusal:
            raise ticket.refusal

    # After it is sent

    @property
    def seconds_running(self) -> float:
        return self._call.now() - self._admitted_at

    def note_readings(self, readings: list[LimitReading], *, was_refused: bool) -> None:
        """What the reply's headers said about the provider's limits."""
        if readings:
            place = self._sent_from()
            place.first_gate.note_readings(place.tickets[0], readings, was_refused=was_refused)

    def note_answer_began(self) -> None:
        """The service has accepted the call, and the caller is about to get the first part of a long answer."""
        place = self._sent_from()
        self._answer_began = True
        place.first_gate.note_answer_began(place.tickets[0])

    def give_back_slots(self) -> None:
        """The attempt goes on, but is no longer taken to use any of the room that its gate hands out."""
        self._sent_from().close(Ending.ABANDONED)

    def end(
        self,
        ending: Ending,
        usage: Usage | None = None,
        bill: Bill | None = None,
        *,
        retry_after_seconds: float | None = None,
        is_own_fault: bool = False,
    ) -> None:
        """Settle the attempt. `usage` is what the service reported, or else what was seen of its answer.

        `retry_after_seconds` is the wait that a refusal asks for, and is infinite if it says not to try again.
        `is_own_fault` is for a refusal whose wording shows that it concerns this call alone.
        """
        assert not self.has_ended, "an attempt ends once"
        self.has_ended = True
        place = self._sent_from()
        if ending is Ending.ABANDONED and self._was_outwaited(place):
            ending = Ending.OUTWAITED
        self._record.outcome = outcome_of(ending, self._record.kind, answer_began=self._answer_began)
        # A wait that no SDK would put up with is news about this call, and no reason to hold others.
        is_own_fault |= ending is Ending.THROTTLED and (retry_after_seconds or 0) > _PASSING_WAIT_SECONDS_MAX
        if place.tickets:
            self._tell_gates(place, ending, usage, is_own_fault=is_own_fault)
        place.close(ending, usage)
        self._charge(place.destination, ending, usage, bill)
        self.on_end(ending)

    def on_end(self, ending: Ending) -> None:
        """For a kind of call that learns something of its own from how attempts end."""

    def _sent_from(self) -> Place:
        assert self._admitted is not None, "the attempt has not been admitted"
        return self._admitted

    def _was_outwaited(self, place: Place) -> bool:
        """A model's or an agent's time depends on the work, so only at a tool does a long wait show overload."""
        if self._record.kind != "tool" or self._answer_began:
            return False
        return self.seconds_running > tuning.OUTWAITED_AFTER * place.first_gate.usual_seconds(place.destination.path)

    def _tell_gates(self, place: Place, ending: Ending, usage: Usage | None, *, is_own_fault: bool) -> None:
        # A stream's acceptance was counted when it began.
        if not (self._answer_began and ending is Ending.ANSWERED):
            self.fate = place.first_gate.note_ending(
                place.tickets[0], ending, self._record.status, is_own_fault=is_own_fault
            )
            if self.fate in REFUSED:
                if ending is not Ending.THROTTLED:
                    place.first_gate.note_failed_request(self._call.fingerprint())
                failed_attempts = self._call.failed_attempts
                failed_attempts[place.first_gate.name] = failed_attempts.get(place.first_gate.name, 0) + 1
        # Flex is slow on purpose, which says nothing of the service's load.
        if ending is Ending.ANSWERED and place.destination.estimate.tier != FLEX:
            for gate, ticket in zip(place.gates, place.tickets, strict=True):
                gate.note_duration(ticket, _work_of(usage), self.seconds_running)

    def _charge(self, destination: Destination, ending: Ending, known: Usage | None, bill: Bill | None) -> None:
        estimate = destination.estimate
        record = self._record
        usage = estimate.budget_charge(ending, known)
        if usage is None:
            self._give_up_reservation()
            return
        record.usage = record.usage.plus(usage)
        bill = bill or estimate.bill(usage)
        record.unpriced |= record.kind == "model" and not bill.is_whole
        if bill.dollars is not None:
            record.dollars = (record.dollars or 0.0) + bill.dollars
        if self._pots:
            self._settle_budgets([pot.amount_for(estimate, usage, bill.dollars or 0.0) for pot in self._pots])

    def _settle_budgets(self, amounts: list[float]) -> None:
        """An attempt has no reservation if none of its budgets is enforced."""
        self._spending.settle(self._reservation or "", list(zip(self._pots, amounts, strict=True)))
        self._reservation = None


def _work_of(usage: Usage | None) -> float:
    """The size of an answer, so that a long one does not make its service look slow. One without tokens has 1."""
    if usage is None:
        return 1.0
    tokens = usage.output + (usage.input - usage.cached) / _READ_TOKENS_PER_OUTPUT_TOKEN
    return 1 + tokens / _OUTPUT_TOKENS_OF_UNIT_WORK
