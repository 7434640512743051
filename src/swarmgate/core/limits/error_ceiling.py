"""The most calls that a service takes at a time before its errors rise.

Some services refuse what they have no room for, so their latency never shows that they are full. Others fail a share
of their calls at any load. Those errors are *stray*, and only errors beyond that share count against the limit.

If they come after the limit has risen, it steps back, and rises again slowly. If they come at a limit that was fine
before, there is a trial at half the load. Whatever share still fails there is stray, and the limit goes back up.
If the errors were not stray, they then return and the limit steps back.
"""

import math
from dataclasses import dataclass

from swarmgate.core import tuning

_MOST = 0.5  # A trial is halved again only if most of its calls fail.


@dataclass(slots=True)
class _Stretch:
    """The calls that have ended since the ceiling last moved."""

    calls: int = 0
    errors: int = 0
    excess_errors: float = 0.0  # It rises with each error, and falls by the share allowed with each call.
    slots_min: float = math.inf


class ErrorCeiling:
    """`slots` is the ceiling, which is infinite while errors set none."""

    def __init__(self) -> None:
        self.slots = math.inf
        self._stretch = _Stretch()
        self._cut_at = -math.inf
        self._cleared_slots: float = tuning.SLOTS_AT_START  # The last limit that drew only stray errors.
        self._slots_before_trial: int | None = None
        self._next_rise = 1.0
        self._stray_errors = 0.0
        self._stray_calls = 0.0

    @property
    def is_in_trial(self) -> bool:
        return self._slots_before_trial is not None

    def note_call(self, granted_at: float, load: int, limit: int, now: float, *, failed: bool) -> None:
        """`load` is the number of calls that ran at this one's grant, and `limit` is the one in force now."""
        if granted_at < self._cut_at:
            return  # That cut has already answered for this call.
        stray_share = (self._stray_errors + 1) / (self._stray_calls + tuning.STRAY_PRIOR_CALLS)
        allowed_share = stray_share * tuning.STRAY_ERROR_FACTOR + tuning.STRAY_ERROR_MARGIN
        if self.is_in_trial:
            allowed_share = max(_MOST, allowed_share)
        stretch = self._stretch
        stretch.calls += 1
        stretch.errors += failed
        stretch.excess_errors = max(0.0, stretch.excess_errors + failed - allowed_share)
        stretch.slots_min = min(stretch.slots_min, limit)
        # Errors come back faster than answers, so the stray ones among calls that start together come in a row.
        errors_in_a_row = 2 * stray_share * limit
        if limit > 1 and stretch.excess_errors >= tuning.EXCESS_ERRORS_TO_CUT + errors_in_a_row:
            self._cut(load, limit, now)
        elif stretch.calls >= max(tuning.CLEARING_CALLS_MIN, 2 * limit):
            is_low_load = self.is_in_trial or limit == 1
            if is_low_load or stretch.excess_errors < 1:
                # Near the ceiling, some of the errors may come from load. There the stray share can only fall.
                if is_low_load or self.slots > 2 * limit or stretch.errors < stray_share * stretch.calls:
                    self._count_as_stray(stretch)
                self._rise()

    def _cut(self, load: int, limit: int, now: float) -> None:
        if self.is_in_trial or limit <= self._cleared_slots:
            most_failed = self._stretch.errors > _MOST * self._stretch.calls
            self._slots_before_trial = self._slots_before_trial or limit
            self.slots = max(1 if most_failed else 2, min(load, limit) // 2)
        else:
            self._next_rise = tuning.CEILING_RISE_AFTER_CUT
            self.slots = max(self._cleared_slots, int(limit * tuning.ERROR_CUT))
        self._cut_at = now
        self._stretch = _Stretch()

    def _rise(self) -> None:
        if self._slots_before_trial is None:
            self.slots *= 1 + self._next_rise
            self._next_rise = min(1.0, 2 * self._next_rise)
        else:
            self.slots = self._slots_before_trial
            self._slots_before_trial = None
            self._next_rise = tuning.CEILING_RISE_AFTER_TRIAL
        self._cleared_slots = self._stretch.slots_min
        self._stretch = _Stretch()

    def _count_as_stray(self, stretch: _Stretch) -> None:
        # Errors have brought a trial about, so what was known before it may no longer be true.
        memory = stretch.calls if self.is_in_trial else tuning.STRAY_MEMORY_CALLS
        kept = memory / max(memory, self._stray_calls)
        self._stray_errors = self._stray_errors * kept + stretch.errors
        self._stray_calls = self._stray_calls * kept + stretch.calls
