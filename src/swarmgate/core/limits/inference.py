"""What a gate infers from 429s: a pause, a pace and a cap. None of them holds a critical call's first attempt.

    OPEN  --- refusals outnumber acceptances by more than chance allows --->  PAUSED
    OPEN  <-- a probe is accepted; the pace and the cap are then set anew ---  PAUSED

Until others confirm it, a 429 belongs to its own call and changes nothing here. The time from the end of one pause to
the end of the next is a cycle. Each part of the judgement has a module of its own:

    runs.py             whether 429s confirm each other
    pace.py             the rate that a cycle shows
    cap.py              the calls at once that a cycle shows
    standing_aside.py   whether holding calls back is of any use
    findings.py         the result, which the nodes share
"""

from typing import NamedTuple

from msgspec.structs import replace

from swarmgate.core import tuning
from swarmgate.core.health.attempts import EXCUSED, LIMITED, OPEN, REFUSED, THROTTLED, AttemptLog, Origin, SentAttempt
from swarmgate.core.health.witnesses import Witnesses
from swarmgate.core.limits.cap import Cap, CapTrial, cap_shown_by, is_too_high
from swarmgate.core.limits.findings import LONG_AGO, LONGEST_GAP_SECONDS, LONGEST_WINDOW_SECONDS, Findings
from swarmgate.core.limits.limit import Limit
from swarmgate.core.limits.pace import Pace, PaceSetter
from swarmgate.core.limits.runs import Strays, refuses_only_some_calls, run_of_refusals
from swarmgate.core.limits.standing_aside import is_drowning

_QUICK_SECONDS_MIN = 0.05
_QUICK_SECONDS_MAX = 5.0
_PAUSE_LAPSES_SECONDS = 2 * LONGEST_GAP_SECONDS  # A pause in which nobody has been refused for this long is over.
_CAP_LAPSES_SECONDS = 600.0
_LIMITS_HOLD_SECONDS = 0.25  # Limits that grow with time are made anew this often.
_REVIEW_SECONDS = 1.0
_PROBES_KEPT = 8


class _Counts(NamedTuple):
    """This node's attempts up to some moment."""

    accepted: int
    refused: int

    def share_refused_since(self, attempts: AttemptLog) -> float:
        refused = attempts.refused - self.refused
        return refused / max(1, refused + attempts.accepted - self.accepted)


