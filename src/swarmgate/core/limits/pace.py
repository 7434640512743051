"""The pace: how many calls a second a provider accepts, measured from 429s that carry no figures.

The provider had nothing to spare at the end of the last pause, and has nothing at the end of this one. So what it
accepted in between is its rate, whether it counts in a bucket or in windows. The pace is set near that rate and then
grows until the next pause. Each time that the same rate is found again, it grows half as fast.
"""

import math
from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core import tuning

_MINUTE = 60.0
_BIN_SECONDS = 0.25
_BEST_RATE_LEAD_MAX = 1.15  # Over the latest cycle's rate. More than that shows a limit that has been lowered.
_KEPT_SECONDS = 2 * _MINUTE  # The longest window, and as long a pause after it.


class Pace(Struct, frozen=True, gc=False, array_like=True):
    """A rate of accepted calls that grows with time, slowly at first and then fast."""

    calls_per_second: float  # When it was set.
    doubling_seconds: float
    proven_rate: float  # What the provider had accepted between the last two pauses.
    saves_up: bool = False  # A pace above that rate was refused at once, so the provider had kept what we left unused.
    best_rate: float = 0.0  # The highest that a long cycle has lately proven.

    def after(self, seconds: float) -> float:
        """Infinite once it has grown so far that it is no limit any more."""
        progress = max(0.0, seconds) / self.doubling_seconds
        doublings = tuning.PACE_EARLY_GROWTH * progress + progress**3
        return self.calls_per_second * 2.0**doublings if doublings < tuning.PACE_DOUBLINGS_MAX else math.inf


class AcceptedCalls:
    """How many calls the provider has accepted from all nodes, and when in the last two minutes."""

    def __init__(self) -> None:
        self.total = 0
        self._bins: deque[list[int]] = deque()  # Each has its number, and its count.

    def add(self, count: int, sent_at: float) -> None:
        """A negative count takes back calls that have been refused after all."""
        self.total += count
        number = math.floor(sent_at / _BIN_SECONDS)
        bins = self._bins
        if not bins or bins[-1][0] < number:
            bins.append([number, 0])
            while bins[0][0] < number - _KEPT_SECONDS / _BIN_SECONDS:
                bins.popleft()
        for each in reversed(bins):
            if each[0] <= number:
                each[1] += count
                break

    def in_minute_before(self, moment: float) -> int:
        return sum(count for number, count in self._bins if moment - _MINUTE <= number * _BIN_SECONDS <= moment)

    def since(self, moment: float) -> int:
        return sum(count for number, count in self._bins if (number + 1) * _BIN_SECONDS > moment)

    def best_rate(self, since: float, idle_seconds: float, now: float) -> float:
        """The highest rate from any moment after `since` until now, if `idle_seconds` of that time do not count."""
        best = 0.0
        accepted = 0
        for number, count in reversed(self._bins):
            began_at = number * _BIN_SECONDS
            if began_at + _BIN_SECONDS <= since:
                break
            accepted += count
            seconds = max(1.0, now - max(since, began_at))
            best = max(best, (accepted - 1) / max(seconds / 2, seconds - idle_seconds))
        return best


