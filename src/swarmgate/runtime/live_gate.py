"""A gate on the event loop, with what has been learned about the health of the service behind it."""

from collections.abc import Callable
from typing import Literal

from swarmgate.core.advice import LoadReport
from swarmgate.core.clock import Clock
from swarmgate.core.cost import Cost
from swarmgate.core.endings import CONSEQUENCES, Ending, Evidence
from swarmgate.core.estimate import Estimate
from swarmgate.core.gate.gate import Gate
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.snapshot import GateSnapshot
from swarmgate.core.gate.ticket import RUNNING, Ticket
from swarmgate.core.health import Breaker, BreakerState, RetryAllowance
from swarmgate.core.limits.learning import LimitReading
from swarmgate.core.limits.limit import cost_within
from swarmgate.core.pressure.meter import PressureMeter
from swarmgate.core.priority import Priority
from swarmgate.core.record import Kind
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.gate_driver import GateDriver
from swarmgate.runtime.waiting_room import Queue, WaitingRoom
from swarmgate.store.base import Store

State = Literal["up", "paused", "down", "out-of-money"]

RETRY_AFTER_SECONDS_MAX = 60.0  # SDKs give up at once on a much longer hint.
STALE_SECONDS = 0.25  # What is known of the other nodes is renewed for a reader when it is older than this.
_REMEMBER_PRESSURE_SECONDS = 0.02  # A busy gate changes far more often than its pressure has to be remembered.
_PAUSE_SECONDS = {"model": 1.0, "tool": 0.1, "agent": 0.1}  # After a 429 with no Retry-After.
_CALL_SECONDS_GUESS = {"model": 5.0, "tool": 0.01, "agent": 1.0}  # Until a call has been timed.