class RefusalLearner:
    """Keeps `limits` up to date from one node's attempts at a gate, and from what the other nodes have found."""

    def __init__(self, attempts: AttemptLog) -> None:
        self.findings = Findings()
        self.limits: tuple[Limit, ...] = ()
        self.witnesses = Witnesses()  # Whose 429s the findings rest on.
        self.quick_seconds = tuning.PROBE_GAP_SECONDS_MIN  # A call that has drawn no 429 by then has been accepted.
        self.own_lead = 0  # By how many this node's latest 429s outnumber its acceptances.
        self.is_enforced = True  # If not, its findings hold no call, and every call in a pause is a probe.
        self._peers_lead = 0
        self._has_peers = False
        self._attempts = attempts
        self._pace_setter = PaceSetter()
        self._strays = Strays()
        self._trial = CapTrial()
        self._probes: list[SentAttempt] = []
        self._before_cycle = _Counts(0, 0)
        self._share_refused_in_cycle = 0.0  # Up to its pause, since refused probes say nothing about the pace.
        self._refused_at = LONG_AGO
        self._limits_made_at = LONG_AGO
        self._refuses_only_some_calls = False  # As of then.

    # Reading, which changes nothing

    def seconds_paused(self, now: float) -> float:
        """How long the pause has lasted, and at least one gap. Zero if there is none."""
        paused_at = self.findings.paused_at
        if paused_at is None or now - max(paused_at, self._refused_at) > _PAUSE_LAPSES_SECONDS:
            return 0.0
        if any(probe.was_accepted(self.quick_seconds, now) for probe in self._probes):
            return 0.0
        return max(tuning.PROBE_GAP_SECONDS_MIN, now - paused_at)

    def spares(self, origin: Origin) -> bool:
        """Whether a first attempt may pass, since nothing shows yet that calls like it would be refused."""
        if not self.limits or not self.witnesses.are_no_more_important(origin.priority):
            return False
        return self._refuses_only_some_calls or not self.witnesses.include(origin)

    def review_at(self, now: float, *, is_waited_for: bool) -> float | None:
        """When time alone may next change the limits in a way that matters."""
        if not self.limits:
            return None
        undecided = [sent for sent in (*self._probes, *self._trial.attempts) if sent.fate is OPEN]
        times = [sent.at + self.quick_seconds for sent in undecided if sent.at + self.quick_seconds > now]
        if is_waited_for:
            times.append(now + _REVIEW_SECONDS)
        return min(times, default=None)

    # What happens

    def note_time(self, now: float) -> None:
        findings = self.findings
        if findings.paused_at is not None and not self.seconds_paused(now):
            self._end_pause(findings.paused_at, now)
        elif 0 < findings.restraint.aside_seconds <= now - findings.reopened_at:
            self._end_standing_aside(now)
        elif findings.cap and self._trial.has_succeeded(self.quick_seconds, now):
            self._trial = CapTrial()
            calls_in_transit = self._calls_in_transit(self._calls_per_second(now))
            self._change(now, cap=findings.cap.after_successful_trial(calls_in_transit))
        elif findings.cap and now - findings.cap_set_at > _CAP_LAPSES_SECONDS:
            self._set_cap(None, now)
        elif self.limits and now - self._limits_made_at >= _LIMITS_HOLD_SECONDS:
            self._make_limits(now)

    def note_sent(self, sent: SentAttempt, running: int) -> None:
        findings = self.findings
        self._pace_setter.accepted.add(1, sent.at)
        self.own_lead = max(0, self.own_lead - 1)
        if self._may_show_strays(sent):
            self._strays.note_sent()
        if findings.paused_at is not None:
            unrefused = [probe for probe in self._probes if probe.fate not in REFUSED]
            self._probes = [*unrefused[:_PROBES_KEPT], sent]
        elif findings.cap and findings.cap.slots < min(running, findings.slots_at(sent.at)):
            self._trial.add(sent, is_at_the_top=running >= findings.slots_at(sent.at))

    def note_refused(self, sent: SentAttempt, running_when_sent: int, now: float) -> None:
        """Take in any refusal. A 429 that a finding explains becomes LIMITED, and the gate will hold its retry."""
        self._pace_setter.accepted.add(-1, sent.at)
        if sent.fate is not EXCUSED:  # A pause does not lapse while its probes meet an outage.
            self._refused_at = now
        if sent.fate is not THROTTLED:
            return
        quick_seconds = max(1.5 * (now - sent.at), 0.9 * self.quick_seconds)
        self.quick_seconds = min(_QUICK_SECONDS_MAX, max(_QUICK_SECONDS_MIN, quick_seconds))
        findings = self.findings
        cap = findings.cap
        if self.limits:
            self.witnesses.add(sent.origin)
        if findings.paused_at is not None or (self.limits and sent.at < findings.reopened_at):
            sent.fate = LIMITED
        elif cap and self.limits and running_when_sent > cap.slots:
            sent.fate = LIMITED
            if self._trial.has_failed_with(sent):
                refused_at_slots = max(cap.slots, self._trial.fewest_inside_at_refusal(self._attempts))
                if is_too_high(cap, self._attempts):
                    refused_at_slots = cap.slots - 1
                self._set_cap(cap.after_failed_trial(refused_at_slots, self._calls_per_second(now)), now)
        else:
            self._weigh(sent, now)

    def note_peers(self, newly_accepted: int, newly_refused: int, lead: int, now: float) -> None:
        """What the other nodes have seen since the last time, and the sum of their leads."""
        self._pace_setter.accepted.add(newly_accepted, now)
        self._peers_lead = lead
        self._has_peers = True
        if newly_refused:
            self._refused_at = now

    def adopt(self, findings: Findings, now: float) -> None:
        """Take over what another node has found."""
        before = self.findings
        if findings.cycle == before.cycle:  # The time that the news took must not pass for a later reopening.
            findings = replace(findings, reopened_at=before.reopened_at)
        if findings.paused_at is not None and before.paused_at is None:
            self._confirm_latest_run()
        self._trial = CapTrial()
        self._put_in_force(findings, now)

    def lift_pause(self, now: float) -> None:
        """If the provider still refuses calls, the next few bring the pause back."""
        self.note_time(now)
        paused_at = self.findings.paused_at
        if paused_at is None:
            return
        if now - paused_at > LONGEST_WINDOW_SECONDS:  # Refusals were using up the quota, so no rate could be measured.
            self.forget(now)
        else:
            self._reopen(now)

    def forget(self, now: float) -> None:
        self.witnesses = Witnesses()
        self._put_in_force(Findings(self.findings.version + 1, now, self.findings.cycle + 1), now)

    # From 429s to a pause

    def _weigh(self, sent: SentAttempt, now: float) -> None:
        findings = self.findings
        if self._may_show_strays(sent):
            self._strays.note_throttled()
        if findings.restraint.aside_seconds:
            if is_drowning(self._attempts, findings.reopened_at, now - sent.at, now):
                self._change(now, paused_at=now, restraint=findings.restraint.after_losing())
            return
        run = run_of_refusals(self._attempts, sent, findings.reopened_at)
        self.own_lead = run.lead
        lead = run.lead + self._peers_lead
        counted_as_strays = sum(map(self._may_show_strays, run.refusals))
        if lead >= self._strays.lead_to_confirm(counted_as_strays, self._calls_per_second(now)):
            self._confirm(run.refusals)
            self._change(now, paused_at=now, lead=lead)

    def _may_show_strays(self, sent: SentAttempt) -> bool:
        """A pace that is not enforced keeps nobody within it, so a 429 is then no surprise."""
        return self.is_enforced and self.findings.is_within_proven_rate(sent.at)

    def _confirm_latest_run(self) -> None:
        """Another node has begun a pause, so this node's latest 429s were no strays."""
        newest = next((each for each in self._attempts.newest_first() if each.fate is THROTTLED), None)
        self._confirm(run_of_refusals(self._attempts, newest, self.findings.reopened_at).refusals if newest else [])

    def _confirm(self, refusals: list[SentAttempt]) -> None:
        self._strays.note_pause()
        if not self.limits:
            self.witnesses = Witnesses()
        for sent in refusals:
            self.witnesses.add(sent.origin)
            sent.fate = LIMITED
            # With no pace, nothing had kept us within the provider's rate.
            if self.is_enforced and self.findings.pace_has_lapsed(sent.at):
                self._strays.take_back()

    # From a pause to a pace and a cap

    def _end_pause(self, paused_at: float, now: float) -> None:
        findings = self.findings
        restraint = findings.restraint
        cycle_seconds = now - findings.reopened_at
        if self._says_nothing(paused_at, now):
            self._reopen(now, pace=None)
            return
        # Where no call is held back, refusals that go on do not show that holding back is of no use.
        if cycle_seconds < 2 * LONGEST_WINDOW_SECONDS and self.is_enforced:
            accepted = self._pace_setter.accepted_in_cycle
            restraint = restraint.after_cycle(cycle_seconds, accepted, self._share_refused_in_cycle)
        pace = self._pace_after_pause(paused_at, now)
        calls_in_transit = self._calls_in_transit(pace.calls_per_second if pace else 0.0)
        if cap := cap_shown_by(self._attempts, findings.reopened_at, calls_in_transit):
            self._set_cap(cap, now)
        elif findings.cap and not findings.cap.has_held:  # These 429s came below it, so a rate may explain them all.
            self._set_cap(None, now)
        self._reopen(now, pace=pace, restraint=restraint)

    def _says_nothing(self, paused_at: float, now: float) -> bool:
        """Whether the pause was left by all its callers, or was one brief blip at a gate that had been quiet."""
        if not any(probe.was_accepted(self.quick_seconds, now) for probe in self._probes):
            return True
        is_first = paused_at - self.findings.reopened_at > LONGEST_WINDOW_SECONDS and self.findings.pace_has_lapsed(now)
        was_quiet = self._pace_setter.accepted.in_minute_before(paused_at) < tuning.QUIET_CALLS_PER_MINUTE
        return is_first and was_quiet and self._refused_at - paused_at < tuning.PROBE_GAP_SECONDS_MIN

    def _end_standing_aside(self, now: float) -> None:
        pace = self.findings.pace
        # The latest attempts may be about to be refused.
        accepted = self._pace_setter.accepted_in_cycle - self._pace_setter.accepted.since(now - self.quick_seconds)
        restraint = self.findings.restraint.after_standing_aside(accepted, pace.calls_per_second if pace else 0.0)
        is_stale = now - self.findings.reopened_at > LONGEST_WINDOW_SECONDS  # No call has come for a while.
        if restraint.trials_won > 0 or is_stale:
            self._reopen(now, pace=None, cap=None, restraint=restraint)
        else:  # The pace from before the trial holds again.
            self._reopen(now, restraint=restraint)

    def _pace_after_pause(self, paused_at: float, now: float) -> Pace | None:
        findings = self.findings
        pause_seconds = min(now, self._refused_at + LONGEST_GAP_SECONDS) - paused_at
        if findings.pace is None or findings.pace_has_lapsed(paused_at):
            return self._pace_setter.first_pace(paused_at, pause_seconds, now)
        return self._pace_setter.next_pace(findings.pace, findings.pace_at(paused_at), pause_seconds, now)

    def _reopen(self, now: float, **changes: object) -> None:
        self._change(now, cycle=self.findings.cycle + 1, paused_at=None, reopened_at=now, **changes)

    def _set_cap(self, cap: Cap | None, now: float) -> None:
        self._trial = CapTrial()
        self._change(now, cap=cap, cap_set_at=now)

    # New findings

    def _change(self, now: float, **changes: object) -> None:
        self._put_in_force(replace(self.findings, version=self.findings.version + 1, author=now, **changes), now)

    def _put_in_force(self, findings: Findings, now: float) -> None:
        before = self.findings
        if findings.paused_at is not None and before.paused_at is None:
            self._share_refused_in_cycle = self._before_cycle.share_refused_since(self._attempts)
        if findings.cycle != before.cycle:
            is_first = before.pace_has_lapsed(now if before.paused_at is None else before.paused_at)
            self._pace_setter.begin_cycle(now, is_first=is_first)
            self._before_cycle = _Counts(self._attempts.accepted, self._attempts.refused)
            self._probes = []
            self.own_lead = 0
            self._peers_lead = 0
        self.findings = findings
        self._make_limits(now)

    def _make_limits(self, now: float) -> None:
        self._limits_made_at = now
        self._refuses_only_some_calls = refuses_only_some_calls(self._attempts, self.quick_seconds, now)
        limits = self.findings.limits_at(now)
        if limits != self.limits:  # Others tell by its identity whether it has changed.
            self.limits = limits

    def _calls_in_transit(self, calls_per_second: float) -> float:
        """How many of the calls that we count as running have left the provider when the next one arrives."""
        ended_on_the_way = calls_per_second * self.quick_seconds / 2
        return ended_on_the_way + (tuning.PEERS_CALLS_MISCOUNTED if self._has_peers else 0.0)

    def _calls_per_second(self, now: float) -> float:
        return self._pace_setter.accepted.in_minute_before(now) / 60
