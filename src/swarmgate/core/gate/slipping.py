"""When a light call may pass heavy calls of its own key and priority.

The next turn of a cached conversation takes almost no quota. In strict fair order it would still wait behind the
first calls of new conversations, each of which takes a hundred times as much. So light calls may slip ahead,
lightest first. The allowance for that comes from heavy calls that pile up, so a lone heavy call is never passed.
The allowance is capped, so no heavy call is passed for ever.
"""

from swarmgate.core import tuning


class SlipAllowance:
    """The weight that may still slip ahead among one key's tickets."""

    def __init__(self) -> None:
        self._left = 0.0
        self._given = 0.0  # Since a ticket was last served in its own turn.
        self._heaviest = 0.0

    def begin(self, weight: float) -> None:
        """Take in the first ticket of an empty queue. Nothing carries over from the last time."""
        self._left = 0.0
        self._given = 0.0
        self._heaviest = weight

    def admits(self, weight: float, lead: float, waiting: int, waiting_tokens: float) -> bool:
        """Take in a ticket that joins others, and say whether it slips ahead.

        `lead` is how far its flow already is ahead of its fair share, and is infinite if the flow has a ticket
        waiting. `waiting` and `waiting_tokens` describe the queue without the new ticket.
        """
        self._heaviest = max(self._heaviest, weight)
        is_light = weight < self._heaviest * tuning.LIGHT_CALL_SHARE
        if is_light and lead < self._heaviest and weight <= self._left:
            self._left -= weight
            return True
        is_heavy = weight >= self._heaviest * tuning.HEAVY_CALL_SHARE
        joins_heavy_calls = waiting_tokens > weight * waiting * tuning.HEAVY_CALL_SHARE
        if is_heavy and joins_heavy_calls and self._given < tuning.SLIP_ALLOWANCE_MAX * self._heaviest:
            self._left += weight * tuning.SLIP_ALLOWANCE_PER_WEIGHT
            self._given += weight * tuning.SLIP_ALLOWANCE_PER_WEIGHT
        return False

    def note_served_in_turn(self) -> None:
        """What is left of the allowance counts against the next ticket in turn, and what was used no longer does."""
        self._given = self._left
