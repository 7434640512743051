"""A gate on the event loop, with what has been learned about the health of the service behind it."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Literal, NamedTuple

from swarmgate.core import tuning
from swarmgate.core.advice import LoadReport
from swarmgate.core.clock import Clock
from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.endings import CONSEQUENCES, Ending, Evidence
from swarmgate.core.estimate import Estimate
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.gate.advance import PLENTY_SHARE
from swarmgate.core.gate.explaining import explain
from swarmgate.core.gate.gate import Gate
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.snapshot import GateSnapshot
from swarmgate.core.gate.sync import Strain
from swarmgate.core.gate.ticket import RUNNING, Ticket
from swarmgate.core.health.attempts import ATTEMPTS_KEPT, FAILED, Fate, Origin
from swarmgate.core.health.breaker import Outage, probe_gap_seconds
from swarmgate.core.health.retries import RetryAllowance
from swarmgate.core.limits.headers import LimitReading
from swarmgate.core.limits.limit import Limit, cost_within
from swarmgate.core.limits.server_watch import OwnCalls, ServerLoad
from swarmgate.core.pressure.meter import PressureMeter
from swarmgate.core.priority import Priority
from swarmgate.core.record import Kind
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.backoff_queue import BackoffQueue
from swarmgate.runtime.gate_driver import GateDriver
from swarmgate.runtime.waiting_room import Queue, WaitingRoom
from swarmgate.store.base import Store

State = Literal["up", "paused", "down", "out-of-money"]

RETRY_AFTER_SECONDS_MAX = 60.0  # SDKs give up at once on a much longer hint.
STALE_SECONDS = 0.25  # What is known of the other nodes is renewed for a reader when it is older than this.
_REMEMBER_PRESSURE_SECONDS = 0.02  # A busy gate changes far more often than its pressure has to be remembered.
_FAILED_REQUEST_SECONDS = 60.0
_CALL_SECONDS_GUESS = {"model": 5.0, "tool": 0.01, "agent": 1.0}  # Until a call has been timed.


class _Reading(NamedTuple):
    """A gate's pressure, and the time of the exchange before it."""

    pressure: float
    synced_at: float


