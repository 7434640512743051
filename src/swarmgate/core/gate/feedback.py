"""What comes back from a gate's service, and who learns from it.

Every attempt is entered in one log. A refusal is first put to the suspects. If it is no suspect's own, a 429 goes to
the learner of limits, and any other error to the breaker.
"""

import math
from typing import NamedTuple

from swarmgate.core import tuning
from swarmgate.core.endings import CONSEQUENCES, Ending, Evidence
from swarmgate.core.gate.level_tracker import LevelTracker
from swarmgate.core.gate.peers import Peers, Progress
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.ticket import Ticket
from swarmgate.core.gate.totals import Totals
from swarmgate.core.health.attempts import (
    ACCEPTED,
    EXCUSED,
    FAILED,
    OPEN,
    REFUSED,
    THROTTLED,
    UNKNOWN,
    AttemptLog,
    Fate,
    Origin,
)
from swarmgate.core.health.blame import Suspects
from swarmgate.core.health.breaker import Breaker, quick_seconds_after
from swarmgate.core.health.silence import Silence
from swarmgate.core.limits.headers import LimitReading
from swarmgate.core.limits.learning import LimitLearner
from swarmgate.core.limits.limit import PACE, PAUSE, PER_MINUTE
from swarmgate.core.limits.server_watch import OwnCalls
from swarmgate.core.limits.slot_finder import Sample

_FEW_REFUSED_SHARE = 0.1
_NEARLY_FULL_SHARE = 0.75
_NEARLY_EMPTY_SHARE = 0.25
_MAY_HAVE_BEEN_COUNTED = (Ending.LOST, Ending.BROKEN)


class Failure(NamedTuple):
    """An attempt that failed for another reason than a rate limit."""

    ending: Ending
    status: int
    at: float
    seconds: float  # How long its call had to wait for it.