class PaceSetter:
    """Works out the pace at the end of each pause."""

    def __init__(self) -> None:
        self.accepted = AcceptedCalls()
        self._cycle_began: tuple[float, int] = (0.0, 0)  # When the last pause ended, and the total then.
        self._first_cycle_began: tuple[float, int] = (0.0, 0)
        self._short_cycles: list[tuple[float, int]] = []  # The beginnings of the last few, if all were short.

    def begin_cycle(self, now: float, *, is_first: bool) -> None:
        self._cycle_began = now, self.accepted.total
        if is_first:
            self._first_cycle_began = self._cycle_began

    @property
    def accepted_in_cycle(self) -> int:
        return self.accepted.total - self._cycle_began[1]

    def first_pace(self, paused_at: float, pause_seconds: float, now: float) -> Pace | None:
        """The provider may have had a minute's worth saved up, so this one is high. The next pause corrects it.

        There is none if nothing was accepted before the pause, which then says nothing about a rate.
        """
        before_pause = self.accepted.in_minute_before(paused_at)
        if before_pause <= 0:
            return None
        rate = max(before_pause / _MINUTE, self.accepted.best_rate(-math.inf, tuning.PROBE_IDLE_SECONDS, now))
        was_brief = pause_seconds < tuning.BRIEF_PAUSE_SECONDS
        if before_pause < (tuning.QUIET_CALLS_PER_MINUTE if was_brief else tuning.SHORT_CYCLE_CALLS):
            # So few calls may show only our own demand. Finding out costs a few refusals, and believing it much more.
            rate = max(rate, 1 / max(tuning.PROBE_GAP_SECONDS_MIN, pause_seconds))
            return Pace(rate, tuning.PACE_DOUBLING_SECONDS_MIN / 2, 0.0)
        return _pace(rate, 0.0, 0.0, pause_seconds)

    def next_pace(self, last: Pace, refused_at_pace: float, pause_seconds: float, now: float) -> Pace:
        began_at, total_then = self._cycle_began
        cycle_rate = (self.accepted.total - total_then) / max(_BIN_SECONDS, now - began_at)
        was_too_high = self.accepted.total - total_then < tuning.SHORT_CYCLE_CALLS
        self._short_cycles = [*self._short_cycles[-2:], self._cycle_began] if was_too_high else []
        if len(self._short_cycles) == 3:  # The limit has been lowered, so what was accepted before says nothing.
            self._first_cycle_began = max(self._first_cycle_began, self._short_cycles[0])
        proven = max(cycle_rate, self._rate_of_last_minute(now))
        saves_up = last.saves_up or (was_too_high and last.calls_per_second > 1.1 * last.proven_rate > 0)
        best_rate = (
            last.best_rate if was_too_high else min(_BEST_RATE_LEAD_MAX * cycle_rate, max(cycle_rate, last.best_rate))
        )
        if saves_up and was_too_high:
            rate = proven * tuning.PACE_MARGIN
        elif saves_up:
            # If it does not save up after all, each margin lowers the next rate. The best rate stops that slide.
            rate = max(proven * tuning.PACE_MARGIN_IF_SAVED_UP, best_rate * tuning.PACE_MARGIN_OF_BEST)
        else:  # It may have had nothing to do while the pace was still low, and then it takes more than was proven.
            recent = self.accepted.best_rate(began_at, tuning.PROBE_IDLE_SECONDS, now)
            rate = max(proven * tuning.PACE_MARGIN, min(refused_at_pace * tuning.PACE_CUT, recent))
        if pause_seconds > tuning.PROBE_GAP_SECONDS_MAX:
            # A provider that refused everything for a while may not have lowered its limit at all.
            rate = max(rate, min(last.calls_per_second, last.proven_rate) / 2)
        if pause_seconds >= tuning.BRIEF_PAUSE_SECONDS:
            # It counts in long windows, so a burst was not saved up. A sliding one frees as unevenly as it was filled.
            rate = max(rate, tuning.PACE_MARGIN_OF_BEST * self.accepted.in_minute_before(now - pause_seconds) / _MINUTE)
        is_sure = _is_same_rate(rate, last) and not _has_lost_ground(cycle_rate, refused_at_pace, last)
        doubling_seconds = last.doubling_seconds * (2 if is_sure else tuning.PACE_DOUBT)
        return replace(_pace(rate, cycle_rate, doubling_seconds, pause_seconds), saves_up=saves_up, best_rate=best_rate)

    def _rate_of_last_minute(self, now: float) -> float:
        """What was accepted before the first pause was partly saved up, and does not count."""
        began_at, total_then = self._first_cycle_began
        if now - began_at >= _MINUTE:
            return self.accepted.in_minute_before(now) / _MINUTE
        return (self.accepted.total - total_then) / max(_BIN_SECONDS, now - began_at)


def _is_same_rate(rate: float, last: Pace) -> bool:
    return abs(math.log(max(rate, 1e-3) / last.calls_per_second)) < tuning.SAME_PACE_SHARE


def _has_lost_ground(cycle_rate: float, refused_at_pace: float, last: Pace) -> bool:
    """Our pace may then not be the cause. A neighbour on the account takes whatever we give up."""
    had_grown = refused_at_pace >= tuning.PACE_GROWTH_TO_BLAME * last.calls_per_second
    return not had_grown and cycle_rate < tuning.LOST_GROUND_SHARE * last.proven_rate


def _pace(rate: float, proven_rate: float, doubling_seconds: float, pause_seconds: float) -> Pace:
    """A long pause shows a long window, over which the pace must hold."""
    rate = max(rate, 1 / _MINUTE)
    least = max(tuning.PACE_DOUBLING_SECONDS_MIN, tuning.PACE_DOUBLING_CALLS_MIN / rate)
    usual = min(tuning.PACE_DOUBLING_SECONDS_MAX, max(least, doubling_seconds))
    for_window = min(2 * _MINUTE, tuning.PACE_DOUBLING_PER_PAUSE * (pause_seconds - tuning.PROBE_GAP_SECONDS_MAX))
    return Pace(rate, max(usual, for_window), proven_rate)
