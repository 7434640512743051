"""A gate on the event loop: its exchanges with the store, its timer, and what it makes of replies."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from swarmgate.core.advice import LoadReport
from swarmgate.core.clock import Clock
from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.gate.gate import Gate, GatePolicy
from swarmgate.core.gate.sync import SyncReply, SyncRequest
from swarmgate.core.gate.ticket import RUNNING, Ticket
from swarmgate.core.health import Breaker, RetryAllowance, Verdict
from swarmgate.core.limits.learning import LimitReading
from swarmgate.core.pressure.meter import Gauge
from swarmgate.core.record import Kind
from swarmgate.core.refusal import Refusal
from swarmgate.store.base import Store

State = Literal["up", "paused", "down", "out-of-money"]

PAUSE_SECONDS_DEFAULT = 1.0
# Another node's slots come free without a word to this one, so a gate on a shared store keeps asking.
POLL_SECONDS_FOR_SLOTS = 0.02
POLL_SECONDS_WAITING = 0.1
POLL_SECONDS_RUNNING = 1.0
SETTLE_SECONDS = 0.02  # when nobody waits, what is settled may ride on the next call's exchange
_TIMER_SECONDS_MIN = 0.001
_CALL_SECONDS_GUESS = {"model": 5.0, "tool": 0.01, "agent": 1.0}


@dataclass(slots=True)
class Occupancy:
    """What waits at all the gates of this node."""

    tickets: int = 0
    size_bytes: int = 0

    def add(self, ticket: Ticket, sign: int) -> None:
        self.tickets += sign
        self.size_bytes += sign * ticket.size_bytes


class LiveGate:
    def __init__(
        self, name: str, kind: Kind, policy: Callable[[], GatePolicy], store: Store, clock: Clock, occupancy: Occupancy
    ) -> None:
        self.name = name
        self.label = name.partition("#")[0]  # less the suffix that tells callers' own keys apart
        self.kind = kind
        self.core = Gate(name, policy())
        self.gauge = Gauge(self.core, _CALL_SECONDS_GUESS[kind])
        self.breaker = Breaker()
        self.retries = RetryAllowance()
        self.successes = 0
        self.used_at = clock.now()
        self.retired = False
        self._policy = policy
        self._store = store
        self._key = f"{kind}:{name}"
        self._now = clock.now
        self._occupancy = occupancy
        self._throttled_at = -math.inf
        self._ask: SyncRequest | None = None  # the exchange under way
        self._pumping = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    @property
    def idle(self) -> bool:
        return not self.core.waiting and not any(self.core.running)

    def state(self, now: float) -> State:
        if self.breaker.down:
            return "out-of-money" if self.breaker.exhausted else "down"
        return "paused" if self.core.paused_until > now else "up"

    @property
    def will_ask_again(self) -> bool:
        return self._timer is not None or self._ask is not None

    def pressure(self, now: float) -> float:
        if self._store.shared and now - self.core.heard_at > POLL_SECONDS_RUNNING / 4:
            self.refresh()
        return self.gauge.pressure(now, down=self.breaker.down)

    def submit(self, ticket: Ticket, now: float) -> None:
        """Raises Refusal if the ticket can never fit, or the service is down."""
        self.used_at = now
        self.core.check_fits(ticket.cost)
        if self.breaker.down:
            self.breaker.admit(self.name, now)
        self.core.submit(ticket, now)
        self._occupancy.add(ticket, +1)
        self._pump()

    def close(self, ticket: Ticket, used: Cost) -> None:
        if ticket.state is not RUNNING:
            self._occupancy.add(ticket, -1)
        core = self.core
        core.close(ticket, used)
        if core.waiting or core.paused_until > ticket.granted_at or (core.peers.notices and core.peers.any_waiting()):
            self._pump()
        elif self._timer_at > (now := self._now()) + SETTLE_SECONDS:
            self._set_timer(now + SETTLE_SECONDS, now)

    def refuse(self, ticket: Ticket, refusal: Refusal) -> None:
        ticket.refusal = refusal
        self.close(ticket, NOTHING)
        if ticket.wake:
            ticket.wake()

    def refuse_waiting(self, refusal: Callable[[], Refusal]) -> None:
        # No grant in between: a ticket must not start just because the ones ahead of it were refused.
        pumping, self._pumping = self._pumping, True
        for ticket in [ticket for lane in self.core.lanes.all for ticket in lane.tickets()]:
            self.refuse(ticket, refusal())
        self._pumping = pumping

    def learn(
        self, ticket: Ticket, verdict: Verdict, readings: list[LimitReading], retry_after_seconds: float | None
    ) -> None:
        """Take in how an attempt began. The store hears of it at the next `close` or `refresh`."""
        now = self._now()
        if readings:
            self.core.read(ticket, readings, now)
        if verdict is Verdict.ANSWERED or verdict is Verdict.REJECTED:
            self.successes += 1
            self.breaker.succeeded()
            self.retries.earn()
            self.core.accepted(ticket)
            return
        if verdict is Verdict.THROTTLED:
            self._throttled(ticket, retry_after_seconds, now)
        else:
            self.gauge.symptoms.failed(now)
            self.breaker.failed(now, exhausted=verdict is Verdict.EXHAUSTED)
        if self.breaker.down:
            self.refuse_waiting(lambda: self.breaker.refusal(self.name, now))

    def timed(self, ticket: Ticket, work: float = 1.0) -> None:
        """Take in how long a good answer took, for `work` standard amounts of it."""
        now = self._now()
        seconds = now - ticket.granted_at
        self.gauge.timed(seconds, seconds / work, now)
        running = sum(self.core.running) + self.core.peers.all_running()
        self.core.learner.timed(seconds / work, ticket.granted_at, running, now)

    def report(self, report: LoadReport) -> None:
        now = self._now()
        self.gauge.symptoms.report(report, now)
        self.gauge.pressure(now, down=self.breaker.down)  # it must rise now, to fall smoothly later

    def overloaded(self, ticket: Ticket) -> None:
        self.core.learner.overloaded(ticket.granted_at, self._now())

    def reconfigure(self) -> None:
        self.core.configure(self._policy())
        self._pump()

    def refresh(self) -> None:
        self.core.has_news = True
        self._pump()

    def retire(self) -> None:
        if self.core.has_news:
            self._pump()
        self.retired = True
        self._store.forget(self._key)
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = None, math.inf

    def _throttled(self, ticket: Ticket, retry_after_seconds: float | None, now: float) -> None:
        # Calls that were already on their way when the first 429 came back are no fresh evidence.
        first_of_burst = ticket.granted_at > self._throttled_at
        self.core.learner.throttled(now, first_of_burst=first_of_burst)
        self.core.pause(PAUSE_SECONDS_DEFAULT if retry_after_seconds is None else retry_after_seconds, now)
        self.overloaded(ticket)
        if first_of_burst:
            self._throttled_at = now
            self.breaker.failed(now)

    def _pump(self) -> None:
        """Exchange until there is no news, or until a store that answers later has been asked."""
        if self._pumping:
            return
        core, self._pumping = self.core, True
        try:
            while core.has_news and self._ask is None:
                now = self._now()
                self._ask = core.ask(now, core.notice(self.gauge.own_strain, now) if self._store.shared else None)
                self._store.exchange(self._key, self._ask, self._hear)
        finally:
            self._pumping = False

    def _hear(self, answer: SyncReply) -> None:
        assert self._ask is not None
        ask, self._ask, now = self._ask, None, self._now()
        for ticket in (granted := self.core.hear(ask, answer, now)):
            self._occupancy.add(ticket, -1)
            if ticket.wake:
                ticket.wake()
        wake_at = self._poll_at(now) if self._store.shared else self.core.ask_at
        if granted and self._store.shared:  # our last notice went out before these ran
            wake_at = min(wake_at or math.inf, now + SETTLE_SECONDS)
        if wake_at is not None and wake_at < self._timer_at and not self.retired:
            self._set_timer(wake_at, now)
        if not self._pumping:
            self._pump()

    def _poll_at(self, now: float) -> float | None:
        core = self.core
        if not core.waiting:
            return now + POLL_SECONDS_RUNNING if any(core.running) else None
        if core.ask_at is None:
            return now + (POLL_SECONDS_FOR_SLOTS if core.peers.notices else POLL_SECONDS_WAITING)
        return min(core.ask_at, now + POLL_SECONDS_WAITING)

    def _set_timer(self, wake_at: float, now: float) -> None:
        if self._timer:
            self._timer.cancel()
        delay_seconds = max(_TIMER_SECONDS_MIN, wake_at - now)
        self._timer, self._timer_at = asyncio.get_running_loop().call_later(delay_seconds, self._timer_fired), wake_at

    def _timer_fired(self) -> None:
        self._timer, self._timer_at = None, math.inf
        if self._store.shared:
            self.gauge.pressure(self._now(), down=self.breaker.down)  # keeps the strain in our notice current
        self.refresh()