class LiveGate(Queue):
    """The gate of one model, tool or agent, as calls use it. Others read it through `snapshot` and `pressure`."""

    def __init__(
        self, name: str, kind: Kind, policy: Callable[[], GatePolicy], store: Store, clock: Clock, room: WaitingRoom
    ) -> None:
        self.name = name
        self.label = name.partition("#")[0]  # Without the suffix that tells callers' own keys apart.
        self.kind = kind
        self.core = Gate(name, policy(), _CALL_SECONDS_GUESS[kind])
        self.backing_off = BackoffQueue(name, room)
        self.successes = 0
        self.used_at = clock.now()
        self.is_retired = False
        self.on_reset: Callable[[], None] = lambda: None
        self._read_policy = policy
        self._now = clock.now
        self._room = room
        self._is_shared = store.shared
        self._driver = GateDriver(self.core, self, store, f"{kind}:{name}", clock.now)
        self._meter = PressureMeter()
        self._last_reading: _Reading | None = None
        self._headers_read_in: float | None = None  # The time of the exchange after which they last were.
        self._feedback = self.core.feedback
        self._retries = RetryAllowance()
        self._failed_requests: ExpiringMap[int, bool] = ExpiringMap(ATTEMPTS_KEPT, _FAILED_REQUEST_SECONDS)
        self._outage_extent: object = None  # As of the last time that waiting calls were turned away.

    # Reading, which changes nothing

    def snapshot(self) -> GateSnapshot:
        return self.core.snapshot(self._now())

    def pressure(self) -> float:
        """While a busy gate is far from its limits, one reading serves until its next exchange or failure."""
        now = self._now()
        core = self.core
        if self._last_reading and self._last_reading.synced_at == core.synced_at and core.runs_on_advance(now):
            return self._last_reading.pressure
        pressure = self._meter.read(core.snapshot(now), now, is_down=self.is_down)
        self._last_reading = _Reading(pressure, core.synced_at)
        return pressure

    def pressure_for(self, origin: Origin) -> float:
        """The pressure that such a call would meet, which is what its steps follow."""
        now = self._now()
        outage = self._outage()
        if outage and outage.witnesses.include(origin):
            return 1.0
        return self._meter.read_load(self.core.snapshot(now), origin.priority, now)

    def state(self) -> State:
        if outage := self._outage():
            return "out-of-money" if outage.cause is Ending.OUT_OF_MONEY else "down"
        return "paused" if self.seconds_paused else "up"

    def explain(self) -> list[str]:
        return explain(self._feedback, self._outage(), self._now())

    def held_apart(self) -> list[str]:
        return self._feedback.suspects.held_apart(self._now())

    def load(self) -> float:
        """The open tickets for each slot."""
        return self.core.open_tickets() / next((limit.size for limit in self.limits if limit.unit == "slots"), 1)

    def open_calls(self) -> int:
        """On all nodes, with those that a self-hosted server has from outside the gateway."""
        return self.core.open_tickets() + self.core.learner.server.load.outside

    def recent_calls(self) -> float:
        """This node's, as a count that fades."""
        return self.core.totals.recent_grants(self._now())

    def would_be_first(self, priority: Priority) -> bool:
        """Whether nothing that is as important waits on this node."""
        return not any(lane.waiting for lane in self.core.lanes.by_priority[: priority + 1])

    def wants_probe(self, patience: float) -> bool:
        """Whether it is down or paused, and nobody has come for `patience` times the gap between two probes."""
        now = self._now()
        outage = self._outage()
        seconds_in_trouble = now - outage.began_at if outage else self.seconds_paused
        if not (outage or seconds_in_trouble):
            return False
        gap_seconds = probe_gap_seconds(seconds_in_trouble)
        if outage and (failure := self._feedback.last_failure):  # A slow failure costs the call that probes dearly.
            gap_seconds = max(
                gap_seconds, min(tuning.PROBE_GAP_PER_COST * failure.seconds, tuning.COSTLY_PROBE_SECONDS_MAX)
            )
        is_unvisited = now - self.used_at >= patience * gap_seconds
        return is_unvisited and self._feedback.breaker.is_time_to_probe(now)

    def is_silent(self, patience: float = math.inf) -> bool:
        """Whether its latest calls are all long overdue. With `patience` it is not, whenever a probe is due."""
        return self._feedback.is_silent(self._now(), patience)

    @property
    def has_queue_from_outside(self) -> bool:
        """A call that is granted may then wait all the same, inside the server."""
        return self.core.learner.server.load.outside_waiting > 0

    @property
    def limits(self) -> tuple[Limit, ...]:
        return self.core.limits

    def has_failed(self, fingerprint: int) -> bool:
        """Whether this very request has lately drawn an error."""
        return bool(self._failed_requests.get(fingerprint, self._now()))

    def is_refused_alone(self, origin: Origin) -> bool:
        return self._feedback.is_refused_alone(origin)

    @property
    def is_enforced(self) -> bool:
        return self.core.policy.is_enforced

    @property
    def is_down(self) -> bool:
        return self._outage() is not None

    @property
    def is_idle(self) -> bool:
        return self.core.is_idle and self.backing_off.is_empty

    @property
    def will_sync_again(self) -> bool:
        return self._driver.will_sync_again

    @property
    def seconds_paused(self) -> float:
        return self.core.seconds_paused(self._now())

    def usual_seconds(self, path: str) -> float:
        """How long a tool takes for this path, or else for any."""
        return self._meter.normal_latency(path) or self.core.call_seconds

    @property
    def blocked_on(self) -> str:
        return self.core.blocked_on

    def waiting_count(self, priority: Priority) -> int:
        return self.core.lane(priority).counted

    def last_waiting(self, priority: Priority) -> Ticket | None:
        return self.core.lane(priority).last()

    def retry_after_seconds(self, priority: Priority) -> float:
        return min(RETRY_AFTER_SECONDS_MAX, max(1.0, self.snapshot().expected_wait_seconds(priority)))

    def least_wait_seconds(self, ticket: Ticket) -> float:
        counted = (each for each in self.core.waiting_tickets() if not each.is_spare)
        ahead = (each.cost for each in counted if ticket.is_sure_to_follow(each))
        return self.snapshot().seconds_to_refill(reduce(Cost.plus, ahead, NOTHING))

    # Tickets

    def cost_of(self, estimate: Estimate) -> Cost:
        """Raises Refusal if the call can never fit."""
        core = self.core
        return cost_within(core.limits, estimate, self.name) if core.policy.is_enforced else estimate.cost

    def submit(self, ticket: Ticket) -> None:
        """Raises Refusal if the service is down."""
        now = self._now()
        self.used_at = now
        if self.is_down and self._is_turned_away(ticket, now):
            self._feedback.breaker.admit_probe(self.name, now)
        self.before_change(now)
        self.core.submit(ticket, now)
        if ticket.state is RUNNING:
            self._driver.sync_soon(now)
            return
        self._room.add(ticket)
        self._driver.sync_if_needed()

    def close(self, ticket: Ticket, used: Cost) -> None:
        now = self._now()
        self.before_change(now)
        if ticket.state is not RUNNING:
            self._room.remove(ticket)
        else:
            self._feedback.note_closed(ticket, now)
        self.core.close(ticket, used)
        self._driver.sync_after_close(ticket, now)

    def refuse_waiting(self, make_refusal: Callable[[], Refusal]) -> None:
        # A ticket must not start just because the ones ahead of it were refused.
        with self._driver.held():
            for ticket in self.core.waiting_tickets():
                self.refuse(ticket, make_refusal())

    # What attempts show of the service. The store hears of it when their ticket is closed.

    @property
    def wants_readings(self) -> bool:
        """Of a call that was accepted. Far from its limits, a busy gate needs only one between two exchanges."""
        return self._headers_read_in != self.core.synced_at or not self.core.runs_on_advance(self._now())

    def note_readings(self, ticket: Ticket, readings: list[LimitReading], *, was_refused: bool) -> None:
        self._feedback.note_readings(ticket, readings, self._now(), was_refused=was_refused)
        self._headers_read_in = self.core.synced_at
        if any(each.remaining < PLENTY_SHARE * each.per_minute for each in readings):
            self.core.advance.close()
        self.core.needs_sync = True

    def note_answer_began(self, ticket: Ticket) -> None:
        """A stream has opened. Its ticket stays open for long, so the store is told now."""
        self._note_well()
        self._feedback.note_accepted(ticket)
        if self.core.learner.refusals.limits:  # It may have been a probe.
            self.core.needs_sync = True
        self._driver.sync_if_needed()

    def note_ending(self, ticket: Ticket, ending: Ending, status: int, *, is_own_fault: bool) -> Fate:
        now = self._now()
        if CONSEQUENCES[ending].evidence is Evidence.WELL:
            self._note_well()
        else:
            self.core.advance.close()
        fate = self._feedback.note_ending(ticket, ending, status, now, is_own_fault=is_own_fault)
        if fate is FAILED:
            self._meter.note_failure(now)
            self._refuse_those_concerned(now)
        return fate

    def note_failed_request(self, fingerprint: int) -> None:
        self._failed_requests.put(fingerprint, True, self._now())

    def note_duration(self, ticket: Ticket, work: float, seconds: float) -> None:
        """A whole answer took `seconds`, for `work` standard amounts of work."""
        now = self._now()
        self.before_change(now)
        self._meter.note_answer(ticket.origin.path, seconds, seconds / work, now)
        self._feedback.note_duration(ticket, seconds, work, now)

    def report(self, report: LoadReport) -> None:
        now = self._now()
        self._remember_pressure(now)
        self._meter.note_report(report, now)
        self.core.advance.close()

    def spend_retry(self) -> bool:
        """Take one retry from the gate's allowance, if there is one."""
        return self._retries.spend()

    # A self-hosted server's own word

    def note_server_load(self, load: ServerLoad) -> None:
        learner = self.core.learner
        before = learner.server.load
        if load is before:
            return
        self.report(LoadReport(load.pressure))
        learner.note_server_load(load)
        if (load.slots, load.outside, load.outside_waiting) != (before.slots, before.outside, before.outside_waiting):
            self._driver.sync()  # Waiting tickets may fit now.

    def take_own_calls(self) -> OwnCalls | None:
        return self._feedback.take_own_calls(self._now())

    def note_batch(self) -> None:
        """A call is there that the server counts once for each of its inputs or answers."""
        self.core.learner.server.batch_seen_at = self._now()

    @property
    def refuses_priority(self) -> bool:
        return self.core.learner.server.refuses_priority(self._now())

    def note_priority_refused(self) -> None:
        self.core.learner.server.priority_refused_at = self._now()

    # For the scheduler

    def reconfigure(self) -> None:
        """Read the policy again, after the config or an agent's listing has changed."""
        policy = self._read_policy()
        if policy.is_enforced and not self.is_enforced:
            self._feedback.end_observing(self._now())
        if policy != self.core.policy:
            self.core.configure(policy)
            self._driver.sync_if_needed()
        # Their calls may have other places to go now, or no more reason to wait.
        for ticket in (*self.core.waiting_tickets(), *self.backing_off.tickets()):
            if ticket.wake:
                ticket.wake()

    def refresh(self, older_than_seconds: float = STALE_SECONDS) -> None:
        """Ask the store what the other nodes are doing, for the sake of later readings. An idle gate does not poll."""
        may_have_changed = self._is_shared or self.core.learner.refusals.limits  # Those change with time alone.
        if may_have_changed and self._now() - self.core.synced_at > older_than_seconds:
            self._driver.sync()

    def reset(self) -> None:
        """Forget all that has been learned of the service."""
        self._feedback.forget(self._now())
        self._retries = RetryAllowance()
        self.on_reset()
        self._driver.sync()

    def retire(self) -> None:
        self.is_retired = True
        self._driver.stop()

    # For the driver

    def own_strain(self, now: float) -> Strain:
        self.before_change(now)
        return self._meter.own_strain

    def before_change(self, now: float) -> None:
        if now - self._meter.remembered_at >= _REMEMBER_PRESSURE_SECONDS:
            self._remember_pressure(now)

    def on_grant(self, ticket: Ticket) -> None:
        self._room.remove(ticket)
        if ticket.wake:
            ticket.wake()

    def _remember_pressure(self, now: float) -> None:
        self._meter.remember(self.core.snapshot(now), now, is_down=self.is_down)

    def _note_well(self) -> None:
        if self.is_down:
            self._remember_pressure(self._now())
        self.successes += 1
        self._retries.earn()

    def _outage(self) -> Outage | None:
        # A breaker's probes would be whole tasks, which are never sent again. An agent has a `TrackRecord` instead.
        return None if self.kind == "agent" else self._feedback.breaker.outage(self._now())

    def _is_turned_away(self, ticket: Ticket, now: float) -> bool:
        if not self.is_enforced:
            return False
        breaker = self._feedback.breaker
        insists = ticket.is_urgent or ticket.insists
        return breaker.turns_away(ticket.origin, now, has_alternative=ticket.has_alternative, insists=insists)

    def _refuse_those_concerned(self, now: float) -> None:
        outage = self._outage()
        # The search takes as long as the queue is long, so it is made only when it could find somebody new.
        extent = outage and (outage.began_at, outage.cause, len(outage.witnesses.origins))
        if outage is None or extent == self._outage_extent:
            return
        self._outage_extent = extent
        with self._driver.held():
            for ticket in self.core.waiting_tickets():
                if self._is_turned_away(ticket, now):
                    self.refuse(ticket, self._feedback.breaker.refusal(self.name, now))