class LiveGate(Queue):
    """The gate of one model, tool or agent, as calls use it. Others read it through `snapshot` and `pressure`."""

    def __init__(
        self, name: str, kind: Kind, policy: Callable[[], GatePolicy], store: Store, clock: Clock, room: WaitingRoom
    ) -> None:
        self.name = name
        self.label = name.partition("#")[0]  # Without the suffix that tells callers' own keys apart.
        self.kind = kind
        self.core = Gate(name, policy(), _CALL_SECONDS_GUESS[kind])
        self.successes = 0
        self.used_at = clock.now()
        self._read_policy = policy
        self._now = clock.now
        self._room = room
        self._is_shared = store.shared
        self._driver = GateDriver(self.core, self, store, f"{kind}:{name}", clock.now)
        self._meter = PressureMeter()
        self._breaker = Breaker()
        self._retries = RetryAllowance()

    # Reading, which changes nothing

    def snapshot(self) -> GateSnapshot:
        return self.core.snapshot(self._now())

    def pressure(self) -> float:
        now = self._now()
        return self._meter.read(self.core.snapshot(now), now, is_down=self._breaker.is_down)

    def state(self) -> State:
        if self._breaker.is_down:
            return "out-of-money" if self._breaker.state is BreakerState.OUT_OF_MONEY else "down"
        return "paused" if self.pause_seconds_left else "up"

    def load(self) -> float:
        return self.core.load()

    def would_admit(self) -> bool:
        return self._breaker.would_admit(self._now())

    @property
    def is_down(self) -> bool:
        return self._breaker.is_down

    @property
    def is_idle(self) -> bool:
        return self.core.is_idle

    @property
    def is_retired(self) -> bool:
        return self._driver.is_stopped

    @property
    def will_sync_again(self) -> bool:
        return self._driver.will_sync_again

    @property
    def pause_seconds_left(self) -> float:
        return self.core.pause_seconds_left(self._now())

    @property
    def call_seconds(self) -> float:
        return self.core.call_seconds

    @property
    def blocked_on(self) -> str:
        return self.core.blocked_on

    def waiting_count(self, priority: Priority) -> int:
        return self.core.lane(priority).waiting

    def last_waiting(self, priority: Priority) -> Ticket | None:
        return self.core.lane(priority).last()

    def retry_after_seconds(self, priority: Priority) -> float:
        return min(RETRY_AFTER_SECONDS_MAX, max(1.0, self.snapshot().expected_wait_seconds(priority)))

    # Tickets

    def cost_of(self, estimate: Estimate) -> Cost:
        """Raises Refusal if the call can never fit."""
        return cost_within(self.core.limits, estimate, self.name)

    def submit(self, ticket: Ticket) -> None:
        """Raises Refusal if the service is down."""
        now = self._now()
        self.used_at = now
        if self._breaker.is_down:
            self._breaker.admit(self.name, now)
        self.before_change(now)
        self.core.submit(ticket, now)
        self._room.add(ticket)
        self._driver.sync_if_needed()

    def close(self, ticket: Ticket, used: Cost) -> None:
        now = self._now()
        self.before_change(now)
        if ticket.state is not RUNNING:
            self._room.remove(ticket)
        self.core.close(ticket, used)
        self._driver.sync_after_close(ticket, now)

    def refuse_waiting(self, make_refusal: Callable[[], Refusal]) -> None:
        # A ticket must not start just because the ones ahead of it were refused.
        with self._driver.held():
            for ticket in self.core.waiting_tickets():
                self.refuse(ticket, make_refusal())

    # What attempts show of the service. The store hears of it when their ticket is closed.

    def note_readings(self, ticket: Ticket, readings: list[LimitReading]) -> None:
        self.core.note_readings(ticket, readings, self._now())

    def note_answer_began(self, ticket: Ticket) -> None:
        """A stream has opened. Its ticket stays open for long, so the store is told now."""
        self._note_well(ticket)
        self._driver.sync_if_needed()

    def note_ending(self, ticket: Ticket, ending: Ending, retry_after_seconds: float | None) -> None:
        consequences = CONSEQUENCES[ending]
        if consequences.shows_overload:
            self.core.note_overload(ticket, self._now())
        if consequences.evidence is Evidence.WELL:
            self._note_well(ticket)
        elif consequences.evidence is Evidence.FAILING:
            self._note_failing(ticket, ending, retry_after_seconds)

    def note_duration(self, ticket: Ticket, work: float, seconds: float) -> None:
        """A whole answer took `seconds`, for `work` standard amounts of work."""
        now = self._now()
        self.before_change(now)
        self._meter.note_answer(seconds, seconds / work, now)
        self.core.note_duration(ticket, seconds, work, now)

    def report(self, report: LoadReport) -> None:
        now = self._now()
        self._remember_pressure(now)
        self._meter.note_report(report, now)

    def spend_retry(self) -> bool:
        """Take one retry from the gate's allowance, if there is one."""
        return self._retries.spend()

    # For the scheduler

    def reconfigure(self) -> None:
        """Read the policy again, after the config or an agent's listing has changed."""
        policy = self._read_policy()
        if policy != self.core.policy:
            self.core.configure(policy)
            self._driver.sync_if_needed()

    def refresh(self, older_than_seconds: float = STALE_SECONDS) -> None:
        """Ask the store what the other nodes are doing, for the sake of later readings. An idle gate does not poll."""
        if self._is_shared and self._now() - self.core.synced_at > older_than_seconds:
            self._driver.sync()

    def retire(self) -> None:
        self._driver.stop()

    # For the driver

    def own_strain(self, now: float) -> float:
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
        self._meter.remember(self.core.snapshot(now), now, is_down=self._breaker.is_down)

    def _note_well(self, ticket: Ticket) -> None:
        if self._breaker.is_down:
            self._remember_pressure(self._now())
        self.successes += 1
        self._breaker.note_success()
        self._retries.earn()
        self.core.note_accepted(ticket)

    def _note_failing(self, ticket: Ticket, ending: Ending, retry_after_seconds: float | None) -> None:
        now = self._now()
        if ending is Ending.THROTTLED:
            seconds = _PAUSE_SECONDS[self.kind] if retry_after_seconds is None else retry_after_seconds
            # A burst of 429s counts as one failure, however many calls were on their way.
            if self.core.note_throttled(ticket, seconds, now):
                self._breaker.note_failure(now)
        else:
            self._meter.note_failure(now)
            # The mesh takes an agent out of use and probes its card. A breaker would use whole tasks as probes.
            if self.kind != "agent":
                self._breaker.note_failure(now, out_of_money=ending is Ending.OUT_OF_MONEY)
        if self._breaker.is_down:
            self.refuse_waiting(lambda: self._breaker.refusal(self.name, now))