class Feedback:
    """One gate's learners on this node. They share the gate's totals, levels and peers."""

    def __init__(self, policy: GatePolicy, totals: Totals, levels: LevelTracker, peers: Peers) -> None:
        self.attempts = AttemptLog()
        self.learner = LimitLearner(policy.limits, self.attempts, from_latency=policy.learns_from_latency)
        self.suspects = Suspects()
        self.breaker = Breaker(self.attempts)
        self.silence = Silence()
        self.last_failure: Failure | None = None  # None once a later attempt has been accepted.
        self._totals = totals
        self._levels = levels
        self._peers = peers
        self._hears_endings = not policy.only_counts_slots
        self.learner.refusals.is_enforced = policy.is_enforced

    @property
    def is_enforced(self) -> bool:
        return self.learner.refusals.is_enforced

    def configure(self, policy: GatePolicy) -> None:
        self.learner.configure(policy.limits, from_latency=policy.learns_from_latency)
        self._hears_endings = not policy.only_counts_slots
        self.learner.refusals.is_enforced = policy.is_enforced

    def end_observing(self, now: float) -> None:
        """Keep the findings that will still be true once calls are held, and drop those that the flood itself made."""
        refusals = self.learner.refusals
        levels = self._levels.levels(self.learner.limits, self._totals.held, now)
        stated = [level / limit.size for limit, level in levels if limit.name in PER_MINUTE]
        if refusals.limits and min(stated, default=1.0) < _NEARLY_EMPTY_SHARE:
            refusals.forget(now)  # That limit explains the 429s, and a pace beside it could only be too low.
        else:
            refusals.lift_pause(now)

    def note_time(self, now: float) -> None:
        refusals = self.learner.refusals
        cycle = refusals.findings.cycle
        refusals.note_time(now)
        if refusals.findings.cycle != cycle and (pace := refusals.findings.pace):
            # The pace has filled up during the pause, but the provider has just given its last to the probe.
            self._levels.settlement.add_ceiling(PACE, -tuning.REST_AFTER_PAUSE_CALLS if pace.saves_up else 1.0)

    def note_grant(self, ticket: Ticket, now: float) -> None:
        ticket.running_at_grant = self._running()
        ticket.found_it_full = ticket.waited_on in PER_MINUTE and self._is_full(ticket.waited_on, now)
        if self._hears_endings:
            self.silence.note_sent(now)
        self.learner.server.note_running(ticket.running_at_grant)
        ticket.sent = self.attempts.add(ticket.origin, ticket.running_at_grant - 1, now, is_retry=ticket.refusals > 0)
        self.learner.refusals.note_sent(ticket.sent, ticket.running_at_grant)

    def note_readings(self, ticket: Ticket, readings: list[LimitReading], now: float, *, was_refused: bool) -> None:
        """Take in rate-limit headers. They describe the moment of the ticket's grant, and only ever lower a level."""
        totals = self._totals
        charged_since = totals.charged.minus(ticket.charged_at_grant)
        levels = {limit.name: level for limit, level in self._levels.levels(self.learner.limits, totals.held, now)}
        for reading in readings:
            watch = self.learner.watch_for(reading, ticket.granted_at)
            if watch is None:
                continue
            unit = PER_MINUTE[reading.name]
            charge = getattr(ticket.cost, unit)
            ceiling = reading.remaining + reading.refill_per_second * (now - ticket.granted_at)
            if was_refused:  # The calls that followed it are likely to be refused too, so they do not count.
                watch.note_refused(reading, charge, now)
            else:
                ceiling -= max(0.0, getattr(charged_since, unit))
                was_held = ticket.waited_on == reading.name and not ticket.found_it_full
                watch.note_accepted(reading, charge, now, was_held=was_held)
            if reading.name in levels:
                watch.note_shortfall(reading, levels[reading.name] - ceiling, now)
            self.learner.note_reading(reading, watch, now)
            self._levels.settlement.add_ceiling(reading.name, ceiling)

    def note_accepted(self, ticket: Ticket) -> None:
        ticket.sent.fate = ACCEPTED
        self.silence.note_heard()
        self.suspects.note_accepted(ticket.origin)
        self.breaker.note_alive(ticket.sent)
        if self.last_failure and ticket.granted_at >= self.last_failure.at:
            self.last_failure = None

    def note_duration(self, ticket: Ticket, seconds: float, work: float, now: float) -> None:
        """A whole answer took `seconds`. `work` is its size, where an answer without tokens has 1."""
        self._totals.note_duration(seconds)
        if self.learner.slot_finder:
            self.learner.note_answer(self._sample_of(ticket, work), now, is_enforced=self.is_enforced)

    def note_ending(self, ticket: Ticket, ending: Ending, status: int, now: float, *, is_own_fault: bool) -> Fate:
        """`is_own_fault` is for a refusal whose wording shows that it concerns this call alone."""
        consequences = CONSEQUENCES[ending]
        sent = ticket.sent
        if consequences.evidence is Evidence.WELL:
            self.note_accepted(ticket)
        elif consequences.evidence in (Evidence.LIMITED, Evidence.FAILING):
            self._note_refusal(ticket, ending, is_own_fault, now)
            if ending is not Ending.LOST:
                self.silence.note_heard()
        if sent.fate is FAILED:
            self.last_failure = Failure(ending, status, now, now - ticket.granted_at)
        # Only a trial at a lower load tells errors of overload from stray ones, and a gate that observes makes none.
        if consequences.shows_overload and sent.fate is not EXCUSED and self.is_enforced:
            self.learner.note_overload(self._sample_of(ticket, 1.0), now)
        return sent.fate

    def note_closed(self, ticket: Ticket, now: float) -> None:
        """A ticket that was granted has been closed, whether or not it was sent."""
        if now - ticket.granted_at < self._totals.call_seconds:
            self.silence.note_withdrawn(ticket.granted_at)
        sent = ticket.sent
        if sent.fate is OPEN and not sent.was_accepted(self.learner.refusals.quick_seconds, now):
            sent.fate = UNKNOWN

    def note_peers(self, progress: Progress, now: float) -> None:
        """Take in the other nodes' latest states."""
        learner = self.learner
        refusals = learner.refusals
        states = self._peers.states.values()
        learner.server.note_running(self._running())
        # A lead from before the latest change has been acted on already.
        version = refusals.findings.version
        leads = [each.refusals_lead for each in states if (each.findings.version if each.findings else 0) == version]
        refusals.note_peers(progress.accepted, progress.refused, sum(leads), now)
        for state in states:
            if learner.is_outdated_by(state.learned, state.learned_version):
                learner.adopt(state.learned, state.learned_version, now)
            if state.findings and state.findings.outranks(refusals.findings):
                refusals.adopt(state.findings.shifted(now), now)

    def take_own_calls(self, now: float) -> OwnCalls | None:
        """For one reading of the server's gauges. None if the server may count these calls as more than they are."""
        server = self.learner.server
        running = self._running()
        most_running = server.take_most_running(running)
        return None if server.has_seen_batch(now) else OwnCalls(running, most_running)

    def is_silent(self, now: float, patience: float = math.inf) -> bool:
        return self._hears_endings and self.silence.holds(self._totals.call_seconds, patience, now)

    def is_refused_alone(self, origin: Origin) -> bool:
        """Whether calls like this have been refused far too often for bad luck, while hardly any others were."""
        if self.suspects.strikes(origin) < tuning.STRIKES_TO_GIVE_UP:
            return False
        others = [sent for sent in self.attempts.newest_first() if sent.fate is not EXCUSED]
        return sum(sent.fate in REFUSED for sent in others) <= _FEW_REFUSED_SHARE * len(others)

    def forget(self, now: float) -> None:
        self.learner.forget(now)
        self.suspects = Suspects()
        self.breaker = Breaker(self.attempts)
        self.last_failure = None
        for sent in self.attempts.newest_first():
            if sent.fate in (THROTTLED, FAILED):
                sent.fate = EXCUSED

    def _note_refusal(self, ticket: Ticket, ending: Ending, is_own_fault: bool, now: float) -> None:
        sent = ticket.sent
        refusals = self.learner.refusals
        self.attempts.note_refused(sent, THROTTLED if ending is Ending.THROTTLED else FAILED)
        self.suspects.note_refusal(sent, self.attempts.latest_accepted(quick_seconds_after(sent, now), now), now)
        if is_own_fault or self.suspects.is_held_apart(ticket.origin):
            sent.fate = EXCUSED
            witnesses = refusals.witnesses.origins
            if refusals.limits and witnesses and all(map(self.suspects.is_held_apart, witnesses)):
                refusals.forget(now)  # What looked like a limit was only their own trouble.
        elif sent.fate is FAILED:
            self.breaker.note_failure(sent, ending, now)
        else:
            self.breaker.note_alive(sent)
        ticket.was_turned_away = ending not in _MAY_HAVE_BEEN_COUNTED
        was_paused = refusals.findings.paused_at is not None
        refusals.note_refused(sent, ticket.running_at_grant, now)
        if refusals.findings.paused_at is not None and not was_paused:
            self._levels.settlement.add_ceiling(PAUSE, 0.0)  # The first probe waits for one gap.

    def _sample_of(self, ticket: Ticket, work: float) -> Sample:
        return Sample(ticket.origin.path, ticket.granted_at, work, ticket.running_at_grant, self._running())

    def _is_full(self, limit_name: str, now: float) -> bool:
        levels = self._levels.levels(self.learner.limits, self._totals.held, now)
        return any(limit.name == limit_name and level >= _NEARLY_FULL_SHARE * limit.size for limit, level in levels)

    def _running(self) -> int:
        return sum(self._totals.running) + (self._peers.running() if self._peers.states else 0)
