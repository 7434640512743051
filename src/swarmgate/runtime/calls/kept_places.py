"""A caller that has run out of patience, and sends the same call again, does not go to the back of the queue."""

from collections.abc import Hashable

from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.refusal import Reason
from swarmgate.runtime.calls.call import Call, Positions

PLACES_MAX = 10_000
KEPT_SECONDS = 120.0  # Longer than any SDK rests between two tries.


class KeptPlaces:
    """The positions that such calls had at this node's gates. Each is given back once."""

    def __init__(self) -> None:
        self._positions: ExpiringMap[Hashable, Positions] = ExpiringMap(PLACES_MAX, KEPT_SECONDS)

    def keep_for(self, ended: Call) -> None:
        record = ended.record
        if not record.queued_seconds or record.outcome not in ("left", Reason.WAITED_TOO_LONG):
            return
        # Otherwise a call whose answer is always too slow for its caller would be served first for ever.
        has_used_its_place = ended.has_old_place and record.attempts > 0
        if ended.positions and not has_used_its_place:
            self._positions.put(_likeness(ended), ended.positions, ended.now())

    def give_back(self, call: Call) -> None:
        """Call this once its priority is known, since a position belongs to one lane."""
        if self._positions and (positions := self._positions.pop(_likeness(call), call.now())):
            call.positions = positions
            call.has_old_place = True


def _likeness(call: Call) -> Hashable:
    return call.caller.key, call.caller.agent, call.record.asked, call.record.priority, call.fingerprint()
