"""What a gate infers from 429s: a pause, a pace and a cap. None of them holds a critical call's first attempt.

    OPEN  --- refusals outnumber acceptances by more than chance allows --->  PAUSED
    OPEN  <-- a probe is accepted; the pace and the cap are then set anew ---  PAUSED

Until others confirm it, a 429 belongs to its own call and changes nothing here. All three findings reach the store
as ordinary limits: a pause is a bucket that lets one probe through in each gap, whichever node sends it.
"""

import math
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core import tuning
from swarmgate.core.health.attempts import LIMITED, OPEN, REFUSED, THROTTLED, AttemptLog, Origin, SentAttempt
from swarmgate.core.health.breaker import probe_gap_seconds
from swarmgate.core.health.witnesses import Witnesses
from swarmgate.core.limits.cap import Cap, CapTrial, cap_shown_by
from swarmgate.core.limits.limit import AT_ONCE, PACE, PAUSE, Limit, Room
from swarmgate.core.limits.pace import Pace, PaceSetter
from swarmgate.core.limits.runs import Strays, run_of_refusals
from swarmgate.core.limits.standing_aside import Restraint

LONG_AGO = -1e9
_QUICK_SECONDS_MIN = 0.05
_QUICK_SECONDS_MAX = 5.0
_PAUSE_LAPSES_SECONDS = 15.0  # A pause in which nobody has been refused for this long is over.
_CAP_LAPSES_SECONDS = 600.0
_LONGEST_WINDOW_SECONDS = 70.0
_LONGEST_GAP_SECONDS = 8.0
_REVIEW_SECONDS = 0.25


class Findings(Struct, frozen=True, gc=False, array_like=True):
    """What the nodes have inferred about one gate. The highest version wins. It is part of the store's format."""

    version: int = 0
    author: float = 0.0  # The clock of the node that made this version, which tells nodes apart.
    paused_at: float | None = None
    reopened_at: float = LONG_AGO
    pace: Pace | None = None  # It has grown since `reopened_at`.
    cap: Cap | None = None
    cap_set_at: float = LONG_AGO
    refusals: int = 0  # In the run that began the last pause.
    restraint: Restraint = Restraint()  # If the gate stands aside, it has done so since `reopened_at`.

    def outranks(self, other: "Findings") -> bool:
        """Two nodes may make the same version at once. Any rule will do for that, if both apply it."""
        return self.version > other.version or (self.version == other.version and self.author > other.author)

    def shifted(self, seconds: float) -> "Findings":
        """Each node has its own clock, so times travel as their distance from now."""
        paused_at = None if self.paused_at is None else self.paused_at + seconds
        reopened_at = self.reopened_at + seconds
        return replace(self, paused_at=paused_at, reopened_at=reopened_at, cap_set_at=self.cap_set_at + seconds)


class _Cycle(NamedTuple):
    """This node's totals when the last pause ended."""

    accepted: int
    refused: int

    def share_refused(self, attempts: AttemptLog) -> float:
        refused = attempts.refused - self.refused
        return refused / max(1, refused + attempts.accepted - self.accepted)


class RefusalLearner:
    """Keeps `limits` up to date from one node's attempts at a gate, and from what the other nodes have found."""

    def __init__(self, attempts: AttemptLog) -> None:
        self.findings = Findings()
        self.limits: tuple[Limit, ...] = ()
        self.quick_seconds = tuning.PROBE_GAP_SECONDS_MIN  # A call that has drawn no 429 by then has been accepted.
        self.own_run = 0  # By how many this node's latest refusals outnumber its acceptances.
        self.peers_run = 0
        self._attempts = attempts
        self._pace_setter = PaceSetter()
        self._strays = Strays()
        self._trial = CapTrial()
        self.witnesses = Witnesses()  # Whose 429s the findings rest on.
        self._cycle = _Cycle(attempts.accepted, attempts.refused)
        self._probes: list[SentAttempt] = []
        self._share_refused_in_cycle = 0.0  # Up to its pause, since refused probes say nothing about the pace.
        self._refused_at = LONG_AGO
        self._limits_made_at = LONG_AGO

    def is_paused(self, now: float) -> bool:
        paused_at = self.findings.paused_at
        if paused_at is None or now - max(paused_at, self._refused_at) > _PAUSE_LAPSES_SECONDS:
            return False
        return not any(probe.was_accepted(self.quick_seconds, now) for probe in self._probes)

    def spares(self, origin: Origin) -> bool:
        """A finding binds only those who have been refused, until there are many of them."""
        return bool(self.limits) and self.witnesses.may_pass(origin)

    def seconds_paused(self, now: float) -> float:
        paused_at = self.findings.paused_at
        return (
            0.0 if paused_at is None or not self.is_paused(now) else max(tuning.PROBE_GAP_SECONDS_MIN, now - paused_at)
        )

    def review_at(self, now: float, *, is_waited_for: bool) -> float | None:
        """When time alone may next change the limits in a way that matters."""
        if not self.limits:
            return None
        times = [sent.at + self.quick_seconds for sent in self._probes + self._trial.attempts if sent.fate is OPEN]
        if is_waited_for:
            times.append(now + 1.0)
        return min(times, default=None)

    def note_time(self, now: float) -> None:
        findings = self.findings
        if findings.paused_at is not None and not self.is_paused(now):
            self._reopen(findings.paused_at, now)
        elif 0 < findings.restraint.aside_seconds <= now - findings.reopened_at:
            restraint = findings.restraint.after_standing_aside(self._pace_setter.accepted_in_cycle)
            self._begin_cycle(now, is_first=True)
            self._change(now, reopened_at=now, restraint=restraint)
        elif findings.cap and self._trial.has_succeeded(self.quick_seconds, now):
            self._trial = CapTrial()
            self._change(now, cap=findings.cap.with_larger_trial())
        elif findings.cap and now - findings.cap_set_at > _CAP_LAPSES_SECONDS:
            self._set_cap(None, now)
        elif self.limits and now - self._limits_made_at >= _REVIEW_SECONDS:
            self._make_limits(now)

    def note_sent(self, sent: SentAttempt, running: int) -> None:
        self._pace_setter.accepted.add(1, sent.at)
        self.own_run = max(0, self.own_run - 1)
        findings = self.findings
        if self._is_within_proven_rate(sent):
            self._strays.note_sent()
        if findings.paused_at is not None:
            self._probes = [probe for probe in self._probes[-8:] if probe.fate not in REFUSED] + [sent]
        elif findings.cap and running > findings.cap.slots and self._is_time_for_trial(findings.cap, sent.at):
            self._trial.add(sent, is_at_the_top=running >= findings.cap.slots + findings.cap.trial_slots)

    def note_accepted_elsewhere(self, count: int, now: float) -> None:
        self._pace_setter.accepted.add(count, now)

    def note_refused(self, sent: SentAttempt, running_when_sent: int, now: float) -> None:
        """Take in any refusal. A 429 that a finding explains becomes LIMITED, and the gate will hold its retry."""
        self._pace_setter.accepted.add(-1, sent.at)
        if sent.fate is not THROTTLED:
            return
        self._refused_at = now
        quick_seconds = max(1.5 * (now - sent.at), 0.9 * self.quick_seconds)
        self.quick_seconds = min(_QUICK_SECONDS_MAX, max(_QUICK_SECONDS_MIN, quick_seconds))
        findings = self.findings
        cap = findings.cap
        if self.limits:
            self.witnesses.add(sent.origin)
        if findings.paused_at is not None or sent.at < findings.reopened_at:
            sent.fate = LIMITED
        elif cap and running_when_sent > cap.slots:
            sent.fate = LIMITED
            if self._trial.has_failed:
                refused_at_slots = self._trial.fewest_inside_at_refusal(self._attempts)
                self._set_cap(cap.after_failed_trial(refused_at_slots, self._calls_per_second(now)), now)
        else:
            self._weigh(sent, now)

    def adopt(self, findings: Findings, now: float) -> None:
        before = self.findings
        if findings.reopened_at > before.reopened_at + _REVIEW_SECONDS:
            self._begin_cycle(now, is_first=self._has_lapsed(now))
        if findings.paused_at is not None and before.paused_at is None:
            self._confirm_run(now)
        self._trial = CapTrial()
        self._put_in_force(findings, now)

    def forget(self, now: float) -> None:
        self.witnesses = Witnesses()
        self._put_in_force(Findings(self.findings.version + 1, now), now)

    def _weigh(self, sent: SentAttempt, now: float) -> None:
        run = run_of_refusals(self._attempts, sent, self.findings.reopened_at)
        self.own_run = run.lead
        lead = run.lead + self.peers_run
        if self._is_within_proven_rate(sent):
            self._strays.note_throttled()
        if self.findings.restraint.aside_seconds:
            return
        in_this_run = sum(self._is_within_proven_rate(each) for each in run.refusals)
        if lead >= self._strays.lead_to_confirm(in_this_run, self._calls_per_second(now)):
            self._confirm(run.refusals)
            self._change(now, paused_at=now, refusals=lead)

    def _confirm_run(self, now: float) -> None:
        """Another node has begun a pause, so this node's latest 429s were no strays."""
        newest = next((each for each in self._attempts.newest_first() if each.fate is THROTTLED), None)
        if newest:
            self._confirm(run_of_refusals(self._attempts, newest, self.findings.reopened_at).refusals)

    def _confirm(self, refusals: list[SentAttempt]) -> None:
        self._strays.note_pause()
        if refusals and self._has_lapsed(refusals[0].at):
            self.witnesses = Witnesses()
        for sent in refusals:
            self.witnesses.add(sent.origin)
            sent.fate = LIMITED
            if self._has_lapsed(sent.at):  # With no pace, nothing had kept us within the provider's rate.
                self._strays.take_back()

    def _is_within_proven_rate(self, sent: SentAttempt) -> bool:
        """Whether a 429 for this attempt would be a surprise, and so show how often the provider sends strays."""
        findings = self.findings
        if findings.paused_at is not None or findings.restraint.is_trial:
            return False
        if findings.pace is None or self._has_lapsed(sent.at):
            return True
        return self.pace_at(sent.at) <= findings.pace.proven_rate

    def _reopen(self, paused_at: float, now: float) -> None:
        findings = self.findings
        pause_seconds = min(now, self._refused_at + _LONGEST_GAP_SECONDS) - paused_at
        refused_at_pace = self.pace_at(paused_at)
        setter = self._pace_setter
        is_first = self._has_lapsed(paused_at)
        if findings.pace and not is_first:
            pace: Pace | None = setter.next_pace(findings.pace, refused_at_pace, pause_seconds, now)
        else:
            pace = setter.first_pace(paused_at, pause_seconds, now)
        restraint = findings.restraint
        if now - findings.reopened_at < 2 * _LONGEST_WINDOW_SECONDS:
            share_refused = self._share_refused_in_cycle
            restraint = restraint.after_cycle(now - findings.reopened_at, setter.accepted_in_cycle, share_refused)
        self._begin_cycle(now, is_first=is_first)
        if restraint.aside_seconds:
            self._change(now, paused_at=None, reopened_at=now, pace=None, cap=None, restraint=restraint)
            return
        calls_in_transit = pace.calls_per_second * self.quick_seconds / 2 if pace else 0.0
        if cap := cap_shown_by(self._attempts, findings.reopened_at, calls_in_transit):
            self._set_cap(cap, now)
        self._change(now, paused_at=None, reopened_at=now, pace=pace, restraint=restraint)

    def _begin_cycle(self, now: float, *, is_first: bool) -> None:
        self._pace_setter.begin_cycle(now, is_first=is_first)
        self._cycle = _Cycle(self._attempts.accepted, self._attempts.refused)

    def _set_cap(self, cap: Cap | None, now: float) -> None:
        self._trial = CapTrial()
        self._change(now, cap=cap, cap_set_at=now)

    def _change(self, now: float, **changes: object) -> None:
        self._put_in_force(replace(self.findings, version=self.findings.version + 1, author=now, **changes), now)

    def _put_in_force(self, findings: Findings, now: float) -> None:
        if (findings.paused_at is None) != (self.findings.paused_at is None):
            self._probes = []
            self._share_refused_in_cycle = self._cycle.share_refused(self._attempts)
            self.own_run = 0
        self.findings = findings
        self._make_limits(now)

    def _make_limits(self, now: float) -> None:
        findings = self.findings
        limits = []
        rate = self.pace_at(now if findings.paused_at is None else findings.paused_at)
        if findings.paused_at is not None:
            gap_seconds = _gap_seconds(now - findings.paused_at, rate)
            limits.append(Limit(PAUSE, "calls", 1, 1 / gap_seconds, learned=True, inferred=True, room=Room.NONE))
        if rate < math.inf:
            size = 1 + rate * tuning.PACE_BURST_SECONDS
            limits.append(Limit(PACE, "calls", size, rate, learned=True, inferred=True, room=Room.NONE))
        if cap := findings.cap:
            is_trial = self._is_time_for_trial(cap, now)
            size = cap.slots + cap.trial_slots if is_trial else cap.slots
            room = Room.NONE if is_trial else Room.USUAL
            limits.append(Limit(AT_ONCE, "slots", size, learned=True, inferred=True, room=room))
        self._limits_made_at = now
        if tuple(limits) != self.limits:
            self.limits = tuple(limits)

    def pace_at(self, now: float) -> float:
        pace = self.findings.pace
        return pace.after(now - self.findings.reopened_at) if pace else math.inf

    def _has_lapsed(self, now: float) -> bool:
        """Whether the last pause was too long ago to measure from."""
        findings = self.findings
        is_long_ago = now - findings.reopened_at > _LONGEST_WINDOW_SECONDS
        return findings.pace is None or (is_long_ago and self.pace_at(now) == math.inf)

    def _is_time_for_trial(self, cap: Cap, now: float) -> bool:
        return now >= self.findings.cap_set_at + cap.wait_seconds

    def _calls_per_second(self, now: float) -> float:
        return self._pace_setter.accepted.in_minute_before(now) / 60


def _gap_seconds(seconds_paused: float, calls_per_second: float) -> float:
    """Refusals may use quota, so probes must come more slowly than a slow provider takes calls."""
    if seconds_paused > _LONGEST_WINDOW_SECONDS:
        return _LONGEST_GAP_SECONDS
    return min(_LONGEST_GAP_SECONDS, max(probe_gap_seconds(seconds_paused), tuning.PROBE_GAP_CALLS / calls_per_second))
